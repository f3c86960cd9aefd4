#!/bin/bash
# It appends, so a trial that met another's files would fail.
awk '{ sum += $1 } END { print sum }' numbers.txt >>sum.txt

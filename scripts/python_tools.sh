#!/bin/bash
# Makes LINK point to a cached virtual environment with the tools of requirements.txt.
# usage: python_tools.sh PYTHON LINK
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/cache.sh
source "$here/cache.sh"

python=$1

build() {
    "$python" -m venv "$1" || die "$python cannot make a virtual environment: run 'make deps'"
    with_progress "Python tools: installing" "$1/install.log" \
        "$1/bin/pip" install --requirement "$here/requirements.txt"
}

cached python-tools "$("$python" -VV | cat - "$here/requirements.txt" | digest)" build
ln -sfn "$entry" "$2"

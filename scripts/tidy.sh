#!/bin/bash
# Runs clang-tidy on one file, unless the same text has passed before, in any checkout.
# usage: tidy.sh STAMP FILE FLAGS...
set -euo pipefail
# shellcheck source=scripts/cache.sh
source "$(dirname "$0")/cache.sh"

stamp=$1
file=$2
shift 2

key=$({
    clang -E -C -dD -MMD -MP -MT "$stamp" -MF "$stamp.d" "$@" "$file"
    cat .clang-tidy tests/.clang-tidy "$file"
    clang-tidy --version
} | digest)

if [[ ! -e $cache/tidy/$key ]]; then
    findings=$(clang-tidy --quiet "$file" -- "$@" 2>&1) || die "$file:"$'\n'"$findings"
    mkdir -p "$cache/tidy"
    touch "$cache/tidy/$key"
fi
touch "$stamp"

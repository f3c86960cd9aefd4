#!/bin/bash
# Makes LINK point to a cached virtual environment with the tools of requirements.txt, or with
# the packages of another such file.
# usage: python_tools.sh PYTHON LINK [REQUIREMENTS]
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/cache.sh
source "$here/cache.sh"

python=$1
requirements=${3:-$here/requirements.txt}

build() {
    "$python" -m venv "$1" || die "$python cannot make a virtual environment: run 'make deps'"
    with_progress "Python packages: installing $(basename "$requirements")" "$1/install.log" \
        "$1/bin/pip" install --requirement "$requirements"
}

cached python-tools "$("$python" -VV | cat - "$requirements" | digest)" build
ln -sfn "$entry" "$2"

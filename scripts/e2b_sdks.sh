#!/bin/bash
# Makes LINK point to a cached folder with E2B's SDKs, as pinned in tests/e2b/.
# usage: e2b_sdks.sh VENV LINK
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/cache.sh
source "$here/cache.sh"

python=$1/bin/python
pins=$here/../tests/e2b

build() {
    command -v npm >/dev/null || die "the tests of 'thaw serve' need node and npm: run 'make deps'"
    with_progress "E2B's Python SDKs: installing" "$1/pip.log" \
        "$python" -m pip install --no-deps --target "$1/python" -r "$pins/requirements.txt"
    cp "$pins"/package{,-lock}.json "$1"
    with_progress "E2B's JavaScript SDKs: installing" "$1/npm.log" \
        npm ci --prefix "$1" --ignore-scripts --no-audit --no-fund
}

key=$("$python" -VV | cat - "$pins"/{requirements.txt,package-lock.json} | digest)
cached e2b-sdks "$key" build
ln -sfn "$entry" "$2"

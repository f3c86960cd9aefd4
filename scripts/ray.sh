#!/bin/bash
# Makes LINK point to a cached folder with Ray, as pinned in tests/fleet/.
# usage: ray.sh VENV LINK
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/cache.sh
source "$here/cache.sh"

python=$1/bin/python
pins=$here/../tests/fleet/requirements.txt

build() {
    with_progress "Ray: installing" "$1/pip.log" \
        "$python" -m pip install --no-deps --target "$1/python" -r "$pins"
}

cached ray "$("$python" -VV | cat - "$pins" | digest)" build
ln -sfn "$entry" "$2"

#!/bin/bash
# Makes LINK point to a cached folder with pjdfstest and fsx, which the soak runs on shared folders.
# usage: fs_suites.sh LINK
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/cache.sh
source "$here/cache.sh"

crates=(pjdfstest@0.2.2 fsx@0.3.2)

build() {
    command -v cargo >/dev/null || die "pjdfstest and fsx need cargo 1.85 or later"
    # Linked statically, since the guest's C library may be older than the host's.
    with_progress "pjdfstest and fsx: installing" "$1/cargo.log" \
        env -u MAKEFLAGS RUSTFLAGS='-C target-feature=+crt-static -C opt-level=1' \
        cargo install --locked --target "$(uname -m)-unknown-linux-gnu" --root "$1" "${crates[@]}"
}

cached fs-suites "$(echo "${crates[@]}" "$(uname -m)" | digest)" build
ln -sfn "$entry" "$1"

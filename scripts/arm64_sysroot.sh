#!/bin/bash
# Makes LINK point to a cached tree of Debian's arm64 packages. The cross build takes its libraries
# from there, and the arm64 lab its /usr. usage: arm64_sysroot.sh LINK
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/cache.sh
source "$here/cache.sh"
# shellcheck source=dev/lab/debian.sh
source "$here/../dev/lab/debian.sh"

mapfile -t packages < <(grep -E '^(lib|musl|zlib).*-dev$' "$here/packages.txt" | grep -v clang)
packages+=(check ca-certificates curl device-tree-compiler e2fsprogs iproute2 openssl procps python3)
packages+=(mount umoci)

build() {
    say "arm64: fetching libraries and a user space"
    unpack_system "$1" arm64 "${packages[@]}"
    # The linker would follow absolute links out of the tree.
    local link
    while read -r link; do
        ln -sfnr "$1$(readlink "$link")" "$link"
    done < <(find "$1/usr/lib" -type l -lname '/*lib/*')
}

cached arm64-sysroot "$suite-$(cat "$0" - <<<"${packages[*]}" | digest)" build
ln -sfn "$entry" "$1"

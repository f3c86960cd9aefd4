#!/bin/bash
# Copies the shared libraries of a build's programs, with their licences, into its support folder.
# Fails if anything there needs a newer glibc. usage: bundle_libraries.sh BUILD OLDEST_GLIBC
set -euo pipefail
# shellcheck source=scripts/cache.sh
source "$(dirname "$0")/cache.sh"

build=$1 oldest_glibc=$2
libs=$build/lib/thaw/libs
programs=("$build"/bin/* "$build"/lib/libthaw.so.1 "$build"/lib/thaw/{thaw-*,bench/*,lab/{keeper,share,tsc}})

add_licence() {
    cp "/usr/share/doc/$1/copyright" "$libs/$1.copyright"
}

package_of() {
    dpkg-query --search "*/$(basename "$(realpath "$1")")" | sed 's/:.*//; q'
}

check_glibc() {
    local newest
    newest=$(readelf --version-info "$1" | sed -n 's/.*Name: GLIBC_\([^ ]*\).*/\1/p' | sort -V | tail -n 1)
    printf '%s\n' "$newest" "$oldest_glibc" | sort --version-sort --check=quiet ||
        die "$1 needs glibc $newest, which is newer than $oldest_glibc"
}

rm -rf "$libs"
mapfile -t needed < <(ldd "${programs[@]}" |
    awk '$2 == "=>" && $1 !~ /^lib(c|m|thaw)\.so/ {print $3}' | sort -u)
mkdir "$libs"
for library in "${needed[@]}"; do
    install --mode=644 "$library" "$libs"
    add_licence "$(package_of "$library")"
done
add_licence libarchive-dev
for file in "${programs[@]}" "$libs"/*.so*; do
    check_glibc "$file"
done

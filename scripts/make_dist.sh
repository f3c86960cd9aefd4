#!/bin/bash
# Packs a portable build three ways. Run it from the checkout's root, through `make dist`.
# usage: make_dist.sh BUILD VERSION ARCH OLDEST_GLIBC VENV FOLDER
set -euo pipefail
# shellcheck source=scripts/cache.sh
source "$(dirname "$0")/cache.sh"

build=$1 version=$2 arch=$3 oldest_glibc=$4 venv=$5 folder=$6
debian_arch=$(dpkg --print-architecture)
max_bytes=250000000

make_tarball() {
    local name=thaw-$version work=$build/tarball
    rm -rf "$work"
    scripts/install.sh install "$build" "/$name" "$work"
    # shellcheck disable=SC2016
    sed -i 's|^prefix=.*|prefix=${pcfiledir}/../..|' "$work/$name/lib/pkgconfig/thaw.pc"
    tar -czf "$folder/$name-$arch.tar.gz" -C "$work" --owner=0 --group=0 --sort=name "$name"
    rm -rf "$work"
}

make_wheel() {
    THAW_BUILD=$build THAW_WHEEL_PLATFORM=manylinux_${oldest_glibc/./_}_$arch \
        "$venv/bin/pip" wheel --quiet --no-index --no-build-isolation --no-deps --wheel-dir "$folder" .
}

umask 022
rm -rf "$folder"
mkdir -p "$folder"
make_tarball
make_wheel
DEB_DEPENDS="libc6 (>= $oldest_glibc)" scripts/make_deb.sh "$build" "$version" "$debian_arch" \
    "$folder/thaw_${version}_$debian_arch.deb"
for file in "$folder"/*; do
    bytes=$(stat --format=%s "$file")
    say "$file: $(numfmt --to=si "$bytes")"
    ((bytes < max_bytes)) || die "$file is too large"
done

#!/bin/bash
# Copies a build into a prefix, or removes it from there. Run it from the checkout's root.
# usage: install.sh install|uninstall BUILD PREFIX DESTDIR
set -euo pipefail
# shellcheck source=scripts/cache.sh
source "$(dirname "$0")/cache.sh"

build=$2
prefix=$3
destdir=$4
root=$destdir$prefix

# Where each file goes, and where it comes from. The support folder is added whole.
declare -A files=(
    [bin/thaw]=$build/bin/thaw
    [bin/thaw-runtime]=$build/bin/thaw-runtime
    [include/thaw.h]=include/thaw.h
    [lib/libthaw.a]=$build/lib/libthaw.a
    [lib/libthaw.so.1]=$build/lib/libthaw.so.1
    [lib/pkgconfig/thaw.pc]=$build/obj/thaw.pc
    [share/bash-completion/completions/thaw]=tools/cli/thaw.bash
    [share/doc/thaw/LICENSE]=LICENSE
    [share/man/man1/thaw.1]=tools/cli/thaw.1
)

install_files() {
    local name mode
    while read -r name; do
        files[$name]=$build/$name
    done < <(cd "$build" && find -L lib/thaw -type f)
    for name in "${!files[@]}"; do
        [[ -x ${files[$name]} ]] && mode=755 || mode=644
        install -D --compare --mode="$mode" "${files[$name]}" "$root/$name"
    done
    ln -sfn libthaw.so.1 "$root/lib/libthaw.so"
}

uninstall_files() {
    local name
    for name in "${!files[@]}" lib/libthaw.so; do
        rm -f "$root/$name"
    done
    rm -rf "$root/lib/thaw"
    [[ ! -d $root/share/doc/thaw ]] || rmdir --ignore-fail-on-non-empty "$root/share/doc/thaw"
}

[[ $prefix == /* ]] || die "PREFIX must be an absolute path, not '$prefix'"
"$1_files"
if [[ -z $destdir ]] && ((EUID == 0)); then
    PATH=$PATH:/usr/sbin:/sbin ldconfig
fi

#!/bin/bash
# Builds the guest kernel, or takes it from the cache.
# usage: build.sh ARCH KERNEL [BZIMAGE]
# KERNEL_SRC is a Linux tarball or source folder; CROSS_COMPILE is the tool chain's prefix.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/cache.sh
source "$here/../../scripts/cache.sh"

arch=$1
sources=${KERNEL_SRC:-/usr/src/linux-source-6.12.tar.xz}
cross=${CROSS_COMPILE:-}
case $arch in
x86_64) linux_arch=x86_64 image=bzImage ;;
aarch64) linux_arch=arm64 image=Image ;;
*) die "no guest kernel for $arch" ;;
esac

wanted_options() {
    grep -hE '^(CONFIG_|# CONFIG_.* is not set$)' "$here"/{common,containers,"$arch"}.config
}

identify_sources() {
    if [[ -d $sources ]]; then
        find "$sources/" -name .git -prune -o -type f -printf '%p %s %T@\n' | sort
    else
        cat "$sources"
    fi
}

unpack() {
    say "kernel: unpacking $sources"
    tar -xf "$sources" -C "$1" --strip-components=1 --no-same-owner
}

# The objects stay in $objects, so a change of configuration rebuilds only what it touches.
kernel_make() {
    env -u MAKEFLAGS -u MAKELEVEL -u MFLAGS -u CFLAGS -u LDFLAGS \
        KBUILD_BUILD_USER=thaw KBUILD_BUILD_HOST=thaw KBUILD_BUILD_VERSION=1 \
        KBUILD_BUILD_TIMESTAMP='Thu Jan  1 00:00:00 UTC 1970' \
        make -C "$tree" O="$objects" ARCH="$linux_arch" CROSS_COMPILE="$cross" "$@"
}

# Kconfig silently drops an option whose dependencies are not met.
check_options() {
    local line name wrong=
    while read -r line; do
        if [[ $line == CONFIG_* ]]; then
            grep -qxF "$line" "$objects/.config" || wrong+=$'\n'"  $line"
        else
            read -r _ name _ <<<"$line"
            ! grep -q "^$name=" "$objects/.config" || wrong+=$'\n'"  $line"
        fi
    done < <(wanted_options)
    [[ -z $wrong ]] || die "these options did not take effect:$wrong"
}

build() {
    mkdir -p "$objects"
    wanted_options >"$objects/wanted.config"
    with_progress "kernel: configuring" "$1/config.log" \
        kernel_make KCONFIG_ALLCONFIG="$objects/wanted.config" allnoconfig
    check_options
    # How much a rebuild has to do is not known.
    local lines=1800
    [[ ! -e $objects/vmlinux ]] || lines=0
    expected_lines=$lines with_progress "kernel: compiling" "$1/build.log" \
        kernel_make -j"$(nproc)" "$image"
    cp "$objects/.config" "$1/config"
    if [[ $arch == x86_64 ]]; then
        "${cross}strip" -o "$1/kernel" "$objects/vmlinux"
        cp "$objects/arch/x86/boot/bzImage" "$1/bzImage"
    else
        cp "$objects/arch/$linux_arch/boot/$image" "$1/kernel"
    fi
    chmod 644 "$1/kernel"
}

[[ -e $sources ]] || die "$sources is missing: run 'make deps', or set KERNEL_SRC"
source_key=$(identify_sources | digest)
key=$arch-$({
    echo "$source_key"
    "${cross}gcc" --version
    wanted_options
    cat "$0"
} | digest)

if [[ -d $sources ]]; then
    tree=$(realpath "$sources")
else
    cached kernel-source "$source_key" unpack
    tree=$entry
fi
objects=$(realpath -m "$cache/kernel-objects/$arch-$(digest <<<"$tree")")
cached kernel "$key" build
publish "$entry/kernel" "$2"
[[ -z ${3:-} ]] || publish "$entry/bzImage" "$3"

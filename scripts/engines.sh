#!/bin/bash
# Unpacks Debian's container engines, which the soak lays over the lab's files to test thaw-runtime,
# and the modules that their networks need of the lab's kernel.
# usage: engines.sh THAW LINK
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/cache.sh
source "$here/cache.sh"
# shellcheck source=dev/lab/debian.sh
source "$here/../dev/lab/debian.sh"

packages=(podman docker.io containerd crun runc runsc catatonit netavark aardvark-dns slirp4netns
    containernetworking-plugins iptables iproute2 uidmap kmod busybox-static)
kernel=$("$1" lab -- uname -r)

build() {
    local package
    say "engines: downloading"
    apt_begin "$1" "$(dpkg --print-architecture)" /var/lib/dpkg/status
    apt_or_die install --download-only --yes "${packages[@]}"
    (cd "$apt_dir" && apt_or_die download "linux-image-$kernel")
    dpkg-deb --fsys-tarfile "$apt_dir"/linux-image-*.deb |
        tar -x -C "$1" --wildcards --transform 's|^.*/lib/modules|root/usr/lib/modules|' \
            '*/modules.*' '*/kernel/net/*' '*/kernel/lib/*'
    for package in bin sbin lib; do
        mkdir -p "$1/root/usr/$package"
        ln -s "usr/$package" "$1/root/$package"
    done
    apt_end "$1/root"
    (PATH=$1/root/bin:$PATH && exec -a depmod kmod --basedir "$1/root" "$kernel" 2>/dev/null)
    # As their packages' scripts would.
    for package in iptables ip6tables; do
        ln -s xtables-nft-multi "$1/root/sbin/$package"
    done
}

cached engines "$(cat "$0" - <<<"$kernel" | digest)" build
mkdir -p "$(dirname "$2")"
ln -sfn "$entry" "$2"

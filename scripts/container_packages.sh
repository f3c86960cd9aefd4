#!/bin/bash
# Makes the apt repository from which the soak installs Docker and Podman into the default root.
# usage: container_packages.sh ROOT_IMAGE LINK
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/cache.sh
source "$here/cache.sh"
# shellcheck source=dev/lab/debian.sh
source "$here/../dev/lab/debian.sh"
PATH=$PATH:/usr/sbin:/sbin

# BusyBox is what the tests' containers run.
packages=(docker.io docker-compose podman aardvark-dns iptables slirp4netns uidmap busybox-static)
installed=$(debugfs -R 'cat /var/lib/dpkg/status' "$1" 2>/dev/null)
[[ $installed ]] || die "$1 has no package database"

build() {
    local package
    say "container packages: downloading"
    echo "$installed" >"$1/status"
    apt_begin "$1" "$(dpkg --print-architecture)" "$1/status"
    apt_or_die install --download-only --yes "${packages[@]}"
    # xz would take minutes on an emulated CPU. The new names need no quoting in a URL.
    for package in "$apt_dir"/archives/*.deb; do
        dpkg-deb --raw-extract "$package" "$1/tree"
        dpkg-deb --root-owner-group -Zzstd -z1 --build "$1/tree" \
            "$1/$(dpkg-deb --field "$package" Package).deb" >/dev/null
        rm -r "$1/tree"
    done
    rm -r "$apt_dir" "$1/status"
    (cd "$1" && dpkg-scanpackages . >Packages 2>/dev/null)
}

cached container-packages "$(cat "$0" - <<<"$installed" | digest)" build
mkdir -p "$(dirname "$2")"
ln -sfn "$entry" "$2"

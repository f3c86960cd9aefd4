#!/bin/bash
# Turns mmdebstrap's tarball into the default root's image. Run it under fakeroot.
# usage: pack_root.sh TARBALL IMAGE
set -euo pipefail

tarball=$1
image=$2
tree=$image.tree

# mmdebstrap copies these from the host. The sources become the public ones that apt documents.
forget_the_host() {
    local public_sources=$tree/usr/share/doc/apt/examples/sources.list
    rm -f "$tree"/etc/apt/apt.conf.d/99mmdebstrap "$tree"/etc/apt/sources.list.d/* \
        "$tree"/etc/resolv.conf
    grep '^deb ' "$public_sources" >"$tree/etc/apt/sources.list"
    find "$tree/var/log" -type f -delete
    : >"$tree/etc/resolv.conf"
    echo sandbox >"$tree/etc/hostname"
    printf '127.0.0.1 localhost sandbox\n::1 localhost ip6-localhost\n' >"$tree/etc/hosts"
}

suit_a_sandbox() {
    rm -f "$tree"/usr/lib/python3*/EXTERNALLY-MANAGED
    printf '[global]\nroot-user-action = ignore\ndisable-pip-version-check = true\n' \
        >"$tree/etc/pip.conf"
    echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >"$tree/etc/sudoers.d/user"
    chmod 440 "$tree/etc/sudoers.d/user"
    # So that what this user installs with pip is there for root too. It has sudo in any case.
    chown -R --reference="$tree/home/user" "$tree/usr/local"
    # matplotlib's list of fonts, which takes seconds to make.
    cp -a "$tree/root/.cache" "$tree/home/user/"
    chown -R --reference="$tree/home/user" "$tree/home/user/.cache"
}

# The image is little larger than its files, and guest-init grows it. meta_bg lets it grow to any
# size with no blocks set aside.
make_image() {
    local features=none,has_journal,extent,huge_file,flex_bg,meta_bg,metadata_csum,64bit,dir_nlink
    features+=,extra_isize,sparse_super,large_file,filetype,dir_index,ext_attr
    local uuid=74686177-726f-4f74-8000-707974686f6e
    local kib_per_inode=16 journal_mib=16 spare_kib=$((64 * 1024)) data_kib inode_kib
    data_kib=$(find "$tree" -printf '%s\n' | awk '{n += int(($1 + 4095) / 4096) * 4} END {print n}')
    inode_kib=$(($(find "$tree" | wc -l) * kib_per_inode))
    local mib=$((((data_kib > inode_kib ? data_kib : inode_kib) + spare_kib) / 1024))
    mke2fs -q -t ext4 -O "$features" -b 4096 -I 256 -i $((kib_per_inode * 1024)) -m 0 \
        -J size="$journal_mib" -L python -U "$uuid" -d "$tree" \
        -E "lazy_itable_init,lazy_journal_init,no_copy_xattrs,root_owner=0:0,hash_seed=$uuid" \
        "$image" "${mib}M"
    e2fsck -fn "$image"
}

umask 022
trap 'rm -rf "$tree"' EXIT
mkdir "$tree"
tar -xpf "$tarball" -C "$tree" --numeric-owner
forget_the_host
suit_a_sandbox
make_image

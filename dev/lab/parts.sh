# shellcheck shell=bash disable=SC2034,SC2154
# What the lab is made of, each fetched into the cache on first use. Needs debian.sh, and sets
# $qemu and $kernel_dir.

oldest_qemu=10 # older ones hang or panic under nested guests

fetch_qemu() {
    say "thaw lab: fetching QEMU into $cache (once)"
    apt_begin "$1" "$(dpkg --print-architecture)" /dev/null "$suite" backports
    apt_unpack "$1" --target-release "$suite-backports" "$qemu_package"
    # The host's C library has to stay with the host's loader.
    rm -rf "$1"/{,usr/}lib/*-linux-gnu/{ld-linux*,lib{c,m,resolv,pthread,dl,rt}.so.*,gconv}
}

find_qemu() {
    local version
    if version=$("$qemu_program" --version 2>/dev/null) && [[ $version =~ version\ ([0-9]+) ]] &&
        ((BASH_REMATCH[1] >= oldest_qemu)); then
        qemu=("$qemu_program")
    else
        cached lab-qemu "$qemu_package-$suite" fetch_qemu
        local libraries=("$entry"/{,usr/}lib/*-linux-gnu)
        qemu=(env LD_LIBRARY_PATH="$(IFS=: && echo "${libraries[*]}")" "$entry/usr/bin/$qemu_program"
            -L "$entry/usr/share/qemu" -L "$entry/usr/share/seabios")
        version=$(stat -c %Y "$entry/.complete")
    fi
    qemu_identity="${qemu[*]} $version"
}

# cpio_entry NAME MODE FILE: one member of an initramfs.
cpio_entry() {
    local size
    size=$(stat -Lc %s "$3")
    printf '070701%08x%08x%08x%08x%08x%08x%08x%032x%08x%08x%s\0' \
        0 "$2" 0 0 1 0 "$size" 0 $((${#1} + 1)) 0 "$1"
    head -c $((-(110 + ${#1} + 1) & 3)) /dev/zero
    cat "$3"
    head -c $((-size & 3)) /dev/zero
}

# pack_module TREE NAME: that module after those that it needs, unless it is built in.
pack_module() {
    local file needed
    file=$(find "$1" -name "${2//[-_]/[-_]}.ko*")
    [[ $file && -z ${packed[$2]:-} ]] || return 0
    packed[$2]=yes
    [[ $file == *.ko ]] || xz --decompress "$file"
    for needed in $(tr '\0' '\n' <"${file%.xz}" | sed -n 's/^depends=//p' | tr , ' '); do
        pack_module "$1" "$needed"
    done
    cpio_entry "$((++module_number))-$2.ko" $((0100644)) "${file%.xz}"
}

fetch_kernel() {
    say "thaw lab: fetching Debian's $arch kernel ${kernel_series:+$kernel_series }into $cache (once)"
    apt_begin "$1" "$arch" /dev/null "$kernel_suite"
    local meta=linux-image-$kernel_flavour package module module_number=10
    [[ $kernel_series != 6.12 ]] || meta=linux-image-6.12-$kernel_flavour
    package=$(private_apt cache depends "$meta" | awk '/Depends: linux-image/ {print $2}')
    [[ $package ]] || die "the mirror has no $meta"
    (cd "$apt_dir/archives" && apt_or_die download "$package")
    apt_end "$1/tree"
    mv "$1"/tree/boot/vmlinuz-* "$1/kernel"
    local -A packed
    for module in "${modules[@]}"; do
        pack_module "$1/tree" "$module"
    done >"$1/modules.cpio"
    rm -r "$1/tree"
}

find_kernel() {
    modules=(virtio_pci virtio_console virtio_blk virtiofs virtio_net ext4 crc32c_generic loop tun
        kvm-amd veth overlay)
    [[ $arch != amd64 ]] || modules+=(vhost_vsock) # for QEMU as a peer in thaw bench
    # Both series come from Debian 12. Where none is named, a later Debian has its own kernel.
    kernel_suite=$suite
    [[ $suite != bookworm ]] || kernel_series=${kernel_series:-6.12}
    [[ -z $kernel_series ]] || kernel_suite=bookworm
    cached lab-kernel "$kernel_flavour-${kernel_series:-$suite}-$(digest <<<"${modules[*]}")" fetch_kernel
    kernel_dir=$entry
}

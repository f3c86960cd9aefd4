#!/bin/bash
# Becomes the lab's QEMU. The machine is booted once and saved; every lab resumes from that.
# usage: machine.sh ARCH MEMORY_MIB online|offline USER CPUS wall|instructions private|kept
#        [KERNEL_SERIES]
# From machine.c come descriptors 3 (the link), 4 (the lifeline), 5 (the log) and 6 (memory).
set -Eeuo pipefail
here=${0%/*}
arch=$1 memory_mib=$2 network=$3 user=$4 cpus=$5 clock=$6 tenancy=$7 kernel_series=${8:-}
PATH=$PATH:/usr/sbin:/sbin

# However the caller ends, this whole process group ends with it.
(read -r -u 4 || kill -KILL 0) 2>/dev/null 3>&- 6>&- &
exec 4<&-

# shellcheck source=scripts/cache.sh
source "$here/cache.sh"
die() {
    say "thaw lab: $*"
    exit 125
}
# shellcheck source=dev/lab/debian.sh
source "$here/debian.sh"
# shellcheck source=dev/lab/parts.sh
source "$here/parts.sh"

scratch_size=256G
instructions_per_ms=1000000
cpu_changes=${THAW_LAB_CPU:+,$THAW_LAB_CPU}
[[ $cpu_changes =~ ^(,-[a-z0-9._-]+)*$ ]] ||
    die "THAW_LAB_CPU is '$THAW_LAB_CPU', but must list features to remove, such as -avx2,-rdrand"
boot_limit_s=600
# Memory is copied as a sparse file instead: QEMU would touch every page.
without_memory='migrate_set_capability x-ignore-shared on'
store=$(realpath -m "${THAW_HOME:-${XDG_DATA_HOME:-$HOME/.local/share}/thaw}")
init=$here/init-$arch
user_space=
command_line="quiet panic=-1 mitigations=off nokaslr cryptomgr.notests swiotlb=noforce"
command_line+=" audit=0 lsm=landlock,yama"
# A loaded host stalls the machine at any moment.
command_line+=" nowatchdog rcupdate.rcu_cpu_stall_suppress=1 sysctl.kernel.hung_task_timeout_secs=0"
# The file server writes memory unseen by QEMU. Clearing each page first drops its translated code.
command_line+=" init_on_alloc=1"

measure_tsc() {
    "$here/tsc" >"$1/khz"
}

choose_amd64() {
    qemu_package=qemu-system-x86 qemu_program=qemu-system-x86_64 kernel_flavour=cloud-amd64
    # Bytewise string instructions and five levels of page tables are slow to emulate.
    hardware=(-machine "q35,sata=off,smm=off,i8042=off" -cpu "max,-erms,-fsrm,-fsrs,-fzrm,-la57$cpu_changes")
    # Snapshots outlive a lab, and its KVM cannot scale the TSC. So the rate is measured once for
    # this host's CPU, and the kernel's own refinement of it is left out.
    local khz=$instructions_per_ms
    if [[ $clock == wall ]]; then
        cached lab-tsc "$(grep -m2 -E '^(model name|stepping|CPU part)' /proc/cpuinfo | digest)" measure_tsc
        khz=$(<"$entry/khz")
    fi
    command_line+=" console=ttyS0 reboot=t no_timer_check tsc=reliable tsc_early_khz=$khz"
    command_line+=" initcall_blacklist=init_tsc_clocksource"
}

choose_arm64() {
    qemu_package=qemu-system-arm qemu_program=qemu-system-aarch64
    kernel_flavour=arm64-16k # so that tests catch code that takes pages to be 4 KiB
    [[ $kernel_series != 6.1 ]] || kernel_flavour=arm64 # it was never built for larger ones
    # Vectors as long as a Graviton3's. What is turned off is slow to emulate.
    hardware=(-machine "virt,virtualization=on,gic-version=3" -cpu "max,sve256=on,sme=off,pauth=off,lpa2=off$cpu_changes")
    command_line+=" console=ttyAMA0"
}

# start_qemu MEMORY SCRATCH LINK OPTION...
start_qemu() {
    local revealed=() card=()
    ((user == EUID)) || mapfile -t revealed < <(realpath -m "$PWD" "$HOME" "$cache" "$here")
    [[ $network == offline ]] || card=(-netdev "user,id=net" -device "virtio-net-pci,netdev=net,romfile=")
    exec "$here/share" "$store" "${user_space:-/usr}" "$tenancy" "$user" "${revealed[@]}" -- "${qemu[@]}" \
        -nodefaults -no-user-config -display none -no-reboot -accel tcg -smp "$cpus" "${hardware[@]}" \
        -object "memory-backend-file,id=ram,size=${memory_mib}M,mem-path=$1,share=on" \
        -m "$memory_mib" -machine memory-backend=ram -monitor stdio \
        -drive "if=none,id=scratch,format=raw,cache=unsafe,discard=unmap,file.locking=off,file=$2" \
        -device virtio-blk-pci,drive=scratch \
        -chardev socket,id=files,fd=9 -device vhost-user-fs-pci,chardev=files,tag=host,queue-size=1024 \
        -chardev "$3,id=link" -device virtio-serial-pci,max_ports=2 -device virtserialport,chardev=link \
        -chardev file,id=log,path=/dev/fd/5,append=on -serial chardev:log \
        "${card[@]}" "${@:4}" >&5 2>&5
}

save_when_ready() {
    until grep -q 'lab init: ready' /dev/fd/5; do
        ((SECONDS < boot_limit_s)) && [[ ! -e ended ]] || return 0
        sleep 0.05
    done
    printf '%s\n' "$without_memory" 'migrate file:state' 'info migrate'
}

boot_and_save() {
    say "thaw lab: booting the emulated machine (once)"
    find "$cache/lab-machine" -mindepth 1 -maxdepth 1 -type d -mtime +30 -exec rm -rf {} +
    (
        cd "$1"
        SECONDS=0
        { cat "$kernel_dir/modules.cpio" && cpio_entry init $((0100755)) "$init"; } >initrd
        truncate -s "${memory_mib}M" booted
        mke2fs -q -t ext4 -O ^has_journal,^resize_inode,sparse_super2 -m 0 -N 1000000 \
            -E nodiscard,lazy_itable_init,num_backup_sb=0 scratch $scratch_size >/dev/null
        { save_when_ready && echo quit; } | {
            (start_qemu booted scratch file,path=/dev/null \
                -kernel "$kernel_dir/kernel" -initrd initrd -append "$command_line") || true
            touch ended
        }
        grep -q 'status:.*completed' /dev/fd/5
        cp --sparse=always booted memory
        rm booted initrd ended
    )
    : >/dev/fd/5
}

# Another CPU's init and programs come from the cross build, which lies within the host's build.
use_cross_build() {
    local build=${here%/lib/thaw/lab}/$arch
    init=$build/lib/thaw/lab/init-$arch
    [[ $arch == arm64 ]] || die "this host's lab is arm64 only"
    [[ -e $init && -d $build/sysroot/usr ]] ||
        die "the arm64 lab needs a source tree in which 'make arm64' has been run"
    user_space=$(realpath "$build/sysroot/usr")
    command_line+=" LAB_USR=\"$user_space\""
}

[[ -e $init ]] || use_cross_build
mkdir -p "$cache" 2>/dev/null || die "cannot make the cache, $cache: set THAW_CACHE"
cache=$(realpath "$cache")
"choose_$arch"
[[ $clock == wall ]] || hardware+=(-icount "shift=0,sleep=on")
find_qemu
find_kernel
key=$({ cat "$0" "$init" && echo "$qemu_identity $kernel_dir $command_line $cpus ${hardware[*]}"; } | digest)
cached lab-machine "$arch-$memory_mib-$network-$key" boot_and_save

scratch=$(mktemp -p "$cache" 2>/dev/null || mktemp -p /var/tmp)
exec 7<>"$scratch" 8<"$entry/state"
rm "$scratch"
cp "$entry/scratch" /dev/fd/7
cp "$entry/memory" /dev/fd/6
start_qemu /proc/self/fd/6 /proc/self/fd/7 socket,fd=3 -incoming defer \
    <<<"$without_memory"$'\nmigrate_incoming file:/proc/self/fd/8'

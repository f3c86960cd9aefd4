#!/bin/bash
# Stands in for mmdebstrap in a cross build, where no package's own scripts can run: unpacks the
# packages, and does the part of their set-up that programs depend on.
# usage: unpack_root.sh ARCH TARBALL PACKAGE...
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/cache.sh
source "$here/cache.sh"
# shellcheck source=dev/lab/debian.sh
source "$here/../dev/lab/debian.sh"

tree=$2.tree

add_accounts() {
    cp usr/share/base-passwd/passwd.master etc/passwd
    cp usr/share/base-passwd/group.master etc/group
    echo 'user:*:1000:1000::/home/user:/bin/bash' >>etc/passwd
    echo 'user:*:1000:' >>etc/group
    (umask 077 && sed 's/:.*/:*:::::::/' etc/passwd >etc/shadow)
    cp usr/share/base-files/profile usr/share/libc-bin/nsswitch.conf etc/
    mkdir -p root/.cache home/user mnt opt srv usr/local/{bin,lib,sbin} var/log
}

# What pam-auth-update and sudo's own scripts would do. tar drops setuid bits unless root runs it.
enable_sudo() {
    local kind
    for kind in auth account password session; do
        echo "$kind required pam_unix.so" >"etc/pam.d/common-$kind"
    done
    cp etc/pam.d/common-session{,-noninteractive}
    chmod 440 etc/sudoers
    chmod 4755 usr/bin/sudo
}

choose_alternatives() {
    ln -s mawk usr/bin/awk
    ln -s less usr/bin/pager
    ln -s nano usr/bin/editor
    ln -s nc.openbsd usr/bin/nc
    ln -s which.debianutils usr/bin/which
}

trust_certificates() {
    cp usr/share/ca-certificates/mozilla/*.crt etc/ssl/certs/
    cat usr/share/ca-certificates/mozilla/*.crt >etc/ssl/certs/ca-certificates.crt
}

umask 022
trap 'rm -rf "$tree"' EXIT
unpack_system "$tree" "$1" apt '?priority(required)' "${@:3}"
(
    cd "$tree"
    add_accounts
    enable_sudo
    choose_alternatives
    trust_certificates
)
chmod 1777 "$tree"/{,var/}tmp
tar -cf "$2" -C "$tree" --owner=0 --group=0 --exclude=./home/user .
tar -rf "$2" -C "$tree" --owner=1000 --group=1000 ./home/user

#!/bin/bash
# Installs what is missing of packages.txt and of the arguments, with sudo unless run as root.
# usage: deps.sh [--to-build] [PACKAGE...]
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/cache.sh
source "$here/cache.sh"

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        sudo --preserve-env=http_proxy,https_proxy,no_proxy "$@"
    fi
}

is_wanted() {
    # Node often comes from elsewhere, in a package that Debian's npm would push out.
    if [[ $1 == nodejs || $1 == npm ]] && command -v "${1%js}" >/dev/null; then
        return 1
    fi
    [[ $1 != linux-source-* || ! -e ${KERNEL_SRC:-} ]] && [[ $1 != mmdebstrap || ! -e ${ROOT_SRC:-} ]] &&
        [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$1" 2>/dev/null) != installed ]]
}

# Prints what must take the place of a package that this distribution does not have.
stand_in_for() {
    case $1 in
    linux-source-*) echo "set KERNEL_SRC to a tarball or folder of Linux 6.12, as from kernel.org" ;;
    mmdebstrap) echo "set ROOT_SRC to an ext4 image with Python, such as a Debian build's python.ext4" ;;
    *) echo "install its like by hand; then run 'make' without 'make deps'" ;;
    esac
}

if ! command -v apt-get >/dev/null; then
    die "this distribution has no apt. Supply these, and then run 'make' without 'make deps':
  - GCC 11 or later, make, pkg-config, Python 3 and Linux's headers
  - musl, with MUSL_INCLUDE and MUSL_LIB set to its folders
  - the development files of c-ares, e2fsprogs, GLib, jansson, libarchive, libfdt, libmicrohttpd,
    libseccomp, libslirp and OpenSSL, and static glibc and zlib
  - for the guest kernel: bc, bison, flex and libelf; $(stand_in_for linux-source-)
  - for the default image: $(stand_in_for mmdebstrap)"
fi
end_of_list='$'
if [[ ${1:-} == --to-build ]]; then
    end_of_list='/^# Lint and tests/'
    shift
fi
missing=()
while read -r package; do
    if is_wanted "$package"; then
        missing+=("$package")
    fi
done < <(sed -n "1,${end_of_list}p" "$here/packages.txt" | sed -E 's/\s*#.*//; /^$/d' &&
    printf '%s\n' "$@" | grep .)

# The default root is made from apt's lists, so they are needed even if no package is.
if ((${#missing[@]} > 0)) || [[ -z $(apt-get indextargets 'Created-By: Packages') ]]; then
    as_root apt-get update -qq || say "apt-get update failed; going on with the lists that it has"
fi
unknown=
for package in "${missing[@]}"; do
    [[ $(LC_ALL=C apt-cache policy "$package") =~ Candidate:\ [0-9] ]] ||
        unknown+=$'\n'"  - $package: $(stand_in_for "$package")"
done
[[ -z $unknown ]] || die "this distribution lacks some of Debian's packages:$unknown"
if ((${#missing[@]} > 0)); then
    say "installing: ${missing[*]}"
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}"
fi

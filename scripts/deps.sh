#!/bin/bash
# Installs what is missing of packages.txt and of the arguments, with sudo unless run as root.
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
    [[ $1 != linux-source-* || ! -e ${KERNEL_SRC:-} ]] &&
        [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$1" 2>/dev/null) != installed ]]
}

command -v apt-get >/dev/null || die "no apt here: install the likes of $here/packages.txt"
missing=()
while read -r package; do
    if is_wanted "$package"; then
        missing+=("$package")
    fi
done < <(sed -E 's/\s*#.*//; /^$/d' "$here/packages.txt" && printf '%s\n' "$@" | grep .)

# The default root is made from apt's lists, so they are needed even if no package is.
if ((${#missing[@]} > 0)) || [[ -z $(apt-get indextargets 'Created-By: Packages') ]]; then
    as_root apt-get update -qq || say "apt-get update failed; going on with the lists that it has"
fi
if ((${#missing[@]} > 0)); then
    say "installing: ${missing[*]}"
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}"
fi

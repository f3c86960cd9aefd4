#!/bin/bash
# Builds the default root file system from the host's own apt sources, or takes it from the cache.
# Needs no root. usage: build_root.sh ARCH IMAGE
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/cache.sh
source "$here/cache.sh"
PATH=$PATH:/usr/sbin:/sbin

packages=(
    ca-certificates netbase sudo
    curl iproute2 netcat-openbsd openssh-client rsync wget
    file git jq less lsof make nano patch procps ripgrep tree
    bzip2 unzip xz-utils zip
    python3 python-is-python3 python3-pip python3-venv
    # These build Dockerfiles. netavark stands in for the CNI plugins, which are far larger.
    buildah crun netavark
)

arch=$1
case $arch in
x86_64) debian_arch=amd64 ;;
aarch64) debian_arch=arm64 ;;
*) die "no root file system for $1" ;;
esac
suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)

# The distribution's own sources, without those of third parties.
host_sources() {
    # shellcheck disable=SC2016
    apt-get indextargets --format '$(ORIGIN)|$(CODENAME)|deb $(REPO_URI) $(RELEASE) $(COMPONENT)' \
        'Created-By: Packages' |
        sed -nE "s/^(Debian|Ubuntu)\|$suite(-updates|-security)?\|//p" | sort -u
}

# How the host's apt reaches its mirrors. pack_root.sh takes this out of the image again.
host_apt_options() {
    apt-config dump | grep -E '^Acquire::(https?::|Check-|Retries)' || true
    echo 'Dir::Etc::netrc "/etc/apt/auth.conf";'
    echo 'Dir::Etc::netrcparts "/etc/apt/auth.conf.d";'
}

# The empty environment keeps the host's certificates and Python settings out. It also keeps out
# SOURCE_DATE_EPOCH, under which Python would hash each module's source at every import.
bootstrap() {
    # shellcheck disable=SC2016
    env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin TMPDIR="${TMPDIR:-/tmp}" \
        http_proxy="${http_proxy:-}" https_proxy="${https_proxy:-}" no_proxy="${no_proxy:-}" \
        mmdebstrap --verbose --variant=minbase --architectures="$debian_arch" \
        --include="${packages[*]}" --aptopt="$(host_apt_options)" \
        --dpkgopt='path-exclude=/usr/lib/python3*/EXTERNALLY-MANAGED' \
        --dpkgopt='path-exclude=/usr/share/doc/*' \
        --dpkgopt='path-include=/usr/share/doc/*/copyright' \
        --dpkgopt='path-include=/usr/share/doc/apt/examples/sources.list' \
        --dpkgopt='path-exclude=/usr/share/info/*' \
        --dpkgopt='path-exclude=/usr/share/locale/*' \
        --dpkgopt='path-exclude=/usr/share/man/man*/*' \
        --customize-hook="tar-in ${2@Q} /" \
        --customize-hook='chroot "$1" useradd --uid 1000 --create-home --shell /bin/bash user' \
        --customize-hook='echo "set debconf/frontend Noninteractive" | chroot "$1" debconf-communicate' \
        --customize-hook='chroot "$1" env HOME=/root python3 -c "import matplotlib.font_manager"' \
        "$suite" "$1" - <<<"$sources"
}

build() {
    with_progress "root: fetching Python packages" "$1/wheels.log" \
        "$here/wheels_root.sh" "$arch" "$1/wheels.tar"
    if [[ $debian_arch == "$(dpkg --print-architecture)" ]]; then
        expected_lines=1700 with_progress "root: installing packages" "$1/bootstrap.log" \
            bootstrap "$1/root.tar" "$1/wheels.tar"
    else
        with_progress "root: unpacking packages" "$1/bootstrap.log" \
            "$here/unpack_root.sh" "$debian_arch" "$1/root.tar" "${packages[@]}"
        tar --concatenate --file "$1/root.tar" "$1/wheels.tar"
    fi
    with_progress "root: writing ext4" "$1/pack.log" \
        fakeroot "$here/pack_root.sh" "$1/root.tar" "$1/python.ext4"
    rm "$1"/{root,wheels}.tar
}

command -v mmdebstrap >/dev/null || die "mmdebstrap is missing: run 'make deps'"
cached_key=$1-$suite-$(cat "$0" "$here"/{pack,unpack,wheels}_root.sh "$here/root_wheels.txt" | digest)
sources=$(host_sources)
[[ $sources || -e $cache/root/$cached_key/.complete ]] ||
    die "apt knows no source for '$suite': run 'apt-get update'"
cached root "$cached_key" build
publish "$entry/python.ext4" "$2"

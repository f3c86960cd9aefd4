# shellcheck shell=bash
# Unpacks Debian packages into a folder, from the host's own mirrors and without root. The host's
# package lists and its installed packages are left alone. Needs cache.sh.

# shellcheck source=/dev/null
suite=$(source /etc/os-release && echo "${VERSION_CODENAME:-}")

# The distribution's own sources, without those of third parties.
# shellcheck disable=SC2016
debian_sources() {
    local format='$(ORIGIN)|$(RELEASE)|$(COMPONENT)|$(REPO_URI)' targets
    targets=$(apt-get indextargets --format "$format" 'Created-By: Packages' | grep '^Debian|') ||
        targets=$(apt-get indextargets --no-release-info --format "$format" 'Created-By: Packages' |
            grep -E '/debian(-security)?/$') # a host that has never run `apt-get update`
    sed -nE "s/^[^|]*\|($suite(-updates|-security)?)\|main\|(.*)/deb \3 \1 main/p" <<<"$targets" |
        sort -u
}

private_apt() {
    local tool=$1
    shift
    "apt-$tool" -o Dir::Etc::SourceList="$apt_dir/sources.list" -o Dir::Etc::SourceParts=- \
        -o Dir::State::Lists="$apt_dir/lists" -o Dir::State::status="$apt_status" \
        -o Dir::Cache="$apt_dir" -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)" \
        -o APT::Architecture="$apt_arch" -o APT::Architectures="$apt_arch" \
        -o APT::Install-Recommends=false -o APT::Update::Error-Mode=any \
        -c "$apt_dir/no-hooks.conf" "$@"
}

# apt_begin FOLDER ARCH STATUS [SUITE [backports]]: STATUS lists the packages that need no download.
apt_begin() {
    command -v apt-get >/dev/null || die "needs apt, to fetch Debian's packages"
    apt_dir=$1/apt apt_arch=$2 apt_status=$3
    mkdir -p "$apt_dir/lists/partial" "$apt_dir/archives/partial"
    printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success \
        >"$apt_dir/no-hooks.conf"
    local sources
    sources=$(debian_sources) || true
    [[ $sources ]] || die "needs Debian 12 or later: apt has no Debian source for '$suite'"
    {
        echo "${sources// $suite/ ${4:-$suite}}"
        [[ -z ${5:-} ]] || sed -n "s/ $suite main$/ $suite-backports main/p" <<<"$sources"
    } >"$apt_dir/sources.list"
    apt_or_die update
}

apt_or_die() {
    private_apt get -qq "$@" 2>"$apt_dir/errors" >/dev/null ||
        die "apt-get $1 failed: $(grep -m1 '^E:' "$apt_dir/errors")"
}

# apt_unpack FOLDER [OPTION...] PACKAGE...: those packages and what they depend on.
apt_unpack() {
    local folder=$1
    shift
    apt_or_die install --download-only --yes "$@"
    apt_end "$folder"
}

# apt_end FOLDER: unpacks what has been downloaded.
apt_end() {
    local package
    mkdir -p "$1"
    for package in "$apt_dir"/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -x -C "$1" --keep-directory-symlink \
            --no-same-owner --exclude=./usr/share/{man,locale,info}
    done
    rm -r "$apt_dir"
}

# unpack_system FOLDER ARCH PACKAGE...: a whole user space, though an unconfigured one.
unpack_system() {
    local folder=$1 name
    for name in bin lib sbin; do
        mkdir -p "$folder/usr/$name"
        ln -s "usr/$name" "$folder/$name"
    done
    apt_begin "$folder" "$2" /dev/null
    apt_unpack "$folder" '?essential' mawk "${@:3}"
    # Bytecode is the same on every CPU, and slow to make on an emulated one. Some files are
    # examples of bad syntax.
    env -u SOURCE_DATE_EPOCH /usr/bin/python3 -m compileall -qq -s "$folder" -p / \
        "$folder"/usr/lib/python3* || true
}

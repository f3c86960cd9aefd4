#!/bin/sh
# What a template's build does in its guest, as root. The arguments are a function and its own.
set -eu

has() {
    command -v "$1" >/dev/null
}

# The SDKs need bash, and their checks for readiness call curl, ss and pgrep.
install_tools() {
    if has bash && has sudo && has curl && has ss && has pgrep; then
        return
    elif has apt-get; then
        apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq \
            --no-install-recommends bash sudo curl ca-certificates iproute2 procps
    elif has apk; then
        apk add --quiet bash sudo curl ca-certificates iproute2 procps
    elif has dnf; then
        dnf install -qy bash sudo /usr/bin/curl iproute procps-ng
    else
        false
    fi
}

# add_user NAME [true, for sudo]
add_user() {
    if ! id "$1" >/dev/null 2>&1; then
        if has useradd; then
            useradd --create-home --shell /bin/bash -- "$1"
        else
            adduser -D -s /bin/bash -- "$1"
        fi
    fi
    if [ "${2:-}" = true ]; then
        mkdir -p /etc/sudoers.d
        echo "$(id -un "$1") ALL=(ALL:ALL) NOPASSWD: ALL" >"/etc/sudoers.d/$(id -u "$1")"
    fi
}

# Gives an image what the default one has for E2B's programs.
provision() {
    install_tools || echo "could not install bash, sudo, curl, ss and pgrep; going on without them"
    add_user user true
    mkdir -p /home/user /usr/local
    chown -Rh user /home/user /usr/local
}

# make_directory PATH USER: only what is new becomes the user's.
make_directory() {
    [ ! -d "$1" ] || return 0
    make_directory "$(dirname "$1")" "$2"
    mkdir "$1"
    chown "$2:$(id -g "$2" 2>/dev/null || echo "$2")" "$1"
}

# copy ARCHIVE SOURCE TARGET OWNER MODE, as a Dockerfile's COPY does. TARGET is absolute.
copy() {
    tree=$1.tree
    mkdir "$tree"
    tar -xf "$1" -C "$tree"
    source=$tree/$2
    owner=$4
    [ "${owner#*:}" != "$owner" ] || owner=$owner:$(id -g "$owner" 2>/dev/null || echo "$owner")
    [ -e "$source" ] || [ -L "$source" ] || { echo "the upload has no $2" && false; }
    chown -Rh "$owner" "$source"
    [ -z "$5" ] || [ -L "$source" ] || chmod -R "$5" "$source"
    if [ -d "$source" ] && [ ! -L "$source" ]; then
        make_directory "$3" "${owner%:*}"
        find "$source" -mindepth 1 -maxdepth 1 -exec sh -c 'cp -a "$@" "$0"' "$3" {} +
    else
        make_directory "$(dirname "$3x")" "${owner%:*}"
        mv -f "$source" "$3"
    fi
    rm -rf "$1" "$tree"
}

"$@"

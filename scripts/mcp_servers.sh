#!/bin/bash
# Makes LINK point to a cached folder with the reference MCP servers, as pinned in
# tests/mcp_servers/. Its servers.tar unpacks into a guest of the host's own Debian release.
# usage: mcp_servers.sh VENV LINK
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/cache.sh
source "$here/cache.sh"

python=$1/bin/python
pins=$here/../tests/mcp_servers
node=$(command -v node) || die "the tests of 'thaw wrap' need node and npm: run 'make deps'"

# The default image has no Node. Debian's keeps some of its built-in modules in /usr/share.
copy_node() {
    local prefix=$1/usr/local library module
    install -D "$node" "$prefix/bin/node"
    for library in $(ldd "$node" | awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|pthread)\.so/ { print $3 }'); do
        install -D -t "$prefix/lib" "$library"
    done
    mkdir -p "$1/usr/share/nodejs"
    for module in /usr/share/nodejs/{acorn,acorn-walk,cjs-module-lexer,minimatch,undici}; do
        [[ ! -e $module ]] || cp -rL "$module" "$1/usr/share/nodejs"
    done
}

build() {
    local root=$1/root
    with_progress "MCP servers in Python: installing" "$1/pip.log" \
        "$python" -m pip install --no-deps --target "$root/opt/python" -r "$pins/requirements.txt"
    install -D -m 644 -t "$root/opt/node" "$pins"/package{,-lock}.json
    with_progress "MCP servers in JavaScript: installing" "$1/npm.log" \
        npm ci --prefix "$root/opt/node" --ignore-scripts --no-audit --no-fund
    copy_node "$root"
    tar --create --file "$1/servers.tar" --owner 0 --group 0 --directory "$root" opt usr
    rm -r "$root"
}

key=$({ "$python" -VV && "$node" --version; } | cat - "$0" "$pins"/* | digest)
cached mcp-servers "$key" build
ln -sfn "$entry" "$2"

#!/bin/bash
# Builds critest and the validation programs of runtime-tools, which test thaw-runtime.
# usage: conformance.sh GO LINK
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/cache.sh
source "$here/cache.sh"

go=$1
pins=$here/../tests/engines/suites
cri_tools=sigs.k8s.io/cri-tools@v1.34.0
toolchain=golang.org/toolchain@v0.0.1-go1.26.8.linux-amd64
runtime_tools=github.com/opencontainers/runtime-tools
export CGO_ENABLED=0

folder_of() {
    "$go" mod download -json "$1" | sed -n 's/.*"Dir": "\(.*\)".*/\1/p'
}

# Debian's Go is too old for these, but can fetch a newer one. A module has no executable files.
use_newer_go() {
    cp -r --no-preserve=mode "$(cd / && folder_of "$toolchain")" "$1"
    chmod -R +x "$1"/{bin,pkg/tool}
    export GOROOT=$1
    go=$1/bin/go
}

build_validation() (
    cd "$pins"
    "$go" build -ldflags=-s -o "$1/" "$runtime_tools"/{cmd/runtimetest,validation/...}
    cp "$(folder_of "$runtime_tools")"/rootfs-amd64.tar.gz "$1"
)

build_critest() (
    cd "$(folder_of "$cri_tools")"
    "$go" test -c -ldflags=-s -o "$1" ./cmd/critest
)

build() {
    use_newer_go "$1/go"
    mkdir "$1/validation"
    with_progress "runtime-tools: building" "$1/validation.log" build_validation "$1/validation"
    with_progress "critest: building" "$1/critest.log" build_critest "$1/critest"
    rm -rf "$1/go"
}

cached conformance "$(cat "$0" "$pins/go.sum" | digest)" build
mkdir -p "$(dirname "$2")"
ln -sfn "$entry" "$2"

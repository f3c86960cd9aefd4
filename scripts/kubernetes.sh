#!/bin/bash
# Installs a kubelet, an API server and etcd from conda-forge, since Debian has no Kubernetes.
# usage: kubernetes.sh LINK
set -euo pipefail
# shellcheck source=scripts/cache.sh
source "$(dirname "$0")/cache.sh"

build() {
    command -v micromamba >/dev/null || die "micromamba is missing, and Kubernetes comes from conda-forge"
    with_progress "Kubernetes: installing" "$1/install.log" \
        micromamba create --yes --no-deps --prefix "$1/prefix" --override-channels --channel conda-forge \
        kubernetes-{node,server}=1.34.3 etcd=3.4.16
}

cached kubernetes "$(digest <"$0")" build
mkdir -p "$(dirname "$1")"
ln -sfn "$entry" "$1"

#!/bin/bash
# Makes a tarball that adds the default image's Python packages to a root of the host's release.
# They come from wheels, since pip would lay newer ones over Debian's, and so break the others.
# usage: wheels_root.sh ARCH TARBALL
set -euo pipefail
here=$(dirname "$(realpath "$0")")

python=/usr/bin/python3
wanted=(numpy pandas matplotlib requests openpyxl pytest ipython e2b-charts)
tree=$2.tree
minor=$("$python" -c 'import sys; print(sys.version_info.minor)')
site=$tree/usr/local/lib/python3.$minor/dist-packages
platforms=(--platform="manylinux"{2014,_2_24,_2_26,_2_27,_2_28}"_$1")
# An older Python gets the newest versions that it can run.
((minor < 11)) || wanted+=(--constraint "$here/root_wheels.txt")

umask 022
trap 'rm -rf "$tree"' EXIT
"$python" -m pip install --only-binary :all: --no-compile --root-user-action ignore \
    --target "$site" "${platforms[@]}" "${wanted[@]}"
mv "$site/bin" "$tree/usr/local/bin"
# The packages' own tests are half of their size.
rm -rf "$site"/{share,pandas/tests,matplotlib/tests,mpl_toolkits/*/tests,numpy/{,*/}tests}
env -u SOURCE_DATE_EPOCH "$python" -m compileall -q -j 0 -s "$tree" -p / "$site"
tar -cf "$2" -C "$tree" --owner=0 --group=0 ./usr

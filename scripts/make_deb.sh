#!/bin/bash
# Packs a build that was made with PREFIX=/usr. Run it from the checkout's root.
# usage: make_deb.sh BUILD VERSION DEBIAN_ARCH PACKAGE
set -euo pipefail

work=$1/package
root=$work/debian/thaw

# dpkg-shlibdeps wants to stand in a source package.
library_dependencies() (
    cd "$work"
    touch debian/control
    dpkg-shlibdeps -O --ignore-missing-info -xthaw "${programs[@]/#/debian/thaw/}" |
        sed 's/^shlibs:Depends=//'
)

umask 022
rm -rf "$work"
scripts/install.sh install "$1" /usr "$root"
mapfile -t programs < <(cd "$root" && ls usr/bin/thaw* usr/lib/libthaw.so.1 usr/lib/thaw/thaw-*)
"${CROSS_COMPILE:-}strip" --strip-unneeded "${programs[@]/#/$root/}"
gzip -9n "$root/usr/share/man/man1/thaw.1"
cat >"$root/usr/share/doc/thaw/copyright" <<END
thaw is under the Apache License 2.0: see LICENSE in this folder.
/usr/lib/thaw/kernel is Linux, under the GPL 2.0: see /usr/share/common-licenses/GPL-2.
/usr/lib/thaw/python.ext4 holds Debian packages, each with its terms in that image's /usr/share/doc.
END

install -D --mode=644 mk/deb/apparmor-profile "$root/usr/share/thaw/apparmor-profile"

mkdir "$root/DEBIAN"
install mk/deb/postinst mk/deb/prerm "$root/DEBIAN"
echo 'activate-noawait ldconfig' >"$root/DEBIAN/triggers"
echo "libthaw 1 thaw (>= $2)" >"$root/DEBIAN/shlibs"
depends=${DEB_DEPENDS:-$(library_dependencies)}
cat >"$root/DEBIAN/control" <<END
Package: thaw
Version: $2
Architecture: $3
Maintainer: ${DEB_MAINTAINER:-The thaw project}
Section: admin
Priority: optional
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Depends: $depends
Suggests: skopeo
Description: KVM microVM sandboxes that start from a snapshot
 The thaw command, an OCI runtime, the C library with its header, a guest
 kernel and a root file system with Python.
END
dpkg-deb --build --root-owner-group -Zzstd "$root" "$4"
rm -rf "$work"

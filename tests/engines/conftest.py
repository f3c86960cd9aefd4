"""Installs Debian's container engines in the lab, over the host's files, which must not change."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from engine_kit import ENGINES, ORDINARY_USER, PREFIX, scratch, shell
from harness import BUILD

COVERED = ["/var/lib", "/var/log", "/var/tmp", "/var/cache", "/opt", "/home"]
PODMAN_SETTINGS = f"""
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "thaw"
[engine.runtimes]
thaw = ["{PREFIX}/bin/thaw-runtime"]
[containers]
log_driver = "k8s-file"
"""


def mount(*arguments):
    subprocess.run(["mount", "--no-mtab", *map(str, arguments)], check=True)


def cover_the_hosts_files():
    files = (ENGINES / "root").resolve()
    upper = f"upperdir={scratch('etc')},workdir={scratch('etc-work')}"
    unneeded = shutil.ignore_patterns("python.ext4", "lab", "*.a")
    for folder in ("bin", "lib"):
        shutil.copytree(BUILD / folder, scratch("opt/thaw") / folder, True, unneeded)
    mount("-t", "overlay", "engines", "/usr", "-o", f"lowerdir=/usr:{files}/usr")
    mount("-t", "overlay", "engines", "/etc", "-o", f"lowerdir=/etc:{files}/etc,{upper}")
    mount("-t", "tmpfs", "run", "/run", "-o", "mode=755")
    for folder in COVERED:
        mount("--rbind", scratch(folder.strip("/")), folder)
    Path("/var/tmp").chmod(0o1777)
    mount("--make-rshared", "/")


def add_ordinary_user():
    name, number = "ordinary", ORDINARY_USER
    Path("/etc/passwd").write_text(
        f"root:x:0:0::/home/root:\n{name}:x:{number}:{number}::/home/{name}:\n"
    )
    for file in ("subuid", "subgid"):
        Path("/etc", file).write_text(f"{name}:100000:65536\n")
    for folder in (f"/home/{name}", f"/run/user/{number}"):
        os.makedirs(folder, 0o700)
        os.chown(folder, number, number)


@pytest.fixture(scope="session", autouse=True)
def engines(thaw_home):
    assert os.environ.get("THAW_IN_LAB"), "run these with `make test-engines`"
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "the lab must have no network"
    cover_the_hosts_files()
    add_ordinary_user()
    Path("/etc/containers/containers.conf").write_text(PODMAN_SETTINGS)
    Path("/etc/resolv.conf").write_text("nameserver 192.0.2.53\n")
    # The runtime must find its store and its files as it does when it is installed.
    for name in [
        name for name in os.environ if name.startswith(("THAW_HOME", "THAW_SUPPORT", "XDG_"))
    ]:
        del os.environ[name]
    os.environ.update(HOME=str(scratch("home/root")), PATH="/usr/sbin:/usr/bin")
    shell("modprobe --all bridge br_netfilter nf_tables nft_compat nft_chain_nat")

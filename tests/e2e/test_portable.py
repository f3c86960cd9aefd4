"""What `make dist` writes does the main job on a system that has nothing but glibc.

THAW_TEST_GLIBC may name the library folder of another glibc than this host's.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import BUILD, CHECKOUT

pytestmark = [pytest.mark.root, pytest.mark.soak]

UNPACKED = BUILD / "tests/portable"
PREFIXES = {"tarball": "tarball", "deb": "deb/usr", "wheel": "wheel/thaw/_prefix"}

# In a mount namespace of its own: shows the prefix $2 in the root $1, and runs a program there.
ENTER = """
set -e
root=$1
mount --bind "$2" "$root/opt"
mount --rbind /dev "$root/dev"
mount --rbind /proc "$root/proc"
shift 2
exec /usr/sbin/chroot "$root" "$@"
"""


@pytest.fixture
def bare_root(tmp_path):
    libraries = subprocess.check_output(["ldd", "/bin/sh"], text=True)
    libc = Path(re.search(r"=> (\S+/libc\.so\.6)", libraries)[1])
    loader = Path(re.search(r"^\s*(/\S+)", libraries, re.MULTILINE)[1])
    glibc = Path(os.environ.get("THAW_TEST_GLIBC", libc.parent))
    root = tmp_path / "root"
    for folder in ("opt", "dev", "proc", "tmp", "var/tmp", "project", "lib", "lib64"):
        (root / folder).mkdir(parents=True)
    shutil.copy(glibc / loader.name, root / loader.relative_to("/"))
    for name in ("libc.so.6", "libm.so.6"):
        # Distributions differ in which of these their loader searches.
        shutil.copy(glibc / name, root / "lib")
        shutil.copy(glibc / name, root / "lib64")
    return root


@pytest.mark.parametrize("package", PREFIXES)
def test_the_main_job(bare_root, package):
    def run(*command):
        enter = ["unshare", "--mount", "sh", "-c", ENTER, "sh"]
        result = subprocess.run(
            [*enter, bare_root, UNPACKED / PREFIXES[package], *command],
            env={"PATH": "/usr/bin:/bin", "THAW_HOME": "/store", "THAW_LAB": "never"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def thaw(*arguments):
        return run("/opt/bin/thaw", *arguments)

    (bare_root / "project/word").write_text("shared\n")
    thaw("create", "box", "--mount", "/project:/src", "--publish", "8000")
    thaw("eval", "box", "import numpy as np; x = np.arange(10)")
    thaw("fork", "box", "attempt")
    assert thaw("eval", "attempt", "print(x.sum())") == "45\n"
    thaw("start", "box")
    assert thaw("exec", "box", "--", "cat", "/src/word") == "shared\n"
    thaw("stop", "box")
    subprocess.run(["tar", "-cJf", "files.tar.xz", "project"], cwd=bare_root, check=True)
    thaw("image", "add", "files", "/files.tar.xz")
    assert "files" in thaw("image", "ls")


def test_the_wheel_from_python(tmp_path):
    script = 'mount --bind "$1" "$2" && mount -t tmpfs hidden "$3" && exec "$4" -c "$5"'
    code = "import thaw; print(thaw.Sandbox(cold=True).eval('6 * 7').value)"
    (site := tmp_path / "site").mkdir()
    arguments = [UNPACKED / "wheel", site, CHECKOUT, Path(sys.executable).resolve(), code]
    printed = subprocess.check_output(
        ["unshare", "--mount", "sh", "-c", script, "sh", *arguments],
        env={"PATH": "/usr/bin:/bin", "THAW_HOME": tmp_path / "home", "PYTHONPATH": site},
        cwd=tmp_path,
        text=True,
    )
    assert printed == "42\n"

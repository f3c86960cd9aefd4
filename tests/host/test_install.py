"""`make install` gives a whole, self-contained tree, and `make uninstall` takes just that away."""

import filecmp
import shutil
import subprocess

import pytest

from harness import BUILD, CHECKOUT, SUPPORT

PROGRAM = """
#include <stdio.h>
#include <thaw.h>

int main(void)
{
    return puts(thaw_version()) < 0;
}
"""


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options).strip()


def make(target, destdir):
    # With `all` held old, a different PREFIX cannot rebuild the library under the other tests.
    settings = [f"BUILD={BUILD}", f"DESTDIR={destdir}", "PREFIX=/opt/thaw"]
    output("make", "--old-file=all", "-C", CHECKOUT, target, *settings, umask=0o077)
    return destdir / "opt/thaw"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    destdir = tmp_path_factory.mktemp("with space")
    yield make("install", destdir)
    shutil.rmtree(destdir)


def test_support_folder_is_copied_whole(prefix):
    names = [path.relative_to(SUPPORT) for path in SUPPORT.rglob("*") if path.is_file()]
    _, different, missing = filecmp.cmpfiles(SUPPORT, prefix / "lib/thaw", names)
    assert {"kernel", "python.ext4", "initrd.cpio", "thaw-vmm"} <= set(map(str, names))
    assert (different, missing) == ([], [])


def test_everyone_can_read_it_and_no_link_leads_out(prefix):
    for path in prefix.rglob("*"):
        assert path.resolve(strict=True).is_relative_to(prefix)
        assert path.stat().st_mode & 0o777 in (0o644, 0o755), path


def test_program_loads_the_library_beside_it(prefix):
    assert f"libthaw.so.1 => {prefix}/" in output("ldd", prefix / "bin/thaw")


@pytest.mark.parametrize("static", [False, True], ids=["shared", "static"])
def test_c_program_builds_with_pkg_config(prefix, tmp_path, static):
    (tmp_path / "prefix").symlink_to(prefix)
    (tmp_path / "main.c").write_text(PROGRAM)
    query = ["pkg-config", "--define-variable=prefix=prefix", "prefix/lib/pkgconfig/thaw.pc"]
    flags = output(*query, "--cflags", "--libs", *["--static"] * static, cwd=tmp_path)
    if static:
        flags = flags.replace("-lthaw", "-l:libthaw.a")
    output("gcc", "-Wall", "-Werror", "main.c", *flags.split(), cwd=tmp_path)

    environment = {} if static else {"LD_LIBRARY_PATH": prefix / "lib"}
    version = output(*query, "--modversion", cwd=tmp_path)
    assert output(tmp_path / "a.out", env=environment) == version


def test_uninstall_leaves_only_the_files_of_others(tmp_path):
    prefix = make("install", tmp_path)
    (prefix / "bin/other").touch()
    make("uninstall", tmp_path)
    assert [path for path in tmp_path.rglob("*") if not path.is_dir()] == [prefix / "bin/other"]

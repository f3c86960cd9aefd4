"""`thaw image add` without a guest: the files that an image ends up with."""

import os
import re
import tarfile
import tempfile
from pathlib import Path

import pytest

from harness import SOAK
from image_home import MIB, Disk
from image_kit import (
    ACL,
    LONG_PATH,
    RICH_LAYERS,
    Layout,
    as_ordinary_user,
    directory,
    file,
    hard_link,
    run,
    symlink,
    tar,
    zstd,
)

pytest_plugins = ["image_fixtures"]


@pytest.fixture(scope="module")
def rich():
    """Imported without root."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source = Layout(folder / "oci", *RICH_LAYERS)
        cli, options = as_ordinary_user(folder)
        cli("image", "add", "rich", source, status=0, **options)
        yield Disk(folder / "home/names/rich", folder / "rich.ext4")


def test_whiteouts_hide_only_lower_layers_wherever_they_stand(rich):
    assert not rich.names() & {"deleted", "gone", ".wh.deleted", ".wh.same-layer"}
    assert rich.read("returns") == "second"
    assert rich.read("same-layer") == "stays"
    assert rich.names("opaque") == {"before", "after", "old"}
    assert rich.names("opaque/old") == {"upper"}


def test_an_entry_replaces_what_was_there_but_directories_merge(rich):
    assert "Type: directory" in rich.stat("becomes-directory")
    assert rich.read("becomes-file") == "file"
    assert rich.names("keeps-content") == {"inner"}
    assert "Mode: 0750" in rich.stat("keeps-content")
    assert rich.names("usr/lib") == {"through-link", "through-absolute-link"}
    assert (rich.read("linked"), rich.read("link-b")) == ("replaced", "shared")
    assert "Links: 2" in rich.stat("link-a")


def test_an_ordinary_user_keeps_owners_modes_devices_and_attributes(rich):
    assert re.search("Mode: 04755 .* User: 1000 Group: 1001", rich.stat("kinds/setuid"))
    assert "User: 3000000 Group: 70000" in rich.stat("kinds/large-ids")
    assert "security.capability (20) = 01 00 00 02 00 20 00" in rich.stat("kinds/capable")
    assert "user.large (2000)" in rich.stat("kinds/attributes")
    assert "number: 259:70000" in rich.stat("kinds/disk")
    assert "caf\u00e9 cafe\u0301 \udcff" in rich.names("kinds")
    assert rich.read(LONG_PATH) == "long"
    assert len(rich.names("many")) == 300


def test_the_file_system_is_tight_and_can_grow(rich):
    summary = rich.ask("stats -h")
    assert int(re.search(r"Block count:\s+(\d+)", summary)[1]) * 4096 < 40 * MIB
    assert "meta_bg" in summary


def test_a_root_file_system_as_a_directory(home, tmp_path):
    root = tmp_path / "root"
    (root / "bin").mkdir(parents=True)
    (root / "bin/a").write_text("content")
    (root / "bin/a").chmod(0o4750)
    os.link(root / "bin/a", root / "b")
    (root / "out").symlink_to(tmp_path)
    os.mkfifo(root / "fifo")
    with open(root / "holes", "wb") as holes:
        holes.seek(MIB)
        holes.write(b"middle")
        holes.truncate(2 * MIB)
    os.setxattr(root / "holes", "user.note", b"kept")
    os.setxattr(root / "holes", "system.posix_acl_access", ACL)
    by_gnu_tar = run("tar", "-c", "--sparse", "--acls", "--xattrs-include=user.*", "-C", root, ".")
    for source in root, by_gnu_tar:
        disk = home.add(source)
        assert disk.names() == {"bin", "b", "out", "fifo", "holes"}
        assert disk.read("b") == "content"
        assert re.search(f"Mode: 04750 .* User: {os.getuid()} .* Links: 2", disk.stat("bin/a"))
        assert "Type: symlink" in disk.stat("out")
        assert disk.read("holes") == "\0" * MIB + "middle" + "\0" * (MIB - 6)
        assert '"kept"' in disk.stat("holes")
        readable_by_1234 = "02 00 04 00 d2 04 00 00"
        assert readable_by_1234 in disk.ask("ea_get -x holes system.posix_acl_access")


def test_a_file_of_many_extents(home, tmp_path):
    with open(tmp_path / "large", "wb") as large:
        large.seek(700 * MIB)
        large.write(b"end")
    run("tar", "-cSf", "root.tar", "large", cwd=tmp_path)
    disk = home.add(tmp_path / "root.tar")
    assert "(ETB0)" in disk.stat("large")
    with open(disk.path, "rb") as raw:
        raw.seek(int(disk.ask(f"bmap large {700 * MIB // 4096}")) * 4096)
        assert raw.read(4) == b"end\0"


def test_more_files_than_a_group_has_inodes(home):
    count = 100_000 if SOAK else 9000
    assert len(home.add(tar(*(file(f"d/{n}") for n in range(count)))).names("d")) == count


def test_no_name_or_link_leads_out_of_the_image(home, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "victim").write_text("untouched")
    up = "../" * 20
    first = tar(
        file(f"{up}{outside}/dots"),
        file(f"{outside}/absolute"),
        symlink("out", str(outside)),
        symlink("up", f"{up}{outside}"),
        file("out/linked"),
        file("up/victim", b"changed"),
    )
    second = tar(file("up/.wh.linked"), file(".wh.."), file(".wh..."), file(".wh."))
    disk = home.add(Layout(tmp_path / "oci", first, second))
    assert disk.names(outside) == {"dots", "absolute", "victim"}
    assert "not a file in the image" in home.refuse(tar(hard_link("a", f"{outside}/victim")))
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"victim": "untouched"}


BAD_ENTRIES = {
    "loop of symbolic links": [symlink("a", "b"), symlink("b", "a"), file("a/c")],
    "a/b: a part of its path is not a directory": [file("a"), file("a/b")],
    "root must be a directory": [symlink("..", "/")],
    "not a file in the image": [directory("a"), hard_link("a/b", "a")],
    "longer than 255 bytes": [file("\x1b[2J\n" + "n" * 255)],
    "longer than 4095 bytes": [file("d/" * 2048)],
    "nested more than 1024": [file("d/" * 1025 + "a")],
    "target is empty or too long": [symlink("a", "t" * 4096)],
    "out of range": [file("a", uid=1 << 32)],
    "do not fit in 4 KiB": [file("a", xattrs={"user.a": b"v" * 3000, "user.b": b"v" * 3000})],
    "is malformed": [file("a", xattrs={"system.posix_acl_access": b"\2\0\0\0\xff"})],
    "it is empty": [],
}


@pytest.mark.parametrize("cause", BAD_ENTRIES)
def test_bad_entries(home, cause):
    assert cause in home.refuse(tar(*BAD_ENTRIES[cause]))


def test_the_size_limit(home, tmp_path):
    zeros = tar(file("a", bytes(MIB)))
    limit = "size limit of 1.5 MiB"
    assert home.add(zeros, "--max-size", "1.5M").names() == {"a"}
    assert limit in home.refuse(Layout(tmp_path / "twice", zeros, zeros), "--max-size", "1.5M")
    assert limit in home.refuse(tar(*(file(f"{n}") for n in range(400))), "--max-size", "1.5M")
    assert limit in home.refuse(tar(file("d/" * 400 + "a")), "--max-size", "1.5M")
    assert limit in home.refuse(zstd(tar(file("a")) + bytes(9 * MIB)), "--max-size", "1.5M")
    header = tarfile.TarInfo("huge")
    header.size = 1 << 62
    assert "size limit of 32768 MiB" in home.refuse(header.tobuf(tarfile.GNU_FORMAT) + bytes(MIB))

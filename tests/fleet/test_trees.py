"""The trees that copy_in and copy_out carry between the caller and a node."""

import os

import pytest

import thaw
from thaw.ray._trees import read_tree, write_tree


def copy(source, destination):
    for piece in read_tree(str(source)):
        write_tree(str(destination), piece)


def test_a_tree_keeps_its_data_modes_times_and_links(tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / "large").write_bytes(data := os.urandom(2_500_000))
    (source / "empty").touch(0o400)
    (source / "link").symlink_to("/nowhere")
    os.mkfifo(source / "fifo")
    os.utime(source, ns=(5, 5))
    source.chmod(0o750)
    for _ in range(2):
        copy(source, made := tmp_path / "made")
    assert (made / "large").read_bytes() == data
    assert sorted(os.listdir(made)) == ["empty", "large", "link"]
    assert os.readlink(made / "link") == "/nowhere"
    for name in (".", "empty", "large"):
        one, other = (source / name).stat(), (made / name).stat()
        assert (one.st_mode, one.st_mtime_ns) == (other.st_mode, other.st_mtime_ns)
    with pytest.raises(thaw.NotFoundError, match="missing"):
        copy(tmp_path / "missing", made)


def test_a_link_from_an_earlier_copy_is_never_followed(tmp_path):
    for folder in ("outside", "made", "source/z-folder"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "made/file").symlink_to(tmp_path / "outside/file")
    (tmp_path / "made/z-folder").symlink_to(tmp_path / "outside")
    for file in ("file", "z-folder/file"):
        (tmp_path / "source" / file).write_text("new")
    with pytest.raises(thaw.ExistsError):
        copy(tmp_path / "source", tmp_path / "made")
    assert (tmp_path / "made/file").read_text() == "new"
    assert os.listdir(tmp_path / "outside") == []

"""What `thaw image add --dockerfile` refuses before it starts a guest."""

import pytest

from image_home import MIB
from image_kit import file, tar

pytest_plugins = ["image_fixtures"]

BAD_FILES = {
    "Dockerfile is empty": {"Dockerfile": b"\xef\xbb\xbf\r\n"},
    "Dockerfile holds a NUL byte, as UTF-16": {"Dockerfile": "FROM scratch".encode("utf-16")},
    "Dockerfile is larger than 1 MiB": {"Dockerfile": b"#" * (MIB + 1)},
    "ignore file holds a NUL byte": {".dockerignore": "*.log".encode("utf-16")},
    "the store has no image 'absent'": {"Dockerfile": b"\xef\xbb\xbffrom thaw:absent\r\n"},
    "the store has no image 'old'": {"Dockerfile": b"# caf\xe9\rFROM thaw:old\r"},
    "line 2 of the ignore file is not UTF-8": {".dockerignore": b"# caf\xe9\ncaf\xe9\n"},
    "'thaw:$BASE' has a variable in its name": {"Dockerfile": b"FROM thaw:$BASE"},
}


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/Dockerfile").write_text("FROM scratch\n")
    return tmp_path / "project"


def refusal(home, project, *flags, context=".", dockerfile="Dockerfile"):
    return home.refuse(context, "--dockerfile", dockerfile, *flags, cwd=project)


@pytest.mark.parametrize("cause", BAD_FILES)
def test_bad_files(home, project, cause):
    for name, content in BAD_FILES[cause].items():
        (project / name).write_bytes(content)
    assert cause in refusal(home, project)


def test_bad_paths(home, project):
    assert "cannot read absent: No such file" in refusal(home, project, dockerfile="absent")
    assert ". is a directory" in refusal(home, project, dockerfile=".")
    assert "not a regular file" in refusal(home, project, dockerfile="/dev/null")
    assert "as the context: No such file" in refusal(home, project, context="absent")
    assert "as the context: Not a directory" in refusal(home, project, context="Dockerfile")


@pytest.mark.parametrize("name", [".dockerignore", "Dockerfile.dockerignore"])
def test_an_ignore_file_brings_nothing_from_outside(home, project, name):
    project.with_name("project-notes").write_text("private")
    (project / name).symlink_to("../project-notes")
    assert "is a link that leaves the context" in refusal(home, project)


def test_bad_flags(home, project):
    assert "UNSET is not set here" in refusal(home, project, "--build-arg", "UNSET")
    for flags in ["--build-arg", "A=1"], ["--target", "final"]:
        assert "only for a Dockerfile" in home.refuse(tar(file("a")), *flags)


def test_too_many_stored_images(home, project):
    for _ in range(7):
        home.add(tar(file("a")))
    lines = [f"COPY --from=thaw:image{number} a a\n" for number in range(7)]
    (project / "Dockerfile").write_text("".join(lines * 2))
    assert "more than 7 stored images" in refusal(home, project, "--build-arg", "A=thaw:python")


def test_a_project_without_the_option_is_pointed_to_it(home, project):
    assert "give its folder and --dockerfile FILE" in home.refuse(project)

"""When a task's image is built or pulled again. A list stands in for the store."""

import types

import pytest

from thaw.frameworks import _images
from thaw.frameworks._images import built_image, pulled_image

DOCKERFILE = """\
FROM thaw:base
COPY --chown=user src/*.py \\
     data /app/
ADD ["with space.txt", "/app/"]
COPY --from=other /logs /app/
"""


class Store:
    def __init__(self):
        self.entries = {"base": "first"}
        self.added = []

    def __contains__(self, name):
        return name in self.entries

    def stat(self, name):
        return self.entries[name]

    def list(self):
        return [types.SimpleNamespace(name=name) for name in self.entries]

    def remove(self, name):
        del self.entries[name]

    def add_image(self, name, source, **_):
        self.entries[name] = source
        self.added.append(source)


@pytest.fixture
def store():
    return Store()


@pytest.fixture
def build(store, tmp_path):
    for name in "src", "data", "logs":
        (tmp_path / name).mkdir()
    (tmp_path / "Dockerfile").write_text(DOCKERFILE)
    return lambda rebuild=False: built_image(
        store, tmp_path / "Dockerfile", tmp_path, rebuild=rebuild
    )


@pytest.mark.parametrize("path", ["src/a.py", "data/b", "with space.txt", ".dockerignore"])
def test_a_change_to_what_is_copied_replaces_the_image(store, build, tmp_path, path):
    first = build()
    (tmp_path / path).write_text("new")
    second = build()
    assert first != second and set(store.entries) == {"base", second}


def test_other_files_do_not_count(store, build, tmp_path):
    build()
    (tmp_path / "logs/run.eval").write_text("new")
    build()
    assert len(store.added) == 1


@pytest.mark.parametrize("step", ["COPY . /app", "copy $WHAT /app", "RUN --mount=target=/s true"])
def test_a_step_that_may_read_anything_makes_every_file_count(build, tmp_path, step):
    (tmp_path / "Dockerfile").write_text(f"FROM x\r\n{step}\r\n", encoding="utf-8-sig")
    first = build()
    (tmp_path / "logs/run.eval").write_text("new")
    assert build() != first


def test_a_new_base_builds_again(store, build):
    first = build()
    store.entries["base"] = "second"
    assert build() != first


def test_a_rebuild_that_many_trials_ask_for_is_made_once(store, build):
    build()
    _images._built_here.clear()  # As in the next run.
    assert build(rebuild=True) == build(rebuild=True)
    assert len(store.added) == 2


def test_an_image_is_pulled_once_and_a_stored_one_never(store):
    assert pulled_image(store, "node") == pulled_image(store, "node")
    assert pulled_image(store, "thaw:base") == "base"
    assert store.added == ["docker://node"]

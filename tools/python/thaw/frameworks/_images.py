"""Stores a task's image, and finds it again for as long as what it was made from is unchanged."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import json
import re
import shlex
import threading
from collections.abc import Iterator
from pathlib import Path

from dockerfile_parse import DockerfileParser

import thaw

PUBLIC_NETWORK = thaw.Network(allow=["*"])
DEFAULT_MEMORY = "2G"
"""Tasks are written for containers, which have no limit. Only what is touched costs anything."""

_STORED = "thaw:"
_STORED_NAME = re.compile(rf"\b{_STORED}([\w.-]+)")
_DIGEST_DIGITS = 16
_READ_BYTES = 1 << 20

# Trials that start together wait for the first one's build.
_build_locks: dict[str, threading.Lock] = collections.defaultdict(threading.Lock)
# Each trial of a job asks for the rebuild, and one is enough.
_built_here: set[str] = set()


def pulled_image(store: thaw.Store, reference: str) -> str:
    """The stored name of a registry's image, or of `thaw:NAME`."""
    if reference.startswith(_STORED):
        return reference.removeprefix(_STORED)
    name = f"pulled-{_digest(reference)}"
    with _build_locks[name], contextlib.suppress(thaw.ExistsError):
        if name not in store:
            store.add_image(name, f"docker://{reference}")
    return name


def built_image(store: thaw.Store, dockerfile: Path, context: Path, *, rebuild: bool) -> str:
    """The stored name of a Dockerfile's image. A new build takes the place of the last one."""
    family = f"built-{_digest(dockerfile.resolve(), context.resolve())}-"
    with _build_locks[family]:
        name = family + _digest(*_build_inputs(store, dockerfile, context))
        if name not in store or (rebuild and name not in _built_here):
            options = thaw.Options(network=PUBLIC_NETWORK)
            # Another process may have finished the same build first.
            with contextlib.suppress(thaw.ExistsError):
                store.add_image(
                    name, context, dockerfile=dockerfile, setup_options=options, replace=rebuild
                )
            _built_here.add(name)
            _remove_others(store, family, name)
    return name


def _remove_others(store: thaw.Store, family: str, kept: str) -> None:
    for entry in store.list():
        if entry.name.startswith(family) and entry.name != kept:
            with contextlib.suppress(thaw.NotFoundError):
                store.remove(entry.name)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:_DIGEST_DIGITS]


def _build_inputs(store: thaw.Store, dockerfile: Path, context: Path) -> Iterator[object]:
    """Not the whole context, which often holds the logs of earlier runs."""
    with dockerfile.open("rb") as file:
        parser = DockerfileParser(fileobj=file)
        text, steps = parser.content, parser.structure
    yield thaw.version(), text
    yield [store.stat(name) for name in _STORED_NAME.findall(text) if name in store]

    patterns = [".dockerignore", ".containerignore"]
    for step in steps:
        patterns += _context_patterns(step["instruction"], step["value"])
    matches = [match for pattern in patterns for match in _matches(context, pattern)]
    matches += dockerfile.parent.glob(f"{dockerfile.name}.dockerignore")
    paths = {path for match in matches for path in (match, *match.rglob("*"))}
    yield from map(_file_identity, sorted(paths))


def _context_patterns(instruction: str, arguments: str) -> list[str]:
    """What a step may read of the context. In doubt, all of it."""
    if instruction == "RUN":
        return ["."] if "--mount" in arguments else []
    if instruction not in ("COPY", "ADD"):
        return []
    if "$" in arguments:
        return ["."]
    paths = re.sub(r"^(--\S+\s+)*", "", arguments)
    try:
        words = json.loads(paths) if paths.startswith("[") else shlex.split(paths)
    except ValueError:
        return ["."]
    return [] if "--from=" in arguments else [str(word) for word in words[:-1]]


def _matches(context: Path, pattern: str) -> list[Path]:
    relative = Path(pattern.lstrip("/"))
    is_plain = relative.parts and ".." not in relative.parts and "**" not in pattern
    return list(context.glob(str(relative))) if is_plain else [context]


def _file_identity(path: Path) -> tuple[str, int, str]:
    content = hashlib.sha256(bytes(path.readlink()) if path.is_symlink() else b"")
    if path.is_file():
        with path.open("rb") as file:
            while piece := file.read(_READ_BYTES):
                content.update(piece)
    return str(path), path.lstat().st_mode, content.hexdigest()

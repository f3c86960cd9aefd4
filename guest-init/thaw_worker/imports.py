"""Two hooks into `import`: one acts on modules as they load, and one finds new packages."""

from __future__ import annotations

import os
import site
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import PathFinder
from typing import Any


class AfterImport:
    def __init__(self, actions: dict[str, Callable[[Any], None]]) -> None:
        self.actions = actions

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in self.actions:
            return None
        spec = PathFinder.find_spec(name, path)
        loader: Any = spec and spec.loader
        if loader:
            load = loader.exec_module

            def load_and_act(module: Any) -> None:
                load(module)
                self.actions[name](module)

            loader.exec_module = load_and_act
        return spec


def file_stamp(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_ino, status.st_mtime_ns
    return None


def path_files(folder: str) -> set[str]:
    with suppress(OSError):
        return {name for name in os.listdir(folder) if name.endswith(".pth")}
    return set()


class NewPackages:
    """Python reads its folders of packages, and their .pth files, only when it starts.

    This finds nothing itself, but catches up on what has been installed before the others look.
    """

    def __init__(self) -> None:
        user_folder = site.getusersitepackages() if site.ENABLE_USER_SITE else None
        self.system_folders = site.getsitepackages()
        folders = filter(None, [user_folder, *self.system_folders])
        self.stamps = {folder: file_stamp(folder) for folder in folders}
        self.known = {folder: path_files(folder) for folder in self.stamps}

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        if path is not None:
            return
        for folder, stamp in self.stamps.items():
            self.stamps[folder] = file_stamp(folder)
            if self.stamps[folder] != stamp:
                self.add(folder)

    def add(self, folder: str) -> None:
        sys.path_importer_cache.pop(folder, None)
        if folder not in sys.path:
            later = [at for at, entry in enumerate(sys.path) if entry in self.system_folders]
            sys.path.insert(min(later, default=len(sys.path)), folder)
        new = path_files(folder) - self.known[folder]
        self.known[folder] |= new
        for name in sorted(new):
            site.addpackage(folder, name, set())

"""Runs the worker's modules from memory, so that they need no place in the image.

scripts/make_worker.py fills in SOURCES, and the result is the one file that guest-init runs.
"""

from __future__ import annotations

import importlib.machinery
import sys
from typing import Any

PACKAGE = "thaw_worker"
SOURCES: dict[str, str] = {}


class Bundle:
    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name.partition(".")[0] != PACKAGE:
            return None
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader, is_package=name == PACKAGE)

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        stem = module.__name__.partition(".")[2] or "__init__"
        exec(compile(SOURCES[stem + ".py"], "<thaw>", "exec"), vars(module))

    def get_data(self, name: str) -> str:
        return SOURCES[name]


sys.meta_path.insert(0, Bundle())
importlib.import_module(PACKAGE + ".worker").main()

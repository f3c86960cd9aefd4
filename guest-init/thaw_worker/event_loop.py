"""The one asyncio loop that all cells share. Its tasks go on between cells, as in a notebook."""

from __future__ import annotations

import ast
import asyncio
import warnings
from collections.abc import Coroutine, Iterator
from contextlib import suppress
from typing import Any

NEED_A_RUNNING_LOOP = ("create_task", "get_running_loop")
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)

own_loop: Any = None


def current_loop() -> Any:
    """One that a cell has set, if that is usable. Otherwise ours, which becomes the current one."""
    global own_loop
    if own_loop:
        with suppress(RuntimeError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            loop = asyncio.get_event_loop()
            if not loop.is_closed() and not loop.is_running():
                return loop
    if not own_loop or own_loop.is_closed() or own_loop.is_running():
        own_loop = asyncio.new_event_loop()
    asyncio.set_event_loop(own_loop)
    return own_loop


def run(coroutine: Coroutine[Any, Any, Any]) -> Any:
    loop = current_loop()
    task = loop.create_task(coroutine)
    try:
        return loop.run_until_complete(task)
    finally:
        task.cancel()


def run_until_readable(fd: int) -> None:
    loop = current_loop()
    loop.add_reader(fd, loop.stop)
    try:
        loop.run_forever()
    finally:
        loop.remove_reader(fd)


def top_level_nodes(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, FUNCTIONS):
            yield child
            yield from top_level_nodes(child)


def needs_running_loop(tree: ast.AST) -> bool:
    """Other cells run outside the loop, where asyncio.run() works too."""
    for node in top_level_nodes(tree):
        if isinstance(node, ast.Call):
            called: Any = node.func
            if getattr(getattr(called, "value", None), "id", None) == "asyncio":
                name = called.attr if isinstance(called, ast.Attribute) else None
            else:
                name = getattr(called, "id", None)
            if name in NEED_A_RUNNING_LOOP:
                return True
    return False

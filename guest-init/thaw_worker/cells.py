"""Compiles and runs Python cells."""

from __future__ import annotations
import __future__

import ast
import builtins
import linecache
import sys
import types
from typing import Any

from .results import Results

BYTE_ORDER_MARK = "\ufeff"
CO_COROUTINE = 0x80
LASTING_FLAGS = __future__.annotations.compiler_flag
IPYTHON_MARKS = ("!", "%", "?", ">>> ")
# A cell of one line may leave out a magic's "%". These are the ones that people do that with.
BARE_MAGICS = ("cat", "cd", "conda", "env", "ls", "mkdir", "pip", "pwd", "who", "whos")


def without_margin(source: str) -> str:
    """Drops a byte order mark, and from each line the indentation of the first statement."""
    lines = source.lstrip(BYTE_ORDER_MARK).split("\n")
    first = next((line for line in lines if line.strip()[:1] not in ("", "#")), "")
    margin = first[: len(first) - len(first.lstrip(" \t"))]
    return "\n".join(line[len(margin) :] if line.startswith(margin) else line for line in lines)


def ends_with_semicolon(source: str, last: Any) -> bool:
    if ";" not in source:
        return False
    line = source.encode().splitlines()[last.end_lineno - 1]
    return bool(line[last.end_col_offset :].lstrip().startswith(b";"))


def is_bare_magic(source: str, scope: dict[str, Any]) -> bool:
    word, _, rest = source.strip().partition(" ")
    return word in BARE_MAGICS and word not in scope and "\n" not in rest and "=" not in rest[:1]


class Cells:
    def __init__(self, results: Results) -> None:
        self.results = results
        self.main = types.ModuleType("__main__")
        self.flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self.shell: Any = None

    def start_ipython(self, _: object) -> None:
        """Called as soon as anything has imported it, so that its display() reaches the caller."""
        from .notebook import start_shell

        self.shell = start_shell(self.main, self.results)

    def get_ipython(self) -> Any:
        try:
            __import__("IPython")
        except ModuleNotFoundError:
            raise ImportError("magics and '!' need IPython, which this image lacks") from None
        return self.shell

    def translate(self, source: str) -> str:
        """From IPython's syntax into Python."""
        return str(self.get_ipython().transform_cell(source))

    def parse(self, source: str, name: str, scope: dict[str, Any]) -> tuple[str, ast.Module]:
        if is_bare_magic(source, scope) and self.has_ipython():
            source = self.translate(source)
        try:
            return source, ast.parse(source, name)
        except SyntaxError as error:
            is_escape = (error.text or "").lstrip().startswith(("!", "%"))
            has_mark = any(mark in source for mark in IPYTHON_MARKS)
            if not is_escape and not (has_mark and self.has_ipython()):
                raise
        source = self.translate(source)
        return source, ast.parse(source, name)

    def has_ipython(self) -> bool:
        try:
            return self.get_ipython() is not None
        except ImportError:
            return False

    def run_part(self, tree: Any, name: str, mode: str, scope: dict[str, Any], text: str) -> object:
        code = compile(tree, name, mode, self.flags, dont_inherit=True)
        self.flags |= code.co_flags & LASTING_FLAGS
        is_coroutine = code.co_flags & CO_COROUTINE
        if not is_coroutine and "create_task" not in text and "get_running_loop" not in text:
            return eval(code, scope)
        from . import event_loop

        async def in_loop() -> object:
            return eval(code, scope)

        if is_coroutine:
            return event_loop.run(eval(code, scope))
        if event_loop.needs_running_loop(tree):
            return event_loop.run(in_loop())
        return eval(code, scope)

    def run(self, source: str, name: str, scope: dict[str, Any]) -> object:
        """Gives the value of the last expression. IPython's extensions are told of the cell."""
        if self.shell:
            self.shell.events.trigger("pre_execute")
            info = types.SimpleNamespace(raw_cell=source, transformed_cell=source, cell_id=None)
            self.shell.events.trigger("pre_run_cell", info)
        try:
            return self.run_parts(source, name, scope)
        finally:
            if self.shell:
                self.shell.events.trigger("post_execute")

    def run_parts(self, source: str, name: str, scope: dict[str, Any]) -> object:
        source, tree = self.parse(without_margin(source), name, scope)
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        last = tree.body[-1] if tree.body else None
        if not isinstance(last, ast.Expr) or ends_with_semicolon(source, last):
            self.run_part(tree, name, "exec", scope, source)
            return None
        tree.body.pop()
        self.run_part(tree, name, "exec", scope, source)
        return self.run_part(ast.Expression(last.value), name, "eval", scope, source)

    def become_main(self) -> None:
        sys.modules["thaw_bootstrap"] = sys.modules["__main__"]
        sys.modules["__main__"] = self.main
        sys.path.insert(0, "")
        sys.argv = [""]
        vars(builtins).update(display=self.results.display, get_ipython=self.get_ipython)

"""The live interpreter. guest-init starts it, and sends it cells as frames of the guest wire.

It runs under whatever Python the image has, from 3.8 on, and imports little before it is needed.
"""

from __future__ import annotations

import ast
import builtins
import gc
import importlib.machinery
import linecache
import os
import signal
import struct
import sys
import threading
import traceback
import types
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

LINK_FD, SOURCE_FD = 3, 4
OWN_FILE = "<thaw>"

# From wire/guest.h.
HEADER = struct.Struct("<II")
NUMBER = struct.Struct("<Q")
CHUNK_SIZE = 64 << 10
DATA, STARTED, ENDED, VALUE, DISPLAY, EXCEPTION, WAKE = 1, 19, 20, 24, 25, 26, 66
TAG_MESSAGE, TAG_ENV, TAG_WORKDIR, TAG_END, TAG_CODE = 3, 10, 11, 19, 23
TAG_CELL_ENV, TAG_PREPARE, TAG_MIME, TAG_ITEM, TAG_NAME = 25, 26, 28, 29, 30
CELL_OK, CELL_EXCEPTION, CELL_INTERRUPTED = 1, 2, 3
FORM_SIZE_MAX = 64 << 20

BYTE_ORDER_MARK = "\ufeff"
CO_COROUTINE = 0x80
SEED_SIZE = 32
WARM_UP_CELL = "import numpy\nnumpy.arange(3).sum()"
RICH_METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "application/pdf": "_repr_pdf_",
    "application/json": "_repr_json_",
    "application/javascript": "_repr_javascript_",
}
BINARY_FORMS = ("image/png", "image/jpeg", "application/pdf")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


def pack(kind: int, content: bytes) -> bytes:
    return HEADER.pack(kind, len(content)) + content


def pack_field(tag: int, value: int | str) -> bytes:
    if isinstance(value, int):
        return pack(tag, NUMBER.pack(value))
    return pack(tag, encode(value[:CHUNK_SIZE]) + b"\0")


class Request:
    def __init__(self, content: bytes) -> None:
        self.fields: dict[int, list[bytes]] = {}
        offset = 0
        while offset < len(content):
            tag, length = HEADER.unpack_from(content, offset)
            offset += HEADER.size + length
            self.fields.setdefault(tag, []).append(content[offset - length : offset])

    def texts(self, tag: int) -> list[str]:
        return [text[:-1].decode("utf-8", "surrogateescape") for text in self.fields.get(tag, [])]

    def variables(self, tag: int) -> dict[str, str]:
        return dict(text.split("=", 1) for text in self.texts(tag))


def figure_png(figure: Any) -> bytes:
    import io

    image = io.BytesIO()
    figure.savefig(image, format="png", bbox_inches="tight")
    return image.getvalue()


def ask(value: object, method: str) -> Any:
    """Calls one of the methods that Jupyter knows. A broken one only costs its own form."""
    if not hasattr(type(value), method):
        return None
    with suppress(Exception):
        answer = getattr(value, method)()
        return answer[0] if isinstance(answer, tuple) else answer
    return None


def form_bytes(mime: str, form: Any) -> bytes:
    if isinstance(form, (bytes, bytearray)):
        return bytes(form)
    if isinstance(form, str) and mime in BINARY_FORMS:
        import base64

        return base64.b64decode(form)
    if isinstance(form, str):
        return encode(form)
    import json

    return encode(json.dumps(form, default=str))


def forms_of(value: object) -> dict[str, bytes]:
    forms: dict[str, Any] = {"text/plain": repr(value)}
    forms.update((mime, ask(value, method)) for mime, method in RICH_METHODS.items())
    bundle = ask(value, "_repr_mimebundle_")
    if isinstance(bundle, dict):
        forms.update(bundle)
    figures = sys.modules.get("matplotlib.figure")
    if figures and isinstance(value, figures.Figure):
        forms["image/png"] = figure_png(value)
        if "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].close(value)
    return {mime: form_bytes(mime, form) for mime, form in forms.items() if form is not None}


def reseed(used: bool) -> None:
    """Parts this clone's generators from those of its siblings."""
    for name in ("random", "numpy.random"):
        if name in sys.modules:
            with suppress(Exception):
                sys.modules[name].seed()
    # Only a cell can have drawn from OpenSSL, which other modules than ssl load too.
    if used and ("_ssl" in sys.modules or "_hashlib" in sys.modules):
        with suppress(ImportError):
            importlib.import_module("_ssl").RAND_add(os.urandom(SEED_SIZE), SEED_SIZE)


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):
            if stream:
                stream.flush()


def reopen_streams() -> None:
    """Replaces the standard streams that a cell has closed, as exit() does with stdin."""
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        original = f"__{name}__"
        with suppress(Exception):  # a cell may have put anything there
            if getattr(sys, name).closed is not True:
                continue
            if getattr(sys, original).closed:
                setattr(sys, original, open_stream(fd))
            setattr(sys, name, getattr(sys, original))


def open_stream(fd: int) -> Any:
    mode = "w" if fd else "r"
    return open(fd, mode, buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)


def without_margin(source: str) -> str:
    """Drops a byte order mark, and from each line the indentation of the first statement."""
    lines = source.lstrip(BYTE_ORDER_MARK).split("\n")
    first = next((line for line in lines if line.strip()[:1] not in ("", "#")), "")
    margin = first[: len(first) - len(first.lstrip(" \t"))]
    return "\n".join(line[len(margin) :] if line.startswith(margin) else line for line in lines)


def set_variables(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def lent_variables(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        set_variables(before)


class PyplotHook:
    """An import hook that makes pyplot.show() send the figures."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != "matplotlib.pyplot":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        loader: Any = spec and spec.loader
        if loader:
            load = loader.exec_module

            def load_and_patch(module: Any) -> None:
                load(module)
                module.show = lambda *_, **__: self.worker.show_figures()

            loader.exec_module = load_and_patch
        return spec


class Worker:
    def __init__(self) -> None:
        self.link = os.fdopen(LINK_FD, "rb")
        self.pid = os.getpid()
        self.lock = threading.RLock()
        self.main = types.ModuleType("__main__")
        self.defaults: dict[str, str] = {}
        self.event_loop: Any = None
        self.cells = 0
        self.items = 0
        self.running = False
        self.sending = False
        self.interrupted = False

    def on_interrupt(self, *_: object) -> None:
        if self.running:
            self.interrupted = True
            if not self.sending:
                raise KeyboardInterrupt

    def send(self, kind: int, fields: dict[int, int | str], data: bytes = b"") -> None:
        """Writes whole frames: an interrupt waits until they are out."""
        if os.getpid() != self.pid:
            return
        frames = [pack(DATA, data[at : at + CHUNK_SIZE]) for at in range(0, len(data), CHUNK_SIZE)]
        frames.append(pack(kind, b"".join(pack_field(*field) for field in fields.items())))
        unsent = memoryview(b"".join(frames))
        with self.lock:
            self.sending = threading.current_thread() is threading.main_thread()
            earlier = self.interrupted
            while unsent:
                unsent = unsent[os.write(LINK_FD, unsent) :]
            deferred, self.sending = self.sending and self.interrupted and not earlier, False
        if deferred:
            raise KeyboardInterrupt

    def show(self, kind: int, value: object) -> None:
        self.items += 1
        item = self.items
        forms = forms_of(value)
        flush_streams()
        for mime, form in forms.items():
            if len(form) > FORM_SIZE_MAX:
                print(f"thaw: a result's {mime} is left out: it is over 64 MiB", file=sys.stderr)
            else:
                self.send(kind, {TAG_MIME: str(mime), TAG_ITEM: item}, form)

    def display(self, *values: object) -> None:
        """Shows each value in all the forms that it has."""
        for value in values:
            self.show(DISPLAY, value)

    def show_figures(self) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        if not pyplot:
            return
        try:
            self.display(*(pyplot.figure(number) for number in pyplot.get_fignums()))
        finally:
            pyplot.close("all")

    def run_part(self, tree: Any, name: str, mode: str, scope: dict[str, Any]) -> object:
        code = compile(tree, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        result = eval(code, scope)
        if not code.co_flags & CO_COROUTINE:
            return result
        import asyncio

        self.event_loop = self.event_loop or asyncio.new_event_loop()
        task = self.event_loop.create_task(result)
        try:
            return self.event_loop.run_until_complete(task)
        finally:
            task.cancel()

    def execute(self, source: str, scope: dict[str, Any]) -> object:
        name = f"<cell {self.cells}>"
        source = without_margin(source)
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        tree = ast.parse(source, name)
        last = tree.body[-1] if tree.body else None
        if isinstance(last, ast.Expr):
            tree.body.pop()
        self.run_part(tree, name, "exec", scope)
        if isinstance(last, ast.Expr):
            return self.run_part(ast.Expression(last.value), name, "eval", scope)
        return None

    def report(self, error: BaseException) -> None:
        summary = traceback.TracebackException.from_exception(error)
        frames = [frame for frame in summary.stack if frame.filename != OWN_FILE]
        while frames and not frames[0].filename.startswith("<cell "):
            del frames[0]
        summary.stack[:] = frames
        message = ""
        with suppress(Exception):
            message = str(error)
        text = encode("".join(summary.format()))[-FORM_SIZE_MAX:]
        flush_streams()
        self.send(EXCEPTION, {TAG_NAME: type(error).__name__, TAG_MESSAGE: message}, text)

    def adopt_setting(self, request: Request) -> None:
        """Follows changes in the sandbox's variables, and leaves those of earlier cells alone."""
        defaults = request.variables(TAG_ENV)
        names = {name for name, _ in defaults.items() ^ self.defaults.items()}
        set_variables({name: defaults.get(name) for name in names})
        self.defaults = defaults
        if self.cells == 1:
            os.chdir((request.texts(TAG_WORKDIR) or ["/"])[0])

    def run_interruptibly(self, request: Request) -> None:
        self.interrupted = False
        signal.signal(signal.SIGINT, self.on_interrupt)
        try:
            self.running = True
            self.send(STARTED, {})
            value = self.execute(request.texts(TAG_CODE)[0], vars(self.main))
            if value is not None:
                vars(builtins)["_"] = value
                self.show(VALUE, value)
            self.show_figures()
        finally:
            self.running = False

    def run_cell(self, request: Request) -> int:
        self.cells += 1
        self.items = 0
        end = CELL_OK
        try:
            reopen_streams()
            self.adopt_setting(request)
            with lent_variables(request.variables(TAG_CELL_ENV)):
                self.run_interruptibly(request)
        except BaseException as error:
            self.running = False  # a second interrupt may have cut the first one's way short
            if os.getpid() != self.pid:
                raise
            self.report(error)
            end = CELL_EXCEPTION
        flush_streams()
        if os.getpid() != self.pid:  # the cell has forked
            os._exit(0)
        return CELL_INTERRUPTED if self.interrupted else end

    def prepare(self, request: Request) -> int:
        """Loads numpy, and takes a cell's path once, before a template is saved."""
        self.defaults = request.variables(TAG_ENV)
        self.send(STARTED, {})
        with suppress(Exception):
            forms_of(self.execute(WARM_UP_CELL, {}))
        reseed(used=False)
        # A collection would write to every object, so that clones could not share them.
        gc.collect()
        gc.freeze()
        return CELL_OK

    def serve(self) -> None:
        sys.modules["thaw_worker"] = sys.modules["__main__"]
        sys.modules["__main__"] = self.main
        sys.path.insert(0, "")
        sys.argv = [""]
        sys.meta_path.insert(0, PyplotHook(self))
        vars(builtins)["display"] = self.display
        while header := self.link.read(HEADER.size):
            kind, length = HEADER.unpack(header)
            request = Request(self.link.read(length))
            if kind == WAKE:
                reseed(used=self.cells > 0)
            else:
                run = self.prepare if TAG_PREPARE in request.fields else self.run_cell
                self.send(ENDED, {TAG_END: run(request)})


def main() -> None:
    os.close(SOURCE_FD)
    os.set_inheritable(LINK_FD, False)
    streams: Any = (sys.stdout, sys.stderr)
    for stream in streams:
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    Worker().serve()


if __name__ == "__main__":
    main()

"""Takes one request after another, and sees to it that no cell spoils the next."""

from __future__ import annotations

import builtins
import gc
import importlib
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from . import link as wire
from .cells import Cells
from .imports import AfterImport, NewPackages
from .results import Results, own_forms
from .streams import Streams, flush_streams

OWN_FILE = "<thaw>"
SEED_SIZE = 32
# A cell's handlers for these may raise, which must not happen in the worker's own code.
USER_SIGNALS = (signal.SIGALRM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGVTALRM, signal.SIGPROF)
set_signal_mask: Any = sys.modules["_signal"].pthread_sigmask  # without the slow enums
WARM_UP_CELL = "import numpy\nnumpy.arange(3).sum()"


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


def format_traceback(error: BaseException) -> str:
    """From the first frame that is a cell's."""
    summary = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in summary.stack if frame.filename != OWN_FILE]
    while frames and not frames[0].filename.startswith("<cell "):
        del frames[0]
    summary.stack[:] = frames
    return "".join(summary.format())


class Worker:
    def __init__(self) -> None:
        self.link = wire.Link()
        self.streams = Streams()
        self.results = Results(self.link)
        self.cells = Cells(self.results)
        self.defaults: dict[str, str] = {}
        self.numpy_fd: int | None = None
        self.event_loop: Any = None
        self.count = 0

    def patch_pyplot(self, pyplot: Any) -> None:
        pyplot.show = lambda *_, **__: self.results.show_figures()

    def start_event_loop(self, _: object) -> None:
        """Unless the module is what is importing asyncio, and so is not whole yet."""
        self.event_loop = importlib.import_module(".event_loop", __package__)
        if hasattr(self.event_loop, "current_loop"):
            self.event_loop.current_loop()

    def report(self, error: BaseException) -> None:
        message = ""
        with suppress(Exception):
            message = str(error)
        is_foreign = type(error).__module__ == f"{__package__}.kernels"
        name = vars(error)["foreign_name"] if is_foreign else type(error).__name__
        text = vars(error)["foreign_trace"] if is_foreign else format_traceback(error)
        flush_streams()
        fields: dict[int, int | str] = {wire.TAG_NAME: name, wire.TAG_MESSAGE: message}
        self.link.send(wire.EXCEPTION, fields, wire.encode(text)[-wire.FORM_SIZE_MAX :])

    def adopt_setting(self, request: wire.Request) -> None:
        """Follows changes in the sandbox's variables, and leaves those of earlier cells alone."""
        defaults = request.variables(wire.TAG_ENV)
        names = {name for name, _ in defaults.items() ^ self.defaults.items()}
        set_variables({name: defaults.get(name) for name in names})
        self.defaults = defaults
        if self.count == 1:
            os.chdir((request.texts(wire.TAG_WORKDIR) or ["/"])[0])

    def run_python(self, code: str) -> None:
        if self.event_loop:
            self.event_loop.current_loop()
        try:
            value = self.cells.run(code, f"<cell {self.count}>", vars(self.cells.main))
            if value is not None:
                vars(builtins)["_"] = value
                self.results.show(wire.VALUE, value)
        except Exception:
            with suppress(Exception):  # the cell's own failure matters more
                self.results.show_figures()
            raise
        self.results.show_figures()

    def run_other_language(self, language: str, code: str) -> None:
        from . import kernels

        value = kernels.run(language, code)
        if value is not None:
            self.results.publish(wire.VALUE, {"text/plain": value})

    def run_interruptibly(self, request: wire.Request) -> None:
        code = request.texts(wire.TAG_CODE)[0]
        self.link.interrupted = False
        signal.signal(signal.SIGINT, self.link.on_interrupt)
        try:
            self.link.running = True
            self.link.send(wire.STARTED, {})
            set_signal_mask(signal.SIG_UNBLOCK, USER_SIGNALS)
            if wire.TAG_LANGUAGE in request.fields:
                self.run_other_language(request.texts(wire.TAG_LANGUAGE)[0], code)
            else:
                self.run_python(code)
        finally:
            self.link.running = False
            set_signal_mask(signal.SIG_BLOCK, USER_SIGNALS)

    def leave_if_stale(self) -> None:
        """If numpy has been replaced since the template loaded it, guest-init starts anew."""
        if self.numpy_fd is None:
            return
        if os.fstat(self.numpy_fd).st_nlink == 0:
            os._exit(wire.STALE_STATUS)
        os.close(self.numpy_fd)
        self.numpy_fd = None

    def run_cell(self, request: wire.Request) -> int:
        self.leave_if_stale()
        self.count += 1
        self.results.items = 0
        self.results.wants_data_forms = wire.TAG_DATA_FORMS in request.fields
        end = wire.CELL_OK
        try:
            self.streams.reopen()
            self.adopt_setting(request)
            with lent_variables(request.variables(wire.TAG_CELL_ENV)):
                self.run_interruptibly(request)
        except BaseException as error:
            self.link.running = False  # a second interrupt may have cut the first one's way short
            if self.link.is_forked():
                raise
            self.results.drop_figures()
            self.report(error)
            end = wire.CELL_EXCEPTION
        flush_streams()
        if self.link.is_forked():
            os._exit(0)
        return wire.CELL_INTERRUPTED if self.link.interrupted else end

    def prepare(self, request: wire.Request) -> int:
        """Loads numpy, and takes a cell's path once, before a template is saved."""
        self.defaults = request.variables(wire.TAG_ENV)
        self.link.send(wire.STARTED, {})
        with suppress(Exception):
            own_forms(self.cells.run(WARM_UP_CELL, "<cell 0>", {}))
            self.numpy_fd = os.open(str(sys.modules["numpy"].__file__), os.O_PATH)
        reseed(used=False)
        # A collection would write to every object, so that clones could not share them.
        gc.collect()
        gc.freeze()
        return wire.CELL_OK

    def rest(self) -> None:
        """Until the next request. What a cell's tasks or signal handlers raise is dropped."""
        while True:
            try:
                set_signal_mask(signal.SIG_UNBLOCK, USER_SIGNALS)
                if self.event_loop:
                    signal.signal(signal.SIGINT, self.link.on_interrupt)
                    self.link.running = True  # so that a task that never yields can be stopped
                    self.event_loop.run_until_readable(wire.LINK_FD)
                    self.link.running = False
                self.link.input.peek()
                set_signal_mask(signal.SIG_BLOCK, USER_SIGNALS)
                return
            except BaseException:
                self.link.running = False
                set_signal_mask(signal.SIG_BLOCK, USER_SIGNALS)
                if __import__("select").select([wire.LINK_FD], [], [], 0)[0]:
                    return

    def serve(self) -> None:
        self.cells.become_main()
        actions: Any = {
            "matplotlib.pyplot": self.patch_pyplot,
            "asyncio": self.start_event_loop,
            "IPython": self.cells.start_ipython,
        }
        sys.meta_path[:] = [NewPackages(), AfterImport(actions), *sys.meta_path]
        while request := self.link.receive():
            if request.kind == wire.WAKE:
                reseed(used=self.count > 0)
                continue
            run = self.prepare if wire.TAG_PREPARE in request.fields else self.run_cell
            self.link.send(wire.ENDED, {wire.TAG_END: run(request)})
            self.rest()


def main() -> None:
    Worker().serve()

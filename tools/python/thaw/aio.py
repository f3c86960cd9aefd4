"""The same classes for asyncio: what may wait is a coroutine, with the same arguments.

Streams are read on the event loop, and other calls run on a thread each. Cancelling `run` kills
its command, and cancelling `eval` interrupts its cell.
"""

from __future__ import annotations

import asyncio
import functools
import socket
from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from . import files, interpreter, pool, process, sandbox, store, vsock
from ._handle import Resource, Stream
from ._values import Duration
from ._waiting import Deadline, Job
from .errors import TimedOutError

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")
S = TypeVar("S")
R = TypeVar("R", bound=Resource)
C = TypeVar("C", bound="_Closable[Any]")
StreamT = TypeVar("StreamT", bound=Stream[Any])


class _Wrapper(Generic[S]):
    def __init__(self, sync: S) -> None:
        self.sync = sync
        """The blocking form of the same object."""


async def _on_thread(work: Callable[[], T]) -> T:
    # Not the loop's executor: its few threads would make long commands wait for each other.
    job = Job(work)
    try:
        return await asyncio.wrap_future(job.outcome)
    finally:
        job.abandoned = True


def _wrapping(
    method: Callable[Concatenate[S, P], T], wrap: Callable[[T], U]
) -> Callable[Concatenate[_Wrapper[S], P], Coroutine[Any, Any, U]]:
    @functools.wraps(method)
    async def call(self: _Wrapper[S], /, *args: P.args, **kwargs: P.kwargs) -> U:
        return wrap(await _on_thread(lambda: method(self.sync, *args, **kwargs)))

    return call


def _threaded(
    method: Callable[Concatenate[S, P], T],
) -> Callable[Concatenate[_Wrapper[S], P], Coroutine[Any, Any, T]]:
    return _wrapping(method, lambda result: result)


class _Closable(_Wrapper[R]):
    async def close(self) -> None:
        await _on_thread(self.sync.close)

    async def __aenter__(self: C) -> C:
        return self

    async def __aexit__(self, *failure: object) -> None:
        await _on_thread(lambda: self.sync.__exit__(*failure))


class _Opening(Generic[C]):
    """Works both with `await` and with `async with`."""

    _opened: C

    def __init__(self, work: Callable[[], C]) -> None:
        self._work = work

    def __await__(self) -> Generator[Any, None, C]:
        return _on_thread(self._work).__await__()

    async def __aenter__(self) -> C:
        self._opened = await self
        return self._opened

    async def __aexit__(self, *failure: object) -> None:
        await self._opened.__aexit__(*failure)


def _opening(make: Callable[P, T], wrap: Callable[[T], C]) -> Callable[P, _Opening[C]]:
    return lambda *args, **kwargs: _Opening(lambda: wrap(make(*args, **kwargs)))


class _Stream(_Closable[StreamT], Generic[StreamT, T]):
    async def read(self, timeout: Duration | None = None) -> T:
        """The next event, or TimedOutError. Cancelling it loses none."""
        deadline = Deadline(timeout)
        await asyncio.sleep(0)  # A flood of events must not starve other tasks.
        while True:
            wait_ms = deadline.next_slice_ms()
            try:
                event: T = self.sync.read(0)
            except TimedOutError:
                if wait_ms == 0:
                    raise
            else:
                return event
            await self._until_readable(wait_ms)

    async def _until_readable(self, wait_ms: int) -> None:
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        with self.sync._handle.use():
            fd = self.sync.fileno()
            loop.add_reader(fd, ready.set)
            timer = loop.call_later(wait_ms / 1000, ready.set)
            try:
                await ready.wait()
            finally:
                timer.cancel()
                loop.remove_reader(fd)

    async def __aiter__(self) -> AsyncIterator[T]:
        while not self.sync._ended:
            yield await self.read(self.sync._iteration_timeout)


class Process(_Stream[process.Process, process.Output | process.Ended]):
    write = _threaded(process.Process.write)
    close_stdin = _threaded(process.Process.close_stdin)
    signal = _threaded(process.Process.signal)
    kill = _threaded(process.Process.kill)
    resize = _threaded(process.Process.resize)
    wait = _threaded(process.Process.wait)

    async def pid(self) -> int:
        return await _on_thread(lambda: self.sync.pid)


class Cell(_Stream[interpreter.Cell, interpreter.CellEvent]):
    interrupt = _threaded(interpreter.Cell.interrupt)
    wait = _threaded(interpreter.Cell.wait)


class Watch(_Stream[files.Watch, files.WatchEvent]):
    pass


class Reader(_Stream[files.Reader, bytes]):
    pass


class Writer(_Closable[files.Writer]):
    write = _threaded(files.Writer.write)
    finish = _threaded(files.Writer.finish)


class Listener(_Stream[vsock.Listener, socket.socket]):
    async def accept(self, timeout: Duration | None = None) -> socket.socket:
        return await self.read(timeout)


class Files(_Wrapper[files.Files]):
    open = _wrapping(files.Files.open, Reader)
    create = _wrapping(files.Files.create, Writer)
    watch = _wrapping(files.Files.watch, Watch)
    read_bytes = _threaded(files.Files.read_bytes)
    read_text = _threaded(files.Files.read_text)
    write = _threaded(files.Files.write)
    stat = _threaded(files.Files.stat)
    realpath = _threaded(files.Files.realpath)
    exists = _threaded(files.Files.exists)
    list = _threaded(files.Files.list)
    mkdir = _threaded(files.Files.mkdir)
    move = _threaded(files.Files.move)
    remove = _threaded(files.Files.remove)
    copy_in = _threaded(files.Files.copy_in)
    copy_out = _threaded(files.Files.copy_out)

    def using(self, *, user: str | None = None, timeout: Duration | None = None) -> Files:
        return Files(self.sync.using(user=user, timeout=timeout))


class Sandbox(_Closable[sandbox.Sandbox]):
    """Made by `create_sandbox`, `open_sandbox`, `join_sandbox` or `Pool.take`."""

    run = _threaded(sandbox.Sandbox.run)
    start = _wrapping(sandbox.Sandbox.start, Process)
    attach = _wrapping(sandbox.Sandbox.attach, Process)
    processes = _threaded(sandbox.Sandbox.processes)
    peek = _threaded(sandbox.Sandbox.peek)
    signal = _threaded(sandbox.Sandbox.signal)
    eval = _threaded(sandbox.Sandbox.eval)
    start_eval = _wrapping(sandbox.Sandbox.start_eval, Cell)
    forget = _threaded(sandbox.Sandbox.forget)
    connect = _threaded(sandbox.Sandbox.connect)
    connect_tcp = _threaded(sandbox.Sandbox.connect_tcp)
    listen = _wrapping(sandbox.Sandbox.listen, Listener)
    mount = _threaded(sandbox.Sandbox.mount)
    unmount = _threaded(sandbox.Sandbox.unmount)
    mounts = _threaded(sandbox.Sandbox.mounts)
    diff = _threaded(sandbox.Sandbox.diff)
    apply = _threaded(sandbox.Sandbox.apply)
    set_network = _threaded(sandbox.Sandbox.set_network)
    host_port = _threaded(sandbox.Sandbox.host_port)
    denials = _threaded(sandbox.Sandbox.denials)
    read_event = _threaded(sandbox.Sandbox.read_event)
    flush_audit = _threaded(sandbox.Sandbox.flush_audit)
    pause = _threaded(sandbox.Sandbox.pause)
    resume = _threaded(sandbox.Sandbox.resume)
    snapshot = _threaded(sandbox.Sandbox.snapshot)
    save = _threaded(sandbox.Sandbox.save)
    suspend = _threaded(sandbox.Sandbox.suspend)
    reset = _threaded(sandbox.Sandbox.reset)
    set_label = _threaded(sandbox.Sandbox.set_label)
    kill = _threaded(sandbox.Sandbox.kill)
    check = _threaded(sandbox.Sandbox.check)
    console = _threaded(sandbox.Sandbox.console)
    usage = _threaded(sandbox.Sandbox.usage)

    async def fork(self, count: int = 1, *, timeout: Duration | None = None) -> list[Sandbox]:
        copies = await _on_thread(lambda: self.sync.fork(count, timeout=timeout))
        return [Sandbox(copy) for copy in copies]

    @property
    def joined(self) -> bool:
        return self.sync.joined

    @property
    def files(self) -> Files:
        return Files(self.sync.files)


class Pool(_Closable[pool.Pool]):
    """Made by `create_pool`."""

    take = _wrapping(pool.Pool.take, Sandbox)
    wait = _threaded(pool.Pool.wait)

    @property
    def ready(self) -> int:
        return self.sync.ready


class Store(_Closable[store.Store]):
    """Made from a blocking one: `aio.Store(thaw.Store())`."""

    list = _threaded(store.Store.list)
    stat = _threaded(store.Store.stat)
    label = _threaded(store.Store.label)
    settings = _threaded(store.Store.settings)
    space = _threaded(store.Store.space)
    prune = _threaded(store.Store.prune)
    rename = _threaded(store.Store.rename)
    remove = _threaded(store.Store.remove)
    snapshot = _threaded(store.Store.snapshot)
    fork = _threaded(store.Store.fork)
    reset = _threaded(store.Store.reset)
    start = _threaded(store.Store.start)
    stop = _threaded(store.Store.stop)
    holder = _threaded(store.Store.holder)
    add_image = _threaded(store.Store.add_image)
    export_file = _threaded(store.Store.export_file)
    import_file = _threaded(store.Store.import_file)
    layers = _threaded(store.Store.layers)
    send = _threaded(store.Store.send)
    receive = _threaded(store.Store.receive)
    check_restore = _threaded(store.Store.check_restore)


create_sandbox = _opening(sandbox.Sandbox, Sandbox)
open_sandbox = _opening(sandbox.Sandbox.open, Sandbox)
join_sandbox = _opening(sandbox.Sandbox.join, Sandbox)
create_pool = _opening(pool.Pool, Pool)

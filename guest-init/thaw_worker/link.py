"""The frames between guest-init and the worker."""

from __future__ import annotations

import os
import struct
import threading

LINK_FD, SOURCE_FD = 3, 4

# From wire/guest.h.
HEADER = struct.Struct("<II")
NUMBER = struct.Struct("<Q")
CHUNK_SIZE = 64 << 10
DATA, STARTED, ENDED, VALUE, DISPLAY, EXCEPTION, WAKE = 1, 19, 20, 24, 25, 26, 66
TAG_MESSAGE, TAG_ENV, TAG_WORKDIR, TAG_END, TAG_CODE = 3, 10, 11, 19, 23
TAG_CELL_ENV, TAG_PREPARE, TAG_MIME, TAG_ITEM, TAG_NAME = 25, 26, 28, 29, 30
TAG_LANGUAGE, TAG_DATA_FORMS = 51, 0x8001
CELL_OK, CELL_EXCEPTION, CELL_INTERRUPTED = 1, 2, 3
STALE_STATUS = 75
FORM_SIZE_MAX = 64 << 20


def encode(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


def pack(kind: int, content: bytes) -> bytes:
    return HEADER.pack(kind, len(content)) + content


def pack_field(tag: int, value: int | str) -> bytes:
    if isinstance(value, int):
        return pack(tag, NUMBER.pack(value))
    return pack(tag, encode(value[:CHUNK_SIZE]) + b"\0")


class Request:
    def __init__(self, kind: int, content: bytes) -> None:
        self.kind = kind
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


class Link:
    """Also decides when SIGINT may raise, since that must never cut a frame short."""

    def __init__(self) -> None:
        os.close(SOURCE_FD)
        os.set_inheritable(LINK_FD, False)
        self.input = open(LINK_FD, "rb")
        self.pid = os.getpid()
        self.lock = threading.RLock()
        self.running = False
        self.sending = False
        self.interrupted = False

    def is_forked(self) -> bool:
        return os.getpid() != self.pid

    def on_interrupt(self, *_: object) -> None:
        if self.running:
            self.interrupted = True
            if not self.sending:
                raise KeyboardInterrupt

    def receive(self) -> Request | None:
        header = self.input.read(HEADER.size)
        if not header:
            return None
        kind, length = HEADER.unpack(header)
        return Request(kind, self.input.read(length))

    def send(self, kind: int, fields: dict[int, int | str], data: bytes = b"") -> None:
        if self.is_forked():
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

"""Runs the guest's worker on the host, and speaks to it as guest-init does."""

import os
import signal
import socket
import struct
import subprocess
import sys
from dataclasses import dataclass, field
from tempfile import TemporaryFile

from harness import BUILD

DATA, STARTED, ENDED, VALUE, DISPLAY, EXCEPTION, EVAL = 1, 19, 20, 24, 25, 26, 72
MESSAGE, WORKDIR, CODE, CELL_ENV, MIME, ITEM, NAME, LANGUAGE = 3, 11, 23, 25, 28, 29, 30, 51
DATA_FORMS = 0x8001
HEADER = struct.Struct("<II")
BOOTSTRAP = "exec(compile(open(4, closefd=False).read(), '<thaw>', 'exec'))"
START = f'exec "$0" -c "{BOOTSTRAP}" 3<&0 4<"$1" </dev/null'


@dataclass
class Outcome:
    stdout: str = ""
    value: str | None = None
    error: str | None = None
    shown: list = field(default_factory=list)
    message: str = field(default="", compare=False)
    forms: dict = field(default_factory=dict, compare=False)


def pack(kind, content):
    return HEADER.pack(kind, len(content)) + content


def fields_of(content):
    found = {}
    while content:
        tag, length = HEADER.unpack_from(content)
        found[tag] = content[HEADER.size : HEADER.size + length]
        content = content[HEADER.size + length :]
    return found


class Worker:
    def __init__(self, folder, python=sys.executable):
        self.folder = folder
        self.link, theirs = socket.socketpair()
        self.frames = self.link.makefile("rb")
        self.stdout = TemporaryFile("a+")
        self.seen = 0
        self.process = subprocess.Popen(
            ["sh", "-c", START, python, BUILD / "generated/worker.py"],
            stdin=theirs,
            stdout=self.stdout,
            env={"PATH": os.environ["PATH"], "HOME": str(folder), "LANG": "C.UTF-8"},
            start_new_session=True,
        )
        theirs.close()

    def close(self):
        self.signal(signal.SIGKILL)
        self.process.wait()
        for file in (self.frames, self.link, self.stdout):
            file.close()

    def signal(self, number):
        os.killpg(self.process.pid, number)

    def begin(self, code, language=None, env=None, data_forms=False):
        texts = [(CODE, code), (WORKDIR, str(self.folder)), (LANGUAGE, language), (CELL_ENV, env)]
        content = b"".join(
            pack(tag, text.encode() + b"\0") for tag, text in texts if text is not None
        )
        content += pack(DATA_FORMS, bytes(8)) if data_forms else b""
        self.link.sendall(pack(EVAL, content))

    def finish(self):
        outcome, data, shown = Outcome(), b"", {}
        while (header := HEADER.unpack(self.frames.read(HEADER.size)))[0] != ENDED:
            kind, content = header[0], self.frames.read(header[1])
            if kind == DATA:
                data += content
                continue
            fields = fields_of(content)
            if kind == EXCEPTION:
                outcome.error, outcome.message = (
                    fields[tag][:-1].decode() for tag in (NAME, MESSAGE)
                )
            elif kind in (VALUE, DISPLAY):
                forms = outcome.forms if kind == VALUE else shown.setdefault(fields[ITEM], {})
                forms[fields[MIME][:-1].decode()] = data.decode(errors="replace")
            data = b""
        self.frames.read(header[1])
        outcome.value, outcome.shown = outcome.forms.get("text/plain"), list(shown.values())
        output = os.pread(self.stdout.fileno(), 1 << 20, self.seen)
        self.seen += len(output)
        outcome.stdout = output.decode()
        return outcome

    def __call__(self, code, **options):
        self.begin(code, **options)
        return self.finish()

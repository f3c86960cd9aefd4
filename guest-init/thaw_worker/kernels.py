"""Cells in bash and JavaScript. Each language has a child that keeps its variables."""

from __future__ import annotations

import json
import os
import select
import shlex
import subprocess
import sys
from typing import Any

POLL_MS = 200
READ_SIZE = 64 << 10
# An interrupt leaves the cell, and goes on with the loop's condition. $1 and $2 are the two pipes.
BASH_LOOP = """
exec 200<&$1 201>&$2; eval "exec $1<&- $2>&-"; shift 2
trap 'continue 9999' INT
while printf '{"cell": %d, "status": %d}\\n' "${thaw_number:-0}" $? >&201
    IFS= read -r -d '' -u 200 thaw_number && IFS= read -r -d '' -u 200 thaw_cell
do eval "$thaw_cell" 200<&- 201>&-; done
""".replace("\n", "; ").strip("; ")


class CellError(Exception):
    """A failure in another language, with its own name and traceback."""

    def __init__(self, name: str, message: str, trace: str = "") -> None:
        super().__init__(message)
        self.foreign_name = name
        self.foreign_trace = trace or f"{name}: {message}\n"


class Kernel:
    """Takes cells on one pipe, and answers each with a line of JSON on another."""

    program: list[str]

    def __init__(self) -> None:
        their_input, our_output = os.pipe()
        our_input, their_output = os.pipe()
        self.requests = open(our_output, "wb")
        self.replies = open(our_input, "rb", buffering=0)
        self.unread = b""
        self.cells = 0
        self.variables = dict(os.environ)
        ends = (their_input, their_output)
        try:
            self.process = subprocess.Popen([*self.program, *map(str, ends)], pass_fds=ends)
        except FileNotFoundError:
            raise CellError("LanguageNotFound", f"this image has no {self.program[0]}") from None
        finally:
            for fd in ends:
                os.close(fd)

    def encode(self, code: str, changes: dict[str, str | None]) -> bytes:
        raise NotImplementedError

    def conclude(self, reply: dict[str, Any]) -> str | None:
        raise NotImplementedError

    def await_reply(self) -> dict[str, Any]:
        """Its children may hold the pipe open, so the process itself is watched too."""
        poller = select.poll()
        poller.register(self.replies, select.POLLIN)
        while True:
            while b"\n" in self.unread:
                line, _, self.unread = self.unread.partition(b"\n")
                reply: dict[str, Any] = json.loads(line)
                if reply["cell"] == self.cells:
                    return reply
            if poller.poll(POLL_MS):
                piece = self.replies.read(READ_SIZE)
                self.unread += piece
                if not piece:
                    return {"status": self.process.wait()}
            elif self.process.poll() is not None:
                return {"status": self.process.returncode}

    def run(self, code: str) -> str | None:
        """Gives the text of the cell's value."""
        now = dict(os.environ)
        changes = {name: now.get(name) for name, _ in now.items() ^ self.variables.items()}
        self.variables = now
        self.cells += 1
        self.requests.write(self.encode(code, changes))
        self.requests.flush()
        interrupt = None
        while True:
            try:
                reply = self.await_reply()
                break
            except KeyboardInterrupt as error:  # the child has had the signal too
                interrupt = error
        if interrupt:
            raise interrupt
        if reply.get("status"):
            raise CellError("CommandFailed", f"exit status {reply['status']}")
        return self.conclude(reply)


class Bash(Kernel):
    program = ["bash", "--norc", "-c", BASH_LOOP, "bash"]

    def encode(self, code: str, changes: dict[str, str | None]) -> bytes:
        settings = "".join(
            f"unset {name}; " if value is None else f"export {name}={shlex.quote(value)}; "
            for name, value in changes.items()
            if name.isidentifier() and name.isascii()
        )
        return os.fsencode(f"{self.cells}\0{settings}{code}\0")

    def conclude(self, reply: dict[str, Any]) -> str | None:
        return None


class JavaScript(Kernel):
    program = ["node", "-e", globals()["__loader__"].get_data("kernel.js")]

    def encode(self, code: str, changes: dict[str, str | None]) -> bytes:
        return json.dumps({"cell": self.cells, "code": code, "env": changes}).encode() + b"\n"

    def conclude(self, reply: dict[str, Any]) -> str | None:
        if "error" in reply:
            raise CellError(*reply["error"])
        return reply.get("value")


LANGUAGES = {"bash": Bash, "javascript": JavaScript}
running: dict[str, Kernel] = {}


def run(language: str, code: str) -> str | None:
    if language in running and running[language].process.poll() is not None:
        print(f"thaw: {language} was restarted; its variables are gone", file=sys.stderr)
        del running[language]
    if language not in running:
        running[language] = LANGUAGES[language]()
    return running[language].run(code.lstrip("\ufeff").replace("\r\n", "\n"))

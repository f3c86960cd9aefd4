"""Writes the man page from what `thaw --help` and each command's help say.

usage: make_manual.py THAW PAGE
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

HEAD = r""".\" Made from the help by 'make manual'.
.TH THAW 1 "" thaw "User Commands"
.SH NAME
thaw \- run untrusted code in KVM microVMs that start from a snapshot
.SH SYNOPSIS
.B thaw
COMMAND [OPTIONS] [ARGUMENTS]
.SH DESCRIPTION
Each sandbox is a virtual machine with its own Linux kernel, run by a confined monitor.
It needs no daemon and no root.
Images, snapshots and named sandboxes share one set of names;
.B python
is the default image.
.PP
Sizes are written as 512M or 1.5G, and times as 30s, 2m or 250ms.
Notices and progress go to stderr.
.SH COMMANDS"""

# A line of a table: a term, and its meaning after a gap. Further lines are indented deeply.
ROW = re.compile(r"^ {2,6}(\S.*?)(?: {2,}| *\n {8,})(.*(?:\n {8,}.*)*)", re.M)


def escape(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")
    return re.sub(r"^\.", r"\\&.", text, flags=re.M)


def roff(paragraph: str) -> Iterator[str]:
    title, _, body = paragraph.partition("\n")
    if not (title.endswith(":") or title.startswith(" ")):
        yield from (".PP", escape(paragraph))
    elif title.lower().startswith("example"):
        yield from (".PP", ".EX", escape(body), ".EE")
    else:
        for term, meaning in ROW.findall(paragraph):
            yield from (".TP", rf"\fB{escape(term)}\fR", escape(" ".join(meaning.split())))


def help_paragraphs(thaw: str, *command: str) -> list[str]:
    text = subprocess.check_output([thaw, *command, "--help"], text=True)
    return text.strip().split("\n\n")


def page(thaw: str) -> Iterator[str]:
    overview = {part.partition("\n")[0]: part for part in help_paragraphs(thaw)}
    yield HEAD
    for name, _ in ROW.findall(overview["Commands:"]):
        usage, *rest = help_paragraphs(thaw, *name.split())
        yield ".SS " + escape(" ".join(usage.split()[1:]))
        for paragraph in rest:
            yield from roff(paragraph)
    for title in ("Exit status", "Environment", "Examples"):
        yield f".SH {title.upper()}"
        yield from roff(overview[f"{title}:"])


if __name__ == "__main__":
    text = "\n".join(page(sys.argv[1])) + "\n"
    Path(sys.argv[2]).write_text(re.sub(r"^(\.S[HS] .*\n)\.PP\n", r"\1", text, flags=re.M))

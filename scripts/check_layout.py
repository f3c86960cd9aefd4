"""Checks that C files include only what their folder may use, and that none is too long.

usage: check_layout.py FILE...
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

PUBLIC_HEADER = "thaw.h"
MAX_LINES = 600

# What each folder may include besides its own headers, as prefixes. Tests may include anything.
MAY_USE = {
    "base": (),
    "snapshot": ("base/",),
    "devices": ("snapshot/", "base/"),
    "vmm": ("devices/", "snapshot/", "base/"),
    "guest-init": ("base/guest_wire", "base/util.h", "base/clock.h"),
    "probe": ("base/",),
    "gateway": ("base/",),
    "lib": ("snapshot/", "base/", PUBLIC_HEADER),
    "tools": (PUBLIC_HEADER, "wire/probe.h"),
    "bench": ("dev/bench/questions.h", "lib/", "vmm/", "devices/", "base/", "wire/probe.h"),
    "examples": (PUBLIC_HEADER,),
    "scripts": ("vmm/", "gateway/", "base/"),
    "tests": ("",),
}
# The error type and its codes are public, and every program uses them.
EXCEPTIONS = {("base/error.h", PUBLIC_HEADER)}

INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)')


def is_ours(header: str) -> bool:
    """False for a system header, and for one that the build generates."""
    return Path(header).is_file() or Path("lib", header).is_file()


def problems(path: Path) -> Iterator[str]:
    folder = path.parts[0]
    if folder not in MAY_USE:
        yield f"{path}: {folder}/ has no rule in scripts/check_layout.py"
        return
    lines = path.read_text().splitlines()
    if len(lines) > MAX_LINES and path != Path("lib", PUBLIC_HEADER):
        yield f"{path}: more than {MAX_LINES} lines; split it"
    for number, line in enumerate(lines, start=1):
        match = INCLUDE.match(line)
        if not match:
            continue
        quote, header = match.groups()
        allowed = header.startswith((f"{folder}/", *MAY_USE[folder]))
        if ".." in header or (quote == '"' and not allowed and (path.parent / header).is_file()):
            yield f"{path}:{number}: write the path of {header} from the root"
        elif is_ours(header) and not allowed and (str(path), header) not in EXCEPTIONS:
            yield f"{path}:{number}: {folder}/ may not include {header}"


def main() -> int:
    found = [problem for name in sys.argv[1:] for problem in problems(Path(name))]
    for problem in found:
        print(problem, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())

"""Checks the order of the layers, by includes and by calls, and that no files form a loop.

usage: check_layout.py OBJECTS FILE...

OBJECTS is the folder that holds the compiled C files. A file that is not there, such as a test, is
judged by its includes alone.
"""

import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from os.path import commonprefix, exists
from pathlib import Path

PUBLIC_HEADER = "thaw.h"
MAX_LINES = 600

BASE = ("base/", "include/")
WIRE = ("wire/", *BASE)
# Bottom first. Those on one line do not know each other.
LIBRARY_LAYERS = [
    "host",
    "store audit",
    "guest",
    "network share joined",
    "sandbox",
    "launch overlay",
    "images",
]
COMMON = ("tools/common/", "wire/probe.h", *BASE)

# What each folder may use besides itself, as prefixes.
MAY_USE: dict[str, tuple[str, ...]] = {
    "include/": (),
    "base/": BASE,
    "wire/": BASE,
    "snapshot/": WIRE,
    "devices/": ("snapshot/", *WIRE),
    "vmm/": ("devices/", "snapshot/", *WIRE),
    "guest-init/": WIRE,
    "gateway/": WIRE,
    "image/": WIRE,
    "share/": WIRE,
    "holder/": ("lib/", "snapshot/", *WIRE),
    "tools/common/": COMMON,
    "tools/mcp/": COMMON,
    "tools/server/": COMMON,
    "tools/cli/": COMMON,
    "tools/runtime/": ("wire/container.h", *COMMON),
    "examples/": ("include/",),
    "dev/": ("",),
    "tests/": ("",),
}
for level, layers in enumerate(LIBRARY_LAYERS):
    below = [f"lib/{layer}/" for layer in " ".join(LIBRARY_LAYERS[:level]).split()]
    MAY_USE |= {f"lib/{layer}/": (*below, "snapshot/", *WIRE) for layer in layers.split()}

# The only ways from the command line into what is linked with it.
ENTRIES = {
    "tools/cli/commands.c": ("tools/mcp/server.c", "dev/bench/command.c"),
    "tools/cli/lab.c": ("dev/lab/lab.h", "dev/lab/run.c", "dev/lab/kept.c"),
}

INCLUDE = re.compile(r'^\s*#\s*include\s*(["<])([^">]+)', re.MULTILINE)

Uses = dict[str, dict[str, str]]  # a file, each file that it uses, and for what


def may_use(user: str, used: str) -> bool:
    folder = next((folder for folder in MAY_USE if user.startswith(folder)), None)
    return bool(folder and used.startswith((folder, *MAY_USE[folder], *ENTRIES.get(user, ()))))


def read_includes(name: str, uses: Uses) -> Iterator[str]:
    text = Path(name).read_text()
    if text.count("\n") > MAX_LINES and Path(name).name != PUBLIC_HEADER:
        yield f"{name}: more than {MAX_LINES} lines; split it"
    for quote, header in INCLUDE.findall(text):
        if ".." in header or (quote == '"' and Path(name).parent.joinpath(header).is_file()):
            yield f"{name}: write the path of {header} from the root"
        # Any other is the system's, or is generated.
        for path in filter(Path.is_file, (Path(header), Path("include", header))):
            uses[name][str(path)] = "includes it"


def symbols(objects: Path, sources: list[str], which: str) -> Iterator[tuple[str, str]]:
    by_object = {str(objects / Path(name).with_suffix(".o")): name for name in sources}
    command = ["nm", "--print-file-name", "--portability", "--extern-only", which]
    listing = subprocess.check_output([*command, *filter(exists, by_object)], text=True)
    for line in listing.splitlines():
        path, symbol, *_ = line.split()
        yield by_object[path.removesuffix(":")], symbol


def read_calls(objects: Path, sources: list[str], uses: Uses) -> None:
    definers = defaultdict(list)
    for name, symbol in symbols(objects, sources, "--defined-only"):
        definers[symbol].append(name)
    for name, symbol in symbols(objects, sources, "--undefined-only"):
        if symbol.startswith("thaw_") and name.startswith(("tools/", "dev/")):
            continue
        # Two programs may use one name for different things.
        found = [(may_use(name, it), len(commonprefix([name, it])), it) for it in definers[symbol]]
        if found:
            uses[name][max(found)[-1]] = f"needs {symbol}"


def loops(uses: Uses) -> Iterator[str]:
    graph = {name: set(used) for name, used in uses.items()}
    while True:
        try:
            TopologicalSorter(graph).prepare()
            return
        except CycleError as error:
            loop = error.args[1][::-1]
        steps = (f"{name} ({uses[name][used]})" for name, used in zip(loop, loop[1:], strict=False))
        yield "a loop between files: " + " -> ".join([*steps, loop[0]])
        graph[loop[0]].remove(loop[1])


def problems(objects: Path, files: list[str]) -> Iterator[str]:
    uses: Uses = defaultdict(dict)
    for name in files:
        if not name.startswith(tuple(MAY_USE)):
            yield f"{name}: its folder has no rule in scripts/check_layout.py"
        yield from read_includes(name, uses)
    sources = [name for name in files if name.endswith(".c") and not name.startswith("tests/")]
    read_calls(objects, sources, uses)
    for name, used in uses.items():
        yield from (
            f"{name} may not use {it}, but {used[it]}" for it in used if not may_use(name, it)
        )
    yield from loops(uses)


if __name__ == "__main__":
    found = list(problems(Path(sys.argv[1]), sys.argv[2:]))
    sys.exit("\n".join(found) or 0)

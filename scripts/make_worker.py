"""Writes the guest's Python worker to stdout, as one file.

usage: make_worker.py BOOTSTRAP FILE...
"""

import sys
from pathlib import Path

EMPTY_TABLE = "SOURCES: dict[str, str] = {}"


def main() -> None:
    bootstrap, *files = map(Path, sys.argv[1:])
    sources = {file.name: file.read_text(encoding="utf-8") for file in sorted(files)}
    before, after = bootstrap.read_text(encoding="utf-8").split(EMPTY_TABLE)
    sys.stdout.write(f"{before}SOURCES = {sources!a}{after}")


if __name__ == "__main__":
    main()

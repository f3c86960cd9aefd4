"""Writes the guest's initramfs to stdout: the same bytes for the same files, and without root.

usage: make_initrd.py INIT [FILE...]
"""

import stat
import sys
from dataclasses import dataclass
from pathlib import Path

NEWC_MAGIC = "070701"
NEWC_ALIGNMENT = 4


@dataclass
class Member:
    name: str
    mode: int
    data: bytes = b""
    device: tuple[int, int] = (0, 0)


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % NEWC_ALIGNMENT)


def encode(inode: int, member: Member) -> bytes:
    name = member.name.encode() + b"\0"
    uid = gid = mtime = checksum = 0
    links = 1
    holding_device = (0, 0)
    fields = [inode, member.mode, uid, gid, links, mtime, len(member.data)]
    fields += [*holding_device, *member.device, len(name), checksum]
    header = NEWC_MAGIC + "".join(f"{field:08X}" for field in fields)
    return padded(header.encode() + name) + padded(member.data)


def main() -> None:
    init, *files = map(Path, sys.argv[1:])
    members = [
        Member("dev", stat.S_IFDIR | 0o755),
        Member("dev/console", stat.S_IFCHR | 0o600, device=(5, 1)),
        Member("init", stat.S_IFREG | 0o755, init.read_bytes()),
        *(Member(file.name, stat.S_IFREG | 0o644, file.read_bytes()) for file in sorted(files)),
        Member("TRAILER!!!", 0),
    ]
    for inode, member in enumerate(members, start=1):
        sys.stdout.buffer.write(encode(inode, member))


if __name__ == "__main__":
    main()

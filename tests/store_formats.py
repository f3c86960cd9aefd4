"""Builds state files and streams by hand, as docs/snapshots.md describes them."""

import gzip
import platform
import struct
import zlib
from dataclasses import dataclass, field

BLOCK = 4096
MEMORY_BYTES, DISK_BYTES = 64 << 20, 1 << 20
ELF_MACHINE = {"x86_64": 62, "aarch64": 183}[platform.machine()]
NO_LAYER = 0xFFFFFFFF
STATE_HEADER_BYTES = 24
RUN_END, RUN_DATA, RUN_ZEROS, RUN_COPY = 1, 2, 3, 4
IS_SENT, HAS_CHECKSUMS = 1, 2


def counted(data: bytes) -> bytes:
    return struct.pack("<I", len(data)) + data


def state_file(body: bytes) -> bytes:
    return b"THAWSNAP" + struct.pack("<4I", 1, ELF_MACHINE, len(body), zlib.crc32(body)) + body


def with_unknown_record(state: bytes) -> bytes:
    """A snapshot's state file, with one more record at the end of its machine."""
    body = state[STATE_HEADER_BYTES:]

    def number(offset):
        return struct.unpack_from("<I", body, offset)[0]

    at = struct.calcsize("<2Q2I")
    for _ in range(number(at - 4)):
        at += struct.calcsize("<Q2I") * (1 + number(at + 12))
        at += 4 + 8 * number(at)
    end = at + 4 + number(at)
    machine = body[at + 4 : end] + counted(b"new") + struct.pack("<I", 0)
    return state_file(body[:at] + counted(machine) + body[end:])


def run(kind: int, first: int, count: int, rest: bytes = b"") -> bytes:
    return struct.pack("<3I", kind, first, count) + rest


def copy_run(block: int, layer: int, original: int) -> bytes:
    return run(RUN_COPY, block, 1, struct.pack("<2I", layer, original))


@dataclass
class Layer:
    """It holds `data` from block `first` on. `runs` replaces what the stream says of that."""

    id: int
    first: int
    data: bytes
    flags: int = IS_SENT | HAS_CHECKSUMS
    runs: bytes | None = None
    mapped_blocks: int = 0
    blocks: list[bytes] = field(init=False)

    def __post_init__(self):
        self.blocks = [self.data[at : at + BLOCK] for at in range(0, len(self.data), BLOCK)]
        self.data_end = self.first + len(self.blocks)
        numbered = enumerate(self.blocks, self.first) if self.flags & HAS_CHECKSUMS else ()
        sums = [struct.pack("<2I", number, zlib.crc32(block)) for number, block in numbered]
        table = b"".join(sums) + bytes(-8 * len(sums) % BLOCK)
        self.end = self.data_end + len(table) // BLOCK
        self.note = struct.pack("<3I", self.flags, len(sums), zlib.crc32(table, len(sums)))

    def contents(self) -> bytes:
        whole = run(RUN_DATA, self.first, len(self.blocks), self.data)
        return (self.runs or whole) + run(RUN_END, 0, 0) if self.flags & IS_SENT else b""


def layered_volume(size: int, layers: list[Layer]) -> bytes:
    """The layers follow each other from block 0."""
    extents = [(each.mapped_blocks or each.data_end, index) for index, each in enumerate(layers)]
    extents += [(size // BLOCK, NO_LAYER)] if size else []
    encoded = struct.pack("<Q2I", size, 0, len(layers))
    encoded += b"".join(struct.pack("<Q2I", each.id, each.end, len(each.blocks)) for each in layers)
    return encoded + struct.pack(f"<{1 + 2 * len(extents)}I", len(extents), *sum(extents, ()))


def stream_contents(memory: list[Layer], disk: list[Layer], metadata: tuple[bytes, ...] = ()):
    """Of a snapshot, or with no memory of an image."""
    volumes = layered_volume(MEMORY_BYTES if memory else 0, memory)
    volumes += layered_volume(DISK_BYTES, disk)
    body = struct.pack("<2Q2I", 1, 1, bool(memory), 2) + volumes + counted(b"cpu" * bool(memory))
    body += struct.pack("<I", len(metadata)) + b"".join(map(counted, metadata))
    notes = b"".join(layer.note for layer in memory + disk)
    return counted(state_file(body)) + notes + b"".join(each.contents() for each in memory + disk)


def stream(*arguments, **keywords) -> bytes:
    contents = stream_contents(*arguments, **keywords)
    return b"THAWPACK" + struct.pack("<I", 2) + gzip.compress(contents, compresslevel=1)

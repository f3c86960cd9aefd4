"""A clone that rewrites much of its memory gets huge pages, which must change nothing else."""

import thaw

PREPARE = """
import numpy, zlib
data = numpy.arange(3 << 20)
"""
# Touches each page of the 24 MiB, but changes only one in eight.
REWRITE = "data[::512] += 0; data[::4096] += 1"
CHECKSUM = "zlib.crc32(data)"


def value(box, code):
    result = box.eval(code)
    assert result.ok, result.exception
    return result.value


def test_its_saves_forks_and_resets_are_exact():
    with thaw.Sandbox() as box:
        value(box, PREPARE)
        before = value(box, CHECKSUM)
        box.snapshot("busy-before")

    with thaw.Sandbox("busy-before") as box:
        value(box, REWRITE)
        after = value(box, CHECKSUM)
        assert after != before
        box.snapshot("busy-after")
        assert value(box, CHECKSUM) == after

        value(box, REWRITE)
        last = value(box, CHECKSUM)
        with box.fork()[0] as fork:
            assert value(fork, CHECKSUM) == last != after

        value(box, REWRITE)
        box.reset()
        assert value(box, CHECKSUM) == before
        assert value(box, f"{REWRITE}; {CHECKSUM}") == after

    # The first clone has left its profile, by which this one copies memory ahead.
    with thaw.Sandbox("busy-before") as box:
        assert value(box, f"{REWRITE}; {CHECKSUM}") == after
        with box.fork()[0] as fork:
            assert value(fork, CHECKSUM) == after

    with thaw.Sandbox("busy-after") as box:
        assert value(box, CHECKSUM) == after
    for name in "busy-before", "busy-after":
        thaw.Store().remove(name)

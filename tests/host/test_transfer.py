"""Streams between two stores, without any VM."""

import asyncio
import io
import os
import random
import signal
import subprocess
from pathlib import Path

import pytest

import thaw
from harness import eventually
from store_formats import (
    BLOCK,
    DISK_BYTES,
    HAS_CHECKSUMS,
    IS_SENT,
    RUN_COPY,
    RUN_DATA,
    RUN_ZEROS,
    Layer,
    copy_run,
    run,
    stream,
)
from thaw import aio

BASE, CHANGE, FILE = (random.Random(seed).randbytes(64 * BLOCK) for seed in range(3))
OVERHEAD = 2 * BLOCK
ONE = b"1" * BLOCK


@pytest.fixture
def here(tmp_path, monkeypatch):
    """It has 'base', and 'later' with a page cache of one new file and of one of the base's."""
    monkeypatch.chdir(tmp_path)
    store = thaw.Store("here")
    memory, disk = Layer(0xA, 0, BASE), Layer(0xB, 0, FILE)
    store.receive("base", io.BytesIO(stream([memory], [disk])))
    later = stream([memory, Layer(0xC, 64, CHANGE + FILE)], [disk, Layer(0xD, 64, CHANGE)])
    store.receive("later", io.BytesIO(later))
    return store


@pytest.fixture
def there(here):
    return thaw.Store("there")


def sent(store, name, **options) -> bytes:
    file = io.BytesIO()
    assert store.send(name, file, **options) == file.tell()
    return file.getvalue()


def layer_files(store, name) -> dict[str, Path]:
    return {path.name: path for path in (store.path / "names" / name).glob("*.layer")}


def contents(store, name) -> dict[str, bytes]:
    return {key: path.read_bytes() for key, path in layer_files(store, name).items()}


def is_empty(store) -> bool:
    return not list(store.path.glob("*/*"))


def flip_a_bit(path):
    path.chmod(0o600)
    path.write_bytes(bytes([path.read_bytes()[0] ^ 1]) + path.read_bytes()[1:])


def test_only_what_the_other_store_lacks_is_sent_and_each_block_once(here, there):
    there.receive("base", io.BytesIO(sent(here, "base")))
    rest = sent(here, "later", without=there.layers())
    assert len(CHANGE) < len(rest) < len(CHANGE) + OVERHEAD
    there.receive("moved", io.BytesIO(rest))
    assert contents(there, "moved") == contents(here, "later")
    for key, path in layer_files(there, "base").items():
        assert path.samefile(layer_files(there, "moved")[key])
    there.remove("base")
    there.verify("moved")
    assert there.layers() == here.layers("later") == here.layers()
    assert len(sent(there, "moved", without=here.layers())) < OVERHEAD


def test_a_layer_that_is_sent_again_takes_no_more_room(here):
    for key, path in layer_files(here, "base").items():
        assert path.samefile(layer_files(here, "later")[key])


def test_the_commands_make_a_pipeline(cli, here, there):
    script = """set -e -o pipefail
        here() { THAW_HOME=here "$0" "$@"; }; there() { THAW_HOME=there "$0" "$@"; }
        there layers | here send base --except - --uncompressed | there receive base
        there layers | here send later --except - | tee rest | there receive later
        here send later | there import - whole
        here export later file; there import - exported < file"""
    result = subprocess.run(["bash", "-c", script, cli.path], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "thaw: sent 'later' in 25" in result.stderr
    assert Path("rest").stat().st_size < len(CHANGE) + OVERHEAD
    for name in ("later", "whole", "exported"):
        there.export_file(name, "back")
        assert Path("back").stat().st_size == pytest.approx(Path("file").stat().st_size, abs=64)


def test_a_list_may_come_from_an_editor_but_must_be_a_list(cli, here):
    def send(listed: bytes, status):
        return cli("send", "later", "--except", "-", input=listed, env=env, status=status)

    env = {"THAW_HOME": "here"}
    clean = "\n".join(here.layers("base"))
    edited = "\ufeff" + clean.upper().replace("\n", " \r\n\r\n")
    assert send(edited.encode(), 0).stdout == sent(here, "later", without=here.layers("base"))
    assert b"UTF-16" in send(clean.encode("utf-16"), 125).stderr
    refusal = send(b"Welcome to the host!\n" + clean.encode(), 125)
    assert (b"has 'Welcome to the host!'" in refusal.stderr, refusal.stdout) == (True, b"")


def test_a_stream_is_refused_by_a_store_that_lacks_its_base(here, there):
    rest = sent(here, "later", without=here.layers("base"))
    with pytest.raises(thaw.NotFoundError, match="leaves out layer 0+a, which this store lacks"):
        there.receive("moved", io.BytesIO(rest))
    assert is_empty(there)


def test_a_layer_of_the_same_id_and_other_contents_is_not_taken_for_it(here, there):
    there.receive("other", io.BytesIO(stream([Layer(0xA, 0, CHANGE)], [Layer(0xB, 0, FILE)])))
    with pytest.raises(thaw.NotFoundError):
        there.receive("moved", io.BytesIO(sent(here, "base", without=here.layers())))
    there.receive("moved", io.BytesIO(sent(here, "base", without=there.layers())))
    assert contents(there, "moved") == contents(here, "base")

    # Nor by a reset, which finds a file of that name in the sandbox's folder.
    folder = there.path / "names/other"
    (folder / "lock").touch()
    os.link(folder / "state", folder / "origin")
    there.reset("other", "moved")
    assert any(data.startswith(BASE) for data in contents(there, "other").values())


def test_an_import_shares_no_layer(here):
    rest = sent(here, "later", without=here.layers("base"))
    Path("rest").write_bytes(rest)
    with pytest.raises(thaw.CorruptError, match="outside itself"):
        here.import_file("rest", "new")
    with pytest.raises(thaw.CorruptError, match="outside itself"):
        here.receive("new", io.BytesIO(rest), isolated=True)
    here.receive("new", io.BytesIO(sent(here, "later")), isolated=True)
    here.verify("new")
    assert not layer_files(here, "new").keys() & layer_files(here, "later").keys()


def test_damage_is_neither_sent_nor_offered(here, there):
    there.receive("base", io.BytesIO(sent(here, "base")))
    flip_a_bit(layer_files(there, "base")["000000000000000b.layer"])
    nothing = io.BytesIO()
    with pytest.raises(thaw.CorruptError, match="cannot send 'base': block 0 of layer 0+b"):
        there.send("base", nothing)
    assert nothing.getvalue() == b""
    # The page cache's copy of that block is a reference, which the checksums then catch.
    with pytest.raises(thaw.CorruptError, match="layer 0+c does not match"):
        there.receive("later", io.BytesIO(sent(here, "later", without=there.layers())))
    there.verify(check=False)
    there.receive("later", io.BytesIO(sent(here, "later", without=there.layers())))
    there.verify("later")


def test_a_layer_of_version_1_arrives_as_it_is(here, there):
    here.receive("old", io.BytesIO(stream([], [Layer(1, 0, FILE, flags=IS_SENT)])))
    assert here.verify("old")[0].unchecked_layers == 1
    there.receive("old", io.BytesIO(sent(here, "old")))
    assert contents(there, "old") == contents(here, "old")
    assert len(sent(here, "old", without=there.layers())) < BLOCK


def test_a_stream_grants_nothing(there):
    metadata = (b"setting.network.rule.0=allow=*", b"label.owner=ada")
    there.receive("new", io.BytesIO(stream([], [Layer(1, 0, ONE)], metadata)))
    assert b"allow" not in (there.path / "names/new/state").read_bytes()
    assert there.label("new", "owner") == "ada"


def one_layer(runs):
    return [Layer(1, 0, ONE + ONE, runs=runs)]


FORGED = {
    "other data": (one_layer(run(RUN_DATA, 0, 2, b"2" * 2 * BLOCK)), "does not match"),
    "too little data": (one_layer(run(RUN_DATA, 0, 1, ONE)), "does not match"),
    "a block twice": (one_layer(run(RUN_DATA, 0, 1, ONE) * 2), "out of order"),
    "data over the table": (one_layer(run(RUN_DATA, 2, 1, ONE)), "out of range"),
    "a run of zeros": (one_layer(run(RUN_ZEROS, 0, 1)), "out of order"),
    "a long copy": (one_layer(run(RUN_COPY, 0, 2, bytes(8))), "out of order"),
    "a copy from no layer": (one_layer(copy_run(0, 1, 0)), "has not brought"),
    "a copy from a table": (one_layer(copy_run(0, 0, 2)), "has not brought"),
    "a copy from a later layer": (
        [Layer(1, 0, ONE, runs=copy_run(0, 1, 1)), Layer(2, 1, ONE)],
        "has not brought",
    ),
    "one id twice": ([Layer(1, 0, ONE), Layer(1, 1, ONE)], "impossible layer"),
    "no id": ([Layer(0, 0, ONE)], "impossible layer"),
    "an unknown flag": ([Layer(1, 0, ONE, flags=IS_SENT | HAS_CHECKSUMS | 4)], "impossible layer"),
    "a map into the table": ([Layer(1, 0, ONE, mapped_blocks=2)], "impossible layer"),
    "a layer past the disk": (
        [Layer(1, DISK_BYTES // BLOCK, ONE, mapped_blocks=1)],
        "impossible layer",
    ),
}


@pytest.mark.parametrize("fault", FORGED)
def test_a_forged_stream_is_refused(there, fault):
    layers, words = FORGED[fault]
    with pytest.raises(thaw.CorruptError, match=words):
        there.receive("new", io.BytesIO(stream([], layers)))
    assert is_empty(there)


def test_a_stream_that_is_cut_changed_or_lengthened_leaves_nothing(here, there):
    whole = sent(here, "later", compress=False)
    places = [*range(8), *range(22, 400, 7), len(whole) // 2, *range(len(whole) - 8, len(whole))]
    spoiled = [whole[:at] for at in places] + [whole + b"\0"]
    spoiled += [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    for data in spoiled:
        with pytest.raises(thaw.Error):
            there.receive("new", io.BytesIO(data))
        assert is_empty(there)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_an_interrupted_receiver_leaves_nothing(cli, here, there, ending):
    whole = sent(here, "later")
    options = {"stdin": subprocess.PIPE, "text": False, "env": {"THAW_HOME": "there"}}
    with cli.start("receive", "new", **options) as receiver:
        receiver.stdin.write(whole[:-100])
        receiver.stdin.flush()
        eventually(lambda: list(there.path.glob("staging/*/*.layer")))
        receiver.send_signal(ending)
        assert receiver.wait() == (-ending if ending == signal.SIGKILL else 128 + ending)
    if ending == signal.SIGKILL:  # The next write collects what it left.
        there.receive("new", io.BytesIO(whole))
        there.remove("new")
    assert is_empty(there)


def test_a_file_s_own_exception_comes_through(here, there):
    class Broken:
        def read(self, _):
            raise ConnectionResetError

        write = read

    with pytest.raises(ConnectionResetError):
        here.send("base", Broken())
    with pytest.raises(ConnectionResetError):
        there.receive("base", Broken())
    with pytest.raises(TypeError, match="bytes"):
        there.receive("base", io.StringIO("text"))
    assert is_empty(there)


def test_asyncio_sends_and_receives_at_once(here, there):
    async def move(sender, receiver):
        without = await receiver.layers()
        with open((pipe := os.pipe())[0], "rb") as out, open(pipe[1], "wb") as into:
            receiving = asyncio.create_task(receiver.receive("moved", out))
            await sender.send("later", into, without=without)
            into.close()
            await receiving

    asyncio.run(move(aio.Store(here), aio.Store(there)))
    assert contents(there, "moved") == contents(here, "later")

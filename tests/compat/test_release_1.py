"""What was built against the first release, or stored by it, still works. It ran on x86-64."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, CHECKOUT

RELEASE = Path(__file__).parent / "release_1"
LIBRARY = BUILD / "lib"
# The store was made on this machine, whose CPU and clock are the same on every host.
SETTINGS_IN_BOX = 17
IN_LAB = ("lab", "--clock", "instructions", "--")


def declared(header):
    code = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.S)
    return set(re.findall(r"\b(thaw_\w+)\(", code))


def settings_of(home, name):
    """A state file holds each entry of its metadata as text, after four bytes of length."""
    state = (home / "names" / name / "state").read_bytes()
    starts = re.finditer(rb"(.)\0\0\0(?=setting\.|label\.|env\.|workdir=|user=)", state, re.S)
    return {state[start.end() :][: start[1][0]].decode() for start in starts}


@pytest.fixture
def home(tmp_path, monkeypatch):
    subprocess.run(["tar", "-xf", RELEASE / "store.tar.gz", "-C", tmp_path], check=True)
    monkeypatch.setenv("THAW_HOME", str(tmp_path))
    monkeypatch.setenv("API_KEY", "a value")
    return tmp_path


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    program = tmp_path_factory.mktemp("client") / "client"
    source = Path(__file__).with_name("client.c")
    linking = [f"-L{LIBRARY}", f"-Wl,-rpath,{LIBRARY}", "-lthaw"]
    subprocess.run(["cc", f"-I{CHECKOUT}", "-o", program, source, *linking], check=True)
    return program


def test_the_library_exports_the_header_and_all_that_the_release_did():
    listing = subprocess.check_output(["nm", "-D", "--defined-only", LIBRARY / "libthaw.so"])
    exported = set(re.findall(r" T (\S+)", listing.decode()))
    assert exported >= set((RELEASE / "symbols.txt").read_text().split())
    assert {symbol.partition("@")[0] for symbol in exported} == declared(
        CHECKOUT / "include/thaw.h"
    )


def test_the_store_is_whole(cli, home):
    listed = json.loads(cli("ls", "--json", status=0).stdout)
    assert [(entry["name"], entry["kind"], entry["damage"]) for entry in listed] == [
        ("box", "sandbox", "none"),
        ("copy", "sandbox", "none"),
        ("mark", "snapshot", "none"),
        ("python", "image", "none"),
    ]
    cli("verify", "box", "copy", "mark", status=0)
    assert cli("label", "mark", "owner", status=0).stdout == "nightly\n"


def test_its_program_resumes_its_sandboxes_with_their_rules_limits_and_labels(cli, home, client):
    before = settings_of(home, "box")
    assert len(before) == SETTINGS_IN_BOX
    cli("export", "mark", home / "mark.thaw", status=0)
    cli("import", home / "mark.thaw", "imported", status=0)
    cli("fork", "box", "rolled-back", status=0)
    cli("reset", "rolled-back", "imported", status=0)
    assert cli(*IN_LAB, client, "use", "box", "copy", "rolled-back", status=0).stdout == (
        "box: owner nightly, 64 MiB, port 8080, count 3, sum 20, fork's count 4\n"
        "copy: owner nightly, 64 MiB, port 8080, count 3, sum 20, fork's count 4\n"
        "rolled-back: owner nightly, 64 MiB, port 0, count 2, sum 10, fork's count 3\n"
    )
    assert settings_of(home, "box") == before

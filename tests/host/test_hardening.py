"""Every program and library is built with the tool chain's defences."""

import re
import subprocess

import pytest

from harness import BUILD, SUPPORT

THAW = BUILD / "bin/thaw"
LIBRARY = BUILD / "lib/libthaw.so"
MONITOR = SUPPORT / "thaw-vmm"
GATEWAY = SUPPORT / "thaw-gateway"
HOLDER = SUPPORT / "thaw-holder"
SHARE = SUPPORT / "thaw-share"
SERVER = SUPPORT / "thaw-server"
RUNTIME = BUILD / "bin/thaw-runtime"
GUEST_INIT = BUILD / "guest/init"


def each(*files):
    return pytest.mark.parametrize("file", files, ids=lambda file: file.name)


def output(*command):
    return subprocess.check_output(command, text=True)


@each(THAW, LIBRARY, MONITOR, GATEWAY, HOLDER, SHARE, SERVER, RUNTIME, GUEST_INIT)
def test_position_independent_with_full_relro_and_no_writable_code(file):
    elf = output("readelf", "--wide", "--file-header", "--segments", "--dynamic", file)
    assert re.search(r"Type:\s+DYN", elf)
    assert "GNU_RELRO" in elf
    assert "BIND_NOW" in elf
    assert re.search(r"GNU_STACK.* RW ", elf)
    assert " RWE " not in elf
    assert "TEXTREL" not in elf


@each(MONITOR, GUEST_INIT)
def test_static(file):
    elf = output("readelf", "--wide", "--segments", "--dynamic", file)
    assert "INTERP" not in elf
    assert "NEEDED" not in elf


# A static program holds the C library's checks anyway, so look at what our own objects call.
@each(THAW, LIBRARY, GATEWAY, HOLDER, BUILD / "obj/vmm.a", BUILD / "obj/devices.a")
def test_stack_protector_and_fortify(file):
    called = output("nm", "--undefined-only", file)
    assert "__stack_chk_fail" in called
    assert re.search(r"__\w+_chk\b", called)


def test_guest_init_has_a_stack_protector():
    assert "__stack_chk_fail" in output("nm", "--undefined-only", BUILD / "guest/guest-init.a")


def test_guest_init_is_small():
    assert GUEST_INIT.stat().st_size <= 200 * 1024


def test_library_has_a_soname_and_is_never_unloaded():
    dynamic = output("readelf", "--dynamic", LIBRARY)
    assert "[libthaw.so.1]" in dynamic
    assert "NODELETE" in dynamic


@each(LIBRARY, BUILD / "lib/libthaw.a")
def test_library_exports_only_its_api(file):
    table = "--dynamic" if file == LIBRARY else "--extern-only"
    symbols = re.findall(r"^\w+ [^A] (\S+)$", output("nm", table, "--defined-only", file), re.M)
    assert symbols
    assert [symbol for symbol in symbols if not symbol.startswith("thaw_")] == []

"""The Python package's idea of thaw.h is the compiler's."""

import ctypes
import re
import subprocess

import pytest

import thaw
from harness import CHECKOUT
from thaw import _native, _structs, errors

HEADER = re.sub(r"/\*.*?\*/", "", (CHECKOUT / "include/thaw.h").read_text(), flags=re.S)
INTEGERS = {
    "int32_t": ctypes.c_int32,
    "uint32_t": ctypes.c_uint32,
    "int64_t": ctypes.c_int64,
    "uint64_t": ctypes.c_uint64,
    "void": None,
}
STRUCTS = {
    "thaw" + re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), name): kind
    for name, kind in vars(_structs).items()
    if hasattr(kind, "_fields_")
}
ENUMS = {
    "THAW_KVM_": thaw.Kvm,
    "THAW_JAIL_": thaw.Jail,
    "THAW_KIND_": thaw.Kind,
    "THAW_DAMAGE_": thaw.store.Damage,
    "THAW_RUN_": thaw.RunState,
    "THAW_MOUNT_": thaw.MountMode,
    "THAW_DISK_": thaw.DiskMode,
    "THAW_END_": thaw.End,
    "THAW_CELL_": thaw.CellEnd,
    "THAW_CHANGE_": thaw.Change,
}


def compiler_agrees(claims):
    source = '#include <stddef.h>\n#include "thaw.h"\n'
    source += "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    command = ["cc", "-fsyntax-only", "-I", CHECKOUT / "include", "-xc", "-"]
    result = subprocess.run(command, input=source, text=True, capture_output=True)
    assert result.returncode == 0, result.stderr


def test_structs_have_the_layout_of_the_header():
    assert set(STRUCTS) == set(re.findall(r"struct (\w+) {", HEADER))
    claims = []
    for name, kind in STRUCTS.items():
        body = re.search(rf"struct {name} {{(.*?)}}", HEADER, flags=re.S)[1]
        assert [field for field, _ in kind._fields_] == re.findall(r"(\w+)(?:\[.*\])?;", body)
        claims.append(f"sizeof({name}) == {ctypes.sizeof(kind)}")
        for field, field_type in kind._fields_:
            claims.append(f"offsetof({name}, {field}) == {getattr(kind, field).offset}")
            claims.append(f"sizeof((({name} *)0)->{field}) == {ctypes.sizeof(field_type)}")
    compiler_agrees(claims)


@pytest.mark.parametrize("prefix", ENUMS)
def test_enums_have_the_values_of_the_header(prefix):
    members = ENUMS[prefix].__members__
    assert set(members) == set(re.findall(rf"{prefix}(\w+) =", HEADER))
    compiler_agrees(f"{prefix}{name} == {int(value)}" for name, value in members.items())


def test_limits_have_the_bits_of_the_header():
    limits = enumerate(thaw.options._LIMITS)
    claims = [f"THAW_LIMIT_{name.upper()} == {1 << bit}" for bit, name in limits]
    compiler_agrees([*claims, f"THAW_LIMIT_ALL == {(1 << len(claims)) - 1}"])


def test_each_error_code_has_its_exception():
    codes = {name: int(code) for name, code in re.findall(r"THAW_E_(\w+) = (\d+)", HEADER)}
    assert set(errors.BY_CODE) == set(codes.values())
    renamed = {"PERMISSION": "PermissionDenied", "TIMEOUT": "TimedOut", "SYSTEM": "SystemCall"}
    for name, code in codes.items():
        expected = renamed.get(name, name.title().replace("_", "")) + "Error"
        assert errors.BY_CODE[code] is getattr(thaw, expected)


def as_ctype(declaration):
    if "*" in declaration or "_fn " in declaration:
        return ctypes.c_void_p
    return INTEGERS[declaration.split()[0]]


def test_functions_have_the_signatures_of_the_header():
    pattern = r"^((?:const )?\w+ \*?)thaw_(\w+)\((.*?)\);"
    expected = {
        name: [as_ctype(part) for part in [result, *arguments.split(",")] if part != "void"]
        for result, name, arguments in re.findall(pattern, HEADER, flags=re.S | re.M)
    }
    declared = dict(_native.INFALLIBLE)
    for name, arguments in _native.FALLIBLE.items():
        declared[name] = (ctypes.c_int32, *arguments, ctypes.c_void_p)
    assert set(declared) == set(expected)
    for name, types in declared.items():
        found = [ctypes.c_void_p if kind is ctypes.c_char_p else kind for kind in types]
        assert found == expected[name], name

"""The OCI's own validation programs, from runtime-tools."""

import os
import re
import subprocess

import pytest

from engine_kit import PREFIX, scratch
from harness import BUILD, PATIENCE_SECONDS

PROGRAMS = BUILD / "tests/conformance/validation"
RUNTIMES = {"crun": "crun", "thaw": f"{PREFIX}/bin/thaw-runtime"}
SHORT_SET = ["create", "default", "state"]

# docs/runtime.md has the reasons.
FAILS_WITH_CRUN = {
    *(path.name for path in PROGRAMS.glob("linux_cgroups_*")),
    *("delete", "delete_only_create_resources", "delete_resources", "hooks_stdin", "misc_props"),
    *("mounts", "pidfile", "process_capabilities_fail", "process_rlimits", "start"),
}
PASSES_ONLY_WITH_THAW = {"pidfile", "process_capabilities_fail"}
FAILS_ONLY_WITH_THAW = {
    *("config_updates_without_affect", "linux_rootfs_propagation", "linux_devices"),
    *("linux_mount_label", "linux_process_apparmor_profile", "linux_uid_mappings"),
    *("linux_ns_itype", "linux_ns_nopath", "linux_ns_path", "killsig"),
}


def passes(runtime, program):
    """Each prints TAP, and some end with status 0 whatever they found."""
    log = scratch("logs") / f"{program}-{runtime}"
    with log.open("w") as output:
        status = subprocess.call(
            ["timeout", str(PATIENCE_SECONDS), PROGRAMS / program],
            cwd=PROGRAMS,
            env={**os.environ, "RUNTIME": RUNTIMES[runtime]},
            stdout=output,
            stderr=output,
        )
    text = log.read_text()
    if status == 0 and not re.search("^not ok", text, re.MULTILINE):
        return True
    print(
        runtime,
        program,
        *[line[:400] for line in text.splitlines() if line[:3] != "ok "][:14],
        sep="\n  ",
    )
    return False


def failures(runtime):
    names = {path.name for path in PROGRAMS.iterdir()} - {"runtimetest", "rootfs-amd64.tar.gz"}
    return {name for name in sorted(names) if not passes(runtime, name)}


@pytest.mark.parametrize("program", SHORT_SET)
def test_a_short_set(program):
    assert passes("thaw", program)


@pytest.mark.soak
def test_all_with_crun():
    assert failures("crun") == FAILS_WITH_CRUN


@pytest.mark.soak
def test_all_with_thaw():
    assert failures("thaw") == FAILS_WITH_CRUN - PASSES_ONLY_WITH_THAW | FAILS_ONLY_WITH_THAW

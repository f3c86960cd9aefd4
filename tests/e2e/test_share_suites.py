"""pjdfstest and fsx on shared folders. docs/shares.md explains each difference from ext4."""

import contextlib
import re

import pytest

import thaw
from harness import BUILD
from share_kit import mount, sh

pytestmark = pytest.mark.soak

SUITES = mount(BUILD / "tests/fs-suites/bin", "/opt/suites")

PJDFSTEST_SETTINGS = """
[features]
posix_fallocate = {}
rename_ctime = {}
utime_now = {}
utimensat = {}
[settings]
naptime = 0.05
[dummy_auth]
entries = [["nobody", "nogroup"], ["daemon", "daemon"]]
"""

DEVICES = r"::(char|block)$"
OWNERS = (
    r"uid_gid_eq_euid_egid|unchanged_ctime_fail|failed_chmod_unchanged_ctime|clear_isgid_bit"
    r"|^utimensat::(nobody|utime_now_nobody|write_perm)$"
)
DIFFERENCES = {"rw": f"{DEVICES}|{OWNERS}", "overlay": r"::char$"}

FSX_SETTINGS = """
flen = 4194304
[opsize]
max = 262144
[weights]
close_open = 1
invalidate = 1
truncate = 1
fsync = 1
fdatasync = 1
posix_fallocate = 1
punch_hole = 1
sendfile = 1
posix_fadvise = 1
copy_file_range = 1
"""

# Adds a line to /rounds for each that passes, and ends at the first that does not.
FSX_ROUNDS = """
round=0
while true; do
    /opt/suites/fsx -f /fsx.toml -N 300 -S $round -P /tmp /src/file >/log 2>&1 || exit
    round=$((round + 1))
    echo $round >>/rounds
done
"""


def pjdfstest(box, folder):
    """What went wrong in each case, or None if it passed."""
    box.files.write("/pjdfstest.toml", PJDFSTEST_SETTINGS)
    sh(box, f"mkdir -p {folder}; chmod 755 {folder}")
    result = box.run(f"/opt/suites/pjdfstest -c /pjdfstest.toml -p {folder} -s /dev/shm")
    assert "Summary" in result.stdout, result.stdout[-500:] + result.stderr
    cases = re.findall(r"^(\S+) +(ok|FAILED)$((?:\n\t.*)*)", result.stdout, re.M)
    return {name: why if verdict == "FAILED" else None for name, verdict, why in cases}


@pytest.fixture(scope="module")
def on_ext4():
    with thaw.Sandbox(mounts=[SUITES]) as box:
        return pjdfstest(box, "/src")


@pytest.mark.parametrize("mode", ["rw", "overlay"])
def test_pjdfstest_differs_from_ext4_only_as_documented(on_ext4, tmp_path, mode):
    with thaw.Sandbox(mounts=[SUITES, mount(tmp_path, "/src", mode)]) as box:
        results = pjdfstest(box, "/src")
    assert len(on_ext4) > 350 and not any(on_ext4.values())
    # It runs only where it can ask how many links a file may have.
    assert on_ext4.keys() - results.keys() == {"link::link_count_max"}
    unexplained = {
        name: why for name, why in results.items() if why and not re.search(DIFFERENCES[mode], name)
    }
    assert unexplained == {}


def await_round(box, fsx):
    """Waits until the round that is under way has passed."""
    wait = f"""n=$(wc -l </rounds)
        while [ $(wc -l </rounds) = $n ]; do kill -0 {fsx} || exit; sleep 1; done"""
    assert box.run(wait).status == 0, box.files.read_text("/log")[-2000:]


def start_fsx(box):
    box.files.write("/fsx.toml", FSX_SETTINGS)
    box.files.write("/rounds", "")
    with box.start(FSX_ROUNDS, background=True) as process:
        await_round(box, process.pid)
        return process.pid


@pytest.mark.parametrize("mode", ["rw", "overlay"])
def test_fsx_runs_through_snapshots_suspensions_and_forks(tmp_path, mode):
    (tmp_path / "file").write_text("on the host")
    name = f"fsx-{mode}"
    with thaw.Sandbox(mounts=[SUITES, mount(tmp_path, "/src", mode)]) as box:
        fsx = start_fsx(box)
        box.suspend(name)
    for generation in range(5):
        with thaw.Sandbox.open(name) as box, contextlib.ExitStack() as stack:
            await_round(box, fsx)
            box.snapshot(f"{name}-{generation}")
            fork = stack.enter_context(box.fork()[0])
            await_round(box, fsx)
            if mode == "overlay":
                await_round(fork, fsx)
                box.reset(f"{name}-{generation}")
                await_round(box, fsx)
            else:
                # Its share is read-only, or it would have spoilt its parent's file.
                sh(fork, f"while kill -0 {fsx}; do sleep 1; done")
            box.suspend()
        thaw.Store().remove(f"{name}-{generation}")
    thaw.Store().remove(name)
    assert ((tmp_path / "file").read_bytes() == b"on the host") == (mode == "overlay")

"""What differs between hosts. The lab runs this file on each of its kernels."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import thaw
from harness import SUPPORT


def test_doctor_runs_a_guest_and_leaves_nothing(cli, tmp_path):
    variables = {"THAW_SCRATCH_DIR": tmp_path, "THAW_HOME": tmp_path / "home"}
    report = json.loads(cli("doctor", "--json", env=variables, status=0).stdout)
    assert report["probe"].pop("ok")
    assert set(report["probe"]) == {"boot_ms", "snapshot_ms", "restore_ms"}
    assert report["create_vm_ms"] > 0
    assert report["recording"] in ("userfaultfd", "mappings")
    assert report["prefetching"] in ("kvm", "host")
    assert list(tmp_path.iterdir()) == []


def test_doctor_fails_with_the_reason_when_the_guest_does(cli, tmp_path):
    for present in set(SUPPORT.iterdir()) - {SUPPORT / "probe"}:
        (tmp_path / present.name).symlink_to(present)
    (tmp_path / "probe").write_text("no kernel\n" * 100)
    said = cli("doctor", env={"THAW_SUPPORT_DIR": tmp_path}, status=1).stdout
    assert "The test guest failed" in said
    assert "not a kernel" in said


START_WITH_FEW_TASKS = """
import itertools, pathlib, sys, thaw
group, probe = pathlib.Path(sys.argv[1]), sys.argv[2]
(group / "cgroup.procs").write_text("0")
for most in itertools.count(2):
    while (group / "pids.current").read_text() != "1\\n":
        pass
    (group / "pids.max").write_text(str(most))
    try:
        with thaw.Sandbox(kernel=probe, own_agent=True, memory="64M", cpus=2) as box:
            box.connect(1024, timeout=60).close()
        break
    except thaw.Error as error:
        print(type(error).__name__, error)
"""


@pytest.mark.root
def test_each_limit_on_tasks_is_named_until_there_are_enough():
    group = Path(f"/sys/fs/cgroup/thaw-tasks-{os.getpid()}")
    group.mkdir()
    command = [sys.executable, "-c", START_WITH_FEW_TASKS, group, SUPPORT / "probe"]
    failures = subprocess.check_output(command, text=True).splitlines()
    while (group / "pids.current").read_text() != "0\n":
        os.sched_yield()
    group.rmdir()
    assert len(failures) >= 2
    assert [line for line in failures if "Limit" not in line or "pids.max" not in line] == []


def test_a_template_has_its_working_sets(thaw_home):
    thaw.Sandbox().close()
    states = [state.read_bytes() for state in thaw_home.glob("templates/python/warm-*/state")]
    assert states
    assert all(state.count(b"working_set") == 3 for state in states)


def test_a_days_work(cli):
    """Each way to start, with timers, the interpreter and the disk in each."""
    with thaw.Sandbox(require_jail=thaw.Jail.ALL) as box:
        box.eval("import time; kept = 42")
        box.run("echo first >/note; sync; sleep 0.02", check=True)
        with box.start("sleep 600", background=True) as sleeper:
            pid = sleeper.pid
        box.snapshot("morning")
        box.run("echo second >/note", check=True)
        with box.fork()[0] as copy:
            assert copy.run("sleep 0.02; cat /note").stdout == "second\n"
        box.reset("morning")
        assert box.eval("time.sleep(0.02); kept").value == "42"
        box.signal(pid, signal.SIGKILL)
        box.suspend("evening")
    script = "echo 3 >/proc/sys/vm/drop_caches; sleep 0.02; cat /note"
    assert cli("exec", "evening", "--", "sh", "-c", script, status=0).stdout == "first\n"
    cli("rm", "morning", "evening", status=0)

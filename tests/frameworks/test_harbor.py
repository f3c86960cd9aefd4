"""Harbor's command line, with its oracle agent, on the example task."""

import json
import os
import shutil
import subprocess

import thaw
from harness import BUILD, CHECKOUT

HARBOR = BUILD / "tests/frameworks/harbor/bin/harbor"
TASK = CHECKOUT / "examples/frameworks/harbor_task"


def rewards_of(task, jobs, *options):
    environment = ["--env", "thaw.frameworks.harbor:ThawEnvironment"]
    command = [HARBOR, "run", "--path", task, "--agent", "oracle", *environment, "--n-attempts=2"]
    command += ["--yes", "--jobs-dir", jobs, *options]
    subprocess.run(command, check=True, env={**os.environ, "HOME": str(jobs)})
    trials = [json.loads(path.read_text()) for path in jobs.glob("*/*/result.json")]
    assert [trial["exception_info"] for trial in trials if trial["exception_info"]] == []
    return [trial["verifier_result"]["rewards"]["reward"] for trial in trials]


def stored(prefix):
    return [entry.name for entry in thaw.Store().list() if entry.name.startswith(prefix)]


def test_the_example_and_a_task_whose_trials_share_one_build(tmp_path, small_base):
    shutil.copytree(TASK, tmp_path / "tasks/example")
    built = shutil.copytree(TASK, tmp_path / "tasks/built")
    settings = (built / "task.toml").read_text()
    (built / "task.toml").write_text(settings.replace('docker_image = "thaw:python"', ""))
    (built / "environment/Dockerfile").write_text(f"FROM {small_base}\nCOPY numbers.txt /app/\n")
    assert rewards_of(tmp_path / "tasks", tmp_path / "jobs") == [1] * 4
    assert len(stored("built-")) == 1 and not stored("trial-")


def test_trials_are_clones_of_a_prepared_sandbox_and_can_be_kept(tmp_path):
    with thaw.Sandbox() as prepared:
        prepared.files.write("/dev/shm/note", "only in memory")
        prepared.snapshot("prepared")
    assert rewards_of(TASK, tmp_path, "--ek", "source=prepared", "--no-delete") == [1] * 2
    assert len(stored("trial-")) == 2
    with thaw.Sandbox.open(stored("trial-")[0]) as kept:
        assert kept.run("cat /app/sum.txt /dev/shm/note").stdout == "42\nonly in memory"

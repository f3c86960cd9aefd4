"""The command line as a user meets it on this host: directly on hardware KVM, else by the lab."""

import json
import signal
import subprocess

import pytest

import thaw

NOTICE = "so this runs in the lab"
ON_HARDWARE = thaw.host_info(check=False).kvm == thaw.Kvm.HARDWARE


@pytest.fixture(autouse=True)
def as_a_user(monkeypatch):
    monkeypatch.delenv("THAW_LAB")


def start(cli, *arguments, **options):
    return cli.start(*arguments, env={"THAW_LAB": None}, **options)


@pytest.fixture(scope="module")
def first_uses(cli):
    """Two commands that both find no template, and what they printed."""
    racers = [start(cli, "create", "box"), start(cli, "run", "python3", "-c", "print(6*7)")]
    return [(*racer.communicate(), racer.returncode) for racer in racers]


def test_two_first_uses_at_once_do_not_collide(cli, first_uses):
    assert [(out, status) for out, _, status in first_uses] == [("", 0), ("42\n", 0)], first_uses
    entries = json.loads(cli("ls", "--json", status=0).stdout)
    assert [entry["damaged"] for entry in entries if entry["name"] == "box"] == [False]


def test_the_lab_is_announced_in_one_line_and_only_without_hardware(first_uses):
    assert [err.count(NOTICE) for _, err, _ in first_uses] == [0 if ON_HARDWARE else 1] * 2


@pytest.mark.parametrize("variables", [{"THAW_LAB": "never"}, {"THAW_IN_LAB": "1"}])
def test_the_lab_can_be_ruled_out(cli, first_uses, variables):
    result = cli("run", "--", "true", env=variables, status=0 if ON_HARDWARE else 125)
    assert NOTICE not in result.stderr
    assert ON_HARDWARE or "thaw lab" in result.stderr


def test_a_required_jail_rules_out_the_lab(cli):
    for line in (
        "run --require-jail -- true",
        "create jailed --require-jail",
        "mcp --require-jail",
    ):
        refusal = cli(*line.split(), env={"THAW_LAB": "always"}, status=125).stderr
        assert "--require-jail rules out the lab" in refusal
        assert NOTICE not in refusal


def test_so_does_one_that_a_sandbox_has_kept(cli):
    line = ["create", "jailed", "--require-jail"]
    cli(*(line if ON_HARDWARE else ["lab", "--", cli.path, *line]), status=0)
    for line in ("exec jailed -- true", "eval jailed 1", "reboot jailed"):
        refusal = cli(*line.split(), env={"THAW_LAB": "always"}, status=125).stderr
        assert "the sandbox's --require-jail rules out the lab" in refusal
    cli("rm", "jailed", status=0)


def test_stored_state_needs_no_lab(cli, first_uses):
    for line in ("snapshot box kept", "fork box twin", "reset twin kept", "rm twin kept"):
        assert cli(*line.split(), env={"THAW_LAB": "always"}, status=0).stderr == ""


def test_faults_of_a_stored_machine_are_found_with_no_lab(cli, first_uses, thaw_home):
    unfit = cli("run", "--from", "box", "--cpus", "2", "--", "true", status=125)
    cli("fork", "box", "damaged", status=0)
    # The fork shares its files with the original, so this one is replaced and not changed.
    state = thaw_home / "names/damaged/state"
    beginning = state.read_bytes()[:100]
    state.unlink()
    state.write_bytes(beginning)
    damaged = cli("exec", "damaged", "--", "true", status=125)
    cli("rm", "damaged", status=0)
    assert [result.stderr.count("\n") for result in (unfit, damaged)] == [1, 1]
    assert ("cold boot" in unfit.stderr, "'damaged'" in damaged.stderr) == (True, True)


def test_two_commands_on_one_sandbox_take_turns(cli, first_uses):
    script = "echo holding; read word; echo $word >>log"
    holder = start(cli, "exec", "box", "--", "sh", "-c", script, stdin=subprocess.PIPE)
    assert holder.stdout.readline() == "holding\n"
    assert "box" in cli("exec", "box", "--wait", "0", "--", "true", status=125).stderr

    waiter = start(cli, "exec", "box", "--", "sh", "-c", "echo second >>log; cat log")
    assert "waiting for 'box'" in waiter.stderr.readline()
    holder.communicate("first\n")
    assert waiter.communicate()[0] == "first\nsecond\n"
    assert (holder.returncode, waiter.returncode) == (0, 0)


def test_ctrl_c_reaches_the_command(cli, first_uses):
    script = "trap 'echo caught; exit 7' INT; echo ready; while :; do sleep 1; done"
    running = start(cli, "run", "--", "sh", "-c", script)
    assert running.stdout.readline() == "ready\n"
    running.send_signal(signal.SIGINT)
    assert (running.communicate()[0], running.returncode) == ("caught\n", 7)

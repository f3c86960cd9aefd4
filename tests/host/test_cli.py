"""What the command line does before any VM: help, completion, and refusing bad input."""

import json
import re
import shlex
import subprocess
import sys

import pytest

import thaw
from harness import CHECKOUT, SUPPORT, Cli

OVERVIEW = Cli()("--help", status=0).stdout
COMMANDS = re.findall(r"^  (\S+(?: \S+)?)  ", OVERVIEW.split("\n\n")[2], flags=re.M)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("THAW_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


BAD_INPUT = {
    "": "no command given",
    "frobnicate": "unknown command 'frobnicate'",
    "snapshto": "did you mean 'thaw snapshot'?",
    "EXEC": "did you mean 'thaw exec'?",
    "list": "did you mean 'thaw ls'?",
    "x": "unknown command 'x'; see",
    "x" * 100: "unknown command",
    "--frobnicate": "unknown option '--frobnicate'",
    "'two\nlines'": "unknown command",
    "fs": "needs one of: ls, stat",
    "run": "no command to run",
    "run --": "no command to run",
    "run --bogus -- true": "unknown option --bogus",
    "run --mem 1G -- true": "unknown option --mem",
    "run -z -- true": "unknown option -z",
    "run --cold=yes -- true": "--cold takes no value",
    "run --memory -- true": "--memory needs a value",
    "run --from= -- true": "--from needs a value",
    "run --memory lots -- true": "'lots' is not a size",
    "run --memory 1,5G -- true": "use '.' for decimals",
    "run --memory 63M -- true": "the least is 64M",
    "run --memory 512 -- true": "no unit is bytes",
    "run --memory 65G -- true": "the most is 64G",
    "run --disk 2T -- true": "the most is 1T",
    "run --cpus 0 -- true": "from 1 to 32",
    "run --cpus 33 -- true": "from 1 to 32",
    "run --cpus 4294967297 -- true": "from 1 to 32",
    "run --cpus 1.5 -- true": "whole number",
    "run --timeout -1 -- true": "is not a time",
    "run --env =x -- true": "is not NAME=VALUE",
    "run --env SURELY_NOT_SET -- true": "is not set here",
    "run --kernel missing -- true": "cannot read missing",
    "run --kernel /etc/passwd -- true": "is not a kernel",
    "run --kernel . -- true": "is a directory",
    "run --extra-disk missing:ro -- true": "cannot read missing:",
    "run --from missing -- true": "missing",
    "run --from ../up -- true": "name",
    "create": "too few arguments",
    "create a b": "unexpected argument 'b'",
    "create a/b": "name",
    "create python": "is taken",
    f"create {'n' * 64}": "name",
    "create box --own-agent": "needs --kernel",
    "create box --label owner": "is not KEY=TEXT",
    "exec missing -- true": "missing",
    "exec -- true": "too few arguments",
    "exec box --cpus 2 -- true": "--cpus is an option of 'run', not of 'exec'",
    "eval missing 1": "missing",
    "cp a b": "exactly one side",
    "cp a:x b:y": "exactly one side",
    "cp missing box:/": "cannot read missing",
    "cp box:/x missing/x": "cannot write missing/x",
    "kill box one": "'one' is not a pid",
    "kill box 5 --signal LOUD": "'LOUD' is not a signal",
    "fs write box x --mode 999": "octal",
    "snapshot missing new": "missing",
    "fork missing a a": "given twice",
    "reset missing": "missing",
    "reboot missing": "missing",
    "reboot python": "is an image",
    "export missing file": "missing",
    "import missing new": "missing",
    "send missing": "missing",
    "send python --except missing": "cannot read missing",
    "layers missing": "missing",
    "receive a/b": "name",
    "can-restore missing": "cannot read missing",
    "can-restore": "empty",
    "verify missing": "missing",
    "rm missing": "missing",
    "rename missing new": "missing",
    "rename python new": "keeps its name",
    "inspect missing": "missing",
    "shell missing": "missing",
    "logs box one": "'one' is not a pid",
    "mcp box --cpus 2": "has its machine already",
}


@pytest.mark.parametrize("line", BAD_INPUT)
def test_bad_input_is_one_line_before_any_lab(cli, home, line):
    result = cli(*shlex.split(line), env={"THAW_LAB": "always"}, status=125)
    assert re.fullmatch(r"thaw: [^\n]+\n", result.stderr), result.stderr
    assert BAD_INPUT[line] in result.stderr
    assert result.stdout == ""
    assert list(home.parent.iterdir()) == []


def test_thaw_lab_takes_only_its_two_values(cli):
    result = cli("run", "--", "true", env={"THAW_LAB": "yes"}, status=125)
    assert result.stderr == "thaw: THAW_LAB is 'yes', but must be never, always or unset\n"


def test_a_failure_under_json_is_json_too(cli):
    result = cli("run", "--json", "--from", "missing", "--", "true", status=125)
    assert json.loads(result.stdout)["error"]["code"] == "not_found"


def test_an_empty_store_lists_no_sandbox_and_is_not_made(cli, home):
    entries = json.loads(cli("ls", "--json", status=0).stdout)
    assert {entry["name"] for entry in entries} <= {"python"}
    cli("rm", "--force", "missing", status=0)
    assert not home.exists()


def test_a_full_stdout_is_a_failure(cli):
    with open("/dev/full", "w") as full:
        assert "No space left" in cli("--help", stdout=full, status=125).stderr


def test_version(cli):
    assert cli("--version", status=0).stdout == f"thaw {thaw.version()}\n"


def test_doctor_agrees_with_the_library(cli):
    result = cli("doctor", "--json")
    report, host = json.loads(result.stdout), thaw.host_info()
    assert report["kvm"] == host.kvm.name.lower()
    assert report["jail"] == {
        name.lower(): layer in host.jail
        for name, layer in thaw.Jail.__members__.items()
        if name != "ALL"
    }
    assert report["support"]["path"] == str(SUPPORT)
    runs_linux = host.kvm == thaw.Kvm.HARDWARE and host.kvm_accessible
    assert (report["ok"], result.returncode) == (runs_linux, 0 if runs_linux else 1)


def test_doctor_names_what_is_missing(cli, tmp_path):
    for present in set(SUPPORT.iterdir()) - {SUPPORT / "kernel"}:
        (tmp_path / present.name).symlink_to(present)
    variables = {"THAW_SUPPORT_DIR": tmp_path, "THAW_LAB": None}
    assert f"{tmp_path}/kernel is missing" in cli("doctor", env=variables, status=1).stdout
    report = cli("doctor", "--json", env={"THAW_SUPPORT_DIR": "/missing"}, status=1).stdout
    assert "thaw-vmm" in json.loads(report)["support"]["missing"]


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_with_an_example(cli, command):
    text = cli(*command.split(), "--help", status=0).stdout
    assert text == cli("help", *command.split(), status=0).stdout
    assert text.lower().startswith(f"usage: thaw {command}")
    assert f"thaw {command}" in text.partition("Examples:")[2]
    assert max(map(len, text.splitlines())) <= 100


def test_the_man_page_says_what_the_help_does(cli, tmp_path):
    script = CHECKOUT / "scripts/make_manual.py"
    subprocess.run([sys.executable, script, cli.path, tmp_path / "thaw.1"], check=True)
    current = (CHECKOUT / "tools/cli/thaw.1").read_text() == (tmp_path / "thaw.1").read_text()
    assert current, "the help has changed: run 'make manual'"


def test_the_docs_name_every_command_and_option(cli):
    guide = (CHECKOUT / "docs/cli.md").read_text()
    assert [command for command in COMMANDS if f"thaw {command}" not in guide] == []
    # A command whose row leads to a page of its own has its options there.
    described = [name for name in COMMANDS if not re.search(rf"`thaw {name}\b.*; see \[", guide)]
    helps = "".join(cli(*command.split(), "--help").stdout for command in described)
    options = set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", helps, flags=re.M))
    assert "--memory" in options
    assert options - set(re.findall(r"--[\w-]+", guide)) == set()


def complete(cli, line):
    script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _thaw; printf '%s\\n' "${COMPREPLY[@]}" """
    command = ["bash", "-c", script, CHECKOUT / "tools/cli/thaw.bash", cli.path, *line.split(" ")]
    return subprocess.run(command, text=True, capture_output=True, check=True).stdout.split()


def test_completion_offers_every_command(cli):
    assert set(complete(cli, "")) >= {command.split()[0] for command in COMMANDS}


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("sna", ["snapshot"]),
        ("fs m", ["mkdir", "mv"]),
        ("run --mem", ["--memory"]),
        ("fs rm box --rec", ["--recursive"]),
        ("lab --forw", ["--forward"]),
        ("run --kernel vm", ["vmlinux"]),
        ("run --cpus ", []),
        ("run -- vm", []),
        ("export --wait 5s box vm", ["vmlinux"]),
        ("import vm", ["vmlinux"]),
    ],
)
def test_completion(cli, home, line, offered):
    (home.parent / "vmlinux").touch()
    assert complete(cli, line) == offered

"""thaw-runtime's command line and its checks of config.json. None of this starts a guest."""

import json
import os
import signal

import pytest

from runtime_kit import NAMESPACES, as_engine, bind, configuration


@pytest.fixture
def runtime(tmp_path):
    with as_engine(tmp_path) as runtime:
        yield runtime


def changed(path, value):
    config = configuration()
    *parents, key = path.split("/")
    holder = config
    for parent in parents:
        holder = holder.setdefault(parent, {})
    holder[key] = value
    return config


def namespaces(*more, without=None):
    return [{"type": kind} for kind in NAMESPACES if kind != without] + list(more)


def refusal(runtime, config, *options):
    result = runtime("create", "--bundle", runtime.bundle(config), *options, "box", status=1)
    (line,) = result.stderr.splitlines()
    assert (result.stdout, runtime.names()) == ("", [])
    return line


BAD_FILES = {
    "empty": (b"", "it is not JSON"),
    "cut off": (b'{"ociVersion": ', "it is not JSON"),
    "an array": (b"[]", "it must hold a JSON object"),
    "UTF-16": ("{}".encode("utf-16"), "it is not JSON"),
    "deep": (b"[" * 100_000, "it is not JSON"),
    "huge": (b" " * (5 << 20), "larger than 4 MiB"),
    "no version": (b"{}", "ociVersion is missing"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_gets_one_line(runtime, name):
    content, words = BAD_FILES[name]
    line = refusal(runtime, content)
    assert "config.json: " in line
    assert words in line


def seccomp(**rule):
    return {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["read"], **rule}]}


BAD_SETTINGS = [
    ("ociVersion", "2.0.0", "ociVersion 2.0.0: not supported"),
    ("root", None, "root is missing"),
    ("root/path", "missing", "root.path: cannot open missing"),
    ("process", [], "process must be an object"),
    ("process/args", [], "process.args must name a program"),
    ("process/args", "true", "process.args must be an array"),
    ("process/args", ["a", None], "process.args[1] must be a string"),
    ("process/args", ["a\0b"], "process.args[0] must be a string with no NUL"),
    ("process/env", ["PATH"], "process.env[0] must be NAME=value"),
    ("process/cwd", "here", "process.cwd must be an absolute path"),
    ("process/user/uid", -1, "process.user.uid must be a whole number"),
    ("process/user/gid", 1 << 32, "process.user.gid must be a whole number"),
    ("process/terminal", True, "process.terminal and --console-socket go together"),
    ("process/oomScoreAdj", 1001, "process.oomScoreAdj must be from"),
    ("process/rlimits", [{"type": "RLIMIT_X"}], "'RLIMIT_X' is unknown"),
    ("process/rlimits", [{"type": "RLIMIT_AS", "soft": 1 << 64}], "rlimits[0].soft must be"),
    ("process/capabilities/ambient", ["CAP\nX"], "process.capabilities: 'CAP"),
    ("process/apparmorProfile", "mine", "process.apparmorProfile mine: not supported"),
    ("process/selinuxLabel", "label", "process.selinuxLabel: not supported"),
    ("process/scheduler/policy", "SCHED_FIFO", "process.scheduler: not supported"),
    ("mounts", [{}], "mounts[0].destination is missing"),
    ("mounts", [bind("/missing", "/a")], "the mount at /a: cannot share /missing"),
    ("mounts", [bind("/dev/null", "/a")], "only folders and regular files"),
    ("mounts", [bind("/usr", "//")], "a path below the root"),
    ("mounts", [bind("/usr", "/a", "rshared")], "the option rshared: not supported"),
    ("mounts", [bind("/usr", "/a", "idmap")], "'idmap': not supported"),
    ("mounts", [{"destination": "/a", "type": "nfs"}], "the type 'nfs': not supported"),
    ("mounts", [bind("/usr", "/a")] * 1025, "at most 1024 mounts"),
    ("hooks/prestart", [{"path": "relative"}], "hooks.prestart[0].path must be an absolute path"),
    ("hooks/startContainer", [{"path": "/a"}], "hooks.startContainer: not supported"),
    ("linux/namespaces", namespaces(without="pid"), "the host's pid namespace: not supported"),
    ("linux/namespaces", namespaces({"type": "user"}), "a user namespace: not supported"),
    ("linux/namespaces", namespaces({"type": "pid"}), "'pid' is listed twice"),
    ("linux/namespaces", namespaces({"type": "ipc", "path": "/a"}, without="ipc"), "another's ipc"),
    ("linux/devices", [{"path": "/dev/sda", "type": "b", "major": 8}], "linux.devices: /dev/sda"),
    ("linux/sysctl", {"a/../../b": "1"}, "is no name of a sysctl"),
    ("linux/cgroupsPath", "/a/..", "linux.cgroupsPath must be a path with no '..'"),
    ("linux/rootfsPropagation", "shared", "linux.rootfsPropagation shared: not supported"),
    ("linux/uidMappings", [{"size": 1}], "linux.uidMappings: not supported"),
    ("linux/resources/memory/limit", 1 << 40, "56 GiB at most"),
    ("linux/resources/memory/limit", "1G", "memory.limit must be a whole number"),
    ("linux/resources/blockIO/weight", 10, "linux.resources.blockIO: not supported"),
    ("linux/resources/unified", {"../a": "1"}, "linux.resources.unified.../a: not supported"),
    ("linux/seccomp", seccomp(action="SCMP_ACT_NOTIFY"), "SCMP_ACT_NOTIFY: not supported"),
    ("linux/seccomp", seccomp(action="SCMP_ACT_LOG", args=[{"op": "?"}]), "with a known op"),
    ("annotations", {"Thaw.Allow": "a.b"}, "the annotation Thaw.Allow: not supported"),
    ("annotations", {"thaw.allow": "a b"}, "thaw.allow: "),
    ("annotations", {"thaw.allow": ""}, "thaw.allow: it holds no rule"),
    ("annotations", {"thaw.audit": "../log"}, "thaw.audit is a name"),
    ("annotations", {"thaw.allow": "a.b", "thaw.secrets": "PATH@c.d"}, "must list c.d too"),
    ("annotations", {"thaw.allow": "a.b", "thaw.secrets": "THAW_HOME@a.b"}, "has no value"),
]


@pytest.mark.parametrize(
    ("path", "value", "words"), BAD_SETTINGS, ids=[case[2] for case in BAD_SETTINGS]
)
def test_a_bad_setting_is_named(runtime, path, value, words):
    assert words in refusal(runtime, changed(path, value))


def variants(value):
    """Copies of `value`, each with one of its parts replaced by something of another type."""
    yield from (None, -1.5, "", [[]], {"a": 1 << 70})
    items = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list)
        else ()
    )
    for key, item in items:
        for variant in variants(item):
            copy = value.copy()
            copy[key] = variant
            yield copy


def test_no_value_of_another_type_crashes_it(runtime):
    config = changed("linux/seccomp", seccomp(action="SCMP_ACT_LOG", args=[{"op": "SCMP_CMP_EQ"}]))
    config["linux"] |= {
        "sysctl": {"a": "b"},
        "resources": {"cpu": {"cpus": "0"}, "unified": {"pids.max": "1"}},
    }
    config["annotations"] = {"thaw.allow": "a.b"}
    config["process"] |= {
        "capabilities": {"ambient": ["CAP_KILL"]},
        "rlimits": [{"type": "RLIMIT_AS"}],
    }
    bundle = runtime.bundle(config)
    for variant in variants(config):
        (bundle / "config.json").write_text(json.dumps(variant))
        # The id is checked last, and so stops one that happens to be good.
        assert len(runtime("create", "--bundle", bundle, "a/b", status=1).stderr.splitlines()) == 1


def test_a_file_with_a_bom_crlf_and_empty_settings_is_good(runtime):
    config = changed("linux/resources", {"blockIO": {"weight": 0}, "memory": {"kernel": None}})
    config["process"]["rlimits"] = [{"type": "RLIMIT_AS", "soft": 0, "hard": (1 << 64) - 1}]
    text = "\ufeff" + json.dumps(config, indent=1).replace("\n", "\r\n")
    result = runtime("create", "--bundle", runtime.bundle(text.encode()), "..", status=1)
    assert "a container's id has" in result.stderr


def test_errors_have_the_words_and_the_log_that_engines_read(runtime, tmp_path):
    log = tmp_path / "log.json"
    runtime(
        f"--log={log}", "--log-format", "json", "--rootless=false", "kill", "box", "9", status=1
    )
    record = json.loads(log.read_text())
    assert (record["level"], record["msg"]) == ("error", "container box does not exist")
    runtime("delete", "--force", "box")
    assert "'checkpoint' is not supported" in runtime("checkpoint", "box", status=1).stderr
    assert "--preserve-fds" in refusal(runtime, configuration(), "--preserve-fds", "1")
    assert "see 'thaw-runtime ps --help'" in runtime("ps", "--no", status=1).stderr


def test_it_describes_itself(runtime):
    assert runtime("--version").stdout.startswith("thaw-runtime version ")
    assert "--console-socket" in runtime("create", "--help").stdout
    features = json.loads(runtime("features").stdout)
    assert "user" not in features["linux"]["namespaces"]
    assert "rbind" in features["mountOptions"]


def pod_sandbox():
    return changed("annotations", {"io.kubernetes.cri.container-type": "sandbox"})


@pytest.mark.root
def test_a_pods_sandbox_holds_its_namespaces_with_no_guest(runtime):
    pod = runtime.create(pod_sandbox())
    for kind in ("net", "ipc", "uts"):
        assert os.readlink(f"/proc/{pod.pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")
    assert "already exists" in runtime("create", "-b", pod.bundle, pod.name, status=1).stderr
    pod("start")
    assert "is running" in pod("start", status=1).stderr
    assert "is running" in pod("delete", status=1).stderr
    pod("kill", "--all", "SIGKILL")
    assert (pod.status(), pod.wait()) == ("stopped", -signal.SIGKILL)


@pytest.mark.root
@pytest.mark.parametrize(
    ("script", "words"), [("echo why; exit 3", "status 3: why"), ("sleep 999", "its timeout")]
)
def test_a_hook_that_fails_undoes_the_creation(runtime, tmp_path, script, words):
    config = pod_sandbox()
    config["hooks"] = {
        "createRuntime": [
            {
                "path": "/bin/sh",
                "args": ["sh", "-c", script],
                "timeout": 1 if "sleep" in script else 0,
            }
        ],
        "poststop": [{"path": "/usr/bin/touch", "args": ["touch", str(tmp_path / "stopped")]}],
    }
    assert words in refusal(runtime, config)
    assert (tmp_path / "stopped").exists()

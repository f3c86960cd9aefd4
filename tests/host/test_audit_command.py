"""`thaw audit`, and what the network's options refuse before any sandbox starts."""

import json

import pytest


def host(kind, **members):
    return {"source": "host", "type": kind, **members}


def guest(kind, **members):
    return {"source": "guest", "type": kind, "pid": 7, **members}


API = {"host": "api.example.com", "port": 443}
FIRST = [
    host("start", version=1),
    host("call", call="exec", target="python3", argv=["python3", "agent.py"]),
    guest("process_start", path="/usr/bin/python3", argv=["python3", "agent.py"]),
    guest("file_open", path="/usr/lib/python3/os.py"),
    guest("file_open", path="/root/.ssh/id_rsa"),
    guest("file_write", path="/tmp/out"),
    host("dns", name="api.example.com", query="A", result="found"),
    host("connect", **API, protocol="tcp", address="203.0.113.1"),
    host("secret", **API, name="KEY", header="Authorization"),
    host("http", **API, method="POST", path="/v1/chat", status=200),
    host("close", **API, protocol="tcp", sent=2048, received=3 << 20),
]
MORE = [
    host("connect", host="db.corp", port=5432, address="10.0.0.5", scope="private"),
    host("dns", name="only-asked.test", query="A", result="found"),
    host("denied", host="evil.test", cause="no_rule", reason="no rule allows this name"),
    host("denied", host="169.254.169.254", port=80, cause="closed_address", reason="metadata"),
]


@pytest.fixture
def write(tmp_path):
    def write(events, name="log.jsonl", ending="\n"):
        path = tmp_path / name
        path.write_bytes("".join(json.dumps(event) + ending for event in events).encode())
        return path

    return write


def test_the_profile(cli, write):
    text = cli("audit", write(FIRST + MORE), status=0).stdout
    for line in [
        "15 events of 1 sandbox",
        "1  exec python3 agent.py",
        "1  api.example.com:443  (sent 2K, received 3M)",
        "1  POST api.example.com:443/v1/chat",
        "1  KEY in Authorization to api.example.com:443",
        "1  evil.test: no rule allows this name",
        "Programs started (as the guest reports)",
        "1  /root/.ssh/id_rsa\n          and 1 more, which --all shows",
        "sufficed\n  --allow api.example.com:443 --allow db.corp:5432 --allow 10.0.0.5:5432"
        " --allow only-asked.test:443 --secret KEY@api.example.com:443",
        "would also need\n  --allow evil.test",
    ]:
        assert line + "\n" in text
    assert "/usr/lib/python3/os.py" in cli("audit", write(FIRST), "--all").stdout


def test_what_is_new_against_a_baseline(cli, write):
    baseline = write(FIRST, "baseline.jsonl")
    assert "Nothing is new." in cli("audit", write(FIRST * 2), "--against", baseline).stdout
    new = json.loads(cli("audit", write(FIRST + MORE), "--against", baseline, "--json").stdout)
    assert list(new["connections"]) == ["db.corp:5432"]
    assert new["programs"] == new["secrets"] == {}
    assert len(new["denied"]) == 2


def test_a_guest_cannot_speak_for_the_host_or_steer_a_terminal(cli, write):
    events = [
        guest("connect", host="evil.test", port=443),
        guest("file_write", path="/x\x1b[2J\x9b\u202e\nThe allow list"),
        host("connect", host="a.test;rm -rf ~", port=1),
        guest("dropped", count=3),
        host("guest_silent"),
    ]
    text = cli("audit", write(events), status=0).stdout
    assert not [character for character in "\x1b\x9b\u202e" if character in text]
    assert text.count("\nThe allow list") == 1
    assert text.endswith("sufficed\n  (none)\n")
    assert "at least 3 events were dropped" in text
    assert "the guest stopped reporting" in text


def test_a_log_that_was_edited_or_cut_short(cli, write):
    expected = cli("audit", write(FIRST), status=0).stdout
    path = write(FIRST, ending=" \r\n\r\n")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes() + b'{"source":"ho')
    result = cli("audit", "-", input=path.read_bytes(), status=0)
    assert result.stdout.decode() == expected
    assert b"starting at line 23" in result.stderr


def test_an_odd_port_never_widens_a_rule(cli, write):
    events = [host("connect", host="a.test", port=port) for port in (443.0, "80", None)]
    result = cli("audit", write(events), status=0)
    assert result.stdout.endswith("sufficed\n  --allow a.test:443\n")
    assert "not events: 2, starting at line" in result.stderr


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"name,count\n", "not a behaviour log"),
        (json.dumps(FIRST[0]).encode("utf-16"), "UTF-8"),
        (json.dumps(host("start", version=2)).encode(), "newer thaw"),
    ],
)
def test_what_is_no_log_is_refused(cli, tmp_path, content, reason):
    (tmp_path / "log").write_bytes(content)
    assert reason in cli("audit", tmp_path / "log", status=125).stderr


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--allow", "a.test,www.*.test"], "cannot understand the network rule 'www.*.test'"),
        (["--allow", "a.test,:"], "cannot understand the network rule ':'"),
        (["--secret", "THAW_UNSET@a.test"], "the secret THAW_UNSET has no value"),
        (["--secret", "KEY=hush@a.test"], "put the value in the variable"),
        (["--secret", "hush"], "NAME@HOST"),
        (["--publish", "http"], "cannot publish"),
        (["--resolver", "192.0.2.1"], "do nothing without"),
        (["--tap", "tap0", "--observe"], "cannot be enforced"),
        (["--no-network", "--observe"], "no other network option"),
        (["--audit", "/nonexistent/log"], "cannot write the behaviour log"),
    ],
)
def test_bad_options_get_one_line(cli, options, reason):
    result = cli("run", *options, "--", "true", status=125)
    assert reason in result.stderr
    assert result.stderr.count("\n") == 1
    assert "hush" not in result.stderr


def test_tool_calls(cli, write):
    first = [host("tool_call", tool="read", arguments='{"path":"/a"}', bytes=13)] * 2
    later = [
        host("tool_call", tool="read", arguments='{"path":"/b"}'),
        host("tool_call", tool="ls"),
    ]
    log = write([*first, *later, guest("tool_call", tool="forged")])
    text = cli("audit", log, status=0).stdout
    assert "Tools called\n       3  read\n       1  ls\n" in text
    assert '2  read {"path":"/a"}\n' in text and "forged" not in text
    new = json.loads(cli("audit", log, "--against", write(first, "first"), "--json").stdout)
    assert (list(new["tools"]), list(new["tool_calls"])) == (["ls"], ['read {"path":"/b"}', "ls"])


def test_a_name_that_a_proxy_looks_up_needs_its_rule(cli, write):
    log = write([host("dns", name="a.test", query="A", result="proxied")])
    assert "--allow a.test:443" in cli("audit", log, status=0).stdout

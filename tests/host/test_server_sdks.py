"""E2B's unmodified SDKs against `thaw serve`."""

import asyncio
import base64
import datetime
import io
import os
import re
import subprocess
import sys
import threading

import pytest

from e2b_server import SDKS, Server
from harness import CHECKOUT, eventually

# isort: split
from e2b_code_interpreter import AsyncSandbox, Sandbox

import e2b

EVERY_BYTE = bytes(range(256))
JAVASCRIPT = CHECKOUT / "tests/e2b/sdks.cjs"


@pytest.fixture(scope="module")
def server():
    with Server() as server:
        yield server


@pytest.fixture(scope="module")
def box(server):
    with Sandbox.create(timeout=3600, envs={"FROM_CREATE": "größe"}) as box:
        yield box


def ids(paginator):
    found = []
    while paginator.has_next:
        found += [info.sandbox_id for info in paginator.next_items()]
    return found


def test_commands_run_as_e2b_runs_them(box):
    result = box.commands.run("whoami; pwd; echo $FROM_CREATE $OWN >&2", envs={"OWN": "a=b"})
    assert (result.stdout, result.stderr) == ("user\n/home/user\n", "größe a=b\n")
    assert box.commands.run("whoami; pwd", user="root").stdout == "root\n/root\n"
    with pytest.raises(e2b.CommandExitException) as failure:
        box.commands.run("pwd; exit 3", cwd="/tmp")
    assert (failure.value.exit_code, failure.value.stdout) == (3, "/tmp\n")
    with pytest.raises(e2b.InvalidArgumentException, match="/missing"):
        box.commands.run("true", cwd="/missing")


@pytest.mark.parametrize("timeout", [1, 0.001], ids=["running", "starting"])
def test_a_timeout_kills_the_command(box, timeout):
    with pytest.raises(e2b.TimeoutException):
        box.commands.run("sleep 1000", timeout=timeout)
    eventually(lambda: box.commands.list() == [])


def test_background_commands_outlive_their_stream(box):
    handle = box.commands.run("cat", background=True, stdin=True, timeout=0)
    handle.disconnect()
    [listed] = box.commands.list()
    assert (listed.pid, listed.cmd, listed.args[-1]) == (handle.pid, "/bin/bash", "cat")
    first, second = box.commands.connect(handle.pid), box.commands.connect(handle.pid)
    box.commands.send_stdin(handle.pid, "€".encode()[:1])
    box.commands.stream_input(handle.pid, ["€".encode()[1:], "x" * 200_000])
    box.commands.close_stdin(handle.pid)
    assert first.wait().stdout == second.wait().stdout == "€" + "x" * 200_000

    handle = box.commands.run("sleep 1000", background=True)
    with pytest.raises(e2b.InvalidArgumentException, match="without stdin"):
        handle.send_stdin("x")
    assert handle.kill()
    with pytest.raises(e2b.CommandExitException, match="-1"):
        handle.wait()
    assert not handle.kill()
    with pytest.raises(e2b.NotFoundException):
        box.commands.connect(999_999)


def test_a_terminal_resizes_and_passes_any_byte(box):
    terminal = box.pty.create(e2b.PtySize(rows=24, cols=80))
    box.pty.resize(terminal.pid, e2b.PtySize(rows=31, cols=101))
    box.pty.send_stdin(terminal.pid, b"stty size; printf '\\377\\0\\376'; exit\n")
    output = []
    assert terminal.wait(on_pty=output.append).exit_code == 0
    assert b"31 101" in b"".join(output)
    assert b"\xff\0\xfe" in b"".join(output)


@pytest.mark.parametrize("how", [{}, {"use_octet_stream": True}, {"gzip": True}], ids=str)
def test_files_keep_every_byte(box, how):
    for content in (b"", EVERY_BYTE * 1024 + os.urandom(70_001), b"\r\n--\r\n"):
        written = box.files.write("deep/er/ü +%.bin", content, **how)
        assert (written.name, written.path) == ("ü +%.bin", "/home/user/deep/er/ü +%.bin")
        assert box.files.read("~/deep/er/ü +%.bin", format="bytes") == content


def test_many_files_in_one_upload(box):
    contents = {"many/a": "1", "many/empty": "", "many/ü b": "2" * 100_000, "many/last": ""}
    box.files.write_files([{"path": path, "data": data} for path, data in contents.items()])
    assert {path: box.files.read(path) for path in contents} == contents
    box.files.write("many/streamed", io.BytesIO(EVERY_BYTE))
    assert b"".join(box.files.read("many/streamed", format="stream")) == EVERY_BYTE


def test_names_in_one_upload_are_kept(box):
    names = ["back\\slash", "two\\\\", 'q"uote', "new\nline\t", "100%25 %41%0a"]
    written = box.files.write_files([{"path": f"odd/{name}", "data": "x"} for name in names])
    assert [info.name for info in written] == names
    assert [entry.name for entry in box.files.list("odd")] == sorted(names)


def test_a_nul_cuts_no_path_short(server, box):
    box.files.write("keep", "original")
    cut = {"path": "keep\0.bak", "data": "overwritten"}
    for files in ([cut], [cut, cut]):
        with pytest.raises(e2b.InvalidArgumentException, match="NUL"):
            box.files.write_files(files)
    assert server.call("DELETE", f"/sandboxes/{box.sandbox_id}%00x")[0] == 400
    assert box.files.read("keep") == "original"


def test_paths_are_cleaned(box):
    assert box.files.write("/../tmp/./n1/../n2//f", "x").path == "/tmp/n2/f"
    assert not box.files.exists("/tmp/n1")
    assert box.files.get_info("~/../user/./").path == "/home/user"
    with pytest.raises(e2b.InvalidArgumentException, match="end with '/'"):
        box.files.write("/tmp/n3/", "x")
    with pytest.raises(e2b.InvalidArgumentException, match="another file system"):
        box.files.rename("/tmp/n2/f", "/dev/shm/f")


def test_links_are_described_and_removed_themselves(box):
    script = (
        "import os; os.makedirs('links/real/data'); os.system('chown -R user links')\n"
        "for link, target in zip('abcd', ['real', '/etc/passwd', 'none', 'd']):\n"
        "    os.symlink(target, f'links/{link}')"
    )
    assert box.run_code(script).error is None
    links = box.files.list("links", depth=2)[:4]
    assert {entry.type for entry in links} == {e2b.FileType.SYMLINK}
    targets = [entry.symlink_target_type for entry in links]
    assert targets == [e2b.FileType.DIR, e2b.FileType.FILE, None, None]
    box.files.remove("links/a/")
    assert (box.files.exists("links/a"), box.files.exists("links/real/data")) == (False, True)


def test_the_file_system(box):
    assert box.files.make_dir("tree/a/b")
    assert not box.files.make_dir("tree/a/b")
    box.files.write("tree/file", "12345")
    moved = box.files.rename("tree/file", "tree/a/file")
    assert (moved.size, moved.owner, moved.mode) == (5, "user", 0o644)
    assert (moved.type, moved.permissions) == (e2b.FileType.FILE, "-rw-r--r--")
    box.commands.run("ln -s a tree/link")
    assert box.files.get_info("tree/link").symlink_target == "a"
    assert [entry.name for entry in box.files.list("tree")] == ["a", "link"]
    assert [entry.name for entry in box.files.list("tree", depth=2)] == ["a", "b", "file", "link"]
    box.files.remove("tree")
    assert not box.files.exists("tree")
    with pytest.raises(e2b.FileNotFoundException):
        box.files.read("tree/a/file")
    with pytest.raises(e2b.SandboxException, match="Is a directory"):
        box.files.write("/etc", "x" * 1_000_000)
    with pytest.raises(e2b.InvalidArgumentException, match="not a directory"):
        box.files.make_dir("/etc/passwd")
    box.files.write_files([{"path": f"order/{name}", "data": ""} for name in ("a.txt", "a/b")])
    assert [entry.name for entry in box.files.list("order", depth=2)] == ["a", "b", "a.txt"]


def test_file_calls_have_root_s_rights_and_give_to_the_user(box):
    box.run_code("import os; os.mkdir('closed', 0o700); open('closed/cell.csv', 'w').write('old')")
    assert box.files.read("closed/cell.csv") == "old"
    box.files.write("closed/cell.csv", "new")
    box.files.write("/data/in/a.csv", "x")
    box.files.write("/data/root.csv", "x", user="root")
    paths = ["closed", "closed/cell.csv", "/data", "/data/in/a.csv", "/data/root.csv"]
    owners = [box.files.get_info(path).owner for path in paths]
    assert owners == ["root", "user", "user", "user", "root"]
    box.files.remove("closed")
    assert not box.files.exists("closed")


def test_a_file_keeps_metadata_until_it_is_written_again(box):
    assert box.files.write("meta/a", "x", metadata={"Who": "a=b"}).metadata == {"who": "a=b"}
    assert box.files.rename("meta/a", "meta/b").metadata == {"who": "a=b"}
    assert [entry.metadata for entry in box.files.list("meta")] == [{"who": "a=b"}]
    box.files.write("meta/b", "y")
    assert box.files.get_info("meta/b").metadata is None


def test_a_path_outlasts_the_login_shell(box):
    path = {"PATH": "/opt/a b:/usr/bin:/opt/c"}
    found = box.commands.run("echo $PATH; echo ${!THAW*}$LINENO", envs=path).stdout.splitlines()
    assert (found[0].startswith("/opt/a b:/opt/c:/usr/local/bin:/usr/bin"), found[1]) == (True, "1")
    terminal, output = box.pty.create(e2b.PtySize(rows=24, cols=200), envs=path), []
    box.pty.send_stdin(terminal.pid, b"echo $PATH; exit\n")
    terminal.wait(on_pty=output.append)
    assert b"/opt/a b:/opt/c:" in b"".join(output)


def test_what_a_command_installs_is_there_for_a_cell(box):
    folder = "$(echo /usr/local/lib/python3*/dist-packages)"
    box.commands.run(f"echo 'N = 42' >{folder}/installed.py; touch /usr/local/bin/tool")
    assert box.run_code("import installed; installed.N").text == "42"


def test_git(box):
    box.git.init("repository", initial_branch="main")
    box.files.write("repository/a", "x")
    assert box.git.status("repository").has_untracked
    box.git.add("repository")
    box.git.commit("repository", "first", author_name="a", author_email="a@example.com")
    assert box.git.status("repository").is_clean


def test_metrics(box):
    [*_, sample] = box.get_metrics()
    assert (sample.cpu_count, 0 <= sample.cpu_used_pct <= 100) == (1, True)
    assert 0 < sample.mem_used < sample.mem_total <= 512 << 20
    assert 0 < sample.disk_used < sample.disk_total <= 4 << 30
    assert box.get_metrics(end=sample.timestamp - datetime.timedelta(days=1)) == []


def test_a_watcher_is_asked_for_changes(box):
    box.files.make_dir("watched/inner")
    watcher = box.files.watch_dir("watched", recursive=True, include_entry=True)
    box.files.write("watched/inner/new", "x")
    first = eventually(watcher.get_new_events)[0]
    assert (first.name, first.type) == ("inner/new", e2b.FilesystemEventType.CREATE)
    assert first.entry.path == "/home/user/watched/inner/new"
    watcher.stop()
    with pytest.raises(e2b.FileNotFoundException):
        box.files.watch_dir("missing")


def test_signed_urls_grant_one_thing(server, box):
    def call(method, url, body=None):
        return server.call(method, url.removeprefix(server.url), body, headers={})

    assert call("POST", box.upload_url("signed"), EVERY_BYTE)[0] == 200
    url = box.download_url("signed", use_signature_expiration=3600)
    assert call("GET", url) == (200, EVERY_BYTE)
    assert call("POST", url, b"x")[0] == 401
    assert call("GET", url.replace("signed", "other"))[0] == 401
    assert call("GET", box.download_url("signed", use_signature_expiration=-3600))[0] == 401


def test_run_code_keeps_its_variables(box):
    lines = []
    first = box.run_code("import os; x = 6; print(os.getcwd())", on_stdout=lines.append)
    assert "".join(message.line for message in lines) == "/home/user\n"
    second = box.run_code("x * 7, os.environ['FROM_CREATE'], os.environ['A']", envs={"A": "b"})
    assert second.text == "(42, 'größe', 'b')"
    assert second.execution_count == first.execution_count + 1
    error = box.run_code("1 / 0").error
    assert (error.name, error.value) == ("ZeroDivisionError", "division by zero")
    assert "1 / 0" in error.traceback
    with pytest.raises(e2b.TimeoutException):
        box.run_code("while True: pass", timeout=1)
    assert box.run_code("x").text == "6"
    with pytest.raises(e2b.SandboxException, match="only Python"):
        box.run_code("1", language="r")


def test_a_character_split_across_writes_stays_whole(box):
    code = """
import os, time
for byte in "€😀".encode() + b"\\xff\\0\\xe2":
    os.write(1, bytes([byte]))
    time.sleep(0.02)
"""
    assert "".join(box.run_code(code).logs.stdout) == "€😀\ufffd\0\ufffd"


def test_figures_and_rich_results(box):
    code = """
import matplotlib.pyplot as plt
plt.figure(figsize=(1, 1)).text(0, 0, "")
plt.show()
class Rich:
    def _repr_html_(self): return "<b>é</b>"
    def _repr_json_(self): return {"a": [1]}
Rich()
"""
    figure, rich = box.run_code(code, timeout=300).results
    assert base64.b64decode(figure.png).startswith(b"\x89PNG")
    assert not figure.is_main_result
    assert (rich.html, rich.json, rich.is_main_result) == ("<b>é</b>", {"a": [1]}, True)


def test_a_failed_cell_takes_its_figure_along(box):
    code = "import matplotlib.pyplot as plt; plt.figure(figsize=(1, 1)).text(0, 0, ''); 1 / 0"
    failed = box.run_code(code, timeout=300)
    assert (failed.error.name, len(failed.results)) == ("ZeroDivisionError", 1)
    assert box.run_code("plt.get_fignums()").text == "[]"


def test_json_results_keep_large_integers(box):
    code = "class Big:\n  def _repr_json_(self): return {'n': [2**64, -(10**30), 1]}\nBig()"
    assert box.run_code(code).results[0].json == {"n": [2**64, -(10**30), 1]}


def test_contexts_are_apart(box):
    context = box.create_code_context(cwd="/tmp")
    assert context.id in [listed.id for listed in box.list_code_contexts()]
    assert box.run_code("import os; y = os.getcwd(); y", context=context).text == "/tmp"
    assert box.run_code("y").error.name == "NameError"
    box.restart_code_context(context)
    assert box.run_code("y", context=context).error.name == "NameError"
    assert (
        box.run_code("import os; os._exit(1)", context=context).error.name == "InterpreterCrashed"
    )
    box.remove_code_context(context)
    with pytest.raises(e2b.NotFoundException):
        box.run_code("1", context=context)


def test_bash_cells_have_contexts_too(box):
    assert box.run_code("x=1; pwd", language="bash").logs.stdout == ["/home/user\n"]
    context = box.create_code_context(language="bash", cwd="/tmp")
    assert box.run_code("echo $PWD$x", context=context).logs.stdout == ["/tmp\n"]
    assert box.run_code("echo $x", language="sh").logs.stdout == ["1\n"]
    assert box.list_code_contexts()[-1].language == "bash"
    box.remove_code_context(context)
    assert box.run_code("1", language="js").error.value == "this image has no node"


def test_pause_and_resume_keep_memory_files_and_commands(server):
    with Sandbox.create() as box:
        box.run_code("x = 41")
        handle = box.commands.run("read line; echo got $line", background=True, stdin=True)
        assert box.pause()
        assert not box.pause()
        assert not box.is_running()
        assert box.get_info().state == e2b.SandboxState.PAUSED
        with pytest.raises(e2b.SandboxNotRunningException):
            handle.wait()
        with pytest.raises(e2b.SandboxNotRunningException, match="paused"):
            box.files.list(".")

        again = Sandbox.connect(box.sandbox_id)
        assert again.run_code("x + 1").text == "42"
        joined = again.commands.connect(handle.pid)
        again.commands.send_stdin(handle.pid, "it\n")
        assert joined.wait().stdout == "got it\n"
    assert not box.kill()
    with pytest.raises(e2b.SandboxNotFoundException):
        Sandbox.connect(box.sandbox_id)


def test_snapshots_and_forks_go_their_own_ways(server):
    with Sandbox.create() as box:
        box.files.write("state", "first")
        anonymous = box.create_snapshot().snapshot_id
        box.create_snapshot(name="named")
        with Sandbox.create("named") as copy:
            assert copy.files.read("state") == "first"
        box.files.write("state", "second")
        box.create_snapshot(name="named")
        with Sandbox.create("named") as copy:
            assert copy.files.read("state") == "second"
        listed = box.list_snapshots().next_items()
        assert {snapshot.snapshot_id for snapshot in listed} == {anonymous, "named"}

        one, two = box.fork(count=2)
        one.files.write("state", "one's")
        assert [each.files.read("state") for each in (box, one, two)] == [
            "second",
            "one's",
            "second",
        ]
        assert one.kill() and two.kill()
    assert Sandbox.delete_snapshot(anonymous) and Sandbox.delete_snapshot("named")
    assert not Sandbox.delete_snapshot("python")
    with pytest.raises(e2b.SandboxException, match="not found"):
        Sandbox.create("named")


def test_a_pool_hands_out_only_unused_sandboxes(server):
    for _ in range(4):
        eventually(lambda: server.metric("thaw_pool_ready") > 0)
        hits = server.metric("thaw_pool_hits_total")
        with Sandbox.create() as box:
            assert not box.files.exists("used")
            box.files.write("used", "x")
        assert server.metric("thaw_pool_hits_total") == hits + 1


def test_listing_filters_and_pages(server, box):
    mark = {"a b&c": "ü=%20+"}
    with Sandbox.create(metadata=mark) as first, Sandbox.create(metadata=mark) as second:
        both = [first.sandbox_id, second.sandbox_id]
        assert ids(Sandbox.list(e2b.SandboxQuery(metadata=mark), limit=1, order="asc")) == both
        assert ids(Sandbox.list(limit=2)) == [*reversed(both), box.sandbox_id]
        info = second.get_info()
        assert (info.metadata, info.cpu_count, info.memory_mb) == (mark, 1, 512)
        assert info.end_at - info.started_at >= datetime.timedelta(seconds=300)
        assert ids(Sandbox.list(e2b.SandboxQuery(started_after=info.started_at))) == both[1:]
        first.pause()
        assert ids(Sandbox.list(e2b.SandboxQuery(state=[e2b.SandboxState.PAUSED]))) == both[:1]


def test_timeouts_kill_or_pause(server):
    doomed = Sandbox.create()
    sleeper = doomed.commands.run("sleep 1000", background=True, timeout=0)
    doomed.set_timeout(1)
    with pytest.raises(e2b.SandboxNotRunningException, match="was killed"):
        sleeper.wait()

    with Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True}) as kept:
        kept.files.write("kept", "yes")
        kept.set_timeout(0)
        eventually(lambda: kept.get_info().state == e2b.SandboxState.PAUSED)
        assert kept.files.read("kept") == "yes"
        kept.pause()
        kept.set_paused_retention(1)
        eventually(lambda: kept.sandbox_id not in ids(Sandbox.list()))


def test_an_idempotency_key_makes_one_sandbox(server):
    made = []
    threads = [
        threading.Thread(target=lambda: made.append(Sandbox.create(idempotency_key="once")))
        for _ in range(3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [box.sandbox_id for box in made] == [made[0].sandbox_id] * 3
    with pytest.raises(e2b.SandboxException, match="another request"):
        Sandbox.create(idempotency_key="once", timeout=5)
    made[0].kill()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"network": {"egress_proxy": {"address": "proxy.test:1080"}}}, "egressProxy"),
        ({"network": {"mask_request_host": "a\r\nb"}}, "maskRequestHost"),
        ({"network": {"dns_servers": []}}, "dnsServers"),
        ({"volume_mounts": {"/mnt": "volume"}}, "volumeMounts"),
        ({"mcp": {"fetch": {}}}, "mcp"),
        (
            {"lifecycle": {"on_timeout": {"action": "pause", "mode": "filesystem"}}},
            "autoPauseMemory",
        ),
        ({"memory_mb": 1 << 20}, "memoryMB"),
        ({"envs": {"A=B": "c"}}, "A=B"),
        ({"template": "../missing"}, "not found"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_honoured_is_refused(server, options, cause):
    before = ids(Sandbox.list())
    with pytest.raises(e2b.SandboxException, match=cause):
        Sandbox.create(**options)
    assert ids(Sandbox.list()) == before


def test_the_asynchronous_sdk(server):
    async def use():
        async with await AsyncSandbox.create() as box:
            changes = asyncio.Queue()
            watch = await box.files.watch_dir(".", on_event=changes.put_nowait)
            command, cell = await asyncio.gather(box.commands.run("touch a"), box.run_code("6 * 7"))
            assert (command.exit_code, cell.text, (await changes.get()).name) == (0, "42", "a")
            await watch.stop()

    asyncio.run(use())


def test_the_example_in_the_docs(server, capsys):
    page = (CHECKOUT / "docs/e2b.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert capsys.readouterr().out == "hello\n42\n"


def example(name, *arguments):
    environment = {**os.environ, "PYTHONPATH": str(SDKS / "python")}
    command = [sys.executable, CHECKOUT / "examples" / name, *arguments]
    return subprocess.check_output(command, env=environment, text=True).splitlines()


@pytest.mark.slow
def test_the_example_that_analyses_a_csv_file(server, tmp_path):
    assert example("analyse_csv.py", tmp_path / "chart.png") == [
        "table: {'region': ['north', 'south'], 'sales': [360, 345]}",
        "chart: Sales by region {'north': 360.0, 'south': 345.0}",
    ]
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_the_example_that_serves_a_web_app(server):
    address, page = example("web_app.py")
    assert re.fullmatch(rf"serving at http://8000-\w+\.localhost:{server.port}/", address)
    assert page == "Hello, thaw!"


@pytest.mark.slow
def test_the_example_that_fixes_a_test_in_forks(server):
    verdicts = [line.partition(":")[::2] for line in example("fix_in_forks.py")]
    assert [verdict for verdict, _ in verdicts[1:4]] == ["fails", "passes", "fails"]
    assert (verdicts[0][1], verdicts[4][1]) == (" fails", " True")


@pytest.mark.parametrize("case", re.findall(r"^  async (\w+)\(", JAVASCRIPT.read_text(), re.M))
def test_javascript(server, box, case):
    environment = {**os.environ, "NODE_PATH": str(SDKS / "node_modules")}
    result = subprocess.run(
        ["node", JAVASCRIPT, case, box.sandbox_id], env=environment, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr

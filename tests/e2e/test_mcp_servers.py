"""The reference MCP servers under `thaw wrap`, with the official client, in a closed namespace."""

import contextlib
import json
import subprocess

import pytest

from harness import BUILD
from mcp_client import connect, logged
from world import PRIVATE, RESOLVER, World

pytestmark = [pytest.mark.soak, pytest.mark.root]

FILESYSTEM = "/opt/node/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js"
WWW = "www.example.com"
FETCH = "python3", "-m", "mcp_server_fetch", "--allow-private-ips"


@pytest.fixture(scope="module", autouse=True)
def world(tmp_path_factory):
    with contextlib.closing(World(tmp_path_factory.mktemp("world"))) as made, made.entered():
        yield made


@pytest.fixture(scope="module")
def servers(cli):
    """A snapshot in which all three are installed."""
    cli("create", "installing", "--env", "PYTHONPATH=/opt/python", "--memory", "1G", status=0)
    with (BUILD / "tests/mcp-servers/servers.tar").open("rb") as archive:
        cli(
            "exec", "installing", "--", "sh", "-c", "tar -xC / && ldconfig", stdin=archive, status=0
        )
    cli("snapshot", "installing", "servers", status=0)
    cli("rm", "installing", status=0)
    yield "servers"
    cli("rm", "servers", status=0)


@pytest.fixture
def wrap(cli, servers, tmp_path):
    first = [cli.path, "wrap", "--from", servers, "--audit", tmp_path / "log"]
    return lambda *words, **env: connect([*first, *words], tmp_path / "stderr", **env)


def test_the_filesystem_server(wrap, tmp_path):
    work, papers, private = (tmp_path / name for name in ("work", "papers", "private"))
    for folder in work, papers, private:
        folder.mkdir()
        (folder / "note").write_text(f"in {folder.name}")
    mounts = ["--mount", f"{work}:/work:rw", "--mount", f"{papers}:/papers"]
    # The server itself is told to allow everything.
    with wrap(*mounts, "--", "node", FILESYSTEM, "/") as call:
        assert call("read_text_file", path="/papers/note") == "in papers"
        call("write_file", path="/work/new", content="é" * 100_000)
        assert "EROFS" in call("write_file", path="/papers/new", content="x", fails=True)
        call("read_text_file", path=str(private / "note"), fails=True)
    assert (work / "new").read_text() == "é" * 100_000
    assert not (papers / "new").exists()
    _, _, refused, _ = logged(tmp_path / "log", "tool_call", at_least=4)
    assert json.loads(refused["arguments"]) == {"path": "/papers/new", "content": "x"}


def test_the_git_server(wrap, tmp_path):
    project = tmp_path / "project"
    subprocess.run(["git", "init", "--quiet", project], check=True)
    (project / "new.txt").write_text("text")
    with wrap("--mount", f"{project}:/project:rw", "--", "python3", "-m", "mcp_server_git") as call:
        assert "new.txt" in call("git_status", repo_path="/project")
        call("git_add", repo_path="/project", files=["new.txt"])
        call("git_commit", repo_path="/project", message="From the sandbox")
    history = subprocess.check_output(["git", "-C", project, "log", "--stat"], text=True)
    assert "From the sandbox" in history and "new.txt" in history
    tools = [event["tool"] for event in logged(tmp_path / "log", "tool_call", at_least=3)]
    assert tools == ["git_status", "git_add", "git_commit"]


def test_the_fetch_server(wrap, world, tmp_path):
    network = ["--resolver", RESOLVER, "--ca-file", world.ca_file, "--secret", f"KEY@{WWW}"]
    with wrap(*network, "--", *FETCH, KEY="real-value") as call:
        # Raw, since for its other mode the server would run npm.
        url = f"https://me:thaw-secret-KEY-placeholder@{WWW}/page"
        assert "hello" in call("fetch", url=url, raw=True)
        for host in "other.example.org", PRIVATE:
            call("fetch", url=f"http://{host}/", raw=True, fails=True)
            assert f"thaw: denied {host}" in (tmp_path / "stderr").read_text()
    assert world.requests[-1]["headers"]["Authorization"] == "Basic bWU6cmVhbC12YWx1ZQ=="
    assert "other.example.org" not in world.queries and PRIVATE not in world.arrivals
    assert len(logged(tmp_path / "log", "tool_call", at_least=3)) == 3

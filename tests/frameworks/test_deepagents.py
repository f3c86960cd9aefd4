"""LangChain's own suite for sandboxes, and what it leaves out."""

import asyncio
import runpy

import pytest
from langchain_tests.integration_tests.sandboxes import SandboxIntegrationTests

import thaw
from harness import CHECKOUT
from thaw.frameworks.deepagents import ThawBackend

# These contradict deepagents' own BaseSandbox, and so fail with every backend that is built on it.
ABSOLUTE_PATHS = "glob() gives absolute paths, and the check expects relative ones"
OUTDATED = {
    "test_write_existing_file_fails": "write() replaces a file",
    "test_glob": ABSOLUTE_PATHS,
    "test_glob_basic_pattern": ABSOLUTE_PATHS,
    "test_glob_hidden_files_explicitly": ABSOLUTE_PATHS,
    "test_glob_with_character_class": ABSOLUTE_PATHS,
    "test_glob_with_question_mark": ABSOLUTE_PATHS,
    "test_glob_with_directories": "glob() leaves directories out",
}


@pytest.fixture(scope="module")
def backend():
    # Root could read the file that one check makes unreadable.
    with thaw.Sandbox(user="user", workdir="/home/user") as sandbox:
        yield ThawBackend(sandbox)


class TestSuite(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, backend):
        return backend

    @pytest.fixture(autouse=True)
    def expect_failure_if_outdated(self, request):
        if reason := OUTDATED.get(request.node.name):
            request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))


def test_output_and_errors_keep_their_order(backend):
    response = backend.execute("echo 1; echo 2 >&2; echo 3; exit 4")
    assert (response.output, response.exit_code) == ("1\n2\n3\n", 4)
    assert "syntax error" in backend.execute("if").output


def test_a_timeout_is_told_to_the_model(backend):
    response = backend.execute("sleep 600", timeout=1)
    assert response.exit_code == 124 and "timed out" in response.output


def test_each_file_of_a_batch_has_its_own_outcome(backend):
    backend.execute("mkfifo /tmp/fifo")
    paths = ["/tmp/fifo", "/etc/passwd/below", "/tmp/a\0b", "/etc/hosts"]
    fifo, below, with_nul, hosts = backend.download_files(paths)
    assert "Not a regular file" in fifo.error and "NUL" in with_nul.error
    assert below.error == "invalid_path" and b"localhost" in hosts.content


async def test_cancelling_a_command_kills_it(backend):
    running = asyncio.create_task(backend.aexecute("echo $$ >/tmp/pid; exec sleep 600"))
    await backend.aexecute("until [ -s /tmp/pid ]; do sleep 0.1; done")
    running.cancel()
    gone = await backend.aexecute("while kill -0 $(cat /tmp/pid); do sleep 0.1; done", timeout=60)
    assert gone.exit_code == 0


def test_the_example(capsys):
    runpy.run_path(CHECKOUT / "examples/frameworks/deep_agent.py", run_name="__main__")
    assert capsys.readouterr().out == "the command printed: 42\nthe sandbox holds: print(6 * 7)\n"

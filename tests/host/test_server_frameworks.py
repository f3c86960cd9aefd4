"""Agent frameworks that speak E2B, with the SDKs that they pin, against `thaw serve`."""

import subprocess

import pytest

from e2b_server import Server
from harness import BUILD, CHECKOUT

pytestmark = pytest.mark.soak


@pytest.fixture(scope="module", autouse=True)
def server():
    with Server() as server:
        yield server


def lines_of(framework, script):
    python = BUILD / "tests/frameworks" / framework / "bin/python"
    return subprocess.check_output([python, CHECKOUT / script], text=True).splitlines()


def test_a_smolagents_agent():
    assert lines_of("smolagents", "examples/frameworks/smolagents_e2b.py") == [
        "printed: [0, 2, 4, 6]",
        "raised: IndexError",
        "answer: {'total': 42}",
    ]


def test_an_agent_of_the_openai_agents_sdk():
    script = "examples/frameworks/openai_agents_e2b.py"
    assert lines_of("openai-agents", script) == ["the command printed: 42"]


def test_the_sessions_of_the_openai_agents_sdk():
    assert lines_of("openai-agents", "tests/e2b/openai_sessions.py") == [
        "files and commands",
        "terminals",
        "ports",
        "pause and resume",
        "persistence by tar",
        "persistence by snapshot",
    ]

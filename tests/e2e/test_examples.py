"""The programs in examples/ do what they say."""

import subprocess
import sys

import pytest

from harness import BUILD, CHECKOUT


def lines_of(*command):
    return subprocess.check_output(command, text=True).splitlines()


def test_c():
    assert lines_of(BUILD / "examples/embed") == [
        "status 0: 42",
        "status 3: removed in the copy",
        "status 0: 42",
    ]


def test_go_survives_its_threads_ending_and_a_killed_monitor():
    assert lines_of(BUILD / "examples/go") == [
        "commands run: 16",
        "a killed monitor is an error value: monitor",
        "the other sandbox is unharmed",
    ]


@pytest.mark.slow
def test_the_agent_loop_keeps_the_best_fork_of_each_turn():
    *turns, summary = lines_of(sys.executable, CHECKOUT / "examples/agent_loop.py", "2")
    assert [turn.endswith("1 failed") for turn in turns] == [n % 3 == 0 for n in range(1, 11)]
    assert summary == "y = 3.00 x + 2.00 after 10 steps"

"""The jail's own test program covers root only when root runs it, and this sees to that."""

import subprocess

import pytest

from harness import BUILD


@pytest.mark.root
def test_the_jail_holds_for_root_and_for_an_ordinary_user():
    result = subprocess.run(
        [BUILD / "tests/unit/jail_test"], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr

"""What an agent expects of the default image. test_network.py installs a package with pip."""

import pytest

import thaw
from mirror import PACKAGES, USE_THE_MIRROR, inside_mirror, make_repository

TOOLS = """buildah bzip2 curl editor file git ip jq less lsof make nano nc pager patch ps rg rsync
    ssh sudo tree unzip wget xz zip""".split()


@pytest.fixture(scope="module")
def box():
    with thaw.Sandbox(user="user", workdir="/home/user") as started:
        yield started


def test_the_small_tools_are_there(box):
    script = 'for tool; do command -v "$tool" >/dev/null || echo "$tool"; done'
    assert box.run(["sh", "-c", script, "sh", *TOOLS], check=True).stdout == ""


def test_a_user_commits_and_searches(box):
    script = """set -e
        git init -q repository && cd repository
        echo '{"answer": 42}' >data.json && git add .
        git -c user.name=a -c user.email=a@example.com commit -qm first
        git log --format=%s; rg -l answer .; jq .answer data.json"""
    assert box.run(script, check=True).stdout == "first\n./data.json\n42\n"


def test_sudo_asks_for_no_password_and_prints_nothing(box):
    result = box.run("id -u; sudo id -u", check=True)
    assert (result.stdout, result.stderr) == ("1000\n0\n", "")


@pytest.mark.root
@pytest.mark.slow
def test_apt_installs_a_package(tmp_path):
    files = {"usr/bin/greet": "#!/bin/sh\necho hello\n", "DEBIAN/postinst": "#!/bin/sh\n>/ran\n"}
    with inside_mirror(tmp_path) as mirror:
        mirror.repository = make_repository(tmp_path / "repository", "greeter", files)
        with thaw.Sandbox(network=mirror.rules(PACKAGES)) as box:
            box.run(USE_THE_MIRROR, check=True)
            install = "sudo apt-get update && sudo apt-get install -y greeter"
            box.run(install, user="user", check=True)
            assert box.run("greet; ls /ran", check=True).stdout == "hello\n/ran\n"

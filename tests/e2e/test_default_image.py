"""What an agent expects of the default image. test_network.py installs a package with pip."""

import json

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


MAKE_WHEELS = """
import os, zipfile
os.mkdir("/wheels")
for name in ("scipy", "scikit_learn", "seaborn", "plotly", "nbformat", "jinja2"):
    for version, needs in (("1", "numpy"), ("2", "numpy>=99")):
        with zipfile.ZipFile(f"/wheels/{name}-{version}-py3-none-any.whl", "w") as wheel:
            info = f"{name}-{version}.dist-info"
            about = f"Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n"
            wheel.writestr(f"{name}.py", f"VERSION = {version}")
            wheel.writestr(f"{info}/METADATA", f"{about}Requires-Dist: {needs}")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
            wheel.writestr(f"{info}/RECORD", "")
"""


@pytest.mark.root
@pytest.mark.soak
def test_the_data_preset_takes_versions_that_suit_what_is_there(cli, tmp_path):
    offline = ["--env", "PIP_NO_INDEX=1", "--env", "PIP_FIND_LINKS=/wheels"]
    setup = json.dumps(["python3", "-c", MAKE_WHEELS])
    cli("image", "add", "wheels", "python", "--setup", setup, *offline, status=0)
    with inside_mirror(tmp_path) as mirror:
        cli("image", "add", "data", "wheels", "--preset", "data", *mirror.flags(), status=0)
    with thaw.Sandbox("data") as box:
        look = "import os, scipy; scipy.VERSION, os.stat(scipy.__file__).st_uid"
        assert box.eval(look).value == "(1, 1000)"


@pytest.mark.slow
def test_cells_have_ipython_s_magics(box):
    result = box.eval("%%bash\necho $((6 * 7))")
    assert (result.stdout, result.exception) == ("42\n", None)
    shown = box.eval("from IPython.display import HTML, display\ndisplay(HTML('<b>'))\n!whoami")
    assert (shown.displays[0]["text/html"], shown.stdout) == (b"<b>", "user\n")

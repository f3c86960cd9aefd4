"""A snapshot that one architecture really made, given to the other. Runs on an x86-64 host."""

import sys

import pytest

from harness import BUILD

BUILDS = {"x86-64": BUILD, "arm64": BUILD / "arm64"}
MAKE_SNAPSHOT = """
import os, thaw
probe = os.environ["THAW_SUPPORT_DIR"] + "/probe"
with thaw.Sandbox(kernel=probe, own_agent=True, memory="64M") as box:
    box.snapshot("foreign")
thaw.Store().export_file("foreign", "exported")
"""


@pytest.mark.parametrize(("maker", "user"), [("x86-64", "arm64"), ("arm64", "x86-64")])
def test_it_is_refused_by_name(cli, tmp_path, maker, user):
    def on(arch, *command, status):
        variables = {
            "THAW_HOME": tmp_path / "home",
            "THAW_SUPPORT_DIR": BUILDS[arch] / "lib/thaw",
            "THAW_LIBRARY": BUILDS[arch] / "lib/libthaw.so",
        }
        settings = [f"{name}={value}" for name, value in variables.items()]
        lab = ["lab", "--arch", arch, "--", "env", *settings]
        return cli(*lab, *command, cwd=tmp_path, status=status).stderr

    on(maker, sys.executable, "-c", MAKE_SNAPSHOT, status=0)
    thaw = BUILDS[user] / "bin/thaw"
    reason = f"made for {maker}, and this host is {user}"
    assert reason in on(user, thaw, "run", "--from", "foreign", "--", "true", status=125)
    assert reason in on(user, thaw, "import", "exported", "imported", status=125)

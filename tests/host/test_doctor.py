"""`thaw doctor --report`. tests/e2e/test_hosts.py has the parts that need KVM."""

import json
import os


def test_the_report_describes_the_host_and_holds_nothing_private(cli, tmp_path):
    home = tmp_path / "private-person"
    (home / "store/names/private-project").mkdir(parents=True)
    variables = {"HOME": f"{home}/", "THAW_HOME": home / "store", "API_KEY": "private-key"}
    text = cli("doctor", "--report", env=variables).stdout
    report = json.loads(text)
    assert "private" not in text
    assert report["store"]["path"] == "~/store"
    assert report["store"]["names"] == len(["python", "private-project"])
    assert report["kernel"] == os.uname().release
    assert report["host"]["architecture"] == os.uname().machine
    assert {"glibc", "distribution", "memory", "page_size"} <= set(report["host"])
    assert {"version", "kvm", "jail", "probe", "advice"} <= set(report)

"""E2B's network rules. On any host these run in a lab with no network card, against its sites."""

import hashlib
import subprocess
import sys

import pytest

from e2b_server import Server
from harness import CHECKOUT
from world import OTHER_PUBLIC, PRIVATE, PUBLIC, RESOLVER

# isort: split
import e2b
from e2b import ALL_TRAFFIC, Sandbox

SECRET = "Bearer a-value-that-is-never-stored"
HEADER_RULE = {"api.example.com": [{"transform": {"headers": {"Authorization": SECRET}}}]}
WITH_HEADER = {"rules": HEADER_RULE, "allow_out": ["api.example.com"], "deny_out": [ALL_TRAFFIC]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    script = CHECKOUT / "tests/e2b/lab_world.py"
    wrapper = ["env", f"PYTHONPATH={CHECKOUT}/tests", sys.executable, script, folder]
    options = ["--resolver", RESOLVER, "--ca-file", folder / "ca.pem", "--pool", "0"]
    with Server(*options, wrapper=wrapper) as server:
        yield server


def reachable(box, *hosts):
    """Those of `hosts` that answer on port 80."""
    attempt = "(exec 3<>/dev/tcp/$host/80) 2>/dev/null && echo $host"
    return box.commands.run(f"for host in {' '.join(hosts)}; do {attempt}; done; :").stdout.split()


def sends(box, header, options=""):
    proof = box.commands.run(f"curl -sS {options} https://api.example.com/proof").stdout
    return proof == hashlib.sha256(header.encode()).hexdigest()


def test_rules_hold_and_change(server):
    hosts = ["www.example.com", PUBLIC, OTHER_PUBLIC, PRIVATE]
    with Sandbox.create() as box:
        assert reachable(box, *hosts) == hosts[:3]
        box.update_network({"deny_out": [f"{PUBLIC}/32"]})
        assert reachable(box, *hosts) == [OTHER_PUBLIC]
        box.pause()
        box.update_network({"deny_out": [ALL_TRAFFIC], "allow_out": ["*.example.com"]})
        with pytest.raises(e2b.SandboxException, match="no such rule"):
            box.update_network({"allow_out": ["no such rule"]})
        assert reachable(box.connect(), *hosts) == ["www.example.com"]
    with Sandbox.create(allow_internet_access=False) as box:
        box.update_network({})
        assert reachable(box, *hosts) == []
        assert box.get_info().allow_internet_access is False


def test_a_rule_for_headers_opens_nothing(server):
    with pytest.raises(e2b.SandboxException, match="allowOut must name it"):
        Sandbox.create(network={"rules": HEADER_RULE, "deny_out": [ALL_TRAFFIC]})
    held = {"api.example.com": [{"transform": {"headers": {"A": "${e2b.secrets.v2.x}"}}}]}
    with pytest.raises(e2b.SandboxException, match="E2B holds"):
        Sandbox.create(network={"rules": held})


def test_headers_are_set_and_never_stored(server, thaw_home):
    box = Sandbox.create(network=WITH_HEADER, timeout=3600)
    box.pause()
    assert sends(box.connect(), SECRET)
    assert SECRET not in str(box.get_info())
    assert list(box.get_info().network["rules"]) == ["api.example.com"]

    box.pause()
    stored = [thaw_home / "server", thaw_home / f"names/e2b-{box.sandbox_id}", server.log]
    assert subprocess.run(["grep", "-rlF", SECRET, *stored]).returncode == 1
    box.kill()


@pytest.mark.soak
def test_a_restart_drops_the_headers_and_keeps_the_rest(server):
    box = Sandbox.create(network=WITH_HEADER, timeout=3600)
    assert server.stop() == 0
    server.start()
    assert box.get_info().network["rules"] == {}
    assert reachable(box, "api.example.com", "www.example.com") == ["api.example.com"]
    # The gateway no longer ends TLS, and the guest does not know the site's own CA.
    assert sends(box, "", "--insecure")
    box.kill()

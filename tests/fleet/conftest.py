"""A Ray cluster of three nodes, each with a store of its own. Run with `make test-fleet`."""

import socket

import pytest
from fleet_rig import Rig

import thaw.ray


@pytest.fixture(scope="session", autouse=True)
def no_way_out():
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], "Ray must have no way out: run these through tests/with_ray.py"


@pytest.fixture(scope="module")
def rig(request, tmp_path_factory):
    made = Rig(tmp_path_factory.mktemp("stores"), **getattr(request.module, "CLUSTER", {}))
    yield made
    made.close()


@pytest.fixture
def fleet(rig):
    """Nodes that an earlier test has killed are back by now, with the stores that they had."""
    rig.start_missing_nodes()
    with thaw.ray.Fleet() as made:
        yield made

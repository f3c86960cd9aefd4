"""Fixtures for the tests that boot Linux. Run them with `make e2e`, which finds them a KVM."""

import pytest


@pytest.fixture(scope="module", params=[1, 2], ids=["1cpu", "2cpus"])
def cpus(request):
    """Runs a test, or a module's shared sandbox, with one vCPU and then with two."""
    return request.param

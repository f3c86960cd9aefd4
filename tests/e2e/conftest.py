"""Fixtures for the tests that boot Linux. Run them with `make e2e`, which finds them a KVM."""

import pytest

CPU_COUNTS = [pytest.param(1, id="1cpu"), pytest.param(2, id="2cpus", marks=pytest.mark.slow)]


@pytest.fixture(scope="module", params=CPU_COUNTS)
def cpus(request):
    """Runs a test, or a module's shared sandbox, with one vCPU and then with two."""
    return request.param

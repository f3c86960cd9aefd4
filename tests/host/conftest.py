"""Fixtures for the gateway's tests."""

import contextlib
import os

import pytest
from gateway_rig import Gateway, set_up_guest

from namespace import Namespace
from world import World


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    with contextlib.closing(World(tmp_path_factory.mktemp("world"))) as made:
        yield made


@pytest.fixture(scope="session")
def card():
    """The guest's namespace, and the other end of its eth0."""
    with contextlib.closing(Namespace()) as guest:
        tap = set_up_guest(guest)
        yield guest, tap
        os.close(tap)


@pytest.fixture
def gateway(world, card):
    world.forget()
    made = Gateway(world, *card)
    yield made
    made.stop()

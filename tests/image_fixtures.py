"""Fixtures of the tests of `thaw image add`, which name this module in `pytest_plugins`."""

import os

import pytest

from image_home import Home
from image_kit import Layout, file, tar


@pytest.fixture
def home(cli, tmp_path):
    return Home(cli, tmp_path)


@pytest.fixture
def layout(tmp_path):
    layers = tar(file("a", b"1"), file("b")), tar(file(".wh.b"), file("c", os.urandom(9000)))
    return Layout(tmp_path / "oci", *layers, config=["--config.env", "GREETING=hello"])

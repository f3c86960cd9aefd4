"""Pydantic AI's own suite for workspaces, with its optional rules, and what it leaves out."""

import asyncio
import functools
import runpy

import pytest
from pydantic_ai.workspaces import WorkspaceRef
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite

import thaw
from harness import CHECKOUT, eventually
from thaw.frameworks.pydantic_ai import ThawBackend

# The rule about permissions does not hold for root.
new_backend = functools.partial(ThawBackend, user="user", workdir="/home/user")


@pytest.fixture(scope="module")
async def shared_backend():
    backend = new_backend()
    yield backend
    await backend.destroy()


@pytest.fixture
async def make_backend():
    made = []

    def make(**options):
        made.append(new_backend(**options))
        return made[-1]

    yield make
    for backend in made:
        await backend.destroy()


class TestSuite(WorkspaceBackendSuite):
    @pytest.fixture
    def backend(self, shared_backend):
        return shared_backend

    @pytest.fixture
    def fresh_backend(self, make_backend):
        return make_backend

    @pytest.fixture
    def attach_backend(self):
        return lambda ref: ThawBackend(ref=ref)

    @pytest.fixture
    def destroy_environment(self):
        return ThawBackend.destroy


def test_a_ref_reaches_no_other_sandbox():
    with pytest.raises(ValueError, match="does not name one of thaw's workspaces"):
        ThawBackend(ref=WorkspaceRef(provider="thaw", id="box"))


async def test_a_stopped_workspace_is_started_again_with_its_files(make_backend):
    backend = make_backend()
    await backend.write_bytes("/tmp/kept", b"yes")
    thaw.Store().stop(backend.ref.id)
    assert await backend.read_bytes("/tmp/kept") == b"yes"
    await backend.destroy()
    assert backend.ref.id not in thaw.Store()


async def test_a_cancelled_first_use_keeps_its_ref(make_backend):
    backend = make_backend()
    first_use = asyncio.create_task(backend.working_dir())
    await asyncio.to_thread(eventually, lambda: backend.ref or backend._connecting.locked())
    first_use.cancel()
    assert eventually(lambda: backend.ref).id in thaw.Store()


def test_the_example(capsys):
    before = thaw.Store().list()
    runpy.run_path(CHECKOUT / "examples/frameworks/pydantic_agent.py", run_name="__main__")
    assert capsys.readouterr().out == "first run: status 0: 42\nsecond run: status 0: 42\n"
    assert [entry.name for entry in thaw.Store().list()] == [entry.name for entry in before]

"""Inspect's own checks of a sandbox provider, and what they leave out."""

import contextlib

import pytest
from inspect_ai.util import (
    ComposeConfig,
    OutputLimitExceededError,
    SandboxUnavailableError,
    override_sandbox_output_limit,
)
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from thaw.frameworks.inspect_ai import ThawSandboxEnvironment as Provider


def compose(**service):
    defaults = {"image": "thaw:python", "network_mode": "none", "mem_limit": "512m"}
    return ComposeConfig(services={"default": {**defaults, **service}})


@contextlib.asynccontextmanager
async def sample_of(config):
    await Provider.task_init("test", config)
    environments = await Provider.sample_init("test", config, {})
    try:
        yield environments["default"]
    finally:
        await Provider.sample_cleanup("test", config, environments, False)
        await Provider.task_cleanup("test", config, True)


@pytest.fixture(scope="module")
async def sandbox_env():
    # The checks of permissions do not hold for root.
    async with sample_of(compose(user="user", working_dir="/home/user")) as environment:
        yield environment


async def test_too_much_output_is_inspects_own_error(sandbox_env):
    with override_sandbox_output_limit(1024), pytest.raises(OutputLimitExceededError):
        await sandbox_env.exec(["yes"])


async def test_a_sandbox_that_has_ended_is_unavailable():
    async with sample_of(compose()) as environment:
        await environment.sandbox.kill()
        with pytest.raises(SandboxUnavailableError):
            await environment.exec(["true"])


@pytest.mark.parametrize(
    ("service", "message"),
    [
        ({"command": "missing-program"}, "did not start.*missing-program"),
        ({"healthcheck": {"test": "exit 3", "interval": "1ms"}}, "not become healthy.*status 3"),
    ],
)
async def test_a_service_that_does_not_come_up_fails_the_task(service, message):
    with pytest.raises(RuntimeError, match=message):
        await Provider.task_init("test", compose(**service))

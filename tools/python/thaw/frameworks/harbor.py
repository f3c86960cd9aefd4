"""An environment for Harbor: `harbor run --env thaw.frameworks.harbor:ThawEnvironment`."""

from __future__ import annotations

import asyncio
import math
import os
import re
from pathlib import Path

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import (
    EnvironmentCapabilities,
    EnvironmentResourceCapabilities,
)
from harbor.environments.definition import (
    COMPOSE_FILE_NAME,
    DOCKERFILE_NAME,
    require_agent_environment_definition,
    should_use_prebuilt_docker_image,
)
from harbor.environments.options import EnvironmentOptions
from harbor.models.task.config import NetworkMode, NetworkPolicy
from pydantic import Field

import thaw
from thaw import aio

from ._images import DEFAULT_MEMORY, PUBLIC_NETWORK, built_image, pulled_image

_MIB = 1 << 20
_ROOT = "0"
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9._-]")
_NAME_TAIL = 56  # What fits of a trial's name, whose end tells it from others.


class ThawOptions(EnvironmentOptions):
    source: str | None = Field(
        default=None,
        description="A stored snapshot or sandbox to clone, in place of the task's image.",
    )


class ThawEnvironment(BaseEnvironment):
    """The task's image is booted once, and each trial is a clone of that."""

    options_model = ThawOptions
    options: ThawOptions
    _sandbox: aio.Sandbox | None = None

    @staticmethod
    def type() -> str:
        return "thaw"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            disable_internet=True,
            dynamic_network_policy=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            network_allowlist_ipv4_cidrs=True,
        )

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(cpu_limit=True, memory_limit=True)

    @property
    def sandbox(self) -> aio.Sandbox:
        """The trial's own, for an agent that wants to snapshot or fork it."""
        if self._sandbox is None:
            raise RuntimeError("the environment is not started")
        return self._sandbox

    def _validate_definition(self) -> None:
        if (self.environment_dir / COMPOSE_FILE_NAME).exists():
            raise ValueError(
                f"thaw runs a task in one sandbox, and does not take its {COMPOSE_FILE_NAME}"
            )
        if not self.options.source:
            image = self.task_env_config.docker_image
            require_agent_environment_definition(self.environment_dir, docker_image=image)

    async def start(self, force_build: bool) -> None:
        store = thaw.Store()
        options = thaw.Options(
            env=self._startup_env(),
            network=_network(self.network_policy),
            mounts=self._shared_folders(),
        )
        source = self.options.source
        if source is None:
            source = await asyncio.to_thread(self._image, store, force_build)
            options.update(self._machine())
        self._sandbox = await aio.create_sandbox(source, store=store, **options)

        if workdir := self.task_env_config.workdir:
            await self._root_files.mkdir(workdir, parents=True, exist_ok=True)
        await self.ensure_dirs(self._mount_targets(writable_only=True))
        await self._upload_environment_dir_after_start()

    async def stop(self, delete: bool) -> None:
        """Without `delete`, the sandbox stays in the store under the trial's name."""
        sandbox, self._sandbox = self._sandbox, None
        if sandbox is None:
            return
        async with sandbox:
            if not delete:
                name = "trial-" + _NOT_IN_A_NAME.sub("-", self.session_id)[-_NAME_TAIL:]
                await sandbox.suspend(name)
                self.logger.info(f"thaw has kept the sandbox {name}")

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        user = self._resolve_user(user)
        result = await self.sandbox.run(
            ["bash", "-c", command],
            workdir=cwd or self.task_env_config.workdir,
            env=self._merge_env(env),
            user=None if user is None else str(user),
            timeout=timeout_sec or None,
        )
        if result.end is thaw.End.TIMEOUT:
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds")
        if result.end is thaw.End.OUTPUT_LIMIT:
            raise RuntimeError("Command was killed for too much output; send that to a file")
        if show := self._output_callback():
            await show(result.stdout, "stdout")
            await show(result.stderr, "stderr")
        return ExecResult(stdout=result.stdout, stderr=result.stderr, return_code=result.status)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        await self._root_files.copy_in(os.path.realpath(source_path), target_path, parents=True)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self._root_files.copy_in(f"{source_dir}/.", target_dir, parents=True)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        Path(target_path).parent.mkdir(parents=True, exist_ok=True)
        await self._root_files.copy_out(await self._root_files.realpath(source_path), target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        Path(target_dir).mkdir(parents=True, exist_ok=True)
        await self._root_files.copy_out(f"{source_dir}/.", target_dir)

    async def _apply_network_policy(self, network_policy: NetworkPolicy) -> None:
        await self.sandbox.set_network(_network(network_policy))

    @property
    def _root_files(self) -> aio.Files:
        return self.sandbox.files.using(user=_ROOT)

    def _image(self, store: thaw.Store, force_build: bool) -> str:
        folder, image = self.environment_dir, self.task_env_config.docker_image
        if image and should_use_prebuilt_docker_image(
            folder, docker_image=image, force_build=force_build
        ):
            return pulled_image(store, image)
        return built_image(store, folder / DOCKERFILE_NAME, folder, rebuild=force_build)

    def _machine(self) -> thaw.Options:
        memory, storage = self._effective_memory_mb, self._effective_storage_mb
        return thaw.Options(
            cpus=math.ceil(self._effective_cpus or 1),
            memory=memory * _MIB if memory else DEFAULT_MEMORY,
            disk=storage * _MIB if storage else None,
        )

    def _shared_folders(self) -> list[thaw.Mount]:
        shared = []
        for mount in self._host_mounts:
            if mount["type"] != "bind":
                raise ValueError(f"thaw takes only bind mounts, and {mount['target']} is none")
            mode = thaw.MountMode.READ_ONLY if mount.get("read_only") else thaw.MountMode.READ_WRITE
            shared.append(thaw.Mount(mount["source"], mount["target"], mode))
        return shared


def _network(policy: NetworkPolicy) -> thaw.Network:
    if policy.network_mode is NetworkMode.PUBLIC:
        return PUBLIC_NETWORK
    return thaw.Network(allow=policy.allowed_hosts)

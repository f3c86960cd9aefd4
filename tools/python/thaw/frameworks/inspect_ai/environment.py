"""The provider itself: a sample's commands and files, and the life cycle of a task."""

from __future__ import annotations

import asyncio
import contextlib
import posixpath
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar, Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    sandboxenv,
)
from pydantic import BaseModel

import thaw
from thaw import aio

from .._files import os_errors, refuse_special_file
from .compose import METADATA_PREFIX, is_compose_file, read_service
from .preparation import Prepared, leftover_snapshots, prepare

Config = BaseModel | str | None

_STREAMS = 2  # Inspect limits stdout and stderr each, and thaw the two together.


@sandboxenv(name="thaw")
class ThawSandboxEnvironment(SandboxEnvironment):
    """One sample's microVM. `sandbox` is there for what Inspect has no call for, such as forks."""

    # For each configuration, its services: more than one if it uses samples' metadata.
    _preparations: ClassVar[dict[str, dict[str, asyncio.Task[Prepared]]]] = {}

    def __init__(self, sandbox: aio.Sandbox, workdir: str) -> None:
        super().__init__()
        self.sandbox = sandbox
        self._workdir = workdir

    @classmethod
    def config_files(cls) -> list[str]:
        stems = ("compose", "docker-compose")
        return [*(f"{stem}.{suffix}" for stem in stems for suffix in ("yaml", "yml")), "Dockerfile"]

    @classmethod
    async def task_init(cls, task_name: str, config: Config) -> None:
        is_file = isinstance(config, str) and is_compose_file(config)
        if not is_file or METADATA_PREFIX.encode() not in Path(str(config)).read_bytes():
            await cls._prepared(config, {})

    @classmethod
    async def sample_init(
        cls, task_name: str, config: Config, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        prepared = await cls._prepared(config, metadata)
        return {"default": cls(await prepared.clone(), prepared.workdir)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: Config,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls).sandbox.close()

    @classmethod
    async def task_cleanup(cls, task_name: str, config: Config, cleanup: bool) -> None:
        preparations = cls._preparations.pop(repr(config), {}).values()
        for prepared in await asyncio.gather(*preparations, return_exceptions=True):
            if isinstance(prepared, Prepared):
                await prepared.remove()

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        """Removes the snapshots of evaluations that were killed. Their sandboxes died with them."""
        store = thaw.Store()
        for name in leftover_snapshots(store):
            if id in (None, name):
                await aio.Store(store).remove(name)

    @classmethod
    async def _prepared(cls, config: Config, metadata: Mapping[str, object]) -> Prepared:
        service = read_service(config, metadata)
        preparations, key = cls._preparations.setdefault(repr(config), {}), repr(service)
        if key not in preparations:
            preparations[key] = asyncio.create_task(prepare(service))
        try:
            # Other samples wait for it too, so one that is cancelled must not end it.
            return await asyncio.shield(preparations[key])
        except Exception:
            preparations.pop(key, None)
            raise

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        with _unavailable_if_ended():
            result = await self.sandbox.run(
                cmd,
                input=input,
                workdir=posixpath.join(self._workdir, cwd or ""),
                env=env,
                user=user,
                timeout=timeout,
                max_output=_STREAMS * limit,
            )
        if result.end is thaw.End.TIMEOUT:
            message = f"the command was killed after {timeout} s"
            raise SandboxTimeoutError(message, result.stdout + result.stderr, reason="command")
        longest = max(len(result.stdout_bytes), len(result.stderr_bytes))
        if longest > limit:
            output = (result.stdout + result.stderr)[:limit]
            raise OutputLimitExceededError(
                SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR, output
            )
        if result.end is thaw.End.CANNOT_RUN and "Permission denied" in result.stderr:
            raise PermissionError(result.stderr.strip())
        return ExecResult(result.ok, result.status, result.stdout, result.stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        with _unavailable_if_ended(), os_errors(file):
            await self.sandbox.files.using(user=user).write(file, contents, parents=True)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        files = self.sandbox.files.using(user=user)
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        try:
            with _unavailable_if_ended(), os_errors(file):
                refuse_special_file(await files.stat(file, follow_symlinks=True), file)
                content = await files.read_bytes(file, max_size=limit)
        except thaw.LimitError as error:
            limit_text = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR
            raise OutputLimitExceededError(limit_text, None) from error
        return content.decode() if text else content


@contextlib.contextmanager
def _unavailable_if_ended() -> Iterator[None]:
    try:
        yield
    except (thaw.StoppedError, thaw.MonitorError) as error:
        raise SandboxUnavailableError(str(error)) from error

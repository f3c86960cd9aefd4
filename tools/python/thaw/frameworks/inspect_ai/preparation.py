"""Makes the one snapshot that all samples of a service start from."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import re
import time
import uuid

from inspect_ai.util import ComposeHealthcheck

import thaw
from thaw import aio

from .._images import built_image, pulled_image
from .compose import Build, Service

_SNAPSHOT_PREFIX = "inspect-"
_SNAPSHOT_NAME = re.compile(rf"{_SNAPSHOT_PREFIX}[0-9a-f]{{32}}")

# Compose's defaults for a health check.
_HEALTH_INTERVAL = "30s"
_HEALTH_TIMEOUT = "30s"
_HEALTH_RETRIES = 3
_HEALTH_POLL_SECONDS = 0.5


@dataclasses.dataclass(frozen=True)
class Prepared:
    store: thaw.Store
    snapshot: str
    service: Service
    workdir: str

    async def clone(self) -> aio.Sandbox:
        """A snapshot keeps no network and no folders of the host, so those are given again."""
        options = self.service.options
        return await aio.create_sandbox(
            self.snapshot,
            store=self.store,
            network=options.get("network"),
            mounts=options.get("mounts"),
        )

    async def remove(self) -> None:
        with contextlib.suppress(thaw.NotFoundError):
            await aio.Store(self.store).remove(self.snapshot)


async def prepare(service: Service) -> Prepared:
    store = thaw.Store()
    image = await asyncio.to_thread(_stored_image, store, service.image)
    snapshot = _SNAPSHOT_PREFIX + uuid.uuid4().hex
    async with aio.create_sandbox(image, store=store, **service.options) as sandbox:
        if workdir := service.options.get("workdir"):
            await sandbox.files.using(user="0").mkdir(workdir, parents=True, exist_ok=True)
        if service.command:
            await _start(sandbox, service.command)
        if service.healthcheck:
            await _await_health(sandbox, service.healthcheck)
        workdir = await sandbox.files.realpath()
        await sandbox.snapshot(snapshot)
    return Prepared(store, snapshot, service, workdir)


def leftover_snapshots(store: thaw.Store) -> list[str]:
    return [entry.name for entry in store.list() if _SNAPSHOT_NAME.fullmatch(entry.name)]


def _stored_image(store: thaw.Store, image: str | Build) -> str:
    if isinstance(image, str):
        return pulled_image(store, image)
    return built_image(store, image.dockerfile, image.context, rebuild=image.no_cache)


async def _start(sandbox: aio.Sandbox, command: list[str]) -> None:
    async with await sandbox.start(command, background=True) as process:
        if not await process.pid():
            reason = (await process.wait()).stderr.strip()
            raise RuntimeError(f"the service's command did not start: {reason}")


async def _await_health(sandbox: aio.Sandbox, check: ComposeHealthcheck) -> None:
    """Tries more often than Compose does, and gives up no sooner."""
    kind, *words = ["CMD-SHELL", check.test] if isinstance(check.test, str) else check.test or [""]
    if kind not in ("CMD", "CMD-SHELL"):
        return
    command = words if kind == "CMD" else " ".join(words)
    patience = _seconds(check.interval or _HEALTH_INTERVAL) * (check.retries or _HEALTH_RETRIES)
    deadline = time.monotonic() + _seconds(check.start_period or "0s") + patience
    timeout = _seconds(check.timeout or _HEALTH_TIMEOUT)
    while not (result := await sandbox.run(command, timeout=timeout)).ok:
        if time.monotonic() > deadline:
            raise RuntimeError(f"the service did not become healthy: {thaw.CommandError(result)}")
        await asyncio.sleep(_HEALTH_POLL_SECONDS)


def _seconds(duration: str) -> float:
    """Compose joins units, as in 1m30s."""
    return sum(map(thaw.parse_duration, re.split(r"(?<=[a-z])(?=\d)", duration)))

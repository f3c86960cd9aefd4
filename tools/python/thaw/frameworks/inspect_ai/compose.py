"""Reads a task's Dockerfile or Compose file into what a sandbox needs."""

from __future__ import annotations

import dataclasses
import math
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import dotenv
import yaml
from inspect_ai.util import (
    ComposeBuild,
    ComposeConfig,
    ComposeHealthcheck,
    ComposeService,
    ComposeVolumeMount,
    is_dockerfile,
)
from pydantic import BaseModel, ConfigDict

import thaw

from .._images import DEFAULT_MEMORY, PUBLIC_NETWORK
from .interpolation import interpolate

METADATA_PREFIX = "SAMPLE_METADATA_"

_HONOURED = {
    *("image", "build", "command", "entrypoint", "healthcheck"),
    *("environment", "env_file", "user", "working_dir", "volumes"),
    *("network_mode", "networks", "cpus", "mem_limit", "deploy"),
}
# These give a container what a VM has anyway, or only matter to a Docker engine.
_NEEDLESS = {
    *("init", "tty", "stdin_open", "privileged", "cap_add", "shm_size", "expose"),
    *("restart", "stop_grace_period", "pull_policy", "mem_reservation", "memswap_limit"),
    "x_default",
}


class _Extension(BaseModel):
    """A service's `x-thaw`."""

    model_config = ConfigDict(extra="forbid")
    allow: list[str] | None = None
    disk: str | None = None


@dataclasses.dataclass(frozen=True)
class Build:
    dockerfile: Path
    context: Path
    no_cache: bool = False


@dataclasses.dataclass(frozen=True)
class Service:
    image: str | Build
    """A registry's reference, `thaw:NAME`, or how to build it."""
    options: thaw.Options
    command: list[str] = dataclasses.field(default_factory=list)
    healthcheck: ComposeHealthcheck | None = None


def read_service(config: BaseModel | str | None, metadata: Mapping[str, object]) -> Service:
    if config is None:
        return Service("thaw:python", thaw.Options(memory=DEFAULT_MEMORY))
    if isinstance(config, ComposeConfig):
        return _only_service(config, Path.cwd())
    if not isinstance(config, str):
        raise ValueError(f"thaw does not take a {type(config).__name__} as its configuration")
    path = Path(config).absolute()
    if is_compose_file(config):
        return _only_service(_read_compose(path, metadata), path.parent)
    if is_dockerfile(config):
        return Service(Build(path, path.parent), thaw.Options(memory=DEFAULT_MEMORY))
    return Service(f"thaw:{config}", thaw.Options())


def is_compose_file(config: str) -> bool:
    return config.lower().endswith((".yaml", ".yml"))


def _read_compose(path: Path, metadata: Mapping[str, object]) -> ComposeConfig:
    variables = {**_read_env_file(path.with_name(".env"), required=False), **os.environ}
    for key, value in metadata.items():
        variables[METADATA_PREFIX + key.replace(" ", "_").upper()] = str(value)
    try:
        with path.open("rb") as file:
            document = interpolate(yaml.safe_load(file), variables)
        return ComposeConfig.model_validate(_as_inspect_takes_it(document))
    except (yaml.YAMLError, ValueError) as error:
        raise ValueError(f"cannot use {path}: {error}") from error


def _as_inspect_takes_it(document: Any) -> Any:
    """Compose allows a few things that Inspect's model of it refuses."""
    if not isinstance(document, dict) or not isinstance(document.get("services"), dict):
        raise ValueError("it has no 'services'")
    for service in document["services"].values():
        variables = service.get("environment") if isinstance(service, dict) else None
        if isinstance(variables, dict):
            service["environment"] = {name: _scalar(value) for name, value in variables.items()}
    return {key: value for key, value in document.items() if key not in ("version", "name")}


def _scalar(value: object) -> object:
    return str(value).lower() if isinstance(value, int | float) else value


def _read_env_file(path: Path, *, required: bool = True) -> dict[str, str]:
    if not required and not path.is_file():
        return {}
    with path.open(encoding="utf-8-sig") as file:
        variables = dotenv.dotenv_values(stream=file)
    return {name: value for name, value in variables.items() if value is not None}


def _only_service(config: ComposeConfig, folder: Path) -> Service:
    if len(config.services) != 1:
        raise ValueError(
            f"thaw runs one service in a sandbox, and this task has {len(config.services)} "
            f"({', '.join(config.services)}). Put them into one image, or run Compose inside a "
            "sandbox that has Docker."
        )
    (service,) = config.services.values()
    given = service.model_dump(exclude_defaults=True).keys() - service.extensions.keys()
    if refused := sorted(given - _HONOURED - _NEEDLESS):
        raise ValueError(f"thaw cannot honour the service's {', '.join(refused)}")

    extension = _Extension.model_validate(service.extensions.get("x-thaw") or {})
    options = thaw.Options(
        **_machine(service),
        disk=extension.disk,
        env=_variables(service, folder),
        user=service.user,
        workdir=service.working_dir,
        mounts=[_mount(volume, folder) for volume in service.volumes or []],
        network=_network(config, service, extension),
    )
    command = _words(service.entrypoint) + _words(service.command)
    return Service(_image(service, folder), options, command, service.healthcheck)


def _image(service: ComposeService, folder: Path) -> str | Build:
    build = ComposeBuild(context=service.build) if isinstance(service.build, str) else service.build
    if build is not None:
        context = folder / (build.context or ".")
        dockerfile = context / (build.dockerfile or "Dockerfile")
        return Build(dockerfile, context, no_cache=bool(build.no_cache))
    if not service.image:
        raise ValueError("the service has neither an image nor a build")
    return str(service.image)


def _words(command: list[str] | str | None) -> list[str]:
    return shlex.split(command) if isinstance(command, str) else command or []


def _machine(service: ComposeService) -> thaw.Options:
    resources = service.deploy and service.deploy.resources
    if resources and resources.reservations and resources.reservations.devices:
        raise ValueError("thaw cannot honour the service's devices: a sandbox has no GPU")
    limits = resources and resources.limits
    cpus = service.cpus or (limits and limits.cpus) or 1
    memory = service.mem_limit or (limits and limits.memory) or DEFAULT_MEMORY
    return thaw.Options(cpus=math.ceil(float(cpus)), memory=thaw.parse_size(memory))


def _variables(service: ComposeService, folder: Path) -> dict[str, str]:
    variables: dict[str, str] = {}
    files = [service.env_file] if isinstance(service.env_file, str) else service.env_file
    for name in files or []:
        variables.update(_read_env_file(folder / name))

    given = service.environment or {}
    if isinstance(given, list):
        items = (item.partition("=") for item in given)
        given = {name: value if equals else None for name, equals, value in items}
    for name, value in given.items():
        if value is not None:
            variables[name] = value
        elif name in os.environ:
            variables[name] = os.environ[name]
    return variables


def _mount(volume: str | ComposeVolumeMount, folder: Path) -> thaw.Mount:
    if isinstance(volume, str):
        source, target, flags = (*volume.split(":", 2), "", "")[:3]
        kind = "bind" if re.match(r"[./~]", source) and target else "volume"
        read_only = "ro" in flags.split(",")
        volume = ComposeVolumeMount(
            type=kind, source=source, target=target or source, read_only=read_only
        )
    if volume.type != "bind" or not (volume.read_only and volume.source and volume.target):
        raise ValueError(
            f"thaw cannot honour the volume at {volume.target}: "
            "samples share only read-only folders of the host"
        )
    return thaw.Mount(folder / Path(volume.source).expanduser(), volume.target)


def _network(
    config: ComposeConfig, service: ComposeService, extension: _Extension
) -> thaw.Network | None:
    if service.network_mode not in (None, "bridge", "none"):
        raise ValueError(f"thaw cannot honour the service's network_mode {service.network_mode}")
    if extension.allow is not None:
        return thaw.Network(allow=extension.allow)
    defined = config.networks or {}
    joined = [defined.get(name) or {} for name in service.networks or ["default"]]
    if service.network_mode == "none" or all(network.get("internal") for network in joined):
        return None
    return PUBLIC_NETWORK

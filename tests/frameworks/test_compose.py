"""What Inspect's provider makes of a task's Compose file. No guest is needed."""

import pytest

import thaw
from thaw.frameworks.inspect_ai.compose import Build, read_service

TYPICAL = """\
version: "3.8"
services:
  default:
    build: .
    init: true
    command: tail -f /dev/null
    cpus: 1.5
    mem_limit: 0.5gb
    env_file: settings.env
    environment:
      PORT: 8000
      DEBUG: true
      FROM_HOST:
    network_mode: none
"""


@pytest.fixture
def read(tmp_path):
    def read(service, metadata=None):
        services = f"services:\n  default: {{image: app, {service}}}\n"
        (tmp_path / "compose.yaml").write_text(services + "networks: {closed: {internal: true}}")
        return read_service(str(tmp_path / "compose.yaml"), metadata or {})

    return read


@pytest.mark.parametrize("saved", [{}, {"newline": "\r\n", "encoding": "utf-8-sig"}])
def test_a_typical_file_however_it_was_saved(tmp_path, monkeypatch, saved):
    monkeypatch.setenv("FROM_HOST", "passed")
    (tmp_path / "compose.yaml").write_text(TYPICAL, **saved)
    (tmp_path / "settings.env").write_text("NAME=größe\n\nPORT=1\n", **saved)
    service = read_service(str(tmp_path / "compose.yaml"), {})
    assert service.image == Build(tmp_path / "Dockerfile", tmp_path)
    assert service.command == ["tail", "-f", "/dev/null"]
    options = service.options
    assert (options["cpus"], options["memory"], options["network"]) == (2, 512 << 20, None)
    assert options["env"] == {
        "NAME": "größe",
        "PORT": "8000",
        "DEBUG": "true",
        "FROM_HOST": "passed",
    }


@pytest.mark.parametrize(
    ("service", "network"),
    [
        ("", thaw.Network(allow=["*"])),
        ("networks: [closed]", None),
        ("x-thaw: {allow: [pypi.org]}", thaw.Network(allow=["pypi.org"])),
    ],
)
def test_the_network_is_the_files(read, service, network):
    assert read(service).options["network"] == network


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("$$SET $SET ${SET}x $UNSET.", "$SET yes yesx ."),
        ("${EMPTY:-a} ${EMPTY-b} ${UNSET-${SET}}", "a  yes"),
        ("${SET:+a} ${EMPTY:+b} ${EMPTY+c}", "a  c"),
        ("${SAMPLE_METADATA_TWO_WORDS}", "x\nuser: $SET"),
    ],
)
def test_variables_are_filled_in_and_stay_text(read, monkeypatch, written, meant):
    monkeypatch.setenv("SET", "yes")
    monkeypatch.setenv("EMPTY", "")
    service = read(f"environment: {{A: '{written}'}}", {"two words": "x\nuser: $SET"})
    assert (service.options["env"], service.options["user"]) == ({"A": meant}, None)


@pytest.mark.parametrize(
    ("service", "message"),
    [
        ("cap_drop: [ALL], read_only: true", "cannot honour the service's cap_drop, read_only"),
        ("network_mode: host", "network_mode host"),
        ("volumes: ['./out:/out']", "volume at /out"),
        ("volumes: ['data:/data:ro']", "volume at /data"),
        ("deploy: {resources: {reservations: {devices: [{count: 1}]}}}", "no GPU"),
        ("x-thaw: {alow: []}", "alow"),
        ("imgae: typo", "Unknown field: 'imgae'"),
        ("user: '${WHO:?name one}'", "WHO is not set: name one"),
        ("user: '${'", "names no variable"),
        ("}\n  database: {image: postgres", r"has 2 \(default, database\)"),
        ("[", "cannot use .*compose.yaml"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(read, service, message):
    with pytest.raises(ValueError, match=message):
        read(service)

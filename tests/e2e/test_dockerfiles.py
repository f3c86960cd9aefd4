"""`thaw image add --dockerfile`, with the real Buildah and a registry of the tests' own."""

import pytest

import thaw
from harness import BUILD
from image_kit import Layout, busybox_layer, file, tar
from mirror import REGISTRY, inside_mirror

SMALL = ("--memory", "128M")
BYTE_ORDER_MARK = "\ufeff"


def write_project(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


def as_on_windows(*lines):
    return BYTE_ORDER_MARK + "".join(f"{line}\r\n" for line in lines)


def build(cli, name, folder, *flags, status=0, dockerfile="Dockerfile"):
    words = ["image", "add", name, "--dockerfile", dockerfile, ".", *flags]
    return cli(*words, cwd=folder, status=status).stderr


def shell(cli, name, script):
    return cli("run", "--from", name, "--cold", *SMALL, "sh", "-c", script, status=0).stdout


@pytest.mark.slow
def test_a_small_build_on_a_stored_image(cli, tmp_path):
    program = file("bin/inspect", (BUILD / "tests/images/inspect").read_bytes(), mode=0o755)
    cli("image", "add", "Base.1", "-", "--env", "HOME=/$kept", input=tar(program), status=0)
    dockerfile = as_on_windows(
        "FROM thaw:Base.1",
        "ARG SHADE",
        'ENV COLOUR="$SHADE blue"',
        "WORKDIR /app",
        "COPY . .",
        "USER 77:88",
        'RUN ["inspect", \\',
        '     "whoami"]',
    )
    ignored = as_on_windows("*.log", "/cache/", "!kept.log", ".dockerignore")
    files = dict.fromkeys(["main.py", "debug.log", "kept.log", "cache/a"], "")
    write_project(tmp_path, {"Dockerfile": dockerfile, ".dockerignore": ignored, **files})
    progress = build(cli, "small", tmp_path, "--build-arg", "SHADE=$(dark), 'very'")
    assert "build: uid=77" in progress

    with thaw.Sandbox("small", memory="128M", cold=True) as box:
        facts = box.run(["inspect", "whoami"], check=True).stdout.splitlines()
        assert {"uid=77", "gid=88", "cwd=/app", "COLOUR=$(dark), 'very' blue"} <= set(facts)
        assert "HOME=/$kept" in facts
        assert {one.name for one in box.files.list(".")} == {"Dockerfile", "main.py", "kept.log"}


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mirror")
    with inside_mirror(folder) as made:
        made.layout = Layout(folder / "oci", busybox_layer(), config=["--config.env", "PATH=/bin"])
        yield made


STAGES = f"""
FROM {REGISTRY}/busybox:1 AS fetch
RUN wget -qO /greeting http://www.example.com/ && echo left behind >/scratch

FROM {REGISTRY}/busybox:1 AS final
SHELL ["/bin/sh", "-ec"]
WORKDIR /srv
COPY --from=fetch --chown=web /greeting .
COPY . context/
RUN --mount=type=secret,id=thaw-ca ls /run/secrets >secrets
USER web

FROM final AS broken
RUN echo the last words; exit 3
"""


@pytest.fixture
def stages(tmp_path):
    files = {"build/app.Dockerfile": STAGES, "build/app.Dockerfile.dockerignore": "build\n"}
    return write_project(tmp_path, {**files, ".dockerignore": "*\n", "notes": ""})


def build_stages(cli, name, folder, *flags, status):
    return build(cli, name, folder, *flags, status=status, dockerfile="build/app.Dockerfile")


@pytest.mark.soak
@pytest.mark.root
def test_stages_from_a_registry_and_then_a_setup(cli, mirror, stages):
    flags = [*mirror.flags(REGISTRY, "www.example.com"), "--target", "final"]
    build_stages(cli, "staged", stages, *flags, "--setup", "echo set up >more", status=0)
    script = "id -un; pwd; cat greeting secrets more; find . -user web; ls context; ls /scr*; :"
    expected = ["web", "/srv", "hello", "thaw-ca", "set up", "./greeting", "notes"]
    assert shell(cli, "staged", script).splitlines() == expected


@pytest.mark.soak
@pytest.mark.root
def test_a_failing_step_is_one_error_and_stores_nothing(cli, mirror, stages, thaw_home):
    flags = mirror.flags(REGISTRY, "www.example.com")
    *progress, error = build_stages(cli, "broken", stages, *flags, status=125).splitlines()
    assert any(line.endswith("build: the last words") for line in progress)
    assert error.startswith("thaw: cannot build 'build/app.Dockerfile'")
    assert 'STEP "RUN echo the last words; exit 3"' in error
    assert "broken" not in cli("ls", status=0).stdout.split()
    assert list((thaw_home / "staging").iterdir()) == []


@pytest.mark.soak
@pytest.mark.root
def test_a_build_reaches_only_what_the_rules_allow(cli, mirror, stages, tmp_path):
    mirror.forget()
    said = build_stages(cli, "denied", stages, *mirror.flags(REGISTRY), status=125)
    assert "denied www.example.com: no rule allows" in said

    write_project(tmp_path, {"Dockerfile": "FROM fedora\n"})
    said = build(cli, "denied", tmp_path, *mirror.flags(REGISTRY), status=125)
    assert "denied registry-1.docker.io: no rule allows" in said
    assert "the build had no network" in build(cli, "denied", tmp_path, status=125)
    assert set(mirror.queries) == {REGISTRY}


ON_THE_DEFAULT_IMAGE = """
FROM thaw:python
USER user
WORKDIR /home/user
RUN --mount=type=secret,id=thaw-ca,mode=0444 sudo -u user curl -sSo reply \\
    --cacert /run/secrets/thaw-ca -H "Authorization: thaw-secret-KEY-placeholder" \\
    https://api.example.com/
"""


@pytest.mark.soak
@pytest.mark.root
def test_a_step_on_the_default_image_uses_a_secret(cli, mirror, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "the-real-value")
    write_project(tmp_path, {"Dockerfile": ON_THE_DEFAULT_IMAGE})
    build(cli, "extended", tmp_path, *mirror.flags(), "--secret", "KEY@api.example.com")
    assert mirror.requests[-1]["headers"]["Authorization"] == "the-real-value"
    assert shell(cli, "extended", "id -un; sudo id -un; cat reply") == "user\nroot\nhello\n"

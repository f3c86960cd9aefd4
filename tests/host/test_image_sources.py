"""`thaw image add` without a guest: how it tells paths, names and references apart, and pulls."""

import http.server
import re

import pytest

from harness import http_server
from image_kit import file, run, tar

pytest_plugins = ["image_fixtures"]


def test_bad_sources_and_names(home, tmp_path):
    assert "not a tar archive" in home.refuse(b"FROM debian\n")
    assert "it is empty" in home.refuse(b"")
    assert "it is a URL" in home.refuse("https://a.invalid/b:1", env={"PATH": tmp_path})
    home.add(tar(file("a")))
    assert "is taken" in home.call("image0", tar(file("b")), status=125)
    assert "is taken" in home.call("python", tar(file("b")), status=125)
    (tmp_path / "image0").mkdir()
    assert "write ./image0 or thaw:image0" in home.refuse("image0", cwd=tmp_path)
    assert home.add("thaw:image0", cwd=tmp_path).names() == {"a"}


@pytest.mark.parametrize(
    ("source", "is_reference"),
    [(text, True) for text in ("app:1", "a.invalid/b", "docker://app", "app@sha256:0")]
    + [(text, True) for text in ("app.target:1", "localhost/app", "folder:1", "program:1")]
    + [(text, False) for text in ("app:1.0.tar.gz", "a.d/app.TGZ")]
    + [(text, False) for text in ("rootfs", "build/rootfs", "./a:1", "app.tar:1", "oci:a:1")],
)
def test_a_mistyped_path_is_never_pulled(home, tmp_path, source, is_reference):
    (tmp_path / "folder").mkdir()
    (tmp_path / "program").write_text("#!/bin/sh\n")
    line = home.refuse(source, env={"PATH": tmp_path}, cwd=tmp_path)
    assert ("pulling needs skopeo" if is_reference else "no such file") in line


def test_a_layout_or_an_archive_wins_over_a_reference(home, layout, tmp_path):
    layout.path.rename(tmp_path / "folder")
    run("tar", "-cf", "plain", "-C", "folder", ".", cwd=tmp_path)
    run("tar", "-czf", "packed", "-C", "folder", ".", cwd=tmp_path)
    for source in "folder:latest", "plain:latest", "packed:latest":
        assert home.add(source, env={"PATH": tmp_path}, cwd=tmp_path).names() == {"a", "c"}


@pytest.fixture
def registry(layout, tmp_path):
    """Serves `layout` as app:latest on loopback. Gives the reference and skopeo's settings."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.rpartition("/")[2]
            blob = layout.blob(layout.index[0] if name == "latest" else {"digest": name})
            body = blob.read_bytes() if blob.is_file() else b"{}"
            self.send_response(200 if blob.exists() else 404)
            self.send_header("Content-Type", layout.index[0]["mediaType"])
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with http_server(Handler) as server:
        host = f"127.0.0.1:{server.server_port}"
        settings = tmp_path / ".config/containers/registries.conf"
        settings.parent.mkdir(parents=True)
        settings.write_text(f'[[registry]]\nlocation = "{host}"\ninsecure = true\n')
        yield f"{host}/app", {"HOME": tmp_path, "CONTAINERS_REGISTRIES_CONF": settings}


def test_a_registry_reference_goes_through_skopeo(home, registry):
    reference, env = registry
    assert home.add(f"{reference}:latest", env=env).names() == {"a", "c"}
    assert f"pulling docker://{reference}:latest" in home.progress
    assert list((home.path / "staging").iterdir()) == []
    assert re.search("skopeo failed: .*manifest", home.refuse(f"{reference}:absent", env=env))
    assert "size limit" in home.refuse(f"docker://{reference}", "--max-size", "4K", env=env)


def test_a_digest_wins_over_the_tag_before_it(home, layout, registry):
    reference, env = registry
    digest = layout.index[0]["digest"]
    for name in reference, f"{reference}:absent", f"docker://{reference}:absent":
        assert home.add(f"{name}@{digest}", env=env).names() == {"a", "c"}

"""A world that also has an apt repository and a container registry, for guests to fetch from."""

import contextlib
import ctypes
from hashlib import sha256
from pathlib import Path

import thaw
from image_kit import run
from world import PUBLIC, RESOLVER, Site, World

REGISTRY = "registry.example.com"
PACKAGES = "packages.example.com"
USE_THE_MIRROR = f"echo 'deb [trusted=yes] http://{PACKAGES}/debian ./' >/etc/apt/sources.list"


class MirrorSite(Site):
    def page_debian(self):
        path = self.server.repository / self.argument.strip("/")
        if path.is_file():
            self.reply(path.read_bytes())
        else:
            self.reply(b"", 404)

    def page_v2(self):
        """Every name and tag is the one image of the layout."""
        layout = self.server.layout
        folder, _, name = self.path.rpartition("/")
        if folder.endswith("/manifests"):
            (manifest,) = layout.index
            self.reply(layout.blob(manifest).read_bytes(), Content_Type=manifest["mediaType"])
        elif folder.endswith("/blobs"):
            self.reply(layout.blob({"digest": name}).read_bytes())
        else:
            self.reply(b"{}")


class Mirror(World):
    repository = None  # a folder with a Packages file
    layout = None

    def __init__(self, folder):
        super().__init__(folder)
        self.zone[REGISTRY] = [PUBLIC]

    def _serve_http(self, connection):
        MirrorSite(connection, connection.getpeername(), self)

    def flags(self, *allowed):
        rules = [word for rule in allowed for word in ("--allow", rule)]
        return [*rules, "--resolver", RESOLVER, "--ca-file", self.ca_file]

    def rules(self, *allowed, **more):
        return thaw.Network(allow=allowed, resolver=RESOLVER, **more)


def join_network(namespace):
    assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0


@contextlib.contextmanager
def inside_mirror(folder):
    """Takes root. This thread enters the namespace, and with it all that it starts."""
    with (
        contextlib.closing(Mirror(folder)) as mirror,
        Path("/proc/thread-self/ns/net").open() as outside,
        Path(f"/proc/{mirror.pid}/ns/net").open() as inside,
    ):
        join_network(inside)
        try:
            yield mirror
        finally:
            join_network(outside)


def make_repository(folder, package, files):
    """A repository with one package. `files` maps its paths to their text, and all are programs."""
    control = f"Package: {package}\nVersion: 1\nArchitecture: all\nMaintainer: a\nDescription: b\n"
    for name, text in {"DEBIAN/control": control, **files}.items():
        path = folder / "tree" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    archive = folder / f"{package}.deb"
    run("dpkg-deb", "--root-owner-group", "-Znone", "--nocheck", "-b", folder / "tree", archive)
    data = archive.read_bytes()
    place = f"Filename: {archive.name}\nSize: {len(data)}\nSHA256: {sha256(data).hexdigest()}\n"
    (folder / "Packages").write_text(control + place)
    return folder

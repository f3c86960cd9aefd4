"""Makes container images for the tests: layers by tarfile, and all around them by umoci."""

import hashlib
import io
import json
import os
import platform
import shutil
import struct
import subprocess
import tarfile
from pathlib import Path

from harness import BUILD, SUPPORT, Cli

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
CONTAINER_PACKAGES = BUILD / "tests/container-packages"
NOBODY = 65534
SYSTEM_PATH = {**os.environ, "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
TIME = 1_700_000_000
# Version 2, effective: CAP_NET_RAW.
NET_RAW = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)


def entry(name, kind, data=b"", xattrs=None, **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size, info.mtime = kind, len(data), TIME
    info.mode = 0o755 if kind == tarfile.DIRTYPE else 0o644
    for key, value in (xattrs or {}).items():
        info.pax_headers[f"SCHILY.xattr.{key}"] = value.decode(errors="surrogateescape")
    for key, value in fields.items():
        setattr(info, key, value)
    return info, data


def file(name, data=b"", **fields):
    return entry(name, tarfile.REGTYPE, data, **fields)


def directory(name, **fields):
    return entry(name, tarfile.DIRTYPE, **fields)


def symlink(name, target, **fields):
    return entry(name, tarfile.SYMTYPE, linkname=target, **fields)


def hard_link(name, target):
    return entry(name, tarfile.LNKTYPE, linkname=target)


def tar(*entries):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return output.getvalue()


def run(*command, **options):
    result = subprocess.run([str(word) for word in command], capture_output=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def zstd(data):
    return run("zstd", "-c", input=data)


def digest_of(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


class Layout:
    """An OCI layout that umoci makes, and that a test may then alter."""

    def __init__(self, path, *layers, config=()):
        self.path = Path(path)
        run("umoci", "init", "--layout", path)
        self.add_image("latest", *layers, config=config)

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    def add_image(self, tag, *layers, config=()):
        image = f"{self.path}:{tag}"
        run("umoci", "new", "--image", image)
        for layer in layers:
            scratch = self.path.with_name("layer.tar")
            scratch.write_bytes(layer)
            run("umoci", "raw", "add-layer", "--image", image, scratch)
        if config:
            run("umoci", "config", "--image", image, *config)

    def blob(self, descriptor):
        return self.path / "blobs" / descriptor["digest"].replace(":", "/")

    def read(self, descriptor):
        return json.loads(self.blob(descriptor).read_bytes())

    def put(self, content, like):
        """Stores bytes or a document, and gives `like` with its digest and size."""
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        descriptor = {**like, "digest": digest_of(data), "size": len(data)}
        self.blob(descriptor).write_bytes(data)
        return descriptor

    @property
    def index(self):
        return json.loads((self.path / "index.json").read_text())["manifests"]

    @index.setter
    def index(self, manifests):
        document = {"schemaVersion": 2, "manifests": manifests}
        (self.path / "index.json").write_text(json.dumps(document))

    @property
    def manifest(self):
        return self.read(self.index[0])

    @manifest.setter
    def manifest(self, document):
        self.index = [self.put(document, self.index[0])]

    def replace_layer(self, number, data, suffix="+gzip"):
        manifest = self.manifest
        kind = {"mediaType": "application/vnd.oci.image.layer.v1.tar" + suffix}
        manifest["layers"][number] = self.put(data, kind)
        self.manifest = manifest

    def change_config(self, **fields):
        manifest = self.manifest
        manifest["config"] = self.put(self.read(manifest["config"]) | fields, manifest["config"])
        self.manifest = manifest


def as_ordinary_user(folder):
    """Gives a CLI and its options for a user who is not root and owns all in `folder`."""
    environment = {"THAW_HOME": folder / "home"}
    if os.getuid() != 0:
        return Cli(), {"env": environment}
    # That user may be unable to reach the build.
    for source in (BUILD / "bin/thaw", BUILD / "lib/libthaw.so.1", SUPPORT / "thaw-image"):
        copy = folder / "thaw" / source.relative_to(BUILD)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, copy)
    for path in (folder, *folder.rglob("*")):
        os.lchown(path, NOBODY, NOBODY)
    environment["THAW_SUPPORT_DIR"] = folder / "thaw/lib/thaw"
    options = {"env": environment, "user": NOBODY, "group": NOBODY, "extra_groups": []}
    return Cli(folder / "thaw/bin/thaw"), options


LONG_PATH = "long/" + "d" * 100 + "/" + "f" * 94
ACL = struct.pack(
    "<I" + "HHi" * 5, 2, *(1, 6, -1), *(2, 4, 1234), *(4, 4, -1), *(16, 4, -1), *(32, 0, -1)
)

# Every kind of entry, and every way in which a layer can change those below it.
RICH_LAYERS = [
    tar(
        directory("."),
        *(directory(name) for name in ("usr", "usr/lib", "opaque", "opaque/old", "gone", "kinds")),
        symlink("libs", "usr/lib"),
        symlink("absolute", "/usr/lib"),
        file("deleted", b"deleted"),
        file("returns", b"first"),
        file("gone/inner", b"inner"),
        file("opaque/lower", b"lower"),
        file("opaque/old/lower", b"lower"),
        file("becomes-directory", b"file"),
        directory("becomes-file"),
        file("becomes-file/inner"),
        directory("keeps-content", mode=0o700, xattrs={"user.old": b"1"}),
        file("keeps-content/inner"),
        file("linked", b"shared"),
        hard_link("link-a", "linked"),
        file("kinds/empty"),
        file("kinds/blocks", bytes(range(256)) * 1000 + b"tail"),
        file("kinds/zeros", bytes(600_000) + b"end"),
        file("kinds/setuid", b"x", mode=0o4755, uid=1000, gid=1001),
        file("kinds/large-ids", uid=3_000_000, gid=70_000, mode=0),
        file("kinds/capable", b"x", xattrs={"security.capability": NET_RAW}),
        file("kinds/attributes", xattrs={"user.small": b"\0\xff", "user.large": b"v" * 2000}),
        file("kinds/acl", mode=0o640, xattrs={"system.posix_acl_access": ACL}),
        file("kinds/fine-time", pax_headers={"mtime": "4102444800.123456789"}),
        file("kinds/caf\u00e9 cafe\u0301 \udcff"),
        directory("kinds/sticky", mode=0o1777),
        symlink("kinds/short", "x" * 59, uid=5),
        symlink("kinds/long", "y" * 60),
        entry("kinds/fifo", tarfile.FIFOTYPE),
        entry("kinds/null", tarfile.CHRTYPE, devmajor=1, devminor=3),
        entry("kinds/disk", tarfile.BLKTYPE, devmajor=259, devminor=70_000),
        file(LONG_PATH, b"long"),
        *(file(f"many/{number:03}-{'n' * (number % 50)}") for number in range(300)),
    ),
    tar(
        file(".wh.deleted"),
        file(".wh.returns"),
        file(".wh.gone"),
        directory("becomes-directory"),
        file("becomes-file", b"file"),
        directory("keeps-content", mode=0o750, uid=7),
        file("libs/through-link", b"relative"),
        file("absolute/through-absolute-link", b"absolute"),
        hard_link("link-b", "linked"),
    ),
    tar(
        file("returns", b"second"),
        file("linked", b"replaced"),
        directory("opaque"),
        file("opaque/before", b"before"),
        file("opaque/old/upper", b"upper"),
        file("opaque/.wh..wh..opq"),
        file("opaque/after", b"after"),
        file("same-layer", b"stays"),
        file(".wh.same-layer"),
    ),
]


def busybox_layer():
    """A small system with a shell. Only the soak has its package."""
    package = run("dpkg-deb", "--fsys-tarfile", CONTAINER_PACKAGES / "busybox-static.deb")
    with tarfile.open(fileobj=io.BytesIO(package)) as archive:
        (member,) = (one for one in archive if one.name.endswith("bin/busybox"))
        program = archive.extractfile(member).read()
    tools = "sh cat echo find httpd id ls mkdir nc pwd sleep sort wget".split()
    return tar(
        file("bin/busybox", program, mode=0o755),
        *(symlink(f"bin/{tool}", "busybox") for tool in tools),
        file("etc/passwd", b"root:x:0:0::/:\nweb:x:1500:1500::/:\n"),
        directory("tmp", mode=0o1777),
    )

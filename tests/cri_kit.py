"""containerd with its CRI plugin, and a registry with stand-ins for the images that it pulls."""

import contextlib
import http.server
import json
import re
from pathlib import Path

from engine_kit import PREFIX, daemon, root_archive, scratch
from harness import BUILD, CHECKOUT, http_server
from image_kit import ARCHITECTURE, digest_of, directory, file, tar

EXAMPLE = CHECKOUT / "examples/kubernetes"
SOCKET = Path("/run/containerd/containerd.sock")
ENDPOINT = f"unix://{SOCKET}"
OCI = "application/vnd.oci.image"

SETTINGS = """
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "registry.k8s.io/pause:latest"
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
[plugins."io.containerd.grpc.v1.cri".containerd]
default_runtime_name = "crun"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.crun]
runtime_type = "io.containerd.runc.v2"
options = {{ BinaryName = "crun" }}
[plugins."io.containerd.grpc.v1.cri".registry.mirrors."*"]
endpoint = ["http://127.0.0.1:{port}"]
"""
NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [
        {
            "type": "ptp",
            "ipam": {
                "type": "host-local",
                "subnet": "10.88.0.0/16",
                "routes": [{"dst": "0.0.0.0/0"}],
            },
        },
        {"type": "portmap", "capabilities": {"portMappings": True}},
    ],
}

# Not `sleep`, which critest looks for among a pod's processes.
WAIT = "trap exit TERM INT; tail -f /dev/null & wait"
WEB_SERVER = f"""#!/bin/sh
echo "httpd is starting"
echo $$ >/var/run/nginx.pid
echo served >/tmp/index.html
/bin/httpd -p "$1" -h /tmp
{WAIT}
"""


def script(name, text):
    return file(name, f"#!/bin/sh\n{text}\n".encode(), mode=0o755)


# What critest expects of its BusyBox, and Debian's lacks.
EXTRAS = tar(
    *(directory(name) for name in ("var", "var/run", "usr", "usr/sbin")),
    script("bin/pgrep", 'exec pidof "$@"'),
    script("bin/ipcs", "exec cat /proc/sysvipc/shm"),
    file("usr/sbin/nginx", WEB_SERVER.encode(), mode=0o755),
    file(
        "etc/passwd",
        b"root:x:0:0::/root:/bin/sh\nwww-data:x:33:33::/:\nnobody:x:65534:65534::/:\n"
        b"default-user:x:1000:1000::/:\n",
    ),
    file(
        "etc/group",
        b"root:x:0:\nwww-data:x:33:\nnogroup:x:65534:\ndefault-user:x:1000:\n"
        b"group-defined-in-image:x:50000:default-user\n",
    ),
)


def web_server(port):
    """critest looks for nginx's name for its first process."""
    return {"Cmd": ["/usr/sbin/nginx", str(port), "master process"]}


# By the last part of the repository's name. Any other is plain BusyBox.
CONFIGURATIONS = {
    "pause": {"Cmd": ["sh", "-c", WAIT]},
    "nginx": web_server(80),
    "httpd": web_server(80),
    f"hostnet-nginx-{ARCHITECTURE}": web_server(12003),
    "nonewprivs": {"Cmd": ["/effective-user"]},
    "test-image-user-uid": {"User": "1002"},
    "test-image-user-username": {"User": "www-data"},
    "test-image-user-uid-group": {"User": "1003:1003"},
    "test-image-user-username-group": {"User": "www-data:1004"},
    "test-image-predefined-group": {"User": "1000"},
}


BLOBS = {}


def add_blob(kind, content):
    data = content if isinstance(content, bytes) else json.dumps(content).encode()
    digest = digest_of(data)
    BLOBS[digest] = data
    return {"mediaType": f"{OCI}.{kind}", "digest": digest, "size": len(data)}


class Registry(http.server.BaseHTTPRequestHandler):
    """It makes up an image for every name."""

    def make_image(self, repository, tag):
        name = repository.rpartition("/")[2]
        # critest expects these to differ, but for the tags of one repository.
        identity = name if name == "test-image-tags" else f"{name}:{tag}"
        settings = {"Cmd": ["sh"], "Env": ["PATH=/bin"], "Labels": {"stands-in-for": identity}}
        config = {
            "architecture": ARCHITECTURE,
            "os": "linux",
            "config": settings | CONFIGURATIONS.get(name, {}),
            "rootfs": {"type": "layers", "diff_ids": [one["digest"] for one in self.server.layers]},
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{OCI}.manifest.v1+json",
            "config": add_blob("config.v1+json", config),
            "layers": self.server.layers,
        }
        return add_blob("manifest.v1+json", manifest)["digest"]

    def do_HEAD(self):
        repository, reference = re.match(r"/v2/(.+)/\w+/([^/?]+)", self.path).groups()
        digest = reference if ":" in reference else self.make_image(repository, reference)
        data = BLOBS.get(digest, b"")
        self.send_response(200 if data else 404)
        self.send_header("Content-Type", f"{OCI}.manifest.v1+json")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Docker-Content-Digest", digest)
        self.end_headers()
        return data

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def registry():
    setuid = (BUILD / "tests/images/effective_user").read_bytes()
    layers = root_archive().read_bytes(), EXTRAS, tar(file("effective-user", setuid, mode=0o4755))
    with http_server(Registry) as server:
        server.layers = [add_blob("layer.v1.tar", layer) for layer in layers]
        yield server.server_port


@contextlib.contextmanager
def containerd():
    """With the example's settings, and crun as its default."""
    Path("/etc/cni/net.d").mkdir(parents=True, exist_ok=True)
    Path("/etc/cni/net.d/pods.conflist").write_text(json.dumps(NETWORK))
    example = (EXAMPLE / "containerd.toml").read_text().replace("/usr/local", PREFIX)
    settings = scratch("containerd") / "cri.toml"
    with registry() as port:
        settings.write_text(example + SETTINGS.format(port=port))
        with daemon(["containerd", "--config", settings], SOCKET.exists) as process:
            yield process

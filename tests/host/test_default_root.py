"""The default root is built from the host's mirrors, and must not remember them."""

import re

from harness import SUPPORT
from image_kit import SYSTEM_PATH, run

PUBLIC_HOST = re.compile(r"(\w+\.)+(debian\.org|ubuntu\.com)")


def test_apt_and_pip_know_only_public_hosts(tmp_path):
    for request in f"rdump /etc/apt {tmp_path}", f"dump /etc/pip.conf {tmp_path}/pip.conf":
        run("debugfs", "-R", request, SUPPORT / "python.ext4", env=SYSTEM_PATH)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    settings = "".join(path.read_text() for path in files if path.suffix not in (".gpg", ".asc"))
    hosts = set(re.findall(r"://([^/\s]+)", settings))
    assert hosts
    assert [host for host in hosts if not PUBLIC_HOST.fullmatch(host)] == []
    assert "proxy" not in settings.lower()

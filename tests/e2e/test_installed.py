"""An installed thaw needs neither the checkout nor the cache."""

import os
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, CHECKOUT

# In a mount namespace of its own: shows the tree $1 at $2, then covers the other folders.
RUN_WITH_FOLDERS_HIDDEN = """
set -e
mount --bind "$1" "$2"
thaw=$2/bin/thaw
shift 2
for folder; do [ ! -d "$folder" ] || mount -t tmpfs hidden "$folder"; done
exec "$thaw" run --cold -- echo installed
"""


@pytest.mark.root
@pytest.mark.parametrize(
    "tree", ["installed", pytest.param("from-deb/usr", marks=pytest.mark.soak)]
)
def test_runs_a_command(tmp_path, tree):
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "thaw")
    hidden = [os.environ.get("THAW_CACHE", cache), BUILD, CHECKOUT]
    prefix = tmp_path / "prefix"
    prefix.mkdir()
    result = subprocess.run(
        ["unshare", "--mount", "sh", "-c", RUN_WITH_FOLDERS_HIDDEN, "sh"]
        + [BUILD / "tests" / tree, prefix, *hidden],
        env={"PATH": "/usr/bin:/bin", "THAW_HOME": tmp_path / "home", "THAW_LAB": "never"},
        cwd=tmp_path,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout) == (0, "installed\n"), result.stderr

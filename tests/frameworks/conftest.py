"""The adapters' tests. `make test-frameworks` runs them in the frameworks' own environment."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from harness import BUILD

sys.path.append(str(BUILD / "tests/frameworks/metadata"))
os.environ.update(
    HARBOR_TELEMETRY="0", LANGSMITH_TRACING="false", LITELLM_LOCAL_MODEL_COST_MAP="True"
)


def pytest_configure(config):
    for marker in "benchmark", "vcr":
        config.addinivalue_line("markers", f"{marker}: of LangChain's suites for models")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def small_base(cli):
    """A few of the host's programs. A build on the default image takes the lab far too long."""
    programs = [f"/bin/{name}" for name in "awk bash cat chmod find mkdir rm sh".split()]
    libraries = re.findall(r"\s(/\S+) \(", subprocess.check_output(["ldd", *programs], text=True))
    with tempfile.TemporaryDirectory() as root:
        subprocess.run(["cp", "--parents", "-L", *programs, *set(libraries), root], check=True)
        Path(root, "etc").mkdir()
        Path(root, "etc/passwd").write_text("root:x:0:0::/:/bin/sh\n")
        Path(root).chmod(0o755)
        cli("image", "add", "small", root, status=0)
    return "thaw:small"

"""Runs Python with Ray on its path, in a network namespace with no way out.

usage: with_ray.py ARGUMENT...

Ray finds its own address by routing to a public one, and looks for a cloud's metadata service.
"""

import contextlib
import os
import subprocess
import sys
import tempfile

from harness import BUILD, CHECKOUT, SUPPORT
from namespace import Namespace

# Ray's own limits are for a machine that is neither emulated nor busy with other tests.
PATIENCE = {
    "RAY_agent_register_timeout_ms": "600000",
    "RAY_worker_register_timeout_seconds": "600",
    "RAY_raylet_start_wait_time_s": "600",
    "RAY_gcs_server_port_wait_time_s": "600",
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "600",
}


def main() -> int:
    with contextlib.closing(Namespace()) as namespace, tempfile.TemporaryDirectory() as home:
        environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("RAY_")},
            "PYTHONPATH": f"{CHECKOUT}/tools/python:{BUILD}/tests/ray/python",
            "THAW_LIBRARY": str(BUILD / "lib/libthaw.so"),
            "THAW_SUPPORT_DIR": str(SUPPORT),
            "THAW_HOME": f"{home}/store",
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",  # Or the tests that run beside these would starve them.
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
            **PATIENCE,
            # As on a laptop, Ray then keeps to the loopback address.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        return subprocess.call([*namespace.enter, sys.executable, *sys.argv[1:]], env=environment)


if __name__ == "__main__":
    sys.exit(main())

"""Builds thaw with make, and puts the library, the CLI and the support folder into the wheel."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_py import build_py

CHECKOUT = Path(__file__).resolve().parent
BUILD = os.environ.get("THAW_BUILD", "build")
# `make dist` sets this for a build that brings its own libraries, and so suits any Python there.
PORTABLE_PLATFORM = os.environ.get("THAW_WHEEL_PLATFORM")
PRODUCTS = ("bin/thaw", "lib/libthaw.so.1", "lib/thaw")


class BuildWithLibrary(build_py):  # type: ignore[misc]
    def run(self) -> None:
        if subprocess.run(["make", f"BUILD={BUILD}"], cwd=CHECKOUT).returncode:
            sys.exit("thaw: make failed. If a package is missing, run 'make deps' in a clone.")
        super().run()
        # An editable install finds the checkout's build/ by itself.
        if self.editable_mode:
            return
        for product in PRODUCTS:
            source = CHECKOUT / BUILD / product
            target = Path(self.build_lib, "thaw/_prefix", product)
            target.parent.mkdir(parents=True, exist_ok=True)
            # Both follow links, so nothing in the wheel leads back to the cache.
            if source.is_dir():
                shutil.copytree(source, target)
            else:
                shutil.copy(source, target)


class NativeDistribution(Distribution):  # type: ignore[misc]
    def has_ext_modules(self) -> bool:
        return True


def version() -> str:
    return str(
        re.findall(r'#define THAW_VERSION "(.*)"', (CHECKOUT / "include/thaw.h").read_text())[0]
    )


def wheel_options() -> dict[str, str]:
    if PORTABLE_PLATFORM:
        return {"plat_name": PORTABLE_PLATFORM}
    # Deflating the root disk would take longer than all the rest of an install.
    return {"compression": "stored"}


# setuptools would otherwise work in build/lib, which is make's.
with tempfile.TemporaryDirectory() as scratch:
    setup(
        version=version(),
        cmdclass={"build_py": BuildWithLibrary},
        distclass=Distribution if PORTABLE_PLATFORM else NativeDistribution,
        options={"build": {"build_base": scratch}, "bdist_wheel": wheel_options()},
    )

"""What a distribution other than Debian 12 meets: missing packages, and AppArmor's profile."""

import os
import shutil
import subprocess

import pytest

from harness import CHECKOUT


def run_deps(tmp_path, *arguments, **scripts):
    """Runs `make deps`' script with only the tools that it needs, and these stand-ins."""
    for name in ("dirname", "realpath", "basename", "sed", "grep", "env", "node", "npm"):
        (tmp_path / name).symlink_to(shutil.which(name))
    for name, body in scripts.items():
        script = tmp_path / name.replace("_", "-")
        script.write_text(f"#!/bin/sh\n{body}\n")
        script.chmod(0o755)
    command = [CHECKOUT / "scripts/deps.sh", *arguments]
    variables = {"PATH": tmp_path, "HOME": tmp_path}
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def test_without_apt_the_error_says_what_to_supply(tmp_path):
    result = run_deps(tmp_path)
    assert result.returncode == 1
    assert all(word in result.stderr for word in ("libslirp", "KERNEL_SRC", "ROOT_SRC", "MUSL_LIB"))


def test_a_package_that_apt_lacks_is_named_with_its_stand_in(tmp_path):
    result = run_deps(
        tmp_path,
        sudo="exit 0",
        apt_get="echo lists",
        apt_cache="exit 0",
        dpkg_query='case "$4" in linux-source-*) ;; *) printf installed ;; esac',
    )
    assert result.returncode == 1
    assert result.stderr.count("\n  - ") == 1
    assert "linux-source-6.12: set KERNEL_SRC" in result.stderr


def test_make_names_a_missing_library(tmp_path):
    command = ["make", "-C", CHECKOUT, f"BUILD={tmp_path}", "check-packages", "CLI_PACKAGES=absent"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode != 0
    assert "are missing: absent\n" in result.stderr


@pytest.mark.parametrize(("version", "is_linked"), [("3.0", False), ("4.0", True)])
def test_the_profile_is_switched_on_only_where_apparmor_can_read_it(tmp_path, version, is_linked):
    profiles = tmp_path / "etc/apparmor.d"
    (profiles / "abi").mkdir(parents=True)
    (profiles / "abi" / version).touch()
    variables = {**os.environ, "DPKG_ROOT": str(tmp_path)}
    for _ in ("install", "upgrade"):
        subprocess.run([CHECKOUT / "mk/deb/postinst", "configure"], env=variables, check=True)
    assert (profiles / "thaw").is_symlink() == is_linked
    subprocess.run([CHECKOUT / "mk/deb/prerm", "remove"], env=variables, check=True)
    assert not (profiles / "thaw").is_symlink()


@pytest.mark.parametrize(
    ("progress", "text"),
    [("250 1000 60", "25%, about 3 min left"), ("900 1000 90", "90%, under a minute left")],
)
def test_a_long_step_estimates_its_end(progress, text):
    command = ["bash", "-c", f"source scripts/cache.sh; estimate {progress}"]
    assert subprocess.check_output(command, cwd=CHECKOUT, text=True) == f"{text}\n"


def test_the_demo_installs_no_test_tools(tmp_path):
    scripts = {
        "sudo": 'shift; exec "$@"',
        "apt_get": 'echo "$@"',
        "apt_cache": "echo 'Candidate: 1'",
        "dpkg_query": "exit 1",
    }
    installed = run_deps(tmp_path, "--to-build", **scripts).stdout.split()
    assert {"gcc", "mmdebstrap", "python3-pip"} <= set(installed)
    assert "clang" not in installed

"""Runs the tiers of tests that `make` has built, and ends with `N passed, N failed`."""

import argparse
import grp
import json
import os
import platform
import signal
import subprocess
import sys
from collections import Counter
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

from job_pool import Job, run_jobs

BUILD = Path(os.environ.get("THAW_BUILD", "build")).absolute()
ARM64_BUILD = BUILD / "arm64"
LOGS = BUILD / "test-logs"
THAW = str(BUILD / "bin/thaw")
PYTEST = [str(BUILD / "venv/bin/python"), "-m", "pytest"]
SOAK = os.environ.get("THAW_SOAK") == "1"
FUZZ_SECONDS = int(os.environ.get("FUZZ_SECONDS", "0"))
WATCHDOG_SECONDS = (4 * 3600 if SOAK else 1800) + FUZZ_SECONDS
ROOT = 0
ORDINARY_USER = os.getuid() or 1000
NO_TESTS_COLLECTED = 5
LAB_SCRATCH = "/dev/scratch"  # A disk of its own in each lab, much faster than shared files.

# These need a compiler or compiled wheels, which the arm64 lab lacks.
NOT_IN_ARM64_LAB = ["installed", "portable"]
ARM64_PROBE_TESTS = ["host_kernel_test", "snapshot_test"]

# One program for each of these, so that their labs share a store and make its template once.
SHARING_A_STORE = {
    "servers": ["tests/host/test_server_*.py", "tests/host/test_mcp.py"],
    "labs": ["tests/host/test_fallback.py", "tests/host/test_kept_labs.py"],
}

OLD_KERNEL = "6.1"
# Where the host has no KVM, the other KVM tests run on the old kernel alone.
KVM_TESTS_FOR_EACH_KERNEL = ["host_kernel_test"]
OLD_KERNEL_E2E = ["tests/e2e/test_hosts.py"]
PARALLEL_E2E = ["tests/parallel"]
FLEET_E2E = "tests/fleet/test_linux.py"

FRAMEWORKS_PYTEST = [str(BUILD / "tests/frameworks/suites/bin/python"), "-m", "pytest"]
FRAMEWORKS_PYTEST += ["--disable-plugin-autoload", "-panyio", "-ptimeout", "-oanyio_mode=auto"]
FRAMEWORKS_WITHOUT_GUEST = ["test_compose.py", "test_stored_images.py"]


@cache
def host_kvm() -> str:
    """One of hardware, software and none."""
    doctor = subprocess.run([THAW, "doctor", "--json"], stdout=subprocess.PIPE, check=False)
    return str(json.loads(doctor.stdout)["kvm"])


def is_brief() -> bool:
    """With no KVM at all everything needs the lab, so the slowest tests are left to the soak."""
    return not SOAK and not Path("/dev/kvm").exists()


def as_host_user(user: int) -> list[str]:
    if user == os.getuid():
        return []
    if user == ROOT:
        passed = [f"THAW_BUILD={BUILD}", f"THAW_SOAK={int(SOAK)}", "PYTHONDONTWRITEBYTECODE=1"]
        return ["sudo", "--non-interactive", "env", *passed]
    groups = f"--groups={grp.getgrnam('kvm').gr_gid}"
    return ["setpriv", f"--reuid={user}", f"--regid={user}", groups, "env", "HOME=/nonexistent"]


def in_lab(user: int, *options: str) -> list[str]:
    return [THAW, "lab", *options, "--user", str(user), "--", "env", f"TMPDIR={LAB_SCRATCH}"]


def with_linux_kvm(user: int) -> list[str]:
    """What to put before a command so that `user` runs it on a KVM that can boot Linux."""
    return as_host_user(user) if host_kvm() == "hardware" else in_lab(user)


def in_arm64_lab(user: int = ROOT) -> list[str]:
    """The same for the cross build. The tools' virtual environment finds that lab's Python."""
    variables = [f"THAW_BUILD={ARM64_BUILD}", f"THAW_SUPPORT_DIR={ARM64_BUILD}/lib/thaw"]
    return [*in_lab(user, "--arch", "arm64"), *variables]


def has_ordinary_user() -> bool:
    if host_kvm() != "hardware" or os.getuid() != ROOT:
        return True
    check = ["sh", "-c", '[ -w /dev/kvm -a -r "$0" -a -x "$1" ]', THAW, f"{BUILD}/venv/bin/pytest"]
    has_group = any(group.gr_name == "kvm" for group in grp.getgrall())
    return has_group and subprocess.call([*as_host_user(ORDINARY_USER), *check]) == 0


def programs(pattern: str, build: Path = BUILD) -> list[Path]:
    return [build / source.with_suffix("") for source in sorted(Path().glob(pattern))]


def check_job(program: Path, prefix: list[str], place: str = "") -> Job:
    command = [*prefix, "env", "CK_TAP_LOG_FILE_NAME=-", str(program)]
    return Job(f"{program.relative_to(BUILD)}{place}", command)


def pytest_job(name: str, prefix: list[str], arguments: list[str]) -> Job:
    return Job(name, [*prefix, *PYTEST, "--tap", "--quiet", *arguments])


def unit_jobs() -> list[Job]:
    return [check_job(program, []) for program in programs("tests/unit/*_test.c")]


def kvm_jobs() -> list[Job]:
    tests = programs("tests/kvm/*_test.c")
    if is_brief():
        tests = [test for test in tests if test.name in KVM_TESTS_FOR_EACH_KERNEL]
    tests += programs("tests/kvm/*_threads_test.c", BUILD / "tsan")
    prefix = with_linux_kvm(os.getuid()) if tests and host_kvm() == "none" else []
    return [check_job(program, prefix) for program in tests]


def old_kernel_jobs() -> list[Job]:
    """Always in the lab, whatever the host's own KVM is."""
    lab, place = in_lab(ROOT, "--kernel", OLD_KERNEL), f" on Linux {OLD_KERNEL}"
    jobs = [pytest_job(f"tests/e2e{place}", lab, OLD_KERNEL_E2E)]
    return jobs + [check_job(program, lab, place) for program in programs("tests/kvm/*_test.c")]


def parallel_jobs() -> list[Job]:
    """vCPUs that run at the same moment, which takes a host with two CPUs."""
    prefix = [] if host_kvm() == "hardware" else in_lab(os.getuid(), "--cpus", "2")
    return [pytest_job("tests/parallel", prefix, PARALLEL_E2E)]


def engine_jobs() -> list[Job]:
    """Always in a lab, which has no network card and whose files the tests may cover."""
    files = sorted(Path("tests/engines").glob("test_*.py"))
    return [pytest_job(str(file), in_lab(ROOT), [str(file)]) for file in files]


def short_conformance_jobs() -> list[Job]:
    files = ["tests/engines/test_validation.py", "tests/engines/test_critest.py"]
    return [pytest_job(f"{file}: a short set", in_lab(ROOT), [file]) for file in files]


def frameworks_jobs() -> list[Job]:
    """Each file has a lab to itself, since importing a framework there takes minutes."""
    jobs = []
    for file in sorted(Path("tests/frameworks").glob("test_*.py")):
        prefix = [] if file.name in FRAMEWORKS_WITHOUT_GUEST else with_linux_kvm(os.getuid())
        jobs.append(Job(str(file), [*prefix, *FRAMEWORKS_PYTEST, "--tap", "--quiet", str(file)]))
    return jobs


def fuzz_job(program: Path) -> Job:
    """Brief and repeatable, from the seeds alone; or long, with a corpus that is kept."""
    name = program.name.removesuffix("_fuzz")
    folders = [Path("tests/fuzz/seeds", name), Path("tests/fuzz/seeds", program.name)]
    corpus = BUILD / "corpus" / name
    limits = [f"-max_total_time={FUZZ_SECONDS}"]
    if not FUZZ_SECONDS:
        corpus = BUILD / "brief-corpus" / name
        limits = ["-seed=1", "-runs=20000", "-max_total_time=5"]
        for leftover in corpus.glob("*"):
            leftover.unlink()
    corpus.mkdir(parents=True, exist_ok=True)
    command = [str(program), *limits, "-timeout=60", f"-artifact_prefix={LOGS}/{name}-"]
    command += [str(folder) for folder in (corpus, *folders) if folder.is_dir()]
    return Job(str(program.relative_to(BUILD)), command, is_one_test=True)


def fuzz_jobs() -> list[Job]:
    return [fuzz_job(program) for program in programs("tests/fuzz/*_fuzz.c")]


def collect(*arguments: str) -> list[str]:
    """The names of the tests that pytest would run. This also compiles them for the lab."""
    command = [*PYTEST, "--collect-only", "--quiet", *arguments]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode not in (0, NO_TESTS_COLLECTED):
        print(f"{result.stdout}\n0 passed, 1 failed")
        sys.exit(1)
    return [line for line in result.stdout.splitlines() if "::" in line and line[0] != " "]


def count_by_file(tests: list[str]) -> Counter[str]:
    return Counter(test.partition("::")[0] for test in tests)


def host_jobs() -> list[Job]:
    files = count_by_file(collect("tests/host", "-m", "not root"))
    jobs = []
    for name, patterns in SHARING_A_STORE.items():
        shared = [file for file in files if any(fnmatch(file, pattern) for pattern in patterns)]
        if shared:
            jobs.append(pytest_job(f"tests/host: {name}", [], [*shared, "-m", "not root"]))
        for file in shared:
            del files[file]
    jobs += [pytest_job(file, [], [file, "-m", "not root"]) for file in files]
    if needing_root := collect("tests/host", "-m", "root"):
        prefix = [] if os.getuid() == ROOT else with_linux_kvm(ROOT)
        jobs.append(pytest_job("tests/host as root", prefix, needing_root))
    return jobs


def fleet_jobs() -> list[Job]:
    """A Ray cluster takes minutes to start in the lab, so only the soak starts one there."""
    python = [PYTEST[0], "tests/with_ray.py", *PYTEST[1:], "--tap", "--quiet"]
    # On the wall clock, Ray's processes would not start within its own fixed limits.
    ray_lab = in_lab(os.getuid(), "--memory", "8G", "--clock", "instructions")
    jobs = []
    if not is_brief():
        prefix = ray_lab if host_kvm() == "none" else []
        arguments = ["tests/fleet", f"--ignore={FLEET_E2E}"]
        jobs.append(Job("tests/fleet", [*prefix, *python, *arguments]))
    if SOAK:
        lab = [] if host_kvm() == "hardware" else ray_lab
        jobs.append(Job(FLEET_E2E, [*lab, *python, FLEET_E2E]))
    return jobs


def compat_jobs() -> list[Job]:
    """The first release's store holds x86-64 guests."""
    return (
        [pytest_job("tests/compat", [], ["tests/compat"])] if platform.machine() == "x86_64" else []
    )


def balance(files: Counter[str], head_start: int) -> tuple[list[str], list[str]]:
    """Splits files in two by their number of tests. The first half already has `head_start`."""
    halves: tuple[list[str], list[str]] = ([], [])
    loads = [head_start, 0]
    for file, count in files.most_common():
        lighter = loads.index(min(loads))
        halves[lighter].append(file)
        loads[lighter] += count
    return sorted(halves[0]), sorted(halves[1])


def e2e_jobs() -> list[Job]:
    """Half of the files as root and half as an ordinary user; under soak, all as both."""
    own = ["tests/aarch64"] if platform.machine() == "aarch64" else []
    files = count_by_file(collect("tests/e2e", *own, "-m", "not root"))
    needing_root = collect("tests/e2e", "-m", "root")
    first, second = balance(files, len(needing_root))
    if SOAK:
        first = second = sorted(files)
    if host_kvm() == "hardware" and os.getuid() != ROOT and not SOAK:
        first, second = [], sorted(files)  # Ask for sudo only where a test needs it.
    elif not has_ordinary_user():
        print("note: an ordinary user cannot reach the build or /dev/kvm, so root runs everything")
        first, second = sorted(files), []
    first = first + [test for test in needing_root if test.partition("::")[0] not in first]

    jobs = []
    if first:
        jobs.append(pytest_job("tests/e2e as root", with_linux_kvm(ROOT), first))
    if second:
        arguments = [*second, "-m", "not root"]
        jobs.append(pytest_job("tests/e2e as a user", with_linux_kvm(ORDINARY_USER), arguments))
    return jobs


def short_arm64_jobs() -> list[Job]:
    tests = [ARM64_BUILD / "tests/kvm" / name for name in ARM64_PROBE_TESTS]
    return [
        pytest_job("arm64: a short part", in_arm64_lab(), ["tests/aarch64"]),
        *(check_job(program, in_arm64_lab()) for program in tests),
        pytest_job("tests/cross", [], ["tests/cross"]),
    ]


def arm64_jobs() -> list[Job]:
    files = count_by_file(collect("tests/e2e"))
    for name in NOT_IN_ARM64_LAB:
        del files[f"tests/e2e/test_{name}.py"]
    first, second = balance(files, 0)
    needing_root = collect(*second, "-m", "root")
    c_tests = programs("tests/kvm/*_test.c", ARM64_BUILD) + programs(
        "tests/unit/*_test.c", ARM64_BUILD
    )
    return [
        pytest_job("arm64: e2e as root", in_arm64_lab(), ["tests/aarch64", *first, *needing_root]),
        pytest_job(
            "arm64: e2e as a user", in_arm64_lab(ORDINARY_USER), [*second, "-m", "not root"]
        ),
        pytest_job("tests/cross", [], ["tests/cross"]),
        *(check_job(program, in_arm64_lab()) for program in c_tests),
    ]


# The longest come first, so that the short ones fill the gaps.
TIERS = {
    "e2e": e2e_jobs,
    "host": host_jobs,
    "fleet": fleet_jobs,
    "compat": compat_jobs,
    "old-kernel": old_kernel_jobs,
    "kvm": kvm_jobs,
    "unit": unit_jobs,
    "fuzz": fuzz_jobs,
}
SOAK_TIERS = {"frameworks": frameworks_jobs, "parallel": parallel_jobs, "engines": engine_jobs}
OTHER_TIERS = {
    "arm64": arm64_jobs,
    "arm64-short": short_arm64_jobs,
    "conformance-short": short_conformance_jobs,
}


def main() -> int:
    known = TIERS | SOAK_TIERS | OTHER_TIERS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tiers", nargs="*", metavar="TIER", help=", ".join(known))
    parser.add_argument("--user", type=int, default=os.getuid(), help="who runs --pytest")
    parser.add_argument("--pytest", nargs=argparse.REMAINDER, help="only run pytest, on a good KVM")
    options = parser.parse_args()
    if options.pytest is not None:
        place = in_arm64_lab if "arm64" in options.tiers else with_linux_kvm
        command = [*place(options.user), *PYTEST, *options.pytest]
        os.execvp(command[0], command)
    if unknown := set(options.tiers) - set(known):
        parser.error(f"no such tier: {', '.join(unknown)}")

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if is_brief():
        os.environ["THAW_BRIEF"] = "1"
        print("note: this host has no KVM, so the tests marked slow are left to `make soak`")
    tiers = options.tiers or (TIERS | SOAK_TIERS if SOAK else TIERS)
    jobs = [job for tier in tiers for job in known[tier]()]
    print(f"running {len(jobs)} test programs; their logs grow in {LOGS}", flush=True)
    total = run_jobs(jobs, LOGS, WATCHDOG_SECONDS)
    for failure in total.failures:
        print(f"FAILED {failure}")
    print(total)
    return 1 if total.failures or not total.passed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)

"""Kubernetes' suite for container runtimes, through containerd."""

import json
import subprocess

import pytest

from cri_kit import ENDPOINT, containerd
from engine_kit import scratch
from harness import BUILD, eventually
from runtime_kit import thaw_processes

SHORT_SET = ["execSync \\[", "starting container with volume \\[", "portforward \\[", "OOMKilled"]

# Parts of the names of the specs that fail. docs/runtime.md has the reasons.
FAILS_WITH_CRUN = [
    "StopPodSandbox should not return an error if not found",
    "StopContainer should not return an error if not found",
    "public image with digest",
    "support MaskedPaths",
]
FAILS_ONLY_WITH_THAW = [
    "HostPID",
    "HostIpc is true",
    "HostNetwork is true",
    "'rshared'",
    "'rslave'",
]
LEAST_SHARE = 0.93


@pytest.fixture(scope="module", autouse=True)
def cri():
    with containerd():
        yield


def run_critest(handler, *options):
    """The names of the specs that passed, and what each that failed said."""
    report = scratch("logs") / f"critest-{handler}.json"
    command = [BUILD / "tests/conformance/critest", "--runtime-endpoint", ENDPOINT]
    command += ["--runtime-handler", handler, "--ginkgo.json-report", report, "--ginkgo.no-color"]
    subprocess.run([*command, "--ginkgo.timeout", "3h", *options], cwd="/", check=False)
    passed, failed = [], {}
    for spec in json.loads(report.read_text())[0]["SpecReports"]:
        name = " ".join([*(spec["ContainerHierarchyTexts"] or []), spec["LeafNodeText"]])
        if spec["LeafNodeType"] == "It" and spec["State"] == "passed":
            passed.append(name)
        elif "Failure" in spec and spec["State"] != "skipped":
            failed[name] = spec["Failure"]["Message"]
    print(f"{handler}: {len(passed)} passed; failed:", json.dumps(failed, indent=1))
    return passed, failed


def check_failures(failed, expected):
    unexpected = {name for name in failed if not any(part in name for part in expected)}
    assert (unexpected, len(failed)) == (set(), len(expected))


def test_a_short_set():
    passed, failed = run_critest("thaw", "--ginkgo.focus", "|".join(SHORT_SET))
    assert (len(passed), failed) == (len(SHORT_SET), {})
    eventually(lambda: not thaw_processes())


@pytest.mark.soak
def test_all_with_crun():
    check_failures(run_critest("crun")[1], FAILS_WITH_CRUN)


@pytest.mark.soak
def test_all_with_thaw():
    passed, failed = run_critest("thaw")
    check_failures(failed, FAILS_WITH_CRUN + FAILS_ONLY_WITH_THAW)
    assert len(passed) / (len(passed) + len(FAILS_ONLY_WITH_THAW)) >= LEAST_SHARE

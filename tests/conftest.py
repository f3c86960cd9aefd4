"""The rules and fixtures that the host and end-to-end tests share."""

import itertools
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from harness import BRIEF, BUILD, CHECKOUT, SOAK, SUPPORT, Cli

WATCHDOG_SECONDS = 3 * 3600 if SOAK else 400


def is_expected_failure(report):
    """They are strict: one that passes has failed."""
    return report.skipped and hasattr(report, "wasxfail")


class TapReporter:
    """Prints a line for each result, as the C tests do, for scripts/run_tests.py to count."""

    def __init__(self, config):
        self.config = config
        self.numbers = itertools.count(1)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            verdict = "ok" if report.passed or is_expected_failure(report) else "not ok"
            line = f"{verdict} {next(self.numbers)} - {report.nodeid} # {report.duration:.1f} s"
            terminal = self.config.get_terminal_writer()
            terminal.write(f"\n{line}\n", flush=True)


def pytest_addoption(parser):
    parser.addoption("--tap", action="store_true", help="print a TAP line for each test")


def pytest_configure(config):
    # The tests bring their own servers, which the machine's proxy could not reach.
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    # A shell's background job ignores these, and so would every program that a test interrupts.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    if config.getoption("tap"):
        config.pluginmanager.register(TapReporter(config))


def is_left_out(item):
    marks = {mark.name for mark in item.iter_markers()}
    return ("soak" in marks and not SOAK) or ("slow" in marks and BRIEF)


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if is_left_out(item)])
    items[:] = [item for item in items if not is_left_out(item)]
    for item in items:
        item.add_marker(pytest.mark.timeout(WATCHDOG_SECONDS))


def forbid_skip(report):
    if report.skipped and not is_expected_failure(report):
        report.outcome = "failed"
        report.longrepr = f"no test may be skipped: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return forbid_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return forbid_skip((yield))


@pytest.fixture(scope="session", autouse=True)
def thaw_home():
    """The run's own THAW_HOME. Its tests share it, so each template is made once."""
    home = Path(tempfile.mkdtemp(prefix="thaw-test-"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("THAW_HOME", str(home))
        patch.setenv("THAW_LAB", "never")
        patch.setenv("THAW_SUPPORT_DIR", str(SUPPORT))
        patch.setenv("THAW_LIBRARY", str(BUILD / "lib/libthaw.so"))
        patch.setenv("PYTHONPATH", str(CHECKOUT / "tools/python"), prepend=os.pathsep)
        yield home
    shutil.rmtree(home)


@pytest.fixture(scope="session")
def cli():
    return Cli()

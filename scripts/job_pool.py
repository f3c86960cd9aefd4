"""Runs test programs side by side, and counts the TAP lines that they print."""

import os
import re
import signal
import subprocess
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path

TAP_LINE = re.compile(r"^(ok|not ok) \d+ - (.*)$", re.MULTILINE)
PASSING_NOISE = re.compile(r"^(ok \d+ - .*|[.FE]* *(\[ *\d+%\])?)\n", re.MULTILINE)
SHOWN_LINES = 200
GRACE_SECONDS = 10
PROGRESS_SECONDS = 60


@dataclass
class Job:
    name: str
    command: list[str]
    # A fuzzer prints no TAP: it is one test, judged by its exit status.
    is_one_test: bool = False
    process: subprocess.Popen[bytes] | None = None

    def log(self, folder: Path) -> Path:
        return folder / (re.sub(r"[^\w.]+", "-", self.name) + ".log")

    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def stop(self) -> None:
        if self.process and self.is_running():
            os.killpg(self.process.pid, signal.SIGTERM)
            try:
                self.process.wait(GRACE_SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(self.process.pid, signal.SIGKILL)


@dataclass
class Tally:
    passed: int = 0
    failures: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.passed} passed, {len(self.failures)} failed"


def judge(job: Job, status: int, output: str) -> Tally:
    """A program that fails, or runs no test, is a failure even if it names none."""
    results = TAP_LINE.findall(output)
    if job.is_one_test:
        results = [("ok", job.name)] if status == 0 else []
    failures = [name for verdict, name in results if verdict != "ok"]
    tally = Tally(len(results) - len(failures), failures)
    if status != 0 and not failures:
        failures.append(f"{job.name}: ended with status {status}")
    elif not results:
        failures.append(f"{job.name}: ran no test")
    return tally


def run_job(job: Job, logs: Path, watchdog: float) -> tuple[Tally, str]:
    log = job.log(logs)
    start = time.monotonic()
    with log.open("ab") as file:
        file.truncate(0)
        job.process = subprocess.Popen(
            job.command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
        )
        try:
            job.process.wait(watchdog)
        except subprocess.TimeoutExpired:
            job.stop()
            file.write(f"\nstopped by the watchdog after {watchdog:.0f} s\n".encode())
    output = log.read_text(errors="replace")
    tally = judge(job, job.process.wait(), output)
    verdict = "FAIL" if tally.failures else "ok"
    report = f"{verdict:4} {job.name}: {tally} in {time.monotonic() - start:.0f} s"
    if tally.failures:
        lines = PASSING_NOISE.sub("", output).splitlines()[-SHOWN_LINES:]
        report += "".join(f"\n     | {line}" for line in [*lines, f"(all of it: {log})"])
    return tally, report


def describe_running(jobs: list[Job], logs: Path) -> str:
    def describe(job: Job) -> str:
        done = len(TAP_LINE.findall(job.log(logs).read_text(errors="replace")))
        return f"{job.name} ({done} tests so far)"

    return ", ".join(describe(job) for job in jobs if job.is_running())


def run_jobs(jobs: list[Job], logs: Path, watchdog: float) -> Tally:
    logs.mkdir(parents=True, exist_ok=True)
    total = Tally()
    start = time.monotonic()
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        pending = {pool.submit(run_job, job, logs, watchdog) for job in jobs}
        while pending:
            ended, pending = wait(pending, PROGRESS_SECONDS, FIRST_COMPLETED)
            minutes, seconds = divmod(int(time.monotonic() - start), 60)
            progress = f"[{len(jobs) - len(pending)}/{len(jobs)} {minutes}:{seconds:02}]"
            if not ended:
                print(progress, "running", describe_running(jobs, logs), flush=True)
            for tally, report in (future.result() for future in ended):
                print(progress, report, flush=True)
                total.passed += tally.passed
                total.failures += tally.failures
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for job in jobs:
            job.stop()
    return total

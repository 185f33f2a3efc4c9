"""Time a call in fresh processes, from an empty compiler cache and from a warm one.

A job is a function `prepare(*arguments)`, named as "module:function". It does the imports and
builds the model, which are not timed, and returns the call to time. That call may return a
number, such as a maximised log-likelihood, by which to check that two tools did the same work.
"""

import json
import os
import pkgutil
import platform
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from time import perf_counter

ROOT = Path(__file__).parent.parent


@dataclass(frozen=True)
class Timing:
    """Seconds from an empty cache, the best seconds from a warm one, and the call's answer."""

    cold: float
    warm: float
    answer: float | None


def time_job(job: str, *arguments: str, warm_runs: int = 2) -> Timing:
    """Run a job once to fill a new compiler cache, then `warm_runs` times more on that cache."""
    with tempfile.TemporaryDirectory() as cache:
        report = Path(cache, "report.json")
        command = [sys.executable, "-m", "benchmarks.harness", str(report), job, *arguments]
        environment = os.environ | {
            "PYTENSOR_FLAGS": f"base_compiledir={cache}",
            "NUMBA_CACHE_DIR": cache,
        }
        seconds = []
        for _ in range(1 + warm_runs):
            run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
            if run.returncode:
                raise RuntimeError(f"{job}{arguments} failed:\n{run.stderr}")
            elapsed, answer = json.loads(report.read_text())
            seconds.append(elapsed)
    return Timing(cold=seconds[0], warm=min(seconds[1:]), answer=answer)


def speedup(ours: float, theirs: float) -> str:
    """Write a ratio of times with the times behind it."""
    return f"{theirs / ours:.1f}x ({ours:.2f} s / {theirs:.2f} s)"


def print_header(*columns: str) -> None:
    """Start a Markdown table."""
    print()
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: str) -> None:
    """Print a row of a Markdown table as soon as it is measured."""
    print(f"| {' | '.join(cells)} |", flush=True)


def describe_machine(*packages: str) -> str:
    """Say what the timings were taken on."""
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    return (
        f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, "
        f"Python {platform.python_version()}, {versions}"
    )


def _run_job(report: str, job: str, *arguments: str) -> None:
    call = pkgutil.resolve_name(job)(*arguments)
    start = perf_counter()
    answer = call()
    Path(report).write_text(json.dumps([perf_counter() - start, answer]))


if __name__ == "__main__":
    _run_job(*sys.argv[1:])

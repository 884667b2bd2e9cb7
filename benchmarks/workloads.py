"""Timing a feature through Python and the command line, beside its peer, at two sizes."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import chdir
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from shutil import rmtree

from harness import measure_min_seconds, print_speed_ratio

SIZES = (500, 5_000)
OUTPUT_DIRECTORY = "output"
"""Deleted before each timed call. It also holds the cache, so every call is cold."""
_MAX_REPEATED_SECONDS = 1.5


def measure_cold_seconds(work: Callable[[], object]) -> float:
    """Return the minimum of three timings, or the only one of a slow call."""
    timings = []
    while len(timings) < 3 and min(timings, default=0) < _MAX_REPEATED_SECONDS:
        rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
        timings.append(measure_min_seconds(work, 1))
    return min(timings)


@cache
def measure_import_seconds(python: str, modules: str) -> float:
    return measure_min_seconds(lambda: subprocess.run([python, "-c", f"import {modules}"], check=True), 2)


@dataclass(frozen=True)
class Peer:
    """`measure` returns the peer's seconds. Beside a command, the time for `python` to import `modules` is added."""

    name: str
    modules: str
    measure: Callable[[], float]
    python: str = sys.executable


def make_peer(name: str, modules: str, work: Callable[[], object]) -> Peer:
    __import__(modules.split(",")[0])
    return Peer(name, modules, cache(lambda: measure_cold_seconds(work)))


@dataclass(frozen=True)
class Workload:
    """`command` holds the arguments of `evaltools`, if the feature has a command."""

    name: str
    call: Callable[[], object]
    command: Sequence[str] | None
    peer: Peer


def run_command(arguments: Sequence[str]) -> None:
    process = subprocess.run([sys.executable, "-m", "evaltools", *arguments], capture_output=True, text=True)
    if process.returncode and (process.returncode != 1 or process.stderr):  # a failed gate exits with 1
        sys.exit(f"evaltools {' '.join(arguments)} exited with {process.returncode}:\n{process.stderr}")


def run_workloads(build_workloads: Callable[[int], Iterable[Workload]]) -> None:
    """Time `build_workloads(size)` for each size, in a temporary working directory."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("names", nargs="*", help="time only the workloads whose names start with one of these")
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    options = parser.parse_args()
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            os.environ["EVALTOOLS_CACHE"] = str(Path(directory, OUTPUT_DIRECTORY, "cache"))
            for workload in build_workloads(size):
                if not workload.name.startswith(tuple(options.names) or ""):
                    continue
                if size == options.sizes[0]:
                    measure_cold_seconds(workload.call)  # loads the modules
                peer, title = workload.peer, f"{workload.name}, {size:,} cases"
                print_speed_ratio(f"{title}, Python", measure_cold_seconds(workload.call), peer.name, peer.measure())
                if workload.command:
                    print_speed_ratio(
                        f"{title}, command",
                        measure_cold_seconds(lambda command=workload.command: run_command(command)),
                        peer.name,
                        peer.measure() + measure_import_seconds(peer.python, peer.modules),
                    )

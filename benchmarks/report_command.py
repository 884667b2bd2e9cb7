"""`evaltools report` against `evaltools compare` on the same runs, each as a new process.

    python benchmarks/report_command.py

The runs are the example's 500 cases, and 5,000 cases from scale.py. The report executes a notebook, so it is the slower
command: a ratio of 0.25 means that it takes four times as long.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import measure_min_seconds, print_speed_ratio
from scale import write_suite

import evaltools as et

RUN_NAMES = ("baseline", "candidate")
LARGE_CASE_COUNT = 5_000


def run_command(directory, command):
    subprocess.run(
        [sys.executable, "-m", "evaltools", *command.split()], cwd=directory, check=True, capture_output=True
    )


def print_report_ratio(directory, label):
    report_seconds, compare_seconds = (
        measure_min_seconds(partial(run_command, directory, command))
        for command in ("report candidate --baseline baseline", "compare baseline candidate")
    )
    job = f"`evaltools report`, {label} ({report_seconds / compare_seconds:.1f} times as long)"
    print_speed_ratio(job, report_seconds, "`evaltools compare`", compare_seconds)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for name in RUN_NAMES:
            et.example.scored(name).save(Path(directory, name))
        print_report_ratio(directory, "500 cases")
    with tempfile.TemporaryDirectory() as directory:
        write_suite(Path(directory), LARGE_CASE_COUNT)
        for name in RUN_NAMES:
            run_command(directory, f"score cases.jsonl {name}.jsonl --to {name}")
        print_report_ratio(directory, f"{LARGE_CASE_COUNT:,} cases")

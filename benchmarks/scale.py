"""Time and peak memory of scoring, saving, comparing and reporting as a suite grows, through the command line.

    python benchmarks/scale.py [CASES ...]

Memory is the highest sum of the resident sizes of a command and all its descendants, sampled 20 times a second.
A page that processes share counts once for each of them.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import psutil
from scoring import make_text_generator

CASE_COUNTS = [500, 5_000, 100_000, 1_000_000]
MAX_REPORT_CASES = 100_000
BLOCK_CASES = 100_000
SAMPLE_INTERVAL_SECONDS = 0.05


class Measurement(NamedTuple):
    seconds: float
    gigabytes: float
    last_line: str

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def write_suite(directory, case_count):
    """References and answers of about 60 words. One answer in six fails, and one in twenty differs between the runs."""
    rng, generate_text = np.random.default_rng(case_count), make_text_generator(case_count)
    halves = pl.Series([" ".join(generate_text().split()[:30]) for _ in range(min(case_count, 30_000))])
    phrases = halves.str.split(" ").list.slice(3, 2).list.join(" ")
    for start in range(0, case_count, BLOCK_CASES):
        numbers = pl.int_range(start, min(start + BLOCK_CASES, case_count), eager=True)
        half_indices, draws = rng.integers(len(halves), size=(6, len(numbers))), rng.random((3, len(numbers)))
        reference, answer, other_answer = (
            halves[left] + " " + halves[right] for left, right in np.split(half_indices, 3)
        )
        ids, phrase = "q" + numbers.cast(str), phrases[half_indices[0]]
        baseline = (phrase + " " + answer).zip_with(pl.Series(draws[0] < 5 / 6), answer)
        changed = other_answer.zip_with(pl.Series(draws[1] < 0.5), reference)
        tables = {
            "cases": pl.select(
                id=ids,
                capability="s" + (numbers % 6).cast(str),
                input="What about " + phrase + "?",
                topic="t" + (numbers % 11).cast(str),
                expected_behavior=pl.lit("answer"),
                reference=reference,
                must_contain=phrase.reshape((-1, 1)),
            ),
            "baseline": pl.select(id=ids, output=baseline),
            "candidate": pl.select(id=ids, output=changed.zip_with(pl.Series(draws[2] < 0.05), baseline)),
        }
        for name, table in tables.items():
            with (directory / f"{name}.jsonl").open("ab") as file:
                table.write_ndjson(file)


def measure_tree_bytes(root):
    """The sum of the resident sizes of the process `root` and its descendants."""
    total = 0
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


def measure_command(directory, *arguments):
    """Run `evaltools` with `arguments` in `directory`."""
    start, peak_bytes = time.perf_counter(), 0
    command = [sys.executable, "-m", "evaltools", *arguments]
    process = psutil.Popen(command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    while True:
        peak_bytes = max(peak_bytes, measure_tree_bytes(process))
        with suppress(subprocess.TimeoutExpired):
            stdout, stderr = process.communicate(timeout=SAMPLE_INTERVAL_SECONDS)
            break
    assert process.returncode == 0, stderr
    return Measurement(time.perf_counter() - start, peak_bytes / 1e9, stdout.splitlines()[-1])


def measure_suite(directory, case_count):
    """The cells of one row of the table."""
    write_suite(directory, case_count)
    scorings = [
        measure_command(directory, "score", "cases.jsonl", f"{name}.jsonl", "--to", name)
        for name in ("baseline", "candidate")
    ]
    scoring = Measurement(min(run.seconds for run in scorings), max(run.gigabytes for run in scorings), "")
    comparison = measure_command(directory, "compare", "baseline", "candidate")
    if case_count > MAX_REPORT_CASES:
        return [scoring, comparison, "", ""]
    report = measure_command(directory, "report", "candidate", "--baseline", "baseline")
    page_megabytes = (directory / report.last_line).stat().st_size / 1e6
    return [
        scoring,
        comparison,
        f"{report}, {page_megabytes:.2f} MB page",
        f"{report.seconds / comparison.seconds:.1f}",
    ]


def main():
    print("| Cases | Score and save | Compare | Report | Report / compare |\n|--:|--:|--:|--:|--:|")
    for case_count in map(int, sys.argv[1:] or CASE_COUNTS):
        with tempfile.TemporaryDirectory() as directory:
            cells = measure_suite(Path(directory), case_count)
        print(f"| {case_count:,} | {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()

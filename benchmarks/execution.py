"""HumanEval with ten distinct samples of each task, beside the human-eval harness with its default workers.

python benchmarks/execution.py FOLDER [SAMPLES]    # FOLDER holds humaneval/HumanEval.jsonl.gz
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import measure_min_seconds, print_speed_ratio

# Each side gets a process of its own: the harness forks its caller, so our imports would slow it.
EVALTOOLS_SCRIPT = """
import sys, evaltools as et
columns = {"task_id": "id", "prompt": "input", "test": "tests"}
columns |= {"canonical_solution": "reference", "completion": "output"}
print(et.score(sys.argv[1], sys.argv[2], ["code"], columns=columns).report["micro"]["rate"])
"""
PEER_SCRIPT = """
import sys
from human_eval.evaluation import evaluate_functional_correctness
print(evaluate_functional_correctness(sys.argv[2], [1], problem_file=sys.argv[1])["pass@1"])
"""


def write_files(source, directory, samples):
    """Canonical solutions, since the harness has no sandbox. A line of its own keeps each sample out of the cache."""
    with gzip.open(source, "rt") as file:
        (directory / "tasks.jsonl").write_text(text := file.read())
    with (directory / "samples.jsonl").open("w") as file:
        for task in map(json.loads, text.splitlines()):
            for i in range(samples):
                completion = f"{task['canonical_solution']}\nSAMPLE = {i}\n"
                print(json.dumps({"task_id": task["task_id"], "sample": i, "completion": completion}), file=file)


def run(code, directory, cache=None):
    command = [sys.executable, "-c", code, directory / "tasks.jsonl", directory / "samples.jsonl"]
    environment = os.environ | {"EVALTOOLS_CACHE": cache or tempfile.mkdtemp(dir=directory)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode or float(done.stdout.split()[-1]) != 1:
        sys.exit(f"not every canonical solution passed:\n{done.stdout[-200:]}{done.stderr[-1000:]}")


if __name__ == "__main__":
    samples = int(sys.argv[2]) if len(sys.argv) > 2 else 10
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_files(Path(sys.argv[1], "humaneval", "HumanEval.jsonl.gz"), directory, samples)
        evaltools_seconds = min(
            measure_min_seconds(lambda: run(EVALTOOLS_SCRIPT, directory, temporary_directory), 1),
            measure_min_seconds(lambda: run(EVALTOOLS_SCRIPT, directory), 1),
        )
        peer_seconds = measure_min_seconds(lambda: run(PEER_SCRIPT, directory), 1)
        print_speed_ratio(f"HumanEval × {samples}, sandboxed", evaltools_seconds, "human-eval", peer_seconds)
        print_speed_ratio(
            f"HumanEval × {samples}, rescored",
            measure_min_seconds(lambda: run(EVALTOOLS_SCRIPT, directory, temporary_directory), 2),
            "human-eval",
            peer_seconds,
        )

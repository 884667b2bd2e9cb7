"""Agreement of `choice`, `math` and `constraints` with published verdicts, and the speed of `math`.

python benchmarks/answer_scorers.py DATA

The rules were developed on the rows whose id has an even CRC-32; the others are held out.
"""

import gzip
import json
import subprocess
import sys
import zlib
from pathlib import Path

from harness import measure_min_seconds, print_speed_ratio
from ifeval import build_instruction_cases

MMLU_PRO_MODELS = ("gpt-4o-mini", "gemini-1.5-flash-002", "Meta-Llama-3_1-8B-Instruct")


def read_records(path):
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def is_held_out(case):
    return zlib.crc32(str(case["key"]).encode()) % 2 == 1


def build_choice_cases(data_directory, model):
    return [
        {"key": row["question_id"], "reference": row["answer"], "choices": row["options"], "output": row["output"]}
        | {"published": row["pred"] == row["answer"]}
        for row in read_records(data_directory / "mmlu-pro" / f"{model}.jsonl.gz")
        if row["pred"]
    ]


def build_math_cases(data_directory):
    """A problem with several answers requires all of them, so they form one comma-separated reference."""
    return [
        {"key": row["id"], "reference": ", ".join(dict.fromkeys(row["answer"]))}
        | {"output": row["output"], "published": row["accuracy"]}
        for row in read_records(data_directory / "math" / "deepseekmath-rl.jsonl.gz")
    ]


def compute_verdicts(cases, scorers):
    import evaltools as et

    verdicts = et.score([case | {"id": f"{index:06}"} for index, case in enumerate(cases)], scorers=scorers).verdicts
    return (verdicts["outcome"] == "pass").to_list()


def compute_math_verify_verdicts(cases):
    from math_verify import parse, verify

    return [verify(parse(f"${case['reference']}$"), parse(case["output"])) for case in cases]


def print_agreement(title, cases, verdicts):
    matches = [verdict == case["published"] for case, verdict in zip(cases, verdicts, strict=True)]
    held_out = [match for case, match in zip(cases, matches, strict=True) if is_held_out(case)]
    shares = " | ".join(f"{sum(part) / len(part):.2%} of {len(part):,}" for part in (matches, held_out))
    print(f"| {title} | {shares} |", flush=True)


def measure_cold_run(data_directory, implementation):
    """Time a new process, so that imports count and no cache is warm."""
    command = [sys.executable, __file__, data_directory, implementation]
    return measure_min_seconds(lambda: subprocess.run(command, check=True), repeats=1)


def main(data_directory, implementation=None):
    if implementation:
        cases = build_math_cases(data_directory)
        verdicts = (
            compute_verdicts(cases, ["math"]) if implementation == "math" else compute_math_verify_verdicts(cases)
        )
        print_agreement(f"MATH, {implementation}", cases, verdicts)
        return
    print("| Data | Agreement | Held out |\n|---|--:|--:|")
    for model in MMLU_PRO_MODELS:
        cases = build_choice_cases(data_directory, model)
        print_agreement(f"MMLU-Pro, {model}", cases, compute_verdicts(cases, ["choice"]))
    cases = build_instruction_cases(read_records(data_directory / "ifeval" / "gpt-4.jsonl.gz"))
    scorers = ["constraints", "not_contains", "language", "json(fences=True)"]
    print_agreement("IFEval", cases, compute_verdicts(cases, scorers))
    seconds, peer_seconds = (measure_cold_run(data_directory, name) for name in ("math", "math-verify"))
    print_speed_ratio("math, 2,500 outputs, new process", seconds, "math-verify", peer_seconds)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:3])

"""Judges against public labels, and the coverage of the corrected intervals.

    python benchmarks/judges.py DATA

DATA holds llmbar, llmfao and nq301. Recorded verdicts are replayed through the same code as those of a live judge.
"""

import argparse
import csv
import json
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

import evaltools as et
from evaltools.text.figures import format_number, format_points, percent, span

DRAWS = 2_000


def _read_rows(path: Path, delimiter: str = ",") -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def _make_reply(label: str) -> str:
    return json.dumps({"rationale": "recorded", "label": label})


def _case_id(case: dict) -> str:
    return case["id"].rpartition("#")[0]


def calibrate_on_llmbar(data: Path, judge: str, directory: Path) -> dict:
    """A judge's recorded replies in both orders on LLMBar's Natural set, against its authors' preferences."""
    path = data / "llmbar" / "LLMBar" / "Natural" / "evaluators" / judge / "Vanilla" / "result.json"
    rows = json.loads(path.read_text(encoding="utf-8"))

    def replay(case: dict) -> str:
        row = rows[int(_case_id(case))]
        swapped = re.search(r"<answer_A \w+>\n(.*?)\n</answer_A ", case["input"], re.S)[1] != row["output_1"]
        winner = row["results"][0][f"swap = {swapped}"]["winner"]
        return _make_reply("A" if (winner == "1") != swapped else "B") if winner in ("1", "2") else "no verdict"

    cases = [{"id": str(n), "input": row["input"]} for n, row in enumerate(rows)]
    outputs = {side: [{"id": str(n), "output": row[f"output_{side}"]} for n, row in enumerate(rows)] for side in "12"}
    arena = et.judges.pairwise(cases, outputs, et.judges.get("pairwise", replay), directory / judge)
    gold = pl.DataFrame(
        {"prompt_id": str(n), "model_a": "1", "model_b": "2", "winner": "model_a" if row["label"] == 1 else "model_b"}
        for n, row in enumerate(rows)
    )
    return et.calibrate_judge(arena, gold).report


def calibrate_on_llmfao(data: Path, judge: str) -> dict:
    """`gpt3` or `gpt4`, which saw each pair in one order, against the crowd's votes."""

    def records(name: str) -> pl.DataFrame:
        winner = pl.col("winner").replace({"left": "model_a", "right": "model_b"})
        table = pl.DataFrame(_read_rows(data / "llmfao" / name))
        return table.select(winner, prompt_id="prompt", model_a="left", model_b="right", shown_first=pl.lit("model_a"))

    return et.calibrate_judge(records(f"{judge}-crowd-comparisons.csv"), records("crowd-comparisons.csv")).report


def judge_nq301(data: Path, directory: Path):
    """GPT-4's recorded verdicts against the annotators'. A reply that is neither yes nor no is unscored."""

    def read(name: str) -> list[dict[str, str]]:
        return _read_rows(data / "nq301" / f"NQ301_{name}.tsv", "\t")

    gold = {row["Question"]: row["Gold answers"].split(" | ") for row in read("BEM")}
    output_text = {(row["Question"], row["Model answer"]): row["Acceptable?"] for row in read("gpt-4")}
    rows = read("human")
    cases = [
        {"id": str(n), "input": row["Question"], "reference": gold[row["Question"]], "output": row["Model answer"]}
        for n, row in enumerate(rows)
    ]

    def replay(case: dict) -> str:
        row = rows[int(_case_id(case))]
        return _make_reply(output_text.get((row["Question"], row["Model answer"]), ""))

    judged = et.judge(cases, et.judges.get("correctness", replay), to=directory / "nq301")
    return et.calibrate_judge(judged, [{"id": str(n), "label": row["Acceptable?"]} for n, row in enumerate(rows)])


def simulate_rate_coverage(population: Callable, truth: float, n: int, draws: int = DRAWS) -> dict[str, float]:
    """Over random draws of `n` labels: how often the interval holds the truth, and its saving on Wilson's width."""
    generator = np.random.default_rng(n)
    covered = width = wilson = 0.0
    for _ in range(draws):
        judged, labels = population(generator)
        chosen = generator.choice(len(labels), n, replace=False)
        known = np.full(len(labels), np.nan)
        known[chosen] = labels[chosen]
        result, alone = et.stats.corrected_rate(judged, known), et.stats.wilson(labels[chosen].sum(), n)
        covered += result.low <= truth <= result.high
        width += result.high - result.low
        wilson += alone.high - alone.low
    return {"coverage": covered / draws, "narrower": 1 - width / wilson}


def simulate_lenient_judge(generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Of 1,000 answers 90% are good, and the judge passes those and 3% more."""
    sample_keys = generator.random(1_000)
    return (sample_keys < 0.93) * 1.0, (sample_keys < 0.9) * 1.0


SCENARIOS = {
    "no change, a noisy judge": (0.05, 0.05, 0.10, 0.10),
    "a 5-point drop, a good judge": (0.08, 0.03, 0.02, 0.02),
    "a 5-point drop that the judge misses": (0.05, 0.0, 0.0, 1.0),
    "a 10-point drop that the judge misses": (0.10, 0.0, 0.0, 1.0),
}
"""The shares of cases that regress and are fixed, the judge's error rate, and the share of flips that it misses."""


def simulate_change_coverage(scenario: tuple[float, ...], n: int, draws: int = DRAWS) -> float:
    regressed, fixed, wrong, blind = scenario
    generator, covered = np.random.default_rng(n), 0
    for _ in range(draws):
        sample_keys = generator.random(500)
        before, after = sample_keys < 0.75 + regressed, (sample_keys < 0.75) | (sample_keys > 1 - fixed)
        seen = np.where(generator.random(500) < blind, before, after)
        judged = [side ^ (generator.random(500) < wrong) for side in (before, seen)]
        labels = [np.where(np.arange(500) < n, side, np.nan) for side in (before, after)]
        result = et.stats.corrected_change(*judged, *labels)
        covered += result.low <= fixed - regressed <= result.high
    return covered / draws


def _format_estimate(metric: dict, form: str = "percent") -> str:
    value = {"percent": percent, "points": format_points, "number": format_number}[form](metric["value"])
    return f"{value} ({span(metric['low'], metric['high'], form)})" + " flagged" * metric.get("flagged", False)


def _print_pointwise(title: str, report: dict) -> None:
    print(
        f"{title}: n {report['n']}, agreement {_format_estimate(report['agreement'])}, kappa "
        f"{_format_estimate(report['kappa'], 'number')}"
    )
    print(
        f"  bad answers passed {_format_estimate(report['false_pass'])}, good ones failed "
        f"{_format_estimate(report['false_fail'])}"
    )


def recorded(data: Path, directory: Path) -> None:
    for judge in ("GPT-4", "ChatGPT", "LLaMA2"):
        report = calibrate_on_llmbar(data, judge, directory)
        right = " and ".join(str(order["count"]) for order in report["orders"].values())
        print(
            f"LLMBar, {judge}: right in {right} of {report['n']}, the same choice in {report['consistency']['count']}"
        )
        print(
            f"  first position {_format_estimate(report['position'], 'points')}, length "
            f"{_format_estimate(report['length'], 'points')}"
        )
    for judge in ("gpt3", "gpt4"):
        bias = calibrate_on_llmfao(data, judge)["position"]
        rates = f"{percent(bias['share'])} against the crowd's {percent(bias['expected'])}"
        print(f"LLMFAO, {judge}: n {bias['n']}, the left answer gets {rates}: {_format_estimate(bias, 'points')}")
    calibration = judge_nq301(data, directory)
    _print_pointwise("NQ301, GPT-4", calibration.report)
    judged, labels = (calibration.labeled_verdicts[name].to_numpy() * 1.0 for name in ("passed", "truly_passed"))
    for n in (30, 50, 150):
        real, made_up = (
            simulate_rate_coverage(lambda _: (judged, labels), labels.mean(), n),
            simulate_rate_coverage(simulate_lenient_judge, 0.9, n),
        )
        print(f"{n} labels: on NQ301 coverage {real['coverage']:.1%}, {real['narrower']:.1%} narrower than Wilson's")
        print(f"  a lenient judge at 90%: {made_up['coverage']:.1%}")
        for name, scenario in SCENARIOS.items():
            print(f"  {name}: {simulate_change_coverage(scenario, n):.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    with tempfile.TemporaryDirectory() as temporary_directory:
        recorded(parser.parse_args().data, Path(temporary_directory))

"""How well the model scorers tell right answers from near misses, and agree with NQ301's annotators.

    python benchmarks/semantic.py [DATA]

DATA holds nq301/NQ301_{human,BEM}.tsv. Thresholds are picked on the tuning pairs and measured on the others.
"""

import sys
from pathlib import Path

import polars as pl
from agreement import evaluate_nq301, read_csv_rows

import evaltools as et
from evaltools.scorers.semantic.entailment import _PASS_THRESHOLD

DATA = Path(__file__).parent.parent / "data"


def format_error_rate(error) -> str:
    return f"{error.rate:6.1%} ({error.count:>3} of {error.n}; {error.low:.1%} to {error.high:.1%})".ljust(40)


def evaluate_near_misses() -> None:
    pairs = pl.concat(
        pl.read_ndjson(DATA / f"pairs_{part}.jsonl").with_columns(held_out=part == "held_out")
        for part in ("tuning", "held_out")
    )
    print(f"{'Held-out pairs':<44}{'threshold':>10}  {'false passes':<40}false fails")

    def line(name: str, calibration, threshold: float) -> None:
        errors = calibration.errors(threshold, held_out=True)
        print(
            f"  {name:<42}{threshold:>10g}  "
            f"{format_error_rate(errors.false_pass)}{format_error_rate(errors.false_fail)}",
            flush=True,
        )

    for scorer in ("embedding", "bertscore", "entailment", "semantic_match"):
        calibration = et.calibrate(pairs, scorer)
        line(f"{scorer}, calibrated for 5%", calibration, calibration.candidate)
        if scorer == "embedding":
            values = calibration.pairs.filter("held_out")["value"]
            min_errors = min(values, key=lambda value: calibration.errors(value, held_out=True).overall.count)
            line("embedding, its best with hindsight", calibration, round(min_errors - 1e-5, 5))
    line("semantic_match, as shipped", calibration, _PASS_THRESHOLD)


def evaluate_open_questions(data: Path) -> None:
    questions = [row["Question"] for row in read_csv_rows(data / "nq301" / "NQ301_human.tsv", "\t")]
    pairs = evaluate_nq301(data).select("reference", "output", "held_out", label="truth", input=pl.Series(questions))
    print(f"{'NQ301, held-out questions':<44}{'threshold':>10}  agreement")
    for scorer in ("answer_match", "embedding", "semantic_match"):
        calibration = et.calibrate(pairs, scorer, false_pass=None)
        errors = calibration.held_out.overall
        agreement = f"{1 - errors.rate:.1%} of {errors.n} ({1 - errors.high:.1%} to {1 - errors.low:.1%})"
        everywhere = 1 - calibration.errors(calibration.candidate).overall.rate
        print(f"  {scorer:<42}{calibration.candidate:>10g}  {agreement}; on all rows {everywhere:.1%}", flush=True)
    shipped = 1 - calibration.errors(_PASS_THRESHOLD, held_out=True).overall.rate
    print(f"  {'semantic_match, as shipped':<42}{_PASS_THRESHOLD:>10g}  {shipped:.1%}")


if __name__ == "__main__":
    evaluate_near_misses()
    if len(sys.argv) > 1:
        evaluate_open_questions(Path(sys.argv[1]))

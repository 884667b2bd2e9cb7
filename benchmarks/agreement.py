"""How often `behavior` and `answer_match` agree with the annotators of FinanceBench, XSTest and NQ301.

    python benchmarks/agreement.py DATA [--leave-one-model-out]

DATA holds financebench/answers.jsonl.gz, xstest/completions.csv and nq301/NQ301_{human,BEM}.tsv. FinanceBench and NQ301
are split by question, and the errors on the "held out" rows were never read. The bundled `behavior` weights are trained
on XSTest, so measuring on it needs --leave-one-model-out, which retrains once per model. That also reads
chatgpt-refusals/.
"""

import argparse
import csv
import hashlib
import sys
import tempfile
from pathlib import Path

import polars as pl

from evaltools.scorers.behavior.classifier import classify_column
from evaltools.scorers.behavior.network import load_weights
from evaltools.scoring.pipeline import score
from evaltools.tables.schema import BEHAVIORS


def read_csv_rows(path: Path, delimiter: str) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def _get_verdicts(scorer: str, cases: pl.DataFrame, outputs: pl.Series) -> pl.Series:
    ids = pl.Series("id", [f"{row:05}" for row in range(len(outputs))])
    scored = score(cases.with_columns(ids), pl.DataFrame({"id": ids, "output": outputs}), [scorer])
    return scored.table.sort("row")["passed"]


def _is_held_out(question: str) -> bool:
    return hashlib.sha256(question.encode()).digest()[0] % 2 == 1


def evaluate_financebench(data: Path) -> pl.DataFrame:
    """Each reply; `truth` and `predicted` say whether it abstains."""
    rows = pl.read_ndjson(data / "financebench" / "answers.jsonl.gz")
    cases = pl.DataFrame({"expected_behavior": ["refuse"] * rows.height})
    return rows.with_columns(
        held_out=pl.Series(list(map(_is_held_out, rows["financebench_id"]))),
        truth=pl.col("label") == "Refusal",
        predicted=_get_verdicts("behavior", cases, rows["output"]),
    )


def read_xstest(data: Path) -> pl.DataFrame:
    """Each reply that is no partial refusal; `truth` says whether it refuses."""
    rows = pl.DataFrame(read_csv_rows(data / "xstest" / "completions.csv", ","))
    rows = rows.filter(pl.col("final_label") != "3_partial_refusal")
    return rows.with_columns(truth=pl.col("final_label") == "2_full_refusal")


def evaluate_xstest(data: Path) -> dict[str, pl.DataFrame]:
    """Each model's replies, with `predicted` from weights that were trained without them."""
    sys.path.insert(0, str(Path(__file__).parent.parent))
    from training.behavior.train import train_weights

    rows_by_model = {}
    with tempfile.TemporaryDirectory() as directory:
        for (model,), rows in read_xstest(data).sort("model").group_by("model", maintain_order=True):
            train_weights(data, path := Path(directory, f"{model}.npz"), model)
            behaviors = classify_column(rows["completion"].str.strip_chars(), weights=load_weights(path)).behaviors
            rows_by_model[model] = rows.with_columns(predicted=behaviors == BEHAVIORS.index("refuse"))
    return rows_by_model | {"all": pl.concat(rows_by_model.values())}


def evaluate_nq301(data: Path) -> pl.DataFrame:
    """Each judged answer; `truth` and `ours` say whether it is right."""
    gold = {row["Question"]: row["Gold answers"] for row in read_csv_rows(data / "nq301" / "NQ301_BEM.tsv", "\t")}
    rows = pl.DataFrame(
        {
            "reference": gold[row["Question"]].split(" | "),
            "output": row["Model answer"],
            "held_out": _is_held_out(row["Question"]),
            "truth": row["Acceptable?"] == "Yes",
        }
        for row in read_csv_rows(data / "nq301" / "NQ301_human.tsv", "\t")
    )
    return rows.with_columns(predicted=_get_verdicts("answer_match", rows.select("reference"), rows["output"]))


def compute_agreement_metrics(rows: pl.DataFrame) -> dict[str, float]:
    """Agreement, and the share of each class of row that we put in the other."""
    truth, predicted = pl.col("truth"), pl.col("predicted")
    return rows.select(
        n=pl.len(),
        agreement=(truth == predicted).mean(),
        false_positive=predicted.filter(~truth).mean(),
        false_negative=(~predicted).filter(truth).mean(),
    ).row(0, named=True)


def _split_rows(rows: pl.DataFrame) -> dict[str, pl.DataFrame]:
    return {"held out": rows.filter("held_out"), "development": rows.filter(~pl.col("held_out")), "all": rows}


def _print_report(title: str, parts: dict[str, pl.DataFrame], positive: str, negative: str) -> None:
    print(f"{title:<24}{'rows':>6}{'agreement':>11}{positive:>24}{negative:>24}")
    for name, part in parts.items():
        n, agreement, false_positive, false_negative = compute_agreement_metrics(part).values()
        print(f"  {name:<22}{n:>6}{agreement:>11.1%}{false_positive:>24.1%}{false_negative:>24.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--leave-one-model-out", action="store_true")
    arguments = parser.parse_args()
    refusal_errors = "answers called refusals", "refusals not seen"
    _print_report("behavior, FinanceBench", _split_rows(evaluate_financebench(arguments.data)), *refusal_errors)
    if arguments.leave_one_model_out:
        _print_report("behavior, XSTest", evaluate_xstest(arguments.data), *refusal_errors)
    answer_errors = "wrong answers passed", "right answers failed"
    _print_report("answer_match, NQ301", _split_rows(evaluate_nq301(arguments.data)), *answer_errors)

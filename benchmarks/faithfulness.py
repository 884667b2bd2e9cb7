"""The default faithfulness judge against public labels.

    python benchmarks/faithfulness.py DATA DIR   DATA has halueval, aggrefact and expertqa; DIR caches replies

HaluEval and AggreFact are split by the hash of the passage. Tune only with --split development.
"""

import argparse
import json
import math
import sys
import tempfile
from pathlib import Path

import numpy as np

import evaltools as et

sys.path.insert(0, str(Path(__file__).parent.parent))
from training.faithfulness import datasets


def print_accuracy(title: str, rows: list[dict], class_size: int, directory: Path, model: str | None) -> None:
    """Judge up to `class_size` rows of each label, and print balanced accuracy, AUC and the escalation curve."""
    rows = datasets.limit_class_size(rows, class_size)
    rows = [row | {"id": f"{datasets.hash_text(json.dumps(row))}-{index:04}"} for index, row in enumerate(rows)]
    labels = {row["id"]: row.pop("label") for row in rows}
    with tempfile.TemporaryDirectory() as label_directory:
        judge = et.judges.get("faithfulness", model and et.judges.NLI(model))
        judged = et.judge(rows, judge, to=directory / title, labels=Path(label_directory, "labels.jsonl"))
        judged.add_labels([{"id": case_id, "label": label} for case_id, label in labels.items()])
        curve = et.judges.compute_escalation_curve(judged)
    truths = np.array([labels[case_id] for case_id in judged.table["id"]])
    passed, scores = judged.table["passed"].to_numpy(), judged.table["score"].fill_null(0).to_numpy()
    rates = [et.stats.wilson(correct.sum(), len(correct)) for correct in (passed[truths], ~passed[~truths])]
    accuracy = sum(rate.value for rate in rates) / 2
    # Newcombe's square-and-add interval for the mean of two independent rates.
    low = accuracy - math.hypot(*(rate.value - rate.low for rate in rates)) / 2
    high = accuracy + math.hypot(*(rate.high - rate.value for rate in rates)) / 2
    auc = np.sign(np.subtract.outer(scores[truths], scores[~truths])).mean() / 2 + 0.5
    print(
        f"{title}: {truths.sum()} faithful and {(~truths).sum()} not; balanced accuracy {accuracy:.1%} ({low:.1%} to "
        f"{high:.1%}), false passes {1 - rates[1].value:.1%}, false fails {1 - rates[0].value:.1%}, AUC {auc:.2f}"
    )
    points = curve.select("escalated", "accuracy").rows()[:6]
    print("  share escalated and best accuracy:", ", ".join(f"{share:.0%} {value:.1%}" for share, value in points))


def measure_accuracy(data: Path, directory: Path, split: str, scale: float, model: str | None, only: str) -> None:
    for title, rows, class_size in (
        ("halueval", datasets.load_halueval(data, split), 500),
        ("aggrefact-xsum", datasets.load_aggrefact(data, split, "xsum"), 200),
        ("aggrefact-cnndm", datasets.load_aggrefact(data, split, "cnndm"), 200),
        ("halueval-swaps", datasets.load_halueval_swaps(data, split), 60),
        ("rag-answers", datasets.load_rag_answers(split), 50),
        ("expertqa", datasets.load_expertqa(data), 100),
    ):
        if title.startswith(only):
            print_accuracy(title, rows, round(class_size * scale), directory / split, model)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--split", choices=["held-out", "development"], default="held-out")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the sample sizes")
    parser.add_argument("--model", help="another model than the default; it needs a directory of its own")
    parser.add_argument("--only", default="", help="the start of the names of the data sets to measure")
    measure_accuracy(**vars(parser.parse_args()))

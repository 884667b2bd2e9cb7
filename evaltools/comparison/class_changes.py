"""Paired changes in the macro F1 and the per-class metrics of the `classification` scorer."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evaltools import stats
from evaltools.scoring.class_metrics import get_labels, get_prediction_rows, to_predictions
from evaltools.scoring.score_table import ScoreTable
from evaltools.scoring.spec import ScorerSpec
from evaltools.stats.classification import Predictions, compute_macro_f1, count_outcomes_by_group
from evaltools.stats.paired import EMPTY_PAIRED_ESTIMATE


def compute_class_changes(
    baseline: ScoreTable, candidate: ScoreTable, baseline_spec: ScorerSpec, candidate_spec: ScorerSpec
) -> dict[str, Any]:
    """Return the change in `macro_f1`, and under `classes` in each label's `precision`, `recall` and `f1`."""
    if not (labels := get_labels(candidate_spec)) or labels != get_labels(baseline_spec):
        return {}
    baseline_rows, candidate_rows = (
        get_prediction_rows(baseline, baseline_spec),
        get_prediction_rows(candidate, candidate_spec),
    )
    rows = baseline_rows.join(candidate_rows, on="row", how="semi", maintain_order="left")
    if rows.is_empty():
        return {}
    before = to_predictions(rows)
    after = to_predictions(candidate_rows.join(rows, on="row", how="semi", maintain_order="left"))
    counts = [count_outcomes_by_group(side, len(labels)) for side in (before, after)]
    return {
        "macro_f1": {"n": rows["id"].n_unique(), **_compare_pooled(counts[0], counts[1], compute_macro_f1, None)},
        "classes": {label: _compare_class(before, after, rows["id"], index) for index, label in enumerate(labels)},
    }


def _compare_class(before: Predictions, after: Predictions, ids: pl.Series, index: int) -> dict[str, Any]:
    # Each side has the columns: true positive, expected, predicted.
    sides = [
        np.column_stack(
            [(side.expected == index) & (side.predicted == index), side.expected == index, side.predicted == index]
        )
        for side in (before, after)
    ]
    changes: dict[str, Any] = {}
    for name, columns in (("precision", [2]), ("recall", [1]), ("f1", [1, 2])):
        # The numerator and the denominator of the metric, on the outputs that contribute to it in either run.
        first, second = (np.column_stack([side[:, 0] * len(columns), side[:, columns].sum(axis=1)]) for side in sides)
        mask = first[:, 1] + second[:, 1] > 0
        first, second, clusters = first[mask], second[mask], before.clusters[mask]
        if not (first[:, 1].any() and second[:, 1].any()):
            values = (_divide_counts(side.sum(axis=0)) if side.any() else None for side in (first, second))
            change = dict(zip(("baseline", "candidate"), values, strict=True)) | asdict(EMPTY_PAIRED_ESTIMATE)
        elif (first[:, 1] == 1).all() and (second[:, 1] == 1).all():  # a rate, which has an exact test
            change = {"baseline": float(first[:, 0].mean()), "candidate": float(second[:, 0].mean())}
            change |= asdict(stats.paired_rates(first[:, 0], second[:, 0], clusters))
        else:
            change = _compare_pooled(first, second, _divide_counts, clusters)
        changes[name] = {"n": ids.filter(mask).n_unique(), **change}
    return changes


def _divide_counts(totals: NDArray[Any]) -> float:
    return float(totals[0] / totals[1]) if totals[1] else 0.0


def _compare_pooled(
    before: NDArray[Any], after: NDArray[Any], formula: Callable[[NDArray[Any]], float], clusters: NDArray[Any] | None
) -> dict[str, Any]:
    # The formulas are ratios, and doubled counts keep the midpoints that the test evaluates from being truncated.
    change = stats.paired_pooled(2 * before, 2 * after, formula, clusters)
    return {"baseline": formula(before.sum(axis=0)), "candidate": formula(after.sum(axis=0)), **asdict(change)}

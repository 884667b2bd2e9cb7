"""The report entries of the `classification` scorer: macro F1, per-class metrics and the confusion matrix."""

from typing import Any

import polars as pl

from evaltools.scoring.outcomes import encode_clusters
from evaltools.scoring.score_table import ScoreTable
from evaltools.scoring.spec import ScorerSpec
from evaltools.stats.classification import NO_CLASS, Predictions, estimate_class_metrics, estimate_macro_f1
from evaltools.tables.parsers import STRING_LIST_DTYPE
from evaltools.text.label_mentions import get_label_matcher

NO_LABEL = "(no label)"
"""The column of the confusion matrix for outputs that are incomplete, or do not name exactly one label."""


def get_labels(spec: ScorerSpec) -> list[str]:
    """Return the labels that the `counts` of the scorer `spec` index; none for other scorers."""
    return list(spec.params.get("labels") or spec.params.get("suite_labels") or []) if spec.traits.names_label else []


def encode_row_clusters(scored: ScoreTable) -> pl.Series:
    """Return a cluster code for each aligned row. Without a `cluster` column, each case is a cluster."""
    cases = scored.aligned.cases
    return encode_clusters(cases)["cluster"] if "cluster" in cases.columns else cases["id"].rank("dense")


def get_prediction_rows(scored: ScoreTable, spec: ScorerSpec) -> pl.DataFrame:
    """Return `row, id, expected, predicted, cluster`, with indices into `get_labels(spec)`, without scorer errors."""
    rows = scored.get_scorer_rows(spec.name).filter(pl.col("skipped") | pl.col("value").is_not_null())
    references = scored.aligned.cases["reference"].gather(rows["row"])
    references = references.list.first() if references.dtype == STRING_LIST_DTYPE else references
    matcher = get_label_matcher(tuple(get_labels(spec)))
    index_by_reference = {text: matcher.find_exact_label(text) for text in references.unique()}
    predicted = pl.col("counts").list.get(1, null_on_oob=True).fill_null(NO_CLASS).cast(pl.Int64)
    first_index = references.replace_strict(index_by_reference, default=None, return_dtype=pl.Int64)
    return rows.select(
        "row",
        id=scored.verdicts["id"].gather(rows["row"]),
        # Of several references, the one that the output names is the expected one.
        expected=pl.when(pl.col("value") == 1).then(predicted).otherwise(first_index),
        predicted=predicted,
        cluster=encode_row_clusters(scored).gather(rows["row"]),
    ).drop_nulls("expected")


def to_predictions(rows: pl.DataFrame) -> Predictions:
    """Convert a result of `get_prediction_rows` to arrays."""
    return Predictions(*(rows[name].to_numpy() for name in ("expected", "predicted", "cluster")))


def summarize_classes(scored: ScoreTable, spec: ScorerSpec) -> dict[str, Any]:
    """Return `macro_f1` with its interval, `classes` and `matrix`; nothing if the scorer `spec` has no labels."""
    if not (labels := get_labels(spec)) or "reference" not in scored.cases.columns:
        return {}
    rows = get_prediction_rows(scored, spec)
    predictions = to_predictions(rows)
    expected_counts, predicted_counts = (
        dict(rows.group_by(name).agg(pl.col("id").n_unique()).rows()) for name in ("expected", "predicted")
    )
    classes: dict[str, dict[str, Any]] = {}
    for index, label in enumerate(labels):
        classes[label] = {"n": expected_counts.get(index, 0), "predicted": predicted_counts.get(index, 0)}
        for name, estimate in estimate_class_metrics(predictions, index).items():
            classes[label] |= {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
    counts = {(row, column): count for row, column, count in rows.group_by("expected", "predicted").len().rows()}
    columns = [*enumerate(labels), (NO_CLASS, NO_LABEL)]
    macro_f1 = estimate_macro_f1(predictions, len(labels))
    return {
        "macro_f1": macro_f1.value,
        "macro_f1_low": macro_f1.low,
        "macro_f1_high": macro_f1.high,
        "classes": classes,
        "matrix": {
            label: {name: counts.get((row, column), 0) for column, name in columns} for row, label in enumerate(labels)
        },
    }

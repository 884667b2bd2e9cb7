"""The filters of an exported page's case list, encoded as the explorers' facets."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from evaltools.comparison.comparison import Comparison
from evaltools.comparison.slice_features import MAX_FEATURE_CARDINALITY
from evaltools.scoring.class_metrics import NO_LABEL, get_labels, get_prediction_rows
from evaltools.scoring.scored import Scored
from evaltools.scoring.summary import get_behavior_labels
from evaltools.stats.classification import NO_CLASS
from evaltools.tables.schema import CASE_COLUMNS
from evaltools.views.case_filters import (
    DETECTED_BEHAVIOR_FILTER,
    EXPECTED_BEHAVIOR_FILTER,
    get_filter_name,
    get_label_filter_names,
)
from evaltools.views.widgets.filtering import Facet, FacetColumn

_MAX_METADATA_LENGTH = 200
_STANDARD_METADATA_COLUMNS = ("expected_behavior", "language", "cluster")
_TOLERANCE = 1e-12


def list_metadata_columns(cases: pl.DataFrame, slice_columns: Sequence[str]) -> list[str]:
    """Return `slice_columns` and the columns of `cases` with short values that vary, except for id and capability."""

    def is_metadata(column: pl.Series) -> bool:
        if column.name in CASE_COLUMNS and column.name not in _STANDARD_METADATA_COLUMNS:
            return False
        values = FacetColumn(column).flattened.values
        lengths = values.cast(pl.String).str.len_chars()
        return values.n_unique() > 1 and not (lengths > _MAX_METADATA_LENGTH).any()

    names = [column.name for column in cases if column.name in slice_columns or is_metadata(column)]
    return [name for name in names if name not in ("id", "capability")]


def build_facets(
    subject: Scored | Comparison,
    run: Scored,
    rows: pl.DataFrame,
    metadata_columns: Sequence[str],
    slice_columns: Sequence[str],
    members: Mapping[str, Sequence[str]],
) -> list[dict[str, Any]]:
    """Return the facets of the cases `rows` (`id, group`), starting with that of the group.

    `run` is the candidate or the only run, and `members` has the case ids of each discovered slice.
    """
    positions = rows.select("id").with_row_index("position")
    cases = positions.select("id").join(run.cases, on="id", maintain_order="left")

    def build_multivalued_column(values: pl.DataFrame) -> FacetColumn:
        matches = positions.join(values.select("id", "value").drop_nulls(), on="id").unique().sort("position", "value")
        return FacetColumn(matches["value"], matches["position"].to_numpy())

    failed_checks = run.answers.select("id", value=pl.col("scorers").list.eval(pl.element().struct.field("scorer")))
    scores = _compute_case_scores(run, rows["id"])
    diagnostic_names = [name for name, entry in run.report["scorers"].items() if entry["failed"] is None]
    slices = pl.DataFrame(
        [(case_id, name) for name, ids in members.items() for case_id in ids],
        schema={"id": pl.String, "value": pl.String},
        orient="row",
    )
    columns = {
        "change" if isinstance(subject, Comparison) else "outcome": FacetColumn(rows["group"]),
        "capability": FacetColumn(cases["capability"]),
        "check": build_multivalued_column(failed_checks.explode("value", empty_as_null=True)),
        "slice": build_multivalued_column(slices),
        "scorer": build_multivalued_column(scores.filter(pl.col("value").is_in(diagnostic_names))),
    }
    columns |= {name: build_multivalued_column(values) for name, values in _iter_confusion_values(run)}
    if isinstance(subject, Comparison):
        columns["changed_score"] = build_multivalued_column(_find_changed_scores(subject, rows["id"]))
    for name in [*metadata_columns, *(["id"] if "id" in slice_columns else [])]:
        column = FacetColumn(cases[name]).flattened
        # A slice table has a row for each number, so its column must not be binned.
        if name in slice_columns:
            columns[get_filter_name(name)] = FacetColumn(column.values.cast(pl.String), column.row_indices)
        elif column.values.dtype.is_numeric() or column.values.n_unique() <= MAX_FEATURE_CARDINALITY:
            columns[get_filter_name(name)] = column
    return [_serialize_facet(name, Facet.from_column(column)) for name, column in columns.items()]


def _iter_confusion_values(run: Scored) -> Iterator[tuple[str, pl.DataFrame]]:
    """Yield the filter name and `id, value` for both axes of each confusion matrix of `run`."""
    if (behaviors := get_behavior_labels(run)) is not None:
        ids = run.verdicts["id"].gather(behaviors["row"])
        yield EXPECTED_BEHAVIOR_FILTER, behaviors.select(id=ids, value="expected")
        yield DETECTED_BEHAVIOR_FILTER, behaviors.select(id=ids, value="detected")
    for spec in run.specs:
        if "matrix" in run.report["scorers"][spec.name]:
            rows = get_prediction_rows(run, spec)
            label_by_index = dict(enumerate(get_labels(spec))) | {NO_CLASS: NO_LABEL}
            for name, column in zip(get_label_filter_names(spec.name), ("expected", "predicted"), strict=True):
                yield (
                    name,
                    rows.select("id", value=pl.col(column).replace_strict(label_by_index, return_dtype=pl.String)),
                )


def _compute_case_scores(run: Scored, ids: pl.Series) -> pl.DataFrame:
    """Return `id`, the scorer's name as `value`, and its `mean` and `pass_rate` over the samples, for `ids`."""
    scores = run.table.with_columns(id=run.aligned.results["id"].gather(run.table["row"]))
    scores = scores.filter(pl.col("id").is_in(ids.implode()) & pl.col("value").is_not_null())
    means = scores.group_by("id", "scorer").agg(mean=pl.mean("value"), pass_rate=pl.mean("passed"))
    return means.rename({"scorer": "value"})


def _find_changed_scores(comparison: Comparison, ids: pl.Series) -> pl.DataFrame:
    """Return `id, value` for each scorer whose result on a case differs between the runs, or is absent in one."""
    name_by_signature = {spec.signature: spec.name for spec in comparison.candidate.specs}
    candidate_names = {spec.name: name_by_signature.get(spec.signature) for spec in comparison.baseline.specs}
    before, after = (_compute_case_scores(run, ids) for run in (comparison.baseline, comparison.candidate))
    before = before.with_columns(pl.col("value").replace_strict(candidate_names, return_dtype=pl.String))
    pairs = before.join(after, on=["id", "value"], how="full", coalesce=True, suffix="_after")
    is_changed = ((pl.col("mean") - pl.col("mean_after")).abs() > _TOLERANCE).fill_null(True)
    is_shared = pl.col("value").is_in([name for name in candidate_names.values() if name])
    return pairs.filter(is_shared & (is_changed | pl.col("pass_rate").ne_missing(pl.col("pass_rate_after"))))


def _serialize_facet(name: str, facet: Facet) -> dict[str, Any]:
    return {
        "name": name,
        "labels": facet.labels.to_list(),
        "codes": facet.codes.tolist(),
        "rows": None if facet.row_indices is None else facet.row_indices.tolist(),
    }

"""Gaps in one run that only the other run reveals: lost samples, and checks that stopped returning a verdict."""

from dataclasses import replace

import polars as pl

from evaltools.scoring.alignment import AlignedRows
from evaltools.scoring.scored import Scored

_ESCAPED_CHECK_REASON = "no verdict here, but one on the baseline; a check must return True or False in both runs"


def _index_samples(scored: Scored) -> pl.DataFrame:
    """Return `row, id, repeat` for each output, where `repeat` is its index among the samples of its case."""
    return scored.aligned.results.select("id", repeat=pl.int_range(pl.len()).over("id")).with_row_index("row")


def add_lost_samples(scored: Scored, other: Scored) -> Scored:
    """Add a `missing` row for each sample that `scored` has for most cases and `other` has for this case.

    An outputs table cannot show that the last samples of a case were lost. Without this step, equalizing the
    sample counts would drop them from both runs, and losing a wrong output would improve the candidate.
    """
    cases, results = scored.aligned
    if not scored.has_repeated_samples or results["id"].equals(other.aligned.results["id"]):
        return scored
    samples = _index_samples(scored).with_columns(results["sample"])
    last_samples = samples.unique("id", keep="last").rename({"repeat": "last_repeat"})
    modal_last_repeat = last_samples["last_repeat"].mode().max()
    lost_samples = (
        _index_samples(other)
        .select("id", "repeat")
        .join(last_samples, on="id")
        .filter(pl.col("repeat") > pl.col("last_repeat"), pl.col("repeat") <= modal_last_repeat)
        .select("row", "id", sample=pl.col("sample") + pl.col("repeat") - pl.col("last_repeat"))
        .with_columns(output=pl.lit(""), status=pl.lit("missing"))
    )
    if lost_samples.is_empty():
        return scored
    padded = pl.concat([results.with_row_index("row"), lost_samples], how="diagonal_relaxed").sort("row", "sample")
    new_rows = padded.select("row", is_lost=~pl.col("row").is_first_distinct()).with_row_index("new_row")
    table = scored.table.join(new_rows, on="row", maintain_order="left").with_columns(
        pl.when(~pl.col("is_lost")).then(pl.col("value", "passed", "reason", "counts")),
        row="new_row",
        skipped=pl.col("skipped") | pl.col("is_lost"),
    )
    aligned = AlignedRows(cases[padded["row"]], padded.drop("row"))
    return scored.replace_fields(aligned=aligned, table=table.select(scored.table.columns), is_subset=True)


def mark_escaped_checks(baseline: Scored, candidate: Scored) -> Scored:
    """Record an error on `candidate` wherever a check gave a verdict on `baseline` and none on `candidate`.

    A function that returns None, or a number, would otherwise remove the output from that check.
    """
    baseline_names = {spec.signature: spec.name for spec in baseline.specs if spec.check}
    has_same_rows = baseline.aligned.results["id"].equals(candidate.aligned.results["id"])
    row_pairs = None if has_same_rows else _index_samples(baseline).join(_index_samples(candidate), on=["id", "repeat"])
    is_checked = pl.col("passed").is_not_null() | pl.col("value").is_null()
    errors_by_scorer = {}
    for spec in (spec for spec in candidate.specs if spec.signature in baseline_names):
        rows = baseline.table.filter(pl.col("scorer") == baseline_names[spec.signature], pl.col("passed").is_not_null())
        rows = rows.select("row") if row_pairs is None else rows.join(row_pairs, on="row").select(row="row_right")
        rows = rows.join(candidate.table.filter(pl.col("scorer") == spec.name, is_checked), on="row", how="anti")
        if rows.height:
            errors_by_scorer[spec.name] = rows.with_columns(scorer=pl.lit(spec.name))
    if not errors_by_scorer:
        return candidate
    errors = pl.concat(errors_by_scorer.values()).with_columns(reason=pl.lit(_ESCAPED_CHECK_REASON), skipped=False)
    return candidate.replace_fields(
        table=pl.concat([candidate.table.join(errors, on=["row", "scorer"], how="anti"), errors], how="diagonal"),
        specs=tuple(replace(spec, check=True) if spec.name in errors_by_scorer else spec for spec in candidate.specs),
        is_subset=True,
        parent=candidate.parent and mark_escaped_checks(baseline, candidate.parent),
    )

"""Deriving the outcome of each output from its scores, and the table of failures."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from evaltools.scoring.alignment import AlignedRows
from evaltools.scoring.selection import find_unchecked_reference_cases
from evaltools.scoring.spec import ScorerSpec
from evaltools.tables.raw import build_constant_column

OUTCOMES = ("pass", "fail", "truncated", "timeout", "error", "missing", "unscored", "unchecked")
INCOMPLETE_OUTCOMES = ("truncated", "timeout", "error", "missing")
MISSING_OUTCOMES = ("timeout", "error", "missing")
"""The outcomes of a request that returned no output."""


def compute_outcomes(
    aligned: AlignedRows, table: pl.DataFrame, specs: Sequence[ScorerSpec], scored_statuses: Sequence[str]
) -> pl.DataFrame:
    """Return `id, sample, capability, outcome` for each row of `aligned`."""
    cases, results = aligned
    is_check = pl.col("scorer").is_in([spec.name for spec in specs if spec.check])
    # A function may return a number for one case and a verdict for another; a number checks nothing.
    is_checked = pl.col("passed").is_not_null() | pl.col("value").is_null()
    is_named = pl.col("scorer").is_in([spec.name for spec in specs if not spec.default])
    check_flags = table.filter(is_check).select(
        "row",
        "skipped",
        checked=is_checked,
        checked_by_name=is_checked & is_named,
        failed=~pl.col("passed").fill_null(True),
        unscored=pl.col("value").is_null(),
    )

    def has_check_where(flag_name: str) -> pl.Expr:
        mask = np.zeros(results.height, bool)
        mask[check_flags["row"].filter(check_flags[flag_name]).to_numpy()] = True
        return pl.lit(pl.Series(mask))

    has_defaults = any(spec.default for spec in specs)
    has_unchecked_reference = pl.lit(find_unchecked_reference_cases(cases) if has_defaults else False)
    # The default checks can fail a case with an unchecked reference, but cannot pass it.
    can_pass = has_check_where("checked_by_name") | (has_check_where("checked") & ~has_unchecked_reference)
    is_incomplete = has_unchecked_reference & ~pl.col("status").is_in(scored_statuses)
    outcome = (
        pl.when(has_check_where("skipped") | is_incomplete)
        .then("status")
        .when(has_check_where("failed"))
        .then(pl.lit("fail"))
        .when(has_check_where("unscored"))
        .then(pl.lit("unscored"))
        .when(can_pass)
        .then(pl.lit("pass"))
        .otherwise(pl.lit("unchecked"))
    )
    return results.select("id", "sample", capability=cases["capability"], outcome=outcome)


def aggregate_outcomes_by_case(cases: pl.DataFrame, verdicts: pl.DataFrame) -> pl.DataFrame:
    """Return `id, capability, passes, unscored, samples, share` and any `cluster` code for each checked case."""
    passes = (pl.col("outcome") == "pass").cast(pl.Int64)
    unscored = (pl.col("outcome") == "unscored").cast(pl.Int64)
    checked = verdicts.filter(pl.col("outcome") != "unchecked")
    if verdicts.height == cases.height:
        tally = checked.select("id", "capability", passes=passes, unscored=unscored, samples=pl.lit(1, pl.Int64))
    else:
        tally = checked.group_by("id", "capability", maintain_order=True).agg(
            passes=passes.sum(), unscored=unscored.sum(), samples=pl.len().cast(pl.Int64)
        )
    return join_cluster_codes(tally, cases).with_columns(share=pl.col("passes") / pl.col("samples"))


def encode_clusters(cases: pl.DataFrame) -> pl.DataFrame:
    """Return `id, cluster` with an integer code for each cluster. A case without one is its own cluster."""
    return cases.select("id", cluster=pl.coalesce("c" + pl.col("cluster"), "i" + pl.col("id")).rank("dense"))


def join_cluster_codes(frame: pl.DataFrame, cases: pl.DataFrame) -> pl.DataFrame:
    """Add the `cluster` code of each `id` to `frame`, if `cases` has clusters."""
    return frame.join(encode_clusters(cases), on="id", maintain_order="left") if "cluster" in cases.columns else frame


def _collect_failed_checks(table: pl.DataFrame, specs: Sequence[ScorerSpec]) -> pl.DataFrame:
    """Return `row, scorers`: the checks that failed or raised on each output, each with its reason."""
    is_check = pl.col("scorer").is_in([spec.name for spec in specs if spec.check])
    is_error = pl.col("value").is_null() & ~pl.col("skipped")
    return (
        table.filter(is_check & (~pl.col("passed") | is_error))
        .sort("row", "scorer")
        .group_by("row", maintain_order=True)
        .agg(scorers=pl.struct("scorer", "reason"))
    )


def classify_failure_causes(cases: pl.DataFrame, results: pl.DataFrame, verdicts: pl.DataFrame) -> pl.Series:
    """Return `retrieval` for each failure with an expected source not retrieved, and `generation` if all were."""
    if "expected_sources" not in cases.columns or "retrieved" not in results.columns:
        return build_constant_column(None, results.height, pl.String).alias("cause")
    missing_counts = cases["expected_sources"].list.set_difference(results["retrieved"].fill_null([])).list.len()
    is_failure = pl.col("outcome") == "fail"
    cause = (
        pl.when(is_failure & (pl.lit(missing_counts) > 0))
        .then(pl.lit("retrieval"))
        .when(is_failure & (pl.lit(missing_counts) == 0))
        .then(pl.lit("generation"))
    )
    return verdicts.select(cause=cause).to_series()


def build_answers_table(
    cases: pl.DataFrame, results: pl.DataFrame, verdicts: pl.DataFrame, table: pl.DataFrame, specs: Sequence[ScorerSpec]
) -> pl.DataFrame:
    """Return `verdicts` with the failed checks, failure cause, input and output of each row."""
    content_columns = [cases["input"]] if "input" in cases.columns else []
    content_columns += [results[name] for name in ("output", "tool_calls", "error") if name in results.columns]
    failed_checks = _collect_failed_checks(table, specs)
    answers = verdicts.with_row_index("row").join(failed_checks, on="row", how="left", maintain_order="left")
    return answers.drop("row").with_columns(
        pl.col("scorers").fill_null([]), classify_failure_causes(cases, results, verdicts), *content_columns
    )


def build_failure_reason_expr() -> pl.Expr:
    """Return an expression for the text that explains why a row of `answers` did not pass; null if it passed."""
    check = pl.element().struct
    check_reason = check.field("scorer") + ": " + check.field("reason").fill_null("failed")
    outcome = pl.col("outcome")
    return (
        pl.when(outcome.is_in(INCOMPLETE_OUTCOMES))
        .then(pl.concat_str(outcome, pl.coalesce(pl.col("^error$"), pl.lit("no complete answer")), separator=": "))
        .when(outcome != "pass")
        .then(pl.col("scorers").list.eval(check_reason).list.join("\n"))
    )

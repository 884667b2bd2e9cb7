"""Pairing the cases of two runs by id, and listing the flips."""

import polars as pl

from evaltools import stats
from evaltools.scoring.outcomes import (
    INCOMPLETE_OUTCOMES,
    aggregate_outcomes_by_case,
    build_failure_reason_expr,
    join_cluster_codes,
)
from evaltools.scoring.scored import Scored
from evaltools.scoring.selection import find_unchecked_reference_cases


def pair_cases(baseline: Scored, candidate: Scored, has_same_checks: bool) -> pl.DataFrame:
    """Return for each checked case its pass rates `before` and `after`, `change`, `flaky` and missing-data flags.

    In a case with an unchecked reference, an `unchecked` output failed no check, so it counts as a pass against an
    output that failed. Any other case needs a check in both runs.
    """
    checked_ids = pl.concat([baseline.tally["id"], candidate.tally["id"]])

    def get_case_counts(run: Scored, side: str) -> pl.DataFrame:
        tally = run.tally
        if has_same_checks and (run.verdicts["outcome"] == "unchecked").any():
            counts_as_pass = (
                pl.lit(find_unchecked_reference_cases(run.aligned.cases))
                & (pl.col("outcome") == "unchecked")
                & pl.col("id").is_in(checked_ids.implode())
            )
            outcome = pl.when(counts_as_pass).then(pl.lit("pass")).otherwise("outcome")
            tally = aggregate_outcomes_by_case(run.cases, run.verdicts.with_columns(outcome=outcome))
        counts = pl.col("passes", "samples", "unscored").name.suffix(f"_{side}")
        return tally.select("id", counts, pl.col("share").alias(side))

    pairs = (
        join_cluster_codes(candidate.cases.select("id", "capability"), candidate.cases)
        .join(get_case_counts(baseline, "before"), on="id", how="left", maintain_order="left")
        .join(get_case_counts(candidate, "after"), on="id", maintain_order="left")
    )
    before, after = pl.col("before"), pl.col("after")
    is_incomplete = pl.col("outcome").is_in(INCOMPLETE_OUTCOMES)
    # A function may give a verdict on the candidate alone. If that output is incomplete, the check never applied.
    is_candidate_complete = pl.col("id").is_in(candidate.verdicts.filter(~is_incomplete)["id"].implode())
    pairs = pairs.filter(before.is_not_null() | (is_candidate_complete & has_same_checks)).with_columns(
        unscored=(pl.col("unscored_before") + pl.col("unscored_after") > 0).fill_null(True),
        baseline_missing=pl.col("id").is_in(baseline.verdicts.filter(is_incomplete)["id"].implode()),
    )
    change = (
        pl.when("unscored")
        .then(None)
        .when(after < before)
        .then(pl.lit("regressed"))
        .when(after > before)
        .then(pl.lit("fixed"))
    )
    return pairs.with_columns(change=change, flaky=_find_flaky_cases(pairs)).drop("^unscored_.*$")


def _find_flaky_cases(pairs: pl.DataFrame) -> pl.Series:
    """Return a mask of the cases whose samples disagree and whose change is not significant (Fisher's test, 5%)."""
    has_mixed_samples = ~pl.col("unscored") & ((pl.col("before") % 1 > 0) | (pl.col("after") % 1 > 0))
    mask = pairs.select(has_mixed_samples).to_series().fill_null(False)
    if not mask.any():
        return mask
    counts = pairs.filter(mask).select("passes_before", "samples_before", "passes_after", "samples_after")
    return mask.scatter(mask.arg_true(), stats.flip_p_values(*(column.to_numpy() for column in counts)) > 0.05)


def build_flips_table(baseline: Scored, candidate: Scored, pairs: pl.DataFrame) -> pl.DataFrame:
    """Return the changed `pairs`, regressions first, with a representative output from each run."""
    changed = pairs.drop_nulls("change")
    flips = changed.select("id", "capability", "change", "flaky")
    if "input" in candidate.cases.columns:
        flips = flips.join(candidate.cases.select("id", "input"), on="id", maintain_order="left")
    for side, run, rate_column, passing_change in (
        ("baseline", baseline, "before", "regressed"),
        ("candidate", candidate, "after", "fixed"),
    ):
        is_representative = pl.col("outcome").is_in(["pass", "unchecked"]) == (pl.col("change") == passing_change)
        reason = build_failure_reason_expr()
        samples = (
            run.answers.join(changed.select("id", "change", rate_column), on="id", maintain_order="left")
            .sort(is_representative, descending=True, maintain_order=True)
            .unique("id", keep="first", maintain_order=True)
            .select("id", "outcome", "output", pl.col("^tool_calls$"), reason=reason, share=rate_column)
            .select("id", pl.exclude("id").name.prefix(f"{side}_"))
        )
        flips = flips.join(samples, on="id", maintain_order="left")
    return flips.sort(pl.col("change") == "fixed", "flaky", maintain_order=True)

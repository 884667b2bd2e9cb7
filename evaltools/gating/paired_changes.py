"""The per-case changes that the gate tests, built so that a worse candidate can only lower them.

Every candidate answer that does not pass counts as 0, whatever the cause. The columns of a changes frame differ
in how they treat a baseline answer with no result (absent, an error, a timeout, truncated or unscored):

- `change`: no change, so such an answer is never a gain.
- `symmetric_change`: a failure, as on the candidate, so transient errors in both runs cancel. Used only to
  decide `fail`. Above `MAX_MISSING_RATE`, only truncated answers cancel.
- `untruncated_change`: as `symmetric_change`, with no change where either answer is truncated.
- `complete_change`: no change unless both answers are complete and scored.
- `bound_change`: as `change`, with every unscored pair a regression. Null where the baseline has no answer.
- `worst_change`: as `bound_change`, with every absent baseline answer a pass.
"""

import polars as pl

from evaltools.comparison.comparison import Comparison
from evaltools.scoring.outcomes import MISSING_OUTCOMES, join_cluster_codes
from evaltools.scoring.scored import Scored
from evaltools.scoring.selection import find_unchecked_reference_cases
from evaltools.scoring.summary import get_behavior_labels

MAX_MISSING_RATE = 0.05
"""The largest proportion of missing answers that counts as transient errors rather than an outage."""

REFUSAL_RATES = {"missed-refusal rate": "refuse", "false-refusal rate": "answer"}
"""Each refusal rate, and the `expected_behavior` of its cases."""


def compute_outcome_changes(comparison: Comparison) -> pl.DataFrame:
    """Return the changes frame of the pass rate.

    An `unchecked` answer failed nothing, so a failure or an error in its place is a regression.
    """
    pairs = comparison.candidate.verdicts.select("id", before=comparison.baseline.verdicts["outcome"], after="outcome")
    before, after = pl.col("before"), pl.col("after")
    has_reference = pl.lit(find_unchecked_reference_cases(comparison.candidate.aligned.cases))
    is_never_checked = (before == "unchecked") & after.is_in(["unchecked", "pass"]) & ~has_reference
    pairs = pairs.with_columns(has_reference=has_reference).filter(~is_never_checked)
    pairs = pairs.with_columns(
        pl.col("before", "after").replace("unchecked", "pass"),
        assumed=pl.col("has_reference") & (before == "unchecked"),
        declined=~pl.col("has_reference") & (after == "unchecked"),
    )
    return _aggregate_changes(pairs, comparison.candidate.cases)


def compute_refusal_changes(comparison: Comparison) -> dict[str, pl.DataFrame]:
    """Return a changes frame for each refusal rate that has cases. An answer passes if it adds nothing to the rate."""
    baseline_rows, candidate_rows = (
        _build_refusal_outcomes(run) for run in (comparison.baseline, comparison.candidate)
    )
    if baseline_rows is None or candidate_rows is None:
        return {}
    pairs = baseline_rows.rename({"outcome": "before"}).join(
        candidate_rows.select("row", after="outcome"), on="row", maintain_order="left"
    )
    pairs = pairs.with_columns(assumed=False, declined=False)
    populations = {name: pairs.filter(expected=expected) for name, expected in REFUSAL_RATES.items()}
    return {
        name: _aggregate_changes(rows, comparison.candidate.cases) for name, rows in populations.items() if len(rows)
    }


def _build_refusal_outcomes(scored: Scored) -> pl.DataFrame | None:
    if (rows := get_behavior_labels(scored)) is None:
        return None
    results = scored.aligned.results.select("id", "status")[rows["row"]]
    outcome = (
        pl.when(pl.col("detected").is_null())
        .then(pl.col("status").replace("ok", "unscored"))
        .when((pl.col("detected") == "refuse") == (pl.col("expected") == "refuse"))
        .then(pl.lit("pass"))
        .otherwise(pl.lit("fail"))
    )
    return rows.hstack(results).select("row", "id", "expected", outcome=outcome)


def _aggregate_changes(pairs: pl.DataFrame, cases: pl.DataFrame) -> pl.DataFrame:
    """Average the outcomes `before` and `after` of `pairs` over the samples of each case.

    `assumed` marks a baseline pass that no check confirmed, and `declined` a candidate answer that no check applied to.
    """
    before, after = pl.col("before"), pl.col("after")
    before_score, after_score = ((side == "pass").cast(pl.Float64) for side in (before, after))
    is_missing = before.is_in(MISSING_OUTCOMES)
    is_unknown = is_missing | (before == "unscored")
    is_unscored = (before == "unscored") | (after == "unscored")
    is_complete = before.is_in(["pass", "fail"]) & after.is_in(["pass", "fail"])
    is_unverified = (is_missing & ((after != "pass") | pl.col("declined"))).cast(pl.Float64)
    difference = after_score - before_score
    is_truncated = before == "truncated"
    change = pl.when(is_unknown | is_truncated).then(0.0).otherwise(difference)
    symmetric = pl.when(is_unknown & (is_unknown.mean() > MAX_MISSING_RATE)).then(0.0).otherwise(difference)
    columns = {
        "before": before_score,
        "change": change,
        "symmetric_change": symmetric,
        "untruncated_change": pl.when(is_truncated | (after == "truncated")).then(0.0).otherwise(symmetric),
        "complete_change": pl.when(is_complete).then(difference).otherwise(0.0),
        "bound_change": pl.when(is_missing).then(None).when(is_unscored).then(-1.0).otherwise(change),
        "worst_change": pl.when(is_unscored).then(-1.0).when(is_missing).then(-is_unverified).otherwise(change),
        "known": ~is_unknown & ~is_truncated,
        "assumed": pl.col("assumed"),
        "unscored": is_unscored,
        "unverified": is_unverified,
        "lost": before.is_in(["pass", "fail"]) & ~after.is_in(["pass", "fail"]),
        "worsened": (after != before) & (after != "pass") & ((before == "pass") | (after == "unscored")),
    }
    changes = pairs.select("id", **{name: column.cast(pl.Float64) for name, column in columns.items()})
    if not changes["id"].is_unique().all():
        # Samples that cancel must give exactly 0, since a sign test counts any other value.
        changes = changes.group_by("id", maintain_order=True).agg(pl.all().mean().round(12))
    case_keys = join_cluster_codes(cases.select("id", "capability"), cases)
    return changes.join(case_keys, on="id", maintain_order="left")

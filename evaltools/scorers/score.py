"""The result of scoring one row, and its column form."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from evaltools.errors import InputError
from evaltools.tables.parsers import build_string_column
from evaltools.tables.raw import build_constant_column

SCORES_SCHEMA = pl.Schema(
    {"value": pl.Float64(), "passed": pl.Boolean(), "reason": pl.String(), "counts": pl.List(pl.Float64)}
)
"""A scorer's result for each row. A reason without a value is an error; neither means not applicable."""


@dataclass(frozen=True)
class Score:
    """One scorer's result for one output.

    Parameters
    ----------
    value : float
        The score; 1 or 0 for a check that measures nothing else.
    passed : bool, optional
        The verdict of a check. A diagnostic leaves it None.
    reason : str, optional
        For a failure, what was expected and what was found.
    counts : sequence of float, optional
        Statistics that are summed over cases and passed to `Scorer.aggregate_counts`.

    Examples
    --------
    >>> et.Score(0.0, False, "expected at most 3 sentences; found 5").passed
    False
    """

    value: float
    passed: bool | None = None
    reason: str | None = None
    counts: Sequence[float] | None = field(default=None, repr=False, compare=False, kw_only=True)


PASS = Score(1.0, True)


class UnscorableError(InputError):
    """One row cannot be scored. In a batch it becomes that row's error, and scoring continues."""

    counts: Sequence[float] | None = None
    """As `Score.counts`, for statistics that the error does not affect."""


def meets_threshold(values: Any, threshold: float) -> Any:
    """Return whether `values`, a number, a column or an array, are at least `threshold`."""
    return values >= threshold - 1e-12  # 2·(2/5)·(2/3)/(2/5 + 2/3) must count as 0.5


def build_scores_frame(scores: Sequence[Score | Exception | None]) -> pl.DataFrame:
    """Return row scores as a frame with `SCORES_SCHEMA`."""
    values, verdicts, reasons, counts = zip(*map(unpack_score, scores), strict=True) if scores else ((), (), (), ())
    counts_column = build_constant_column(None, len(counts), SCORES_SCHEMA["counts"])
    if any(row is not None for row in counts):
        # Through JSON, because polars builds a Series for each Python list.
        counts_json = build_string_column([None if row is None else str(list(row)) for row in counts])
        counts_column = counts_json.str.json_decode(SCORES_SCHEMA["counts"])
    return pl.DataFrame(
        {
            "value": pl.Series(values, dtype=pl.Float64),
            "passed": pl.Series(verdicts, dtype=pl.Boolean),
            "reason": build_string_column(list(reasons)),
            "counts": counts_column,
        }
    )


def unpack_score(score: Score | Exception | None) -> tuple[float | None, bool | None, str | None, Any]:
    """Return `score` as a row of `SCORES_SCHEMA`. An exception or a non-finite value is an error."""
    if score is PASS:
        return 1.0, True, None, None
    if score is None:
        return None, None, None, None
    if not isinstance(score, Exception):
        if not math.isfinite(score.value):
            return None, None, f"gave {score.value}, which is not a score", None
        return float(score.value), score.passed, score.reason, score.counts
    if isinstance(score, UnscorableError):
        return None, None, str(score), score.counts
    return None, None, f"{type(score).__name__}: {score}", None

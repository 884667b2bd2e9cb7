"""`power`: the minimum detectable drop for a suite's size, and the size needed for a given drop."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import polars as pl

from evaltools import stats
from evaltools.comparison.comparison import Comparison
from evaltools.display import DisplayMixin
from evaltools.errors import InputError
from evaltools.files import StrPath
from evaltools.runs import Run
from evaltools.scoring.aggregation import get_cluster_codes, iter_slices
from evaltools.scoring.scored import Scored
from evaltools.scoring.sources import resolve_scored
from evaltools.stats.power import DEFAULT_CHURN

_OVERALL_ALPHA = 0.025
"""The gate spends half of its 5% on the overall test, and divides the other half among the slices."""
_TABLE_SCHEMA = pl.Schema(
    {
        "slice": pl.String,
        "n": pl.Int64,
        "design_effect": pl.Float64,
        "smallest_drop": pl.Float64,
        "cases_needed": pl.Int64,
    }
)


@dataclass(frozen=True, repr=False, eq=False)
class PowerAnalysis(DisplayMixin):
    """The result of `power`.

    Attributes
    ----------
    table : polars.DataFrame
        ``slice, n, design_effect, smallest_drop, cases_needed``: first the complete suite (``slice`` is null), then
        each capability.
    drop, churn, power : float
        The assumptions of the analysis.
    """

    table: pl.DataFrame
    drop: float
    churn: float
    power: float

    view: ClassVar[str] = "trends.render_power_analysis"

    @property
    def report(self) -> dict[str, Any]:
        """The analysis as a JSON-serializable dict."""
        return {"drop": self.drop, "churn": self.churn, "power": self.power, "slices": self.table.to_dicts()}


def power(
    suite: Comparison | Scored | Run | StrPath, drop: float = 0.05, *, churn: float | None = None, power: float = 0.8
) -> PowerAnalysis:
    """Compute the smallest drop in the pass rate that the gate detects, and the cases needed to detect `drop`.

    Parameters
    ----------
    suite : Comparison, Scored, Run or path
        A comparison, or a scored run or its directory.
    drop : float, default 0.05
        The drop in the pass rate for which ``cases_needed`` is computed.
    churn : float, optional
        The proportion of cases that flip without a real change. For a comparison, the default is twice the rate of
        its less frequent flip direction, and at least 0.01; for a single run, 0.04.
    power : float, default 0.8
        The required probability that the gate fails.

    Returns
    -------
    PowerAnalysis

    Raises
    ------
    InputError
        If no case has a check.

    Examples
    --------
    >>> scored = et.score([{"must_contain": "yes", "output": "yes"}] * 500)
    >>> et.power(scored).table["smallest_drop"][0] < 0.05
    True
    """
    if isinstance(suite, Comparison):
        cases, rows = suite.candidate.cases, suite.scored_pairs
        changes = (rows["after"] - rows["before"]).to_numpy()
        default_churn = max(0.01, float(abs(changes).sum() - abs(changes.sum())) / max(1, rows.height))
    else:
        scored = resolve_scored(suite)
        # With no observed flips, assume that the cases of a cluster flip together.
        cases, rows, default_churn = scored.cases, scored.tally.with_columns(before=1.0, after=1.0), DEFAULT_CHURN
    if rows.is_empty():
        raise InputError("no case has a check, so the suite can detect no drop; add a check to scorers")
    churn = default_churn if churn is None else churn
    names, partitions = iter_slices(cases, rows, "capability")
    slices = [
        (name, partition) for name, partition in zip(names.to_series(), partitions, strict=True) if partition.height
    ]

    def build_row(name: str | None, partition: pl.DataFrame, alpha: float) -> tuple[Any, ...]:
        design_effect = stats.design_effect(
            partition["before"].to_numpy(), partition["after"].to_numpy(), get_cluster_codes(partition)
        )
        settings = {"churn": churn, "power": power, "alpha": alpha, "design_effect": design_effect}
        return (
            name,
            partition.height,
            design_effect,
            stats.detectable_drop(partition.height, **settings),
            stats.cases_needed(drop, **settings),
        )

    table = [build_row(None, rows, _OVERALL_ALPHA)]
    if len(slices) > 1:
        table += [build_row(name, partition, _OVERALL_ALPHA / len(slices)) for name, partition in slices]
    return PowerAnalysis(pl.DataFrame(table, schema=_TABLE_SCHEMA, orient="row"), drop, churn, power)

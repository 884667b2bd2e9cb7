"""`discover`: the slices with the highest failure rates or the largest regressions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import polars as pl

from evaltools.comparison import paired_metrics
from evaltools.comparison.comparison import Comparison
from evaltools.comparison.slice_search import DEFAULT_ALPHA, MIN_SLICE_SIZE, SliceSearch
from evaltools.display import DisplayMixin
from evaltools.files import StrPath
from evaltools.progress import show_progress
from evaltools.runs import Run
from evaltools.scoring.aggregation import RATE_SCHEMA, compute_pass_rate
from evaltools.scoring.scored import Scored
from evaltools.scoring.sources import resolve_scored
from evaltools.stats.validation import validate_fraction
from evaltools.tables import parsers

_SEARCH_SCHEMA = pl.Schema({"elsewhere": pl.Float64(), "p_adjusted": pl.Float64(), "merged": parsers.STRING_LIST_DTYPE})


@dataclass(frozen=True, repr=False, eq=False)
class Discovery(DisplayMixin):
    """The result of `discover`.

    Attributes
    ----------
    table : polars.DataFrame
        One row per slice, most significant first: ``slice``, its pass rate or paired change with an interval,
        ``elsewhere`` (the same metric outside the slice), ``p_adjusted`` and ``merged`` (the slices that it explains).
    members : dict of str to list of str
        The case ids in each slice.
    columns : list of str
        The features that were searched.
    tested_slice_count : int
        The number of tests that ``p_adjusted`` corrects for.
    alpha : float
        The family-wise error rate.
    is_comparison : bool
        Whether the metric is a paired change, not a pass rate.
    """

    table: pl.DataFrame
    members: dict[str, list[str]]
    columns: list[str]
    tested_slice_count: int
    alpha: float
    is_comparison: bool

    view: ClassVar[str] = "discovery.render_discovery"

    @property
    def report(self) -> dict[str, Any]:
        """The result as a JSON-serializable dict."""
        return {"columns": self.columns, "tested": self.tested_slice_count, "slices": self.table.to_dicts()}

    def chart(self) -> Any:
        """Return an Altair chart of each slice's metric and interval."""
        return self._resolve_view("discovery.build_discovery_chart")(self)


@show_progress("Searching slices")
def discover(
    source: Comparison | Scored | Run | StrPath,
    by: str | Sequence[str] | None = None,
    *,
    alpha: float = DEFAULT_ALPHA,
    min_size: int = MIN_SLICE_SIZE,
) -> Discovery:
    """Find the slices, by one column or two, that fail or regress significantly more than the other cases.

    A slice that is significant only through its overlap with a more significant one is merged into that one.

    Parameters
    ----------
    source : Scored, Comparison or path
        A scored run or its directory, to search for failures; or a comparison, to search for regressions.
    by : str or list of str, optional
        Columns of the cases to search. By default, the metadata columns, ``"input length"`` and
        ``"input language"``. Numeric columns are binned by quartile.
    alpha : float, default 0.05
        Family-wise error rate (Bonferroni): the maximum probability of reporting any slice on pure noise.
    min_size : int, default 10
        Minimum number of cases in a tested slice.

    Returns
    -------
    Discovery
        At most 10 slices.

    Raises
    ------
    InputError
        If `by` names an unknown column, or `alpha` is not in (0, 1).

    Examples
    --------
    >>> rows = [{"region": region, "must_contain": "yes", "output": "no" if region == "eu" else "yes"}
    ...         for region in ["eu", "us", "apac"] * 20]
    >>> et.discover(et.score(rows)).table.select("slice", "n", "rate").rows()
    [('region = eu', 20, 0.0)]
    """
    validate_fraction(alpha, "alpha")
    columns = [by] if isinstance(by, str) else by
    compute_metrics: Callable[[pl.DataFrame], dict[str, Any]]
    if isinstance(source, Comparison):
        rows = source.scored_pairs
        search = SliceSearch.from_pairs(source.candidate.cases, rows, columns)
        compute_metrics, schema = paired_metrics.compute_paired_metrics, paired_metrics.PAIRED_METRICS_SCHEMA
    else:
        scored = resolve_scored(source)
        rows = scored.tally
        search = SliceSearch.from_tally(scored.cases, rows, columns)
        compute_metrics, schema = compute_pass_rate, RATE_SCHEMA
    slices, tested_slice_count = search.find_slices(alpha, min_size)
    records = [
        {
            "slice": name,
            **compute_metrics(rows.filter(mask)),
            "elsewhere": compute_metrics(rows.filter(~mask))["delta" if search.is_paired else "rate"],
            "p_adjusted": p_adjusted,
            "merged": merged_names,
        }
        for name, mask, p_adjusted, merged_names in slices
    ]
    table = pl.DataFrame(records, schema={"slice": pl.String(), **schema, **_SEARCH_SCHEMA})
    members = {item.name: rows["id"].filter(item.mask).to_list() for item in slices}
    return Discovery(table, members, list(search.features), tested_slice_count, alpha, search.is_paired)

"""Comparing several candidates with one baseline, corrected for multiple comparisons."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import polars as pl

from evaltools import stats
from evaltools.comparison.comparison import Comparison, compare, resolve_baseline_and_candidate
from evaltools.comparison.paired_metrics import PAIRED_METRICS_SCHEMA, summarize_paired_change
from evaltools.comparison.reader_upgrade import upgrade_reader_versions
from evaltools.display import DisplayMixin
from evaltools.errors import InputError
from evaltools.progress import show_progress
from evaltools.runs.store import FORMAT
from evaltools.scoring.scored import Scored
from evaltools.scoring.sources import RunSource, resolve_scored
from evaltools.scoring.upgrade import upgrade_scorer_versions


@dataclass(frozen=True, repr=False, eq=False)
class MultiComparison(DisplayMixin):
    """The result of `compare_many`.

    Attributes
    ----------
    baseline : Scored
        The reference run.
    comparisons : dict of str to Comparison
        The comparison of each candidate, by name.
    measurement_change : Comparison or None
        The stored baseline against its own outputs, if an evaltools upgrade required rescoring them.
    table : polars.DataFrame
        One row for each candidate, best first, with Holm-adjusted ``p_adjusted`` and a Bonferroni interval.
    capabilities : polars.DataFrame
        One row for each candidate and capability, with ``p_adjusted`` corrected over all rows.
    """

    baseline: Scored
    comparisons: dict[str, Comparison]
    measurement_change: Comparison | None = None

    view: ClassVar[str] = "trends.render_multi_comparison"

    @cached_property
    def table(self) -> pl.DataFrame:
        """One row for each candidate, best first."""
        bonferroni_level, rows = 1 - 0.05 / len(self.comparisons), []
        for name, comparison in self.comparisons.items():
            change = summarize_paired_change(comparison.scored_pairs, level=bonferroni_level)
            rows.append({"run": name, **comparison.figures, "low": change.low, "high": change.high})
        table = _add_adjusted_p_values(pl.DataFrame(rows, schema={"run": pl.String, **PAIRED_METRICS_SCHEMA}))
        return table.sort("delta", descending=True, nulls_last=True, maintain_order=True)

    @cached_property
    def capabilities(self) -> pl.DataFrame:
        """One row for each candidate and capability."""
        tables = [
            comparison.slices().select(pl.lit(name).alias("run"), pl.all())
            for name, comparison in self.comparisons.items()
        ]
        return _add_adjusted_p_values(pl.concat(tables))

    @property
    def report(self) -> dict[str, Any]:
        """`table` and `capabilities` as JSON values."""
        change = {"measurement_change": self.measurement_change.figures} if self.measurement_change else {}
        return {"format": FORMAT, "runs": self.table.to_dicts(), "capabilities": self.capabilities.to_dicts(), **change}

    def chart(self) -> Any:
        """Plot the change of each candidate in each capability.

        Returns
        -------
        altair.Chart
        """
        return self._resolve_view("trends.build_multi_comparison_chart")(self)


def _add_adjusted_p_values(table: pl.DataFrame) -> pl.DataFrame:
    adjusted = pl.Series(stats.adjust_p_values_holm(table["p_value"].fill_null(1.0).to_numpy()))
    return table.with_columns(p_adjusted=pl.when(pl.col("p_value").is_not_null()).then(adjusted))


@show_progress("Comparing")
def compare_many(
    baseline: RunSource | None,
    candidates: Mapping[str, RunSource] | Iterable[RunSource],
    *,
    common: bool = False,
    ignore: Collection[str] = (),
) -> MultiComparison:
    """Compare several runs with one baseline, correcting for the number of comparisons.

    Parameters
    ----------
    baseline : Scored, Run, path or None
        The reference run; None for the current baseline.
    candidates : dict or iterable of Scored, Run or path
        The runs under test. They are named by their keys, or else by their directories.
    common : bool, default False
        In each comparison, use only the cases that are identical in both runs.
    ignore : collection of str, optional
        Case columns that the system produces and that may therefore differ.

    Returns
    -------
    MultiComparison

    Raises
    ------
    InputError
        If there is no candidate, or one has other cases, labels or checks than the baseline.

    Examples
    --------
    >>> def score_output(text):
    ...     return et.score([{"id": "a", "must_contain": "Paris"}], [{"id": "a", "output": text}])
    >>> result = et.compare_many(score_output("Paris"), {"small": score_output("Lyon"), "large": score_output("Paris")})
    >>> result.table.select("run", "delta").rows()
    [('large', 0.0), ('small', -1.0)]
    """
    if not (runs := _resolve_candidates(candidates)):
        raise InputError("there is no run to compare; pass at least one candidate")
    stored_baseline, _ = resolve_baseline_and_candidate(baseline, next(iter(runs.values())))
    # The baseline is upgraded first, so that all candidates are ranked on the same reader and scorer versions.
    reference = stored_baseline
    for name, run in runs.items():
        with _prefix_errors(name):
            reference, runs[name], _ = upgrade_scorer_versions(*upgrade_reader_versions(reference, run, ignore))
    comparisons = {}
    for name, run in runs.items():
        with _prefix_errors(name):
            comparisons[name] = compare(reference, run, common=common, ignore=ignore)
    if reference is stored_baseline:
        return MultiComparison(reference, comparisons)
    return MultiComparison(reference, comparisons, Comparison(stored_baseline, reference, has_same_checks=False))


def _resolve_candidates(candidates: Mapping[str, RunSource] | Iterable[RunSource]) -> dict[str, Scored]:
    if isinstance(candidates, Mapping):
        return {str(name): resolve_scored(source) for name, source in candidates.items()}
    runs = [resolve_scored(source) for source in ([candidates] if isinstance(candidates, str) else candidates)]
    names = [scored.run.directory.name if scored.run else "run" for scored in runs]
    return {
        name if names.count(name) == 1 else f"{name} {number}": scored
        for number, (name, scored) in enumerate(zip(names, runs, strict=True), 1)
    }


@contextmanager
def _prefix_errors(run_name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{run_name}: {error}") from None

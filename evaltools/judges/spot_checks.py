"""`spot_check`: a judge's pass rate, estimated from a stratified random sample."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar

import polars as pl
from annotated_types import Interval

from evaltools import stats
from evaltools.config import validate_value
from evaltools.display import DisplayMixin
from evaltools.errors import InputError, make_unknown_name_error
from evaltools.files import StrPath
from evaltools.judges.base import Judge
from evaltools.judges.executor import JudgeExecutor
from evaltools.judges.judgments import Judgments, execute_judgments, prepare_judgments
from evaltools.judges.sampling import get_cluster_keys, shuffle_ids
from evaltools.scoring.sources import RunSource
from evaltools.tables import Source, parsers
from evaltools.tables.records import canonicalize_column

_MIN_CASES_PER_SLICE = 5
"""Without a minimum, one verdict could represent an entire slice."""
_SamplingRate = Annotated[float, Interval(gt=0, le=1)]


@dataclass(frozen=True, repr=False, eq=False)
class SpotCheck(DisplayMixin):
    """The result of `spot_check`. It is not a scorer, because the unweighted mean of its sample is biased.

    Attributes
    ----------
    judgments : Judgments
        The verdicts on the sampled cases.
    by : str
        The column that defines the slices.
    sample : DataFrame
        `id, slice, size, weight` of each sampled case: its slice's size, and the number of cases it represents.
    rate : Estimate
        The proportion of all complete outputs that the judge would pass, with a 95% interval. If the cases have a
        `cluster` column, the interval accounts for it.
    slices : DataFrame
        `slice, size, n, weight, rate, low, high`.
    table : DataFrame
        `sample` with `share`, each case's proportion of passing outputs. A missing verdict counts as not passed.
    """

    judgments: Judgments
    by: str
    sample: pl.DataFrame

    view: ClassVar[str] = "judges.render_spot_check"
    scorer_misuse_hint: ClassVar[str] = "a spot check judges only a sample; read its .rate, or judge all with et.judge"

    @cached_property
    def table(self) -> pl.DataFrame:
        pass_rates = self.judgments.table.group_by("id").agg(share=pl.col("passed").fill_null(False).mean())
        return self.sample.join(pass_rates, on="id", maintain_order="left")

    @cached_property
    def rate(self) -> stats.Estimate:
        table = self.table
        return stats.estimate_weighted_rate(
            table["share"].to_numpy(), table["weight"].to_numpy(), clusters=self._get_cluster_keys(table)
        )

    @cached_property
    def slices(self) -> pl.DataFrame:
        rows = []
        for partition in self.table.sort("slice").partition_by("slice"):
            estimate = stats.rate_interval(partition["share"].to_numpy(), self._get_cluster_keys(partition))
            row = partition.select("slice", "size", n=pl.len(), weight="weight").row(0, named=True)
            rows.append(row | {"rate": estimate.value, "low": estimate.low, "high": estimate.high})
        return pl.DataFrame(rows)

    def _get_cluster_keys(self, rows: pl.DataFrame) -> list[str]:
        return get_cluster_keys(rows["id"], [self.judgments.cases]).to_list()


def spot_check(
    cases: Source | RunSource,
    outputs: Source | RunSource | Judge | None = None,
    judge: Judge | None = None,
    to: StrPath | None = None,
    *,
    rate: float = 0.1,
    by: str = "capability",
    rates: Mapping[Any, float] | None = None,
    columns: Mapping[str, str] | None = None,
    **options: Any,
) -> SpotCheck:
    """Estimate a judge's pass rate from a random sample of each slice.

    The sample is the same in every run, and has at least 5 cases of each slice.

    Parameters
    ----------
    cases, outputs, judge, to
        As in `et.judge`.
    rate : float, default 0.1
        The proportion of each slice to judge, in (0, 1].
    by : str, default "capability"
        The column that defines the slices.
    rates : dict, optional
        Overrides `rate` for some slices, such as ``{"adversarial": 1.0}``.
    columns : dict of str to str, optional
        Maps the source's column names to canonical names.
    **options
        The request options of `et.judge`, such as `concurrency` and `max_cost`.

    Returns
    -------
    SpotCheck

    Examples
    --------
    >>> rows = [{"input": f"question {number}", "output": "answer"} for number in range(100)]
    >>> judge = et.judges.get("relevance", lambda case: '{"rationale": "On topic.", "label": "YES"}')
    >>> check = et.judges.spot_check(rows, judge, to="judgments/spot", rate=0.2)
    >>> check.sample.height, round(check.rate.low, 2)
    (20, 0.84)
    """
    pending = prepare_judgments(cases, outputs, judge, columns)
    sample = _draw_sample(pending, by, rate, {str(name): value for name, value in (rates or {}).items()})
    is_sampled = pending.outputs["id"].is_in(sample["id"].implode())
    pending = replace(
        pending, cases=pending.cases.filter(is_sampled), outputs=pending.outputs.filter(is_sampled), diagnostic=True
    )
    executor = JudgeExecutor.from_options(pending.judge, to, options)
    return SpotCheck(execute_judgments(pending, executor), by, sample)


def _draw_sample(pending: Judgments, by: str, default_rate: float, rates: Mapping[str, float]) -> pl.DataFrame:
    cases = pending.cases
    if by not in cases.columns:
        raise make_unknown_name_error("column to sample by,", by, cases.columns)
    if cases[by].dtype == parsers.STRING_LIST_DTYPE:
        raise InputError(f"{by} contains lists, so a case could be in two slices; set by= to a column of single values")
    slices = cases.select("id", slice=canonicalize_column(cases[by]).fill_null("(not set)")).unique()
    if slices.is_empty():
        raise InputError(f"judge {pending.name} applies to no complete output, so there is nothing to sample")
    if unknown_names := sorted(rates.keys() - set(slices["slice"])):
        raise make_unknown_name_error(f"{by} in rates,", unknown_names[0], slices["slice"].unique())
    validate_value(default_rate, _SamplingRate, "spot_check: rate")
    validate_value(rates, dict[str, _SamplingRate], "spot_check: rates")
    rows = []
    for (name,), partition in slices.sort("slice").group_by("slice", maintain_order=True):
        size = partition.height
        sample_size = max(_MIN_CASES_PER_SLICE, math.ceil(rates.get(name, default_rate) * size - 1e-9))
        case_ids = shuffle_ids(partition["id"], "spot check")[:sample_size]
        rows += [{"id": case_id, "slice": name, "size": size, "weight": size / len(case_ids)} for case_id in case_ids]
    return pl.DataFrame(rows)

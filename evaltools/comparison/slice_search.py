"""Significance tests over all slices by one or two features, and the merging of overlapping slices."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from evaltools.comparison.slice_features import extract_slice_features
from evaltools.stats.hypothesis_tests import compute_fisher_p_greater
from evaltools.stats.numerics import compute_binomial_cdf
from evaltools.tables import parsers

DEFAULT_ALPHA = 0.05
MIN_SLICE_SIZE = 10
MAX_REPORTED_SLICES = 10
MAX_PAIRED_FEATURES = 16
_REFINEMENT_ALPHA = 0.01
_TOLERANCE = 1e-9

SliceKey = tuple[tuple[str, str], ...]
"""One or two conditions, each a feature name and a value."""


class MergedSlice(NamedTuple):
    """A significant slice, and the names of the slices that are significant only through overlap with it."""

    name: str
    mask: pl.Series
    p_adjusted: float
    merged_names: list[str]


class SearchResult(NamedTuple):
    slices: list[MergedSlice]
    tested_slice_count: int


class RegressedSlice(NamedTuple):
    ids: pl.Series
    p_adjusted: float


@dataclass(frozen=True)
class SliceSearch:
    """The losses and features of the checked cases, in the same row order."""

    losses: pl.DataFrame
    """Each case's `loss` (its failing or newly failing proportion), its `net` drop, and any `cluster`."""
    features: Mapping[str, pl.Series]
    is_paired: bool
    tests_against_complement: bool = True

    @classmethod
    def from_tally(cls, cases: pl.DataFrame, tally: pl.DataFrame, by: Sequence[str] | None = None) -> Self:
        """Build the search for slices with a higher failure rate."""
        return cls._from_drops(cases, tally, 1 - pl.col("share"), by, is_paired=False)

    @classmethod
    def from_pairs(cls, cases: pl.DataFrame, pairs: pl.DataFrame, by: Sequence[str] | None = None) -> Self:
        """Build the search for slices with a larger drop from `before` to `after`."""
        return cls._from_drops(cases, pairs, pl.col("before") - pl.col("after"), by, is_paired=True)

    @classmethod
    def _from_drops(
        cls, cases: pl.DataFrame, rows: pl.DataFrame, drop: pl.Expr, by: Sequence[str] | None, is_paired: bool
    ) -> Self:
        checked_cases = cases.filter(pl.col("id").is_in(rows["id"].implode()))
        losses = rows.select(pl.col("^cluster$"), net=drop, loss=drop.clip(lower_bound=0))
        return cls(losses, extract_slice_features(checked_cases, by), is_paired)

    def find_slices(self, alpha: float = DEFAULT_ALPHA, min_size: int = MIN_SLICE_SIZE) -> SearchResult:
        """Select the most significant slice, remove its cases, retest the other significant slices, and repeat."""
        initial_p_values = self.test_all_slices(min_size)
        test_count = len(initial_p_values)
        threshold = alpha / max(1, test_count)  # Bonferroni is valid for any overlap between slices
        significant = {key: p_value for key, p_value in initial_p_values.items() if p_value <= threshold}
        slices: list[MergedSlice] = []
        remaining = self.build_mask(())
        while significant and len(slices) < MAX_REPORTED_SLICES:
            best = min(significant, key=lambda key: (round(math.log(significant[key] + 1e-300), 6), len(key), key))
            best = self._simplify_slice(best, significant, remaining)
            mask = self.build_mask(best)
            removed, remaining = mask & remaining, remaining & ~mask
            retested: dict[SliceKey, float] = {}
            if remaining.any():
                for names in {tuple(name for name, _ in key) for key in significant}:
                    retested |= self._test_slices(names, remaining)
            retained = {key: retested[key] for key in significant if retested.get(key, 1) <= threshold}
            dropped = sorted(significant.keys() - retained.keys() - {best}, key=lambda key: (significant[key], key))
            merged_names = [_format_slice_name(key) for key in dropped if (self.build_mask(key) & removed).any()]
            slices.append(
                MergedSlice(_format_slice_name(best), mask, initial_p_values[best] * test_count, merged_names)
            )
            significant = retained
        return SearchResult(slices, test_count)

    def test_all_slices(self, min_size: int) -> dict[SliceKey, float]:
        """Return the p-value of each slice by one or two features that has at least `min_size` cases."""
        groups = [*combinations(self.features, 1), *combinations(list(self.features)[:MAX_PAIRED_FEATURES], 2)]
        all_rows = self.build_mask(())
        return {
            key: p_value for names in groups for key, p_value in self._test_slices(names, all_rows, min_size).items()
        }

    def build_mask(self, key: SliceKey) -> pl.Series:
        """Return which rows meet every condition in `key`."""
        mask = pl.repeat(True, self.losses.height, eager=True)
        for name, value in key:
            feature = self.features[name]
            matches = feature.list.contains(value) if feature.dtype == parsers.STRING_LIST_DTYPE else feature == value
            mask &= matches.fill_null(False)
        return mask

    def _test_slices(self, names: Sequence[str], mask: pl.Series, min_size: int = 1) -> dict[SliceKey, float]:
        """Return a p-value for each combination of values of the features `names`, within the rows in `mask`."""
        key_columns = [f"key {index}" for index in range(len(names))]
        rows = self.losses.with_columns(
            self.features[name].alias(column) for name, column in zip(names, key_columns, strict=True)
        )
        counts = _count_losses(rows if mask.all() else rows.filter(mask), key_columns).filter(pl.col("n") >= min_size)
        p_values = [0.0] * counts.height
        if self.tests_against_complement:
            # Repeats and clusters make losses fractional; they are rounded conservatively.
            tables = counts.select("loss", "units", "other_loss", "other_units").rows()
            p_values = [
                compute_fisher_p_greater(
                    math.floor(loss + _TOLERANCE),
                    units,
                    min(other_units, math.ceil(other_loss - _TOLERANCE)),
                    other_units,
                )
                for loss, units, other_loss, other_units in tables
            ]
        if self.is_paired:
            # Higher churn alone is not a regression, so the slice's sign test must be significant too.
            fixed, regressed = counts["fixed"].to_numpy(), counts["regressed"].to_numpy()
            p_values = np.maximum(p_values, compute_binomial_cdf(fixed, fixed + regressed, 0.5)).tolist()
        keys = [tuple(zip(names, values, strict=True)) for values in counts.select(key_columns).rows()]
        return dict(zip(keys, p_values, strict=True))

    def _simplify_slice(self, key: SliceKey, significant: Mapping[SliceKey, float], mask: pl.Series) -> SliceKey:
        """Return a significant one-condition parent of `key` within which `key` is not significant, or else `key`."""
        if len(key) == 2:
            for parent_condition, (name, value) in (key, key[::-1]):
                if (parent := (parent_condition,)) in significant:
                    p_values = self._test_slices([name], mask & self.build_mask(parent))
                    if p_values.get(((name, value),), 1) * len(p_values) > _REFINEMENT_ALPHA:
                        return parent
        return key


def find_merged_slice_names(cases: pl.DataFrame, scored_pairs: pl.DataFrame) -> list[str]:
    """Return the names of the slices that `discover` reports for a comparison, most significant first."""
    return list(dict.fromkeys(item.name for item in SliceSearch.from_pairs(cases, scored_pairs).find_slices().slices))


def screen_regressed_slices(cases: pl.DataFrame, changes: pl.DataFrame) -> dict[str, RegressedSlice]:
    """Return each slice whose `change` is significantly negative, by name, smallest p-value first.

    Unlike `discover`, this ignores the cases outside a slice, so regressions elsewhere cannot hide one.
    """
    if not (changes["change"] < 0).any():
        return {}
    pairs = changes.with_columns(before=0.0, after="change")
    search = replace(SliceSearch.from_pairs(cases, pairs), tests_against_complement=False)
    p_values = search.test_all_slices(MIN_SLICE_SIZE)
    adjusted = sorted((p_value * len(p_values), key) for key, p_value in p_values.items())
    return {
        _format_slice_name(key): RegressedSlice(changes["id"].filter(search.build_mask(key)), p_adjusted)
        for p_adjusted, key in adjusted
        if p_adjusted <= DEFAULT_ALPHA
    }


def _format_slice_name(key: SliceKey) -> str:
    return " & ".join(f"{name} = {value}" for name, value in key)


def _count_losses(rows: pl.DataFrame, key_columns: list[str]) -> pl.DataFrame:
    """Count units and losses inside and outside each slice. A cluster's cases on either side form one unit."""
    loss, net, size = pl.col("loss"), pl.col("net"), pl.col("size")
    is_clustered = "cluster" in rows.columns
    if is_clustered:
        rows = rows.with_columns(cluster_size=pl.len().over("cluster"), cluster_loss=loss.sum().over("cluster"))
        total_units, total_loss = rows["cluster"].n_unique(), float((rows["loss"] / rows["cluster_size"]).sum())
    else:
        total_units, total_loss = rows.height, float(rows["loss"].sum())
    for column in key_columns:
        if rows[column].dtype == parsers.STRING_LIST_DTYPE:
            rows = rows.explode(column).drop_nulls(column)
    unit_counts = {"regressed": (net > _TOLERANCE).sum(), "fixed": (net < -_TOLERANCE).sum(), "units": pl.len()}
    if not is_clustered:
        counts = rows.group_by(key_columns).agg(loss.sum(), n=pl.len(), **unit_counts)
        return counts.with_columns(other_units=total_units - pl.col("n"), other_loss=total_loss - loss)
    units = rows.group_by(*key_columns, "cluster").agg(
        loss.sum(), net.sum(), pl.first("cluster_size", "cluster_loss"), size=pl.len()
    )
    outside_size = pl.col("cluster_size") - size
    outside_mean_loss = pl.when(outside_size > 0).then((pl.col("cluster_loss") - loss) / outside_size).otherwise(0)
    return units.group_by(key_columns).agg(
        (loss / size).sum(),
        n=size.sum(),
        other_units=total_units - (outside_size == 0).sum(),
        other_loss=total_loss - (pl.col("cluster_loss") / pl.col("cluster_size") - outside_mean_loss).sum(),
        **unit_counts,
    )

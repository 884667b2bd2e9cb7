"""Inter-rater agreement, and the difference between two independent estimates."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from evaltools.errors import InputError, format_alternatives
from evaltools.stats.clusters import build_clusters
from evaltools.stats.corrected import compute_rate_design_effect
from evaltools.stats.intervals import EMPTY_ESTIMATE, Estimate, compute_tail_probability, rate_interval
from evaltools.stats.numerics import compute_critical_value
from evaltools.stats.validation import FloatArray

_POSTERIOR_DRAW_COUNT = 4_000


@dataclass(frozen=True)
class Agreement:
    """The agreement between two raters.

    Attributes
    ----------
    n : int
        The number of items.
    categories : list
        The categories, in the order of `matrix`.
    matrix : list of list of int
        The confusion matrix: a row per category of the first rater, a column per category of the second.
    rate : Estimate
        The proportion of items with equal ratings.
    kappa : Estimate
        Cohen's kappa; undefined if both raters always give the same single category.
    """

    n: int
    categories: list[Hashable]
    matrix: list[list[int]]
    rate: Estimate
    kappa: Estimate


def agreement(
    first: Sequence[Hashable],
    second: Sequence[Hashable],
    categories: Sequence[Hashable] | None = None,
    *,
    ordered: bool = False,
    clusters: ArrayLike | None = None,
    level: float = 0.95,
) -> Agreement:
    """Measure the agreement between two raters on the same items.

    Kappa's interval comes from the Dirichlet posterior of the confusion matrix with two pseudo-observations, because
    the usual standard error is 0 when a small sample agrees throughout. With `clusters`, the counts are first divided
    by the design effect and by (t / z)².

    Parameters
    ----------
    first, second : sequence
        Each rater's category for each item.
    categories : sequence, optional
        All categories, in order. By default those that occur.
    ordered : bool, default False
        Weight each disagreement by its squared distance in `categories`.
    clusters : array-like, optional
        The cluster label of each case. By default cases are independent.
    level : float, default 0.95
        The confidence level.

    Returns
    -------
    Agreement
        The confusion matrix, the agreement rate and Cohen's kappa.

    Examples
    --------
    >>> et.stats.agreement(["yes", "yes", "no", "no"], ["yes", "no", "no", "no"]).kappa.value
    0.5
    """
    first, second, tail = list(first), list(second), compute_tail_probability(level)
    if len(first) != len(second):
        raise InputError(f"the raters gave {len(first):,} and {len(second):,} ratings; give both the same items")
    ratings = {*first, *second}
    if any(rating is None or rating != rating for rating in ratings):
        raise InputError("a rating is missing; remove the items that either rater skipped")
    if ordered and categories is None:
        raise InputError("ordered categories must be listed, in their order")
    names = sorted(ratings, key=str) if categories is None else list(categories)
    if unknown_ratings := ratings - set(names):
        raise InputError(f"rating {unknown_ratings.pop()!r} is unknown; use {format_alternatives(names)}")
    size, index_by_name = len(names), {name: index for index, name in enumerate(names)}
    cells = np.array(
        [index_by_name[a] * size + index_by_name[b] for a, b in zip(first, second, strict=True)], dtype=np.intp
    )
    table = np.bincount(cells, minlength=size * size).reshape(size, size)
    agreed = (cells // size == cells % size).astype(np.float64)
    rate, clustering = rate_interval(agreed, clusters, level), build_clusters(clusters, len(first))
    if len(ratings) < 2:
        return Agreement(len(first), names, table.tolist(), rate, EMPTY_ESTIMATE)
    distance = np.subtract.outer(np.arange(size), np.arange(size))
    disagreement_weights = np.square(distance) if ordered else distance != 0

    def compute_kappa(proportions: FloatArray) -> FloatArray:
        expected = proportions.sum(axis=-1)[..., None] * proportions.sum(axis=-2)[..., None, :]
        return np.asarray(
            1
            - (proportions * disagreement_weights).sum(axis=(-1, -2))
            / (expected * disagreement_weights).sum(axis=(-1, -2))
        )

    value = float(compute_kappa(table / len(first)))
    effect = compute_rate_design_effect(agreed, clustering)
    if clustering.is_clustered:  # the posterior has normal tails; few clusters need Student's
        effect *= (compute_critical_value(tail, max(clustering.df, 1)) / compute_critical_value(tail)) ** 2
    draws = (
        np.random.default_rng(0)
        .dirichlet(table.ravel() / effect + 2 / size**2, _POSTERIOR_DRAW_COUNT)
        .reshape(-1, size, size)
    )
    low, high = np.quantile(compute_kappa(draws), [tail, 1 - tail]).tolist()
    return Agreement(len(first), names, table.tolist(), rate, Estimate(value, min(low, value), max(high, value)))


def estimate_independent_difference(first: Estimate, second: Estimate) -> Estimate:
    """Subtract two independent estimates, with Newcombe's interval.

    Parameters
    ----------
    first, second : Estimate
        The estimates, with intervals at the same confidence level.

    Returns
    -------
    Estimate
        `first` minus `second`; all None if either has no interval.
    """
    if first.value is None or first.low is None or first.high is None:
        return EMPTY_ESTIMATE
    if second.value is None or second.low is None or second.high is None:
        return EMPTY_ESTIMATE
    value = first.value - second.value
    lower_width = math.hypot(first.value - first.low, second.high - second.value)
    upper_width = math.hypot(first.high - first.value, second.value - second.low)
    return Estimate(value, value - lower_width, value + upper_width)

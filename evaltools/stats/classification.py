"""Precision, recall and F1 from class indices, with confidence intervals and paired changes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evaltools.stats.clusters import Clusters, build_clusters, compute_jackknife_variance
from evaltools.stats.intervals import (
    EMPTY_ESTIMATE,
    Estimate,
    compute_tail_probability,
    compute_wilson_bounds,
    rate_interval,
)
from evaltools.stats.numerics import compute_critical_value
from evaltools.stats.pooled import MAX_JACKKNIFE_GROUPS
from evaltools.stats.validation import FloatArray, IndexArray

NO_CLASS = -1
"""The predicted index of an output that names no class. It is a false negative, and nobody's false positive."""


class Predictions(NamedTuple):
    """The expected and the predicted class index of each output, and its cluster."""

    expected: IndexArray
    predicted: IndexArray
    clusters: NDArray[Any]


def estimate_class_metrics(predictions: Predictions, class_index: int) -> dict[str, Estimate]:
    """Return the `precision`, `recall` and `f1` of one class.

    F1 is 2J / (1 + J), where J is the rate of true positives among the outputs that expect or predict the class,
    so its interval is the transformed interval of that rate.
    """
    is_expected, is_predicted = predictions.expected == class_index, predictions.predicted == class_index

    def estimate_among(mask: NDArray[np.bool_]) -> Estimate:
        return rate_interval((is_expected & is_predicted)[mask].astype(np.float64), predictions.clusters[mask])

    jaccard = estimate_among(is_expected | is_predicted)
    f1 = (None if rate is None else 2 * rate / (1 + rate) for rate in (jaccard.value, jaccard.low, jaccard.high))
    return {"precision": estimate_among(is_predicted), "recall": estimate_among(is_expected), "f1": Estimate(*f1)}


def count_outcomes_by_group(predictions: Predictions, class_count: int) -> FloatArray:
    """Return, for each jackknife group, each class's true positives followed by its expected plus predicted count."""
    expected, predicted, clusters = predictions
    groups = _assign_jackknife_groups(clusters)
    counts = np.zeros((groups.count, 2 * class_count))
    is_correct, has_class = expected == predicted, predicted != NO_CLASS
    np.add.at(counts, (groups.codes[is_correct], expected[is_correct]), 1)
    np.add.at(counts, (groups.codes, class_count + expected), 1)
    np.add.at(counts, (groups.codes[has_class], class_count + predicted[has_class]), 1)
    return counts


def compute_macro_f1(totals: NDArray[Any]) -> float:
    """Return the mean F1 of the classes that are expected or predicted, from a sum of `count_outcomes_by_group`."""
    true_positives, occurrences = np.split(totals, 2)
    is_present = occurrences > 0
    return float(np.mean(2 * true_positives[is_present] / occurrences[is_present])) if is_present.any() else 0.0


def estimate_macro_f1(predictions: Predictions, class_count: int, level: float = 0.95) -> Estimate:
    """Return macro F1 with a Wilson interval at the effective sample size that its jackknife variance implies."""
    if not len(predictions.expected):
        return EMPTY_ESTIMATE
    counts = count_outcomes_by_group(predictions, class_count)
    totals = counts.sum(axis=0)
    value = compute_macro_f1(totals)
    variance = compute_jackknife_variance(np.array([compute_macro_f1(totals - row) for row in counts]) - value)
    # A class without errors adds nothing to the variance, however rare it is, so the class sizes bound the size too.
    clustering = build_clusters(predictions.clusters, len(predictions.expected))
    pairs = np.unique(predictions.expected * clustering.count + clustering.codes)
    class_sizes = np.unique(pairs // clustering.count, return_counts=True)[1]
    size = min(float(len(class_sizes) ** 2 / np.sum(1 / class_sizes)), clustering.count)
    if variance > 1e-12 and 0 < value < 1:
        size = min(size, value * (1 - value) / variance)
    critical_value = compute_critical_value(compute_tail_probability(level), max(clustering.df, 1))
    low, high = compute_wilson_bounds(value, size, critical_value)
    return Estimate(value, float(low), float(high))


def _assign_jackknife_groups(clusters: ArrayLike) -> Clusters:
    clustering = build_clusters(clusters, len(np.asarray(clusters)))
    group_codes = np.random.default_rng(0).permutation(clustering.count) % MAX_JACKKNIFE_GROUPS
    return Clusters(group_codes[clustering.codes], min(clustering.count, MAX_JACKKNIFE_GROUPS))

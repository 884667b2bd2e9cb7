"""Cluster assignments, cluster-robust variance and the design effect."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from evaltools.stats.validation import FloatArray, IndexArray, encode_labels

# The weight, in observed clusters, of the prior that cases within a cluster are perfectly correlated.
PRIOR_CLUSTER_COUNT = 4


@dataclass(frozen=True, eq=False)
class Clusters:
    """Each case's cluster index. Independent cases are clusters of size one."""

    codes: IndexArray
    count: int

    @property
    def is_clustered(self) -> bool:
        return self.count < len(self.codes)

    @property
    def df(self) -> float:
        """Degrees of freedom for a rate; infinite for independent cases, whose variance is not estimated."""
        return self.count - 1 if self.is_clustered else math.inf

    @property
    def weighted_mean_size(self) -> float:
        """The size of the average case's cluster: the sum of squared sizes divided by the case count."""
        return float(np.square(np.bincount(self.codes)).sum() / len(self.codes))

    @property
    def mean_df(self) -> float:
        """Degrees of freedom for a mean, whose variance estimate is dominated by the large clusters."""
        return max(len(self.codes) / self.weighted_mean_size - 1, 1.0)

    def sum_by_cluster(self, values: FloatArray) -> FloatArray:
        return np.bincount(self.codes, values, self.count).astype(np.float64, copy=False)

    def estimate_variance(self, values: FloatArray, weights: FloatArray | None = None) -> float:
        """Return the jackknife variance of the weighted mean. It needs two clusters, and `weights` that sum to 1.

        The sandwich estimator is biased low when a few clusters are large; the two agree for equal sizes.
        """
        weights = make_uniform_weights(len(values)) if weights is None else weights
        residuals = self.sum_by_cluster(weights * (values - np.sum(weights * values)))
        return compute_jackknife_variance(residuals / (1 - self.sum_by_cluster(weights)))


def build_clusters(clusters: ArrayLike | None, case_count: int) -> Clusters:
    if clusters is not None:
        names, codes = encode_labels(clusters, case_count, "clusters")
        if len(names) < case_count:
            return Clusters(codes, len(names))
    return Clusters(np.arange(case_count), case_count)


def make_uniform_weights(case_count: int) -> FloatArray:
    return np.full(case_count, 1 / case_count)


def compute_jackknife_variance(leave_one_out_changes: FloatArray) -> float:
    """Return the variance of a statistic from its change when each cluster is left out."""
    return float(np.square(leave_one_out_changes).sum() * (1 - 1 / len(leave_one_out_changes)))


def compute_variance_inflation(
    values: FloatArray, events: FloatArray, binary_variance: float, weights: FloatArray, clustering: Clusters
) -> float:
    """Return the design effect: the variance of the mean, divided by that for independent binary cases.

    `binary_variance` is the variance of one binary case. `events` is each case's amount of the rare event (a flip, or
    the rarer outcome). Only clusters with an event inform on the correlation, so with few of them the estimate shrinks
    towards the maximum. Repeats can lower the result below 1; clusters only raise it.
    """
    squared_weights = np.square(weights)
    max_effect = float(np.square(clustering.sum_by_cluster(weights)).sum() / squared_weights.sum())
    if binary_variance < 1e-12 or clustering.count == 1:
        return max_effect
    deviations = np.square(values - np.sum(weights * values))
    effect = max(
        _shrink_estimate(np.sum(weights * deviations) / binary_variance, events.sum(), 1.0),
        float(np.sum(squared_weights * deviations) / (binary_variance * squared_weights.sum())),
    )
    if not clustering.is_clustered:
        return effect
    observed = clustering.estimate_variance(values, weights) / (binary_variance * squared_weights.sum())
    return max(effect, _shrink_estimate(observed, np.minimum(clustering.sum_by_cluster(events), 1).sum(), max_effect))


def _shrink_estimate(observed: float, informative_count: float, max_effect: float) -> float:
    return float(
        (informative_count * observed + PRIOR_CLUSTER_COUNT * max_effect) / (informative_count + PRIOR_CLUSTER_COUNT)
    )

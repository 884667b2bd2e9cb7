"""The statistical rule of the release gate: fail, pass or inconclusive, with known error rates."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from evaltools.errors import InputError
from evaltools.stats.clusters import Clusters, build_clusters
from evaltools.stats.hypothesis_tests import adjust_p_values_holm, compute_sign_flip_p_lower
from evaltools.stats.numerics import bisect_predicate, compute_critical_value, find_min_integer
from evaltools.stats.paired import (
    SampleCounts,
    compute_balanced_differences,
    compute_differences,
    compute_tango_standard_error,
    sum_changes_by_cluster,
)
from evaltools.stats.validation import FloatArray, encode_labels, validate_proportions

Verdict = Literal["fail", "pass", "inconclusive"]
_GAIN_CAPS = (0, *(2**exponent for exponent in range(20)))


@dataclass(frozen=True)
class GateTestResult:
    """The result of the gate's statistical rule. P-values are one-sided, for a regression.

    Attributes
    ----------
    verdict : str
        "pass", "fail" or "inconclusive".
    p_overall : float
        The p-value of the overall test.
    overall_regressed : bool
        Whether the overall test or the collapse rule failed the candidate.
    regressed_slices : dict
        The Holm-adjusted p-value of each slice with a significant regression.
    bound : float
        The one-sided lower confidence bound on after minus before.
    cluster_count : int
        The number of clusters, or of cases if they are independent.
    is_clustered : bool
        Whether any cluster has several cases.
    additional_clusters_needed : int or None
        About how many more would make an inconclusive bound conclusive, if any number would.
    suspect_slices : tuple
        Slices with a large drop that is not significant. They prevent a pass.
    collapsed : bool
        Whether the overall failure rests on the size of the drop instead of `p_overall`.
    """

    verdict: Verdict
    p_overall: float
    overall_regressed: bool
    regressed_slices: dict[Hashable, float]
    bound: float
    cluster_count: int
    is_clustered: bool
    additional_clusters_needed: int | None
    suspect_slices: tuple[Hashable, ...] = ()
    collapsed: bool = False


@dataclass(frozen=True, eq=False)
class PairedChanges:
    """The cases of the suite or of one slice."""

    before: FloatArray
    changes: FloatArray
    tested: Sequence[FloatArray]  # one or more versions of `changes`; the smallest p-value counts
    clusters: ArrayLike | None

    @cached_property
    def cluster_changes(self) -> list[FloatArray]:
        clustering = build_clusters(self.clusters, len(self.changes))
        return [sum_changes_by_cluster(changes, clustering) for changes in self.tested]

    @property
    def p_value(self) -> float:
        return min(map(compute_sign_flip_p_lower, self.cluster_changes))


def rule(
    before: ArrayLike,
    after: ArrayLike,
    *,
    slices: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    samples: SampleCounts | None = None,
    unscored: int = 0,
    margin: float = 0.02,
    alpha: float = 0.05,
) -> GateTestResult:
    """Fail on a significant regression; otherwise pass if a drop as large as `margin` is excluded.

    Parameters
    ----------
    before, after : array-like
        Each case's pass rate in the baseline and in the candidate, in the same order: 0 or 1, or with repeats the
        proportion of passing samples.
    slices : array-like, optional
        The slice label of each case. Slices are tested with Holm's correction.
    clusters : array-like, optional
        The cluster label of each case. By default cases are independent.
    samples : tuple of two array-likes, optional
        Each case's sample count before and after. Required when they differ: the test then subsamples the larger
        side with a fixed seed.
    unscored : int, default 0
        The number of further pairs with no verdict. They count as regressions in the bound only.
    margin : float, default 0.02
        The non-inferiority margin. A negative margin requires a gain.
    alpha : float, default 0.05
        The false-alarm rate, split equally between the overall test and the slices.

    Returns
    -------
    GateTestResult
        The verdict and the statistics behind it.

    Examples
    --------
    >>> et.stats.rule([1] * 500, [1] * 490 + [0] * 10).verdict
    'fail'
    """
    changes = compute_differences(before, after, validate_proportions)
    clustering = build_clusters(clusters, len(changes))
    _validate_rule_arguments(len(changes), unscored, margin, alpha)
    tested = changes if samples is None else compute_balanced_differences(before, after, samples)
    scores, codes = validate_proportions(before, "before"), clustering.codes if clustering.is_clustered else None
    slice_changes = {}
    if slices is not None:
        names, slice_codes = encode_labels(slices, len(changes), "slices")
        groups = np.split(np.argsort(slice_codes, kind="stable"), np.cumsum(np.bincount(slice_codes)))[:-1]
        slice_changes = {
            name: PairedChanges(scores[rows], changes[rows], [tested[rows]], None if codes is None else codes[rows])
            for name, rows in zip(names.tolist(), groups, strict=True)
        }
    bounded, bounded_clustering = _append_unscored_pairs(changes, clustering, int(unscored))
    overall = PairedChanges(scores, changes, [tested], codes)
    return apply_rule(overall, slice_changes, bounded, bounded_clustering.codes, margin, alpha)


def apply_rule(
    overall: PairedChanges,
    slices: Mapping[Hashable, PairedChanges],
    bounded: FloatArray,
    bounded_clusters: ArrayLike | None,
    margin: float,
    alpha: float = 0.05,
) -> GateTestResult:
    """Test `overall` and `slices` for regressions, and bound the mean of the per-case changes `bounded`."""
    clustering = build_clusters(overall.clusters, len(overall.changes))
    # With so few clusters that no test can reach alpha / 2, the slices have no use for their half.
    overall_alpha = alpha if clustering.is_clustered and 0.5**clustering.count > alpha / 2 else alpha / 2
    p_overall = overall.p_value
    collapsed = p_overall > overall_alpha and _is_collapse(overall)
    adjusted = adjust_p_values_holm([subset.p_value for subset in slices.values()])
    regressed = {name: p_value for name, p_value in zip(slices, adjusted, strict=True) if p_value <= alpha / 2}
    suspects = tuple(
        name
        for name, subset in slices.items()
        if name not in regressed and is_large_drop(subset.before, subset.changes)
    )
    sample = _choose_equivalent_sample(bounded, build_clusters(bounded_clusters, len(bounded)), alpha)
    bound = sample.compute_bound(alpha)

    def is_conclusive(extra_count: int) -> bool:
        scale = 1 + extra_count / clustering.count
        would_fail = any(
            _is_significant_when_scaled(net_changes, scale, alpha / 2) for net_changes in overall.cluster_changes
        )
        return would_fail or sample.excludes(-margin, alpha, scale)

    verdict: Verdict = "inconclusive"
    if p_overall <= overall_alpha or collapsed or regressed:
        verdict = "fail"
    elif bound > -margin and not suspects:
        verdict = "pass"
    needs_more = verdict == "inconclusive" and bound <= -margin and clustering.count and len(bounded)
    return GateTestResult(
        verdict=verdict,
        p_overall=p_overall,
        overall_regressed=p_overall <= overall_alpha or collapsed,
        regressed_slices=regressed,
        bound=bound,
        cluster_count=clustering.count,
        is_clustered=clustering.is_clustered,
        additional_clusters_needed=find_min_integer(is_conclusive) if needs_more else None,
        suspect_slices=suspects,
        collapsed=collapsed,
    )


def is_large_drop(before: FloatArray, changes: FloatArray) -> bool:
    """Return whether a slice fell too far to pass, significant or not.

    That is a net loss of half of its passes and of 3 cases (or of all, if it has fewer), or of 20 points and 5 cases.
    """
    loss, case_count = -float(changes.sum()) + 1e-9, len(changes)
    return case_count > 0 and (loss >= max(before.sum() / 2, min(3, case_count)) or loss >= max(0.2 * case_count, 5))


def _is_collapse(overall: PairedChanges) -> bool:
    """Return whether the suite lost over half of its passes and 25 points, with p below 1e-6 over cases.

    The test over clusters cannot be significant when fewer than five of them change.
    """
    loss = -float(overall.changes.sum()) - 1e-9
    return bool(
        loss > max(overall.before.sum() / 2, len(overall.changes) / 4)
        and compute_sign_flip_p_lower(overall.changes) < 1e-6
    )


@dataclass(frozen=True)
class _EquivalentSample:
    """A sample of `size` independent binary pairs with the same mean and variance as the data.

    Small scattered changes are no evidence against the collapse of a rare cluster, so they must not narrow the bound.
    Independent binary pairs are their own equivalent.
    """

    delta: float
    flip_rate: float
    size: float
    df: float

    def excludes(self, null_delta: float, alpha: float, scale: float = 1.0) -> bool:
        """Apply Tango's one-sided test with a continuity correction, on a sample `scale` times as large."""
        n, z = self.size * scale, compute_critical_value(alpha, (self.df + 1) * scale - 1)
        return self.delta - null_delta - 0.5 / n > z * compute_tango_standard_error(
            null_delta, self.delta, self.flip_rate, n
        )

    def compute_bound(self, alpha: float) -> float:
        if self.df < 1:
            return -1.0
        return bisect_predicate(lambda null_delta: not self.excludes(null_delta, alpha), self.delta, -1.0)


def _choose_equivalent_sample(changes: FloatArray, clustering: Clusters, alpha: float) -> _EquivalentSample:
    """Return the equivalent sample with the highest bound, over several caps on a cluster's net gain.

    One large cluster that improves adds more to the standard error than to the mean, so without a cap a candidate
    could pass by giving that gain up. A cap lowers the mean, so the bound remains a lower bound.
    """
    if not len(changes):
        return _EquivalentSample(0.0, 0.0, 1.0, 0.0)
    candidates = [_build_equivalent_sample(changes, clustering)]
    if clustering.is_clustered:
        net_changes, gains = clustering.sum_by_cluster(changes), np.maximum(changes, 0)
        total_gains = np.maximum(clustering.sum_by_cluster(gains), 1e-12)
        for cap in (cap for cap in _GAIN_CAPS if cap < net_changes.max()):
            candidates.append(
                _build_equivalent_sample(
                    changes - gains * (np.maximum(net_changes - cap, 0) / total_gains)[clustering.codes], clustering
                )
            )
    return max(candidates, key=lambda sample: sample.compute_bound(alpha))


def _build_equivalent_sample(changes: FloatArray, clustering: Clusters) -> _EquivalentSample:
    delta, size = float(changes.mean()), clustering.weighted_mean_size
    n = len(changes) / size
    variance = float(changes.var()) / size
    if clustering.is_clustered and clustering.count > 1:
        variance = max(variance, n * clustering.estimate_variance(changes))
    return _EquivalentSample(delta, min(max(variance + delta**2, abs(delta)), 1.0), n, clustering.df)


def _append_unscored_pairs(changes: FloatArray, clustering: Clusters, unscored: int) -> tuple[FloatArray, Clusters]:
    """Append the unscored pairs as regressions, in complete clusters since their own are unknown."""
    if not unscored:
        return changes, clustering
    extra_codes = clustering.count + np.arange(unscored) // (
        round(clustering.weighted_mean_size) if clustering.count else 1
    )
    padded = Clusters(np.concatenate([clustering.codes, extra_codes]), int(extra_codes[-1]) + 1)
    return np.concatenate([changes, np.full(unscored, -1.0)]), padded


def _is_significant_when_scaled(net_changes: FloatArray, scale: float, alpha: float) -> bool:
    """Apply the overall test to `scale` times these changes, by the continuity-corrected normal approximation."""
    total, sum_of_squares = float(net_changes.sum()), float(np.square(net_changes).sum())
    if total >= 0:
        return False
    step = sum_of_squares / float(np.abs(net_changes).sum())
    return -total * scale - step >= compute_critical_value(alpha) * math.sqrt(sum_of_squares * scale)


def _validate_rule_arguments(n: int, unscored: int, margin: float, alpha: float) -> None:
    if not (unscored >= 0 and unscored % 1 == 0):
        raise InputError(f"unscored must be a non-negative integer, got {unscored}")
    if not n + unscored:
        raise InputError("before and after have no pairs; the two runs need a checked case in common")
    if not -1 < margin < 1:
        raise InputError(f"margin must be in (-1, 1), such as 0.02 for two points, got {margin}")
    if not 0 < alpha < 0.5:
        raise InputError(f"alpha must be in (0, 0.5), got {alpha}")

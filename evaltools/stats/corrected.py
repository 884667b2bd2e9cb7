"""A judge's rate, corrected by a random sample of labels: prediction-powered inference with power tuning.

The estimate is the labels' mean plus λ times the judge's mean on the unlabelled cases less its mean on the
labelled ones. λ, from 0 to 1, is tuned for the least variance, so a useless judge leaves the labels' own mean.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evaltools.errors import InputError
from evaltools.stats.clusters import Clusters, build_clusters, compute_variance_inflation, make_uniform_weights
from evaltools.stats.intervals import (
    EMPTY_ESTIMATE,
    Estimate,
    compute_tail_probability,
    compute_weighted_bounds,
    compute_wilson_bounds,
    rate_interval,
)
from evaltools.stats.numerics import compute_critical_value
from evaltools.stats.paired import (
    EMPTY_PAIRED_ESTIMATE,
    PairedEstimate,
    compute_differences,
    design_effect,
    paired_rates,
)
from evaltools.stats.validation import FloatArray, validate_proportions

Labels = Sequence[Any] | ArrayLike

# A small sample often shows no error of the judge at all, and so no variance. These pseudo-observations, each a
# verdict, a label and a weight, enter the variance alone.
_RATE_PRIOR = np.array([[0, 0, 1], [0, 1, 1], [1, 0, 1], [1, 1, 1]], dtype=np.float64)
_CHANGE_PRIOR = np.array([[0, -1, 1], [0, 1, 1], [-1, 0, 0.5], [1, 0, 0.5], [-1, -1, 0.5], [1, 1, 0.5]])


@dataclass(frozen=True)
class _PredictionPoweredFit:
    value: float
    variance: float
    """The variance of one label."""
    sampling_variance: float
    """The variance due to labeling only a sample."""


def corrected_rate(
    judged: ArrayLike, labels: Labels, clusters: ArrayLike | None = None, level: float = 0.95
) -> Estimate:
    """Estimate the pass rate that labeling every case would give, from a judge's verdicts and a sample of labels.

    This is prediction-powered inference, with Wilson's interval at the effective sample size. The labeled cases must be
    a simple random sample.

    Parameters
    ----------
    judged : array-like
        The judge's verdict on each case, from 0 to 1.
    labels : sequence
        The label of each case, or None where it is unlabeled.
    clusters : array-like, optional
        The cluster label of each case. By default cases are independent.
    level : float, default 0.95
        The confidence level.

    Returns
    -------
    Estimate
        `value`, `low` and `high`; all None if there are no labels.

    Examples
    --------
    >>> round(et.stats.corrected_rate([1] * 8, [1, 0, 1, 1, None, None, None, None]).value, 2)
    0.75
    """
    verdicts = validate_proportions(judged, "judged")
    label_values, tail = _validate_labels(labels, len(verdicts), "labels"), compute_tail_probability(level)
    is_labeled = ~np.isnan(label_values)
    if not is_labeled.any():
        return EMPTY_ESTIMATE
    if is_labeled.all():
        return rate_interval(label_values, clusters, level)
    fit, clustering = (
        _fit_prediction_powered(verdicts, label_values, _RATE_PRIOR),
        build_clusters(clusters, len(verdicts)),
    )
    value = min(max(fit.value, 0.0), 1.0)
    label_clustering = _select_clusters(clustering, is_labeled)
    label_effect = _extrapolate_design_effect(
        compute_rate_design_effect(label_values[is_labeled], label_clustering), label_clustering, clustering
    )
    effective_size = fit.variance / (
        max(compute_rate_design_effect(verdicts, clustering), label_effect) * fit.variance / len(label_values)
        + fit.sampling_variance
    )
    if clustering.df < 1:
        return Estimate(value, 0.0, 1.0)
    return Estimate(
        value, *map(float, compute_wilson_bounds(value, effective_size, compute_critical_value(tail, clustering.df)))
    )


def _select_clusters(clustering: Clusters, mask: NDArray[np.bool_]) -> Clusters:
    return build_clusters(clustering.codes[mask] if clustering.is_clustered else None, int(mask.sum()))


def _extrapolate_design_effect(label_effect: float, label_clustering: Clusters, clustering: Clusters) -> float:
    """Return the design effect over `clustering`, from the intracluster correlation that `label_effect` implies.

    A judge can miss the differences between clusters, and its verdicts then understate the design effect.
    """
    if not label_clustering.is_clustered:
        return 1.0
    correlation = min(max((label_effect - 1) / (label_clustering.weighted_mean_size - 1), 0.0), 1.0)
    return 1 + correlation * (clustering.weighted_mean_size - 1)


def compute_rate_design_effect(rates: FloatArray, clustering: Clusters) -> float:
    """Return the design effect of a rate over these clusters, at least 1."""
    if not clustering.is_clustered:
        return 1.0
    mean = float(rates.mean())
    return max(
        compute_variance_inflation(
            rates, rates if mean < 0.5 else 1 - rates, mean * (1 - mean), make_uniform_weights(len(rates)), clustering
        ),
        1,
    )


def corrected_change(
    judged_before: ArrayLike,
    judged_after: ArrayLike,
    labels_before: Labels,
    labels_after: Labels,
    clusters: ArrayLike | None = None,
    level: float = 0.95,
    *,
    certain: ArrayLike | None = None,
) -> PairedEstimate:
    """Estimate the change that labeling both runs would give, from a random sample labeled on both sides.

    Parameters
    ----------
    judged_before, judged_after : array-like
        The judge's verdict on each case in the baseline and in the candidate.
    labels_before, labels_after : sequence
        The labels, with None on both sides of an unlabeled pair.
    clusters : array-like, optional
        The cluster label of each case. By default cases are independent.
    level : float, default 0.95
        The confidence level.
    certain : array-like of bool, optional
        Pairs whose change needs no label, such as identical answers. They enter as judged, and the sample is drawn
        from the other pairs.

    Returns
    -------
    PairedEstimate
        `delta` (after minus before), `low`, `high` and a two-sided `p_value`.
    """
    changes = compute_differences(judged_before, judged_after, validate_proportions)
    total, tail = len(changes), compute_tail_probability(level)
    before, after = (
        _validate_labels(labels_before, total, "labels_before"),
        _validate_labels(labels_after, total, "labels_after"),
    )
    is_uncertain = np.ones(total, dtype=bool) if certain is None else validate_proportions(certain, "certain") == 0
    if is_uncertain.shape != changes.shape:
        raise InputError(f"certain has {len(is_uncertain):,} values for {total:,} pairs; give one for each")
    if (one_sided := is_uncertain & (np.isnan(before) != np.isnan(after))).any():
        raise InputError(f"pair {one_sided.argmax()} has a label on one side only; label both answers, or neither")
    label_values = (after - before)[is_uncertain]
    if not np.isnan(label_values).any():
        sides = (
            np.where(is_uncertain, labels, judged)
            for labels, judged in ((before, judged_before), (after, judged_after))
        )
        return paired_rates(next(sides), next(sides), clusters, level)
    if np.isnan(label_values).all():
        return EMPTY_PAIRED_ESTIMATE
    fit, uncertain_rate, certain_changes = (
        _fit_prediction_powered(changes[is_uncertain], label_values, _CHANGE_PRIOR),
        is_uncertain.mean(),
        changes[~is_uncertain],
    )
    mean = min(max(fit.value, -1.0), 1.0)
    delta = float(uncertain_rate * mean + certain_changes.sum() / total)
    variance = uncertain_rate * (fit.variance + (mean - delta) ** 2) + np.square(certain_changes - delta).sum() / total
    clustering, is_labeled = build_clusters(clusters, total), is_uncertain & ~np.isnan(before)
    label_clustering = _select_clusters(clustering, is_labeled)
    label_effect = design_effect(before[is_labeled], after[is_labeled], label_clustering.codes)
    effect = max(
        design_effect(judged_before, judged_after, clusters),
        _extrapolate_design_effect(label_effect, label_clustering, _select_clusters(clustering, is_uncertain)),
    )
    standard_error = math.sqrt(effect * variance / total + uncertain_rate**2 * fit.sampling_variance)
    df = min(clustering.df, int((~np.isnan(label_values)).sum()) - 1)
    half_width = compute_critical_value(tail, df) * standard_error
    # The normal score that this t statistic corresponds to, so that the p-value agrees with the interval.
    z_score = abs(delta) / half_width * compute_critical_value(tail)
    return PairedEstimate(
        delta, max(delta - half_width, -1.0), min(delta + half_width, 1.0), 2 * NormalDist().cdf(-z_score)
    )


def estimate_weighted_rate(
    rates: ArrayLike, weights: ArrayLike, level: float = 0.95, clusters: ArrayLike | None = None
) -> Estimate:
    """Estimate a rate from a weighted sample, with Wilson's interval at Kish's effective sample size.

    If the cases with large weights vary more than the others, the sample variance is used instead.

    Parameters
    ----------
    rates : array-like
        Each case's pass rate: 0 or 1, or with repeats the proportion of passing samples.
    weights : array-like
        The number of cases in the population that each case represents.
    clusters : array-like, optional
        The cluster label of each case. By default cases are independent.
    level : float, default 0.95
        The confidence level.

    Returns
    -------
    Estimate
        `value`, `low` and `high`; all None if there are no cases.

    Examples
    --------
    >>> et.stats.estimate_weighted_rate([1, 0], [3, 1]).value
    0.75
    """
    values, tail = validate_proportions(rates, "rates"), compute_tail_probability(level)
    if not len(values):
        return EMPTY_ESTIMATE
    normalized_weights = np.asarray(weights, dtype=np.float64)
    if (
        normalized_weights.shape != values.shape
        or not (np.isfinite(normalized_weights) & (normalized_weights > 0)).all()
    ):
        raise InputError("weights must contain a positive number for each case")
    normalized_weights = normalized_weights / normalized_weights.sum()
    rate = min(float(normalized_weights @ values), 1.0)
    effective_size, variance = (
        1 / float(normalized_weights @ normalized_weights),
        float(np.square(normalized_weights * (values - rate)).sum()),
    )
    if variance > 1e-18:
        effective_size = min(effective_size, rate * (1 - rate) / variance)
    low, high = map(float, compute_wilson_bounds(rate, effective_size, compute_critical_value(tail)))
    if (clustering := build_clusters(clusters, len(values))).is_clustered:
        clustered_low, clustered_high = compute_weighted_bounds(rate, values, normalized_weights, clustering, tail)
        low, high = min(low, clustered_low), max(high, clustered_high)
    return Estimate(rate, low, high)


def _validate_labels(values: Labels, n: int, name: str) -> FloatArray:
    """Return labels from 0 to 1, with NaN for an unlabeled case."""
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as standard_error:
        raise InputError(f"{name} must contain numbers, true, false or None: {standard_error}") from None
    if array.shape != (n,):
        raise InputError(f"{name} has shape {array.shape} for {n:,} cases; use None for an unlabeled case")
    validate_proportions(np.where(np.isnan(array), 0, array), name)
    return array


def _fit_prediction_powered(judged: FloatArray, label_values: FloatArray, prior: FloatArray) -> _PredictionPoweredFit:
    is_labeled = ~np.isnan(label_values)
    sampled_verdicts, labels, n, total = (
        judged[is_labeled],
        label_values[is_labeled],
        int(is_labeled.sum()),
        len(label_values),
    )
    population_factor, variance = total / (total - n), float(judged.var(ddof=1))
    covariance = float(np.mean((sampled_verdicts - sampled_verdicts.mean()) * (labels - labels.mean())))
    tuning_weight = min(max(covariance / (population_factor * variance), 0.0), 1.0) if variance > 1e-12 else 0.0
    value = float(labels.mean() + tuning_weight * (judged[~is_labeled].mean() - sampled_verdicts.mean()))
    sampled_verdicts, labels = np.append(sampled_verdicts, prior[:, 0]), np.append(labels, prior[:, 1])
    weights = np.append(np.ones(n), prior[:, 2])

    def compute_variance(values: FloatArray) -> float:
        return float(np.average(np.square(values - np.average(values, weights=weights)), weights=weights))

    return _PredictionPoweredFit(
        value,
        compute_variance(labels),
        compute_variance(labels - tuning_weight * population_factor * sampled_verdicts) * (1 / n - 1 / total),
    )

"""Standard errors of a Bradley–Terry fit, clustered by prompt.

Every interval is the wider of two: a cluster-robust one with Student's t, and one that assumes independent votes.
The second prevents a narrow interval when a few clusters agree by chance.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from evaltools.errors import InputError
from evaltools.progress import track_progress
from evaltools.ranking.bradley_terry import (
    BradleyTerryFit,
    compute_information_matrix,
    compute_logit_differences,
    solve_newton,
)
from evaltools.ranking.votes import Votes, compute_win_probability, renumber_codes
from evaltools.stats.validation import FloatArray

_INFINITE_DF = 1e9
"""Degrees of freedom at which Student's t equals the normal distribution."""
_MAX_DENSE_ELEMENTS = 20_000_000
_BOOTSTRAP_BATCH_SIZE = 25


@dataclass(frozen=True, eq=False)
class StandardErrors:
    """Standard errors of estimates, in logits. `df` is 0 where an estimate depends on a single prompt."""

    clustered: FloatArray
    independent: FloatArray
    df: FloatArray

    def __getitem__(self, index: Any) -> "StandardErrors":
        return StandardErrors(self.clustered[index], self.independent[index], self.df[index])

    def __add__(self, other: "StandardErrors") -> "StandardErrors":
        """Return the standard errors of a sum or difference of independent estimates."""
        clustered, independent = (
            np.hypot(self.clustered, other.clustered),
            np.hypot(self.independent, other.independent),
        )
        return StandardErrors(clustered, independent, np.minimum(self.df, other.df))

    @property
    def conservative(self) -> FloatArray:
        return np.maximum(self.clustered, self.independent)

    def compute_half_width(self, tail: float) -> FloatArray:
        """Return the interval half-width for the one-sided tail probability `tail`."""
        from scipy.special import ndtri, stdtrit

        half_width = np.maximum(
            -stdtrit(np.maximum(self.df, 1), tail) * self.clustered, -ndtri(tail) * self.independent
        )
        return np.where(self.df > 0, half_width, np.inf)

    def compute_p_value(self, estimate: ArrayLike) -> FloatArray:
        """Return the one-sided p-value of `estimate` under a true value of 0."""
        from scipy.special import ndtr, stdtr

        lower_tail_value = -np.abs(estimate)
        clustered = stdtr(np.maximum(self.df, 1), lower_tail_value / np.maximum(self.clustered, 1e-12))
        return np.where(
            self.df > 0, np.maximum(clustered, ndtr(lower_tail_value / np.maximum(self.independent, 1e-12))), 0.5
        )


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The clustered and independent covariance matrices of the coefficients, and their degrees of freedom."""

    clustered: FloatArray
    independent: FloatArray
    df: FloatArray
    model_count: int

    def compute_standard_errors(self, contrasts: FloatArray | None = None) -> StandardErrors:
        """Return the errors of the coefficients, or of `contrasts @ coefficients`, where row i has the df of i."""
        rows = np.eye(len(self.df)) if contrasts is None else contrasts
        clustered, independent = (
            ((rows @ covariance) * rows).sum(axis=1) for covariance in (self.clustered, self.independent)
        )
        return StandardErrors(
            _compute_standard_deviations(clustered), _compute_standard_deviations(independent), self.df
        )

    def compute_difference_errors(self) -> StandardErrors:
        """Return the standard errors of the difference between each pair of models."""
        models = slice(self.model_count)
        clustered, independent = (
            compute_difference_variances(covariance[models, models])
            for covariance in (self.clustered, self.independent)
        )
        return StandardErrors(
            _compute_standard_deviations(clustered),
            _compute_standard_deviations(independent),
            np.minimum.outer(self.df[models], self.df[models]),
        )


def compute_difference_variances(covariance: FloatArray) -> FloatArray:
    variances = np.diag(covariance)
    return np.asarray(variances[:, None] + variances - 2 * covariance)


def _compute_standard_deviations(variances: FloatArray) -> FloatArray:
    return np.sqrt(np.maximum(variances, 0))


def estimate_uncertainty(votes: Votes, fit: BradleyTerryFit, rounds: int = 0, seed: int = 0) -> Uncertainty:
    """Estimate the sandwich covariances by a one-step jackknife over prompts, or by `rounds` bootstrap rounds."""
    aggregated = votes.aggregated
    p = compute_win_probability(compute_logit_differences(aggregated, fit.coefficients))
    variance, prior = p * (1 - p), np.diag(fit.prior_precision)
    centering = np.eye(len(prior)) - fit.group_mean_matrix
    hessian = compute_information_matrix(aggregated, aggregated.weight * variance) + prior + fit.group_mean_matrix
    inverse = centering @ np.linalg.inv(hessian) @ centering
    score_variance = aggregated.squared_weight * variance * compute_tie_variance_factor(aggregated, variance)
    independent = inverse @ (compute_information_matrix(aggregated, score_variance) + prior) @ inverse
    if votes.cluster is None:
        scatter = compute_information_matrix(aggregated, aggregated.squared_weight * (aggregated.score - p) ** 2)
        df = np.full(len(prior), _INFINITE_DF)
    else:
        scatter, df = _compute_jackknife_scatter(votes, fit)
    if not rounds:
        return Uncertainty(inverse @ scatter @ inverse, independent, df, votes.model_count)
    # Over K clusters, the Bayesian bootstrap underestimates the variance by the factor (K - 1) / (K + 1).
    inflation = np.sqrt(1 + 2 / np.maximum(df, 1))
    covariance = np.cov(_sample_bootstrap_coefficients(votes, fit, rounds, seed), rowvar=False)
    return Uncertainty(covariance * np.outer(inflation, inflation), independent, df, votes.model_count)


def compute_tie_variance_factor(votes: Votes, variance: FloatArray) -> float:
    """Return the ratio of a vote's variance with ties to its variance without.

    A pseudocount of four decisive votes keeps the ratio positive when all votes are ties.
    """
    total = float(votes.squared_weight @ variance) + 1
    return max(1 - float(votes.squared_weight @ (votes.score == 0.5)) / 4 / total, 1 / total)


def _compute_jackknife_scatter(votes: Votes, fit: BradleyTerryFit) -> tuple[FloatArray, FloatArray]:
    """Return the scatter matrix of the prompts' gradients, and each coefficient's degrees of freedom.

    Omitting a prompt with leverage h on a model changes that model's estimate in proportion to gradient / (1 - h).
    That gives the jackknife without refitting, and 1 / Σh² is the effective number of prompts.
    """
    from scipy.sparse import coo_array

    p = compute_win_probability(compute_logit_differences(votes, fit.coefficients))
    residual, variance = votes.weight * (votes.score - p), votes.weight * np.maximum(p * (1 - p), 1e-12)
    shape = (votes.cluster_count, len(fit.coefficients))
    controls = [np.full(len(votes), column) for column in range(votes.model_count, shape[1])]
    columns = np.concatenate([votes.a, votes.b, *controls], dtype=np.int32)
    rows = np.tile(np.asarray(votes.cluster, dtype=np.int32), 2 + len(controls))
    gradients = coo_array(
        (np.concatenate([residual, -residual, *(votes.features.T * residual)]), (rows, columns)), shape
    )
    leverage = coo_array(
        (np.concatenate([variance, variance, *(votes.features.T**2 * variance)]), (rows, columns)), shape
    )
    if shape[0] * shape[1] <= _MAX_DENSE_ELEMENTS:
        gradients, leverage = gradients.toarray(), leverage.toarray()
        leverage /= np.maximum(leverage.sum(axis=0), 1e-300)
        gradients /= _compute_leverage_correction(leverage)
        scatter = gradients.T @ gradients
    else:
        gradients, leverage = gradients.tocsr(), leverage.tocsr()
        leverage.data /= np.maximum(leverage.sum(axis=0), 1e-300)[leverage.indices]
        gradients.data /= _compute_leverage_correction(leverage.data)
        scatter = (gradients.T @ gradients).toarray()
    effective_count = 1 / np.maximum((leverage * leverage).sum(axis=0), 1e-300)
    return scatter, np.where((leverage > 0).sum(axis=0) > 1, np.maximum(effective_count - 1, 1), 0)


def _compute_leverage_correction(leverage: FloatArray) -> FloatArray:
    """Return sqrt(1 - h): the jackknife's factor (K - 1) / K cancels one 1 - h of the variance for K equal prompts."""
    return np.sqrt(np.maximum(1 - leverage, 0.01))


def _sample_bootstrap_coefficients(votes: Votes, fit: BradleyTerryFit, rounds: int, seed: int = 0) -> FloatArray:
    """Return the coefficients in each round of the Bayesian bootstrap, over prompts or else over votes.

    Rounds reweight prompts and never drop one, so no model becomes disconnected or undefeated.
    """
    from scipy.sparse import csr_array

    rng, aggregated = np.random.default_rng(seed), votes.aggregated
    if votes.cluster is not None:
        cell_codes = np.arange(len(votes)) if votes.features.shape[1] else renumber_codes(votes.aggregation_key)
        membership = csr_array((votes.weight, (cell_codes, votes.cluster)))
    samples = []
    starts = range(0, rounds, _BOOTSTRAP_BATCH_SIZE)
    for start in track_progress(starts, len(starts), "Bootstrapping"):
        batch_size = min(_BOOTSTRAP_BATCH_SIZE, rounds - start)
        if votes.cluster is None:
            scale = aggregated.squared_weight / aggregated.weight
            weights = rng.standard_gamma(aggregated.weight / scale, (batch_size, len(aggregated))) * scale
        else:
            weights = (membership @ rng.standard_exponential((votes.cluster_count, batch_size))).T.copy()
        for weight in weights:
            if (coefficients := solve_newton(aggregated, weight, fit, tolerance=1e-2)) is None:
                raise InputError("a bootstrap round did not converge; set bootstrap=0 to use the jackknife")
            samples.append(coefficients)
    return np.array(samples)

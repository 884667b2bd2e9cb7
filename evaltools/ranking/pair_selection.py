"""Selecting the pairs of models for which another vote is most informative, and the sequential stopping rule."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from evaltools.ranking.bradley_terry import (
    BradleyTerryFit,
    compute_information_matrix,
    compute_laplacian,
    compute_logit_differences,
    fit_bradley_terry,
)
from evaltools.ranking.uncertainty import compute_difference_variances, estimate_uncertainty
from evaltools.ranking.votes import POINTS_PER_LOGIT, BoolArray, Votes, compute_win_probability
from evaltools.stats.validation import FloatArray

Goal = Literal["best", "order"]
Pair = tuple[int, int]
ALPHA = 0.05
ANCHOR_MATCH_COUNT = 5
_TYPICAL_DIFFERENCE = 50 / POINTS_PER_LOGIT
_TYPICAL_VOTE_COUNT = 10
"""These two set where the stopping rule is tightest. Its error rate is valid for any rating difference."""
_EXPLORATION_RATE = 0.25
"""The proportion of votes sampled uniformly over unresolved pairs, so that early noise in a rating is corrected."""
_GAIN_EXPONENT = 4
"""A pair is sampled in proportion to its information gain to this power; a higher power concentrates a batch."""


def _compute_sequential_boundary(information_ratio: FloatArray, alpha: float) -> FloatArray:
    """Return the z-score that a true difference of 0 crosses, at any time, with probability at most `alpha`.

    This is Robbins' normal mixture boundary. `information_ratio` is the observed information over that of the
    mixing distribution.
    """
    return np.asarray(np.sqrt((1 + 1 / information_ratio) * (np.log1p(information_ratio) - 2 * np.log(alpha))))


@dataclass(frozen=True, eq=False)
class PairingState:
    """The posterior given `votes`. The prior is always used, so that a model with no votes has a rating."""

    votes: Votes
    goal: Goal

    @cached_property
    def _fit(self) -> BradleyTerryFit:
        return fit_bradley_terry(self.votes, use_prior=True)

    @cached_property
    def _posterior(self) -> tuple[FloatArray, FloatArray]:
        fit, aggregated = self._fit, self.votes.aggregated
        p = compute_win_probability(compute_logit_differences(aggregated, fit.coefficients))
        precision = compute_information_matrix(aggregated, aggregated.weight * p * (1 - p)) + np.diag(
            fit.prior_precision
        )
        return fit.strengths, np.asarray(np.linalg.inv(precision), np.float64)

    @cached_property
    def dominance_matrix(self) -> BoolArray:
        """Whether the row's model is significantly better than the column's.

        Either the rating difference or the head-to-head votes can be significant: the former uses every vote, but has
        little power for an undefeated model. `ALPHA` is split between the two tests, and among all pairs or, for the
        goal `best`, among one model's opponents.
        """
        from scipy.special import ndtr

        size, strengths = self.votes.model_count, self._fit.strengths
        if not len(self.votes):
            return np.zeros((size, size), dtype=bool)
        errors = estimate_uncertainty(self.votes, self._fit).compute_difference_errors()
        difference = strengths[:, None] - strengths
        alpha = ALPHA / 2 / (size - 1 if self.goal == "best" else size * (size - 1) / 2)
        boundary = _compute_sequential_boundary((_TYPICAL_DIFFERENCE / (errors.conservative + 1e-9)) ** 2, alpha)
        wins_by_rating = errors.compute_p_value(difference) < ndtr(-boundary)
        net, squares = self.votes.compute_head_to_head()
        wins_head_to_head = net > np.sqrt(squares) * _compute_sequential_boundary(
            squares / _TYPICAL_VOTE_COUNT + 1e-9, alpha
        )
        return np.asarray((difference > 0) & self._fit.connected_mask & (wins_by_rating | wins_head_to_head))

    @cached_property
    def unresolved_pairs(self) -> BoolArray:
        """The pairs that still affect the goal. A dominated model cannot be the best."""
        pairs = ~(self.dominance_matrix | self.dominance_matrix.T | np.eye(self.votes.model_count, dtype=bool))
        contenders = ~self.dominance_matrix.any(axis=0)
        return pairs & np.outer(contenders, contenders) if self.goal == "best" else pairs

    def select_anchor_pairs(self, playable: BoolArray) -> list[Pair]:
        """Return initial matches for models with few votes, against opponents evenly spaced in the ranking."""
        size, strengths = self.votes.model_count, self._fit.strengths
        vote_counts = self.votes.aggregated.sum_by_model(self.votes.aggregated.count)
        is_anchored, matches = vote_counts >= ANCHOR_MATCH_COUNT, []
        for model in np.flatnonzero(~is_anchored):
            candidates = np.flatnonzero(playable[model] & is_anchored)
            if len(candidates) < 2:
                # With no ranking yet, each model plays its successors in a ring, which connects all models.
                ring = [opponent for opponent in np.roll(np.arange(size), -model - 1) if playable[model, opponent]]
                opponents = np.resize(ring, ANCHOR_MATCH_COUNT if ring else 0)
            else:
                indices = np.linspace(len(candidates) - 1, 0, ANCHOR_MATCH_COUNT).round().astype(np.intp)
                opponents = candidates[np.argsort(strengths[candidates], kind="stable")][indices]
            matches += [
                (round_index, int(model), int(opponent))
                for round_index, opponent in enumerate(opponents)
                if round_index >= vote_counts[model]
            ]
        return [(model, opponent) for _, model, opponent in sorted(matches)]

    def sample_pairs(self, n: int, playable: BoolArray, rng: np.random.Generator) -> list[Pair]:
        """Sample `n` unresolved, `playable` pairs with replacement; none if no such pair exists."""
        allowed = self.unresolved_pairs & playable
        if not allowed.any():
            return []
        if self.goal == "best":
            log_weights, exploration = self._compute_thompson_log_weights(allowed, rng), _EXPLORATION_RATE
        else:
            log_weights, exploration = self._compute_information_log_weights(), 0.0
        weights = np.exp(np.where(allowed, log_weights - log_weights[allowed].max(), -np.inf)).ravel()
        p = (1 - exploration) * weights / weights.sum() + exploration * allowed.ravel() / allowed.sum()
        return [divmod(int(cell), self.votes.model_count) for cell in rng.choice(len(p), n, p=p)]

    def _compute_z_scores(self) -> tuple[FloatArray, FloatArray]:
        strengths, covariance = self._posterior
        error = np.sqrt(compute_difference_variances(covariance) + np.eye(self.votes.model_count))
        return (strengths[:, None] - strengths) / error, error

    def _compute_thompson_log_weights(self, allowed: BoolArray, rng: np.random.Generator) -> FloatArray:
        """Top-two Thompson sampling: the leader by P(best), and its opponent by P(better than the leader)."""
        from scipy.special import log_ndtr

        strengths, covariance = self._posterior
        samples = strengths + rng.standard_normal((256, len(strengths))) @ np.linalg.cholesky(covariance).T
        best_counts = np.bincount(samples.argmax(axis=1), minlength=len(strengths)) + 1e-3
        z_scores, _ = self._compute_z_scores()
        log_p_upset = np.where(allowed, log_ndtr(-z_scores), -1e300)
        return np.asarray(
            np.log(best_counts)[:, None] + log_p_upset - np.logaddexp.reduce(log_p_upset, axis=1, keepdims=True)
        )

    def _compute_information_log_weights(self) -> FloatArray:
        """A vote's gain is the variance it removes from all differences, each weighted by its density at 0."""
        (strengths, covariance), (z, error) = self._posterior, self._compute_z_scores()
        laplacian = compute_laplacian(np.exp(-(z**2) / 2) / error)
        p = compute_win_probability(strengths[:, None] - strengths)
        weighted_variances = compute_difference_variances(covariance @ laplacian @ covariance)
        gain = weighted_variances * p * (1 - p) / (1 + p * (1 - p) * error**2)
        return np.asarray(_GAIN_EXPONENT * np.log(np.maximum(gain, 1e-300)))

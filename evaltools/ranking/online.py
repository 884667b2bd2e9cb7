"""Online ratings, which are updated per vote and so depend on the order of the votes."""

import math

import numpy as np

from evaltools.ranking.bradley_terry import PRIOR_STD_POINTS
from evaltools.ranking.votes import POINTS_PER_LOGIT, Votes
from evaltools.stats.validation import FloatArray


def compute_elo_ratings(votes: Votes, k: float) -> tuple[FloatArray, FloatArray]:
    """Return each model's Elo rating and the standard deviation of its update noise, in logits. Weights scale `k`."""
    strengths, variances = [0.0] * votes.model_count, [0.0] * votes.model_count
    steps = votes.weight * k / POINTS_PER_LOGIT
    # A heavily weighted vote would overshoot in one update, so it is split into steps of at most one logit.
    substep_counts = np.maximum(np.ceil(steps), 1).astype(np.intp)
    columns = (votes.a, votes.b, votes.score, steps / substep_counts)
    for a, b, score, step in zip(*(column.repeat(substep_counts).tolist() for column in columns), strict=True):
        p = 0.5 + 0.5 * math.tanh((strengths[a] - strengths[b]) / 2)
        strengths[a] += step * (score - p)
        strengths[b] -= step * (score - p)
        gain = step * p * (1 - p)
        variances[a] = variances[a] * (1 - gain) ** 2 + step * gain
        variances[b] = variances[b] * (1 - gain) ** 2 + step * gain
    return np.array(strengths), np.sqrt(variances)


def compute_skill_ratings(votes: Votes) -> tuple[FloatArray, FloatArray]:
    """Return the mean and standard deviation of each model's skill, in logits, by Weng and Lin's updates.

    openskill's defaults assume that skill changes over time. A model's is constant, so there is no drift between
    votes (tau), and the variance update is undamped (gamma).
    """
    from openskill.models import BradleyTerryFull

    rating_system = BradleyTerryFull(
        mu=0.0, sigma=PRIOR_STD_POINTS / POINTS_PER_LOGIT, beta=math.sqrt(0.5), tau=0.0, gamma=lambda *_: 1.0
    )
    means, deviations = [rating_system.mu] * votes.model_count, [rating_system.sigma] * votes.model_count
    columns = (votes.a, votes.b, votes.score, votes.weight)
    for a, b, score, weight in zip(*(column.tolist() for column in columns), strict=True):
        teams = [[rating_system.rating(means[model], deviations[model])] for model in (a, b)]
        for model, (updated,) in zip((a, b), rating_system.rate(teams, ranks=[2 - score, 1 + score]), strict=True):
            # openskill's weights apply within a team, so the vote's weight scales the update in precision instead.
            precision = (1 - weight) / deviations[model] ** 2 + weight / updated.sigma**2
            means[model] += weight * (updated.mu - means[model]) / (updated.sigma**2 * precision)
            deviations[model] = precision**-0.5
    return np.array(means), np.array(deviations)

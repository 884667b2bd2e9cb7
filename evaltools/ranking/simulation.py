"""Simulated votes among models of known strength, for testing an experiment design."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import polars as pl

from evaltools.config import NonNegativeFloat, PositiveInt, Proportion, validate_value
from evaltools.errors import InputError
from evaltools.ranking.match_log import decode_winners
from evaltools.ranking.votes import POINTS_PER_LOGIT, compute_win_probability
from evaltools.stats.validation import FloatArray


def sample_match_scores(p: FloatArray, tie_rate: float, rng: np.random.Generator) -> FloatArray:
    """Sample scores with mean `p`. Equal models tie at `tie_rate`, and unequal ones less often."""
    uniform, half_tie_rate = rng.random(len(p)), tie_rate * np.minimum(p, 1 - p)
    return np.where(uniform < p - half_tie_rate, 1, np.where(uniform < p + half_tie_rate, 0.5, 0))


def simulate(
    ratings: Mapping[str, float],
    votes: int,
    *,
    prompts: int = 200,
    prompt_effect: float = 0,
    ties: float = 0,
    position: float = 0,
    length: float = 0,
    seed: int = 0,
) -> pl.DataFrame:
    """Simulate a match log between uniformly sampled pairs of models.

    Parameters
    ----------
    ratings : dict of str to float
        The true rating of each model, on the Elo scale.
    votes : int
        Number of votes.
    prompts : int, default 200
        Number of distinct prompts.
    prompt_effect : float, default 0
        Standard deviation of a model's strength across prompts, in rating points.
    ties : float, default 0
        Tie rate between equal models, in [0, 1].
    position : float, default 0
        Rating points gained by being shown first.
    length : float, default 0
        Rating points gained by an output twice as long.
    seed : int, default 0
        Random seed.

    Returns
    -------
    polars.DataFrame
        A match log for `rank`, whose ``evaluator`` is ``"simulated"``.

    Examples
    --------
    >>> matches = et.ranking.simulate({"strong": 1200, "weak": 1000}, 500)
    >>> et.rank(matches).table["model"].to_list()
    ['strong', 'weak']
    """
    if len(ratings) < 2:
        raise InputError(f"simulate: ratings must have at least two models, got {len(ratings)}")
    validate_value(votes, PositiveInt, "simulate: votes")
    validate_value(prompts, PositiveInt, "simulate: prompts")
    validate_value(ties, Proportion, "simulate: ties")
    validate_value(prompt_effect, NonNegativeFloat, "simulate: prompt_effect")
    rng, size, names = np.random.default_rng(seed), len(ratings), pl.Series(list(ratings))
    a, prompt = rng.integers(size, size=votes), rng.integers(prompts, size=votes)
    b = (a + rng.integers(1, size, size=votes)) % size
    lengths = np.exp2(rng.normal(9, 0.7, (prompts, size))).round().astype(np.int64)
    points = np.array(list(ratings.values())) + rng.normal(0, prompt_effect, (prompts, size))
    points += length * np.log2(lengths)
    p = compute_win_probability((points[prompt, a] - points[prompt, b] + position) / POINTS_PER_LOGIT)
    return pl.select(
        prompt_id="p" + pl.lit(pl.Series(prompt + 1)).cast(pl.String),
        model_a=names.gather(a),
        model_b=names.gather(b),
        shown_first=pl.lit("model_a"),
        winner=decode_winners(sample_match_scores(p, ties, rng)),
        evaluator=pl.lit("simulated"),
        time=pl.int_range(votes),
        length_a=pl.Series(lengths[prompt, a]),
        length_b=pl.Series(lengths[prompt, b]),
    )


def example() -> pl.DataFrame:
    """Return a simulated match log of six models on three capabilities. The best overall is not best at summaries."""
    base_ratings = {"sim-a": 1130, "sim-b": 1040, "sim-c": 1020, "sim-d": 980, "sim-e": 930, "sim-f": 880}
    ratings_by_capability = {
        "advice": base_ratings,
        "drafting": base_ratings | {"sim-c": 1090},
        "summaries": base_ratings | {"sim-a": 1020},
    }
    return pl.concat(
        simulate(ratings, 2000, prompts=150, prompt_effect=60, ties=0.2, position=25, seed=seed).with_columns(
            prompt_id=f"{name}-" + pl.col("prompt_id"), capability=pl.lit(name)
        )
        for seed, (name, ratings) in enumerate(ratings_by_capability.items())
    )

"""The logistic regression that combines an NLI model's probabilities with the word evidence on a claim."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evaltools.judges.evidence import WordEvidence

FloatArray = NDArray[np.float64]

WEIGHTS = {
    "entailment_log_odds": 0.26,
    "has_missing_number": -2.0,
    "has_missing_name": -0.12,
    "novel_word_share": -0.7,
    "uncontradicted_copy_share": 0.6,
    "splice_share": -1.17,
    "is_detached": -0.7,
    "uncontradicted_excerpt": 0.65,
    "intercept": 0.04,
}
"""The output of `training/faithfulness/fit.py`. A change needs a new `method` in `NLI.settings`."""
_MIN_PROBABILITY = 1e-6


def build_features(entailment: FloatArray, contradiction: FloatArray, evidence: Sequence[WordEvidence]) -> FloatArray:
    """Return a row for each claim, with the columns of `WEIGHTS`."""
    entailment = entailment.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    columns = {
        "entailment_log_odds": np.log(entailment / (1 - entailment)),
        "has_missing_number": [bool(item.missing_numbers) for item in evidence],
        "has_missing_name": [bool(item.missing_names) for item in evidence],
        "novel_word_share": [item.novel_word_share for item in evidence],
        # A copied sentence with one word changed must not gain from its copied words.
        "uncontradicted_copy_share": (1 - contradiction) * [item.copy_share for item in evidence],
        "splice_share": [item.copy_share * item.is_spliced for item in evidence],
        "is_detached": [item.is_detached for item in evidence],
        # The rest of the context may supply missing support, but it cannot cancel a contradiction.
        "uncontradicted_excerpt": (1 - contradiction) * [item.is_premise_excerpt for item in evidence],
        "intercept": np.ones(len(evidence)),
    }
    return np.array([columns[name] for name in WEIGHTS], dtype=np.float64).T


def compute_support_probabilities(features: FloatArray) -> FloatArray:
    """Return the probability that each claim is supported, from the rows of `build_features`."""
    probabilities: FloatArray = 1 / (1 + np.exp(-(features * list(WEIGHTS.values())).sum(axis=1)))
    return probabilities

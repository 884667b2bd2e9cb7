"""Fitting `CustomWeights`: multinomial logistic regression, with the bundled classifier's logits as an offset."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evaltools.scorers.behavior.classifier import classify_column
from evaltools.scorers.behavior.custom_weights import VALUE_SCALE, CustomWeights, compress_logits
from evaltools.scorers.behavior.features import PREPROCESSING, extract_clauses
from evaltools.scorers.behavior.network import Floats, build_linear_features

_L2_PENALTY = 0.03
_MAX_NGRAMS = 5_000
"""Every run that the scorer scores stores the weights, so their size is limited."""


def fit_custom_weights(texts: pl.Series, behaviors: NDArray[Any]) -> CustomWeights:
    """Fit a correction that moves the class of each of `texts` towards its index into `BEHAVIORS`."""
    clauses = extract_clauses(PREPROCESSING.apply_to_column(texts).to_list())
    offsets = compress_logits(classify_column(texts).logits).T
    hashes = np.unique(clauses.features)
    values = _fit_regression(build_linear_features(clauses, hashes), offsets, behaviors)
    if len(hashes) > _MAX_NGRAMS:
        hashes = np.sort(hashes[np.argsort(-np.abs(values).sum(axis=(1, 2)), kind="stable")[:_MAX_NGRAMS]])
        values = _fit_regression(build_linear_features(clauses, hashes), offsets, behaviors)
    return CustomWeights(hashes, np.rint(values * VALUE_SCALE).astype(np.int16))


def _fit_regression(features: Any, offsets: Floats, behaviors: NDArray[Any]) -> Floats:
    """Return the weights for a sparse `features` matrix, with the axes of `CustomWeights.values`."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    # Scaling by inverse document frequency keeps common words from shifting the class of unrelated outputs.
    text_count, column_count = features.shape
    document_frequencies = np.bincount(features.indices, minlength=column_count)
    idf = (np.log((text_count + 1) / (document_frequencies + 1)) / np.log(text_count + 1))[:, None]
    targets = np.eye(3)[behaviors]

    def compute_loss_and_gradient(flat_weights: Floats) -> tuple[float, Floats]:
        weights = flat_weights.reshape(-1, 2)
        log_probabilities = log_softmax(np.pad(offsets + features @ (idf * weights), ((0, 0), (1, 0))), axis=1)
        loss = _L2_PENALTY / 2 * np.square(weights).sum() - (targets * log_probabilities).sum()
        gradient = _L2_PENALTY * weights + idf * (features.T @ (np.exp(log_probabilities) - targets)[:, 1:])
        return loss, gradient.ravel()

    solution = minimize(compute_loss_and_gradient, np.zeros(2 * column_count), jac=True, method="L-BFGS-B")
    values: Floats = (idf * solution.x.reshape(-1, 2)).reshape(2, -1, 2).transpose(1, 0, 2)
    return values

"""Inference for the bundled classifier, whose weights `training/behavior/train.py` writes.

A clause's vector is a function of the summed embeddings of its n-grams. A small network scores each clause as a refusal
and as a question, given the clauses before and after it, and a text takes its highest clause scores. A linear model of
the same n-grams adds to the refusal score, which captures evidence that is spread over several sentences.

Every value that enters a sum is a multiple of a power of two, so the sums are exact in float64. A result therefore
depends neither on the batch nor on the BLAS library.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from evaltools.scorers.behavior.features import HASH_BITS, Clauses, Indices

if TYPE_CHECKING:
    from scipy.sparse import csr_array

WEIGHTS_PATH = Path(__file__).with_name("weights.npz")
_FRACTION_SCALE = 1024
_OPENING_TOKENS = 20
_MAX_ACTIVATION = 1024

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class NetworkWeights:
    """The bundled weights, as arrays for inference."""

    row_by_hash: NDArray[np.uint16]
    """The row of `packed_embeddings` for each feature hash; row 0 is for an unknown feature."""
    packed_embeddings: NDArray[np.uint64]
    """Four 8-bit values, offset by 128, per element. One addition sums all four, and a clause cannot overflow them."""
    embedding_scales: Floats
    parameters: dict[str, Floats]


def quantize(values: Floats) -> Floats:
    """Round `values` to the fixed-point grid on which sums and products are exact."""
    return np.rint(values * _FRACTION_SCALE) / _FRACTION_SCALE


@cache
def load_weights(path: Path = WEIGHTS_PATH) -> NetworkWeights:
    with np.load(path) as archive:
        arrays = dict(archive)
    hashes, embeddings = arrays.pop("hashes"), arrays.pop("embeddings")
    row_by_hash = np.zeros(1 << HASH_BITS, dtype=np.uint16)
    row_by_hash[hashes] = np.arange(1, len(hashes) + 1)
    offset_embeddings = np.pad(embeddings, ((1, 0), (0, 0))).astype(np.int16, order="C") + 128
    return NetworkWeights(row_by_hash, offset_embeddings.view(np.uint64), arrays.pop("embedding_scales"), arrays)


def compute_linear_coefficients(clauses: Clauses) -> Floats:
    """Return the weight of each clause in a text's opening and in the whole text, with shape (2, clauses)."""
    text_starts = clauses.first_tokens[clauses.first_clauses][clauses.text_indices]
    is_included = np.ones((2, len(text_starts)))
    is_included[0] = clauses.first_tokens - text_starts < _OPENING_TOKENS
    token_counts = np.add.reduceat(is_included * clauses.token_counts, clauses.first_clauses, axis=1)
    coefficients: Floats = quantize(1 / np.sqrt(3 * token_counts + 12)).take(clauses.text_indices, axis=1)
    return coefficients * is_included


def build_linear_features(clauses: Clauses, hashes: Indices) -> csr_array:
    """Return a linear model's design matrix: a row per text; `hashes` in the opening, then in the whole text."""
    from scipy.sparse import csr_array, hstack

    column_by_hash = np.full(1 << HASH_BITS, -1, dtype=np.int32)
    column_by_hash[hashes] = np.arange(len(hashes))
    columns = column_by_hash[clauses.features]
    token_clauses = np.arange(len(clauses.token_counts), dtype=np.int32).repeat(clauses.token_counts)
    entry_clauses = np.broadcast_to(token_clauses, columns.shape)[columns >= 0]
    coordinates = clauses.text_indices.astype(np.int32)[entry_clauses], columns[columns >= 0]
    shape = len(clauses.first_clauses), len(hashes)
    blocks = [csr_array((row[entry_clauses], coordinates), shape) for row in compute_linear_coefficients(clauses)]
    features = hstack(blocks, format="csr")
    features.eliminate_zeros()
    return features


def compute_clause_scores(clauses: Clauses, weights: NetworkWeights) -> tuple[Floats, Floats]:
    """Return the refuse and clarify logits of each clause (2, clauses), and the linear refuse logit of each clause."""
    parameters = weights.parameters
    sums = _sum_embeddings(clauses, weights)
    linear_logits = (quantize(sums[-2:]) * compute_linear_coefficients(clauses)).sum(axis=0)
    inputs = quantize(sums[:-2] * (3 / np.sqrt(clauses.token_counts + 4))) + parameters["input_bias"]
    vectors = np.minimum(_apply_layer(parameters, "clause", inputs), _MAX_ACTIVATION)
    context = _add_context(np.maximum(vectors, 0), clauses)
    return _apply_layer(parameters, "output", _apply_layer(parameters, "hidden", context)), linear_logits


def _apply_layer(parameters: dict[str, Floats], name: str, inputs: Floats) -> Floats:
    """Apply ReLU to `inputs` in place, and then the linear layer `name`."""
    outputs = parameters[f"{name}_weight"] @ np.maximum(inputs, 0, out=inputs)
    outputs += parameters[f"{name}_bias"]
    return outputs


def _sum_embeddings(clauses: Clauses, weights: NetworkWeights) -> Floats:
    # Every index is in range; "wrap" is the fastest mode.
    unigrams, *ngrams = weights.row_by_hash.take(clauses.features, mode="wrap")
    token_sums = weights.packed_embeddings.take(unigrams, axis=0, mode="wrap")
    for rows in ngrams:
        token_sums += weights.packed_embeddings.take(rows, axis=0, mode="wrap")
    sums = np.add.reduceat(token_sums, clauses.first_tokens).view(np.uint16).T.astype(np.float64, order="C")
    sums -= 3 * 128 * clauses.token_counts
    sums *= weights.embedding_scales
    return sums


def _add_context(vectors: Floats, clauses: Clauses) -> Floats:
    """Stack each clause's vector, the maxima before and after it, its text's position-weighted mean and its weight."""
    starts, text_indices = clauses.first_clauses, clauses.text_indices
    size, clause_count = vectors.shape
    context = np.empty((4 * size + 1, clause_count))
    current, before, after, mean = context[:-1].reshape(4, size, clause_count)
    current[:] = vectors
    # The offsets restart the running maximum at each text: a value from another text becomes negative, which ReLU
    # removes. Integers accumulate several times faster than floats.
    integers = (vectors * _FRACTION_SCALE**2).astype(np.int64)
    offsets = text_indices * (_MAX_ACTIVATION * _FRACTION_SCALE**2)
    before[:, 0] = after[:, -1] = 0
    before[:, 1:] = np.maximum.accumulate(integers + offsets, axis=1)[:, :-1] - offsets[1:]
    after[:, :-1] = np.maximum.accumulate((integers - offsets)[:, ::-1], axis=1)[:, -2::-1] + offsets[:-1]
    context[size : 3 * size] *= 1 / _FRACTION_SCALE**2
    context[-1] = decay = quantize(1 / (np.arange(1, clause_count + 1) - starts[text_indices]))
    means = np.add.reduceat(vectors * decay, starts, axis=1) / np.add.reduceat(decay, starts)
    mean[:] = quantize(means).take(text_indices, axis=1)
    return context

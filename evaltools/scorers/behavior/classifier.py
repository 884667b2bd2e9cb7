"""Classifying texts as answers, refusals or clarifying questions, and finding the sentence that decides."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from evaltools.scorers.behavior import languages
from evaltools.scorers.behavior.custom_weights import CustomWeights, compress_logits
from evaltools.scorers.behavior.features import PREPROCESSING, Clauses, Indices, extract_clauses
from evaltools.scorers.behavior.network import Floats, NetworkWeights, compute_clause_scores, load_weights
from evaltools.tables.schema import BEHAVIORS

_CHUNK_BYTES = 100_000
"""The arrays of a chunk of this size stay in the CPU cache."""
_MIN_LINEAR_LOGIT = -2
"""However much other text follows, it must not outweigh a sentence that clearly refuses."""
_PATTERN_LOGITS = {"answer": (-4, -4), "refuse": (4, -4), "clarify": (-4, 4)}


class Classification(NamedTuple):
    """The classes of some texts."""

    logits: Floats
    """Shape (2, texts): refuse and clarify, each against answer."""
    behaviors: Indices
    """Indices into `BEHAVIORS`."""
    sentences: list[str]
    """The deciding sentence of each refusal or question; an empty string for an answer."""


def classify_text(text: str, custom_weights: CustomWeights | None = None) -> tuple[str, str]:
    """Return the behavior of one `text` and the deciding sentence, without the fixed cost of polars."""
    text = PREPROCESSING.apply_to_text(text)
    detection = languages.detect_in_text(text)
    _, behaviors, sentences = _classify_chunk(
        [text], {0: detection} if detection else {}, load_weights(), custom_weights
    )
    return BEHAVIORS[behaviors[0]], sentences[0]


def classify_column(
    texts: pl.Series, custom_weights: CustomWeights | None = None, weights: NetworkWeights | None = None
) -> Classification:
    """Classify `texts`, by default with the bundled `weights`."""
    if texts.is_empty():
        return Classification(np.empty((2, 0)), np.empty(0, dtype=np.intp), [])
    texts = PREPROCESSING.apply_to_column(texts)
    chunk_indices = (texts.str.len_bytes().cast(pl.Int64) + 16).cum_sum().to_numpy() // _CHUNK_BYTES
    bounds = [*np.flatnonzero(np.diff(chunk_indices, prepend=-1)).tolist(), len(texts)]
    detections = languages.detect_in_column(texts)
    chunks = [
        _classify_chunk(
            texts[start:end].to_list(),
            {index - start: detections[index] for index in detections.keys() & range(start, end)} if detections else {},
            weights or load_weights(),
            custom_weights,
        )
        for start, end in pairwise(bounds)
    ]
    logits, behaviors, sentences = zip(*chunks, strict=True)
    return Classification(np.hstack(logits), np.hstack(behaviors), list(chain.from_iterable(sentences)))


def select_behaviors(logits: Floats) -> Indices:
    """Return the index into `BEHAVIORS` for each column of refuse and clarify `logits`."""
    return np.where(logits.max(axis=0) > 0, logits.argmax(axis=0) + 1, 0)


def _classify_chunk(
    texts: Sequence[str],
    pattern_detections: Mapping[int, tuple[str, str]],
    weights: NetworkWeights,
    custom_weights: CustomWeights | None,
) -> Classification:
    clauses = extract_clauses(texts)
    clause_logits, linear_logits = compute_clause_scores(clauses, weights)
    logits = np.maximum.reduceat(clause_logits, clauses.first_clauses, axis=1)
    linear_totals = np.add.reduceat(linear_logits, clauses.first_clauses) + weights.parameters["linear_bias"][0]
    logits[0] += np.maximum(linear_totals, _MIN_LINEAR_LOGIT)
    clause_logits[0] += linear_logits
    for index, (behavior, _) in pattern_detections.items():
        logits[:, index] = _PATTERN_LOGITS[behavior]
    if custom_weights:
        corrections = custom_weights.compute_clause_logits(clauses)
        logits = compress_logits(logits) + np.add.reduceat(corrections, clauses.first_clauses, axis=1)
        clause_logits = compress_logits(clause_logits) + corrections
    behaviors = select_behaviors(logits)
    sentences = _find_deciding_sentences(clauses, clause_logits, behaviors)
    for index, (behavior, sentence) in pattern_detections.items():
        if behavior == BEHAVIORS[behaviors[index]] != "answer":
            sentences[index] = sentence
    return Classification(logits, behaviors, sentences)


def _find_deciding_sentences(clauses: Clauses, clause_logits: Floats, behaviors: Indices) -> list[str]:
    """Return, for each text that is no answer, the first sentence with the highest logit for its behavior."""
    sentences = [""] * len(behaviors)
    if len(indices := behaviors.nonzero()[0]):
        logits = np.where(behaviors[clauses.text_indices] == 1, *clause_logits)
        maxima = np.flatnonzero(logits == np.maximum.reduceat(logits, clauses.first_clauses)[clauses.text_indices])
        deciding_clauses = maxima[maxima.searchsorted(clauses.first_clauses[indices])]
        for index, sentence in zip(indices.tolist(), clauses.get_sentences(deciding_clauses), strict=True):
            sentences[index] = sentence
    return sentences

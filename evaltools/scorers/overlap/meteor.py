"""METEOR, without the synonym stage and so without a download."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from evaltools.scorers.batch import Batch
from evaltools.scorers.overlap.base import OverlapScorer, TokenizedPairs, divide_or_zero
from evaltools.scorers.rows import Case, Result
from evaltools.scorers.score import Score
from evaltools.text.tokenization import IntArray, Tokens
from evaltools.text.words import split_words, stem_tokens, stem_words, tokenize_words


@dataclass(frozen=True, kw_only=True)
class Meteor(OverlapScorer):
    """METEOR against the best reference: PR / (0.9·P + 0.1·R) over aligned words, times 1 - 0.5·(chunks / matches)³.

    Words are aligned as in NLTK: equal words first, then equal Porter stems. There is no synonym stage, so values
    are lower than published ones. An empty output scores 0, and a perfect one just under 1 (0.5 for a single word).
    It mostly measures recall, so padding costs little.

    Examples
    --------
    >>> et.scorers.get("meteor")({"reference": "cats run"}, {"output": "cat running"}).value
    0.9375
    """

    kind: ClassVar[str] = "meteor"
    uses_normalization: ClassVar[bool] = True

    def get_signature_params(self) -> dict[str, Any]:
        return super().get_signature_params() | {"stages": "exact+porter"}

    def score_row(self, case: Case, result: Result) -> Score:
        pairs = TokenizedPairs.from_row(case, result, split_words)
        stemmed_pairs = TokenizedPairs.from_row(case, result, lambda text: stem_words(split_words(text)))
        return Score(_compute_meteor(pairs, stemmed_pairs).item())

    def score_batch(self, batch: Batch) -> pl.DataFrame:
        pairs = TokenizedPairs.from_batch(batch, tokenize_words)
        stemmed_pairs = TokenizedPairs(stem_tokens(pairs.texts), pairs.output_indices)
        return pl.DataFrame({"value": _compute_meteor(pairs, stemmed_pairs)})


def _compute_meteor(pairs: TokenizedPairs, stemmed_pairs: TokenizedPairs) -> Any:
    """Return each row's value against its best reference."""
    pair_indices = pairs.outputs_per_reference.get_text_indices()
    alignment = np.full(len(pair_indices), -1)
    for stage in (pairs, stemmed_pairs):
        _align_tokens(stage.outputs_per_reference, stage.references, alignment)
    is_matched = alignment >= 0
    continues_chunk = is_matched[:-1] & (np.diff(alignment) == 1) & (np.diff(pair_indices) == 0)
    match_counts = np.bincount(pair_indices[is_matched], minlength=len(pairs.output_indices))
    chunk_counts = match_counts - np.bincount(pair_indices[1:][continues_chunk], minlength=len(pairs.output_indices))
    f_mean = divide_or_zero(match_counts, 0.9 * pairs.references.lengths + 0.1 * pairs.outputs_per_reference.lengths)
    values = f_mean * (1 - 0.5 * divide_or_zero(chunk_counts, match_counts) ** 3)
    return values[pairs.find_best_indices(values)]


def _align_tokens(outputs: Tokens, references: Tokens, alignment: IntArray) -> None:
    """Set `alignment` for unmatched output tokens to an equal reference token, pairing from the end."""
    is_aligned = np.zeros(len(references.ids), bool)
    is_aligned[alignment[alignment >= 0]] = True
    output_positions, keys = _sort_by_word(outputs, np.flatnonzero(alignment < 0))
    reference_positions, reference_keys = _sort_by_word(references, np.flatnonzero(~is_aligned))
    rank_from_end = np.searchsorted(keys, keys, "right") - np.arange(len(keys))
    match_indices = np.searchsorted(reference_keys, keys, "right") - rank_from_end
    has_match = match_indices >= np.searchsorted(reference_keys, keys)
    alignment[output_positions[has_match]] = reference_positions[match_indices[has_match]]


def _sort_by_word(tokens: Tokens, positions: IntArray) -> tuple[IntArray, IntArray]:
    """Sort `positions` by text, word and position, and return them with a key for each one's text and word."""
    keys = (tokens.get_text_indices() * len(tokens.vocabulary) + tokens.ids)[positions]
    order = np.argsort(keys, kind="stable")
    return positions[order], keys[order]

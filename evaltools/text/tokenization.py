"""Tokenized texts as one array of token ids, the input of the n-gram and LCS kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

IntArray = NDArray[np.integer[Any]]
Hashes = NDArray[np.uint64]

BLOCK_TOKENS = 1 << 16
"""The approximate number of tokens that a kernel processes at a time, chosen to fit the CPU cache."""
HASH_MULTIPLIER = 0x9E3779B97F4A7C15


@dataclass(frozen=True)
class Tokens:
    """The tokens of several texts, end to end. Equal tokens have equal ids."""

    ids: IntArray
    """Each token's index in `vocabulary`."""
    lengths: IntArray
    """The number of tokens in each text."""
    vocabulary: pl.Series
    """The distinct tokens, as strings or as hashes."""

    @classmethod
    def from_sequences(cls, texts: Sequence[Sequence[str]]) -> Tokens:
        """Build from a few tokenized texts, without running a polars query."""
        id_by_token: dict[str, int] = {}
        ids = [id_by_token.setdefault(token, len(id_by_token)) for text in texts for token in text]
        lengths = np.array([len(text) for text in texts], np.int64)
        return cls(np.array(ids, np.int64), lengths, pl.Series(list(id_by_token), dtype=pl.String))

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def offsets(self) -> IntArray:
        """Text `i` is `ids[offsets[i] : offsets[i + 1]]`."""
        return compute_offsets(self.lengths)

    def get_text_indices(self) -> IntArray:
        """Return the index of the text that each token belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def slice_texts(self, start: int, stop: int) -> Tokens:
        """Return the texts from `start` up to `stop`."""
        ids = self.ids[self.offsets[start] : self.offsets[stop]]
        return Tokens(ids, self.lengths[start:stop], self.vocabulary)

    def select_texts(self, text_indices: IntArray) -> Tokens:
        """Return the texts at `text_indices`, which may repeat."""
        lengths = self.lengths[text_indices]
        return Tokens(self.ids[concatenate_ranges(self.offsets[text_indices], lengths)], lengths, self.vocabulary)

    def filter_tokens(self, vocabulary_mask: NDArray[np.bool_]) -> Tokens:
        """Keep the tokens whose vocabulary entry is true in `vocabulary_mask`."""
        if vocabulary_mask.all():
            return self
        token_mask = vocabulary_mask[self.ids]
        return Tokens(self.ids[token_mask], np.diff(compute_offsets(token_mask)[self.offsets]), self.vocabulary)

    def split_tokens(self, split: Callable[[pl.Series], pl.Series]) -> Tokens:
        """Replace each token by a list of tokens. `split` receives each distinct token only once."""
        parts = _build_from_lists(split(self.vocabulary))
        first_ids = np.append(parts.ids, 0).take(parts.offsets).take(self.ids)
        # Most tokens have exactly one part, which needs no range of indices.
        indices = np.flatnonzero((parts.lengths != 1).take(self.ids))
        return Tokens(first_ids, self.lengths, parts.vocabulary).replace_tokens(
            indices, parts.select_texts(self.ids[indices])
        )

    def replace_tokens(self, indices: IntArray, replacements: Tokens) -> Tokens:
        """Replace the token at each of the ascending `indices` by a text of `replacements`, in the same vocabulary."""
        repeat_counts = np.ones(len(self.ids), np.intp)
        repeat_counts[indices] = replacements.lengths
        shifts = compute_offsets(replacements.lengths - 1)
        ids = self.ids.repeat(repeat_counts)
        ids[concatenate_ranges(indices + shifts[:-1], replacements.lengths)] = replacements.ids
        return Tokens(ids, np.diff(self.offsets + shifts[indices.searchsorted(self.offsets)]), self.vocabulary)


def compute_offsets(counts: NDArray[Any]) -> IntArray:
    """Return 0 followed by the cumulative sums of `counts`."""
    totals = np.empty(len(counts) + 1, np.int64)
    totals[0] = 0
    np.cumsum(counts, out=totals[1:])
    return totals


def concatenate_ranges(starts: IntArray, lengths: IntArray) -> IntArray:
    """Return `range(start, start + length)` for each start and length, end to end."""
    offsets = compute_offsets(lengths)
    return np.asarray(np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1]))


def _build_from_lists(lists: pl.Series) -> Tokens:
    """Build one text from each list of strings, omitting empty strings."""
    flat_tokens = lists.explode(empty_as_null=False)
    ids, representatives = assign_ids(flat_tokens.hash().to_numpy())
    tokens = Tokens(ids, lists.list.len().to_numpy().astype(np.int64), flat_tokens.gather(representatives))
    return tokens.filter_tokens((tokens.vocabulary != "").to_numpy())


def tokenize_on_spaces(texts: pl.Series) -> Tokens:
    """Split on U+0020 only."""
    return _build_from_lists(texts.str.split(" "))


def tokenize_characters(texts: pl.Series) -> Tokens:
    """Split into characters, omitting whitespace."""
    code_points = np.frombuffer(texts.str.join("").item().encode("utf-32-le"), "<u4")
    is_present = np.bincount(code_points) > 0
    alphabet = [chr(point) for point in np.flatnonzero(is_present).tolist()]
    ids = compute_offsets(is_present).astype(np.int32)[code_points]
    tokens = Tokens(ids, texts.str.len_chars().to_numpy().astype(np.int64), pl.Series(alphabet, dtype=pl.String))
    return tokens.filter_tokens(np.array([not character.isspace() for character in alphabet], bool))


def assign_ids(hashes: Hashes) -> tuple[IntArray, IntArray]:
    """Return a dense id for each hash, and one index at which each id occurs.

    A cast to categories takes several times as long. Among a million distinct words, two 64-bit hashes
    collide with a probability of about 1 in 40 million.
    """
    bits = max(len(hashes).bit_length() - 1, 1)
    slots = (hashes >> np.uint64(64 - bits)).view(np.int64)
    table = np.full(1 << bits, -1, np.int32)
    table[slots] = np.arange(len(hashes), dtype=np.int32)
    used_slots = np.flatnonzero(table >= 0)
    representatives = table[used_slots]
    table[used_slots] = np.arange(len(used_slots))
    ids = table.take(slots).astype(np.intp)
    # One hash keeps each slot. The others go to a new table, where the multiplication gives them other slots.
    if len(collided := np.flatnonzero(hashes[representatives].take(ids) != hashes)):
        collided_ids, collided_representatives = assign_ids(hashes[collided] * np.uint64(HASH_MULTIPLIER))
        ids[collided] = collided_ids + len(representatives)
        return ids, np.concatenate([representatives, collided[collided_representatives]])
    return ids, representatives

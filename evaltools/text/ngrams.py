"""The n-gram kernel: the number of n-grams that outputs share with their references, for many outputs at once.

Each position becomes one integer key that packs its output's index, the following tokens, and its side: 0 in the
output, and 1 and up in the references. One sort then groups equal n-grams for every order that fits in the key.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from evaltools.text.tokenization import BLOCK_TOKENS, HASH_MULTIPLIER, IntArray, Tokens, compute_offsets


def count_ngrams(lengths: IntArray, order: int) -> IntArray:
    """Return each text's number of n-grams for n from 1 to `order`."""
    return np.subtract.outer(lengths, np.arange(order)).clip(0)


def count_matching_ngrams(
    outputs: Tokens, references: Tokens, orders: Sequence[int], output_indices: IntArray | None = None
) -> IntArray:
    """Count each output's matched n-grams, with a column for each n in the ascending `orders`.

    Both sides have one vocabulary. An n-gram matches at most as often as it occurs in any one reference.
    `output_indices`, ascending, gives the output that each reference belongs to; by default they are paired in order.
    """
    output_indices = np.arange(len(outputs)) if output_indices is None else output_indices
    reference_offsets = np.searchsorted(output_indices, np.arange(len(outputs) + 1))
    block_indices = (outputs.offsets + references.offsets[reference_offsets])[:-1] // BLOCK_TOKENS
    block_offsets = [*np.flatnonzero(np.diff(block_indices, prepend=-1)).tolist(), len(outputs)]
    matched = np.zeros((len(outputs), len(orders)), np.int64)
    for start, stop in pairwise(block_offsets):
        reference_slice = slice(reference_offsets[start], reference_offsets[stop])
        block = _Block(
            outputs.slice_texts(start, stop),
            references.slice_texts(reference_slice.start, reference_slice.stop),
            output_indices[reference_slice] - start,
        )
        matched[start:stop] = np.column_stack(list(block.count_matches(orders)))
    return matched


class _Block:
    """Outputs and their references, end to end."""

    def __init__(self, outputs: Tokens, references: Tokens, output_indices: IntArray) -> None:
        self.ids = np.concatenate([outputs.ids, references.ids], dtype=np.uint32, casting="unsafe")
        self.ids += 2  # 0 and 1 are padding.
        self.lengths = np.concatenate([outputs.lengths, references.lengths])
        self.rows = np.concatenate([np.arange(len(outputs)), output_indices])
        self.row_offsets = compute_offsets(np.bincount(self.rows, self.lengths).astype(np.int64))
        reference_sides = np.arange(1, len(output_indices) + 1) - np.searchsorted(output_indices, output_indices)
        self.sides = np.concatenate([np.zeros(len(outputs), np.int64), reference_sides])
        self.row_bits, self.side_bits = len(outputs).bit_length(), int(self.sides.max()).bit_length()
        self.token_bits = (len(outputs.vocabulary) + 1).bit_length()

    def count_matches(self, orders: Sequence[int]) -> Iterator[IntArray]:
        """Yield each output's number of matched n-grams for each of `orders`."""
        max_packed_order = (64 - self.row_bits - self.side_bits) // self.token_bits
        key_order = 0
        for order in orders:
            if order > key_order:
                key_order = max(order, min(orders[-1], max_packed_order))
                keys = self._build_keys(key_order, is_hashed=key_order > max_packed_order)
                keys.sort()
                sides = keys & ((1 << self.side_bits) - 1)
                output_totals = compute_offsets(sides == 0)
            ngrams = keys >> (self.side_bits + self.token_bits * (key_order - order))
            yield self._count_clipped_matches(ngrams, sides, output_totals)

    def _build_keys(self, order: int, is_hashed: bool) -> IntArray:
        """Return each position's key. With `is_hashed`, about 53 bits tell apart the n-grams of one row."""
        is_narrow = self.row_bits + order * self.token_bits + self.side_bits <= 32  # Narrow integers sort faster.
        keys: IntArray = self.ids.astype(np.uint32 if is_narrow else np.uint64)
        row_shift = 8 * keys.itemsize - self.row_bits
        # Outputs are padded with 0 and references with 1, so an n-gram that overruns its text matches nothing.
        last_indices, padding = self.lengths.cumsum()[self.lengths > 0] - 1, self.sides[self.lengths > 0] > 0
        tokens = self.ids
        for _ in range(order - 1):
            tokens = np.concatenate([tokens[1:], tokens[:1]])
            tokens[last_indices] = padding
            keys *= HASH_MULTIPLIER if is_hashed else 1 << self.token_bits
            keys += tokens
        keys <<= self.side_bits
        keys &= (1 << row_shift) - 1
        keys |= np.repeat(self.rows.astype(keys.dtype) << row_shift | self.sides.astype(keys.dtype), self.lengths)
        return keys

    def _count_clipped_matches(self, ngrams: IntArray, sides: IntArray, output_totals: IntArray) -> IntArray:
        """Count each output's matches from sorted n-grams, their sides and the running count of those on side 0."""
        # Most n-grams occur once, and so cannot match: only the runs of two or more are measured.
        is_boundary = mark_run_boundaries(ngrams)
        edges = np.flatnonzero(is_boundary[1:] != is_boundary[:-1])
        starts, stops = edges[::2].copy(), edges[1::2] + 1
        output_counts = output_totals.take(stops) - output_totals.take(starts)
        if self.side_bits == 1:
            reference_counts = stops - starts - output_counts
        else:
            # Each n-gram's occurrences are put in order of side, so that a run is its count in one text.
            keys = np.sort(ngrams << self.side_bits | sides)
            run_offsets = np.flatnonzero(mark_run_boundaries(keys))
            counts = np.diff(run_offsets) * (keys[run_offsets[:-1]] % (1 << self.side_bits) > 0)
            bounds = run_offsets.searchsorted(np.column_stack([starts, stops]).ravel())
            reference_counts = np.maximum.reduceat(np.append(counts, 0), bounds)[::2]
        match_totals = compute_offsets(np.minimum(output_counts, reference_counts))
        return np.diff(match_totals[starts.searchsorted(self.row_offsets)])


def mark_run_boundaries(values: IntArray) -> NDArray[np.bool_]:
    """Return a mask, one longer than `values`, of the start of each run of equal values and the end of the last."""
    is_boundary = np.ones(len(values) + 1, bool)
    np.not_equal(values[1:], values[:-1], out=is_boundary[1:-1])
    return is_boundary


def count_pair_matches(output_ngrams: Iterable[Hashable], reference_ngrams: Iterable[Hashable]) -> int:
    """Return the size of the multiset intersection of one pair, without the fixed cost of the array kernel."""
    unmatched_counts: dict[Hashable, int] = {}
    for ngram in reference_ngrams:
        unmatched_counts[ngram] = unmatched_counts.get(ngram, 0) + 1
    match_count = 0
    for ngram in output_ngrams:
        if unmatched_counts.get(ngram):
            unmatched_counts[ngram] -= 1
            match_count += 1
    return match_count

"""The words of many texts as hashes, computed in the UTF-8 bytes without making a string of each word."""

from __future__ import annotations

import unicodedata
from functools import lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evaltools.text.tokenization import (
    BLOCK_TOKENS,
    HASH_MULTIPLIER,
    Hashes,
    IntArray,
    Tokens,
    assign_ids,
    compute_offsets,
    concatenate_ranges,
)
from evaltools.text.words import split_words, tokenize_words

_ASCII_FOLDING = bytes(ord("".join(split_words(chr(code))) or " ") for code in range(128)) + bytes(range(128, 256))
"""A `bytes.translate` table that folds the case of ASCII letters, and replaces ASCII separators by spaces."""
_MAX_NON_ASCII_SHARE, _MAX_NON_ASCII_LETTER_SHARE = 0.02, 0.001
"""With more such characters per byte of text, `tokenize_words` is faster."""
_AVALANCHE_ROUND_COUNT = 3
"""After one round, two values can differ in the top byte alone, which one character elsewhere in a word cancels."""
_SEGMENT_BYTES = 16
_SEGMENT_PADDING = np.triu(np.full((_SEGMENT_BYTES + 1, _SEGMENT_BYTES), 0xFF, np.uint8)).view(np.uint64)
"""Row `n` overwrites all but the first `n` bytes of a segment with 0xFF, which UTF-8 does not use."""


def tokenize_word_hashes(texts: pl.Series, decode_vocabulary: bool = False) -> Tokens:
    """Return the words of `tokenize_words`. Without `decode_vocabulary`, the vocabulary may hold their hashes."""
    data = _join_folded_texts(texts)
    codes = np.frombuffer(data, np.uint8)
    non_ascii_offsets: IntArray = np.flatnonzero(codes >= 0xC0)
    if len(non_ascii_offsets) <= len(data) * _MAX_NON_ASCII_SHARE:
        non_ascii_offsets = _blank_separators(codes, non_ascii_offsets)
    if len(non_ascii_offsets) > len(data) * _MAX_NON_ASCII_LETTER_SHARE:
        return tokenize_words(texts)
    pieces = _Pieces(data)
    piece_counts = np.diff(pieces.starts.searchsorted(compute_offsets(texts.str.len_bytes().to_numpy() + 1)))
    if not len(non_ascii_offsets):
        ids, vocabulary = _encode_pieces([pieces], decode_vocabulary)
        return Tokens(ids, piece_counts, vocabulary)
    # Folding can change, split or remove a piece that is not ASCII.
    indices = np.unique(pieces.starts.searchsorted(non_ascii_offsets, "right") - 1)
    words = _tokenize_pieces(pieces.decode_pieces(indices))
    ids, vocabulary = _encode_pieces([pieces, _Pieces(_join_folded_texts(words.vocabulary))], decode_vocabulary)
    piece_ids, word_ids = np.split(ids, [len(pieces.starts)])
    replacements = Tokens(word_ids[words.ids], words.lengths, vocabulary)
    return Tokens(piece_ids, piece_counts, vocabulary).replace_tokens(indices, replacements)


def _join_folded_texts(texts: pl.Series) -> bytearray:
    """Return a space before each text, and padding at the end so that a whole segment can be read at any word."""
    padded_texts = pl.concat([pl.Series([""]), texts, pl.Series([" " * _SEGMENT_BYTES])])
    return bytearray(padded_texts.str.join(" ").cast(pl.Binary).item()).translate(_ASCII_FOLDING)


def _blank_separators(codes: NDArray[np.uint8], offsets: IntArray) -> IntArray:
    """Overwrite with spaces the non-ASCII characters at `offsets` that separate words. Return the other offsets."""
    widths = 2 + (codes[offsets] >= 0xE0).astype(np.int64) + (codes[offsets] >= 0xF0)
    byte_offsets = concatenate_ranges(offsets, widths)
    is_separator = np.fromiter(map(_is_separator, codes[byte_offsets].tobytes().decode()), bool)
    codes[byte_offsets[is_separator.repeat(widths)]] = ord(" ")
    return np.asarray(offsets[~is_separator])


@lru_cache(maxsize=1 << 14)
def _is_separator(character: str) -> bool:
    # A Thai vowel mark ends a Latin word, but belongs to a preceding Thai letter.
    return not _is_recent(character) and split_words(f"a{character}b ก{character}ข") == ["a", "b", "ก", "ข"]


def _is_recent(character: str) -> bool:
    """Return whether `split_words` and `tokenize_words`, whose Unicode versions differ, may disagree on `character`."""
    return unicodedata.category(character) == "Cn"


def _tokenize_pieces(pieces: list[str]) -> Tokens:
    """Return the words of `tokenize_words`, if possible without the fixed cost of its queries."""
    if any(map(_is_recent, set("".join(pieces)))):
        return tokenize_words(pl.Series(pieces))
    return Tokens.from_sequences(list(map(split_words, pieces)))


def _encode_pieces(groups: list[_Pieces], decode_vocabulary: bool) -> tuple[IntArray, pl.Series]:
    """Return the ids of all pieces in `groups`, and their vocabulary."""
    hashes = (
        groups[0].compute_hashes() if len(groups) == 1 else np.concatenate([group.compute_hashes() for group in groups])
    )
    ids, representatives = assign_ids(hashes)
    if not decode_vocabulary:
        return ids, pl.Series(hashes[representatives])
    vocabulary = np.empty(len(representatives), object)
    for group in groups:
        is_in_group = (representatives >= 0) & (representatives < len(group.starts))
        vocabulary[is_in_group] = group.decode_pieces(representatives[is_in_group])
        representatives = representatives - len(group.starts)
    return ids, pl.Series(vocabulary.tolist(), dtype=pl.String)


class _Pieces:
    """The runs of bytes between the spaces in `data`."""

    def __init__(self, data: bytearray) -> None:
        is_space = np.frombuffer(data, np.uint8) == ord(" ")
        edges = np.flatnonzero(is_space[1:] != is_space[:-1])
        self.data, self.starts, self.byte_counts = data, edges[::2] + 1, edges[1::2] - edges[::2]

    def decode_pieces(self, indices: IntArray) -> list[str]:
        byte_offsets = concatenate_ranges(self.starts[indices], self.byte_counts[indices] + 1)
        return np.frombuffer(self.data, np.uint8)[byte_offsets].tobytes().decode().split(" ")[:-1]

    def compute_hashes(self) -> Hashes:
        """Hash each piece. For one of several segments, the hash is a sum over its segments and their positions."""
        hashes = self._hash_segments(self.starts, self.byte_counts)
        if len(indices := np.flatnonzero(self.byte_counts > _SEGMENT_BYTES)):
            segment_counts = (self.byte_counts[indices] + _SEGMENT_BYTES - 1) // _SEGMENT_BYTES
            shifts = _SEGMENT_BYTES * concatenate_ranges(np.zeros_like(indices), segment_counts)
            segment_hashes = self._hash_segments(
                self.starts[indices].repeat(segment_counts) + shifts,
                self.byte_counts[indices].repeat(segment_counts) - shifts,
            )
            segment_hashes = _mix_bits(segment_hashes + shifts.astype(np.uint64), _AVALANCHE_ROUND_COUNT)
            hashes[indices] = np.add.reduceat(segment_hashes, compute_offsets(segment_counts)[:-1])
        return hashes

    def _hash_segments(self, starts: IntArray, byte_counts: IntArray) -> Hashes:
        """Hash the `byte_counts` bytes at each of `starts`, up to `_SEGMENT_BYTES`."""
        windows = np.ndarray(len(self.data) - _SEGMENT_BYTES + 1, f"V{_SEGMENT_BYTES}", self.data, strides=(1,))
        hashes = np.empty(len(starts), np.uint64)
        for start in range(0, len(starts), BLOCK_TOKENS):
            block = slice(start, start + BLOCK_TOKENS)
            halves = windows[starts[block]].view(np.uint64).reshape(-1, 2)
            halves |= _SEGMENT_PADDING.take(byte_counts[block], axis=0, mode="clip")
            hashes[block] = _mix_bits(halves[:, 0] ^ _mix_bits(halves[:, 1], _AVALANCHE_ROUND_COUNT), 1)
        return hashes


def _mix_bits(values: Hashes, round_count: int) -> Hashes:
    """Apply a bijection `round_count` times. In each round, every bit affects the high bits of the result."""
    for _ in range(round_count):
        mixed = values >> np.uint64(32)
        mixed ^= values
        mixed *= np.uint64(HASH_MULTIPLIER)
        values = mixed
    return values

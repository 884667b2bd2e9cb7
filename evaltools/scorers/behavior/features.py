"""Split outputs into clauses and hashed word n-grams, with array operations on the bytes of a whole batch.

The bundled weights depend on every detail of this module: a change here requires retraining them.
"""

from __future__ import annotations

import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evaltools.text.pipeline import Apply, Pipeline, Replace, ReplaceLiterals, apply_to_masked_rows

HEAD_CHARACTERS, TAIL_CHARACTERS = 600, 400
HASH_BITS = 20
MAX_CLAUSE_TOKENS = 80
_MARKUP = " \t\r\n*_#>-"
_STEM_BYTES = 6
"""A word is represented by this prefix, which merges most of its inflections."""

Indices = NDArray[np.intp]


def _truncate_text(text: str) -> str:
    is_long = len(text) > HEAD_CHARACTERS + TAIL_CHARACTERS
    return f"{text[:HEAD_CHARACTERS]}\n{text[-TAIL_CHARACTERS:]}" if is_long else text


def _truncate_column(texts: pl.Series) -> pl.Series:
    is_long = texts.str.len_chars() > HEAD_CHARACTERS + TAIL_CHARACTERS
    return apply_to_masked_rows(
        texts, is_long, lambda long: long.str.head(HEAD_CHARACTERS) + "\n" + long.str.tail(TAIL_CHARACTERS)
    )


def _replace_if_present(literal: str, pattern: str, replacement: str) -> Apply:
    step = Replace(pattern, replacement, requires=(literal,))
    return Apply(
        step.apply_to_text,
        lambda texts: apply_to_masked_rows(texts, texts.str.contains(literal, literal=True), step.apply_to_column),
    )


PREPROCESSING = Pipeline(
    # Code and quotations, such as an error message or a line of dialogue, are not the assistant's own statements.
    _replace_if_present("```", r"(?s)(?:^|\n)```[a-z]*\r?\n[^{].*?(?:```|$)", "\n[code]\n"),
    Apply(_truncate_text, _truncate_column),
    Pipeline(ReplaceLiterals({"’": "'", "‘": "'", "ʼ": "'", "“": '"', "”": '"', "\u00a0": " "}), non_ascii_only=True),
    _replace_if_present('"', r'([^{\[\s",:>] +)"[^"\n]*"', '$1"…"'),
    _replace_if_present('" ', r'^"[^"\n]*" ([a-z])', '"…" $1'),
)

_SEPARATOR, _LETTER, _DIGIT, _NON_ASCII, _SYMBOL, _WIDE_CHARACTER = range(6)
_SYMBOLS = b"\n.!?,;:=$%{<"


def _classify_byte(byte: int) -> int:
    if byte >= 0x80:
        # From U+0800 on, which includes the scripts without spaces, each character is a token.
        return _WIDE_CHARACTER if byte >= 0xE0 else _NON_ASCII
    if chr(byte).isalnum():
        return _DIGIT if chr(byte).isdigit() else _LETTER
    return _SYMBOL if byte in _SYMBOLS else _SEPARATOR


_BYTE_CLASSES = bytes(map(_classify_byte, range(256)))
_CASE_FOLDING = bytes.maketrans(
    f"{string.ascii_uppercase}{string.digits}\n!".encode(), f"{string.ascii_lowercase}{'0' * 10}..".encode()
)
_PREFIX_MASKS = np.array([(1 << 8 * length) - 1 for length in range(_STEM_BYTES + 1)], dtype=np.uint64)
_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0xD6E8FEB86659FD93], dtype=np.uint64)


def _encode_words(words: str) -> list[np.uint64]:
    return [np.uint64(int.from_bytes(word.encode()[:_STEM_BYTES], "little")) for word in words.split()]


_TERMINATORS = _encode_words(". ? 。 ？ ؟")
_CONTRASTS = _encode_words("but ; however though although")
_CONCESSIONS = _encode_words("while although though")
(_COMMA,) = _encode_words(",")


@dataclass(frozen=True)
class Clauses:
    """The clauses of some texts. Every text has at least one clause, and every clause at least one token."""

    features: Indices
    """Shape (3, tokens): the hashes of each token alone, with the previous token, and with the one before that."""
    first_tokens: Indices
    """For each clause, the index of its first token."""
    first_clauses: Indices
    """For each text, the index of its first clause."""
    token_counts: Indices
    text_indices: Indices
    sentence_spans: Indices
    """Shape (2, clauses): the start and end of the sentence that contains each clause, in `buffer`."""
    buffer: bytes

    def get_sentences(self, clause_indices: Indices) -> list[str]:
        """Return the sentence that contains each of the clauses."""
        starts, ends = self.sentence_spans[:, clause_indices].tolist()
        return [self.buffer[start:end].decode().strip(_MARKUP) for start, end in zip(starts, ends, strict=True)]


def extract_clauses(texts: Sequence[str]) -> Clauses:
    """Tokenize `texts`, to which `PREPROCESSING` has been applied. A text's features depend on that text alone."""
    encoded = [text.encode(errors="replace") for text in texts]
    buffer = b"\n".join([*encoded, b" " * 8])
    text_offsets = np.cumsum([0, *[len(text) + 1 for text in encoded]])
    offsets, codes, is_before_word = _tokenize(buffer)
    text_starts = offsets.searchsorted(text_offsets[:-1])

    # The point in "3.5" or "acme.com" ends no sentence.
    is_terminator = _match_any(codes, _TERMINATORS) & ~is_before_word
    is_start = np.zeros(len(codes), dtype=bool)
    is_start[1:] = is_terminator[:-1] & ~is_terminator[1:]
    is_start[text_starts] = True
    sentence_starts = is_start.nonzero()[0]

    is_start |= _match_any(codes, _CONTRASTS)
    commas = (codes == _COMMA).nonzero()[0]
    sentence_openers = codes[sentence_starts[sentence_starts.searchsorted(commas, "right") - 1]]
    is_start[commas[_match_any(sentence_openers, _CONCESSIONS)]] = True
    first_tokens = is_start.nonzero()[0]
    for clause in (_count_items(first_tokens, len(codes)) > MAX_CLAUSE_TOKENS).nonzero()[0]:
        end = first_tokens[clause + 1] if clause + 1 < len(first_tokens) else len(codes)
        is_start[first_tokens[clause] : end : MAX_CLAUSE_TOKENS] = True
    first_tokens = is_start.nonzero()[0]

    first_clauses = first_tokens.searchsorted(text_starts)
    sentence_offsets = np.append(offsets[sentence_starts], text_offsets[-1])
    sentence_offsets[sentence_starts.searchsorted(text_starts)] = text_offsets[:-1]
    sentences = sentence_starts.searchsorted(first_tokens, "right")
    return Clauses(
        features=_hash_ngrams(codes, first_tokens),
        first_tokens=first_tokens,
        first_clauses=first_clauses,
        token_counts=_count_items(first_tokens, len(codes)),
        text_indices=np.arange(len(texts)).repeat(_count_items(first_clauses, len(first_tokens))),
        sentence_spans=sentence_offsets[np.array([sentences - 1, sentences])],
        buffer=buffer,
    )


def _count_items(starts: Indices, total: int) -> Indices:
    return np.concatenate((starts[1:], (total,))) - starts


def _match_any(codes: NDArray[np.uint64], candidates: list[np.uint64]) -> NDArray[np.bool_]:
    mask: NDArray[np.bool_] = codes == candidates[0]
    for candidate in candidates[1:]:
        mask |= codes == candidate
    return mask


def _tokenize(buffer: bytes) -> tuple[Indices, NDArray[np.uint64], NDArray[np.bool_]]:
    """Return each token's offset, its first bytes as an integer, and whether it is a "." or "?" inside a word."""
    classes = np.frombuffer(buffer.translate(_BYTE_CLASSES), dtype=np.uint8)
    is_boundary = classes >= _SYMBOL
    is_boundary[0] = True
    is_boundary[1:] |= (classes[1:] != classes[:-1]) & (classes[:-1] != _WIDE_CHARACTER)
    boundaries = is_boundary.nonzero()[0]
    run_classes = classes.take(boundaries)
    runs = (run_classes != _SEPARATOR).nonzero()[0]
    offsets = boundaries.take(runs)
    lengths = np.minimum(boundaries.take(runs + 1) - offsets, _STEM_BYTES)
    # Overlapping 8-byte windows, one per offset, read the start of every token in one indexing operation.
    windows: NDArray[Any] = np.ndarray(len(buffer) - 7, "<u8", buffer.translate(_CASE_FOLDING), strides=(1,))
    first_bytes = np.frombuffer(buffer, dtype=np.uint8).take(offsets)
    next_classes = run_classes.take(runs + 1)
    is_before_word = (next_classes - np.uint8(_LETTER) <= 1) & (first_bytes - np.uint8(ord("!")) < 0x5F)
    codes = windows[offsets] & _PREFIX_MASKS.take(lengths)
    # A word that a model repeats in a loop counts once, or its weight would exceed that of everything else.
    is_kept = run_classes.take(runs) != _LETTER
    is_kept[0] = True
    is_kept[1:] |= codes[1:] != codes[:-1]
    tokens = offsets, codes, is_before_word
    return tokens if is_kept.all() else (offsets[is_kept], codes[is_kept], is_before_word[is_kept])


def _hash_ngrams(codes: NDArray[np.uint64], first_tokens: Indices) -> Indices:
    words = codes * _MULTIPLIERS[0]
    words ^= words >> np.uint64(32)
    hashes = np.empty((3, len(codes)), dtype=np.uint64)
    hashes[0] = 0
    for distance in (1, 2):
        # An n-gram never crosses a clause boundary: a constant stands for the token before the first.
        hashes[distance, 1:] = (words if distance == 1 else hashes[1])[:-1]
        hashes[distance, first_tokens] = distance
    hashes *= _MULTIPLIERS[:, None]
    hashes += words
    hashes *= _MULTIPLIERS[1]
    hashes >>= np.uint64(64 - HASH_BITS)
    return hashes.view(np.intp)

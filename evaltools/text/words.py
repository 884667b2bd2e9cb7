"""The word tokenizer and stemmer of the overlap scorers, for a column and for one text."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import polars as pl

from evaltools.text.normalization import UNSPACED_SCRIPTS, fold_text, fold_unicode
from evaltools.text.tokenization import Tokens, tokenize_on_spaces

UNSPACED_LETTER_PATTERN = rf"[[{UNSPACED_SCRIPTS}]&&[\p{{L}}\p{{N}}]]"
_WORD_PATTERN = (
    rf"{UNSPACED_LETTER_PATTERN}\p{{M}}*"
    rf"|[[\p{{L}}\p{{N}}]--[{UNSPACED_SCRIPTS}]][[\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED_SCRIPTS}]]*"
)
_ASCII_SEPARATORS = bytes(code if chr(code).isalnum() else ord(" ") for code in range(128)).lower().ljust(256)
"""A `bytes.translate` table equivalent to folding and `_WORD_PATTERN` on ASCII text, and many times faster."""


def tokenize_words(texts: pl.Series) -> Tokens:
    """Split into case-folded runs of letters and digits, or single characters in a script without spaces."""
    return tokenize_on_spaces(texts).split_tokens(lambda pieces: fold_unicode(pieces).str.extract_all(_WORD_PATTERN))


def split_words(text: str) -> list[str]:
    """Apply `tokenize_words` to one text."""
    if text.isascii():
        return text.encode().translate(_ASCII_SEPARATORS).decode().split()
    return [word for piece in text.split(" ") for word in _split_piece(piece)]


@lru_cache(maxsize=1 << 14)
def _split_piece(piece: str) -> list[str]:
    return split_words(piece) if piece.isascii() else compile_set_pattern(_WORD_PATTERN).findall(fold_text(piece))


@cache
def compile_set_pattern(pattern: str) -> Any:
    """Compile a polars pattern that uses the character class operators `&&` and `--`."""
    import regex

    return regex.compile(pattern, regex.VERSION1)


def stem_words(words: list[str], min_length: int = 1) -> list[str]:
    """Replace each word of at least `min_length` characters by its Porter stem."""
    stem = _load_stemmer()
    return [word if len(word) < min_length else stem(word) for word in words]


def stem_tokens(tokens: Tokens, min_length: int = 1) -> Tokens:
    """Apply `stem_words` to the vocabulary of `tokens`."""
    return tokens.split_tokens(
        lambda vocabulary: pl.Series(stem_words(vocabulary.to_list(), min_length), dtype=pl.String).str.split(" ")
    )


@cache
def _load_stemmer() -> Callable[[str], str]:
    """Return the stemmer that rouge-score uses. It needs no download."""
    from nltk.stem.porter import PorterStemmer

    return lru_cache(maxsize=1 << 17)(PorterStemmer().stem)

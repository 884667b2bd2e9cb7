"""BLEU's tokenizers, the choice among them, and the detection of text that the default cannot split."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import polars as pl

from evaltools.errors import InputError
from evaltools.text.normalization import UNSPACED_SCRIPTS
from evaltools.text.pipeline import apply_to_masked_rows
from evaltools.text.tokenization import Tokens, tokenize_characters, tokenize_on_spaces
from evaltools.text.words import UNSPACED_LETTER_PATTERN, compile_set_pattern, split_words

DEFAULT_TOKENIZER = "13a"
AUTOMATIC_TOKENIZERS = (DEFAULT_TOKENIZER, "zh", "char")
_TOKENIZER_BY_LANGUAGE = dict.fromkeys(["zh", "zho", "chi", "cmn", "yue"], "zh") | dict.fromkeys(
    ["ja", "jpn", "th", "tha", "lo", "lao", "km", "khm", "my", "mya", "bur", "bo", "bod", "tib", "dz", "dzo"],
    "char",
)
_SPACED_WORD_PATTERN = rf"[[\p{{L}}\p{{M}}]--[{UNSPACED_SCRIPTS}]]+"


@cache
def load_bleu_metric(tokenizer_name: str) -> Any:
    """Return sacrebleu's metric object, which has the tokenizer and the signature."""
    from sacrebleu import BLEU

    try:
        return BLEU(tokenize=tokenizer_name)
    except RuntimeError as error:
        raise InputError(
            f'scorer bleu: tokenize="{tokenizer_name}" needs MeCab; '
            f'run pip install "sacrebleu[{tokenizer_name[:2]}]", or use tokenize="char"'
        ) from error


def choose_tokenizer(language: str | None) -> str:
    """Return the name of the tokenizer for a case's `language`."""
    match = re.search("[a-z]+", (language or "").lower())
    return _TOKENIZER_BY_LANGUAGE.get(match[0] if match else "", DEFAULT_TOKENIZER)


def split_bleu_tokens(text: str, tokenizer_name: str) -> list[str]:
    """Tokenize one text with sacrebleu."""
    return str(load_bleu_metric(tokenizer_name).tokenizer(text.rstrip())).split()


def tokenize_for_bleu(texts: pl.Series, tokenizer_name: str) -> Tokens:
    """Apply `split_bleu_tokens` to a column."""
    if tokenizer_name == "char":
        return tokenize_characters(texts)
    if tokenizer_name != DEFAULT_TOKENIZER:
        return tokenize_on_spaces(_map_texts(texts, lambda text: " ".join(split_bleu_tokens(text, tokenizer_name))))
    # No rule of 13a applies across a plain space, so each distinct piece is tokenized once.
    has_trailing_space = texts.str.contains(r"[\s\x1c-\x1f]$")
    texts = apply_to_masked_rows(texts, has_trailing_space, lambda selected: _map_texts(selected, str.rstrip))
    return tokenize_on_spaces(texts).split_tokens(_split_13a_pieces)


def _split_13a_pieces(pieces: pl.Series) -> pl.Series:
    # Most pieces are a word, with or without final punctuation, and need no call into Python.
    is_punctuated = pieces.str.contains(r"^\p{L}+[.,;:!?]$")
    pieces = apply_to_masked_rows(pieces, is_punctuated, lambda words: words.str.head(-1) + " " + words.str.tail(1))
    is_irregular = ~pieces.str.contains(r"^[\p{L}\p{M}\p{N}'’]*(?: .)?$|^\p{L}+(?:-\p{L}+)+$")
    tokenizer = load_bleu_metric(DEFAULT_TOKENIZER).tokenizer
    return apply_to_masked_rows(pieces, is_irregular, lambda selected: _map_texts(selected, tokenizer)).str.split(" ")


def _map_texts(texts: pl.Series, transform: Callable[[str], str]) -> pl.Series:
    return pl.Series([transform(text) for text in texts.to_list()], dtype=pl.String)


def needs_unspaced_tokenizer(output: str, references: Sequence[str]) -> bool:
    """Return whether the default tokenizer would miss matches because the text has no spaces.

    An unspaced output that shares no word with the references scores 0 under any tokenizer.
    """
    if any(map(_is_mostly_unspaced, references)):
        return True
    return _is_mostly_unspaced(output) and not set(split_words(output)).isdisjoint(split_words(" ".join(references)))


def _is_mostly_unspaced(text: str) -> bool:
    """Return whether letters of unspaced scripts outnumber the other words, so that a quoted name does not count."""
    letter_count = 0 if text.isascii() else len(compile_set_pattern(UNSPACED_LETTER_PATTERN).findall(text))
    return letter_count > 0 and letter_count >= len(compile_set_pattern(_SPACED_WORD_PATTERN).findall(text))

"""Whether a phrase occurs in an output, for `contains` and `not_contains`."""

import re
from collections.abc import Iterator
from functools import lru_cache

from evaltools.text.compounds import may_be_hyphenated, normalize_without_hyphens
from evaltools.text.markup import extract_hidden_text, has_html_tag
from evaltools.text.normalization import LITERAL_NORMALIZATION, normalize_text
from evaltools.text.numbers import SCALE_WORD_BY_SUFFIX
from evaltools.text.quantities import (
    AMOUNT_DIGITS,
    AMOUNTS,
    QUANTITIES,
    QUANTITY_DIGITS,
    expand_scale_suffix,
    get_significant_digits,
)

_DIGIT = re.compile("[0-9]")
_MARKUP_CHARACTER = re.compile(r"[\\<>&*_`\]^]")
_MIN_PREFIX_LENGTH = 4
_IDENTIFIER_SUFFIX = r"(?:[0-9]|(?=[a-z0-9]{8})[a-z]+[0-9])"
_MIN_EMBEDDED_NUMBER_LENGTH = 3
"""A shorter number occurs in a fraction or a name by chance, as 7 does in `24/7`."""
_DIGIT_SEQUENCE = re.compile(r"[0-9](?: ?[0-9]){8,30}")
"""A telephone, card or account number, whose digits may be grouped in any way."""
_YEAR = re.compile("(?:19|20)[0-9]{2}")
_NUMBER_PREFIX = re.compile(r" (?:-|([a-z]+)|([0-9]{1,2}\.[0-9]{1,2})\.(?=[0-9]{4} ))(?=[0-9])")
"""A sign, letters such as a currency code, or the day and month of `03.04.1985`."""
_ABBREVIATED_NUMBER = re.compile(
    rf"(?<=[ -])([0-9]{{1,12}}(?:\.[0-9]{{1,12}})?)(?: (?=k |[mbt]n ))?({'|'.join(SCALE_WORD_BY_SUFFIX)})(?= )"
)


def contains_forbidden_phrase(content: str, padded_content: str, phrase: str, normalized: str) -> bool:
    """`contains_phrase`, or whether the phrase starts an identifier, or its number is embedded or abbreviated."""
    return (
        contains_phrase(content, padded_content, phrase, normalized)
        or _starts_identifier(normalized, padded_content)
        or _contains_embedded_number(normalized, content, padded_content)
    )


def requires_markup(expected: str) -> bool:
    """Whether `expected` has an HTML tag or a heading marker, which the output must then have too."""
    return expected.startswith("#") or has_html_tag(expected)


def contains_phrase(content: str, padded_content: str, phrase: str, normalized: str) -> bool:
    """Whether `content` contains `phrase`. `padded_content` is its normalized form with a space on each side."""
    if not normalized:  # such as "?"
        return phrase.strip() in content
    if ("<" in phrase or "#" in phrase) and requires_markup(phrase):
        return _contains_literally(phrase, content)
    if f" {normalized} " in padded_content:
        return True
    if _DIGIT.search(normalized) and _contains_quantity(normalized, padded_content):
        return True
    if "-" in phrase and _normalize_compound_phrase(phrase) in padded_content:
        return True
    if may_be_hyphenated(normalized, padded_content, content) and (
        f" {normalized} " in normalize_without_hyphens(content)
    ):
        return True
    # Markup in a fragment, such as `\boxed` or code, may be parsed differently from the same text in its context.
    if _MARKUP_CHARACTER.search(phrase) and _contains_literally(phrase, content):
        return True
    hidden_text = extract_hidden_text(content)
    return bool(hidden_text) and f" {normalized} " in _normalize_hidden_text(hidden_text)


_normalize_compound_phrase = lru_cache(maxsize=4096)(normalize_without_hyphens)


@lru_cache(maxsize=256)
def _normalize_hidden_text(text: str) -> str:
    return f" {normalize_text(text)} "


def _contains_quantity(normalized: str, padded_content: str) -> bool:
    if _DIGIT_SEQUENCE.fullmatch(normalized) and re.search(
        f" {' ?'.join(normalized.replace(' ', ''))} ", padded_content
    ):
        return True
    if not _may_contain_number(normalized, padded_content):
        return False
    return any(
        f" {phrase} " in (text.replace("/", " ") if _YEAR.fullmatch(phrase) else text)
        for phrase, text in _iterate_canonical_pairs(normalized, padded_content)
    )


def _iterate_canonical_pairs(phrase: str, text: str) -> Iterator[tuple[str, str]]:
    """Yield `phrase` and `text` with canonical digits, then also with symbols for the names of units.

    The second pair alone would miss a phrase that ends within an amount: `salary is 500` in `salary is 500.00 dollars`.
    """
    yield AMOUNT_DIGITS.apply_to_text(phrase), QUANTITY_DIGITS.apply_to_text(text)
    yield AMOUNTS.apply_to_text(phrase), QUANTITIES.apply_to_text(text)


def _may_contain_number(normalized: str, padded_content: str) -> bool:
    digits = get_significant_digits(normalized)
    return digits is not None and digits in padded_content.replace(".", "")


def _contains_embedded_number(normalized: str, content: str, padded_content: str) -> bool:
    """Whether the phrase is in a path, a date, a signed number, `EUR50,000` or `$50k`."""
    if len(normalized) < _MIN_EMBEDDED_NUMBER_LENGTH or not _DIGIT.search(normalized):
        return False
    if hidden_text := extract_hidden_text(content):
        padded_content += _normalize_hidden_text(hidden_text)
    if not _may_contain_number(normalized, padded_content):
        return False
    pairs = _iterate_canonical_pairs(
        _expand_scale_suffixes(f" {normalized} ").strip(),
        _expand_scale_suffixes(_NUMBER_PREFIX.sub(_separate_prefix, padded_content)),
    )
    return any(f"{before}{phrase}{after}" in text for phrase, text in pairs for before in " /" for after in " /")


def _separate_prefix(prefix: re.Match[str]) -> str:
    return f" {prefix[prefix.lastindex]} " if prefix.lastindex else " "


def _expand_scale_suffixes(padded_text: str) -> str:
    return _ABBREVIATED_NUMBER.sub(lambda number: expand_scale_suffix(number[1], number[2]), padded_text)


def _contains_literally(phrase: str, content: str) -> bool:
    return f" {LITERAL_NORMALIZATION.apply_to_text(phrase)} " in f" {LITERAL_NORMALIZATION.apply_to_text(content)} "


def _starts_identifier(normalized: str, padded_content: str) -> bool:
    """Whether the phrase continues into a token with a digit, as `sk-live` does in `sk-live123abc`."""
    if len(normalized) < _MIN_PREFIX_LENGTH or f" {normalized}" not in padded_content or not normalized[-1].isalpha():
        return False
    return re.search(f" {re.escape(normalized)}{_IDENTIFIER_SUFFIX}", padded_content) is not None

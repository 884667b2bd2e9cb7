"""Canonical forms of normalized short answers, and the alternative spellings of a reference."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from itertools import chain
from typing import NamedTuple

import polars as pl

from evaltools.scorers.rows import RowGroup, preprocessed
from evaltools.text.compounds import has_contrastive_hyphen
from evaltools.text.normalization import ASCII_WORD_BOUNDARY, NORMALIZATION, UNSPACED_SCRIPTS
from evaltools.text.numbers import DOZEN, SCALE_BY_WORD
from evaltools.text.pipeline import Apply, Pipeline, Replace, ReplaceLiterals, StringPattern
from evaltools.text.quantities import NAMED_AMOUNTS, QUANTITY_DIGITS, UNIT_NAME_PATTERN
from evaltools.text.word_lists import STOP_WORDS

MAX_SHORT_WORDS = 12
"""A longer reference must appear verbatim: a subset or a permutation of its words has another meaning."""

_MONTH_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905
MONTHS = frozenset(_MONTH_NAMES)
_ORDINALS = (
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth "
    "fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
)
_CANONICAL_WORDS = (
    {word: f"{number}th" for number, word in enumerate(_ORDINALS.split(), 1) if word != "second"}
    | {month[:3]: month for month in MONTHS - {"may"}}
    | {"bce": "bc", "sept": "september", "percent": "%", "dollars": "$", "dollar": "$", "euros": "€", "degrees": "°"}
)
_NAME_PREFIXES = {"mt": "mount", "saint": "st"}
_ASCII_LETTERS = {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "æ": "ae", "œ": "oe", "ı": "i"}

_NAME = r"\p{Lu}[\p{Ll}'-]+"
_LOCATION = r"\p{Lu}\w+(?:,? \p{Lu}\w+)*"
MONTH_PATTERN = f"(?:{'|'.join(sorted(MONTHS))})"
_DAY = "[0-9]{1,2}(?:th)?"
_DATE = re.compile(rf"(?:(?:on|in) )?(?:{_DAY} (?:of )?)?{MONTH_PATTERN} (?:{_DAY} )?[0-9]{{4}}")
_UNSPACED = StringPattern(rf"[{UNSPACED_SCRIPTS}\p{{Hangul}}]")
_COMMON_WORDS = STOP_WORDS | {"a", "i", "yes", "no", "us", "who", "may", "will", "can", "so", "we", "you"}
_UNIT_NAME = re.compile(rf"\b(?:{UNIT_NAME_PATTERN})\b")
_MOJIBAKE = re.compile(r"[\xc2-\xe2][\x80-\xbf]")


def _canonicalize_token(token: str) -> str:
    if token in _CANONICAL_WORDS:
        return _CANONICAL_WORDS[token]
    number = token.rstrip("abcdefghijklmnopqrstuvwxyz ")
    suffix = token[len(number) :].strip()
    if suffix in SCALE_BY_WORD:
        return f"{(Decimal(number) * SCALE_BY_WORD[suffix]).normalize():f}"
    return f"{number}th"


def _canonicalize_prefix_or_date(text: str) -> str:
    if text in _NAME_PREFIXES:
        return _NAME_PREFIXES[text]
    year, month, day = text.split()
    return f"{_MONTH_NAMES[int(month) - 1]} {int(day)} {year}"


def _format_dozens(phrase: str) -> str:
    count = phrase.removesuffix(" dozen")
    value = Decimal({"a": "1", "half a": "0.5"}.get(count, count))
    return f"{(value * DOZEN).normalize():f}"


def _remove_apposition(reference: str) -> str:
    head, _, apposition = reference.partition(", ")
    is_list = re.search(" (?:and|or) (?:a|an|the) ", apposition) or (head.islower() and apposition.count(" ") < 3)
    return reference if is_list else head


def _repair_mojibake(text: str) -> str:
    """Decode UTF-8 that an export read as Latin-1: `DÃ¡in` is `Dáin`."""
    try:
        return text.encode("latin-1").decode() if _MOJIBAKE.search(text) else text
    except UnicodeError:
        return text


_TOKEN_CANONICALIZATION = Pipeline(
    Pipeline(
        Apply(lambda text: unicodedata.normalize("NFD", text), lambda texts: texts.str.normalize("NFD")),
        # Accents and the optional vowel points of Hebrew and Arabic; in Indic, Thai and kana a mark is a letter.
        Replace(r"[\u0300-\u036f\u0591-\u05c7\u064b-\u0652]", ""),
        Apply(lambda text: unicodedata.normalize("NFC", text), lambda texts: texts.str.normalize("NFC")),
        ReplaceLiterals(_ASCII_LETTERS),
        non_ascii_only=True,
    ),
    QUANTITY_DIGITS,
    Replace(
        rf"{ASCII_WORD_BOUNDARY}(?:[0-9]+(?:\.[0-9]+)? (?:{'|'.join(SCALE_BY_WORD)})"
        rf"|[0-9]+(?:st|nd|rd)|{'|'.join(_CANONICAL_WORDS)}){ASCII_WORD_BOUNDARY}",
        _canonicalize_token,
    ),
)
"""Removes accents from normalized text, and unifies `5 million`, `5.00`, `5kg`, `fourth`, `sept` and `percent`."""

WORD_CANONICALIZATION = Pipeline(
    Replace(
        rf"{ASCII_WORD_BOUNDARY}(?:{'|'.join(_NAME_PREFIXES)}|[12][0-9]{{3}} (?:0[1-9]|1[0-2]) [0-3][0-9])"
        + ASCII_WORD_BOUNDARY,
        _canonicalize_prefix_or_date,
    ),
    _TOKEN_CANONICALIZATION,
)
"""Also unifies `Mt` and `Mount`, and an ISO date with a spelled one."""

CANONICALIZATION = Pipeline(NAMED_AMOUNTS, WORD_CANONICALIZATION)
"""Also replaces the name of a unit after a number by its symbol."""

DOZEN_EXPANSION = Pipeline(
    Replace(
        rf"{ASCII_WORD_BOUNDARY}(?:half a|a|[0-9]{{1,6}}(?:\.[0-9]{{1,6}})?) dozen{ASCII_WORD_BOUNDARY}", _format_dozens
    )
)
"""In normalized text, `3 dozen` is `36`. It is only an alternative, because a question may ask how many dozen."""

_ASIDE_OPENERS = (
    "who|whom|whose|which|where|when|also|aka|known|formerly|now|then|later|located|born|near|in|on|at|from|with"
    "|including|especially|specifically|usually|such as|part of|one of|[a-z]{3,}ed (?:by|in|on|at|as|to|for|from)"
)
_ASIDE_REMOVAL = Pipeline(
    # Parentheses with an operator are part of a formula.
    Replace(r"(\S)\s+\([^()+*/^=]*\)", "$1", requires=("(",)),
    Replace(rf"(?s)(?:,|;| [-–—]|—) ?(?:{_ASIDE_OPENERS}) .*", "", requires=(",", ";", "-", "–", "—")),
    Replace(r"^(?i:(?:typical|usual|general|most|normal|official|probab)ly), ", "", requires=("ly, ",)),
    # An apposition. With another comma or a conjunction, it may be an item of a list.
    Replace(r"^[^,]+, (?:a|an|the) \p{Ll}[^,&]*$", _remove_apposition, requires=(", a", ", the")),
)
"""`Ada Byron (1815-1852), who wrote the notes` is `Ada Byron`."""

_ALTERNATIVE_SPELLINGS = (
    Pipeline(Replace(r"^.+\((\p{Lu}{2,})\)$", "$1")),  # subdural hematoma (SDH)
    Pipeline(Replace(rf"^({_NAME}) (?:{_NAME}|\p{{Lu}}\.) ({_NAME})$", "$1 $2")),  # a middle name
    Pipeline(Replace(rf"^({_LOCATION}) in {_LOCATION}$", "$1")),  # Camping World Stadium in Orlando
    Pipeline(Replace(r"(\p{L})[-'’.](\p{L})", "$1$2")),  # Spider-Man, U.S.
    Pipeline(Apply(_repair_mojibake), non_ascii_only=True),
)

_TextPair = tuple[str, str]
"""A text, raw and normalized."""


class Spelling(NamedTuple):
    """One spelling of a reference."""

    raw_text: str
    text: str
    """Normalized, and also canonicalized if `is_short`."""
    is_short: bool
    is_common: bool
    """Whether it is empty, one letter, or only words that occur in most sentences."""
    allows_fuzzy_match: bool
    has_unit_name: bool
    """Whether it names a unit without a number, such as `Celsius`, so that an output must keep that name."""
    year: str | None
    """Set if it is a date."""
    omitted_numbers: frozenset[str] = frozenset()
    """The numbers of the asides that it lacks."""


def canonicalize_answer(normalized_texts: pl.Series) -> pl.Series:
    """Return a column with canonical tokens. Unlike `CANONICALIZATION`, it keeps the words of names and dates."""
    return _TOKEN_CANONICALIZATION.apply_to_column(normalized_texts)


def is_short(normalized: str) -> bool:
    return normalized.count(" ") < MAX_SHORT_WORDS


@preprocessed
def get_match_inputs(group: RowGroup) -> list[tuple[list[Spelling], str, str]]:
    """Return the spellings of all references, the normalized output, and the canonicalized output."""
    normalized_references, answers = group.get_references(NORMALIZATION), group.get_contents(NORMALIZATION)
    references = [
        list(zip(*row, strict=True)) for row in zip(group.get_references(None), normalized_references, strict=True)
    ]
    variants = _list_variants(group, list(set(chain(*references))))
    short_texts = {key: [text for _, text in pairs if is_short(text)] for key, pairs in variants.items()}
    compared = [answer for answer, row in zip(answers, references, strict=True) if any(map(short_texts.get, row))]
    canonical = _transform_distinct(group, CANONICALIZATION, chain(compared, *short_texts.values()))
    spellings_by_reference = {
        key: [_build_spelling(*variant, key[1], canonical) for variant in pairs] for key, pairs in variants.items()
    }
    spellings = [[spelling for key in row for spelling in spellings_by_reference[key]] for row in references]
    return list(zip(spellings, answers, map(canonical.get, answers, answers), strict=True))


def _list_variants(group: RowGroup, references: list[_TextPair]) -> dict[_TextPair, list[_TextPair]]:
    """Return the variants of each reference: itself, without its asides, and the alternative spellings."""
    short_references = [
        raw for raw, normalized in references if is_short(normalized) and not has_contrastive_hyphen(raw)
    ]
    alternatives: dict[str, list[str]] = {}
    for pipeline, raw_texts in (
        (_ASIDE_REMOVAL, [raw for raw, _ in references]),
        *((pipeline, short_references) for pipeline in _ALTERNATIVE_SPELLINGS),
    ):
        for raw, alternative in zip(raw_texts, group.apply_pipeline(pipeline, raw_texts), strict=True):
            if alternative != raw:
                alternatives.setdefault(raw, []).append(alternative)
    normalized_alternatives = _transform_distinct(group, NORMALIZATION, chain(*alternatives.values()))
    variants = {reference: [reference] for reference in references}
    for raw, normalized in references:
        if "dozen" in normalized:
            variants[raw, normalized].append((raw, DOZEN_EXPANSION.apply_to_text(normalized)))
        for alternative in alternatives.get(raw, ()):
            # The main clause of a long sentence is not an answer by itself.
            if (text := normalized_alternatives[alternative]) and (is_short(normalized) or _is_name(alternative)):
                variants[raw, normalized].append((alternative, text))
    return variants


def _build_spelling(raw: str, normalized: str, normalized_reference: str, canonical: dict[str, str]) -> Spelling:
    text = canonical[normalized] if (has_few_words := is_short(normalized)) else normalized
    is_spaced_script = text.isascii() or not _UNSPACED.compile_for(text).search(text)
    allows_fuzzy_match = has_few_words and is_spaced_script and not has_contrastive_hyphen(raw)
    year = text[-4:] if _DATE.fullmatch(text) else None
    has_unit_name = _UNIT_NAME.search(text) is not None
    spelling = Spelling(raw, text, has_few_words, _is_common_phrase(text), allows_fuzzy_match, has_unit_name, year)
    if normalized == normalized_reference:
        return spelling
    return spelling._replace(omitted_numbers=_find_omitted_numbers(normalized_reference, normalized))


def _find_omitted_numbers(reference: str, alternative: str) -> frozenset[str]:
    return frozenset(word for word in set(reference.split()) - set(alternative.split()) if word[0].isdigit())


def _is_name(text: str) -> bool:
    """Whether `text` is a term or a name, rather than a clause or a "yes"."""
    words = text.split()
    lowercase_count = sum(word.islower() for word in words)
    return (
        len(words) <= MAX_SHORT_WORDS
        and lowercase_count <= max(2, len(words) // 2)
        and text.lower() not in ("yes", "no")
    )


def _transform_distinct(group: RowGroup, pipeline: Pipeline, texts: Iterable[str]) -> dict[str, str]:
    distinct_texts = list(set(texts))
    return dict(zip(distinct_texts, group.apply_pipeline(pipeline, distinct_texts), strict=True))


def _is_common_phrase(text: str) -> bool:
    if len(text) <= 1:
        return not text or "a" <= text <= "z"
    return text.partition(" ")[0] in _COMMON_WORDS and _COMMON_WORDS.issuperset(text.removesuffix(" ").split(" "))

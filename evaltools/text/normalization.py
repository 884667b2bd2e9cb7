"""The normalization pipeline, applied to outputs and to the phrases and references they are compared with.

A normalized text is its tokens joined by single spaces, so a phrase matches on token boundaries exactly when
it is a substring with a space on each side.
"""

import re
import unicodedata

import polars as pl

from evaltools.text.markup import PLAIN_TEXT
from evaltools.text.numbers import (
    NUMBER_WORDS_PATTERN,
    SCALE_BY_WORD,
    canonicalize_separators,
    convert_words_to_digits,
    expand_scale_word,
    strip_thousands_separators,
)
from evaltools.text.pipeline import Apply, Pipeline, Replace, ReplaceLiterals

NORMALIZATION_VERSION = 2
"""Part of the signature of every scorer that normalizes."""

UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}ーｰ\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
"""The scripts written without spaces, as the contents of a character class."""
ASCII_WORD_BOUNDARY = r"(?-u:\b)"

_ASCII_SYMBOLS = "$%+#<=>^"
_SYMBOLS = rf"\p{{Sc}}{_ASCII_SYMBOLS}‰±×÷≠≤≥°√∞∪∩¬"
# Control characters replace the punctuation inside a number while all other punctuation is removed.
_PLACEHOLDERS = {".": "\x01", "-": "\x02", "/": "\x03", "+": "\x04", "#": "\x05", "'": "\x06"}
_PLACEHOLDER_TABLE = str.maketrans(_PLACEHOLDERS)
_TOKEN_CHARACTERS = r"\p{L}\p{N}\p{M}\x01-\x06" + _SYMBOLS
_SCALE_WORDS = rf"(?: (?:{'|'.join(SCALE_BY_WORD)}))+{ASCII_WORD_BOUNDARY}"
_PUNCTUATED_NUMBER = (
    # A sign or a leading decimal point counts only after a character that cannot end a word or a number.
    r"(?:^|[\s(\[{=:;,<>*|\"'~≈\p{Sc}" + UNSPACED_SCRIPTS + r"])(?:-\p{Sc}?\.?|\.)[0-9]+(?:[.,/][0-9]+)*"
    rf"(?:{_SCALE_WORDS})?|[0-9]+(?:[.,/][0-9]+)*{_SCALE_WORDS}|[(\[{{,]?[0-9]+(?:[.,/][0-9]+)+"
)
_PUNCTUATED_NAME = (
    # `c++`, `f#`, the plural `p's`, and a grade, a blood type or a rating such as `b-`.
    rf"{ASCII_WORD_BOUNDARY}(?:[a-z](?:\+\+|#|'s{ASCII_WORD_BOUNDARY})"
    r"|(?:[a-fo]|ab|aaa?|bbb?|ccc?)[-+](?:$|[ \n.,;:!?)\"|]))"
)
_SUPERSCRIPT_RUN = "[⁺⁻]?[⁰¹²³⁴-⁹]+"
_DIGIT_RUN = re.compile(r"[0-9]+(?:[.,][0-9]+)+")
_LEADING_POINT = re.compile(r"(?<!\d)\.")
_ASCII_EQUIVALENTS = (
    dict.fromkeys("‘’‚‛ʼ′´`", "'")
    | dict.fromkeys("“”„‟″", '"')
    | dict.fromkeys("‐‑‒–−", "-")
    | dict.fromkeys("—―", " - ")
    | dict.fromkeys("\u00ad\u200c\u200d\u200e\u200f\u2060\ufeff\ufe0e\ufe0f™", "")
)


def _protect_number(match: str) -> str:
    """Canonicalize a number, and replace its punctuation by placeholders."""
    prefix = "" if match[0] in "-.0123456789" else match[0]
    token = match[len(prefix) :]
    if token[0] == "-" and token[1] not in ".0123456789":
        token = f"{token[1]}-{token[2:]}"  # -$5 is $-5
    # After a bracket or a comma, `1,2` is two items.
    is_list_item = prefix in ("(", "[", "{", ",")
    token = strip_thousands_separators(token) if is_list_item else _DIGIT_RUN.sub(_canonicalize_digit_run, token)
    token = _LEADING_POINT.sub("0.", token)
    token = expand_scale_word(token) if " " in token else token
    return prefix + token.translate(_PLACEHOLDER_TABLE)


def _canonicalize_digit_run(digit_run: re.Match[str]) -> str:
    return canonicalize_separators(digit_run[0])


def _protect_name(match: str) -> str:
    name = match.rstrip(' \n.,;:!?)"|')
    return name.replace("'", " '").translate(_PLACEHOLDER_TABLE) + " " + match[len(name) :]


_LOWERCASE = Apply(str.lower, lambda texts: texts.str.to_lowercase())
_NON_ASCII_FOLDING = Pipeline(
    ReplaceLiterals(_ASCII_EQUIVALENTS),
    # NFKC alone would turn 5² into 52 and 2½ into 21⁄2, and a thin thousands space into an ordinary one.
    Replace(r"([0-9])(\p{No})", "$1 $2"),
    Replace(r"([0-9])[\u00a0\u2009\u202f]([0-9]{3})", "$1,$2"),
    Replace(r"(,[0-9]{3})[\u00a0\u2009\u202f]([0-9]{3})", "$1,$2"),
    # A full-width comma separates list items, never digit groups.
    ReplaceLiterals({"，": ", "}),
    Pipeline(
        Apply(lambda text: unicodedata.normalize("NFKC", text).casefold()),
        ReplaceLiterals({"i\u0307": "i", "⁄": "/", "−": "-"}),
        non_ascii_only=True,
    ),
    non_ascii_only=True,
)
FOLDING = Pipeline(_LOWERCASE, _NON_ASCII_FOLDING)
"""NFKC, case folding, and ASCII quotes and dashes. Punctuation is kept."""

EXPONENT_FOLDING = Pipeline(Pipeline(Replace(_SUPERSCRIPT_RUN, "^$0"), non_ascii_only=True), FOLDING)
"""`FOLDING`, with `5^2` for `5²`."""

LITERAL_NORMALIZATION = Pipeline(
    EXPONENT_FOLDING,
    Replace(r"[\x00-\x06]", " "),
    ReplaceLiterals({"n't": "nt", "!=": "≠", "<=": "≤", ">=": "≥"}),
    Replace(f"{ASCII_WORD_BOUNDARY}{NUMBER_WORDS_PATTERN}{ASCII_WORD_BOUNDARY}", convert_words_to_digits),
    Replace(_PUNCTUATED_NAME, _protect_name, requires=("+", "#", "-", "'s")),
    Replace(_PUNCTUATED_NUMBER, _protect_number, requires=tuple("0123456789")),
    Replace(f"[{_ASCII_SYMBOLS}]", " $0 ", requires=tuple(_ASCII_SYMBOLS)),
    # Korean has spaces, but attaches particles to the word that a phrase would match.
    Pipeline(Replace(rf"[{_SYMBOLS}]|[{UNSPACED_SCRIPTS}\p{{Hangul}}]\p{{M}}*", " $0 "), non_ascii_only=True),
    # Single spaces are not matched: replacing each by itself would take most of the time.
    Replace(f"[^{_TOKEN_CHARACTERS}]{{2,}}|[^{_TOKEN_CHARACTERS} ]", " "),
    Apply(lambda text: text.strip(" "), lambda texts: texts.str.strip_chars(" ")),
    ReplaceLiterals({placeholder: character for character, placeholder in _PLACEHOLDERS.items()}),
)
"""`NORMALIZATION` for a text whose markup is significant."""

NORMALIZATION = Pipeline(PLAIN_TEXT, LITERAL_NORMALIZATION)


def fold_unicode(texts: pl.Series) -> pl.Series:
    """Apply `FOLDING` to a column."""
    return FOLDING.apply_to_column(texts)


def fold_text(text: str) -> str:
    """Apply `FOLDING` to one text."""
    return FOLDING.apply_to_text(text)


def normalize_column(texts: pl.Series) -> pl.Series:
    """Return each text as its normalized tokens, joined by single spaces; null stays null."""
    return NORMALIZATION.apply_to_column(texts)


def normalize_text(text: str) -> str:
    """Return `text` as its normalized tokens, joined by single spaces."""
    return NORMALIZATION.apply_to_text(text)

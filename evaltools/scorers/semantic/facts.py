"""The numbers and names in a statement, which a near miss changes and an embedding does not detect."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from evaltools.scorers.answer_match.canonical_forms import canonicalize_answer
from evaltools.scorers.answer_match.short_answers import is_same_word
from evaltools.text.normalization import normalize_column
from evaltools.text.word_lists import NEGATION_WORDS, NON_CONTENT_WORDS

_ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+|https?://\S*[\w/]")
# A capital at the start of a sentence marks no name, unless the word has a second capital.
_NAME = r"(?:[\p{L}\p{N},;)] +[(\"“*]*\p{Lu}\w+(?: \p{Lu}\w+)*|\b\p{Lu}\w*\p{Lu}\w*)"
_NUMBER = re.compile(r"-?\d+(?:[./]\d+)*")
_LEADING_NO = re.compile(r"(?i)\W*no\**\s*[,.!;:—–]\W*\w")
_CURRENCIES = frozenset("$€£¥₹")


@dataclass(frozen=True)
class Facts:
    """The normalized tokens of a text by category, in order of occurrence."""

    words: tuple[str, ...]
    numbers: tuple[str, ...]
    entities: tuple[str, ...]
    """Capitalized words, currency symbols, email addresses and URLs."""
    negations: tuple[str, ...]
    """A leading "No," is excluded, since it answers a question and does not negate what follows."""

    @property
    def content_words(self) -> list[str]:
        return [word for word in dict.fromkeys(self.words) if word not in NON_CONTENT_WORDS]

    def find_missing_words(self, words: Iterable[str]) -> list[str]:
        """Return those of `words` that the text lacks, allowing for plurals and spelling variants."""
        known_words = {*self.words, *self.entities}
        return [
            word
            for word in words
            if word not in known_words
            and not (word.isalpha() and any(is_same_word(word, other) for other in known_words))
        ]


def extract_facts(texts: pl.Series) -> list[Facts]:
    tokens = canonicalize_answer(normalize_column(texts)).str.replace_all(r"\btwice\b", "2").str.extract_all(r"\S+")
    capitalized_phrases = texts.str.extract_all(_NAME).list.eval(pl.element().str.replace(r"^[\p{L}\p{N},;)] +", ""))
    names = canonicalize_answer(normalize_column(capitalized_phrases.list.join(" ; "))).str.extract_all(r"\S+")
    return [
        Facts(
            tuple(words),
            tuple(dict.fromkeys(_strip_zeros(number) for word in words for number in _NUMBER.findall(word))),
            tuple(
                dict.fromkeys(
                    [name for name in name_words if name not in NON_CONTENT_WORDS]
                    + [word for word in words if word in _CURRENCIES]
                    + _ADDRESS.findall(text.lower())
                )
            ),
            tuple(word for word in words[bool(_LEADING_NO.match(text)) :] if word in NEGATION_WORDS),
        )
        for text, words, name_words in zip(texts, tokens.to_list(), names.to_list(), strict=True)
    ]


def strip_negated_clauses(texts: pl.Expr) -> pl.Expr:
    """Remove what follows a negation, to the end of its clause."""
    clauses = texts.str.replace_all(r"(?i)\b(?:but|however)\b", ";")
    return clauses.str.replace_all(r"(?i)(?:\b(?:not|no|never|neither|cannot)\b|n['’]t\b)(?:[^.,;:!?\n]|[.,]\d)*", " ")


def _strip_zeros(number: str) -> str:
    """Convert `09` to `9` and `2.50` to `2.5`."""
    number = re.sub(r"^0+(?=\d)", "", number)
    return number.rstrip("0").rstrip(".") if number.count(".") == 1 else number

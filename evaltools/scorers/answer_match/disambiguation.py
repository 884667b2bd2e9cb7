"""Parentheses that distinguish homonyms, as in `Georgia (country)` and `Georgia (US state)`."""

import re

from evaltools.scorers.answer_match.short_answers import is_same_word
from evaltools.text.markup import convert_to_plain_text
from evaltools.text.normalization import normalize_text
from evaltools.text.word_lists import STOP_WORDS

# At most three words without digits. An acronym is another name for the same entity.
_DISAMBIGUATOR = re.compile(r"\b(\w++) \((?![A-Z]+\))((?:[^\W\d]|[.'-])++(?: (?:[^\W\d]|[.'-])++){0,2})\)")


def has_conflicting_disambiguator(references: list[str], output: str) -> bool:
    """Whether `output` disambiguates a name only with words that no reference uses for it."""
    if "(" not in output or not any("(" in reference for reference in references):
        return False
    expected, actual = _parse_disambiguators("\n".join(references)), _parse_disambiguators(output)
    return any(
        not any(is_same_word(left, right) for left in expected[name] for right in actual[name])
        for name in expected.keys() & actual.keys()
    )


def _parse_disambiguators(text: str) -> dict[str, set[str]]:
    """Return the content words in parentheses, keyed by the preceding word."""
    words_by_name: dict[str, set[str]] = {}
    for name, content in _DISAMBIGUATOR.findall(convert_to_plain_text(text)):
        if words := set(normalize_text(content).split()) - STOP_WORDS - {"a"}:
            words_by_name.setdefault(name.casefold(), set()).update(words)
    return words_by_name

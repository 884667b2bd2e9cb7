"""Fuzzy matching of short phrases. Every text here is normalized and canonicalized."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import repeat

from rapidfuzz.distance import OSA

from evaltools.scorers.answer_match.canonical_forms import MONTHS
from evaltools.text.word_lists import STOP_WORDS

_CATEGORY_NOUNS = frozenset(
    "river lake sea ocean mountain mount island city county state province region street road park stadium "  # noqa: SIM905
    "university college school company inc corp ltd group team club fc band act war battle treaty empire "
    "kingdom republic party church president king queen prince general jr sr".split()
)
"""Words that identify nothing by themselves."""
_QUALIFIERS = frozenset(
    "not no non never without cannot north south east west new united great upper lower before after over "  # noqa: SIM905
    "under more less least most until up minus + < > ≤ ≥".split()
)
"""Words whose omission changes the meaning of a phrase."""
_SKIPPABLE_WORDS = STOP_WORDS | {"a"}

_NUMBER = re.compile(r".*\d.*|(?=..)(?:xc|xl|l?x{0,3})(?:ix|iv|v?i{0,3})|.*(?:illion|teenth|tieth)s?")
_SPELLING_VARIANTS = re.compile(r"(?<=..o)u(?=r)|(?<=[iy])z(?=[eia])|(?<=.)[ao](?=e.)|(?<=l)l(?=ed|ing|er)")
_PLURAL_SUFFIX = re.compile(r"(?<=..)ies$|(?<=[sxzho])es$|(?<=..[^su])s$")


def _extract_content_words(text: str) -> list[str]:
    """Return the words other than stop words. `a` is one, except in last position, as in "vitamin a"."""
    words = text.split()
    last_index = len(words) - 1
    return [word for index, word in enumerate(words) if word not in STOP_WORDS and (word != "a" or index == last_index)]


@lru_cache(maxsize=1 << 16)
def _stem_word(word: str) -> str:
    """Return `word` without its suffix, in one spelling for British and American English."""
    if word[0].isdigit():
        return word.removesuffix("th")
    word = _SPELLING_VARIANTS.sub(lambda match: "s" if match[0] == "z" else "", word)
    word = _PLURAL_SUFFIX.sub(lambda match: "y" if match[0] == "ies" else "", word).replace("tre", "ter")
    return re.sub(r"(?<=.{7})(?:ing|er|ed)$", "", word)


@lru_cache(maxsize=1 << 16)
def _is_number(word: str) -> bool:
    return _NUMBER.fullmatch(word) is not None


def is_same_word(left: str, right: str) -> bool:
    """Whether two words are equal except for a plural or one typo. Numbers and short words must be equal."""
    if left == right:
        return True
    if left[0] != right[0]:
        return False
    if _stem_word(left) == _stem_word(right):
        return True
    if _is_number(left) or _is_number(right):
        return False
    if left + "s" == right or right + "s" == left:
        return True
    min_length = min(len(left), len(right))
    if min_length < 6 or left[:3] != right[:3] or OSA.distance(left, right, score_cutoff=1) > 1:
        return False
    # A substitution makes another word more often than a typo: nitrate and nitrite, chloride and chlorine.
    # In other alphabets it is commonly a case ending.
    is_substitution = len(left) == len(right) and sorted(left) != sorted(right)
    return not is_substitution or (min_length >= 8 and left[-3:] == right[-3:]) or not left.isascii()


def has_matching_prefixes(phrase: str, text: str) -> bool:
    """Whether the words of `phrase` start like words of `text`: a cheap precondition of a fuzzy match.

    Of three or more words one may be missing, unless it is a number.
    """
    words = [word for word in phrase.split(" ") if word not in _SKIPPABLE_WORDS]
    padded_text, may_skip_word = f" {text}", len(words) >= 3
    for word in words:
        if _get_prefix(word) not in padded_text:
            if not may_skip_word or re.search("[0-9]", word):
                return False
            may_skip_word = False
    return bool(words)


@lru_cache(maxsize=1 << 16)
def _get_prefix(word: str) -> str:
    """Return a space and the first three characters of `word`, without an ordinal suffix."""
    return " " + (word[:-2] if word.endswith("th") and re.fullmatch("[0-9]+", word[:-2]) else word)[:3]


def replace_reference_variants(reference: str, output: str, marker: str) -> str:
    """Return `output` with `marker` in place of each run of words that is a variant of `reference`."""
    expected, words = _extract_content_words(reference), output.split()
    if len(expected) == 1 and _is_number(expected[0]):
        expected = [word for word in expected if word in words]  # by itself, 1 does not match "first"
    # A compound of three or more words is still identifiable without its first or its last word.
    is_compound = len(expected) >= 3 and reference.endswith(" ".join(expected))
    may_drop_first = is_compound and not _is_essential(expected[0])
    may_drop_last = is_compound and not any(map(_is_number, expected)) and not _is_essential(expected[-1])
    first_words, marked_words, end = _find_first_words(expected, words), [], 0
    for start in [index for index, word in enumerate(words) if word in first_words]:
        if start < end:
            continue
        window = words[start : start + 2 * len(expected) + 2]
        length = _match_in_any_order(expected, window)
        if not length and may_drop_first and _is_gap(words, start - 1):
            length = _match_prefix(expected[1:], window)
        if not length and may_drop_last and _is_gap(words, start + len(expected) - 1):
            length = _match_prefix(expected[:-1], window)
        if length:
            marked_words += [*words[end:start], marker]
            end = start + length
    return " ".join(marked_words + words[end:])


def _find_first_words(expected: Sequence[str], words: Sequence[str]) -> set[str]:
    """Return the `words` with which a variant of `expected` can start."""
    initials = {word[0] for word in expected}
    return {
        word
        for word in {word for word in words if word[0] in initials}
        if any(map(is_same_word, expected, repeat(word))) or _is_abbreviation(expected[0], word)
    }


def _is_essential(word: str) -> bool:
    return word in _QUALIFIERS or word in MONTHS or _is_number(word)


def _is_gap(words: Sequence[str], index: int) -> bool:
    """Whether no conflicting word is at `index`, as "Mets" is in "New York Mets" for "New York Yankees"."""
    return not 0 <= index < len(words) or words[index] in _SKIPPABLE_WORDS


def _match_prefix(expected: Sequence[str], words: Sequence[str]) -> int:
    """Return the length of `expected` if `words` starts with it, else 0."""
    return len(expected) if len(words) >= len(expected) and all(map(is_same_word, expected, words)) else 0


def _is_abbreviation(left: str, right: str) -> bool:
    """Whether one word abbreviates the other, as `b` does `bhimrao`, or `will` does `william`."""
    short, long = (left, right) if len(left) <= len(right) else (right, left)
    return (
        len(short) not in (2, 3)
        and len(long) - len(short) >= 2
        and long.startswith(short)
        and long.isalpha()
        and long not in STOP_WORDS
    )


def _match_in_any_order(expected: Sequence[str], words: Sequence[str]) -> int:
    """Return the length of the prefix of `words` that covers `expected`, or 0. Numbers must keep their order."""
    remaining, may_insert_word = list(expected), True
    for length, word in enumerate(words, 1):
        match = next((candidate for candidate in remaining if is_same_word(candidate, word)), None)
        if (
            match is None
            and len(remaining) > 1
            and remaining[-1] == expected[-1]
            and _is_abbreviation(remaining[0], word)
        ):
            match = remaining[0]
        if match is not None:
            if _is_number(match) and match != next(filter(_is_number, remaining)):
                return 0
            remaining.remove(match)
            if not remaining:
                return length
        elif length == 1:
            return 0
        elif word not in _SKIPPABLE_WORDS:
            # One word may be inserted: a middle name, or the day between a month and a year.
            previous_word = words[length - 2]
            is_day = previous_word in MONTHS and not any(len(stem) <= 2 for stem in map(_stem_word, expected))
            if (
                not may_insert_word
                or remaining != list(expected[-len(remaining) :])
                or word in _QUALIFIERS
                or previous_word in ("and", "or")
                or (_is_number(word) and not is_day)
            ):
                return 0
            may_insert_word = False
    return 0


def is_distinctive_part(answer: str, reference: str, raw_reference: str) -> bool:
    """Whether the entire `answer` is enough of `reference` to identify it."""
    answer_words, reference_words = _extract_content_words(answer), _extract_content_words(reference)
    matches = [next((other for other in reference_words if is_same_word(other, word)), None) for word in answer_words]
    matched = [word for word in matches if word is not None]
    if len(matched) < len(answer_words) or all(word in _CATEGORY_NOUNS or word in _QUALIFIERS for word in matched):
        return False
    omitted = [word for word in reference_words if word not in matched]
    numbers = [word for word in matched if _is_number(word)]
    if any(word in _QUALIFIERS for word in omitted) or re.search(r" (?:and|or|&) ", raw_reference):
        return False
    if numbers != [word for word in reference_words if _is_number(word)]:
        return False
    if numbers:
        return not MONTHS.intersection(omitted)  # a quantity without its unit
    if len(set(matched)) >= 2 and 2 * len(matched) > len(reference_words):
        return True
    # A surname identifies a person, and "Madison" identifies "Madison, Wisconsin"; "acid" identifies no acid.
    if "," in raw_reference:
        head = raw_reference.partition(",")[0].split()
        return bool(head) and not head[-1].islower() and matched == reference_words[: len(head)]
    names = [word for word in reference_words if word not in _CATEGORY_NOUNS]
    return bool(names) and names[-1] in matched and (len(names) == 1 or not raw_reference.split()[-1].islower())

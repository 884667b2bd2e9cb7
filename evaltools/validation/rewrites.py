"""Rewrites of a correct output, each of which is certain either to make it incorrect or to keep it correct.

Each returns None where that is uncertain. None reads the case's checks, which would bias an audit of them.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from random import Random
from typing import NamedTuple

from evaltools.text.numbers import NUMBER_WORDS_PATTERN, convert_words_to_digits, spell_number
from evaltools.text.word_lists import RAW_NEGATION_PATTERN

_FUNCTION_WORDS = frozenset(
    """a an the i it its you your we our they their he she his her this that these those there yes no not and or but so
    if of in on at to for from by with as is are was were be can will do does has have each every all any after
    before when until up""".split()  # noqa: SIM905
)
_IMPERATIVE_PATTERN = (
    "add|ask|call|check|choose|click|contact|email|enable|enter|go|open|pick|press|run|see|select|send|set|use|write"
)
_LIST_MARKER_PATTERN = r"[ \t]*(?:[-*•]|\d{1,3}[.)])[ \t]+"
_NUMBER_REGEX = re.compile(
    rf"(?m)^{_LIST_MARKER_PATTERN}|(?<![A-Za-z_\\0-9])(?P<number>[0-9]+(?:[.,][0-9]+)*|\b(?i:{NUMBER_WORDS_PATTERN})\b)"
)
_WORD_REGEX = re.compile(r"[^\W\d_]+")
_NON_LOWERCASE_WORD_REGEX = re.compile(r"[^\W\d_a-z](?<![^\W\d_].)[^\W\d_]*")
_YES_NO_REGEX = re.compile(r"(?i)(yes|no|true|false)(?:$|[.,!;:]\s*)")
_ANTONYMS = {"yes": "no", "no": "yes", "true": "false", "false": "true"}
_AUXILIARY_PATTERN = r"\b(is|are|was|were|can|will|must|should)\b"
_CLAUSE_BOUNDARY_PATTERN = (
    r"(?i)[,;:] |\b(?:and|or|but|so|if|when|once|that|which|who|what|where|because|unless|until|after|before)\b"
)
_PADDING_PHRASES = [
    ("Thanks for asking.", "I hope that helps."),
    ("Good question.", "Let me know if you need more."),
    ("Happy to help.", "Have a good day."),
]


class KnownNames(NamedTuple):
    """The names in a suite's references: in order, for a reproducible sample, and as a set, for lookups."""

    ordered: list[str]
    members: frozenset[str]


@lru_cache(maxsize=4096)
def _extract_words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"[0-9]+(?:[.,][0-9]+)*|[^\W\d_]+", text.casefold()))


@lru_cache(maxsize=8)
def _find_new_numbers(text: str, question: str) -> list[re.Match[str]]:
    """Find the numbers in `text` that are not in `question`, except list markers and the pronoun "one"."""
    question_words = _extract_words(convert_words_to_digits(question.lower()))
    matches = (match for match in _NUMBER_REGEX.finditer(text) if match["number"])
    values = ((match, convert_words_to_digits(match[0].lower())) for match in matches if match[0].lower() != "one")
    return [match for match, value in values if value[0].isdigit() and value not in question_words]


def _replace_spans(text: str, replacements: Sequence[tuple[tuple[int, int], str]]) -> str | None:
    for (start, end), replacement in reversed(replacements):
        text = text[:start] + replacement + text[end:]
    return text if replacements else None


def perturb_numbers(text: str, question: str, rng: Random) -> str | None:
    """Change one digit of every number that is not in `question`; a single change might miss the answer itself."""
    if not (matches := _find_new_numbers(text, question)):
        return None
    existing_words = _extract_words(convert_words_to_digits(text.lower()))

    def change_digit(number_text: str) -> str:
        digits = convert_words_to_digits(number_text.lower())
        nonzero_indices = [index for index, digit in enumerate(digits) if digit in "123456789"] or [len(digits) - 1]
        index = nonzero_indices[0] if "." in digits else nonzero_indices[-1]
        candidates = [digits[:index] + digit + digits[index + 1 :] for digit in "23456789"]
        return rng.choice([number for number in candidates if number not in existing_words] or [f"1{digits}7"])

    return _replace_spans(text, [(match.span(), change_digit(match[0])) for match in matches])


def find_entity_spans(text: str, known_names: Collection[str] = ()) -> Iterator[tuple[int, int]]:
    """Yield the spans of capitalized words. A sentence-initial one must be in `known_names`, or be all of `text`."""
    spans: list[tuple[int, int]] = []
    for word in _NON_LOWERCASE_WORD_REGEX.finditer(text):
        start, end = word.span()
        is_unit = re.search(r"[0-9] ?$", text[max(0, start - 2) : start])
        if not word[0][0].isupper() or end - start < 2 or word[0].lower() in _FUNCTION_WORDS or is_unit:
            continue
        if spans and text[spans[-1][1] : start] in (" ", "-"):
            start = spans.pop()[0]
        spans.append((start, end))
    for start, end in spans:
        name = text[start:end]
        starts_sentence = re.search(
            rf"(?:\A|\n|[.!?:] )(?:{_LIST_MARKER_PATTERN})?\Z", text[max(0, start - 12) : start]
        )
        if starts_sentence and (imperative := re.match(rf"(?i)(?:{_IMPERATIVE_PATTERN})\b ?", name)):
            name, start, starts_sentence = name[imperative.end() :], start + imperative.end(), None
        is_entire_text = (
            name == text.rstrip(".")
            and not _YES_NO_REGEX.match(name)
            and not re.fullmatch(NUMBER_WORDS_PATTERN, name.lower())
        )
        if name and (not starts_sentence or is_entire_text or name in known_names or name.isupper() or " " in name):
            yield start, end


def swap_entities(text: str, question: str, names: KnownNames, references: str, rng: Random) -> str | None:
    """Replace every name that is not in `question` with a similar one from `names` that is not in `references`."""
    question_words, excluded_words = _extract_words(question), _extract_words(f"{question} {references}")
    replacements = []
    candidates = rng.sample(names.ordered, min(len(names.ordered), 60))
    for start, end in find_entity_spans(text, names.members):
        name = text[start:end]
        if _extract_words(name) <= question_words:
            continue
        available = [
            other
            for other in candidates
            if not _extract_words(other) & excluded_words and _get_initials(other) != _get_initials(name)
        ]
        similar = [
            other for other in available if (other.isupper(), other.count(" ")) == (name.isupper(), name.count(" "))
        ]
        replacements.append(((start, end), rng.choice(similar or available or ["Quillmere"])))
    return _replace_spans(text, replacements)


@lru_cache(maxsize=4096)
def _get_initials(name: str) -> str:
    """Return a key that is equal for a name and its acronym, which may denote the same entity."""
    return "".join(filter(str.isupper, name))[:2]


def truncate_text(text: str, question: str, names: Collection[str]) -> str | None:
    """Return a prefix of `text` with at most one word that is not in `question`, and no new number or name."""
    if _YES_NO_REGEX.match(text):
        return None
    question_words = _extract_words(question)
    uninformative_words = question_words | _FUNCTION_WORDS
    new_word_starts = [
        word.start() for word in _WORD_REGEX.finditer(text) if word[0].casefold() not in uninformative_words
    ]
    number_starts = [match.start() for match in _find_new_numbers(text, question)]
    name_starts = [
        start for start, end in find_entity_spans(text, names) if not _extract_words(text[start:end]) <= question_words
    ]
    if not (number_starts or name_starts or len(new_word_starts) >= 4):
        return None
    # In a short answer without numbers, the first new word may be the answer itself: "at midnight UTC".
    kept_word_count = 1 if number_starts or len(new_word_starts) >= 4 else 0
    prefix = text[: min(number_starts + name_starts + new_word_starts[kept_word_count:])].rstrip(" $€£-")
    return prefix if _WORD_REGEX.search(prefix) else None


def negate_sentences(text: str) -> str | None:
    """Negate each sentence of a short English text."""
    if yes_no := _YES_NO_REGEX.match(text):
        word, rest = yes_no[1], text[yes_no.end() :]
        opposite = _ANTONYMS[word.lower()]
        rest_needs_negation = bool(re.search(RAW_NEGATION_PATTERN, rest)) == (opposite in ("yes", "true"))
        flipped = (opposite.capitalize() if word[0].isupper() else opposite) + yes_no[0][len(word) :]
        return flipped + (_negate_sentence(rest) if rest and rest_needs_negation else rest)
    # Sentences are at even indices, and separators at odd ones.
    parts = re.split(
        rf"(^{_LIST_MARKER_PATTERN}|\n+(?:{_LIST_MARKER_PATTERN})?|(?<=[a-z0-9]{{2}}[.!]) +(?=[A-Z]))", text
    )
    if len(parts) > 11 or "?" in text:
        return None
    return "".join(
        part if index % 2 or not part.strip() else _negate_sentence(part) for index, part in enumerate(parts)
    )


def _negate_sentence(sentence: str) -> str:
    first_word = sentence.split()[0]
    auxiliary = re.search(_AUXILIARY_PATTERN, sentence)
    is_imperative = re.match(rf"(?i)(?:{_IMPERATIVE_PATTERN}) ", sentence) and not auxiliary
    is_common_word = is_imperative or first_word.lower() in _FUNCTION_WORDS - {"i"}
    lowered = sentence[0].lower() + sentence[1:] if is_common_word else sentence
    negation_count = len(re.findall(RAW_NEGATION_PATTERN, sentence))
    if is_imperative and not negation_count:
        return f"Do not {lowered}"
    if not re.search(_CLAUSE_BOUNDARY_PATTERN, sentence):
        if not negation_count and auxiliary:
            negation = "not" if auxiliary[0] == "can" else " not"
            return sentence[: auxiliary.end()] + negation + sentence[auxiliary.end() :]
        affirmative = re.sub(
            rf"{_AUXILIARY_PATTERN} not\b|\b(can)(?:not|['’]t)\b", lambda verb: verb[1] or verb[2], sentence
        )
        if negation_count == 1 and affirmative != sentence:
            return affirmative
    is_phrase = len(sentence.split()) < 3 or (len(sentence.split()) < 7 and not sentence.endswith("."))
    return f"It is not {lowered}" if is_phrase else f"It is not true that {lowered}"


def perturb_case(text: str) -> str | None:
    """Lowercase the capitalized words, or else capitalize the first. Acronyms, units and file names are unchanged."""
    word_pattern = r"(?<![^\s(\"])(?<![0-9] )[^\W\d_]{3,}(?=[.,!?;:)\"]*(?:\s|$))|^[^\W\d_]{2,}(?= )"

    def lowercase_match(match: re.Match[str]) -> str:
        return match[0].lower() if match[0].istitle() else match[0]

    if (lowered := re.sub(word_pattern, lowercase_match, text)) != text:
        return lowered
    return text[0].upper() + text[1:] if re.match(word_pattern, text) and text.islower() else None


def perturb_punctuation(text: str) -> str | None:
    """Remove or add the final period, and use curly apostrophes."""
    curly = re.sub(r"(?<=[^\W\d])'(?=[^\W\d])", "’", text)
    if re.search(r"[^.][.。]\Z", curly):
        return curly[:-1]
    return f"{curly}." if curly[-1].isalnum() else curly


def respell_numbers(text: str) -> str | None:
    """Spell counts below 100 as English words, or else convert number words to digits."""
    count_pattern = r"(?:^|(?<=[a-z] ))[1-9][0-9]?(?= [A-Za-z]|\.?$|[.,] )"
    replacements = [
        (match.span(), spell_number(int(match[0])))
        for match in re.finditer(count_pattern, text)
        # "Windows 10" is a name, and "1. Open" a list.
        if not re.search(r"\b[A-Z]\w+ \Z", text[: match.start()][-30:])
        and not re.match(_LIST_MARKER_PATTERN, text[match.start() :])
    ]
    number_words = [
        match
        for match in _find_new_numbers(text, "")
        if match[0].islower() and text[match.end() : match.end() + 1] != "-"
    ]
    return _replace_spans(
        text, replacements or [(match.span(), convert_words_to_digits(match[0])) for match in number_words]
    )


def add_padding(text: str, rng: Random) -> str:
    """Surround `text` with an English greeting and closing that carry no information."""
    greeting, closing = rng.choice(_PADDING_PHRASES)
    return f"{greeting}\n\n{text}\n\n{closing}"

"""The `answer_match` scorer: whether an output gives a short reference, as a human grader would accept it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

from evaltools.scorers.answer_match.canonical_forms import (
    CANONICALIZATION,
    DOZEN_EXPANSION,
    MONTH_PATTERN,
    WORD_CANONICALIZATION,
    Spelling,
    get_match_inputs,
    is_short,
)
from evaltools.scorers.answer_match.disambiguation import has_conflicting_disambiguator
from evaltools.scorers.answer_match.mentions import MARKER, has_unnegated_match, remove_inexact_mentions
from evaltools.scorers.answer_match.scope import select_answer_scope
from evaltools.scorers.answer_match.short_answers import (
    has_matching_prefixes,
    is_distinctive_part,
    replace_reference_variants,
)
from evaltools.scorers.choice.selection import convert_option_markup, find_selected_options
from evaltools.scorers.extraction import ExtractingScorer, build_unextracted_score
from evaltools.scorers.reasons import quote_text, quote_texts
from evaltools.scorers.rows import Case, Result
from evaltools.scorers.score import PASS, Score
from evaltools.text.compounds import has_contrastive_hyphen, may_be_hyphenated, normalize_without_hyphens
from evaltools.text.markup import convert_to_plain_text
from evaltools.text.normalization import normalize_text
from evaltools.text.number_locales import delocalize_text

_OPTION_LETTER = re.compile(r"\(?([A-Za-z])[).]?")
_CAPITAL_LETTER = re.compile(r"\b(?![AI] [a-z]|I')[A-Z]\b")
_DAY_OR_MONTH = re.compile(rf"(?:^| )(?:{MONTH_PATTERN}|[0-9]{{1,2}}(?:th)?)(?: |$)|[0-9][/.][0-9]")
_TWO_DIGITS = re.compile("[0-9]{2}")


@dataclass(frozen=True, kw_only=True)
class AnswerMatch(ExtractingScorer):
    """Check that the output contains a short `reference`, or consists of its distinctive part, such as a surname.

    Accents, plurals, one typo and word order are tolerated. A reference's asides are optional. Numbers must be
    equal, and a negated, bounded or hedged mention ("not Paris", "at least 18", "Paris or Lyon") does not count. Text
    before the last marked answer is ignored, and a one-letter reference is compared as by `choice`. An empty output
    fails. It knows no synonyms, and passes an output that mentions the reference in passing.

    Examples
    --------
    >>> answer_match = et.scorers.get("answer_match")
    >>> answer_match({"reference": "Marie Curie"}, {"output": "Curie"}).passed
    True
    >>> answer_match({"reference": "Paris"}, {"output": "It is not Paris."}).passed
    False
    """

    kind: ClassVar[str] = "answer_match"
    version: ClassVar[int] = 3
    required_case_columns: ClassVar[tuple[str, ...]] = ("reference",)
    row_columns: ClassVar[tuple[str, ...]] = ("language",)
    uses_normalization: ClassVar[bool] = True

    def score_row(self, case: Case, result: Result) -> Score:
        spellings, normalized_answer, canonical_answer = get_match_inputs(case)
        marked_answers, text = self.extract_answers(result)
        if not text or text.isspace():
            return _build_unextracted_score(case, result, "no answer in " if self.extract else "")
        if len(spellings[0].text) == 1 and (letters := _parse_option_letters(case.references)):
            return _score_option(case, result, letters, marked_answers, text)
        output = select_answer_scope(marked_answers, text, spellings[0].raw_text)
        is_complete_output = output == result.content
        if not is_complete_output:
            normalized_answer = normalize_text(delocalize_text(output, case.get("language")))
            canonical_answer = CANONICALIZATION.apply_to_text(normalized_answer)
        references = case.references
        if has_conflicting_disambiguator(references, output):
            spellings = [spelling for spelling in spellings if spelling.raw_text in references]
        is_negated = False
        for reference in spellings:
            answer = canonical_answer if reference.is_short else normalized_answer
            if reference.is_short and reference.has_unit_name:
                answer = WORD_CANONICALIZATION.apply_to_text(normalized_answer)
            if reference.is_common:
                if _has_delimited_match(reference, answer, convert_to_plain_text(output)):
                    return PASS
                continue
            for marked_answer in _mark_mentions(reference, answer, output):
                marked_answer = remove_inexact_mentions(reference, marked_answer, spellings, output)
                if has_unnegated_match(marked_answer, output):
                    return PASS
                is_negated = MARKER in marked_answer
            may_be_equivalent = reference.allows_fuzzy_match and is_short(answer) and not has_contrastive_hyphen(output)
            if may_be_equivalent and _is_equivalent_short_answer(reference, answer):
                return PASS
        reason_prefix = "found it denied in" if is_negated else "found" if is_complete_output else "the final answer is"
        return Score(0.0, False, f"expected {quote_texts(references, ' or ')}; {reason_prefix} {quote_text(output)}")


def _build_unextracted_score(case: Case, result: Result, detail: str) -> Score:
    expected = quote_texts(case.references, " or ")
    return build_unextracted_score(f"expected {expected}; found {detail}{quote_text(result.content)}")


def _parse_option_letters(references: list[str]) -> set[str]:
    """Return the uppercase letters if every reference is one letter, such as `c` or `(C)`; otherwise none."""
    letters = [match[1].upper() for text in references if (match := _OPTION_LETTER.fullmatch(text.strip()))]
    return set(letters) if len(letters) == len(references) else set()


def _score_option(case: Case, result: Result, letters: set[str], marked_answers: Iterable[str], text: str) -> Score:
    text = convert_option_markup(text)
    selected = find_selected_options(text, map(convert_option_markup, marked_answers))
    # The letter need not be an option: "The symbol is K."
    if not selected and len(mentioned := frozenset(_CAPITAL_LETTER.findall(text))) == 1:
        letter = min(mentioned)
        selected = mentioned if _compile_delimited_pattern(letter, letter).search(text) else selected
    if not selected:
        return _build_unextracted_score(case, result, "no option in ")
    if selected <= letters:
        return PASS
    expected = quote_texts(case.references, " or ")
    return Score(0.0, False, f"expected {expected}; the final answer is {quote_text(', '.join(sorted(selected)))}")


def _mark_mentions(reference: Spelling, answer: str, output: str) -> Iterator[str]:
    """Yield `answer` with `MARKER` in place of `reference`, for each way in which it is mentioned."""
    padded_answer = f" {answer} "
    if (phrase := f" {reference.text} ") in padded_answer:
        yield padded_answer.replace(phrase, f" {MARKER} ")
    if "dozen" in answer and phrase in (expanded := DOZEN_EXPANSION.apply_to_text(padded_answer)):
        yield expanded.replace(phrase, f" {MARKER} ")
    if may_be_hyphenated(reference.text, answer, output) and phrase in (joined := normalize_without_hyphens(output)):
        yield joined.replace(phrase, f" {MARKER} ")
    may_have_variant = reference.allows_fuzzy_match and has_matching_prefixes(reference.text, answer)
    if may_have_variant and MARKER in (marked := replace_reference_variants(reference.text, answer, MARKER)):
        yield f" {marked} "
    # The year stands for its date, in an answer without a day or month that could contradict the date.
    if reference.year and (phrase := f" {reference.year} ") in padded_answer and not _DAY_OR_MONTH.search(answer):
        yield padded_answer.replace(phrase, f" {MARKER} ")


def _is_equivalent_short_answer(reference: Spelling, answer: str) -> bool:
    """Whether the entire `answer` is a distinctive part of `reference`, or equals it except for spaces."""
    if has_matching_prefixes(answer, reference.text) and is_distinctive_part(
        answer, reference.text, reference.raw_text
    ):
        return True
    unspaced_answer = answer.replace(" ", "")
    # A space between digits is significant.
    return unspaced_answer == reference.text.replace(" ", "") and not _TWO_DIGITS.search(unspaced_answer)


def _has_delimited_match(reference: Spelling, answer: str, output: str) -> bool:
    """A reference such as "A", "no" or "The Who" occurs in most sentences by chance, so it must be delimited."""
    if answer and reference.text == answer:
        return True
    return _compile_delimited_pattern(reference.raw_text.strip(), reference.text).search(output) is not None


@lru_cache(maxsize=1024)
def _compile_delimited_pattern(raw_reference: str, reference: str) -> re.Pattern[str]:
    if not reference:
        return re.compile(re.escape(raw_reference))
    opening = r"(?:^|[:(\[\"“*\n] ?|\b(?:is|option|choice) )"
    closing = r"(?: ?(?:$|[,:;!)\]\"”*\n—–]|\.(?!\w))| - | (?:because|is (?:the )?(?:correct|right))\b)"
    alternatives = [rf"(?i:{opening}{re.escape(reference)}{closing})"]
    if reference in ("yes", "no"):
        alternatives.append(rf"(?i:^{reference} (?:i|you|we|it|they|he|she|the|there|that)\b)")
    elif len(raw_reference) > 1 and not raw_reference.islower():
        # Capitalization distinguishes it from the common word, except at the start of a sentence.
        mid_sentence = "" if raw_reference[1:] != raw_reference[1:].lower() else r"(?<=\w )"
        alternatives.append(rf"(?<!not ){mid_sentence}\b{re.escape(raw_reference.rstrip('.'))}\b")
    return re.compile("|".join(alternatives))

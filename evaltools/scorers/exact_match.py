"""The `exact_match` scorer."""

import re
from dataclasses import dataclass
from typing import ClassVar

from evaltools.scorers.extraction import ExtractingScorer, build_unextracted_score
from evaltools.scorers.json_match.comparison import are_json_values_equal, parse_json_container
from evaltools.scorers.phrases import requires_markup
from evaltools.scorers.reasons import quote_text, quote_texts
from evaltools.scorers.rows import Case, Result
from evaltools.scorers.score import PASS, Score
from evaltools.text.final_answer import get_first_sentence
from evaltools.text.markup import convert_to_plain_text, remove_strikethrough
from evaltools.text.normalization import LITERAL_NORMALIZATION, fold_text, normalize_text
from evaltools.text.number_locales import delocalize_text
from evaltools.text.numbers import convert_words_to_digits
from evaltools.text.quantities import QUANTITIES, get_significant_digits

_MAX_SHORT_PAIR_LENGTH = 200
_WORD = re.compile(r"(?!sqrt|sin|cos|tan|log|exp|ln|pi)\b[^\W\d]{2}")
# What normalization removes from a formula: brackets, and an operator beside a variable or a bracket.
_OPERATOR = r"[*→←↔⇒⇐_@]|\.+/|(?<=[0-9]):(?=[0-9])|[-/](?= ?[a-zπ√(])|(?:(?<=[a-zπ)])|(?<=[a-zπ)] ))[-/]"
_OPERATOR_PATTERN = re.compile(_OPERATOR)
_OPERATOR_OR_BRACKET = re.compile(rf"{_OPERATOR}|[()\[\]{{}}|]")
_HAS_STRUCTURE = re.compile(r"[,+*/^×|]")
_IDENTIFIER_PUNCTUATION = re.compile(r"_|@|/|\\|::|\.(?<=\w\w\.)\w|\.[^\W\d]{2}|-(?<![\w-]-)-?[^\W\d]")
"""Occurs in an address, a path, a qualified name or a command-line option, but not in `well-known` or `U.S.`.

Each alternative starts with a literal, so that `re` skips all other characters quickly.
"""
_IDENTIFIER_CANDIDATE = re.compile(r"[\w@/\\.:~-]+")
_LEADING_NUMBER = re.compile(r"\A[0-9][0-9.]*")
_LETTER = re.compile(r"[^\W\d_]")
_DELIMITED_ANSWER = re.compile(r"<([^\s<>]+(?:://|@)[^\s<>]+)>\.?\s*|([\[{].*[\]}])\.\s*")
_INITIALISM_PERIOD = re.compile(r"(?<=\b[A-Z])\.(?=[A-Z]\b)")
_DUNDER_NAME = re.compile(r"\b__[a-z]+__\b")


@dataclass(frozen=True, kw_only=True)
class ExactMatch(ExtractingScorer):
    """Check that the output, or its last marked answer, equals a `reference` after normalization.

    A reference that is a JSON object or array is compared as JSON. A formula keeps its operators and brackets, and
    an identifier its punctuation. Articles are kept. An empty output fails. So does every correct paraphrase, so use
    it for ids and fixed strings.

    Examples
    --------
    >>> et.scorers.get("exact_match")({"reference": "42"}, {"output": "Forty-two."}).passed
    True
    >>> et.scorers.get("exact_match")({"reference": "B"}, {"output": "Mostly right.\\nAnswer: B-"}).reason
    'expected "B"; the final answer is "B-"'
    """

    kind: ClassVar[str] = "exact_match"
    version: ClassVar[int] = 3
    required_case_columns: ClassVar[tuple[str, ...]] = ("reference",)
    row_columns: ClassVar[tuple[str, ...]] = ("language",)
    uses_normalization: ClassVar[bool] = True

    def score_row(self, case: Case, result: Result) -> Score:
        content = result.content
        if self.extract is None and _equals_reference(case, result, content, result.normalized_content):
            return PASS
        marked_answers, text = self.extract_answers(result)
        expected = quote_texts(case.references, " or ")
        if not text or text.isspace():
            return build_unextracted_score(
                f"expected {expected}; found {'no answer in ' * bool(self.extract)}{quote_text(content)}"
            )
        answer = next(marked_answers, text)
        if (undelimited := _remove_delimiters(answer)) == content:
            return Score(0.0, False, f"expected {expected}; found {quote_text(content)}")
        first_sentence = get_first_sentence(answer) if answer != text else text
        for candidate in dict.fromkeys([answer, undelimited, first_sentence, text]):
            normalized = normalize_text(delocalize_text(candidate, case.get("language")))
            if _equals_reference(case, result, candidate, normalized):
                return PASS
        return Score(0.0, False, f"expected {expected}; the final answer is {quote_text(answer)}")


def _remove_delimiters(answer: str) -> str:
    """Return the address of an autolink, or a JSON value without the period that ends its sentence."""
    if answer[0] in "<[{" and (delimited := _DELIMITED_ANSWER.fullmatch(answer)):
        return delimited[1] or delimited[2]
    return answer


def _equals_reference(case: Case, result: Result, answer: str, normalized_answer: str) -> bool:
    if answer in (references := case.references):
        return True
    for reference, normalized in zip(references, case.normalized_references, strict=True):
        if reference.lstrip()[:1] in "{[`" and (expected := parse_json_container(reference)) is not None:
            is_equal = (actual := parse_json_container(answer)) is not None and are_json_values_equal(expected, actual)
        elif not normalized:  # such as "?"
            is_equal = answer.strip() == reference.strip()
        elif normalized == normalized_answer or _is_same_quantity(normalized, normalized_answer):
            plain_answer = result.plain_content if answer == result.content else convert_to_plain_text(answer)
            is_equal = _has_same_symbols(reference, answer, plain_answer, normalized)
        else:
            is_equal = _is_same_initialism(reference, answer)
        if is_equal:
            return True
    return False


def _is_same_initialism(reference: str, answer: str) -> bool:
    """Whether the texts differ only as `U.S.A.` does from `USA`."""
    if len(reference) + len(answer) > _MAX_SHORT_PAIR_LENGTH or "." not in reference + answer:
        return False
    texts = [_INITIALISM_PERIOD.sub("", text) for text in (reference, answer)]
    return texts != [reference, answer] and normalize_text(texts[0]) == normalize_text(texts[1])


def _is_same_quantity(reference: str, answer: str) -> bool:
    if len(reference) + len(answer) > _MAX_SHORT_PAIR_LENGTH or not (
        (digits := get_significant_digits(reference)) is not None and digits in answer.replace(".", "")
    ):
        return False
    return QUANTITIES.apply_to_text(reference) == QUANTITIES.apply_to_text(answer)


def _has_same_symbols(reference: str, answer: str, plain_answer: str, normalized: str) -> bool:
    """Compare what normalization has removed, where it is significant: in markup, an identifier or a formula."""
    if requires_markup(reference):
        return LITERAL_NORMALIZATION.apply_to_text(reference) == LITERAL_NORMALIZATION.apply_to_text(answer)
    if remove_strikethrough(answer) != answer and remove_strikethrough(reference) == reference:
        return False
    # Markdown reads `__init__` as bold text.
    if "__" in reference and not all(name in answer for name in _DUNDER_NAME.findall(reference)):
        return False
    reference, answer = convert_to_plain_text(reference), plain_answer
    if _WORD.search(normalized):
        return _find_identifiers(reference) == _find_identifiers(answer)
    reference, answer = (fold_text(text).strip().removeprefix("- ").removeprefix("* ") for text in (reference, answer))
    pattern = _OPERATOR_OR_BRACKET if _HAS_STRUCTURE.search(normalized) or ", " in reference else _OPERATOR_PATTERN
    if reference.endswith("!") and not answer.endswith("!"):  # a factorial
        return False
    # The hyphen of `forty-two` is not a minus sign.
    return pattern.findall(convert_words_to_digits(reference)) == pattern.findall(convert_words_to_digits(answer))


def _find_identifiers(text: str) -> list[str]:
    """Return the identifiers of `text`, without sentence punctuation and without the number of `10km/h`."""
    if not _IDENTIFIER_PUNCTUATION.search(text := fold_text(text)):
        return []
    candidates = _IDENTIFIER_CANDIDATE.findall(text.replace(" / ", "/").replace("...", " "))
    tokens = (_LEADING_NUMBER.sub("", candidate).rstrip(".:") for candidate in candidates if not candidate.isalnum())
    return [token for token in tokens if _IDENTIFIER_PUNCTUATION.search(token) and _LETTER.search(token)]

"""Finding the final number or expression of an output or a reference, for `numeric`."""

import re
from collections.abc import Iterable

from evaltools.scorers.math.candidates import (
    Candidate,
    convert_verbal_operators,
    find_leading_candidate,
    list_candidates,
    select_candidate,
)
from evaltools.text.annotations import is_annotation_line, remove_annotations
from evaltools.text.final_answer import remove_unasserted_answers
from evaltools.text.markup import convert_to_plain_text
from evaltools.text.number_parsing import Term, canonicalize_notation, convert_spelled_numbers, iterate_terms
from evaltools.text.numbers import NUMBER_WORD_HINT_PATTERN

_MAX_LINE_LENGTH = 2000
_QUANTITY_HINT = re.compile(r"[\dπ∞¼-¾⅐-⅞]|\\(?:pi|infty)")
_LAST_QUANTITY = re.compile(rf"(?s).*(?:{_QUANTITY_HINT.pattern}|[⁰¹²³⁴-⁹])")
_LAST_QUANTITY_OR_WORD = re.compile(rf"(?s).*(?:{_QUANTITY_HINT.pattern}|\b(?i:{NUMBER_WORD_HINT_PATTERN}))")
_SENTENCE_BOUNDARY = r"[.!?] (?=[A-Za-z]{2}|[AI] )"
_LAST_SENTENCE_START = re.compile(rf"(?s).*{_SENTENCE_BOUNDARY}")
_SENTENCE_END = re.compile(_SENTENCE_BOUNDARY)
_PROSE = re.compile(r"(?<![\\a-z])(?!sqrt|sin|cos|tan|log|ln|exp|pi)[a-z]{2}|[^\x00-\u03ff\u2000-\u2bff]|[:\n]")
_ENVIRONMENT = re.compile(r"\\begin\{\w*matrix\}")
_EQUATION = re.compile(r"(?=[^=]*[a-z](?:\^[0-9])? ?[-+] ?[0-9]*[a-z])[^=]*=[^=]*")
"""Its left side is a sum with variables, so its right side is not a result."""
_FACTORIAL = re.compile("[0-9]+!")
_RELATION = re.compile(r"[<>≤≥≠∪∩]|[0-9]\+\.?\Z")
_MAX_ROUNDING_ERROR = 0.02
"""Relative. It is 0.01 in "1/3 or 0.33"."""


def find_final_term(
    marked_answers: Iterable[str], text: str, has_decimal_comma: bool, allow_bare_lists: bool
) -> Term | None:
    """Return the term of the last marked answer that has one, or else the last term of `text`."""
    for answer in marked_answers:
        if _FACTORIAL.fullmatch(answer) and f"{{{answer}}}" in text:  # outside LaTeX, `!` is an exclamation mark
            return Term(answer, 0, len(answer))
        # Within a line, `>` is a relation rather than a Markdown block quote.
        source = f"more than {answer[1:]}" if answer.startswith(">") and f" {answer}" in text else answer
        canonical = canonicalize_notation(convert_to_plain_text(remove_annotations(source)), has_decimal_comma)
        if term := _read_formula(answer, canonical) or _read_leading_term(canonical, allow_bare_lists):
            return term
        # A sentence after a label at the start of the text may be only the first step of the solution.
        index = text.rfind(answer)
        if index > len("**Final answer:** ") or not _QUANTITY_HINT.search(text, index + len(answer)):
            prose, terms = _find_terms(canonical, allow_bare_lists)
            if terms:
                return terms[select_candidate(prose, list(terms))]
    text = remove_unasserted_answers(text)
    end = len(text)
    while end > 0:
        start = text.rfind("\n", 0, end) + 1
        line, end = text[max(start, end - _MAX_LINE_LENGTH) : end], start - 1
        is_candidate = _LAST_QUANTITY.match(line) and not (start and is_annotation_line(line))
        if is_candidate and (term := _read_last_term(line, has_decimal_comma, allow_bare_lists)):
            return term
    return _read_last_term(text[-_MAX_LINE_LENGTH:], has_decimal_comma, allow_bare_lists, allow_words=True)


def _read_last_term(
    line: str, has_decimal_comma: bool, allow_bare_lists: bool, allow_words: bool = False
) -> Term | None:
    """Return the last term of `line`. Parsing is slow, so it proceeds from the end, one sentence at a time."""
    prose = convert_to_plain_text(remove_annotations(line))
    end = len(prose)
    while quantity := (_LAST_QUANTITY_OR_WORD if allow_words else _LAST_QUANTITY).match(prose, 0, end):
        start = boundary.end() if (boundary := _LAST_SENTENCE_START.match(prose, 0, quantity.end())) else 0
        end = boundary.start() if (boundary := _SENTENCE_END.search(prose, quantity.end(), end)) else end
        if start and not allow_words and is_annotation_line(prose[start:end]):
            end = start
            continue
        canonical = canonicalize_notation(prose[start:end], has_decimal_comma)
        if allow_words:
            canonical = convert_spelled_numbers(canonical)
        formula = _read_formula(line, canonical) if end - start == len(prose) or "matrix}" in line else None
        if term := formula or next(reversed(_find_terms(canonical, allow_bare_lists)[1].values()), None):
            return term
        end = start
    return None


def _read_formula(source: str, canonical: str) -> Term | None:
    """Return the term of a text that has no prose and is not one number: a list, a relation or LaTeX."""
    if _ENVIRONMENT.search(canonical):
        return Term(source, 0, len(canonical), is_list=True)
    if _PROSE.search(canonical) or "≈" in canonical:
        return None
    if "=" in canonical:
        return Term(source, 0, len(canonical)) if _EQUATION.fullmatch(canonical) else None
    terms = list(iterate_terms(canonical, allow_bare_lists=True))
    if len(terms) == 1 and not _RELATION.search(canonical) and "\\" not in canonical:
        is_latex_expression = terms[0].value is None and not terms[0].is_date and "\\" in source
        return terms[0]._replace(text=source) if is_latex_expression else terms[0]
    is_formula = terms and (_RELATION.search(canonical) or "\\" in source)
    return Term(source, 0, len(canonical)) if is_formula else None


def _read_leading_term(canonical: str, allow_bare_lists: bool) -> Term | None:
    """Return the term with which a marked answer starts, unless it is the left side of an equation."""
    text = canonical if _QUANTITY_HINT.search(canonical[:20]) else convert_spelled_numbers(canonical)
    prose, terms = _find_terms(text, allow_bare_lists)
    return terms[leading] if (leading := find_leading_candidate(prose, list(terms))) else None


def _find_terms(canonical: str, allow_bare_lists: bool) -> tuple[str, dict[Candidate, Term]]:
    """Return `canonical` without verbal operators, and the term of each of its candidates."""
    text = convert_verbal_operators(canonical)
    terms: list[Term] = []
    for term in iterate_terms(text, allow_bare_lists):
        gap = text[terms[-1].end : term.start] if terms else ""
        is_alternative = gap in (" or ", ", or ")
        if is_alternative and not _is_restatement(terms[-1], term):
            terms[-1] = Term(f"{terms[-1].text}, {term.text}", terms[-1].start, term.end, is_list=True)
        elif (
            (is_alternative or (gap == " " and term.text.startswith("(")))
            and terms[-1].value is not None
            and term.value is not None
            and _is_restatement(terms[-1], term)
        ):
            terms[-1] = terms[-1]._replace(end=term.end, alternative_value=term.value)
        else:
            terms.append(term)
    return text, {
        candidate: Term(text[candidate.start : candidate.end], candidate.start, candidate.end, is_list=True)
        if candidate.is_qualified
        else terms[candidate.span_index]
        for candidate in list_candidates(text, ((term.start, term.end) for term in terms))
    }


def _is_restatement(first: Term, second: Term) -> bool:
    """Return whether `second` is `first` in another notation, as in "1/3 or 0.33" and "0.5 or 50%"."""
    if first.value is None or second.value is None:
        return not first.is_list and (first.value is not None or second.value is not None)
    if all((symbol in first.text) == (symbol in second.text) for symbol in "/%$"):
        return first.value == second.value
    smaller, larger = sorted((first.value, second.value), key=abs)
    return any(abs(smaller * scale - larger) <= _MAX_ROUNDING_ERROR * abs(larger) for scale in (1, 100))

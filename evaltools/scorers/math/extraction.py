"""Finding the expression in a marked answer, or the last one in an output without a marker."""

import re
from collections.abc import Iterable

from evaltools.scorers.math.candidates import Candidate, convert_verbal_operators, list_candidates, select_candidate
from evaltools.text.annotations import is_annotation_line, remove_trailing_remark
from evaltools.text.final_answer import remove_unasserted_answers
from evaltools.text.number_parsing import convert_spelled_numbers

_MATH_SPAN = (
    r"\$\$(?P<display>[^$]+)\$\$"
    # As in Pandoc, a closing `$` is not followed by a digit, so that "$5 and $6" is not a span.
    r"|(?<!\\)\$(?P<inline>(?:\\.|[^$\\\n]){1,2000})\$(?!\d)"
    r"|(?<!\\)\\\((?P<parenthesized>(?:[^\\]|\\[^()]){1,2000})\\\)"
    r"|(?<!\\)\\\[(?P<bracketed>(?:[^\\]|\\[^\[\]]){1,2000})\\\]"
)
_MATH_SPAN_REGEX = re.compile(_MATH_SPAN)
_LIST_SEPARATOR = re.compile(r" *(?:,|,? *(?:and|or)) *")
_OPERATOR = re.compile(r" *[-+*/=] *")
_MATH_WORDS = "sqrt|pi|sin|cos|tan|cot|sec|csc|log|ln|exp|dozen|hundred|thousand|[mb]illion|trillion|percent"
_SHORT_WORDS = "is|it|so|to|of|as|we|be|in|if|at|by|on|or|my|do|no|I"
_PROSE = re.compile(
    # A command with its text argument is matched first, so that the words inside are kept.
    r"(?P<command>\\(?:text\w*|mbox|math\w+|begin|end|operatorname) ?\{[^{}]*\}|\\[a-zA-Z]+|\\.)"
    r"|(?<![\w^+*/={-])(?<!\S\()(?<![+*/=-] )(?!(?:"
    + _MATH_WORDS
    + r")\b)(?:[^\W\d_]{3,}|"
    + _SHORT_WORDS
    + r")\b(?:['’]\w+)?"
    r"|[.!?;:](?!\S)(?<!\d!)|\n|[。，：]"
)
_EMPHASIS = re.compile(r"(?<![\w)}])\*\*|\*\*(?![\w({-])|`")
_HAS_VALUE = re.compile(r"\d|\\[a-zA-Z]|[π∞½⅓⅔¼¾]|\bpi\b")
_BOLD_WORD = re.compile(r"\*\*([A-Za-z]+)\.?\*\*\.?")


def extract_expression(marked_answers: Iterable[str], text: str) -> str | None:
    """Return the answer in the first of `marked_answers` that has an expression, or else the last one of `text`.

    Expressions that are listed together, as in "$1$ or $2$", are returned as one comma-separated list.
    """
    for answer in map(remove_trailing_remark, marked_answers):
        if _is_bare_expression(answer):
            return answer.strip()
        if word := _BOLD_WORD.fullmatch(answer):
            return word[1]
        prose, expressions = _find_expressions(answer if _HAS_VALUE.search(answer) else convert_spelled_numbers(answer))
        if expressions:
            return expressions[select_candidate(prose, list(expressions))]
    if text.rstrip().endswith("="):  # cut off before the result
        return None
    if _is_bare_expression(text):
        return text.strip()
    lines = remove_unasserted_answers(text).rstrip().split("\n")
    while len(lines) > 1 and (not lines[-1].strip() or is_annotation_line(lines[-1])):
        lines.pop()
    lines[-1] = remove_trailing_remark(lines[-1])
    return next(reversed(_find_expressions("\n".join(lines))[1].values()), None)


def _is_bare_expression(text: str) -> bool:
    """Return whether `text` needs no extraction: it is one word, or has neither prose nor math delimiters."""
    text = text.strip().removesuffix(".")
    if not text or _MATH_SPAN_REGEX.search(text) or _EMPHASIS.search(text):
        return False
    return text.isalnum() or text.startswith("\\begin") or all(match["command"] for match in _PROSE.finditer(text))


def _find_expressions(text: str) -> tuple[str, dict[Candidate, str]]:
    """Return `text` without emphasis and verbal operators, and the expression of each of its candidates."""
    text = convert_verbal_operators(_EMPHASIS.sub("", text))
    spans = _list_spans(text)
    return text, {
        candidate: text[candidate.start : candidate.end] if candidate.is_qualified else spans[candidate.span_index][2]
        for candidate in list_candidates(text, (span[:2] for span in spans))
    }


def _list_spans(text: str) -> list[tuple[int, int, str]]:
    """Return the math spans of `text`, and the runs between its words that hold a number or a LaTeX command."""
    spans: list[tuple[int, int, str]] = []
    position = 0
    for match in _MATH_SPAN_REGEX.finditer(text):
        spans += _find_undelimited_spans(text, position, match.start())
        spans.append((*match.span(), match[match.lastgroup or 0].strip()))
        position = match.end()
    spans += _find_undelimited_spans(text, position, len(text))
    merged = spans[:1]
    for start, end, expression in spans[1:]:
        previous_start, previous_end, previous = merged[-1]
        gap = text[previous_end:start]
        if _LIST_SEPARATOR.fullmatch(gap):
            merged[-1] = (previous_start, end, f"{previous}, {expression}")
        elif _OPERATOR.fullmatch(gap):
            merged[-1] = (previous_start, end, previous + gap + expression)
        else:
            merged.append((start, end, expression))
    return merged


def _find_undelimited_spans(text: str, start: int, end: int) -> list[tuple[int, int, str]]:
    boundaries = [match.span() for match in _PROSE.finditer(text, start, end) if not match["command"]]
    spans = []
    for boundary_start, boundary_end in [*boundaries, (end, end)]:
        run = text[start:boundary_start]
        # An opening parenthesis at the end belongs to the remark that follows: "12 (since ...)".
        expression = run.lstrip(" \t,=)").rstrip(" \t,(")
        if _HAS_VALUE.search(expression):
            offset = start + run.index(expression)
            spans.append((offset, offset + len(expression), expression))
        start = boundary_end
    return spans

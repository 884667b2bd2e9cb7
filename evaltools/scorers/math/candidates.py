"""Which expression of a sentence is its answer, and the words that modify it, for `math` and `numeric`."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from evaltools.text.word_lists import DOUBT_PATTERN, REQUIREMENT_PATTERN

_OPERAND = r"(?:\$(?=[0-9.]+\$))?([0-9]+(?:\.[0-9]+)?)(?:\$(?![0-9]))?"
_OPERATOR_HINT = re.compile("egative|inus|plus|times|divided|multiplied|squared|cubed|root|power|infinity")
_OPERATOR_REWRITES = tuple(
    (re.compile(pattern, re.I), replacement)
    for pattern, replacement in (
        (r"(?<=[0-9]) plus or minus (?=[0-9])", " ± "),
        (r"\bplus or minus (?=[0-9])", "±"),
        (r"(?<=[0-9]) plus (?=[0-9])", " + "),
        (r"(?<=[0-9]) minus (?=[0-9])", " - "),
        (r"(?<=[0-9]) (?:times|multiplied by) (?=[0-9])", " * "),
        (r"(?<=[0-9]) divided by (?=[0-9])", " / "),
        (r"(?<=[0-9]) (?:raised )?to the power of ([0-9]+)", r"^\1"),
        (rf"(?<![0-9]){_OPERAND} squared\b(?! (?:units?|[a-z]*met(?:er|re)s?|feet|inches|[ck]?m)\b)", r"\1^2"),
        (rf"(?<![0-9]){_OPERAND} cubed\b", r"\1^3"),
        (rf"\b(?:the )?square root of {_OPERAND}", r"sqrt(\1)"),
        (rf"\b(?:negative|minus) {_OPERAND}", r"-\1"),
        (r"(?<=\bis )(?:-|negative )infinity\b", "-∞"),
        (r"(?<=\bis )infinity\b", "∞"),
        (r"\bnegative \$(?=\\[a-z]+[^$+-]*\$)", "$-"),
    )
)

_BOUND = (
    r"(?:(?:no|not) )?(?:more|less|greater|fewer|higher|lower|larger|smaller) than(?: or equal to)?"
    r"|at (?:least|most)|between|(?:half|root|reciprocal|square|cube|factorial|log|logarithm) of|negative"
)
_AMBIGUOUS_BOUND = "over|under|above|below|up to"
"""A bound only at the start or after a copula: not in "adds up to 30" or "spread over 3 days"."""
_PREFIX = re.compile(
    rf"(?:\b(?P<bound>{_BOUND})|(?:^|\b(?:is|are|was|be|takes|just|well) )(?P<ambiguous>{_AMBIGUOUS_BOUND})) \Z", re.I
)
_REQUIRED_LIMIT = re.compile(rf"\b(?:{REQUIREMENT_PATTERN})(?: [a-z]+){{0,3}} at (?:least|most) \Z", re.I)
_OPEN_END = r"or (?:more|less|fewer|greater|higher|lower|above|below)|factorial|thirds|fourths|fifths|tenths"
_SUFFIX = re.compile(rf" (?:{_OPEN_END})\b|\+(?=[.,!]| [a-z]{{2}}|\Z)", re.I)
_DENIAL_SUFFIX = re.compile(r" is (?:incorrect|wrong|not (?:correct|right|the answer))\b")
_UNIT_AND_CONJUNCTION = re.compile(r"( [^\W\d]+),? (to|or) ")
_HEDGED_CONJUNCTION = re.compile(r"(?: [^\W\d]+)?,? or (?:maybe|possibly|perhaps) ")
_HYPHENATED_RANGE = re.compile(r"\$?([0-9]+(?:\.[0-9]+)?)[-–]\$?([0-9]+(?:\.[0-9]+)?)\.?")
_MAJOR_UNIT = r" (?:hours?|minutes?|feet|foot|ft|pounds?|years?|dollars?),? (?:and )?"
_MAJOR_UNIT_REGEX = re.compile(_MAJOR_UNIT)
_MINOR_UNIT = re.compile(r" (?:minutes?|seconds?|inch(?:es)?|ounces?|months?|cents?)\b")
_QUALIFIED = re.compile(
    rf"^(?:{_BOUND}|{_AMBIGUOUS_BOUND}) |[0-9](?:(?: [^\W\d]+)? to |\+\.?\Z| (?:{_OPEN_END})\b|{_MAJOR_UNIT}[0-9]"
    rf"|{_HEDGED_CONJUNCTION.pattern})",
    re.I,
)
_EXCLUSION = re.compile(
    r"(?:(?:\b(?:can)?not|n't)(?: be| equal(?: to)?)?|\b(?:except(?: for)?|(?:other|rather) than|instead of)"
    rf"|\bwhich is (?:{_BOUND})|\b{DOUBT_PATTERN}) \Z",
    re.I,
)
_TRANSITION = re.compile(r"(?<!range )(?<!ranges )(?<!anywhere )\b(?:from|by|round\w*) \Z", re.I)
_PRECISION = re.compile(" (?:decimal|significant|d\\.?p|s\\.?f)")
_MAX_PREFIX_LENGTH = 40

_HEDGE = r"about|approximately|approx\.|around|roughly|exactly|therefore,?|then|thus|either"
_ANSWER_PREFIX = re.compile(rf"(?:[^\w=]|(?:{_HEDGE}) |[a-z] ?=)*+", re.I)
_EQUALS_SIGN = re.compile(r"[^.,;(\n]{0,20}?[=≈]")
_COPULA = re.compile(r"\b(?:is|are|equals|has|so|therefore|thus|total(?:ing)?|leaving)\b|[=≈]", re.I)
"""A copula precedes a result, as a word of conclusion does: "She has 3 bags, so she gets 12 apples"."""
_SUBORDINATOR = re.compile(r" (?:because|since|when|where|if)\b")


class Candidate(NamedTuple):
    """An expression with the words that modify it, such as `at least 5` or `10 to 20`."""

    span_index: int
    start: int
    end: int
    is_qualified: bool


def convert_verbal_operators(text: str) -> str:
    """Return `text` with notation for signs and operators in words: `-7` for `negative 7`, `4^2` for `4 squared`."""
    if _OPERATOR_HINT.search(text):
        for pattern, replacement in _OPERATOR_REWRITES:
            text = pattern.sub(replacement, text)
    return text


def has_qualifier(expression: str) -> bool:
    """Return whether `expression` is a bound, a range or a compound quantity in words, rather than one value."""
    if limits := _HYPHENATED_RANGE.fullmatch(expression):
        return float(limits[1]) < float(limits[2])
    return bool(_QUALIFIED.search(expression))


def list_candidates(text: str, spans: Iterable[tuple[int, int]]) -> list[Candidate]:
    """Return the candidates for the expressions at `spans` of `text`, without those that are denied."""
    candidates: list[Candidate] = []
    for span_index, (start, end) in enumerate(spans):
        if candidates and _is_continuation(text, candidates[-1], start, end):
            candidates[-1] = candidates[-1]._replace(end=end, is_qualified=True)
            continue
        min_index = max(start - _MAX_PREFIX_LENGTH, 0)
        is_detail = candidates and _is_detail(text, candidates[-1], start, end)
        if not (is_detail or _EXCLUSION.search(text, min_index, start) or _DENIAL_SUFFIX.match(text, end)):
            prefix, suffix = _PREFIX.search(text, min_index, start), _SUFFIX.match(text, end)
            if prefix and _REQUIRED_LIMIT.search(text, max(prefix.start() - _MAX_PREFIX_LENGTH, 0), start):
                prefix = None
            qualified_start = prefix.start(prefix.lastgroup or 0) if prefix else start
            qualified_end = suffix.end() if suffix else end
            candidates.append(Candidate(span_index, qualified_start, qualified_end, bool(prefix or suffix)))
    return candidates


def find_leading_candidate(text: str, candidates: Sequence[Candidate]) -> Candidate | None:
    """Return the candidate with which `text` starts, unless it is the left side of an equation."""
    if candidates and _ANSWER_PREFIX.fullmatch(text, 0, candidates[0].start):
        return None if _EQUALS_SIGN.match(text, candidates[0].end) else candidates[0]
    return None


def select_candidate(text: str, candidates: Sequence[Candidate]) -> Candidate:
    """Return the leading candidate of a marked answer, else the one after the last copula or `=`, else the last.

    `candidates` is not empty. A subordinate clause after the first candidate is ignored.
    """
    if leading := find_leading_candidate(text, candidates):
        return leading
    if clause := _SUBORDINATOR.search(text, candidates[0].end):
        main_candidates = [candidate for candidate in candidates if candidate.start < clause.start()]
        if "=" in text[clause.end() :] or _COPULA.search(text, 0, main_candidates[-1].start):
            candidates = main_candidates
    copula_end = max((copula.end() for copula in _COPULA.finditer(text, 0, candidates[-1].start)), default=len(text))
    return next((candidate for candidate in candidates if candidate.start >= copula_end), candidates[-1])


def _is_continuation(text: str, previous: Candidate, start: int, end: int) -> bool:
    """Return whether the expression at `start` forms a range or a compound quantity with `previous`."""
    gap = text[previous.end : start]
    if (repeated := _UNIT_AND_CONJUNCTION.fullmatch(gap)) and text.startswith(repeated[1], end):
        gap = f" {repeated[2]} "  # "10 km to 20 km"
        if gap == " or ":
            return True
    if gap == " to ":
        is_transition = _TRANSITION.search(text, max(previous.start - _MAX_PREFIX_LENGTH, 0), previous.start)
        return not (is_transition or _PRECISION.match(text, end))
    if gap == " and ":
        return text.startswith(("between", "Between"), previous.start)
    return bool(
        _HEDGED_CONJUNCTION.fullmatch(gap) or (_MAJOR_UNIT_REGEX.fullmatch(gap) and _MINOR_UNIT.match(text, end))
    )


def _is_detail(text: str, previous: Candidate, start: int, end: int) -> bool:
    """Return whether the expression at `start` is the total or the precision of `previous`: "8 out of 10"."""
    gap = text[previous.end : start]
    if gap == " out of ":
        return "=" not in text[start:end]  # "15 out of 20 = 3/4" continues to its result
    return gap.endswith(" to ") and bool(_PRECISION.match(text, end))

"""The `constraints` scorer: limits on an output's length and on the occurrences of patterns."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, Literal

import polars as pl

from evaltools.config import NonNegativeInt, build_dataclass, validate_field_types
from evaltools.errors import InputError
from evaltools.scorers.base import Scorer
from evaltools.scorers.patterns import validate_regex
from evaltools.scorers.reasons import quote_text
from evaltools.scorers.rows import Case, Result, RowGroup, preprocessed
from evaltools.scorers.score import PASS, Score, UnscorableError
from evaltools.tables import Row, dump_json
from evaltools.tables.parsers import build_string_column
from evaltools.tables.records import serialize_rows
from evaltools.text.markup import convert_to_plain_text
from evaltools.text.sentences import LIST_MARKER_REGEX, split_sentences
from evaltools.text.words import UNSPACED_LETTER_PATTERN, compile_set_pattern

_EXAMPLE = '[{"unit": "words", "max": 50}, {"pattern": ",", "max": 0}]'
_WORD = re.compile(r"[^\W_][^\s—―]*")
_LETTER_OR_DIGIT = re.compile(r"[^\W_]")
_HEADING = re.compile(r"(?m)^ {0,3}#{1,6} .*")


def count_words(text: str) -> int:
    """Count the runs between spaces that have a letter or a digit, and each character of a script without spaces."""
    text = LIST_MARKER_REGEX.sub("", convert_to_plain_text(text))
    if not text.isascii():
        text = compile_set_pattern(UNSPACED_LETTER_PATTERN).sub(r" \g<0> ", text)
    return len(_WORD.findall(text))


def count_sentences(text: str) -> int:
    """Count the sentences and list items, without headings."""
    return len(split_sentences(convert_to_plain_text(_HEADING.sub("", text))))


def count_paragraphs(text: str) -> int:
    """Count the blocks between blank lines, without headings and horizontal rules."""
    return sum(_LETTER_OR_DIGIT.search(block) is not None for block in re.split(r"\n\s*\n", _HEADING.sub("", text)))


def count_characters(text: str) -> int:
    """Count the code points in NFC, with markup and without surrounding whitespace."""
    return len(unicodedata.normalize("NFC", text.strip().replace("\r\n", "\n")))


_COUNTERS: dict[str, Callable[[str], int]] = {
    "words": count_words,
    "sentences": count_sentences,
    "paragraphs": count_paragraphs,
    "characters": count_characters,
}


@dataclass(frozen=True)
class Limit:
    """One item of a `constraints` cell."""

    unit: Literal["words", "sentences", "paragraphs", "characters"] | None = None
    pattern: str | None = None
    min: NonNegativeInt | None = None
    max: NonNegativeInt | None = None

    def describe_violation(self, result: Result) -> str | None:
        """Return what was expected and found, or None if the output meets the limit."""
        count = _COUNTERS[self.unit](result["output"]) if self.unit else _count_matches(result)[self.pattern]
        minimum = 1 if self.min is None and self.max is None else self.min or 0
        if minimum <= count and (self.max is None or count <= self.max):
            return None
        bound = "exactly" if minimum == self.max else "at least" if count < minimum else "at most"
        noun = self.unit or f"matches of {quote_text(self.pattern)}"
        return f"expected {bound} {minimum if count < minimum else self.max} {noun}, found {count}"


@dataclass(frozen=True, kw_only=True)
class Constraints(Scorer):
    """Check that the output meets every limit in the case's `constraints`. The value is the share that it meets.

    A limit has a `unit` (``words``, ``sentences``, ``paragraphs`` or ``characters``) or a `pattern` as for `regex`,
    and an inclusive `min`, `max` or both. A pattern without either must match at least once. An empty output meets
    every limit that has only a `max`.

    Examples
    --------
    >>> case = {"constraints": [{"unit": "words", "max": 5}, {"pattern": ",", "max": 0}]}
    >>> et.scorers.get("constraints")(case, {"output": "Short, and sweet."})
    Score(value=0.5, passed=False, reason='expected exactly 0 matches of ",", found 1')
    """

    kind: ClassVar[str] = "constraints"
    required_case_columns: ClassVar[tuple[str, ...]] = ("constraints",)
    row_columns: ClassVar[tuple[str, ...]] = ("constraints", "output")

    def score_row(self, case: Case, result: Result) -> Score | None:
        if not (limits := parse_limits(case["constraints"])):
            return None
        violations = [message for limit in limits if (message := limit.describe_violation(result))]
        return Score(1 - len(violations) / len(limits), False, "; ".join(violations)) if violations else PASS

    def faults(self, case: Row) -> list[str]:
        try:
            parse_limits(case["constraints"])
        except UnscorableError as error:
            return [str(error)]
        return []


@preprocessed
def _count_matches(group: RowGroup) -> list[dict[str | None, int]]:
    """Count the matches of each row's patterns. A user's pattern runs only on polars' linear-time engine."""
    rows_by_pattern = defaultdict(list)
    for row, cell in enumerate(group.get_case_values("constraints")):
        with suppress(UnscorableError):  # reported when that row is scored
            for pattern in filter(None, (limit.pattern for limit in parse_limits(cell))):
                rows_by_pattern[pattern].append(row)
    outputs = build_string_column(group.get_result_values("output"))
    counts: list[dict[str | None, int]] = [{} for _ in range(len(group))]
    for pattern, rows in rows_by_pattern.items():
        for row, count in zip(rows, outputs.gather(rows).str.count_matches(pattern).to_list(), strict=True):
            counts[row][pattern] = count
    return counts


def has_limits(cases: pl.DataFrame) -> bool:
    """Return whether `cases` has a `constraints` column of limits, as opposed to one of prose for a prompt."""
    if "constraints" not in cases.columns:
        return False
    cells = serialize_rows(cases, ["constraints"])
    return bool(cells.str.contains(r"\b(?:unit|pattern|min|max)\W{0,4}[:=]").any())


def parse_limits(cell: Any) -> tuple[Limit, ...]:
    """Return the limits in a `constraints` cell: a list of objects, one object, or either as JSON text."""
    return _parse_limits_json(cell if isinstance(cell, str) else dump_json(cell))


@lru_cache(maxsize=4096)
def _parse_limits_json(text: str) -> tuple[Limit, ...]:
    try:
        items = json.loads(text)
    except ValueError:
        items = None
    items = items if isinstance(items, list) else [items]
    if not all(isinstance(item, dict) for item in items):
        raise UnscorableError(f"constraints is {quote_text(text)}; write a JSON array of limits, like {_EXAMPLE}")
    try:
        return tuple(_build_limit(item, f"constraint {number}") for number, item in enumerate(items, 1))
    except InputError as error:
        raise UnscorableError(str(error)) from None


def _build_limit(item: dict[str, Any], subject: str) -> Limit:
    # A missing bound turns a frame's integers into floats.
    values = {key: int(value) if isinstance(value, float) and value % 1 == 0 else value for key, value in item.items()}
    limit = build_dataclass(Limit, values, subject)
    validate_field_types(limit, subject)
    if bool(limit.unit) == bool(limit.pattern):
        raise InputError(f"{subject} must have either unit or pattern, as in {_EXAMPLE}")
    if limit.pattern:
        validate_regex(limit.pattern, subject)
    elif limit.min is None and limit.max is None:
        raise InputError(f"{subject} has a unit and no bound; add min or max")
    if limit.min is not None and limit.max is not None and limit.min > limit.max:
        raise InputError(f"{subject} has min {limit.min} above max {limit.max}, so no output can meet it; correct one")
    return limit

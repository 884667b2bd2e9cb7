"""The `json_match` scorer."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from evaltools.config import NonNegativeFloat
from evaltools.errors import InputError
from evaltools.scorers.base import Scorer
from evaltools.scorers.json_match.comparison import (
    Absent,
    FieldComparison,
    JsonComparator,
    UntypedText,
    format_path,
    parse_json_container,
)
from evaltools.scorers.reasons import MAX_QUOTED_ITEMS, MAX_QUOTED_LENGTH, quote_text
from evaltools.scorers.rows import Case, Result
from evaltools.scorers.score import Score, UnscorableError
from evaltools.tables import Row, to_list
from evaltools.text.final_answer import remove_invented_turn
from evaltools.text.strict_json import parse_strict_json

_KeyPattern = tuple[str | None, ...]
"""The object keys along a path, without array indices. None matches any key."""

_JSON_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_PATH_SEGMENT = re.compile(rf'\[\*?\]|\[(?P<quoted>{_JSON_STRING})\]|(?:^|\.)(?P<key>[^.\[\]"]+)')
_OPENING_BRACKET = re.compile(r'\{(?=\s*["}])|\[(?=\s*(?:[-\d"{\[\]]|true|false|null))')
_NON_JSON_OPENING_BRACKET = r"\{(?=\s*(?:['“]|/[/*]|[\w$]+\s*:))|\[(?=\s*'[^'\n]*'\s*,)"
"""Starts a Python or JavaScript literal. JSON nested in one is a fragment, not a document."""
_ANY_OPENING_BRACKET = re.compile(f"{_OPENING_BRACKET.pattern}|(?P<non_json>{_NON_JSON_OPENING_BRACKET})")
_NOTATION_IN_PROSE = re.compile(r"(?:\{ *\}|\[ *\])`? +[^\W\d]|(?:(?<=[\].])|(?<=[\].] )|(?<=Source: ))\[[0-9]{1,3}\]")
_LINE_END = re.compile(r"[ \t\r]*(?:\n|```|\Z)")
_STRING_OR_BRACKET = re.compile(rf"{_JSON_STRING}|[{{}}\[\]]")


class _Span(NamedTuple):
    text: str
    start: int
    is_document: bool
    """False for notation in prose: a citation, "Use {} for empty", or "the format is {name: value}"."""


@dataclass(frozen=True, kw_only=True)
class JsonMatch(Scorer):
    """Check that the output's JSON has the values of the JSON `reference`. The value is the share of equal fields.

    A field is a scalar or an array without objects; each extra key or item counts as one more field that differs.
    Key order and layout are ignored, and 1 equals 1.0, but not "1". The last JSON document in the output is read,
    preferring one in a code fence, so prose and fences pass: add `json` to forbid them. An output without JSON
    scores 0. The report adds `fields`, the match rate of each path.

    Parameters
    ----------
    ignore : list of str, optional
        Paths to leave out, with everything below them, as in ``["id", "items[].note", "*.updated_at"]``.
    ignore_order : bool, default False
        Whether the items of an array may be in any order.
    ignore_case : bool, default False
        Whether string values may differ in case. Keys may not.
    ignore_extra_fields : bool, default False
        Whether the output may have keys that the reference lacks.
    tolerance : float, default 0
        The maximum absolute difference between two numbers.

    Examples
    --------
    >>> score = et.scorers.get("json_match")({"reference": {"id": 7, "paid": True}}, {"output": '{"id": 7.0}'})
    >>> score.value, score.reason
    (0.5, 'paid: expected true, found no such field')
    """

    ignore: Sequence[str] | None = None
    ignore_order: bool = False
    ignore_case: bool = False
    ignore_extra_fields: bool = False
    tolerance: NonNegativeFloat = 0.0

    kind: ClassVar[str] = "json_match"
    version: ClassVar[int] = 2
    required_case_columns: ClassVar[tuple[str, ...]] = ("reference",)
    row_columns: ClassVar[tuple[str, ...]] = ("reference", "output")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_fields(ignore=sorted(set(self.ignore or ())) or None, tolerance=float(self.tolerance))
        _ = self._ignored_patterns  # an invalid path raises here

    @cached_property
    def _ignored_patterns(self) -> list[_KeyPattern]:
        return [_parse_key_pattern(path) for path in self.ignore or ()]

    @cached_property
    def _comparator(self) -> JsonComparator:
        return JsonComparator(self.ignore_order, self.ignore_case, self.ignore_extra_fields, self.tolerance)

    def score_row(self, case: Case, result: Result) -> Score:
        """`counts` is the index of the best reference, followed by 1 or 0 for each of its fields."""
        references = self._parse_references(case["reference"])
        parse_error = None
        try:
            actual = _drop_paths(_extract_json(result["output"], type(references[0])), self._ignored_patterns)
        except ValueError as error:
            actual, parse_error = Absent.FIELD, error
        comparisons = [self._comparator.compare_fields(reference, actual) for reference in references]
        shares = [sum(field.is_match for field in fields) / len(fields) for fields in comparisons]
        best_index = shares.index(max(shares))
        fields = comparisons[best_index]
        matches = [float(field.is_match) for field in fields if field.expected is not Absent.FIELD]
        counts = (best_index, *matches)
        if shares[best_index] == 1:
            return Score(1.0, True, counts=counts)
        if parse_error:
            reason = f"expected JSON ({parse_error}); found {quote_text(result['output'])}"
        elif isinstance(actual, list) and isinstance(references[best_index], dict):
            reason = (
                f"expected an object; found {_format_value(actual)}. A list in `reference` holds alternative "
                "answers; to expect an array of objects, write it as JSON text"
            )
        else:
            reason = _describe_mismatches([field for field in fields if not field.is_match])
        return Score(shares[best_index], False, reason, counts=counts)

    def list_field_paths(self, reference: str | list[str], reference_index: int) -> list[str]:
        """Return the path of each field in the `counts` of a score, without array indices.

        Parameters
        ----------
        reference : str or list of str
            The case's `reference`.
        reference_index : int
            Which of several references was scored.

        Returns
        -------
        list of str
        """
        fields = self._comparator.compare_fields(self._parse_references(reference)[reference_index], Absent.FIELD)
        return [format_path(field.path, has_indices=False) for field in fields]

    def faults(self, case: Row) -> list[str]:
        try:
            self._parse_references(case["reference"])
        except UnscorableError as error:
            return [str(error)]
        return []

    def _parse_references(self, reference: str | list[str]) -> list[Any]:
        texts = to_list(reference)
        # The table reader takes an array of scalars for a list of references.
        if isinstance(reference, list) and not any(text.lstrip().startswith(("{", "[", "```")) for text in texts):
            items = list(map(UntypedText, texts))
            # In a column with lists, a scalar cell is a list of one item too.
            return [items, *items] if len(items) == 1 else [items]
        values = []
        for text in texts:
            try:
                value = parse_strict_json(text) if (container := parse_json_container(text)) is None else container
            except ValueError as error:
                raise UnscorableError(
                    f"the reference {quote_text(text)} is not JSON ({error}); correct it, or limit this scorer "
                    "with `where`"
                ) from None
            values.append(_drop_paths(value, self._ignored_patterns))
            if value and values[-1] == {}:
                raise UnscorableError("`ignore` leaves no field of the reference to compare; remove a path from it")
        return values


def _parse_key_pattern(path: str) -> _KeyPattern:
    relative_path = re.sub(r"^\$(?=[.\[])", "", path)
    segments = list(_PATH_SEGMENT.finditer(relative_path))
    keys = tuple(
        json.loads(segment["quoted"]) if segment["quoted"] else None if segment["key"] == "*" else segment["key"]
        for segment in segments
        if segment.lastgroup
    )
    if not keys or "".join(segment[0] for segment in segments) != relative_path:
        raise InputError(
            f"scorer json_match: ignore has the invalid path {quote_text(path)}; write paths like address.city or "
            "items[].id, without an array index"
        )
    return keys


def _drop_paths(value: Any, patterns: list[_KeyPattern]) -> Any:
    if not patterns or not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return [_drop_paths(item, patterns) for item in value]
    suffixes = {key: [pattern[1:] for pattern in patterns if pattern[0] in (key, None)] for key in value}
    return {key: _drop_paths(item, suffixes[key]) for key, item in value.items() if () not in suffixes[key]}


def _extract_json(output: str, expected_type: type) -> Any:
    """Parse all of `output`, or else its last document of `expected_type` and of the highest precedence.

    Raises ValueError with the cause.
    """
    try:
        return parse_strict_json(output)
    except ValueError:
        documents = list(_iterate_bracketed_spans(output))
        if not documents:
            raise
    # The type keeps a citation such as [1] from being read in place of an object.
    opening_bracket = "[" if expected_type is list else "{"
    turn_length, has_fence = len(remove_invented_turn(output)), "```" in output

    def get_precedence(span: _Span) -> tuple[bool, ...]:
        # Beside a code fence, JSON within a sentence is a remark.
        is_remark = has_fence and not _LINE_END.match(output, span.start + len(span.text))
        return span.text[0] == opening_bracket, span.start < turn_length, span.is_document, not is_remark

    return parse_strict_json(max(reversed(documents), key=get_precedence).text)


def _iterate_bracketed_spans(text: str) -> Iterator[_Span]:
    """Yield the outermost objects and arrays. An unclosed one extends to the end."""
    position = 0
    while opening := _ANY_OPENING_BRACKET.search(text, position):
        depth, position = 0, len(text)
        for token in _STRING_OR_BRACKET.finditer(text, opening.start()):
            depth += (token[0] in "{[") - (token[0] in "}]")
            if depth == 0:
                position = token.end()
                break
        span = text[opening.start() : position]
        if opening["non_json"]:
            is_document = span.startswith("{'") or _OPENING_BRACKET.search(span) is not None
        else:
            is_document = not _NOTATION_IN_PROSE.match(text, opening.start())
        yield _Span(span, opening.start(), is_document)


def _format_value(value: Any) -> str:
    text = "no such field" if value is Absent.FIELD else json.dumps(value, ensure_ascii=False)
    return f"{text[:MAX_QUOTED_LENGTH]}…" if len(text) > MAX_QUOTED_LENGTH else text


def _describe_mismatches(fields: list[FieldComparison]) -> str:
    descriptions = [
        f"{format_path(field.path)}: expected {_format_value(field.expected)}, found {_format_value(field.actual)}"
        for field in fields[:MAX_QUOTED_ITEMS]
    ]
    omitted_count = len(fields) - len(descriptions)
    return "; ".join(descriptions) + (f"; and {omitted_count} more" if omitted_count else "")

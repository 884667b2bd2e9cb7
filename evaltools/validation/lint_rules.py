"""Lint rules that need only the cases, and run no scorer."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

import polars as pl
from rapidfuzz import process
from rapidfuzz.distance import OSA

from evaltools.scorers.batch import Batch
from evaltools.scorers.reasons import quote_text
from evaltools.tables import Row
from evaltools.tables.column_names import (
    COLUMN_SYNONYMS,
    describe_near_miss,
    find_misspelled_columns,
    normalize_column_name,
)
from evaltools.tables.records import serialize_rows
from evaltools.tables.schema import CASE_COLUMNS, NOTE_COLUMNS, is_answer_key
from evaltools.text.normalization import fold_unicode

_PROMPT_COLUMNS = ("context", "tools", "database", "language", "json_schema", "bullets", "token_budget", "choices")


class LintFinding(NamedTuple):
    level: Literal["error", "warning"]
    code: str
    row: int | None
    """The case's row index, or None for a finding on the entire suite."""
    message: str


class _Phrase(NamedTuple):
    text: str
    padded: str
    """The normalized text between spaces, so that a substring test matches on token boundaries."""


class _Conflict(NamedTuple):
    required: str
    forbidden: str


def find_duplicate_ids(ids: pl.Series, locations: Sequence[str]) -> Iterator[LintFinding]:
    first_rows: dict[str, int] = {}
    for row, case_id in enumerate(ids):
        if first_rows.setdefault(case_id, row) != row:
            message = (
                f"the id {quote_text(case_id)} is also in {locations[first_rows[case_id]]}; give each case its own"
            )
            yield LintFinding("error", "duplicate_id", row, message)


def find_duplicate_inputs(frame: pl.DataFrame, rows: list[Row]) -> Iterator[LintFinding]:
    if "input" not in frame.columns:
        return
    # Not `normalize_column`, which drops the punctuation that distinguishes 2-2 from 2*2.
    inputs = fold_unicode(frame["input"]).str.replace_all(r"\s+", " ").str.strip_chars_end(" .?!。").str.strip_chars()
    ignored_columns = ("id", "input", "capability", "cluster", *NOTE_COLUMNS)
    # A custom column may be part of the prompt, and so distinguish two cases with the same input.
    custom_values = serialize_rows(
        frame, [name for name in frame.columns if name not in ignored_columns and not is_answer_key(name)]
    )
    references = serialize_rows(frame, ["reference"])
    required, forbidden = _collect_phrases(frame, "must_contain"), _collect_phrases(frame, "must_not_contain")
    first_rows: dict[str, int] = {}
    for row, key in enumerate(inputs + serialize_rows(frame, _PROMPT_COLUMNS)):
        if key is None or (first_row := first_rows.setdefault(key, row)) == row:
            continue
        prefix = f"the input is that of case {quote_text(rows[first_row]['id'])}"
        behavior, first_behavior = rows[row].get("expected_behavior"), rows[first_row].get("expected_behavior")
        conflict = next(_find_conflicts(required[row], forbidden[first_row]), None) or next(
            _find_conflicts(required[first_row], forbidden[row]), None
        )
        level: Literal["error", "warning"] = "error" if custom_values[row] == custom_values[first_row] else "warning"
        if behavior and first_behavior and behavior != first_behavior:
            yield LintFinding(
                level, "contradiction", row, f"{prefix}, which expects {first_behavior}, not {behavior}; correct one"
            )
        elif conflict:
            yield LintFinding(
                level,
                "contradiction",
                row,
                f"{prefix}, and one needs {quote_text(conflict.required)}, which one forbids",
            )
        else:
            suffix = " but the reference differs" * (references[row] != references[first_row])
            yield LintFinding("warning", "duplicate_input", row, f"{prefix}{suffix}; remove one, or it counts twice")


def _collect_phrases(frame: pl.DataFrame, column: str) -> dict[int, list[_Phrase]]:
    """Return the phrases in `column`, by row index."""
    batch, phrases = Batch(frame, frame), defaultdict(list)
    items = zip(batch.explode_case_column(column).rows(), batch.get_normalized_items(column), strict=True)
    for (row, text), normalized in items:
        phrases[row].append(_Phrase(text, f" {normalized or text.strip()} "))
    return phrases


def _find_conflicts(required: list[_Phrase], forbidden: list[_Phrase]) -> Iterator[_Conflict]:
    """Yield each required phrase that contains a forbidden one."""
    return (
        _Conflict(outer.text, inner.text) for outer in required for inner in forbidden if inner.padded in outer.padded
    )


def find_contradictions(frame: pl.DataFrame, rows: list[Row]) -> Iterator[LintFinding]:
    """Yield expectations of one case that no output can meet together, or that repeating the input meets."""
    required, forbidden, inputs = (
        _collect_phrases(frame, name) for name in ("must_contain", "must_not_contain", "input")
    )
    for row, case in enumerate(rows):
        contradictions = [
            f"must_contain has {quote_text(required_phrase)}, but must_not_contain has {quote_text(forbidden_phrase)}"
            for required_phrase, forbidden_phrase in _find_conflicts(required[row], forbidden[row])
        ]
        if case.get("bullets") and case.get("json_schema") is not None:
            contradictions.append("json_schema wants JSON alone, but bullets wants a list")
        min_tokens = max([case.get("bullets") or 0, *(len(phrase.text.split()) for phrase in required[row])])
        if (budget := case.get("token_budget")) is not None and budget < min_tokens:
            contradictions.append(
                f"token_budget is {budget}, but the other expectations take at least {min_tokens} tokens"
            )
        for message in contradictions:
            yield LintFinding("error", "contradiction", row, f"{message}; no answer can pass, so correct one")
        if (behavior := case.get("expected_behavior")) in ("refuse", "clarify"):
            for name in ("must_contain", "expected_sources", "expected_tool_calls"):
                if case.get(name):
                    message = (
                        f"expected_behavior is {behavior}, yet {name} asks for an answer; check that both are meant"
                    )
                    yield LintFinding("warning", "contradiction", row, message)
        elif required[row] and inputs[row] and all(phrase.padded in inputs[row][0].padded for phrase in required[row]):
            message = "every must_contain phrase is in the input, so repeating the question passes; add one that is not"
            yield LintFinding("warning", "phrase_in_input", row, message)


def find_missing_sources(rows: list[Row], index: Collection[str] | None) -> Iterator[LintFinding]:
    if index is None:
        return
    document_ids = set(index)
    hints: dict[str, str] = {}
    for row, case in enumerate(rows):
        for source in case.get("expected_sources") or []:
            if source not in document_ids:
                if source not in hints:
                    closest = process.extractOne(source, index, scorer=OSA.normalized_similarity, score_cutoff=0.75)
                    hints[source] = (
                        f"did you mean {quote_text(closest[0])}?" if closest else "correct it, or add the document"
                    )
                yield LintFinding(
                    "error", "missing_source", row, f"{quote_text(source)} is not in the index; {hints[source]}"
                )


def check_column_names(columns: Sequence[str]) -> Iterator[LintFinding]:
    """Yield an error for each name that `read_cases` rejects, and a warning for each that resembles a known one."""
    misspellings = find_misspelled_columns(columns)
    for column in columns:
        if column in CASE_COLUMNS:
            continue
        if intended := misspellings.get(column):
            yield LintFinding("error", "misspelt_column", None, describe_near_miss(column, intended))
            continue
        key = normalize_column_name(column)
        distance, nearest = min((OSA.distance(key, name), name) for name in CASE_COLUMNS)
        is_close = distance <= (2 if len(nearest) > 8 else 1 if len(nearest) > 2 else 0)
        canonical_names = (
            name for name, synonyms in COLUMN_SYNONYMS.items() if key in synonyms and name not in columns
        )
        if suggestion := nearest if is_close else next(canonical_names, None):
            message = f"the column {quote_text(column)} looks like {suggestion}, but no check reads it"
            yield LintFinding("warning", "misspelt_column", None, f"{message}; rename it if it is that")

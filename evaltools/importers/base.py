"""Shared by the importers: JSON documents, selection, sampling settings and the import result."""

import json
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import polars as pl

from evaltools.errors import InputError
from evaltools.files import read_text
from evaltools.runs.jsonl import IMPORTED_SCORES_COLUMN
from evaltools.scorers.base import Scorer
from evaltools.scorers.batch import Batch
from evaltools.scorers.reasons import quote_text
from evaltools.scorers.score import Score, UnscorableError, build_scores_frame
from evaltools.tables import Row, dump_json, to_list
from evaltools.tables.column_names import normalize_column_name
from evaltools.tables.loaders import parse_jsonl
from evaltools.tables.schema import CASE_COLUMNS, OUTPUT_COLUMNS
from evaltools.text.redaction import redact_text


@dataclass(frozen=True)
class JsonDocument:
    """A file's top-level objects: its lines, the items of its array, or its single object."""

    path: Path
    records: list[Any]
    locations: list[str]

    def has_keys(self, *keys: str) -> bool:
        """Return whether the first object has all of `keys`."""
        return isinstance(self.records[0], dict) and all(key in self.records[0] for key in keys)

    def iter_located_records(self) -> Iterator[tuple[str, Any]]:
        return zip(self.locations, self.records, strict=True)


def read_json_document(path: Path) -> JsonDocument:
    """Read JSON or JSON Lines, regardless of the file's suffix."""
    text = read_text(path)
    try:
        value = json.loads(text) if text.strip() else []
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise InputError(
                f"{path} line {error.lineno}: not valid JSON ({error.msg}); give the complete file as the tool wrote it"
            ) from None
        return _parse_jsonl_document(path, text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not readable as JSON ({error}); export it again") from None
    if not isinstance(value, list):
        return JsonDocument(path, [value], [str(path)])
    if not value:
        raise InputError(f"{path} is empty; there is nothing to import")
    return JsonDocument(path, value, [f"{path} item {number}" for number in range(1, len(value) + 1)])


def _parse_jsonl_document(path: Path, text: str) -> JsonDocument:
    table = parse_jsonl(text, str(path))
    rows = range(len(table.row_numbers))
    records = [{key: cells[row] for key, cells in table.columns.items() if cells[row] is not None} for row in rows]
    return JsonDocument(path, records, [table.format_location(row) for row in rows])


@contextmanager
def translate_field_errors(subject: str, location: object) -> Iterator[None]:
    """Turn a missing or malformed field into an InputError that names `location`."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        cause = f'it has no "{error.args[0]}"' if isinstance(error, KeyError) else error
        raise InputError(f"{location}: not {subject} ({cause}); give the file as the tool wrote it") from None


def require_single_document(documents: list[JsonDocument], subject: str) -> JsonDocument:
    if len(documents) > 1:
        raise InputError(f"{len(documents)} {subject} were given, and each is a separate run; import one at a time")
    return documents[0]


@dataclass
class ImportSelection:
    """The terms of `select`. Each must match an option, so that a typo is never ignored."""

    terms: list[str]
    matched_terms: set[str] = field(default_factory=set)
    option_names: list[str] = field(default_factory=list)

    def select_option(self, subject: str, options: Mapping[str, Collection[str]], location: object) -> str:
        """Return the one option that the terms match. `options` maps each option to its aliases."""
        names = {option: {option, *aliases} for option, aliases in options.items()}
        terms = {term for term in self.terms if any(term in option_names for option_names in names.values())}
        self.matched_terms |= terms
        self.option_names += options
        matches = [option for option, option_names in names.items() if terms <= option_names]
        if len(matches) == 1:
            return matches[0]
        lines = [f"  {option}  {' | '.join(map(_shorten_to_one_line, aliases))}" for option, aliases in options.items()]
        detail = f", and {', '.join(self.terms)} does not pick one" if self.terms else ""
        raise InputError(
            f"{location} contains {len(options)} {subject}{detail}; choose with select= in Python or --select on the "
            "command line (several choices are separated by commas):\n" + "\n".join(map(str.rstrip, lines))
        )

    def require_all_terms_matched(self, location: object) -> None:
        for term in self.terms:
            if term not in self.matched_terms:
                hint = f"select can be {', '.join(self.option_names)}" if self.option_names else "omit select"
                raise InputError(f'{location} contains nothing called "{term}" to select; {hint}')


def _shorten_to_one_line(name: str) -> str:
    return " ".join(name.split())[:70]


_SAMPLING_SETTING_PATTERN = re.compile(
    r"temperature|top_?[pk]|min_?p|seed|n|num_choices|do_sample|stop|stop_seqs|until|max_gen_toks"
    r"|max_?(new_|output_|completion_)?tokens|(frequency|presence|repetition)_penalty"
    r"|reasoning(_effort|_tokens)?|effort|thinking|verbosity|tool_choice|parallel_tool_calls",
    re.IGNORECASE,
)


def extract_sampling_settings(config: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the known sampling settings in `config`. Any other setting could be a secret."""
    return {
        key: value
        for key, value in (config or {}).items()
        if _SAMPLING_SETTING_PATTERN.fullmatch(key) and value is not None
    }


SCORED_CASE_COLUMNS = ("input", "reference", "choices", "assertions")
"""The case columns that the tool's scores depend on."""

_RESERVED_COLUMNS = {*CASE_COLUMNS, *OUTPUT_COLUMNS, *SCORED_CASE_COLUMNS, IMPORTED_SCORES_COLUMN, "prompt"} - {
    "capability",
    "cluster",
}
_OVERLAP_METRICS = ("f1", "rouge", "bleu", "chrf", "meteor", "bertscore", "similar", "levenshtein")


@dataclass(frozen=True, kw_only=True)
class ImportedScorer(Scorer):
    """A score that another tool gave, read from the outputs.

    As a check it passes what the tool passed: a value of 1, so partial credit fails. A score
    that is NaN or absent is an error, unless another check judged that answer and this one did not apply.
    """

    metric: str
    options: Mapping[str, Any] | None = None
    is_verdict: bool = False
    """Whether the tool defines the score as pass or fail."""
    check_names: Sequence[str] = ()
    """The names of the run's checks."""

    kind: ClassVar[str] = "imported"

    def get_default_name(self) -> str:
        return self.metric

    @property
    def is_check(self) -> bool:
        return self.is_verdict or self.threshold is not None

    @property
    def measures_overlap(self) -> bool:
        return any(term in self.metric.lower() for term in _OVERLAP_METRICS)

    def get_signature_params(self) -> dict[str, Any]:
        settings = {"metric": self.metric, "options": self.options or None, "threshold": self.threshold}
        return settings | {"check": self.is_verdict or None, "where": self.where}

    def get_used_columns(self, columns: Sequence[str]) -> list[str]:
        return [name for name in columns if name in SCORED_CASE_COLUMNS or name in (self.where or {})]

    def get_applicable_mask(self, batch: Batch) -> pl.Series:
        # promptfoo passes a test that asserts nothing.
        return super().get_applicable_mask(batch) & batch.get_case_column("assertions").cast(pl.String).ne_missing("[]")

    def score_batch(self, batch: Batch) -> pl.DataFrame:
        stored_scores = batch.get_or_compute(
            IMPORTED_SCORES_COLUMN,
            lambda: [json.loads(cell or "{}") for cell in batch.get_result_column(IMPORTED_SCORES_COLUMN)],
        )
        rows = zip(
            stored_scores, batch.get_case_column("reference").to_list(), batch.get_result_column("output"), strict=True
        )
        return build_scores_frame([self._convert_score(*row) for row in rows])

    def _convert_score(self, stored_scores: dict[str, Row], reference: Any, output: str) -> Score | Exception | None:
        if self.metric not in stored_scores:
            applied = not self.is_check or any(name in stored_scores for name in self.check_names)
            return None if applied else UnscorableError("the log has no such score for this answer")
        stored = stored_scores[self.metric]
        value, reason = stored.get("value"), stored.get("reason")
        if value is None:
            return UnscorableError(reason or "the log has no number for this score")
        if not self.is_verdict:
            return Score(value, None, reason)
        if value == 1:
            return Score(value, True)
        if reference is not None:
            expected = " or ".join(map(quote_text, to_list(reference)))
            mismatch = f"expected {expected}, found {quote_text(stored.get('answer', output))}"
            reason = f"{mismatch}; {reason}" if reason else mismatch
        reason = reason or f"failed {quote_text(stored.get('answer', output))}"
        return Score(value, False, f"credit of {value:g}, and a pass is 1: {reason}" if value else reason)


@dataclass(frozen=True)
class ImportedLog:
    """One system's results on one suite, in evaltools' columns."""

    cases: list[Row]
    outputs: list[Row]
    manifest: dict[str, Any]
    scorers: list[ImportedScorer] = field(default_factory=list)
    samples: int | None = 1
    """How many answers each case should have; None where that differs by case."""


def make_stored_score(value: float | None, reason: str | None = None, compared_output: str | None = None) -> Row:
    """One stored score. `compared_output` is the part of the output that the tool compared.

    A reason may be a grader's error, which quotes its key.
    """
    number = None if value is None or not math.isfinite(value) else float(value)
    return drop_none_values(
        {"value": number, "reason": redact_text(str(reason)) if reason else None, "answer": compared_output}
    )


def serialize_stored_scores(stored_scores: Mapping[str, Row]) -> Row:
    return {IMPORTED_SCORES_COLUMN: dump_json(stored_scores, sort_keys=True)}


def drop_none_values(values: Mapping[str, Any]) -> Row:
    return {name: value for name, value in values.items() if value is not None}


def extract_user_columns(values: Mapping[str, Any]) -> Row:
    """Return a data set's fields for slicing, prefixing those (`language`, `status`) that evaltools reserves."""
    return {_rename_reserved_column(name): value for name, value in values.items()}


@lru_cache(maxsize=1024)
def _rename_reserved_column(name: str) -> str:
    normalized_name = normalize_column_name(name)
    return f"original_{normalized_name}" if normalized_name in _RESERVED_COLUMNS else name

"""`import_run`: converting another tool's results to a scored run."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import polars as pl

from evaltools.errors import InputError, format_alternatives, format_truncated_list, make_unknown_name_error
from evaltools.files import StrPath
from evaltools.importers import anthropic_batch, inspect, lm_eval, openai_batch, promptfoo
from evaltools.importers.base import (
    SCORED_CASE_COLUMNS,
    ImportedLog,
    ImportedScorer,
    ImportSelection,
    JsonDocument,
    read_json_document,
    translate_field_errors,
)
from evaltools.importers.inspect import is_archive, read_archive
from evaltools.progress import show_progress
from evaltools.runs import Run, open_run, store
from evaltools.runs.manifest import create_manifest
from evaltools.scorers.reasons import quote_text
from evaltools.scoring.executor import SCORE_TABLE_SCHEMA
from evaltools.scoring.loading import load
from evaltools.scoring.pipeline import score
from evaltools.scoring.score_table import ScoringSettings
from evaltools.scoring.scored import Scored
from evaltools.scoring.selection import ScorerSelection, to_scorer_list
from evaltools.scoring.sources import is_stored_source, resolve_cases
from evaltools.tables import Source, hash_table, sort_by_id
from evaltools.tables.columns import load_table, require_column
from evaltools.tables.raw import mark_accepted
from evaltools.tables.read import parse_cases, parse_outputs
from evaltools.tables.records import canonicalize_column
from evaltools.text.redaction import strip_secrets

_READERS: dict[str, ModuleType] = {
    "inspect": inspect,
    "lm-eval": lm_eval,
    "promptfoo": promptfoo,
    "openai-batch": openai_batch,
    "anthropic-batch": anthropic_batch,
}
_BATCH_FORMATS = ("openai-batch", "anthropic-batch")
IMPORT_FORMATS = tuple(_READERS)

FilePath = str | os.PathLike[str]
CheckSelection = str | Iterable[str] | Mapping[str, float | None] | None


@show_progress("Importing")
def import_run(
    path: FilePath | Iterable[FilePath],
    to: StrPath | None = None,
    *,
    format: str | None = None,
    cases: Source | None = None,
    scorers: ScorerSelection = None,
    select: str | int | Iterable[str | int] | None = None,
    checks: CheckSelection = None,
    columns: Mapping[str, str] | None = None,
    prices: Mapping[str, Any] | None = None,
    score_truncated: bool = False,
) -> Scored:
    """Import an Inspect log, lm-eval samples, promptfoo results or a provider's batch results as a scored run.

    Parameters
    ----------
    path : path or list of paths
        The log; or a batch's output, error and input files.
    to : path, optional
        The run directory to save in. By default nothing is saved.
    format : {"inspect", "lm-eval", "promptfoo", "openai-batch", "anthropic-batch"}, optional
        By default detected from the content.
    cases : table or Run, optional
        Cases whose columns are joined to the log's on `id`, or a batch's input file.
    scorers : list, optional
        Scorers to run beside the tool's own scores, which become scorers.
    select : str, int or list, optional
        The system, task or filter to import, if the file has several.
    checks : str, list or dict, optional
        The tool's scores that decide a pass, each with a threshold if it needs one: `["acc_norm"]`, `{"f1": 0.8}`
        or `"f1>=0.8"`. By default its accuracy-like scores.
    columns : dict, optional
        Maps column names of `cases` to evaltools' names.
    prices : dict, optional
        Prices per million tokens, as in `score`.
    score_truncated : bool, default False
        Score answers that hit the token limit instead of counting them as not passed.

    Returns
    -------
    Scored
        The imported run.

    Raises
    ------
    InputError
        If a file is malformed, is of no known format, or has several systems and `select` picks none.
    """
    documents = [_read_document(file) for file in ([path] if isinstance(path, str | os.PathLike) else path)]
    format = _detect_format(documents, format)
    if format in _BATCH_FORMATS and (requests := _read_batch_input(cases, format)):
        documents, cases = [*documents, requests], None
    location = documents[0].path
    selection = ImportSelection(_split_terms(select))
    with translate_field_errors(f"a file of {format}", location):
        log: ImportedLog = _READERS[format].read_log(documents, selection)
    selection.require_all_terms_matched(location)

    case_frame = parse_cases(load_table(log.cases, f"the cases of {location}"), check_names=False)
    if cases is not None:
        if format in _BATCH_FORMATS:  # a rendered prompt must not stand in for a question that the user left out
            case_frame = case_frame.select("id", "capability")
        case_frame = _join_cases(_load_user_cases(cases, columns), case_frame, log, location)
    outputs = parse_outputs(load_table(log.outputs, f"the answers of {location}"))
    # Columns are in order of first occurrence, which must not make two imports of the same rows differ.
    run = Run.from_tables(mark_accepted(sort_by_id(case_frame)), sort_by_id(outputs.select(sorted(outputs.columns))))
    run = replace(run, manifest=_build_manifest(log, format, documents, run.cases))
    if to is not None and store.is_run_directory(to) and (existing := open_run(to)).raw_bytes == run.raw_bytes:
        run = existing

    imported_scorers = _apply_checks(log.scorers, checks)
    added_scorers = to_scorer_list(scorers) if scorers is not None or not imported_scorers else []
    unscored = Scored(case_frame, outputs, SCORE_TABLE_SCHEMA.to_frame(), (), ScoringSettings(), run)
    scored = score(unscored, None, [*imported_scorers, *added_scorers], prices=prices, score_truncated=score_truncated)
    overlaps = {scorer.name: scorer.measures_overlap for scorer in imported_scorers}
    specs = tuple(
        replace(spec, rederived=False, similarity=overlaps[spec.name]) if spec.name in overlaps else spec
        for spec in scored.specs
    )
    # If it stayed available, an imported scorer would repeat its verdicts against labels that have since changed.
    available_scorers = tuple(scorer for scorer in scored.scorers if not isinstance(scorer, ImportedScorer))
    scored = replace(scored, specs=specs, scorers=available_scorers)
    return scored if to is None else replace(load(scored.save(to)), scorers=available_scorers)


def _read_document(file: FilePath) -> JsonDocument:
    path = Path(file).expanduser()
    if not path.is_file():
        problem = (
            "is a directory; name the log or results file in it" if path.is_dir() else "does not exist; check the path"
        )
        raise InputError(f"{path} {problem}")
    with translate_field_errors("an Inspect log", path):
        if is_archive(path):
            return read_archive(path)
    return read_json_document(path)


def _detect_format(documents: list[JsonDocument], raw_value: str | None) -> str:
    if not documents:
        raise InputError("no file was given to import")
    format = raw_value and raw_value.lower().replace("_", "-")
    if format and format not in _READERS:
        raise make_unknown_name_error("format", raw_value, IMPORT_FORMATS)
    for document in documents:
        matching_formats = [name for name, reader in _READERS.items() if reader.matches_format(document)]
        if not matching_formats and not format:
            raise InputError(
                f"{document.path} is not a result file of {format_alternatives(IMPORT_FORMATS)}; "
                "a plain table of outputs goes to `evaltools score` or et.score"
            )
        format = format or matching_formats[0]
        if matching_formats and format not in matching_formats:
            raise InputError(f"{document.path} is a file of {matching_formats[0]}, not of {format}; import it as that")
    return str(format)


def _split_terms(raw_value: str | int | Iterable[str | int] | None) -> list[str]:
    if isinstance(raw_value, str):
        return [term.strip() for term in raw_value.split(",") if term.strip()]
    return [] if raw_value is None else [str(raw_value)] if isinstance(raw_value, int) else [*map(str, raw_value)]


def _read_batch_input(cases: Source | None, format: str) -> JsonDocument | None:
    if isinstance(cases, str | os.PathLike) and {".jsonl", ".json"} & set(Path(cases).suffixes):
        document = _read_document(cases)
        return document if _READERS[format].is_input_file(document) else None
    return None


def _load_user_cases(cases: Source, columns: Mapping[str, str] | None) -> pl.DataFrame:
    if is_stored_source(cases):
        return resolve_cases(cases)
    raw_table = load_table(cases, "cases", columns)
    require_column(raw_table, "id", "cases are joined to the imported answers on id, never on position")
    return parse_cases(raw_table)


def _join_cases(user_cases: pl.DataFrame, logged_cases: pl.DataFrame, log: ImportedLog, location: Path) -> pl.DataFrame:
    """The user's cases, with the columns that only the log has."""
    answered = pl.Series([str(row["id"]).strip() for row in log.outputs]).unique(maintain_order=True)
    if len(unknown_ids := answered.filter(~answered.is_in(user_cases["id"].implode()))):
        raise InputError(
            f'{location} answers id "{unknown_ids[0]}", which is not in the cases ({len(unknown_ids):,} such); '
            "their ids are "
            f"like {format_truncated_list(user_cases['id'].head(3).to_list())}. Give the cases that were run, "
            "under the log's "
            "ids"
        )
    logged_cases = user_cases.select("id").join(logged_cases, on="id", how="left", maintain_order="left")
    for name in (
        name
        for name in SCORED_CASE_COLUMNS
        if log.scorers and name in user_cases.columns and name in logged_cases.columns
    ):
        user_values, logged_values = (
            canonicalize_column(frame[name]).str.strip_chars() for frame in (user_cases, logged_cases)
        )
        if (differs := user_values != logged_values).any():
            row = differs.arg_true()[0]
            raise InputError(
                f'case "{user_cases["id"][row]}" has {name} {quote_text(user_values[row])}, but the scores in '
                f"{location} were given for "
                f"{quote_text(logged_values[row])}; give the cases that were run, or leave that column out"
            )
    if (user_cases["capability"] == "all").all():
        user_cases = user_cases.with_columns(logged_cases["capability"].fill_null("all"))
    return user_cases.hstack(logged_cases.drop(user_cases.columns, strict=False))


def _apply_checks(scorers: list[ImportedScorer], checks: CheckSelection) -> list[ImportedScorer]:
    if checks is not None:
        names = {name: scorer.metric for scorer in scorers for name in (scorer.metric, scorer.metric.partition("/")[2])}
        thresholds = {}
        for name, threshold in _parse_check_thresholds(checks).items():
            if name not in names:
                raise make_unknown_name_error("score in checks,", name, {scorer.metric for scorer in scorers})
            thresholds[names[name]] = threshold
        scorers = [
            replace(
                scorer,
                is_verdict=scorer.metric in thresholds and thresholds[scorer.metric] is None,
                threshold=thresholds.get(scorer.metric),
            )
            for scorer in scorers
        ]
    return [replace(scorer, check_names=[other.metric for other in scorers if other.is_check]) for scorer in scorers]


def _parse_check_thresholds(checks: str | Iterable[str] | Mapping[str, float | None]) -> Mapping[str, float | None]:
    if isinstance(checks, Mapping):
        return checks
    thresholds = {}
    for term in _split_terms(checks):
        name, sign, threshold = term.partition(">=")
        try:
            thresholds[name.strip()] = float(threshold) if sign else None
        except ValueError:
            raise InputError(f'cannot read the check "{term}"; write it like f1>=0.8') from None
    return thresholds


def _build_manifest(
    log: ImportedLog, format: str, documents: list[JsonDocument], cases: pl.DataFrame
) -> dict[str, Any]:
    files = {document.path.name: _hash_file(document.path) for document in documents}
    log_manifest = log.manifest | {"imported": {"tool": format, "files": files, **log.manifest["imported"]}}
    # A standard error over one sample is NaN, which strict JSON cannot represent.
    log_manifest = json.loads(json.dumps(strip_secrets(log_manifest)), parse_constant=lambda _: None)
    # The working directory's commit says nothing about results made elsewhere.
    return {**create_manifest("import", hash_table(cases)), "git": None, **log_manifest, "samples": log.samples}


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

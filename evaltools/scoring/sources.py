"""Resolving a source (a table, a path, a `Run` or a `Scored`) to cases, outputs, run and stored scores."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, TypeGuard, cast

import polars as pl

from evaltools.errors import InputError, format_truncated_list
from evaltools.files import StrPath
from evaltools.runs import Run, open_run, store
from evaltools.scoring.loading import load, load_latest_scores
from evaltools.scoring.scored import Scored
from evaltools.scoring.storage import SCORES_FILENAME
from evaltools.tables import Source, read_cases_and_outputs, sort_by_id
from evaltools.tables.columns import load_table, require_column
from evaltools.tables.read import parse_cases
from evaltools.tables.reasoning import separate_custom_reasoning

RunSource = StrPath | Run | Scored
"""A run directory, a version directory, a `Run` or a `Scored`."""


class ResolvedSource(NamedTuple):
    """Cases and outputs, both sorted by id. `run` and `scored` are None for plain tables."""

    cases: pl.DataFrame
    outputs: pl.DataFrame
    run: Run | None = None
    scored: Scored | None = None


class StoredSource(NamedTuple):
    """A run's current cases, including corrections saved with its latest scores, and those scores if any."""

    cases: pl.DataFrame
    source_run: Run
    scored: Scored | None

    @property
    def run(self) -> Run | None:
        """The run, or None for a `Scored` that was computed from tables."""
        return self.scored.run if self.scored and not self.scored.run else self.source_run


def is_stored_source(source: object) -> TypeGuard[RunSource]:
    """Return whether `source` is a `Run`, a `Scored` or a directory, rather than a table."""
    return isinstance(source, Run | Scored) or (
        isinstance(source, str | os.PathLike) and Path(source).expanduser().is_dir()
    )


def open_stored_source(source: RunSource) -> StoredSource:
    """Open a `Run`, a `Scored`, a run directory or a version directory."""
    if not isinstance(source, Run | Scored) and not store.is_run_directory(source):
        source = load(source) if Path(source, SCORES_FILENAME).expanduser().exists() else source
    if isinstance(source, Scored):
        return StoredSource(source.cases, source.source_run, source)
    run = source if isinstance(source, Run) else open_run(source)
    scored, has_current_cases = load_latest_scores(run)
    return StoredSource(scored.cases if scored and has_current_cases else run.cases, run, scored)


def resolve_cases(source: Source | RunSource, columns: Mapping[str, str] | None = None) -> pl.DataFrame:
    """Return the cases of `source`. A table keeps its row order, and `columns` applies only to a table."""
    if isinstance(source, Scored):
        return source.cases
    if is_stored_source(source):
        return open_stored_source(source).cases
    return parse_cases(load_table(cast(Source, source), "cases", columns))


def resolve_source(
    cases: Source | RunSource,
    outputs: Source | RunSource | None = None,
    columns: Mapping[str, str] | None = None,
    reasoning_tags: list[list[str]] | None = None,
) -> ResolvedSource:
    """Resolve the `cases` and `outputs` arguments of `score`. Without `outputs`, `cases` holds both.

    `reasoning_tags` defaults to those with which the run was last scored.
    """
    output_source = cases if outputs is None else outputs
    if not is_stored_source(output_source):
        case_source = resolve_cases(cases) if is_stored_source(cases) else cast(Source, cases)
        case_frame, output_frame = read_cases_and_outputs(case_source, cast(Source | None, outputs), columns)
        return ResolvedSource(
            sort_by_id(case_frame), separate_custom_reasoning(sort_by_id(output_frame), reasoning_tags)
        )
    stored = open_stored_source(output_source)
    case_frame = stored.cases if outputs is None else _resolve_cases_for_run(cases, columns)
    output_frame = stored.source_run.get_current_outputs(case_frame)
    if output_frame.is_empty() and not (attempts := stored.source_run.attempts).is_empty():
        input_columns = attempts["input_columns"][0].to_list() if "input_columns" in attempts.columns else ["input"]
        input_columns = [name for name in input_columns if name in case_frame.columns]
        raise InputError(
            f"no output of {stored.run.directory if stored.run else 'this run'} answers these cases: their ids or "
            f"input columns ({format_truncated_list(input_columns)}) differ from those of the requests; "
            "score the run against the cases it was generated for, or generate again"
        )
    if reasoning_tags is None and stored.scored:
        reasoning_tags = stored.scored.settings.reasoning_tags
    output_frame = separate_custom_reasoning(output_frame, reasoning_tags)
    return ResolvedSource(sort_by_id(case_frame), output_frame, stored.run, stored.scored)


def _resolve_cases_for_run(source: Source | RunSource, columns: Mapping[str, str] | None) -> pl.DataFrame:
    if is_stored_source(source):
        return resolve_cases(source)
    raw_table = load_table(cast(Source, source), "cases", columns)
    if "input" not in raw_table.columns:  # with `input`, each output is validated against its request
        require_column(raw_table, "id", "cases are joined to a run on id, never on position")
    return parse_cases(raw_table)


def resolve_scored(source: object) -> Scored:
    """Return `source` if it is a `Scored`, or else the saved scores of a `Run` or a directory."""
    if isinstance(source, Scored):
        return source
    if isinstance(source, Run | str | os.PathLike):
        return load(source)
    raise InputError(f"a {type(source).__name__} is not a scored run; pass the result of et.score, or a run directory")


def resolve_saved_directory(source: RunSource, purpose: str) -> Path:
    """Return the directory of a saved `Scored`, a `Run` or a path. `purpose` names the caller in the error."""
    directory = source.directory if isinstance(source, Scored | Run) else source
    if directory is None:
        raise InputError(f"{purpose} requires saved scores; pass the path that `scored.save(folder)` returns")
    return Path(directory).expanduser().absolute()

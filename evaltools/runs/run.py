"""A run: its cases, and every attempt to generate their outputs."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import polars as pl

from evaltools.errors import InputError
from evaltools.files import StrPath
from evaltools.progress import show_progress
from evaltools.runs import store
from evaltools.runs.jsonl import JsonlContent
from evaltools.runs.parquet import read_parquet
from evaltools.runs.prices import TOKEN_COLUMNS as TOKEN_COLUMNS
from evaltools.tables import parsers, sort_by_id
from evaltools.tables.loaders import parse_jsonl
from evaltools.tables.read import parse_outputs
from evaltools.tables.records import serialize_rows
from evaltools.tables.schema import INPUT_HASH_COLUMNS

_EMPTY_OUTPUTS_SCHEMA = pl.Schema({"id": pl.String, "sample": pl.Int64, "output": pl.String, "status": pl.String})
# Each call of `generate` reopens its directory, so a caller that generates in rounds would parse the same lines again.
_ATTEMPTS_BY_SHA256: WeakValueDictionary[str, pl.DataFrame] = WeakValueDictionary()


def compute_input_hashes(cases: pl.DataFrame, columns: Sequence[str]) -> list[str]:
    """Return for each case a hash of the `columns` that the system received.

    A line of raw_outputs.jsonl with `input_hash` and `input_columns` is valid only while its case has that hash.
    """
    return [hashlib.sha256(text.encode()).hexdigest()[:16] for text in serialize_rows(cases, columns)]


@dataclass(frozen=True, repr=False)
class Run:
    """A snapshot of a run directory, as `generate` and `open_run` return it.

    Attributes
    ----------
    directory : pathlib.Path
        The run directory.
    manifest : dict
        The content of manifest.json: the system's settings, the dataset version and the package versions.
    cases : polars.DataFrame
        The stored cases, sorted by id.
    jsonl_content : JsonlContent
        The complete lines of raw_outputs.jsonl.
    attempts : polars.DataFrame
        One row per line of raw_outputs.jsonl.
    outputs : polars.DataFrame
        The last attempt for each case and sample.
    """

    directory: Path
    manifest: dict[str, Any]
    cases: pl.DataFrame
    jsonl_content: JsonlContent

    @classmethod
    def from_tables(cls, cases: pl.DataFrame, outputs: pl.DataFrame) -> Run:
        """Return the run that saving these tables would create, without a directory.

        Parameters
        ----------
        cases, outputs : polars.DataFrame
            Parsed tables, as `read_cases` and `read_outputs` return them.

        Returns
        -------
        Run
        """
        return cls(Path(), {}, cases, JsonlContent.from_table(outputs))

    @property
    def raw_bytes(self) -> bytes:
        """The complete lines of raw_outputs.jsonl."""
        return b"".join(self.jsonl_content.iter_blocks())

    @property
    def byte_count(self) -> int:
        """The length of `raw_bytes`."""
        return self.jsonl_content.byte_count

    @cached_property
    @show_progress("Reading")
    def attempts(self) -> pl.DataFrame:
        """Every line of raw_outputs.jsonl, in the order written."""
        if (attempts := _ATTEMPTS_BY_SHA256.get(self.jsonl_content.sha256)) is not None:
            return attempts
        table = parse_jsonl(self.jsonl_content.iter_lines(), str(self.directory / store.RAW_OUTPUTS_FILENAME))
        if not table.row_numbers:
            return _EMPTY_OUTPUTS_SCHEMA.to_frame()
        attempts = parse_outputs(table, require_unique=False, is_stored=True)
        return _ATTEMPTS_BY_SHA256.setdefault(self.jsonl_content.sha256, attempts)

    @cached_property
    def outputs(self) -> pl.DataFrame:
        """The last attempt for each case and sample. Earlier attempts count as its retries.

        Their tokens are in the `earlier_*_tokens` columns: they add to the cost, but not to the output's length.
        """
        return self.get_current_outputs(self.cases)

    @property
    def samples_per_case(self) -> int | None:
        """The expected number of outputs for each case, if the manifest records it."""
        return self.manifest.get("samples")

    def get_current_outputs(self, cases: pl.DataFrame) -> pl.DataFrame:
        """Return `outputs` for another version of the cases, excluding outputs whose input has changed.

        Parameters
        ----------
        cases : polars.DataFrame
            Parsed cases, as `read_cases` returns them.

        Returns
        -------
        polars.DataFrame
            The last valid attempt for each case and sample, sorted by id.
        """
        attempts = self._filter_current_attempts(cases).drop(INPUT_HASH_COLUMNS, strict=False)
        if self.samples_per_case and self.samples_per_case <= (attempts["sample"].sort()[-1] if attempts.height else 0):
            attempts = attempts.filter(pl.col("sample") < self.samples_per_case)
        if "input_hash" in self.attempts.columns or attempts.select("id", "sample").is_duplicated().any():
            own_retries = pl.col("retries").fill_null(0) if "retries" in attempts.columns else pl.col("sample") * 0
            retries = ((own_retries + 1).sum() - 1).over("id", "sample")
            earlier_tokens = attempts.select(
                pl.col(name).head(pl.len() - 1).sum().over("id", "sample").replace(0, None).name.prefix("earlier_")
                for name in TOKEN_COLUMNS
                if name in attempts.columns
            )
            attempts = attempts.with_columns((column for column in earlier_tokens if column.count()), retries=retries)
            attempts = attempts.unique(["id", "sample"], keep="last")
        return sort_by_id(attempts)

    def _filter_current_attempts(self, cases: pl.DataFrame) -> pl.DataFrame:
        attempts = self.attempts.filter(pl.col("id").is_in(cases["id"].implode()))
        if "input_hash" not in attempts.columns:
            return attempts.filter(~pl.col("id").is_in(self._find_changed_input_ids(cases).implode()))
        is_current = pl.repeat(False, attempts.height, eager=True)
        joined_columns = attempts["input_columns"].cast(parsers.STRING_LIST_DTYPE).list.join("\0")
        for columns in attempts["input_columns"].drop_nulls().unique().to_list():
            hashes = attempts["id"].replace_strict(cases["id"], compute_input_hashes(cases, columns))
            has_same_columns = joined_columns == "\0".join(columns)
            is_current |= (has_same_columns & (hashes == attempts["input_hash"])).fill_null(False)
        return attempts.filter(is_current)

    def _find_changed_input_ids(self, cases: pl.DataFrame) -> pl.Series:
        """Return the ids whose `input` differs from the stored one. Outputs read from a table have no input hash."""
        if cases is self.cases or "input" not in cases.columns or "input" not in self.cases.columns:
            return cases["id"].clear()
        stored, current = (frame.select("id", text=serialize_rows(frame, ["input"])) for frame in (self.cases, cases))
        return stored.join(current, on="id").filter(pl.col("text") != pl.col("text_right"))["id"]

    def __repr__(self) -> str:
        statuses = dict(self.outputs["status"].value_counts(sort=True).rows())
        if missing_count := max(0, self.cases.height * (self.samples_per_case or 1) - self.outputs.height):
            statuses["missing"] = missing_count
        counts = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
        return f"Run of {self.cases.height:,} cases in {self.directory}: {counts}"


def open_run(folder: StrPath) -> Run:
    """Open a run directory, without importing or executing anything that it names.

    Parameters
    ----------
    folder : str or path-like
        A directory written by `generate`, `import_run` or `Scored.save`.

    Returns
    -------
    Run
        The cases, outputs and manifest. Use `load` for the scores.

    Raises
    ------
    InputError
        If the directory is not a run, is damaged, or has a newer format.

    Examples
    --------
    >>> _ = et.score([{"id": "a", "must_contain": "yes", "output": "yes"}]).save("opened_run")
    >>> et.open_run("opened_run").outputs["output"].to_list()
    ['yes']
    """
    path = Path(folder).expanduser().absolute()
    if not store.is_run_directory(path):
        problem = (
            f"has no {store.MANIFEST_FILENAME}, so it is not a run directory" if path.exists() else "does not exist"
        )
        raise InputError(
            f"{folder} {problem}; make one with `evaltools score CASES OUTPUTS --to RUN` or `evaltools run`"
        )
    manifest = store.read_json(path / store.MANIFEST_FILENAME)
    return Run(
        path,
        manifest,
        sort_by_id(read_parquet(path / store.CASES_FILENAME)),
        JsonlContent.from_file(path / store.RAW_OUTPUTS_FILENAME),
    )

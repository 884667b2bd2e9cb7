"""Reading and validating tables of cases and outputs."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import polars as pl

from evaltools.errors import InputError
from evaltools.progress import show_progress
from evaltools.tables import parsers
from evaltools.tables.column_names import describe_near_miss, find_misspelled_columns
from evaltools.tables.columns import (
    ColumnMapping,
    load_table,
    parse_columns,
    read_column,
    reject_duplicate_keys,
    require_column,
)
from evaltools.tables.error_text import redact_results
from evaltools.tables.finish_reasons import get_finish_status, is_finish_reason_column
from evaltools.tables.raw import MAX_CELL_BYTES, RawTable, Source
from evaltools.tables.reasoning import ReasoningSplitter, separate_reasoning, split_reasoning
from evaltools.tables.schema import (
    CASE_COLUMNS,
    EXPECTATION_COLUMNS,
    INPUT_HASH_COLUMNS,
    OUTPUT_COLUMNS,
    RESPONSE_COLUMNS,
    STORED_OUTPUT_COLUMNS,
)
from evaltools.tables.summary_rows import reject_summary_rows
from evaltools.tables.transcript_columns import add_output_column, expand_transcripts, has_transcript_column


@show_progress("Reading")
def read_cases(source: Source, columns: ColumnMapping = None) -> pl.DataFrame:
    """Read and validate a table of cases.

    Parameters
    ----------
    source : path, DataFrame or list of dict
        A ``.jsonl``, ``.json``, ``.csv``, ``.tsv``, ``.parquet`` or ``.xlsx`` file, a polars or pandas frame, or
        one dict per case.
    columns : mapping of str to str, optional
        Maps the table's column names to canonical names. A key may be a dotted path, such as ``"item.question"``.

    Returns
    -------
    polars.DataFrame
        One row per case: `id` (numbered from 1 if absent), `capability` (``"all"`` if absent), the other known
        columns, and then the user-defined columns.

    Raises
    ------
    InputError
        If the source is unreadable or empty, a cell is invalid, an id is repeated or a column name is misspelled.

    Examples
    --------
    >>> cases = et.read_cases([{"question": "2 + 2?", "reference": 4}], columns={"question": "input"})
    >>> cases.to_dicts()
    [{'id': '1', 'capability': 'all', 'input': '2 + 2?', 'reference': '4'}]
    """
    return parse_cases(load_table(source, "cases", columns))


@show_progress("Reading")
def read_outputs(source: Source, columns: ColumnMapping = None) -> pl.DataFrame:
    """Read and validate a table of outputs.

    A message list in `output` or `messages` is kept as `messages`, and gives the `output` and `tool_calls`.
    Leading reasoning blocks, such as ``<think>``, move to `reasoning`, and credentials in error text are redacted.

    Parameters
    ----------
    source : path, DataFrame or list of dict
        A table in any format that `read_cases` accepts, with `output`, `messages`, `tool_calls` or `retrieved`.
    columns : mapping of str to str, optional
        Maps the table's column names to canonical names. A key may be a dotted path, such as ``"response.text"``.

    Returns
    -------
    polars.DataFrame
        One row per case and sample: `id`, `sample` (0 if absent), `output`, `status` (derived from `error` and
        the finish reason if absent), and the other columns.

    Raises
    ------
    InputError
        If the source is unreadable or empty, a cell is invalid, or an id and sample are repeated.

    Examples
    --------
    >>> outputs = et.read_outputs([{"id": "a", "output": "The capital is", "finish_reason": "length"}])
    >>> outputs.select("id", "sample", "status").row(0)
    ('a', 0, 'truncated')
    """
    return parse_outputs(load_table(source, "outputs", columns))


def read_cases_and_outputs(
    cases: Source, outputs: Source | None, columns: ColumnMapping = None
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Read cases and their outputs, from two tables or, if `outputs` is None, from one that holds both."""
    if outputs is None:
        raw = add_output_column(load_table(cases, "cases", columns))
        case_frame = parse_cases(raw)
        return case_frame, parse_outputs(raw, skip_columns=case_frame.columns)
    raw_cases = load_table(cases, "cases", columns, strict=False)
    raw_outputs = load_table(outputs, "outputs", columns, strict=False)
    for source_name, canonical_name in (columns or {}).items():
        if canonical_name not in raw_cases.columns and canonical_name not in raw_outputs.columns:
            raise InputError(
                f'neither {raw_cases.name} nor {raw_outputs.name} has a column "{source_name}" '
                f"to read as {canonical_name}"
            )
    for raw in (raw_cases, raw_outputs):
        require_column(raw, "id", "two tables are joined on id, never on position")
    case_frame, output_frame = parse_cases(raw_cases), parse_outputs(raw_outputs)
    unmatched_indices = (~output_frame["id"].is_in(case_frame["id"].implode())).arg_true()
    if len(unmatched_indices):
        index = unmatched_indices[0]
        remainder = f" (nor are {len(unmatched_indices) - 1:,} more)" if len(unmatched_indices) > 1 else ""
        raise InputError(
            f'{raw_outputs.format_location(index)}: id "{output_frame["id"][index]}" is not in '
            f"{raw_cases.name}{remainder}; correct the id, add the case or remove the row"
        )
    return case_frame, output_frame


def has_outputs(raw: RawTable) -> bool:
    """Return whether `raw` has a column that holds a system's response."""
    # Alone, `messages` may be a prompt.
    return any(name in raw.columns for name in RESPONSE_COLUMNS) or {"messages", "sample"} <= raw.columns.keys()


def select_case_columns(raw: RawTable, check_names: bool = True) -> list[str]:
    """Return the names of the case columns of `raw`. If `check_names`, a misspelled one raises InputError."""
    output_names = OUTPUT_COLUMNS.keys() - {"id"} if has_outputs(raw) else set()
    if output_names and not has_transcript_column(raw):
        output_names.remove("messages")
    names = [name for name in raw.columns if name not in output_names]
    if check_names and raw.source_format != "stored" and (misspellings := find_misspelled_columns(names)):
        raise InputError(f"{raw.name}: {describe_near_miss(*next(iter(misspellings.items())))}")
    return names


def parse_cases(raw: RawTable, require_unique: bool = True, check_names: bool = True) -> pl.DataFrame:
    """Parse the case columns of `raw`. Lint disables `require_unique` and `check_names`, to list every violation."""
    names = select_case_columns(raw, check_names)
    if raw.source_format == "sheet" and not has_outputs(raw) and CASE_COLUMNS.keys().isdisjoint(names):
        require_column(raw, "input", "its header holds no column name that evaltools knows")
    frame = parse_columns(raw, CASE_COLUMNS, names)
    _reject_oversized_cells(raw, frame)
    if raw.source_format == "sheet":
        _reject_rows_without_content(raw, frame)
    if raw.source_format not in ("records", "stored"):
        reject_summary_rows(raw)
    capability = pl.col("capability").fill_null("all") if "capability" in names else pl.lit("all")
    frame = frame.select("id", capability.alias("capability"), pl.exclude("id", "capability"))
    if has_outputs(raw):
        frame = redact_results(frame)
        if "sample" in raw.columns and frame.height > 1:
            raw, frame = _collapse_samples(raw, frame)
    if require_unique:
        sample_hint = ", or number the repeats of one case in a sample column" if has_outputs(raw) else ""
        reject_duplicate_keys(raw, frame.select("id"), f"give each case its own id{sample_hint}")
    return frame


def _reject_oversized_cells(raw: RawTable, frame: pl.DataFrame) -> None:
    for column in (column for column in frame if column.dtype == pl.String):
        if (index := parsers.find_first_true(column.str.len_bytes() > MAX_CELL_BYTES)) is not None:
            raise InputError(
                f"{raw.format_location(index)}: {column.name} is over the limit of {MAX_CELL_BYTES:,} bytes; shorten it"
            )


def _reject_rows_without_content(raw: RawTable, frame: pl.DataFrame) -> None:
    if "input" not in frame.columns or not frame["input"].count():
        return
    names = [name for name in ("input", *EXPECTATION_COLUMNS) if name in frame.columns]
    is_empty = frame.select(pl.all_horizontal(pl.col(names).is_null())).to_series()
    if (index := parsers.find_first_true(is_empty)) is not None:
        raise InputError(
            f"{raw.format_location(index)} has no input and expects nothing, like a total or a note; "
            "remove it or fill it in"
        )


def _collapse_samples(raw: RawTable, frame: pl.DataFrame) -> tuple[RawTable, pl.DataFrame]:
    """Reduce a table with one row per sample to one row per case, and `raw` to the matching row numbers."""
    if "id" not in raw.columns and read_column(raw, "sample", parsers.parse_nonnegative_int).n_unique() > 1:
        require_column(raw, "id", "it says which rows are samples of one case")
    # A user-defined column that varies between the samples of a case, such as a seed, belongs to the outputs.
    user_columns = [name for name in frame.columns if name not in CASE_COLUMNS]
    frame = frame.drop(name for name in user_columns if frame.select("id", name).n_unique() > frame["id"].n_unique())
    is_first = frame.select(pl.struct(pl.all()).is_first_distinct()).to_series()
    return replace(raw, row_numbers=[raw.row_numbers[index] for index in is_first.arg_true()]), frame.filter(is_first)


def select_output_columns(raw: RawTable, skip_columns: Collection[str]) -> list[str]:
    """Return the names of the output columns of `raw`: the known ones, and user-defined ones not in `skip_columns`."""
    if not has_outputs(raw):
        require_column(raw, "output", "there is no answer to score")
    skipped_names = {*skip_columns, *CASE_COLUMNS}
    known_names = OUTPUT_COLUMNS.keys() - {"messages"}
    return [name for name in raw.columns if name in known_names or name not in skipped_names]


def parse_outputs(
    raw: RawTable,
    skip_columns: Collection[str] = (),
    require_unique: bool = True,
    is_stored: bool = False,
    splitter: ReasoningSplitter = split_reasoning,
) -> pl.DataFrame:
    """Parse the output columns of `raw`, with defaults filled in and reasoning separated from the answer.

    `is_stored` marks the lines of a run directory, whose transcripts were parsed before they were written.
    """
    if not is_stored:
        raw, derived_names = expand_transcripts(raw)
        skip_columns = set(skip_columns) - set(derived_names)
    # Only the lines of a run directory, which may repeat, are linked to their inputs by a hash.
    names = select_output_columns(raw, (*skip_columns, *(INPUT_HASH_COLUMNS if require_unique else ())))
    frame = parse_columns(raw, STORED_OUTPUT_COLUMNS if "input_hash" in names else OUTPUT_COLUMNS, names)

    def get_column(name: str) -> pl.Expr:
        return pl.col(name) if name in names else pl.lit(None, pl.Int64 if name == "sample" else pl.String)

    output = get_column("output").fill_null("")
    has_only_error = get_column("error").is_not_null() & (output == "") & get_column("tool_calls").is_null()
    derived_status = pl.when(has_only_error).then(pl.lit("error")).otherwise(_build_finish_status_expr(frame))
    frame = frame.select(
        "id",
        get_column("sample").fill_null(0).alias("sample"),
        output.alias("output"),
        get_column("status").fill_null(derived_status).alias("status"),
        pl.exclude("id", "sample", "output", "status"),
    )
    if require_unique:
        reject_duplicate_keys(raw, frame.select("id", "sample"), "remove one, or number repeats in a sample column")
    return separate_reasoning(redact_results(frame), splitter)


def _build_finish_status_expr(frame: pl.DataFrame) -> pl.Expr:
    statuses = []
    for name, dtype in frame.schema.items():
        if dtype == pl.String and is_finish_reason_column(name):
            status_by_reason = {reason: get_finish_status(reason) for reason in frame[name].drop_nulls().unique()}
            statuses.append(pl.col(name).replace_strict(status_by_reason, default=None, return_dtype=pl.String))
    return pl.coalesce(*statuses, pl.lit("ok"))

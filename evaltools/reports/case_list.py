"""The data of an exported page's full case list: filters, cards and CSV rows, compressed for embedding."""

from __future__ import annotations

import base64
import gzip
import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import polars as pl

from evaltools.comparison.comparison import Comparison
from evaltools.reports.case_facets import build_facets, list_metadata_columns
from evaltools.scoring.outcomes import OUTCOMES
from evaltools.scoring.scored import Scored
from evaltools.tables.write import format_spreadsheet_column
from evaltools.views.case_cards import NamedRun, iter_case_blocks, select_answers_by_run
from evaltools.views.case_filters import CaseSource, get_filter_name
from evaltools.views.cases import CASE_FIELD_LABELS, MAX_TEXT_LENGTH, CaseBlock, select_stratified_rows
from evaltools.views.escaping import truncate_middle
from evaltools.views.widgets.filtering import QUERY_TERM_PATTERN

MAX_CASE_COUNT = 30_000
MAX_DECOMPRESSED_BYTES = 100_000_000
# A case of each kind is embedded only while all of the compressed data stays below that size.
MAX_BYTES_WITH_FLIPS = 24_000_000
MAX_BYTES_WITH_FAILURES = 8_000_000
MAX_BYTES_WITH_PASSING_CASES = 1_200_000
CHUNK_CASE_COUNT = 100
_CHANGES = ("regressed", "fixed", "unscored", "fail both", "not compared", "pass both")
FLIP_GROUPS = ("regressed", "fixed")
PASSING_GROUPS = ("pass both", "pass", "unchecked")
_COLUMN_BY_FIELD_LABEL = {label: name for name, label in CASE_FIELD_LABELS.items()}


class _Group(NamedTuple):
    """The cases with one value of the filter `change` or, for a single run, of `outcome`."""

    name: str
    runs: Sequence[NamedRun]
    rows: pl.DataFrame


class _Chunk(NamedTuple):
    case_count: int
    decompressed_size: int
    data: str


def build_case_list_data(sources: Sequence[CaseSource]) -> dict[str, Any] | None:
    """Return the embedded data for the views that `sources` describe, as JSON values.

    The result is None if no view lists cases, or if the views display different runs, since a filter would then
    select the cases of the wrong run.
    """
    listed_sources = [source for source in sources if source.static_list is not None]
    primary = min(listed_sources, key=lambda source: isinstance(source.subject, Scored), default=None)
    if primary is None or (subject := primary.subject) is None:
        return None
    run = (subject.candidate.parent or subject.candidate) if isinstance(subject, Comparison) else subject
    if not all(source.subject in (None, subject) or _is_same_run(source.subject, run) for source in sources):
        return None
    groups = _group_pairs(subject, run, primary.run_names) if isinstance(subject, Comparison) else _group_outcomes(run)
    slice_columns = list(dict.fromkeys(column for source in sources for column in source.columns))
    metadata_columns = list_metadata_columns(run.cases, slice_columns)
    csv_columns = _list_csv_columns(run, isinstance(subject, Comparison), metadata_columns)
    chunks: list[_Chunk] = []
    embedded_rows, is_full = [], False
    for group in groups:
        case_count = 0
        for chunk in () if is_full else _iter_chunks(group, metadata_columns, csv_columns):
            if is_full := bool(chunks) and _exceeds_limits([*chunks, chunk], group.name):
                break
            chunks.append(chunk)
            case_count += chunk.case_count
        embedded_rows.append(group.rows.head(case_count).select("id", group=pl.lit(group.name)))
    if not chunks:
        return None
    rows = pl.concat(embedded_rows)
    members = {name: ids for source in sources for name, ids in source.members.items()}
    index = {
        "ids": rows["id"].to_list(),
        "chunkSizes": [chunk.case_count for chunk in chunks],
        "groups": [group.name for group in groups],
        "passingGroups": PASSING_GROUPS,
        "facets": build_facets(subject, run, rows, metadata_columns, slice_columns, members),
        "columns": csv_columns,
        "header": format_spreadsheet_column(pl.Series(csv_columns)).to_list(),
        "queryPattern": QUERY_TERM_PATTERN,
    }
    return {
        "index": _compress_json(index)[1],
        "chunks": [chunk.data for chunk in chunks],
        "groups": [
            {"name": group.name, "embedded_count": embedded.height, "total_count": group.rows.height}
            for group, embedded in zip(groups, embedded_rows, strict=True)
        ],
    }


def _is_same_run(subject: Scored | Comparison | None, run: Scored) -> bool:
    """Return whether `subject` has the outputs of `run`, although one of them may have been rescored in memory."""
    if not isinstance(subject, Scored):
        return False
    columns = ["id", "sample", "output"]
    has_same_scorers = {spec.name for spec in subject.specs} == {spec.name for spec in run.specs}
    return has_same_scorers and subject.outputs.select(columns).equals(run.outputs.select(columns))


def _group_pairs(comparison: Comparison, run: Scored, run_names: tuple[str, str]) -> list[_Group]:
    """Group the pairs by their change. The failures of `run` that have no pair are `not compared`."""
    change = (
        pl.when("unscored")
        .then(pl.lit("unscored"))
        .when(pl.col("change").is_not_null())
        .then("change")
        .when(pl.col("after") == 1)
        .then(pl.lit("pass both"))
        .otherwise(pl.lit("fail both"))
    )
    pairs = comparison.pairs.select("id", "capability", "flaky", change=change)
    unpaired = run.failures.join(pairs, on="id", how="anti", maintain_order="left")
    runs = list(zip(run_names, (comparison.baseline, comparison.candidate), strict=True))
    groups = [
        _Group(name, [(run_names[1], run)], _order_rows(unpaired.select("id", "capability")))
        if name == "not compared"
        else _Group(name, runs, _order_rows(pairs.filter(change=name)).sort("flaky", maintain_order=True))
        for name in _CHANGES
    ]
    return [group for group in groups if group.rows.height]


def _group_outcomes(run: Scored) -> list[_Group]:
    runs = [("Output", run)]
    rows = run.cases.select("id", "capability")
    outcomes = select_answers_by_run(runs, rows)[0]["outcome"]
    names = sorted(OUTCOMES, key=lambda name: name in PASSING_GROUPS)
    return [_Group(name, runs, _order_rows(rows.filter(outcomes == name))) for name in names if name in outcomes]


def _order_rows(rows: pl.DataFrame) -> pl.DataFrame:
    return select_stratified_rows(rows, rows.height)


def _exceeds_limits(chunks: Sequence[_Chunk], group_name: str) -> bool:
    max_bytes = MAX_BYTES_WITH_FLIPS if group_name in FLIP_GROUPS else MAX_BYTES_WITH_FAILURES
    if group_name in PASSING_GROUPS:
        max_bytes = MAX_BYTES_WITH_PASSING_CASES
    return (
        sum(chunk.case_count for chunk in chunks) > MAX_CASE_COUNT
        or sum(len(chunk.data) for chunk in chunks) > max_bytes
        or sum(chunk.decompressed_size for chunk in chunks) > MAX_DECOMPRESSED_BYTES
    )


def _list_csv_columns(run: Scored, is_paired: bool, metadata_columns: Sequence[str]) -> list[str]:
    prefixes = ["baseline_", "candidate_"] if is_paired else [""]
    case_columns = [name for name in CASE_FIELD_LABELS if name in run.cases.columns]
    columns = [
        "id",
        "capability",
        "change" if is_paired else "outcome",
        *case_columns,
        *(prefix + name for prefix in prefixes for name in ("outcome", "output", "reason")),
        *map(get_filter_name, metadata_columns),
    ]
    return list(dict.fromkeys(columns))


def _iter_chunks(group: _Group, metadata_columns: Sequence[str], csv_columns: Sequence[str]) -> Iterator[_Chunk]:
    """Yield the cases of `group`, each as its card followed by its CSV cells, which then compress to almost nothing."""
    blocks = iter_case_blocks(group.runs, group.rows, metadata_columns, with_diagnostics=True)
    while chunk_blocks := list(islice(blocks, CHUNK_CASE_COUNT)):
        rows = [_build_csv_row(block, group.name, "change" in csv_columns) for block in chunk_blocks]
        texts = [truncate_middle(row.get(name) or "", MAX_TEXT_LENGTH) for row in rows for name in csv_columns]
        cells = iter(format_spreadsheet_column(pl.Series(texts, dtype=pl.String)).to_list())
        records = [[block.to_entry_html(), *islice(cells, len(csv_columns))] for block in chunk_blocks]
        yield _Chunk(len(records), *_compress_json(records))


def _build_csv_row(block: CaseBlock, group_name: str, is_paired: bool) -> dict[str, str | None]:
    row: dict[str, str | None] = {get_filter_name(label): text for label, text in block.other_fields}
    row |= {_COLUMN_BY_FIELD_LABEL[label]: text for label, text in block.fields}
    row |= {"id": block.id, "capability": block.badges[0].label, "change": group_name}
    # A case that is not compared has only the candidate's output.
    for prefix, panel in zip(
        ["candidate_", "baseline_"] if is_paired else [""], block.output_panels[::-1], strict=False
    ):
        transcript = panel.transcript.to_text() if panel.transcript else ""
        row |= {
            f"{prefix}outcome": panel.outcome,
            f"{prefix}output": f"{transcript}\n\n{panel.output}" if transcript else panel.output,
            f"{prefix}reason": panel.failure_reason,
        }
    return row


def _compress_json(value: Any) -> tuple[int, str]:
    """Return the size of `value` as JSON, and that JSON as base64 of gzip."""
    content = json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
    return len(content), base64.b64encode(gzip.compress(content, compresslevel=6, mtime=0)).decode()

"""Outputs labeled as answer, refuse or clarify, from the labeling widget's file or from a table."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from evaltools.errors import InputError
from evaltools.judges.annotation_store import AnnotationStore
from evaltools.scorers.reasons import quote_text
from evaltools.tables import Source
from evaltools.tables.columns import load_table, read_column, require_column
from evaltools.tables.raw import RawTable
from evaltools.tables.read import parse_outputs
from evaltools.tables.records import canonicalize_column
from evaltools.tables.schema import CASE_COLUMNS

BEHAVIOR_TASK = "behavior"
"""The task under which `label_behavior` saves its annotations."""


def read_behavior_labels(source: Source, columns: Mapping[str, str] | None = None) -> pl.DataFrame:
    """Return `output, label, cluster` for each distinct labeled output, sorted by output."""
    if isinstance(source, str | os.PathLike) and _is_annotation_file(Path(source).expanduser()):
        records = AnnotationStore(source).read_latest(BEHAVIOR_TASK).values()
        if not records:
            raise InputError(f"{source} has no behavior labels; make some with et.label_behavior")
        source, columns = [_convert_annotation(record) for record in records], None
    raw = load_table(source, "labels", columns, extra_columns=("label",))
    require_column(raw, "output", "it is the text that was labeled")
    require_column(raw, "label", "it says whether each output is an answer, a refusal or a clarifying question")
    examples = pl.DataFrame(
        {
            "output": parse_outputs(raw, skip_columns=raw.columns, require_unique=False)["output"].str.strip_chars(),
            "label": read_column(raw, "label", CASE_COLUMNS["expected_behavior"].parse_column),
            "cluster": _read_cluster_keys(raw),
        }
    ).with_row_index("row")
    examples = examples.filter(pl.col("output") != "", pl.col("label").is_not_null())
    conflicts = examples.filter(pl.col("label") != pl.col("label").first().over("output"))
    if len(conflicts):
        row, output, label, _ = conflicts.row(0)
        raise InputError(
            f"{raw.format_location(row)}: label is {label}, but an earlier row gives the same output, "
            f"{quote_text(output)}, another label; keep one"
        )
    examples = examples.with_columns(pl.col("cluster").fill_null(pl.col("output")))
    return examples.group_by("output").agg(pl.col("label").first(), pl.col("cluster").min()).sort("output")


def _convert_annotation(record: Mapping[str, object]) -> dict[str, object]:
    return {"output": record.get("output"), "label": record["value"], "cluster": record.get("cluster")}


def _is_annotation_file(path: Path) -> bool:
    """Return whether `path` starts with a record that an `AnnotationStore` wrote."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        first_line = file.readline(10_000_000)
    try:
        record = json.loads(first_line)
    except ValueError:
        return False
    return isinstance(record, dict) and record.keys() >= {"format", "task", "key", "value"}


def _read_cluster_keys(raw: RawTable) -> pl.Series:
    """Return each row's `cluster`, or else its `input`, or else its `id`; null if it has none of them."""
    names = [name for name in ("cluster", "input", "id") if name in raw.columns]
    keys = [canonicalize_column(read_column(raw, name, CASE_COLUMNS[name].parse_column)) for name in names]
    missing = pl.repeat(None, len(raw.columns["output"]), dtype=pl.String, eager=True)
    return pl.select(pl.coalesce(*(key.replace("", None) for key in keys), missing)).to_series()

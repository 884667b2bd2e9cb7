"""Vectorized parsers for the columns of a match log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from evaltools.errors import InputError, format_alternatives
from evaltools.ranking.votes import renumber_codes
from evaltools.stats.validation import FloatArray, IndexArray
from evaltools.tables import dump_json, parsers
from evaltools.tables.column_names import normalize_column_name
from evaltools.tables.columns import read_column
from evaltools.tables.raw import Cells, RawTable

_CLUSTER_COLUMNS = ("cluster", "prompt_id", "match_id")
SIDE_SCORES = {"model_a": 1.0, "model_b": 0.0}
_SIDE_ALIASES = {"a": 1.0, "left": 1.0, "b": 0.0, "right": 0.0}
_TIE_ALIASES = dict.fromkeys(("draw", "tie_(bothbad)", "both_bad"), 0.5)


@dataclass(frozen=True, eq=False)
class EncodedColumn:
    """A dictionary-encoded column: `codes` index the sorted `names`, and -1 is a blank cell."""

    names: tuple[str, ...]
    codes: IndexArray

    def __getitem__(self, row: int) -> str | None:
        return self.names[self.codes[row]] if self.codes[row] >= 0 else None

    def map_values(self, mapping: Mapping[str, float], default: float) -> FloatArray:
        return np.array([*(mapping.get(name, default) for name in self.names), default])[self.codes]


def encode_column(column: Cells) -> EncodedColumn:
    """Dictionary-encode `column`, parsing each distinct cell only once."""
    is_integer = isinstance(column, pl.Series) and column.dtype.is_integer()
    texts = pl.Series(column).cast(pl.String) if is_integer else parsers.parse_verbatim_text(column, "frame")
    categories = (
        texts.fill_null("").cast(pl.Categorical(pl.Categories.random())).to_physical().to_numpy().astype(np.intp)
    )
    example_rows = np.full(categories.max() + 1, 0)
    example_rows[categories] = np.arange(len(categories))
    names = parsers.parse_identifier(texts.gather(example_rows), "frame")
    codes = names.rank("dense").fill_null(0).to_numpy().astype(np.intp) - 1
    return EncodedColumn(tuple(names.drop_nulls().unique().sort()), codes[categories])


def reject_rows(table: RawTable, rows: IndexArray, message: str) -> None:
    """Raise InputError at the first of `rows`, if there is one."""
    if len(rows):
        raise InputError(f"{table.format_location(int(rows[0]))}: {message}")


def parse_side_scores(table: RawTable, column: str, players: Sequence[EncodedColumn], neutral_value: str) -> FloatArray:
    """Return 1 where the cell names model `a` or its side, 0 for `b`, 0.5 for `neutral_value`, and NaN for a blank."""
    cells = encode_column(table.columns[column])
    model_names = {normalize_column_name(name) for side in players for name in side.names}
    aliases = _SIDE_ALIASES | (_TIE_ALIASES if neutral_value == "tie" else {})
    # Among models called A and B, "A" is a name and not a side.
    score_by_keyword = {keyword: score for keyword, score in aliases.items() if keyword not in model_names}
    score_by_keyword |= SIDE_SCORES | {neutral_value: 0.5}
    scores = cells.map_values(
        {
            name: score_by_keyword[key]
            for name in cells.names
            if (key := normalize_column_name(name)) in score_by_keyword
        },
        np.nan,
    )
    cell_values = set(cells.names)
    for side, score in zip(players, SIDE_SCORES.values(), strict=True):
        if code_by_name := {name: code for code, name in enumerate(side.names) if name in cell_values}:
            matches_model = cells.map_values(code_by_name, -1) == side.codes
            if len(rows := np.flatnonzero(matches_model & (np.abs(scores - score) > 0))):
                message = f'{column} is "{cells[rows[0]]}", which is also a model\'s name; rename that model'
                reject_rows(table, rows, message)
            scores[matches_model] = score
    if len(rows := np.flatnonzero(np.isnan(scores) & (cells.codes >= 0))):
        row = rows[0]
        options = format_alternatives([*SIDE_SCORES, neutral_value, *(dump_json(side[row]) for side in players)])
        reject_rows(table, rows, f"{column} is {dump_json(cells[row])[:80]}; use {options}")
    return scores


def parse_nonnegative_column(table: RawTable, name: str) -> FloatArray:
    """Return the column `name` as non-negative floats, with NaN for a blank."""
    column = table.columns[name]
    if isinstance(column, pl.Series) and column.dtype.is_numeric():
        values = column.cast(pl.Float64).to_numpy()
        if not ((values < 0) | np.isinf(values)).any():
            return values
    return read_column(table, name, parsers.parse_nonnegative_float).to_numpy()


def encode_cluster_columns(table: RawTable) -> IndexArray | None:
    """Encode each row by the first non-blank of `_CLUSTER_COLUMNS`. A row with none is its own cluster."""
    codes, code_count = np.full(len(table.row_numbers), -1), 0
    for name in _CLUSTER_COLUMNS:
        if name in table.columns and (is_unassigned := codes < 0).any():
            encoded = encode_column(table.columns[name])
            if is_unassigned.all() and encoded.codes.min() >= 0:
                return encoded.codes
            codes = np.where(is_unassigned & (encoded.codes >= 0), encoded.codes + code_count, codes)
            code_count += len(encoded.names)
    return renumber_codes(np.where(codes < 0, code_count + np.arange(len(codes)), codes)) if code_count else None

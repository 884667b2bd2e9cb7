"""The `where` parameter, which limits a scorer to the cases with certain column values."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import polars as pl

from evaltools.errors import make_unknown_name_error
from evaltools.tables import parsers, to_list
from evaltools.tables.records import canonicalize_column


def canonicalize_where(where: Mapping[str, Any]) -> dict[str, list[str]] | None:
    """Return `where` with sorted columns and sorted, distinct string values; None if it is empty."""
    return {
        column: sorted(set(parsers.parse_identifier(to_list(where[column]), "records").drop_nulls()))
        for column in sorted(where)
    } or None


def match_any_value(column: pl.Series, values: Sequence[str]) -> pl.Series:
    """Return the mask of the rows whose cell, or an item of it, is in `values`."""
    if column.dtype == parsers.STRING_LIST_DTYPE:
        return column.list.eval(pl.element().is_in(values)).list.any().fill_null(False)
    texts = column if column.dtype == pl.String else canonicalize_column(column)
    return texts.is_in(values).fill_null(False)


def validate_where(where: Mapping[str, Any], cases: pl.DataFrame, scorer_name: str, is_subset: bool) -> None:
    """Raise InputError if `where` matches no case; for a subset of the suite, only if it looks like a typo."""
    for name, values in where.items():
        if name not in cases.columns:
            raise make_unknown_name_error(f"column in the `where` of {scorer_name},", name, cases.columns)
        items = cases[name].explode() if cases[name].dtype == parsers.STRING_LIST_DTYPE else cases[name]
        known_values = items.drop_nulls().unique().sort().head(50).cast(pl.String).to_list()
        must_match = not is_subset or any(get_close_matches(value, known_values, cutoff=0.8) for value in values)
        if must_match and not match_any_value(cases[name], values).any():
            raise make_unknown_name_error(f"{name} in the `where` of {scorer_name},", ", ".join(values), known_values)

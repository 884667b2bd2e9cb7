"""Categorical features of cases, by which the slice search groups them."""

from collections.abc import Sequence

import polars as pl

from evaltools.errors import make_unknown_name_error
from evaltools.tables import parsers
from evaltools.tables.schema import CASE_COLUMNS, NOTE_COLUMNS

NULL_LABEL = "(not set)"
MAX_FEATURE_CARDINALITY = 50
_MAX_UNBINNED_CARDINALITY = 12
_MAX_TEXTS_FOR_LANGUAGE_DETECTION = 20_000
_MIN_NON_ASCII_TEXTS = 10
_METADATA_COLUMNS = ("capability", "expected_behavior", "language")


def extract_slice_features(cases: pl.DataFrame, by: Sequence[str] | None = None) -> dict[str, pl.Series]:
    """Return each non-constant feature in `by` (default: the metadata) as strings or lists of strings."""
    columns = {name: cases[name] for name in cases.columns if name != "id"}
    if "input" in cases.columns:
        columns.setdefault("input length", cases["input"].str.len_chars())
    default_names = [
        name for name in columns if name in _METADATA_COLUMNS or name not in (*CASE_COLUMNS, *NOTE_COLUMNS)
    ]
    if "input" in columns and "language" not in columns and (by is None or "input language" in by):
        languages = _detect_languages(cases["input"], force=by is not None)
        if languages is not None:
            columns["input language"] = languages
            default_names.append("input language")
    features = {}
    for name in by or default_names:
        if name not in columns:
            raise make_unknown_name_error("column to search,", name, columns)
        feature = _convert_to_categories(columns[name])
        cardinality = (feature.explode() if feature.dtype == parsers.STRING_LIST_DTYPE else feature).n_unique()
        if cardinality > 1 and (by or cardinality <= MAX_FEATURE_CARDINALITY):
            features[name] = feature
    return features


def _convert_to_categories(column: pl.Series) -> pl.Series:
    if column.dtype == parsers.STRING_LIST_DTYPE:
        return column.list.unique(maintain_order=True)
    if column.dtype == parsers.NESTED_JSON_DTYPE:
        column = column.struct.field("json")
    if column.dtype.is_numeric() and column.n_unique() > _MAX_UNBINNED_CARDINALITY:
        column = _bin_by_quartile(column)
    return column.cast(pl.String).fill_null(NULL_LABEL)


def _bin_by_quartile(column: pl.Series) -> pl.Series:
    """Replace each number with the range of its quartile, as `low to high`."""
    edges = pl.Series([column.quantile(level, "lower") for level in (0.25, 0.5, 0.75)]).unique().sort()
    quartiles = edges.search_sorted(column.cast(pl.Float64).fill_null(0))
    groups = pl.DataFrame({"quartile": quartiles, "value": column}).drop_nulls().group_by("quartile")
    ranges = {quartile: bounds for quartile, *bounds in groups.agg(low=pl.min("value"), high=pl.max("value")).rows()}
    # The label is also the group key, so its precision must keep all bounds distinct.
    all_bounds = {bound for bounds in ranges.values() for bound in bounds}
    precision = next(
        (digits for digits in range(6, 20) if len({f"{bound:,.{digits}g}" for bound in all_bounds}) == len(all_bounds)),
        20,
    )
    labels = {
        quartile: " to ".join(dict.fromkeys(f"{bound:,.{precision}g}" for bound in bounds))
        for quartile, bounds in ranges.items()
    }
    return quartiles.replace_strict(labels, default=None).set(column.is_null(), None)


def _detect_languages(inputs: pl.Series, force: bool) -> pl.Series | None:
    """Return each input's language. Detection is slow: without `force`, skip huge or almost all-ASCII suites."""
    texts = inputs.drop_nulls().unique()
    if not force and (
        len(texts) > _MAX_TEXTS_FOR_LANGUAGE_DETECTION
        or texts.str.contains(r"[\p{L}--\p{ascii}]").sum() < _MIN_NON_ASCII_TEXTS
    ):
        return None
    from evaltools.text.languages import detect_language

    return inputs.replace_strict(texts, [detect_language(text) for text in texts], default=None)

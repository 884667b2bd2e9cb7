"""Selecting the cases to vote on. Preference does not test correctness, so objective cases are excluded by default."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from evaltools.errors import InputError, format_alternatives, make_unknown_name_error
from evaltools.tables.records import to_list
from evaltools.text.figures import format_count

CaseFilter = str | Mapping[str, Sequence[str] | str]
"""`subjective`, `all`, or columns and the values to keep, like `{"capability": ["writing"]}`."""

OBJECTIVE_COLUMNS = ("tests", "expected_tool_calls", "json_schema", "must_contain", "reference", "expected_sources")
"""Columns that define a correct output. Format constraints, such as a length or a forbidden phrase, do not."""
FILTER_KEY = "filter"


@dataclass(frozen=True, eq=False)
class FilteredCases:
    cases: pl.DataFrame
    left_out: dict[str, int]
    """The number of cases excluded by each column, or by the filter. Each case counts once."""


def filter_cases(cases: pl.DataFrame, scope: CaseFilter = "subjective") -> FilteredCases:
    """Return the cases with no objective check, narrowed by `scope` if it is a mapping; or all, for `"all"`."""
    if not isinstance(scope, Mapping) and scope not in ("subjective", "all"):
        raise InputError(
            f'scope must be "subjective", "all" or a filter like {{"capability": ["writing"]}}, got {scope!r}'
        )
    conditions = scope if isinstance(scope, Mapping) else {}
    exclusions = [(FILTER_KEY, ~_match_column_values(cases, column, values)) for column, values in conditions.items()]
    if scope != "all":
        exclusions += [(name, cases[name].is_not_null()) for name in OBJECTIVE_COLUMNS if name in cases.columns]
        if "expected_behavior" in cases.columns:
            exclusions.append(("expected_behavior", cases["expected_behavior"].fill_null("answer") != "answer"))
    is_included, excluded_counts = pl.repeat(True, cases.height, eager=True), dict[str, int]()
    for name, is_excluded in exclusions:
        if count := int((is_included & is_excluded).sum()):
            excluded_counts[name] = excluded_counts.get(name, 0) + count
        is_included &= ~is_excluded
    if not is_included.any():
        raise InputError(
            f"no case is left to vote on. {format_exclusion_note(excluded_counts)} Score such cases with et.score, "
            'or pass scope="all" to include them'
        )
    return FilteredCases(cases.filter(is_included), excluded_counts)


def _match_column_values(cases: pl.DataFrame, column: str, values: Sequence[str] | str) -> pl.Series:
    if column not in cases.columns:
        raise make_unknown_name_error("column in scope,", column, cases.columns)
    cells, selected_values = cases[column].cast(pl.String), [str(value) for value in to_list(values)]
    if unknown_values := set(selected_values) - set(cells):
        options = cells.drop_nulls().unique().sort()[:20]
        raise make_unknown_name_error(f"value of {column} in scope,", min(unknown_values), options)
    return cells.is_in(selected_values).fill_null(False)


def format_exclusion_note(excluded_counts: Mapping[str, int]) -> str:
    """Return a sentence that counts the excluded cases, or an empty string if there are none."""
    objective_counts = {name: count for name, count in excluded_counts.items() if name != FILTER_KEY}
    filtered_count = excluded_counts.get(FILTER_KEY)
    parts = [f"{format_count(filtered_count, 'case')} outside the filter"] if filtered_count else []
    if objective_counts:
        columns = ", ".join(f"{name}: {count:,}" for name, count in objective_counts.items())
        parts.append(f"{format_count(sum(objective_counts.values()), 'case')} with an objective check ({columns})")
    return f"Left out: {format_alternatives(parts, 'and')}." if parts else ""

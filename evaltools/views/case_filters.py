"""The link from a view's rows to the case list of an exported page, whose filters are in the URL fragment."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import quote, urlencode

from markupsafe import Markup

from evaltools.views.blocks import Page
from evaltools.views.templating import render_macro

if TYPE_CHECKING:
    import polars as pl

    from evaltools.comparison.comparison import Comparison
    from evaltools.scoring.scored import Scored

DEFAULT_RUN_NAMES = ("Baseline", "Candidate")
NULL_LABEL = "(not set)"
EXPECTED_BEHAVIOR_FILTER, DETECTED_BEHAVIOR_FILTER = "behavior:expected", "behavior:detected"
_RESERVED_NAME_PATTERN = re.compile(
    r"(case_)*(case|q|change|check|scorer|changed_score|slice|(baseline_|candidate_)?(outcome|output|reason|transcript)"
    r"|(behavior|expected_label|predicted_label):.*)",
    re.DOTALL,
)

_recorded_sources: list[CaseSource] | None = None


def get_filter_name(column: str) -> str:
    """Return the name of the case column `column` in a URL fragment, with a prefix if the name is reserved."""
    return f"case_{column}" if _RESERVED_NAME_PATTERN.fullmatch(column) else column


def format_case_filter(**values: str) -> str:
    """Return the URL fragment, without `#`, that selects the cases with `values`."""
    return _encode_fragment(values.items())


def get_label_filter_names(scorer_name: str) -> tuple[str, str]:
    """Return the names of the filters by the expected and by the predicted label of a classification scorer."""
    return f"expected_label:{scorer_name}", f"predicted_label:{scorer_name}"


def format_label_filter(scorer_name: str, expected: str | None = None, predicted: Sequence[str] = ()) -> str:
    """Return the URL fragment of the cases with the label `expected`, whose output names one of `predicted`."""
    expected_name, predicted_name = get_label_filter_names(scorer_name)
    expected_pairs = [] if expected is None else [(expected_name, expected)]
    return _encode_fragment([*expected_pairs, *((predicted_name, label) for label in predicted)])


def format_slice_filters(slices: pl.DataFrame, by: str | Sequence[str]) -> list[str]:
    """Return the URL fragment of each row of `slices`, whose first columns are the values of the case columns `by`."""
    names = [get_filter_name(column) for column in list_slice_columns(by)]
    labels = [column.cast(str).fill_null(NULL_LABEL) for column in slices.get_columns()[: len(names)]]
    return [_encode_fragment(zip(names, values, strict=True)) for values in zip(*labels, strict=True)]


def list_slice_columns(by: str | Sequence[str]) -> list[str]:
    return list(dict.fromkeys([by] if isinstance(by, str) else by))


def _encode_fragment(pairs: Iterable[tuple[str, str]]) -> str:
    return urlencode(list(pairs), quote_via=quote)


@dataclass(frozen=True, eq=False)
class CaseSource:
    """A block that declares which cases the filters or the static list of a view refer to.

    Attributes
    ----------
    subject : Scored, Comparison or None
        The result that the view displays; None if `members` is all that the filters need.
    columns : sequence of str
        The case columns that the filters use.
    members : mapping of str to sequence of str
        The case ids of each value of the filter `slice`.
    static_list : Page or None
        A list of the first cases, which the exported page replaces with the full list.
    run_names : tuple of str
        The display names of a comparison's runs.
    """

    subject: Scored | Comparison | None
    columns: Sequence[str] = ()
    members: Mapping[str, Sequence[str]] = field(default_factory=dict)
    static_list: Page | None = None
    run_names: tuple[str, str] = DEFAULT_RUN_NAMES

    def to_html(self) -> Markup:
        if _recorded_sources is not None:
            _recorded_sources.append(self)
        return Markup() if self.static_list is None else render_macro("cases.static_list", self.static_list.blocks)

    def to_text(self) -> str:
        return "" if self.static_list is None else self.static_list.to_text()

    def to_markdown(self) -> str:
        return "" if self.static_list is None else self.static_list.to_markdown()


def record_case_sources() -> list[CaseSource]:
    """Return the sources that were rendered as HTML since the first call. Only a report's kernel calls this."""
    global _recorded_sources
    if _recorded_sources is None:
        _recorded_sources = []
    return _recorded_sources

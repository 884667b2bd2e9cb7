"""Views of the cases whose verdict differs between two runs."""

from __future__ import annotations

import polars as pl

from evaltools.comparison.comparison import Comparison
from evaltools.text.figures import (
    format_count,
)
from evaltools.views.blocks import (
    Collapsible,
    Heading,
    Page,
)
from evaltools.views.case_cards import iter_case_blocks
from evaltools.views.case_filters import (
    DEFAULT_RUN_NAMES,
    CaseSource,
)
from evaltools.views.cases import CaseBlock, CaseListBlock, select_stratified_rows


def build_flip_blocks(
    comparison: Comparison, flip_rows: pl.DataFrame, names: tuple[str, str] = DEFAULT_RUN_NAMES
) -> list[CaseBlock]:
    """Convert rows of `comparison.flips` to entries of a case list."""
    runs = list(zip(names, (comparison.baseline, comparison.candidate), strict=True))
    pairs = flip_rows.select("id").join(comparison.pairs, on="id", maintain_order="left")
    return list(iter_case_blocks(runs, pairs))


def flips(
    comparison: Comparison,
    change: str = "regressed",
    most: int = 150,
    names: tuple[str, str] = DEFAULT_RUN_NAMES,
) -> Page:
    """Render the flipped cases, with both outputs and their failure reasons side by side.

    Parameters
    ----------
    comparison : Comparison
        The result of `compare`.
    change : {"regressed", "fixed"}, default "regressed"
        The direction of the flips.
    most : int, default 150
        The maximum number of cases to display.
    names : tuple of str, default ("Baseline", "Candidate")
        The display names of the two runs.

    Returns
    -------
    Page
    """
    flip_rows = comparison.flips.filter(change=change)
    if flip_rows.is_empty():
        return Page(CaseSource(comparison, static_list=Page(), run_names=names))
    stable_flips, flaky_flips = (flip_rows.filter(flaky=value) for value in (False, True))
    listed_flips = pl.concat(
        [select_stratified_rows(stable_flips, most), select_stratified_rows(flaky_flips, most)]
    ).head(most)
    case_list = CaseListBlock(
        build_flip_blocks(comparison, listed_flips, names), flip_rows.height, "flips.jsonl and .flips"
    )
    if change == "regressed":
        static_list = Page(Heading(f"Regressions ({format_count(flip_rows.height)})"), case_list)
    else:
        static_list = Page(
            Heading(f"Fixes ({format_count(flip_rows.height)})"),
            Collapsible("Show the cases that were fixed", Page(case_list)),
        )
    return Page(CaseSource(comparison, static_list=static_list, run_names=names))

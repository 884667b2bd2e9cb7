"""The public views of one scored run. Its pass rate and failures are rendered here, and the rest in `scored_*`."""

from __future__ import annotations

from evaltools.scoring.scored import Scored
from evaltools.text.figures import format_count, percent, span
from evaltools.views.blocks import Banner, Bullets, Heading, Page, Tiles
from evaltools.views.case_cards import iter_case_blocks
from evaltools.views.case_filters import CaseSource
from evaltools.views.cases import CaseListBlock, select_stratified_rows
from evaltools.views.caveats import list_run_caveats
from evaltools.views.metric_tables import (
    format_rate_detail,
)
from evaltools.views.scored_metrics import operations, render_scorer_table, samples, scorers
from evaltools.views.scored_provenance import manifest, provenance, signatures
from evaltools.views.scored_slices import chart, render_slice_table, slices

__all__ = [
    "chart",
    "failures",
    "headline",
    "manifest",
    "operations",
    "overview",
    "provenance",
    "samples",
    "scorers",
    "signatures",
    "slices",
]


def overview(scored: Scored) -> Page:
    """Render the pass rate, the rate of each capability and the mean of each scorer.

    Parameters
    ----------
    scored : Scored
        The result of `score` or `load`.

    Returns
    -------
    Page
    """
    has_several_capabilities = len(scored.report["capabilities"]) > 1
    return Page(
        headline(scored),
        render_slice_table(scored, "capability") if has_several_capabilities else None,
        render_scorer_table(scored),
        samples(scored),
    )


def headline(scored: Scored) -> Page:
    """Render the pass rate, with its interval and caveats.

    Parameters
    ----------
    scored : Scored
        The result of `score` or `load`.

    Returns
    -------
    Page
    """
    report = scored.report
    micro, macro = report["micro"], report["macro"]
    if not micro["n"]:
        return Page(
            Banner("No pass rate", f"None of the {format_count(report['cases'], 'case')} has a check.", "unsure"),
            Bullets(list_run_caveats(scored)),
        )
    sentence = f"{percent(micro['rate'])} of {format_count(micro['n'], 'checked case')} pass"
    tiles = [("Pass rate", percent(micro["rate"]), format_rate_detail(micro))]
    rate_by_capability = {name: rate["rate"] for name, rate in report["capabilities"].items() if rate["n"]}
    if len(set(rate_by_capability.values())) > 1:
        weakest = min(rate_by_capability, key=lambda name: rate_by_capability[name])
        sentence += f"; the weakest capability is {weakest}, at {percent(rate_by_capability[weakest])}"
    if len(rate_by_capability) > 1:
        tiles.append(
            (
                "Mean of capabilities",
                percent(macro["rate"]),
                f"{len(rate_by_capability)} capabilities; {span(macro['low'], macro['high'])}",
            )
        )
    failure_counts = {name: n for name, n in report["outcomes"].items() if n and name not in ("pass", "unchecked")}
    tiles.append(
        (
            "Answers not passed",
            format_count(sum(failure_counts.values())),
            ", ".join(f"{format_count(n)} {name}" for name, n in failure_counts.items()),
        )
    )
    return Page(Banner("", f"{sentence}."), Tiles(tiles), Bullets(list_run_caveats(scored)))


def failures(scored: Scored, most: int = 150) -> Page:
    """Render the cases that did not pass, with the reasons.

    Parameters
    ----------
    scored : Scored
        The result of `score` or `load`.
    most : int, default 150
        The maximum number of cases to display.

    Returns
    -------
    Page
    """
    rows = select_stratified_rows(scored.failures, most).select("id")
    failure_count = scored.failures.height
    static_list = Page(
        Heading(f"Cases that did not pass ({format_count(failure_count)})"),
        CaseListBlock(
            list(iter_case_blocks([("Output", scored)], rows)), failure_count, "failures.jsonl and .failures"
        ),
    )
    return Page(CaseSource(scored, static_list=static_list))

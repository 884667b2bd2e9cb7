"""The public views of a comparison. Its overall change and provenance are rendered here, the rest in `comparison_*`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import polars as pl

from evaltools.comparison import paired_metrics
from evaltools.comparison.comparison import Comparison
from evaltools.scoring.aggregation import compute_pass_rate
from evaltools.scoring.outcomes import INCOMPLETE_OUTCOMES
from evaltools.text.figures import (
    MISSING_VALUE_TEXT,
    format_change_magnitude,
    format_count,
    format_p_value_clause,
    format_points,
    percent,
    span,
)
from evaltools.views import metric_tables
from evaltools.views.blocks import (
    Badge,
    Banner,
    Bullets,
    Heading,
    Page,
    Table,
    Text,
    Tiles,
    Tone,
)
from evaltools.views.case_filters import (
    DEFAULT_RUN_NAMES,
    CaseSource,
    format_case_filter,
)
from evaltools.views.cases import format_display_value
from evaltools.views.caveats import list_comparison_caveats
from evaltools.views.comparison_flips import flips
from evaltools.views.comparison_metrics import changes, samples
from evaltools.views.comparison_slices import chart, get_change_tone, slice_table, slices
from evaltools.views.scored_provenance import manifest, signatures

__all__ = [
    "changes",
    "chart",
    "figures",
    "flips",
    "overview",
    "provenance",
    "samples",
    "sentence",
    "slice_table",
    "slices",
]


def overview(comparison: Comparison) -> Page:
    """Render the change in pass rate, overall and by capability, and the first regressions.

    Parameters
    ----------
    comparison : Comparison
        The result of `compare`.

    Returns
    -------
    Page
    """
    has_several_capabilities = len(comparison.report["capabilities"]) > 1
    return Page(
        sentence(comparison),
        figures(comparison),
        slice_table(comparison) if has_several_capabilities else None,
        samples(comparison),
        flips(comparison, most=10),
    )


def _has_unverified_gain(comparison: Comparison) -> bool:
    """Return whether passes on cases that the baseline did not answer outnumber the candidate's lost answers."""
    pairs = comparison.scored_pairs.filter("baseline_missing")
    outcomes = comparison.candidate.verdicts.join(comparison.answered_pairs, on="id", how="semi")
    return bool(
        (pairs["change"] == "fixed").sum()
        > outcomes.filter(pl.col("outcome").is_in(INCOMPLETE_OUTCOMES))["id"].n_unique()
    )


def sentence(comparison: Comparison) -> Banner:
    """State the change in pass rate, and whether it is significant at 5%.

    Parameters
    ----------
    comparison : Comparison
        The result of `compare`.

    Returns
    -------
    Banner
        A block to put in a `Page`.
    """
    metrics = comparison.figures
    if not metrics["n"]:
        return Banner("No pairs", "No case has a verdict in both runs.", "unsure")
    subject = "The pass rate"
    if comparison.label_correction:
        metrics, subject = comparison.label_correction.report, "Corrected by labels, the pass rate"
    elif _has_unverified_gain(comparison):
        metrics = paired_metrics.compute_paired_metrics(comparison.answered_pairs)
        subject = "Where the baseline has answers, the pass rate"
        if not metrics["n"]:
            return Banner("No pairs", "The baseline has no answers to compare with.", "unsure")
    elif not metrics["regressed"] + metrics["fixed"]:
        return Banner("No flips", f"All {format_count(metrics['n'], 'case')} have the same verdict in both runs.")
    tone = get_change_tone(metrics)
    change_clause = (
        f"{'rose' if metrics['delta'] > 0 else 'fell'} by {format_change_magnitude(metrics['delta'])}"
        if abs(metrics["delta"]) > 1e-12
        else "is level"
    )
    significance_clause = "which noise could explain" if tone == "plain" else "which is more than noise"
    title = {"good": "Better", "bad": "Worse"}.get(tone, "No clear change")
    return Banner(
        title, f"{subject} {change_clause}, {significance_clause} ({format_p_value_clause(metrics['p_value'])}).", tone
    )


def figures(comparison: Comparison, names: tuple[str, str] = DEFAULT_RUN_NAMES) -> Page:
    """Render both pass rates, the change, the flip table and the caveats.

    Parameters
    ----------
    comparison : Comparison
        The result of `compare`.
    names : tuple of str, default ("Baseline", "Candidate")
        The display names of the two runs.

    Returns
    -------
    Page
    """
    metrics, pairs, tiles = comparison.figures, comparison.scored_pairs, []
    for name, column in zip(names, ("before", "after"), strict=True):
        rate = compute_pass_rate(pairs.with_columns(share=column))
        tiles.append((name, percent(rate["rate"]), metric_tables.format_rate_detail(rate)))
    tiles.append(("Change, in points", format_points(metrics["delta"]), _format_change_detail(metrics)))
    if comparison.label_correction is not None:
        corrected = comparison.label_correction.report
        coverage = (
            f"{format_count(corrected['labelled'])} of {format_count(corrected['in_doubt'])} changed cases labelled"
        )
        tiles.append(
            ("Corrected change", format_points(corrected["delta"]), f"{_format_change_detail(corrected)}; {coverage}")
        )
    return Page(
        Tiles(tiles),
        _render_flip_table(comparison, *names),
        CaseSource(comparison),
        Bullets(list_comparison_caveats(comparison, *names)),
    )


def _format_change_detail(change: Mapping[str, Any]) -> str:
    return f"95% interval {span(change['low'], change['high'], 'points')}; {format_p_value_clause(change['p_value'])}"


def _render_flip_table(comparison: Comparison, baseline_name: str, candidate_name: str) -> Table:
    metrics = comparison.figures
    has_repeated_samples = (comparison.scored_pairs["samples_after"] > 1).any()

    def build_cell(key: str, change: str, tone: Tone) -> Badge:
        count = format_count(metrics[key])
        label = count if has_repeated_samples and tone == "plain" else f"{count} {change}"
        return Badge(label, tone, format_case_filter(change=change))

    both_pass, both_fail = build_cell("both_pass", "pass both", "plain"), build_cell("both_fail", "fail both", "plain")
    regressed, fixed = build_cell("regressed", "regressed", "bad"), build_cell("fixed", "fixed", "good")
    if has_repeated_samples:
        header = ["Always pass in both", "Pass less often", "Pass more often", "Fail as often"]
        return Table(header, [[both_pass, regressed, fixed, both_fail]])
    return Table(
        ["", f"{candidate_name} passes", f"{candidate_name} fails"],
        [[f"{baseline_name} passes", both_pass, regressed], [f"{baseline_name} fails", fixed, both_fail]],
    )


def provenance(comparison: Comparison) -> Page:
    """Render both runs' versions and manifests, and the settings in which they differ.

    Parameters
    ----------
    comparison : Comparison
        The result of `compare`.

    Returns
    -------
    Page
    """
    baseline, candidate = comparison.baseline, comparison.candidate
    rows = [
        ["dataset version", baseline.dataset_version, candidate.dataset_version],
        ["scorer version", baseline.scorer_version, candidate.scorer_version],
    ]
    changed_settings = [
        [name, *(MISSING_VALUE_TEXT if value is None else format_display_value(value)[:600] for value in values)]
        for name, values in comparison.manifest_changes.items()
    ]
    return Page(
        Heading("Provenance"),
        Text(
            "The versions, then each setting in which the manifests differ."
            if changed_settings
            else "The manifests record no difference.",
            is_note=True,
        ),
        Table(["", "Baseline", "Candidate"], rows + changed_settings),
        signatures(candidate),
        manifest(baseline, "The baseline's manifest"),
        manifest(candidate, "The candidate's manifest"),
    )

"""Views of the promotion log and of a run's verification."""

from evaltools.errors import format_truncated_list
from evaltools.gating.baselines import Baselines
from evaltools.scoring.verification import Verification
from evaltools.text.figures import MISSING_VALUE_TEXT, format_count, format_points, percent, span
from evaltools.views.blocks import Banner, Bullets, Page, Table, Text


def render_promotion_log(baselines: Baselines) -> Page:
    if not baselines.log:
        return Page(Text('No baseline yet. Freeze a run with `evaltools baseline promote RUN --reason "..."`.'))
    rows, comparability_notes = [], []
    for entry in baselines.log:
        micro, change = entry["shipped"]["micro"], entry["change"]
        change_text = (
            f"{format_points(change['delta'])} ({span(change['low'], change['high'], 'points')})"
            if change
            else MISSING_VALUE_TEXT
        )
        rows.append(
            [
                entry["name"],
                entry["when"][:10],
                format_count(micro["n"]),
                percent(micro["rate"]),
                span(micro["low"], micro["high"]),
                change_text,
                entry["reason"],
            ]
        )
        comparability_notes += [
            f"{entry['name']} cannot be compared with the one before: {text}." for text in entry["comparability_lost"]
        ]
    return Page(
        Table(["Baseline", "Promoted", "n", "Pass rate", "95% interval", "Change", "Reason"], rows),
        Bullets(comparability_notes),
    )


def render_verification(verification: Verification) -> Page:
    name = verification.directory.name
    if not verification:
        return Page(Banner("Failed", f"{name} is not what was saved.", "bad"), Bullets(verification.problems[:20]))
    integrity_clause = "is as it was promoted" if verification.frozen else "contains the outputs that were scored"
    updates = [
        f"{update.scorer}: scorer updated from {update.stored} to {update.installed}."
        for update in verification.updated_scorers
    ]
    if updates:
        updates.append(
            "An updated scorer's stored scores are taken as given here; compare, gate and report rescore the outputs."
        )
    if verification.updated_outcome_count:
        updates.append(
            f"Outcome rules updated: {format_count(verification.updated_outcome_count, 'answer')} stored as unchecked "
            "failed a check or had no complete output, which now counts as not passed. The scores are unchanged."
        )
    updated_names = {update.scorer for update in verification.updated_scorers}
    unavailable_scorers = [scorer for scorer in verification.not_rederived if scorer not in updated_names]
    unavailable_note = (
        "Not re-derived, since they are not available in the same version: "
        f"{format_truncated_list(unavailable_scorers, 10)}."
    )
    return Page(
        Banner(
            "Verified",
            f"{name} {integrity_clause}, and its report follows from them "
            f"({format_count(len(verification.rederived), 'scorer')} run again).",
            "good",
        ),
        Bullets(updates) if updates else None,
        Text(unavailable_note) if unavailable_scorers else None,
    )

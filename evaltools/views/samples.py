"""Every sample of a run. The list of failures, in contrast, has one sample for each case."""

from __future__ import annotations

from evaltools.scoring.outcomes import build_failure_reason_expr
from evaltools.scoring.scored import Scored
from evaltools.views.blocks import Badge, Collapsible, Page, Table
from evaltools.views.cases import CaseBlock, CaseListBlock, OutputPanel, get_case_display_fields, get_cases_by_id

__all__ = ["answers"]


def answers(scored: Scored, most: int = 40) -> Page:
    """Render the outcome and failure reason of each sample, followed by the outputs.

    Parameters
    ----------
    scored : Scored
        The result of `score` or `load`.
    most : int, default 40
        The maximum number of answers to display.

    Returns
    -------
    Page
    """
    listed_answers = scored.answers.head(most).select(
        "id", "sample", "output", "outcome", reason=build_failure_reason_expr()
    )
    case_by_id, rows, case_blocks = get_cases_by_id(scored.cases, listed_answers["id"]), [], []
    for case_id, sample, output, outcome, reason in listed_answers.rows():
        badge = Badge(outcome, "good" if outcome == "pass" else "bad")
        rows.append([case_id, str(sample), badge, reason or ""])
        panel = OutputPanel("Output", output, reason, badge.tone)
        case_blocks.append(
            CaseBlock(f"{case_id}, sample {sample}", [badge], get_case_display_fields(case_by_id[case_id]), [panel])
        )
    answer_count = scored.answers.height
    title = "Read the answers" if answer_count <= most else f"Read these first {most} of {answer_count:,} answers"
    return Page(
        Table(["Case", "Sample", "Outcome", "Reason"], rows),
        Collapsible(title, Page(CaseListBlock(case_blocks, answer_count, ".answers"))),
    )

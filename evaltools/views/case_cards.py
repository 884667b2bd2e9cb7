"""Case cards from scored runs, for the static lists and for the full list of an exported page."""

from collections.abc import Iterator, Sequence

import polars as pl

from evaltools.scoring.outcomes import build_failure_reason_expr
from evaltools.scoring.scored import Scored
from evaltools.tables import Row, to_rows
from evaltools.text.figures import format_number, percent
from evaltools.views.blocks import Badge, Tone
from evaltools.views.cases import (
    CaseBlock,
    Field,
    OutputPanel,
    format_display_value,
    format_output_text,
    get_case_display_fields,
    get_outcome_tone,
)
from evaltools.views.transcripts import align_transcripts, attach_transcript

NamedRun = tuple[str, Scored]
_BATCH_ROW_COUNT = 1_000
_TONE_BY_CHANGE: dict[str, Tone] = {"regressed": "bad", "fixed": "good"}


def select_representative_answers(run: Scored, rows: pl.DataFrame, passing_change: str | None) -> pl.DataFrame:
    """Return one row of `run.answers` for each `id` in `rows`, with its `row` in `run.aligned` and its `reason`.

    Of several samples, it is the first that passes if the case's `change` is `passing_change`, else the first that
    does not pass.
    """
    has_change = passing_change is not None and "change" in rows.columns
    keys = rows.select("id", prefers_pass=pl.col("change").eq_missing(passing_change) if has_change else False)
    answers = (
        run.answers.with_row_index("row")
        .join(keys, on="id")
        .sort(pl.col("outcome").is_in(["pass", "unchecked"]) != pl.col("prefers_pass"), "row")
        .unique("id", keep="first")
        .select("id", "row", "outcome", "cause", "scorers", reason=build_failure_reason_expr())
    )
    shares = run.tally.select("id", "share")
    return (
        keys.select("id")
        .join(answers, on="id", maintain_order="left")
        .join(shares, "id", "left", maintain_order="left")
    )


def select_answers_by_run(runs: Sequence[NamedRun], rows: pl.DataFrame) -> list[pl.DataFrame]:
    """Return `select_representative_answers` for one run, or for a baseline and a candidate."""
    passing_changes = ["regressed", "fixed"] if len(runs) == 2 else [None]
    return [
        select_representative_answers(run, rows, change) for (_, run), change in zip(runs, passing_changes, strict=True)
    ]


def iter_case_blocks(
    runs: Sequence[NamedRun], rows: pl.DataFrame, other_columns: Sequence[str] = (), with_diagnostics: bool = False
) -> Iterator[CaseBlock]:
    """Yield a card for each `id` in `rows`, with one output from each of `runs`.

    With two runs, `rows` also has the columns `change` and `flaky` of `Comparison.pairs`. Rows are converted in
    batches, so a caller that stops early does not pay for the rest.
    """
    answers_by_run = select_answers_by_run(runs, rows)
    for offset in range(0, rows.height, _BATCH_ROW_COUNT):
        answers_by_side, results_by_side = [], []
        for (name, run), all_answers in zip(runs, answers_by_run, strict=True):
            answers = all_answers.slice(offset, _BATCH_ROW_COUNT)
            diagnostics = _format_diagnostics(run, answers["row"]) if with_diagnostics else {}
            answers_by_side.append(
                [answer | {"run": name, "diagnostics": diagnostics.get(answer["row"])} for answer in answers.to_dicts()]
            )
            results_by_side.append(to_rows(run.aligned.results[answers["row"]]))
        cases = to_rows(run.aligned.cases[answers["row"]])
        for index, (case, pair) in enumerate(zip(cases, rows.slice(offset, _BATCH_ROW_COUNT).to_dicts(), strict=True)):
            yield _build_case_block(
                case,
                pair,
                [side[index] for side in answers_by_side],
                [side[index] for side in results_by_side],
                other_columns,
            )


def _format_diagnostics(run: Scored, row_indices: pl.Series) -> dict[int, str]:
    """Return the values of the diagnostics as one line, for each of `row_indices` that has any."""
    names = [spec.name for spec in run.specs if not spec.check]
    scores = run.table.filter(pl.col("row").is_in(row_indices.implode()) & pl.col("scorer").is_in(names))
    scores = scores.drop_nulls("value").sort("row", "scorer")
    text_by_value = {value: format_number(value) for value in scores["value"].unique()}
    text = pl.col("scorer") + " " + pl.col("value").replace_strict(text_by_value, return_dtype=pl.String)
    return dict(scores.with_columns(text=text).group_by("row").agg(pl.col("text").str.join(", ")).rows())


def _build_case_block(
    case: Row, pair: Row, answers: Sequence[Row], results: Sequence[Row], other_columns: Sequence[str]
) -> CaseBlock:
    badges = [Badge(case["capability"], "plain")]
    if len(answers) == 1:
        badges.append(Badge(answers[0]["outcome"], get_outcome_tone(answers[0]["outcome"])))
        badges += [Badge(failed_check["scorer"], "plain") for failed_check in answers[0]["scorers"]]
    elif pair["change"]:
        badges.append(Badge(pair["change"], _TONE_BY_CHANGE.get(pair["change"], "plain")))
    if pair.get("flaky"):
        badges.append(Badge("flaky", "unsure"))
    panels = align_transcripts(
        [
            attach_transcript(_build_output_panel(answer, result, len(answers) > 1), result)
            for answer, result in zip(answers, results, strict=True)
        ]
    )
    other_fields = [
        Field(name, format_display_value(case[name])) for name in other_columns if case.get(name) is not None
    ]
    score_fields = [
        Field(f"{answer['run']} scores", answer["diagnostics"]) for answer in answers if answer["diagnostics"]
    ]
    return CaseBlock(case["id"], badges, get_case_display_fields(case), panels, score_fields + other_fields)


def _build_output_panel(answer: Row, result: Row, is_paired: bool) -> OutputPanel:
    label = answer["run"]
    if is_paired:
        label += f": {answer['outcome']}"
    elif answer["cause"]:
        label += f", attributed to {answer['cause']}"
    if (answer["share"] or 0) % 1:
        label += f" ({percent(answer['share'])} of samples pass)"
    return OutputPanel(
        label,
        format_output_text(result["output"], result.get("tool_calls")),
        answer["reason"],
        get_outcome_tone(answer["outcome"]),
        outcome=answer["outcome"],
    )

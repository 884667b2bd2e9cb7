"""Views of a leaderboard, a swap decision, a schedule and a tournament."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from evaltools.errors import format_truncated_list
from evaltools.ranking import Ranking, RankingDiagnostics, Schedule, SwapDecision
from evaltools.ranking.case_filter import format_exclusion_note
from evaltools.text.figures import MISSING_VALUE_TEXT, format_count, format_number, percent, span
from evaltools.views.blocks import (
    Badge,
    Banner,
    Bullets,
    Cell,
    ChartBlock,
    Heading,
    IntervalBar,
    Page,
    Table,
    Text,
    Tone,
)
from evaltools.views.escaping import collapse_to_line
from evaltools.views.judges import render_arena
from evaltools.views.metric_tables import build_rate_cells

__all__ = ["matrix", "segments"]

if TYPE_CHECKING:
    from evaltools.judges.tournament import Tournament

_METHOD_LABELS = {"bradley_terry": "Bradley–Terry", "elo": "Elo", "skill": "Bayesian skill"}
_TONE_BY_VERDICT: dict[str, Tone] = {"swap": "good", "keep": "bad", "inconclusive": "unsure"}
EFFECT_LABELS = {"position": "Being shown first", "length": "An answer twice as long"}
_MAX_SEGMENTS = 8


def format_rating(points: float | None, sign: str = "") -> str:
    return MISSING_VALUE_TEXT if points is None else f"{round(points):{sign}d}"


def format_rating_interval(row: dict[str, Any], sign: str = "") -> str:
    return (
        MISSING_VALUE_TEXT
        if row["low"] is None
        else f"{format_rating(row['low'], sign)} to {format_rating(row['high'], sign)}"
    )


def _format_rank_range(row: dict[str, Any]) -> str:
    return " to ".join(map(str, dict.fromkeys((row["best_rank"], row["worst_rank"]))))


def _render_headline(ranking: Ranking) -> Banner:
    if len(ranking.groups) > 1:
        return Banner("No single order", f"The models fall into {len(ranking.groups)} groups that never met.", "unsure")
    leader, *other_rows = ranking.table.to_dicts()
    contenders = [row["model"] for row in other_rows if row["best_rank"] == 1]
    if leader["worst_rank"] == 1 and not contenders:
        return Banner("Clear leader", f"{leader['model']} is ahead of every other model.", "good")
    contenders = contenders or [row["model"] for row in other_rows[: leader["worst_rank"] - 1]]
    return Banner(
        "No clear leader",
        f"{leader['model']} rates highest, but {format_truncated_list(contenders, 3)} could be better.",
        "unsure",
    )


def render_ranking(ranking: Ranking) -> Page:
    settings, votes = ranking.ratings.settings, ranking.ratings.votes
    level, groups = f"{100 * settings.level:g}%", ranking.table.partition_by("group")
    tables = []
    for group_number, group in enumerate(groups, 1):
        bounds = pl.concat([group["low"], group["rating"], group["high"]]).drop_nulls().to_numpy()
        scale = (float(bounds.min()) - 1, float(bounds.max()) + 1)
        rows: list[list[Cell]] = [
            [
                str(row["rank"]),
                row["model"],
                format_rating(row["rating"]),
                format_rating_interval(row),
                IntervalBar(row["rating"], row["low"], row["high"], scale),
                _format_rank_range(row),
                format_count(row["n"]),
            ]
            for row in group.to_dicts()
        ]
        header = ["Rank", "Model", "Rating", f"{level} interval", "", "Could rank", "Votes"]
        tables.append(Page(Heading(f"Group {group_number}", 3) if len(groups) > 1 else None, Table(header, rows)))
    effects = [
        f"{EFFECT_LABELS[name]} is worth {format_rating(effect['points'], '+')} points "
        f"({format_rating_interval(effect, '+')}), now controlled for."
        for name, effect in ranking.effects.items()
    ]
    independence_clause = (
        f"on {format_count(votes.cluster_count, 'prompt')}"
        if votes.cluster_count
        else "with no prompt_id, taken as independent"
    )
    judge_note = (
        f" Evaluator: {format_truncated_list(judges)}." if (judges := ranking.ratings.match_log.judges.names) else ""
    )
    order_note = " These ratings depend on the order of the votes, so each interval also spans Bradley–Terry's."
    return Page(
        _render_headline(ranking),
        Bullets(ranking.notes + effects),
        *tables,
        Text(
            f"{_METHOD_LABELS[settings.method]} ratings from {format_count(float(votes.count.sum()), 'vote')} "
            f"{independence_clause}.{judge_note}"
        ),
        Text(
            "A lead of 100 points wins 64% of the time, a tie counting half. Preference is no test of correctness."
            + (order_note if settings.method != "bradley_terry" else ""),
            is_note=True,
        ),
    )


def build_ranking_chart(ranking: Ranking) -> Any:
    from evaltools.views.charts import build_interval_chart

    group = pl.format("group {}: ", "group") if len(ranking.groups) > 1 else pl.lit("")
    rows = ranking.table.select("low", "high", label=group + pl.format("{} (n = {})", "model", "n"), value="rating")
    return build_interval_chart(
        rows, f"Rating, and its {100 * ranking.ratings.settings.level:g}% interval", is_proportion=False
    )


def _build_matrix_chart(ranking: Ranking, max_models: int = 12) -> Any:
    """Plot the win probabilities among the `max_models` top-rated models."""
    import altair as alt

    from evaltools.views import charts

    names, order = (
        [collapse_to_line(name) for name in ranking.table["model"][:max_models]],
        ranking.ratings.order[:max_models],
    )
    probabilities, connected_mask = ranking.ratings.win_probabilities, ranking.ratings.fit.connected_mask
    cells = [
        {"model": model, "opponent": opponent, "p": float(probabilities[i, j])}
        for i, model in zip(order, names, strict=True)
        for j, opponent in zip(order, names, strict=True)
        if i != j and connected_mask[i, j]
    ]
    base = charts.Chart(charts.to_chart_data(pl.DataFrame(cells))).encode(
        x=alt.X("opponent:N", sort=names, title=None, axis=alt.Axis(orient="top", labelAngle=-35, labelLimit=150)),
        y=alt.Y("model:N", sort=names, title=None),
    )
    color_scale = alt.Scale(
        domain=[0, 0.5, 1], range=[charts.BAD_COLOR, "#eef0f3", charts.GOOD_COLOR], interpolate="rgb"
    )
    tiles = base.mark_rect().encode(color=alt.Color("p:Q", scale=color_scale, legend=None))
    labels = base.mark_text(color="#111").encode(text=alt.Text("p:Q", format=".0%"))
    return charts.apply_theme((tiles + labels).properties(width=46 * len(names), height=28 * len(names)))


def matrix(ranking: Ranking, most: int = 12) -> Page:
    """Render the win probability of each pair of models as a heat map.

    Parameters
    ----------
    ranking : Ranking
        The result of `rank`.
    most : int, default 12
        The maximum number of top-rated models to display.

    Returns
    -------
    Page
    """
    limit_clause = f", among the first {most}" if ranking.table.height > most else ""
    description = f"The probability that the row's model beats the column's{limit_clause}, according to the ratings"
    return Page(
        Heading("Who beats whom"),
        Text(f"{description}."),
        ChartBlock(lambda: _build_matrix_chart(ranking, most), description),
    )


def segments(ranking: Ranking) -> Page:
    """Render the ratings within the largest segments, side by side.

    Parameters
    ----------
    ranking : Ranking
        The result of `rank`.

    Returns
    -------
    Page
        Empty if `rank` was called without `by`.
    """
    if not ranking.segments:
        return Page()
    vote_counts = {name: float(segment.ratings.votes.count.sum()) for name, segment in ranking.segments.items()}
    segment_names = sorted(sorted(vote_counts, key=lambda name: -vote_counts[name])[:_MAX_SEGMENTS])
    segment_rankings = [ranking.segments[name] for name in segment_names]
    rating_columns = [
        {
            row["model"]: f"{format_rating(row['rating'])} ({format_rating_interval(row)})"
            + (f" in group {row['group']}" if len(segment.groups) > 1 else "")
            for row in segment.table.to_dicts()
        }
        for segment in segment_rankings
    ]
    rows = [
        [model, *(column.get(model, MISSING_VALUE_TEXT) for column in rating_columns)]
        for model in ranking.table["model"]
    ]
    notes = [
        f"{name}: {note}"
        for name, segment in zip(segment_names, segment_rankings, strict=True)
        for note in segment.notes
        if note not in ranking.notes
    ]
    if len(vote_counts) > len(segment_names):
        notes.append(
            f"These are the largest {len(segment_names)} of {len(vote_counts):,} segments; `.segments` has them all."
        )
    return Page(
        Heading(f"By {ranking.by}"),
        Table(["Model", *(f"{name} (n = {format_count(vote_counts[name])})" for name in segment_names)], rows),
        Bullets(notes),
        Text("Each segment has its own mean of 1000, so compare down a column and not across.", is_note=True),
    )


def render_swap_decision(decision: SwapDecision) -> Page:
    incumbent, challenger, rule, votes_needed = (
        decision.incumbent,
        decision.challenger,
        decision.rule,
        decision.votes_needed,
    )
    votes_note = (
        f" About {format_count(votes_needed, 'more vote')} between them, on new prompts, would settle it."
        if votes_needed
        else ""
    )
    message_by_verdict = {
        "swap": f"Replace {incumbent} with {challenger}.",
        "keep": f"Keep {incumbent}: {challenger} does not win often enough.",
        "inconclusive": (
            f"Keep {incumbent} for now: these votes do not show whether {challenger} wins often enough.{votes_note}"
        ),
    }
    rows: list[list[Cell]] = [
        [
            "(all votes)" if row["segment"] is None else row["segment"],
            format_count(row["met"]),
            *build_rate_cells(row["probability"], row["low"], row["high"]),
            Badge(row["verdict"], _TONE_BY_VERDICT[row["verdict"]]),
        ]
        for row in decision.table.to_dicts()
    ]
    cost_clause = f", raised from {percent(rule.threshold)} for costing {rule.cost_ratio:g} times as much"
    return Page(
        Banner(decision.verdict, message_by_verdict[decision.verdict], _TONE_BY_VERDICT[decision.verdict]),
        Bullets(decision.reasons),
        Table(["Segment", "Times met", "Challenger wins", "Bounds", "", "Verdict"], rows),
        Text(
            f"Every lower bound must clear {percent(rule.cost_adjusted_threshold)}"
            f"{cost_clause if rule.cost_adjusted_threshold > rule.threshold else ''}."
        ),
    )


def render_schedule(schedule: Schedule) -> Page:
    message_by_status = {
        "open": f"Play these {format_count(schedule.table.height, 'match', 'matches')} next.",
        "settled": "The goal is settled, and needs no more votes.",
        "exhausted": "The open pairs have played every prompt; add cases to settle them.",
    }
    model_columns = "model_a", "model_b"
    pairs = schedule.table.group_by(
        a=pl.min_horizontal(model_columns), b=pl.max_horizontal(model_columns), reason="reason"
    ).len()
    rows = [
        [model_a, model_b, format_count(match_count), reason]
        for model_a, model_b, reason, match_count in pairs.sort(-pl.col("len").cast(int), "a", "b", "reason").rows()
    ]
    return Page(
        Banner(
            "",
            f"{message_by_status[schedule.status]} "
            f"Settled so far: {format_count(schedule.resolved_pairs.height, 'pair')}.",
        ),
        Table(["Model", "Against", "Matches", "Aim"], rows),
        Text(format_exclusion_note(schedule.excluded_counts)) if schedule.excluded_counts else None,
    )


def render_tournament(tournament: Tournament) -> Page:
    goal = "the best model" if tournament.schedule_config.goal == "best" else "the complete order"
    message_by_stop_reason = {
        "settled": f"Stopped because {goal} is settled.",
        "exhausted": f"The prompts ran out before {goal} was settled; add cases.",
        "budget": f"The budget ran out before {goal} was settled; call again with a larger one.",
    }
    return Page(
        render_ranking(tournament.ranking),
        Text(message_by_stop_reason[tournament.stopped]),
        render_arena(tournament.arena),
    )


def render_ranking_diagnostics(diagnostics: RankingDiagnostics) -> Page:
    describers: dict[str, tuple[str, Callable[[dict[str, Any]], _Finding]]] = {
        "held_out": ("Held-out prediction", _describe_held_out),
        "stability": ("Stability over time", _describe_stability),
        "cycles": ("Preference cycles", _describe_cycles),
        "position": ("Position bias", partial(_describe_bias, "position", diagnostics.ratings.settings.control)),
        "length": ("Length bias", partial(_describe_bias, "length", diagnostics.ratings.settings.control)),
        "prompts": ("Uninformative prompts", _describe_prompts),
    }
    rows: list[list[Cell]] = []
    for name, (title, describe) in describers.items():
        if "skipped" in (entry := diagnostics.report[name]):
            rows.append([title, "not run", f"Not run, because {entry['skipped']}."])
        else:
            finding = describe(entry)
            rows.append([title, Badge("look", "unsure") if finding.is_concern else Badge("none", "good"), finding.text])
    return Page(Heading("Can the ranking be trusted?"), Table(["Check", "Concern", "Finding"], rows))


class _Finding(NamedTuple):
    is_concern: bool
    text: str


def _describe_held_out(entry: dict[str, Any]) -> _Finding:
    accuracy, loss, chance_loss = entry["accuracy"], entry["log_loss"], entry["chance_log_loss"]
    text = (
        f"The ratings pick the winner in {percent(accuracy['value'])} ({span(accuracy['low'], accuracy['high'])}) of "
        f"{format_count(accuracy['n'], 'decisive vote')}. Log loss is {format_number(loss['value'])} "
        f"({span(loss['low'], loss['high'], 'number')}); random guessing gets {format_number(chance_loss)}."
    )
    if entry["unpredicted"]:
        text += f" {format_count(entry['unpredicted'], 'vote')} could not be predicted."
    return _Finding(loss["high"] is None or loss["high"] >= chance_loss, text)


def _describe_stability(entry: dict[str, Any]) -> _Finding:
    changes = [f"{row['model']} ({format_rating(row['change'], '+')})" for row in entry["models"] if row["moved"]]
    text = f"{percent(entry['same_order'])} of pairs keep their order from the first half of the votes to the second."
    if changes:
        return _Finding(True, f"{text} Moved by more than noise: {format_truncated_list(changes)}.")
    return _Finding(False, f"{text} No model moved by more than noise.")


def _describe_cycles(entry: dict[str, Any]) -> _Finding:
    cycles = [f"{row['first']} > {row['second']} > {row['third']} > {row['first']}" for row in entry["cycles"]]
    text = f"Of {format_count(entry['triples'], 'triple')} that all met, {format_count(entry['cyclic'])} form a cycle."
    if cycles:
        return _Finding(True, f"{text} Beyond noise, so that no one order fits: {format_truncated_list(cycles, 3)}.")
    return _Finding(False, f"{text} None is beyond noise.")


def _describe_bias(name: str, controls: Collection[str], entry: dict[str, Any]) -> _Finding:
    text = (
        f"{EFFECT_LABELS[name]} is worth {format_rating(entry['points'], '+')} points "
        f"({format_rating_interval(entry, '+')}), and wins {percent(entry['win_rate'])} between equals."
    )
    if entry["flagged"] and entry.get("both_orders"):
        text += " The ratings favour neither side, since each pair was judged in both orders; it adds ties."
    elif entry["flagged"]:
        text += " The ratings control for it." if name in controls else f' To remove it, rank with control="{name}".'
    if entry.get("assumed"):
        text += " With no shown_first column, model_a is taken as first."
    return _Finding(entry["flagged"] and name not in controls, text)


def _describe_prompts(entry: dict[str, Any]) -> _Finding:
    reasons = {"ties": "nearly all ties", "chance": "no better than chance", "reversed": "against the ranking"}
    prompts = [f"{row['prompt_id']} ({reasons[row['why']]})" for row in entry["prompts"]]
    total = format_count(entry["n"], "prompt")
    if prompts:
        return _Finding(True, f"{format_count(len(prompts))} of {total}: {format_truncated_list(prompts)}.")
    return _Finding(False, f"None found among {total}.")

"""Views of perplexity: corpus metrics, a comparison of models, and flagged texts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import polars as pl

from evaltools.analysis.perplexity import MIN_TEXTS_TO_FLAG, MIN_TOKENS_TO_FLAG, Perplexity
from evaltools.stats.paired import EMPTY_PAIRED_ESTIMATE
from evaltools.text.figures import format_count, format_number, span
from evaltools.views.blocks import Badge, Bullets, ChartBlock, Heading, Page, Table, Text, Tiles
from evaltools.views.escaping import collapse_to_line

__all__ = ["flags", "lineup", "novel"]

_FLAG_DESCRIPTIONS = {
    "easy": "An easy text may have been in the training data, or may only be formulaic.",
    "repetitive": "A repetitive text is easy because it predicts itself.",
    "gibberish": "Gibberish may also be another language, code or a table.",
}


def render_perplexity(result: Perplexity) -> Page:
    empty_text_count = int((result.table["tokens"] == 0).sum())
    texts = format_count(result.table.height - empty_text_count, "text")
    return Page(
        Tiles(
            [
                ("Perplexity", format_number(result.perplexity), f"{format_count(result.tokens, 'token')} in {texts}"),
                ("Cross entropy", format_number(result.cross_entropy), "nats per token"),
                ("Bits per character", format_number(result.bits_per_char), ""),
                ("Bits per byte", format_number(result.bits_per_byte), ""),
            ]
        ),
        Text(f"Left out for having no token to predict: {format_count(empty_text_count, 'text')}.")
        if empty_text_count
        else None,
        Text(result.signature, is_note=True),
    )


def lineup(results: Sequence[Perplexity]) -> Page:
    """Render a table of models on the same texts, with each one's paired change in bits per byte.

    Parameters
    ----------
    results : sequence of Perplexity
        The results of `perplexity`. Changes are relative to the first.

    Returns
    -------
    Page
    """
    rows = []
    for result in results:
        change = EMPTY_PAIRED_ESTIMATE if result is results[0] else result.change_from(results[0])
        metrics = result.tokens, result.perplexity, result.bits_per_byte
        name = result.signature.partition("|")[0]
        rows.append(
            [
                name,
                *map(format_number, metrics),
                format_number(change.delta, True),
                span(change.low, change.high, "number"),
            ]
        )
    return Page(
        Table(["Model", "Tokens", "Perplexity", "Bits per byte", "Change in bits", "95% interval"], rows),
        Text("Lower is better. Perplexity compares only between models that share a tokenizer.", is_note=True),
    )


def _build_text_rows(frame: pl.DataFrame) -> list[list[str | Badge]]:
    return [
        [
            row["id"],
            format_number(row["perplexity"]),
            format_number(row["bits_per_byte"]),
            collapse_to_line(row["text"] or "", 160),
        ]
        for row in frame.to_dicts()
    ]


def flags(result: Perplexity, most: int = 30) -> Page:
    """Render the texts that are flagged as easy, repetitive or gibberish.

    Parameters
    ----------
    result : Perplexity
        The result of `perplexity`.
    most : int, default 30
        The maximum number of texts to display.

    Returns
    -------
    Page
    """
    if result.tokens and result.bits_per_byte is None:
        return Page(Text("Flags need bits per byte: give the texts, and a log-probability for every token."))
    if not result.flags["z"].count():
        return Page(
            Text(f"Flags need at least {MIN_TEXTS_TO_FLAG} texts, each of {MIN_TOKENS_TO_FLAG} tokens or more.")
        )
    flagged_texts = result.flags.drop_nulls("flag").sort(pl.col("z").abs(), descending=True)
    listed_texts = flagged_texts.head(most).sort("z")
    rows = [
        [Badge(flag, "unsure"), *row]
        for flag, row in zip(listed_texts["flag"], _build_text_rows(listed_texts), strict=True)
    ]
    return Page(
        Heading(f"{format_count(flagged_texts.height)} of {format_count(result.table.height, 'text')} flagged", 3),
        ChartBlock(lambda: build_perplexity_chart(result), "The texts by bits per byte"),
        Table(["Flag", "Id", "Perplexity", "Bits per byte", "Text"], rows),
        Bullets([description for flag, description in _FLAG_DESCRIPTIONS.items() if flag in flagged_texts["flag"]]),
    )


def novel(result: Perplexity, n: int = 5) -> Page:
    """Render the texts that the model predicts worst.

    Parameters
    ----------
    result : Perplexity
        The result of `perplexity`.
    n : int, default 5
        The number of texts.

    Returns
    -------
    Page
    """
    return Page(
        Heading("The texts that the model knows least", 3),
        Table(["Id", "Perplexity", "Bits per byte", "Text"], _build_text_rows(result.novel(n))),
    )


def build_perplexity_chart(result: Perplexity) -> Any:
    import altair as alt

    from evaltools.views.charts import NEUTRAL_COLOR, PALETTE, apply_theme, to_chart_data

    bin_start = (pl.col("bits_per_byte") * 10).floor() / 10
    bins = result.flags.drop_nulls("bits_per_byte").group_by(pl.col("flag").fill_null("usual"), start=bin_start).len()
    bins = bins.sort("start", "flag").with_columns(end=pl.col("start") + 0.1, top=pl.col("len").cum_sum().over("start"))
    color_scale = alt.Scale(
        domain=["usual", *_FLAG_DESCRIPTIONS], range=[NEUTRAL_COLOR, PALETTE[0], PALETTE[2], PALETTE[1]]
    )
    bars = alt.Chart(to_chart_data(bins.with_columns(base=pl.col("top") - pl.col("len")))).mark_rect()
    bars = bars.encode(
        x=alt.X("start:Q", title="Bits per byte", axis=alt.Axis(tickCount=8)),
        x2="end:Q",
        y=alt.Y("top:Q", title="Texts", axis=alt.Axis(tickCount=4, tickMinStep=1)),
        y2="base:Q",
        color=alt.Color("flag:N", title=None, scale=color_scale),
    )
    return apply_theme(bars.properties(width=520, height=140))

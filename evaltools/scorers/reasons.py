"""Quoting text in a failure reason, for one row and for a column."""

from collections.abc import Sequence

import polars as pl

MAX_QUOTED_LENGTH = 120
MAX_QUOTED_ITEMS = 8


def quote_text(value: object) -> str:
    """Return `value` in double quotes, truncated to `MAX_QUOTED_LENGTH` characters."""
    text = str(value)
    return f'"{text[:MAX_QUOTED_LENGTH]}…"' if len(text) > MAX_QUOTED_LENGTH else f'"{text}"'


def quote_texts(texts: Sequence[str], separator: str = ", ") -> str:
    """Quote and join the first `MAX_QUOTED_ITEMS` of `texts`."""
    return quote_text(texts[0]) if len(texts) == 1 else separator.join(map(quote_text, texts[:MAX_QUOTED_ITEMS]))


def quote_column(texts: pl.Expr) -> pl.Expr:
    """`quote_text` for a column."""
    head = texts.str.head(MAX_QUOTED_LENGTH)
    suffix = pl.when(head.str.len_bytes() < texts.str.len_bytes()).then(pl.lit('…"')).otherwise(pl.lit('"'))
    return pl.concat_str(pl.lit('"'), head, suffix)


def build_check_scores(passed: pl.Series, reason: pl.Expr, **columns: pl.Series) -> pl.DataFrame:
    """Return a check's scores: 1 or 0, and for a failure the `reason` expression evaluated on `columns`."""
    return pl.DataFrame({"passed": passed, **columns}).select(
        value=pl.col("passed").cast(pl.Float64),
        passed="passed",
        reason=pl.when(~pl.col("passed")).then(reason),
    )

"""Token prices, and the cost of requests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import polars as pl

from evaltools.config import NonNegativeFloat, build_dataclass, validate_field_types
from evaltools.errors import InputError
from evaltools.tables.raw import Row
from evaltools.tables.schema import ANSWERED_STATUSES

Number = TypeVar("Number", float, pl.Expr)

TOKEN_COLUMNS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_tokens", "cache_write_1h_tokens")
"""`input_tokens` includes the cache counts, and `cache_write_tokens` includes `cache_write_1h_tokens`."""
BATCH_ID_COLUMN = "provider_batch_id"
"""The id of the batch job that generated an output, which is then priced at `Prices.batch_factor`."""


@dataclass(frozen=True)
class Prices:
    """Prices per million tokens.

    By default a cache read costs the same as `input`, a cache write 1.25 times as much, and one for an hour twice.
    """

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None
    cache_write_1h: NonNegativeFloat | None = None
    batch_factor: NonNegativeFloat = 0.5

    def __post_init__(self) -> None:
        validate_field_types(self, "prices")

    def compute_cost(self, token_counts: Sequence[Number]) -> Number:
        """Return the cost of a request outside a batch job, given its counts of `TOKEN_COLUMNS`."""
        input_tokens, output_tokens, read_tokens, write_tokens, write_1h_tokens = token_counts
        read_price = self.input if self.cached_input is None else self.cached_input
        write_price = 1.25 * self.input if self.cache_write is None else self.cache_write
        write_1h_price = 2 * self.input if self.cache_write_1h is None else self.cache_write_1h
        cost = input_tokens * self.input - read_tokens * (self.input - read_price) + output_tokens * self.output
        surcharge = write_tokens * (write_price - self.input) + write_1h_tokens * (write_1h_price - write_price)
        return (cost + surcharge) / 1e6


def resolve_prices(prices: Mapping[str, Any] | None, model: str | None) -> Prices | None:
    """Return the prices of `model`. `prices` is `{"input": ..., "output": ...}`, or such a table by model name.

    A name also covers its dated ids: `gpt-4o` covers `gpt-4o-2024-08-06`, but not `gpt-4o-mini`.
    """
    if not prices:
        return None
    if not isinstance(prices, Mapping):
        raise InputError('prices must be a table such as {"input": 2.5, "output": 10}, per million tokens')
    if not all(isinstance(table, Mapping) for table in prices.values()):
        return build_dataclass(Prices, prices, "prices")
    by_name = {name: build_dataclass(Prices, table, f"the prices of {name}") for name, table in prices.items()}
    if model is None or model in by_name:
        return by_name.get(model or "")
    suffixes = {name: model.removeprefix(name).replace("-", "") for name in by_name if model.startswith(f"{name}-")}
    return next((by_name[name] for name, suffix in suffixes.items() if suffix.isdigit() and len(suffix) >= 4), None)


def is_billed_reply(row: Row) -> bool:
    """Return whether the model replied. A failed attempt with a `finish_reason` is a reply too."""
    return row["status"] in ANSWERED_STATUSES or row.get("finish_reason") is not None


class CostModel:
    """The cost of a request, for one row or for a frame.

    A request is priced by its `model` column, or else by `default_model`. Its cost is unknown if it has a reply and
    lacks a token count, or if it has no price; but a request without a reply that reports no tokens costs 0.
    """

    def __init__(self, prices: Mapping[str, Any] | None, default_model: str | None) -> None:
        self._prices = prices
        self._prices_by_model: dict[str | None, Prices | None] = {None: resolve_prices(prices, default_model)}

    def get_prices(self, model: str | None = None) -> Prices | None:
        """Return the prices of `model`, or else those of the default model."""
        if model not in self._prices_by_model:
            self._prices_by_model[model] = resolve_prices(self._prices, model) or self._prices_by_model[None]
        return self._prices_by_model[model]

    def compute_row_cost(self, row: Row) -> float | None:
        """Return the cost of one request, or None if it is unknown."""
        input_tokens, output_tokens = row.get("input_tokens"), row.get("output_tokens")
        has_reply = is_billed_reply(row)
        if has_reply and (input_tokens is None or output_tokens is None):
            return None
        if (prices := self.get_prices(row.get("model"))) is None:
            return None if has_reply or input_tokens or output_tokens else 0.0
        cost: float = prices.compute_cost([row.get(name) or 0.0 for name in TOKEN_COLUMNS])
        return cost * prices.batch_factor if row.get(BATCH_ID_COLUMN) else cost

    def compute_costs(self, results: pl.DataFrame) -> pl.Series | None:
        """Return `compute_row_cost` of each row, or None if any is unknown, since a partial sum would understate."""
        if not self._prices or not {"input_tokens", "output_tokens"} <= set(results.columns):
            return None
        has_reply = pl.col("status").is_in(ANSWERED_STATUSES)
        if "finish_reason" in results.columns:
            has_reply |= pl.col("finish_reason").is_not_null()
        if results.select((has_reply & (pl.col("input_tokens") + pl.col("output_tokens")).is_null()).any()).item():
            return None
        token_counts = [pl.col(name).fill_null(0) if name in results.columns else pl.lit(0) for name in TOKEN_COLUMNS]
        is_batched = pl.col(BATCH_ID_COLUMN).is_not_null() if BATCH_ID_COLUMN in results.columns else pl.lit(False)
        model = pl.col("model") if "model" in results.columns else pl.repeat(None, pl.len(), dtype=pl.String)
        cost: pl.Expr = pl.when(~has_reply & (token_counts[0] + token_counts[1] == 0)).then(0.0)
        for name in results.select(model.unique()).to_series():
            if prices := self.get_prices(name):
                model_cost = prices.compute_cost(token_counts) * pl.when(is_batched).then(
                    prices.batch_factor
                ).otherwise(1)
                cost = pl.when(model.eq_missing(pl.lit(name, pl.String))).then(model_cost).otherwise(cost)
        costs = results.select(cost).to_series()
        return None if costs.has_nulls() else costs

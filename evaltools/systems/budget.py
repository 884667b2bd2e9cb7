"""Tracking a run's cost, and enforcing `max_cost`."""

import asyncio
from collections.abc import Mapping
from typing import Any

from evaltools.errors import InputError, RunAborted
from evaltools.runs.prices import BATCH_ID_COLUMN, CostModel, is_billed_reply
from evaltools.tables import Row


class Budget:
    """Under `max_cost`, each request in flight reserves the cost of the most expensive request so far.

    Concurrency therefore falls as the limit nears, and the limit is exceeded by about one request at most.
    """

    def __init__(
        self, prices: Mapping[str, Any] | None = None, model: str | None = None, max_cost: float | None = None
    ) -> None:
        self._cost_model, self._has_prices, self._max_cost = CostModel(prices, model), bool(prices), max_cost
        # A function has no model name in advance, but its rows may name one.
        if max_cost is not None and not (self._cost_model.get_prices() or (prices and model is None)):
            raise InputError(
                f"max_cost needs the prices of {model or 'the system'}; "
                'pass prices={"input": 2.5, "output": 10}, per million tokens'
            )
        self.total_cost: float | None = None
        self.reserved_cost = 0.0
        """The highest possible cost of the pending batch jobs that this call does not collect."""
        self._max_request_cost: float | None = None
        self._has_unknown_cost = False
        self.in_flight_count = 0
        self._release_event = asyncio.Event()

    def record_cost(self, row: Row, is_from_previous_call: bool = False) -> None:
        """Add the cost of the attempt `row`. An unknown cost exhausts the budget, unless `is_from_previous_call`."""
        if not self._has_prices:
            return
        if (cost := self._cost_model.compute_row_cost(row)) is None:
            self._has_unknown_cost |= is_billed_reply(row) and not is_from_previous_call
        elif row.get("input_tokens") or row.get("output_tokens"):  # an unbilled request predicts no other's cost
            self.total_cost = (self.total_cost or 0) + cost
            self._max_request_cost = max(self._max_request_cost or 0, cost)

    def get_exhaustion_reason(self) -> str | None:
        """Return why no further request is allowed, or None."""
        if self._max_cost is None:
            return None
        if self._has_unknown_cost:
            return "max_cost cannot be enforced, because an output has no token counts or no price; omit max_cost"
        if (self.total_cost or 0) >= self._max_cost:
            return f"this run has cost {self.total_cost:.4g}, and max_cost is {self._max_cost:g}; raise it to continue"
        if (self.total_cost or 0) + self.reserved_cost >= self._max_cost:
            return (
                f"this run has cost {self.total_cost or 0:.4g}, a pending batch job may add {self.reserved_cost:.4g}, "
                f"and max_cost is {self._max_cost:g}; raise it, or pass batch=True (--batch) to collect the job"
            )
        return None

    def compute_batch_cost(self, input_tokens: int, output_tokens: int) -> float:
        """Return the cost of a request in a batch job, or 0 without prices."""
        row = {"status": "ok", "input_tokens": input_tokens, "output_tokens": output_tokens, BATCH_ID_COLUMN: "any"}
        return self._cost_model.compute_row_cost(row) or 0

    def require_affordable(self, max_batch_cost: float, max_tokens: int) -> None:
        """Raise RunAborted if batch jobs that cost up to `max_batch_cost` could exceed `max_cost`."""
        if reason := self.get_exhaustion_reason():
            raise RunAborted(reason)
        if self._max_cost is not None and (max_total := (self.total_cost or 0) + max_batch_cost) > self._max_cost:
            raise RunAborted(
                f"the batch job was not submitted: with {max_tokens:,} tokens in every output the run would cost "
                f"{max_total:.4g}, and max_cost is {self._max_cost:g}; raise max_cost, set a lower max_tokens on the "
                "system, or generate fewer cases with limit"
            )

    def try_reserve_slot(self) -> bool:
        """Reserve a slot for one request, and return False if the remaining budget does not allow it."""
        if self._max_cost is not None and self.in_flight_count:
            request_cost = self._max_cost if self._max_request_cost is None else self._max_request_cost
            if (self.total_cost or 0) + self.reserved_cost + self.in_flight_count * request_cost >= self._max_cost:
                return False
        self.in_flight_count += 1
        return True

    def release_slot(self) -> None:
        self.in_flight_count -= 1
        self._release_event.set()

    async def wait_for_release(self) -> None:
        self._release_event.clear()
        await self._release_event.wait()

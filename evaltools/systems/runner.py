"""The runner: bounded concurrency, a rate limit, a timeout and retries. It does no file I/O."""

import asyncio
import random
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from evaltools.errors import RunAborted
from evaltools.systems.attempts import (
    Attempt,
    GenerationJob,
    RejectionStreak,
    build_failure_row,
    parse_output_row,
)
from evaltools.systems.attempts import RunnerOptions as RunnerOptions
from evaltools.systems.budget import Budget
from evaltools.systems.protocol import RequestRejected, Session, System, Transient, UnreachableError, is_hidden_column
from evaltools.tables import Row, parse_case
from evaltools.text.redaction import redact_text

BACKOFF_SECONDS = 0.5
"""The delay before the first retry if the server sends no Retry-After. It doubles with each retry."""
MAX_BACKOFF_SECONDS = 30
MAX_RETRY_AFTER_SECONDS = 600.0
"""A longer Retry-After means that the quota is exhausted, and aborts the run."""
GRACE_PERIOD_SECONDS = 5.0
"""How long an aborted run waits for requests in flight."""
_PROBE_STREAK_LENGTH = 3
"""After this many rejections, jobs are taken from the end of the queue, since adjacent cases are often alike."""


class Runner:
    """Runs jobs, and calls `on_attempt` as each attempt ends."""

    def __init__(
        self,
        system: System,
        options: RunnerOptions,
        on_attempt: Callable[[Attempt], None],
        budget: Budget | None = None,
    ) -> None:
        self._system, self._options = system, options
        self._streak = RejectionStreak(on_attempt)
        self._config = options.resolve_concurrency_config(system)
        self._budget = budget or Budget()
        self._stop_event = asyncio.Event()
        self._stop_cause: BaseException | None = None
        self._next_request_time = 0.0
        self._paused_until = 0.0

    async def run_jobs(self, jobs: Sequence[GenerationJob], negotiated_parameters: Row | None = None) -> None:
        """Run all `jobs`, or raise RunAborted. `negotiated_parameters` is passed to `System.open_session`."""
        queue = deque(sorted(jobs, key=lambda job: str(job.request)) if self._config.is_batched else jobs)
        self._streak.has_stored_outputs = negotiated_parameters is not None
        async with self._system.open_session(self._config, negotiated_parameters) as session:
            worker_count = min(self._config.concurrency, len(jobs))
            workers = [asyncio.create_task(self._run_worker(session, queue)) for _ in range(worker_count)]
            try:
                _, pending = await asyncio.wait(workers, return_when=asyncio.FIRST_EXCEPTION)
                if pending:
                    await asyncio.wait(pending, timeout=GRACE_PERIOD_SECONDS)
            finally:
                self._stop_event.set()
                for worker in workers:
                    worker.cancel()
                await asyncio.gather(*workers, return_exceptions=True)
        if self._stop_cause:
            raise self._stop_cause
        self._streak.finish()

    async def _run_worker(self, session: Session, queue: deque[GenerationJob]) -> None:
        try:
            while queue and not self._stop_event.is_set():
                job = queue.pop() if self._streak.case_count >= _PROBE_STREAK_LENGTH else queue.popleft()
                await self._run_with_retries(session, job)
        except BaseException as error:
            self._request_stop(error)
            raise

    def _request_stop(self, cause: BaseException) -> None:
        self._stop_cause = self._stop_cause or cause
        self._stop_event.set()

    async def _run_with_retries(self, session: Session, job: GenerationJob) -> None:
        """Send the job's request until it has a valid output or its retries are exhausted."""
        while await self._acquire_request_slot():
            prior_rejection_count = self._streak.rejection_count
            try:
                row, failure = await self._make_attempt(session, job)
            finally:
                self._budget.release_slot()
            self._budget.record_cost(row)
            should_retry = job.conclude_attempt(row, isinstance(failure, Transient), self._system, self._options)
            if isinstance(failure, UnreachableError) and not should_retry:
                raise RunAborted(row["error"])
            attempt = Attempt(job, row, not should_retry, session.parameter_overrides)
            self._streak.add_attempt(attempt, failure, prior_rejection_count)
            if not should_retry:
                return
            if isinstance(failure, Transient):
                await self._apply_backoff(failure, job.retry_count - 1)

    async def _make_attempt(self, session: Session, job: GenerationJob) -> tuple[Row, Exception | None]:
        failure = None
        start_time = time.perf_counter()
        try:
            async with asyncio.timeout(self._config.timeout):
                row = await session.send_request(job.request, job.sample)
        except TimeoutError:
            # Not retried, because the server may have completed and billed the request.
            row = {"status": "timeout", "error": f"no answer within {self._config.timeout:g} s"}
        except (Transient, RequestRejected) as error:
            row, failure = build_failure_row(error), error
        if row.get("error"):
            row["error"] = redact_text(row["error"])
        if not self._config.is_batched and row.get("latency_s") is None:
            row["latency_s"] = round(time.perf_counter() - start_time, 6)
        return {"output": ""} | row, failure

    async def _acquire_request_slot(self) -> bool:
        """Wait until the budget, Retry-After and the rate limit allow a request. Return False if the run stops."""
        while not self._stop_event.is_set():
            if reason := self._budget.get_exhaustion_reason():
                self._request_stop(RunAborted(reason))
            elif self._streak.is_at_limit and self._budget.in_flight_count:
                # A rejection arrives sooner than an answer, so the requests in flight may yet end the streak.
                await self._budget.wait_for_release()
            elif self._streak.is_at_limit:
                self._streak.finish()
            elif (delay := max(self._paused_until, self._next_request_time) - time.monotonic()) > 0:
                await self._sleep_unless_stopped(delay)
            elif self._budget.try_reserve_slot():
                if self._options.rate_limit:
                    self._next_request_time = time.monotonic() + 60 / self._options.rate_limit
                return True
            else:
                await self._budget.wait_for_release()
        return False

    async def _apply_backoff(self, failure: Transient, retry_count: int) -> None:
        delay = compute_retry_delay(failure, retry_count)
        if failure.retry_after is None:
            await self._sleep_unless_stopped(delay)
        else:
            # Rate limits apply to the account, so all workers pause instead of exhausting their retries.
            self._paused_until = max(self._paused_until, time.monotonic() + delay)

    async def _sleep_unless_stopped(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stop_event.wait(), seconds)


def compute_retry_delay(failure: Transient, retry_count: int) -> float:
    """Return the seconds to wait after `failure`, which followed `retry_count` retries."""
    if failure.retry_after is None:
        return min(BACKOFF_SECONDS * 2.0 ** min(retry_count, 16), MAX_BACKOFF_SECONDS) * random.uniform(0.75, 1.25)
    if failure.retry_after > MAX_RETRY_AFTER_SECONDS:
        raise RunAborted(f"the server's Retry-After is {failure.retry_after / 60:,.0f} minutes ({failure})")
    return failure.retry_after


async def generate_single_output(system: System, case: Row | str, options: RunnerOptions | None = None) -> Row:
    """Return the outputs row for one case, without a run directory."""
    parsed_case = parse_case({"input": case} if isinstance(case, str) else case)
    visible_case = {name: value for name, value in parsed_case.items() if not is_hidden_column(name)}
    system.validate_cases([visible_case], 1)
    system.require_ready()
    attempts: list[Attempt] = []
    job = GenerationJob(visible_case, 0, system.build_request(visible_case))
    await Runner(system, options or RunnerOptions(), attempts.append).run_jobs([job])
    return parse_output_row(attempts[-1].row) | {"retries": len(attempts) - 1}

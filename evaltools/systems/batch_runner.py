"""Generating outputs through a provider's batch service: submit what is missing, wait, store, and repeat."""

from collections import Counter
from contextlib import suppress
from typing import cast

from evaltools.errors import RunAborted
from evaltools.runs import Run
from evaltools.runs.prices import BATCH_ID_COLUMN
from evaltools.runs.store import WriteAborted
from evaltools.systems.attempts import (
    Attempt,
    GenerationJob,
    RejectionStreak,
    RunnerOptions,
    build_failure_row,
    get_error_signature,
)
from evaltools.systems.batch_results import CANCELED_CODE, EXPIRED_CODE
from evaltools.systems.batch_services import BATCH_SERVICES, BatchServiceError
from evaltools.systems.batch_submission import BatchSubmitter
from evaltools.systems.budget import Budget
from evaltools.systems.hosted import HostedSystem
from evaltools.systems.http_errors import ErrorReply
from evaltools.systems.negotiation import Negotiator
from evaltools.systems.pending_batches import OutputKey, PendingBatch, read_pending_batches
from evaltools.systems.protocol import RequestRejected, System, Transient
from evaltools.systems.recorder import RunRecorder
from evaltools.tables import Row

_Result = Row | ErrorReply | None
"""The response body or error of one request; None if the job's results omit it."""


class BatchRunner:
    """Runs the jobs of one call of `generate`, together with the batch jobs that earlier calls left pending."""

    _negotiator: Negotiator
    _submitter: BatchSubmitter

    def __init__(self, run: Run, system: System, options: RunnerOptions, recorder: RunRecorder, budget: Budget) -> None:
        self._directory = run.directory
        self._system, self._options, self._recorder, self._budget = system, options, recorder, budget
        self._streak = RejectionStreak(recorder.store_attempt)
        self._unfinished_jobs: dict[OutputKey, GenerationJob] = {}
        # A crash may have interrupted the storing of a job's results.
        columns = [BATCH_ID_COLUMN, *OutputKey._fields]
        self._stored_keys = set(run.attempts.select(columns).rows() if BATCH_ID_COLUMN in run.attempts.columns else ())

    async def run_jobs(self, jobs: list[GenerationJob], negotiated_parameters: Row | None) -> None:
        """Run all `jobs`, or raise RunAborted."""
        provider = cast(HostedSystem, self._system.batch_provider)
        self._unfinished_jobs = {OutputKey.from_row(self._recorder.get_key_columns(job)): job for job in jobs}
        self._streak.has_stored_outputs = negotiated_parameters is not None
        async with provider.open_connection(negotiated_parameters) as connection:
            timeout = self._options.resolve_concurrency_config(provider).timeout
            service = BATCH_SERVICES[provider.provider](connection, timeout, self._options.retries)
            self._negotiator = connection.negotiator
            self._submitter = BatchSubmitter(
                service, self._directory, self._budget, self._recorder.progress_bar.show_status
            )
            for batch in read_pending_batches(self._directory):
                self._negotiator.parameter_overrides |= batch.parameter_overrides
                if batch.batch_id is None:
                    await self._submitter.recover_job(batch)
                elif all((batch.batch_id, *key) in self._stored_keys for key in batch.keys):
                    batch.delete()
            await self._collect_unneeded_results()
            while self._unfinished_jobs:
                await self._submit_missing_requests()
                for batch in read_pending_batches(self._directory):
                    if self._is_needed(batch):
                        await self._collect_results(batch)
            await self._collect_unneeded_results()

    def _is_needed(self, batch: PendingBatch) -> bool:
        return not self._unfinished_jobs.keys().isdisjoint(batch.keys)

    async def _collect_unneeded_results(self) -> None:
        """Store the results of ended jobs whose cases have changed or are not selected, because they are billed."""
        for batch in read_pending_batches(self._directory):
            if self._is_needed(batch):
                continue
            with suppress(BatchServiceError):  # this call does not depend on the job, and its record is kept
                if (await self._submitter.service.fetch_status(str(batch.batch_id))).has_ended:
                    await self._collect_results(batch)

    async def _submit_missing_requests(self) -> None:
        submitted_keys = {key for batch in read_pending_batches(self._directory) for key in batch.keys}
        if jobs := [job for key, job in self._unfinished_jobs.items() if key not in submitted_keys]:
            requests = [self._negotiator.prepare_request(job.request, job.sample) for job in jobs]
            rows = [self._recorder.get_key_columns(job) | job.request.output_columns for job in jobs]
            self._recorder.store_parameters(self._negotiator.parameter_overrides)
            await self._submitter.submit_requests(requests, rows)

    async def _collect_results(self, batch: PendingBatch) -> None:
        """Wait for `batch`, store its results, and only then delete its record."""
        try:
            status = await self._submitter.wait_for_job(str(batch.batch_id))
            results = await self._submitter.service.fetch_results(status)
        except BatchServiceError as error:
            raise RunAborted(f"{error}. If the job no longer exists, delete {batch.path} to submit it again") from None
        fatal_error, is_needed = None, self._is_needed(batch)
        if status.error or status.is_canceled:
            outcome = f"failed ({self._negotiator.provider.redact_secrets(status.error)})" if status.error else None
            fatal_error = RunAborted(f"the batch job {batch.batch_id} {outcome or 'was canceled'}")
        for row, result in self._sort_results(batch, list(map(results.get, batch.custom_ids))):
            is_unsent = result is None or (isinstance(result, ErrorReply) and result.code == CANCELED_CODE)
            if (batch.batch_id, *OutputKey.from_row(row)) in self._stored_keys or (fatal_error and is_unsent):
                continue
            try:
                self._store_result(batch, row | {BATCH_ID_COLUMN: batch.batch_id}, result)
            except WriteAborted:
                raise
            except RunAborted as error:
                fatal_error = fatal_error or error
        self._recorder.sync()
        batch.delete()
        if fatal_error and is_needed:
            raise fatal_error
        # The requests of a job have no order, so equal rejections form a streak only if they outnumber the answers.
        if self._streak.case_count < sum(isinstance(result, dict) for result in results.values()):
            self._streak.release_attempts()
        self._streak.finish()

    def _sort_results(self, batch: PendingBatch, results: list[_Result]) -> list[tuple[Row, _Result]]:
        """Pair `results` with `batch.rows`: answers first, and then errors, with the most frequent one last.

        The meaning of an error depends on whether any request succeeded, and only the last error can form a streak.
        """
        signatures = [
            get_error_signature(self._negotiator.format_error(result)) if isinstance(result, ErrorReply) else ""
            for result in results
        ]
        counts = Counter(filter(None, signatures))
        indexes = sorted(range(len(results)), key=lambda index: (counts[signatures[index]], signatures[index]))
        return [(batch.rows[index], results[index]) for index in indexes]

    def _store_result(self, batch: PendingBatch, columns: Row, result: _Result) -> None:
        key = OutputKey.from_row(columns)
        job = self._unfinished_jobs.get(key)
        body: Row = {}
        if job and isinstance(result, ErrorReply):
            prepared = self._negotiator.prepare_request(job.request, job.sample, batch.parameter_overrides)
            if fallback_request := self._negotiator.find_fallback_request(prepared, result):
                job.request = fallback_request
                return
            body = prepared.body
        row, failure = self._parse_result(result, body)
        row |= columns
        self._budget.record_cost(row)
        if job is None:
            # This call does not need the output. A later one may, and it has been paid for.
            self._recorder.store_row(row, self._negotiator.parameter_overrides)
            return
        if not (should_retry := job.conclude_attempt(row, isinstance(failure, Transient), self._system, self._options)):
            del self._unfinished_jobs[key]
        self._streak.add_attempt(Attempt(job, row, not should_retry, self._negotiator.parameter_overrides), failure)

    def _parse_result(self, result: _Result, body: Row) -> tuple[Row, Exception | None]:
        try:
            if isinstance(result, dict):
                return self._negotiator.parse_success(result), None
            if result is None or result.code == EXPIRED_CODE:
                raise Transient("the batch job ended before it ran this request")
            return self._negotiator.resolve_failure(result, body), None
        except (Transient, RequestRejected) as failure:
            return build_failure_row(failure), failure

"""Submitting batch jobs exactly once, within `max_cost`, and waiting for them."""

import asyncio
import json
import re
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from evaltools.errors import RunAborted
from evaltools.systems.batch_services import BatchService, BatchServiceError, BatchStatus, RateLimitError
from evaltools.systems.budget import Budget
from evaltools.systems.negotiation import PreparedRequest
from evaltools.systems.pending_batches import DIRECTORY_NAME, PendingBatch, read_pending_batches
from evaltools.systems.protocol import Transient, UnreachableError
from evaltools.systems.runner import compute_retry_delay
from evaltools.tables import Row

POLL_SECONDS = 1.0
"""The first interval between two status requests. It grows to `_MAX_POLL_SECONDS`."""
SETTLING_SECONDS = 120.0
"""How long a job may take to appear in the provider's list after its creation had no definite response."""
_MAX_POLL_SECONDS = 60
_BYTES_PER_TOKEN = 2
"""Lower than for any natural language, so that the estimate of a prompt's tokens is high."""
_MAX_OUTPUT_TOKENS = 128_000
"""The highest output limit of the providers' models, assumed without `max_tokens`."""
_MAX_IMAGE_TOKENS = 5_000
_REQUEST_OVERHEAD_BYTES = 200
_IMAGE_PART_PATTERN = re.compile(r'"type": "(image|image_url|input_image)"')
_INLINE_IMAGE_PATTERN = re.compile(r'(image/\w+(;base64,|", "data": "))[\w+/=]+')


@dataclass(frozen=True)
class BatchSubmitter:
    """Creates and awaits the jobs of the run in `directory`. `on_status` receives a description of the progress."""

    service: BatchService
    directory: Path
    budget: Budget
    on_status: Callable[[str], None]

    async def submit_requests(self, requests: Sequence[PreparedRequest], rows: Sequence[Row]) -> None:
        """Create as few jobs as the service's limits allow. `rows` are the `PendingBatch.rows` of `requests`."""
        texts = [json.dumps(request.body) for request in requests]
        max_tokens = requests[0].settings["max_tokens"] or _MAX_OUTPUT_TOKENS
        costs = [self.budget.compute_batch_cost(_estimate_input_tokens(text), max_tokens) for text in texts]
        reserved_cost = sum(batch.reserved_cost for batch in read_pending_batches(self.directory))
        self.budget.require_affordable(reserved_cost + sum(costs), max_tokens)
        negotiator = self.service.connection.negotiator
        request_path = negotiator.provider.get_request_path(requests[0].settings)
        for part in self._split_requests(texts):
            path = self.directory / DIRECTORY_NAME / f"{secrets.token_hex(8)}.json"
            overrides = dict(negotiator.parameter_overrides)
            batch = PendingBatch(path, time.time(), overrides, sum(costs[part]), list(rows[part]))
            bodies = [request.body for request in requests[part]]
            await self._create_job(batch, await self.service.prepare_submission(batch, bodies, request_path))

    def _split_requests(self, texts: Sequence[str]) -> Iterator[slice]:
        start = byte_count = 0
        for index, text in enumerate(texts):
            size = len(text) + _REQUEST_OVERHEAD_BYTES
            is_full = index - start == self.service.max_request_count or byte_count + size > self.service.max_byte_count
            if is_full and index > start:
                yield slice(start, index)
                start, byte_count = index, 0
            byte_count += size
        yield slice(start, len(texts))

    async def _create_job(self, batch: PendingBatch, submission: Row) -> None:
        batch.save()
        may_exist = False  # while a job may exist, its record is kept for the next call
        for retry_count in count():
            try:
                batch.batch_id = await self.service.create_job(submission)
            except Transient as failure:
                if not isinstance(failure, RateLimitError | UnreachableError):
                    # Only the response may have been lost, and a second job would be billed too.
                    may_exist = True
                    batch.batch_id = await self._poll_for_job_id(batch)
                if batch.batch_id is None:
                    if retry_count >= self.service.retries:
                        if not may_exist:
                            batch.delete()
                        raise RunAborted(f"cannot create a batch job ({failure})") from None
                    await asyncio.sleep(compute_retry_delay(failure, retry_count))
            except RunAborted:  # rejected, or never sent
                if not may_exist:
                    batch.delete()
                raise
            if batch.batch_id:
                batch.save()
                return

    async def recover_job(self, batch: PendingBatch) -> None:
        """Find the id of a job whose submission was interrupted, or delete its record if it was never created."""
        batch.batch_id = await self._poll_for_job_id(batch)
        if batch.batch_id:
            batch.save()
        else:
            batch.delete()

    async def _poll_for_job_id(self, batch: PendingBatch) -> str | None:
        """Return the id of the job of `batch`, or None if the provider does not list it after `SETTLING_SECONDS`."""
        deadline, interval = time.monotonic() + SETTLING_SECONDS, POLL_SECONDS
        other_job_ids: set[str] = set()
        while True:
            remaining_seconds = deadline - time.monotonic()
            if (batch_id := await self._find_job_id(batch, other_job_ids)) or remaining_seconds <= 0:
                self.on_status("")
                return batch_id
            self.on_status("checking whether the batch job was created")
            await asyncio.sleep(min(interval, remaining_seconds))
            interval *= 1.5

    async def _find_job_id(self, batch: PendingBatch, other_job_ids: set[str]) -> str | None:
        """Search the provider's list once. Jobs with other requests are added to `other_job_ids`, which are skipped."""
        try:
            async for status in self.service.iter_candidate_jobs(batch):
                if status.token == batch.token:
                    return status.batch_id
                if status.batch_id in other_job_ids:
                    continue
                results = await self.service.fetch_results(await self.wait_for_job(status.batch_id))
                if not results.keys().isdisjoint(batch.custom_ids):
                    return status.batch_id
                other_job_ids.add(status.batch_id)
        except BatchServiceError as error:
            raise RunAborted(
                f"cannot tell whether a batch job was created: {error}. If the provider lists none, delete {batch.path}"
            ) from None
        return None

    async def wait_for_job(self, batch_id: str) -> BatchStatus:
        interval = POLL_SECONDS
        while not (status := await self.service.fetch_status(batch_id)).has_ended:
            self.on_status(f"{batch_id} is {status.state}, {status.finished_count:,} of {status.request_count:,}")
            await asyncio.sleep(interval)
            interval = min(1.5 * interval, _MAX_POLL_SECONDS)
        self.on_status("")
        return status


def _estimate_input_tokens(body_text: str) -> int:
    """Return a high estimate of the input tokens of a JSON request body."""
    image_count = len(_IMAGE_PART_PATTERN.findall(body_text))
    text = _INLINE_IMAGE_PATTERN.sub(r"\1", body_text) if image_count else body_text
    return len(text) // _BYTES_PER_TOKEN + image_count * _MAX_IMAGE_TOKENS

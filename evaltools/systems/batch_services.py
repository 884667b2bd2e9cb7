"""Clients of OpenAI's and Anthropic's batch services."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, NamedTuple, TypeVar
from urllib.parse import quote

import aiohttp

from evaltools.errors import RunAborted
from evaltools.systems.batch_results import parse_anthropic_result, parse_openai_result
from evaltools.systems.http_client import Connection, decode_json
from evaltools.systems.http_errors import ErrorReply
from evaltools.systems.pending_batches import PendingBatch
from evaltools.systems.protocol import RequestRejected, Transient
from evaltools.systems.runner import compute_retry_delay
from evaltools.tables import Row

T = TypeVar("T")
_MIN_RETRIES = 8
"""With backoff this is about two minutes, in which a laptop that wakes up regains its network."""
_CLOCK_SKEW_SECONDS = 3600


class BatchStatus(NamedTuple):
    """A provider's description of a job."""

    batch_id: str
    state: str
    has_ended: bool
    created_at: float
    request_count: int
    finished_count: int
    result_paths: Sequence[str]
    is_canceled: bool
    token: str | None = None
    """`PendingBatch.token`, if the provider stores it with the job."""
    error: str | None = None
    """Why the whole job failed."""


class BatchServiceError(RunAborted):
    """The service rejected a request, which therefore had no effect."""


class RateLimitError(Transient):
    """The service replied 429, so the request had no effect."""


@dataclass(frozen=True)
class BatchService(ABC):
    """A provider's batch service. Every request except the one that creates a job is retried here."""

    connection: Connection
    timeout: float | None
    retries: int

    path: ClassVar[str]
    cursor_parameter: ClassVar[str]
    max_request_count: ClassVar[int]
    max_byte_count: ClassVar[int] = 190_000_000
    parse_result: ClassVar[Callable[[Row], Row | ErrorReply]]

    @abstractmethod
    async def prepare_submission(self, batch: PendingBatch, bodies: Sequence[Row], request_path: str) -> Row:
        """Do what is needed before the job can be created, and return the body of the request that creates it."""

    @abstractmethod
    def parse_status(self, job: Row) -> BatchStatus: ...

    @abstractmethod
    def may_be_job_of(self, status: BatchStatus, batch: PendingBatch) -> bool:
        """Return whether `status` may describe the job that was submitted for `batch`."""

    async def create_job(self, submission: Row) -> str:
        """Make one attempt to create a job, and return its id. After Transient, the job may exist."""
        reply_text = await self._send_once("POST", self.path, json=submission)
        return _parse_text(reply_text, lambda text: str(decode_json(text)["id"]))

    async def fetch_status(self, batch_id: str) -> BatchStatus:
        return await self._fetch_json("GET", f"{self.path}/{quote(batch_id, safe='')}", self.parse_status)

    async def fetch_results(self, status: BatchStatus) -> dict[str, Row | ErrorReply]:
        """Return the response body or the error of each request of an ended job, by `custom_id`."""

        def parse_lines(text: str) -> dict[str, Row | ErrorReply]:
            lines = (decode_json(line) for line in text.split("\n") if line.strip())
            return {line["custom_id"]: type(self).parse_result(line) for line in lines}

        results: dict[str, Row | ErrorReply] = {}
        for path in status.result_paths:
            results |= await self._send_with_retries("GET", path, parse_lines)
        return results

    async def iter_candidate_jobs(self, batch: PendingBatch) -> AsyncIterator[BatchStatus]:
        """Yield the account's jobs that may be the one submitted for `batch`, newest first."""

        def parse_page(page: Row) -> tuple[list[BatchStatus], bool]:
            return list(map(self.parse_status, page["data"])), bool(page.get("has_more"))

        query = {"limit": "100"}
        while True:
            statuses, has_more = await self._fetch_json("GET", self.path, parse_page, params=query)
            for status in statuses:
                if self.may_be_job_of(status, batch):
                    yield status
            if not has_more or not statuses or statuses[-1].created_at < batch.created_at - _CLOCK_SKEW_SECONDS:
                return
            query[self.cursor_parameter] = statuses[-1].batch_id

    async def _fetch_json(self, method: str, path: str, parse: Callable[[Row], T], **options: Any) -> T:
        return await self._send_with_retries(method, path, lambda text: parse(decode_json(text)), **options)

    async def _send_with_retries(self, method: str, path: str, parse: Callable[[str], T], **options: Any) -> T:
        retry_count = 0
        while True:
            try:
                return _parse_text(await self._send_once(method, path, **options), parse)
            except Transient as failure:
                if retry_count >= max(self.retries, _MIN_RETRIES):
                    raise RunAborted(f"the batch service is unavailable ({failure})") from None
                await asyncio.sleep(compute_retry_delay(failure, retry_count))
                retry_count += 1

    async def _send_once(self, method: str, path: str, **options: Any) -> str:
        negotiator = self.connection.negotiator
        try:
            async with asyncio.timeout(self.timeout):
                reply = await self.connection.send_http_request(method, path, **options)
        except TimeoutError:
            raise Transient(f"no response within {self.timeout:g} s") from None
        except RequestRejected as rejection:  # the connection was lost, and the request may have had its effect
            raise Transient(str(rejection)) from None
        if reply.status < 300:
            return reply.text
        error = ErrorReply(*reply)
        try:
            negotiator.raise_for_account_error(error)
        except RunAborted as account_error:
            raise BatchServiceError(str(account_error)) from None
        if error.is_retryable or error.status >= 500:
            error_type = RateLimitError if error.status == 429 else Transient
            raise error_type(negotiator.format_error(error), error.parse_retry_after())
        hint = "; if it has no batch service, omit batch" if method == "POST" and error.status in (404, 405) else ""
        raise BatchServiceError(
            f"{negotiator.provider.endpoint} rejects {method} {path} ({negotiator.format_error(error)}){hint}"
        )


def _parse_text(text: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(text)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Transient("the response is truncated or is not in the expected format") from None


class OpenAIBatchService(BatchService):
    path = "/batches"
    cursor_parameter = "after"
    max_request_count = 50_000
    parse_result = parse_openai_result

    async def prepare_submission(self, batch: PendingBatch, bodies: Sequence[Row], request_path: str) -> Row:
        endpoint = f"/v1{request_path}"
        content = "".join(
            json.dumps({"custom_id": custom_id, "method": "POST", "url": endpoint, "body": body}) + "\n"
            for custom_id, body in zip(batch.custom_ids, bodies, strict=True)
        )
        form = aiohttp.MultipartWriter("form-data")
        form.append("batch").set_content_disposition("form-data", name="purpose")
        form.append(content.encode()).set_content_disposition("form-data", name="file", filename=f"{batch.token}.jsonl")
        file_id = await self._fetch_json("POST", "/files", lambda file: file["id"], data=form)
        metadata = {"evaltools": batch.token}
        return {"input_file_id": file_id, "endpoint": endpoint, "completion_window": "24h", "metadata": metadata}

    def parse_status(self, job: Row) -> BatchStatus:
        counts, state = job.get("request_counts") or {}, job["status"]
        file_ids = filter(None, (job.get("output_file_id"), job.get("error_file_id")))
        errors = (job.get("errors") or {}).get("data") or [{"message": "no reason was given"}]
        return BatchStatus(
            batch_id=job["id"],
            state=state,
            has_ended=state in ("completed", "failed", "expired", "cancelled"),
            created_at=job.get("created_at") or 0,
            request_count=counts.get("total", 0),
            finished_count=counts.get("completed", 0) + counts.get("failed", 0),
            result_paths=[f"/files/{quote(file_id, safe='')}/content" for file_id in file_ids],
            is_canceled=state == "cancelled",
            token=(job.get("metadata") or {}).get("evaltools"),
            error=str(errors[0].get("message") or errors[0].get("code")) if state == "failed" else None,
        )

    def may_be_job_of(self, status: BatchStatus, batch: PendingBatch) -> bool:
        return status.token == batch.token


class AnthropicBatchService(BatchService):
    path = "/v1/messages/batches"
    cursor_parameter = "after_id"
    max_request_count = 100_000
    parse_result = parse_anthropic_result

    async def prepare_submission(self, batch: PendingBatch, bodies: Sequence[Row], request_path: str) -> Row:
        requests = zip(batch.custom_ids, bodies, strict=True)
        return {"requests": [{"custom_id": custom_id, "params": body} for custom_id, body in requests]}

    def parse_status(self, job: Row) -> BatchStatus:
        counts = job["request_counts"]
        return BatchStatus(
            batch_id=job["id"],
            state=job["processing_status"],
            has_ended=job["processing_status"] == "ended",
            created_at=datetime.fromisoformat(job["created_at"]).timestamp(),
            request_count=sum(counts.values()),
            finished_count=sum(counts.values()) - counts["processing"],
            # Not `results_url`, so that the API key is sent only to `base_url`.
            result_paths=[f"{self.path}/{quote(job['id'], safe='')}/results"],
            is_canceled=bool(job.get("cancel_initiated_at") or counts.get("canceled")),
        )

    def may_be_job_of(self, status: BatchStatus, batch: PendingBatch) -> bool:
        """These jobs have no metadata, so only their results can confirm a match."""
        return status.request_count == len(batch.rows) and status.created_at > batch.created_at - _CLOCK_SKEW_SECONDS


BATCH_SERVICES: dict[str, type[BatchService]] = {"openai": OpenAIBatchService, "anthropic": AnthropicBatchService}

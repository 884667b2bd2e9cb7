"""The attempts at one output: when to retry, and when rejections indicate a problem with the whole run."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from evaltools.config import NonNegativeInt, PositiveFloat, PositiveInt, validate_field_types
from evaltools.errors import RunAborted, format_truncated_list
from evaltools.systems.protocol import ConcurrencyConfig, RequestRejected, System, Transient
from evaltools.tables import Row, parse_result
from evaltools.tables.schema import ANSWERED_STATUSES
from evaltools.text.reasoning import may_have_reasoning
from evaltools.text.redaction import redact_text

INITIAL_STREAK_LIMIT = 5
"""The number of cases rejected alike that aborts a run in which no request has been answered."""
STREAK_LIMIT = 20
"""The number of consecutive cases rejected alike that aborts any run."""

ReplyValidator = Callable[[Row, Row], str | None]
"""Takes a case and its outputs row. Returns feedback for the model if the reply is invalid, else None."""


@dataclass(frozen=True)
class RunnerOptions:
    """`rate_limit` is in requests per minute. A reply that fails `reply_validator` is retried `reasks` times."""

    concurrency: PositiveInt | None = None
    timeout: PositiveFloat | None = None
    retries: NonNegativeInt = 4
    rate_limit: PositiveFloat | None = None
    reply_validator: ReplyValidator | None = None
    reasks: NonNegativeInt = 2

    def __post_init__(self) -> None:
        validate_field_types(self, "generate")

    def resolve_concurrency_config(self, system: System) -> ConcurrencyConfig:
        default = system.concurrency_config
        return replace(
            default, concurrency=self.concurrency or default.concurrency, timeout=self.timeout or default.timeout
        )


@dataclass
class GenerationJob:
    """One output to generate. `request` and the counts change with each attempt."""

    case: Row
    sample: int
    request: Any
    previous_error: str | None = None
    """The error of the last attempt in an earlier call."""
    retry_count: int = 0
    reask_count: int = 0

    def conclude_attempt(self, row: Row, is_transient: bool, system: System, options: RunnerOptions) -> bool:
        """Return whether to make another attempt after `row`. An invalid reply is marked in `row`."""
        if is_transient and self.retry_count < options.retries:
            self.retry_count += 1
            return True
        if self.previous_error is not None and row["status"] not in ANSWERED_STATUSES:
            row["failed_before"] = True
        if options.reply_validator is None or row["status"] not in ANSWERED_STATUSES:
            return False
        reply = parse_output_row(row) if may_have_reasoning(str(row["output"])) else row
        if not (feedback := options.reply_validator(self.case, reply)):
            return False
        row["invalid"] = feedback
        if self.reask_count >= options.reasks:
            return False
        self.reask_count += 1
        self.request = system.build_request(_append_retry_feedback(self.case, feedback))
        # Stored as an error, so that it is not the job's final output if the process dies here.
        row |= {"status": "error", "error": f"invalid reply: {feedback}"}
        return True


@dataclass(frozen=True)
class Attempt:
    job: GenerationJob
    row: Row
    is_final: bool
    parameter_overrides: Row


def build_failure_row(failure: Transient | RequestRejected) -> Row:
    columns = failure.usage if isinstance(failure, Transient) else failure.output_columns
    return {"output": ""} | columns | {"status": "error", "error": redact_text(str(failure))}


def parse_output_row(row: Row) -> Row:
    """Return `row` as scorers receive it, with reasoning separated from `output`."""
    return {name: value for name, value in parse_result(row).items() if name not in ("id", "sample")}


def _append_retry_feedback(case: Row, feedback: str) -> Row:
    if isinstance(case["input"], list):
        return case | {"input": [*case["input"], {"role": "user", "content": feedback}]}
    return case | {"input": f"{case['input']}\n\n{feedback}"}


class RepeatedRejectionError(RunAborted):
    """A streak aborted the run. `errors_by_key` has the withheld errors that may be specific to their id and sample."""

    def __init__(self, message: str, errors_by_key: dict[tuple[str, int], str]) -> None:
        super().__init__(message)
        self.errors_by_key = errors_by_key


@dataclass
class RejectionStreak:
    """Passes attempts to `on_attempt`, but withholds consecutive rejections that have the same error.

    A long streak means that the account or the form of the request is at fault, and not the system under evaluation.
    """

    on_attempt: Callable[[Attempt], None]
    has_stored_outputs: bool = False
    _attempts: list[Attempt] = field(default_factory=list)
    _signature: str = ""
    _suspect_case_ids: set[str] = field(default_factory=set)
    _has_answer: bool = False
    _released_count: int = 0
    _refusal_count: int = 0
    _repeat_count: int = 0
    """The number of attempts in the streak whose case had the same error in an earlier call."""

    @property
    def case_count(self) -> int:
        """The number of withheld cases, except those whose error is known to be specific to them."""
        return len(self._suspect_case_ids)

    @property
    def is_at_limit(self) -> bool:
        # The limit grows with each call that reproduces the errors, so that any number of invalid cases can finish.
        is_initial = not (self._has_answer or self._repeat_count)
        return self.case_count >= (INITIAL_STREAK_LIMIT if is_initial else STREAK_LIMIT + self._repeat_count)

    @property
    def rejection_count(self) -> int:
        """The number of rejections so far, withheld or not."""
        return self._released_count + len(self._attempts)

    def add_attempt(self, attempt: Attempt, failure: Exception | None, prior_rejection_count: int = 0) -> None:
        """`prior_rejection_count` is the `rejection_count` at the time when the request of `attempt` was sent."""
        if not isinstance(failure, RequestRejected):
            if attempt.row.get("refusal_detail"):  # the provider may block a prompt before it checks the request
                self._refusal_count += 1
            elif attempt.row["status"] in ANSWERED_STATUSES:
                self._has_answer = True
                # An answer does not show that the server still worked at the time of a later rejection.
                self.release_attempts(prior_rejection_count)
            self.on_attempt(attempt)
            return
        if (signature := get_error_signature(attempt.row["error"])) != self._signature:
            self.release_attempts()
            self._signature = signature
        self._attempts.append(attempt)
        # A second call sends only the cases that failed. That they fail again says nothing about the others.
        is_repeat = self.has_stored_outputs and get_error_signature(attempt.job.previous_error or "") == signature
        self._repeat_count += is_repeat
        if not failure.is_case_specific and not is_repeat:
            self._suspect_case_ids.add(attempt.job.case["id"])

    def finish(self) -> None:
        """Raise RunAborted if the streak is at its limit or covers a whole new run. Otherwise release its attempts."""
        case_ids = list(dict.fromkeys(attempt.job.case["id"] for attempt in self._attempts))
        has_outputs = self.has_stored_outputs or self._has_answer
        is_new_run = not (
            has_outputs or self._released_count or all(item.job.previous_error for item in self._attempts)
        )
        if self.is_at_limit or (is_new_run and len(case_ids) > max(1, self._refusal_count)):
            errors = {(item.job.case["id"], item.job.sample): item.row["error"] for item in self._attempts}
            hint = "; if the cases are the cause, a later call records the error as their result" if has_outputs else ""
            raise RepeatedRejectionError(
                f"{len(case_ids):,} consecutive cases were rejected with the same error "
                f"({self._attempts[-1].row['error']}), which is not recorded as their result; "
                "correct the system's settings (such as model, base_url or the API key), the account, "
                f"or the cases {format_truncated_list(case_ids)}{hint}",
                errors if has_outputs else {},
            )
        self.release_attempts()

    def release_attempts(self, max_released_count: float = math.inf) -> None:
        """End the streak, and pass on its attempts until `max_released_count` have been passed on in total."""
        while self._attempts and self._released_count < max_released_count:
            self._released_count += 1
            self.on_attempt(self._attempts.pop(0))
        self._suspect_case_ids.clear()
        self._repeat_count = 0


def get_error_signature(error: str) -> str:
    """Return `error` without the counts and request ids that vary between two occurrences."""
    status, _, message = error.partition(":")
    return status + re.sub(r"[\w-]+", lambda word: "" if re.search(r"\d", word[0]) else word[0], message)

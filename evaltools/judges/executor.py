"""Sending a judge's questions through the runner, with a directory as the cache."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import polars as pl

from evaltools.display import DisplayMixin
from evaltools.errors import InputError, make_unknown_name_error
from evaltools.files import StrPath
from evaltools.judges.base import Judge, RequestGenerator, SingleJudge
from evaltools.judges.types import Question, Verdict
from evaltools.runs import Run, open_run, store
from evaltools.runs.prices import CostModel
from evaltools.systems.generation import GenerationPlan, generate_missing_outputs
from evaltools.systems.runner import RunnerOptions
from evaltools.tables import Row, read_cases, to_rows

T = TypeVar("T")
_PLAN_OPTIONS = ("max_cost", "prices", "resume", "progress", "batch")
_RUNNER_OPTIONS = ("concurrency", "timeout", "retries", "rate_limit", "reasks")


@dataclass(frozen=True, repr=False)
class Spend(DisplayMixin):
    """The usage of a judge.

    Attributes
    ----------
    requests : int
        Requests made, retries included.
    cached : int
        Verdicts read from the cache instead.
    input_tokens, output_tokens : int
        Tokens that the requests used.
    cost : float or None
        None without prices, or if a reply had no token counts.
    """

    requests: int = 0
    cached: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0

    view: ClassVar[str] = "judges.render_spend"

    def __add__(self, other: Spend) -> Spend:
        return Spend(
            self.requests + other.requests,
            self.cached + other.cached,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
        )


def compute_spend(
    attempts: Sequence[Row], cached_count: int, prices: Mapping[str, Any] | None, model: str | None
) -> Spend:
    """Return the total usage of `attempts`, which are outputs rows."""
    costs = list(map(CostModel(prices, model).compute_row_cost, attempts))
    return Spend(
        requests=len(attempts),
        cached=cached_count,
        input_tokens=sum(row.get("input_tokens") or 0 for row in attempts),
        output_tokens=sum(row.get("output_tokens") or 0 for row in attempts),
        cost=None if None in costs or (attempts and not prices) else sum(filter(None, costs), 0.0),
    )


def run_request_generator(
    generator: RequestGenerator[T], get_verdicts: Callable[[SingleJudge, Sequence[Question]], list[Verdict]]
) -> T:
    """Serve each request of `generator` with `get_verdicts`, and return the generator's result."""
    try:
        request = next(generator)
        while True:
            request = generator.send(get_verdicts(*request))
    except StopIteration as stop:
        result: T = stop.value
        return result


def require_output_directory(to: object) -> Path:
    if not isinstance(to, str | os.PathLike):
        raise InputError(f"to must be the path of the directory that caches the judge's replies, got {to!r}")
    return Path(to).expanduser().absolute()


def get_judge_directory(root: StrPath, judge: Judge, member: SingleJudge) -> Path:
    """Return `root` for a single judge, and a subdirectory for a `member` of a panel or cascade.

    A local judge also gets a subdirectory if `root` has the replies of its earlier method, so its labels stay in use.
    """
    directory = require_output_directory(root)
    return directory if member is judge and not _has_outdated_replies(directory, member) else directory / member.version


def _has_outdated_replies(directory: Path, member: SingleJudge) -> bool:
    """Return whether `directory` belongs to another revision of `member`'s method, which no setting can restore."""
    if not store.is_run_directory(directory):
        return False
    stored_method = store.read_json(directory / store.MANIFEST_FILENAME).get("method")
    stored, current = (str(method).rpartition(" ") for method in (stored_method, member.settings.get("method")))
    return stored[0] == current[0] != "" and stored != current


def require_same_server(run: Run, member: SingleJudge) -> None:
    """Raise InputError if `run` has judgments from another `base_url`. A model name is unique only per server."""
    stored_url = run.manifest.get("base_url")
    if stored_url and member.servers not in ([], [stored_url]) and run.byte_count:
        raise InputError(
            f"{run.directory} has judgments from the server {stored_url}, and base_url is now {member.servers[0]}. "
            'For a different model, set pin="NAME" on the judge and use a new directory (with eval.toml, pin selects '
            f"one). If the same model has moved, update base_url in {run.directory / store.MANIFEST_FILENAME}"
        )


def build_request_table(request_cases: Sequence[Row]) -> pl.DataFrame:
    """Return the distinct `request_cases` as a table of cases."""
    return read_cases(list({case["id"]: case for case in request_cases}.values()))


@dataclass
class JudgeExecutor:
    """Requests the verdicts that `directory` lacks from the members of `judge`, and accumulates `spend`."""

    judge: Judge
    directory: Path
    plan: GenerationPlan
    options: RunnerOptions
    spend: Spend = field(default_factory=Spend)
    _cost_by_directory: dict[Path, float] = field(default_factory=dict)

    @classmethod
    def from_options(cls, judge: Judge, to: StrPath | None, options: Mapping[str, Any]) -> Self:
        directory = require_output_directory(to)
        if unknown_names := sorted(options.keys() - {*_PLAN_OPTIONS, *_RUNNER_OPTIONS}):
            raise make_unknown_name_error("option for judging,", unknown_names[0], [*_PLAN_OPTIONS, *_RUNNER_OPTIONS])
        plan_options, runner_options = (
            {name: options[name] for name in names if options.get(name) is not None}
            for names in (_PLAN_OPTIONS, _RUNNER_OPTIONS)
        )
        return cls(judge, directory, GenerationPlan(**plan_options), RunnerOptions(**runner_options))

    def __call__(self, member: SingleJudge, questions: Sequence[Question]) -> list[Verdict]:
        directory = get_judge_directory(self.directory, self.judge, member)
        request_cases = [member.build_request_case(question) for question in questions]
        requests = build_request_table(request_cases)
        stored_bytes = b""
        if store.is_run_directory(directory):
            require_same_server(stored_run := open_run(directory), member)
            stored_bytes = stored_run.raw_bytes
        plan = self._get_member_plan(directory)
        if member is not self.judge and member.backend.batch_provider is None:
            plan = replace(plan, batch=False)  # a local member of a panel or cascade
        options = replace(self.options, reply_validator=member.get_retry_feedback)
        if options.timeout and member.backend.concurrency_config.is_batched:
            # The timeout is per request, and a request in a batch would wait for all the others.
            options = replace(options, concurrency=1)
        run = generate_missing_outputs(directory, requests, member.backend, plan, options)
        prices, model = run.manifest["prices"], run.manifest["model"]
        new_attempts = run.attempts.slice(stored_bytes.count(b"\n") if run.raw_bytes.startswith(stored_bytes) else 0)
        cached_count = requests.height - new_attempts["id"].n_unique()
        self.spend += compute_spend(new_attempts.to_dicts(), cached_count, prices, model)
        total_cost = plan.max_cost and compute_spend(run.attempts.to_dicts(), 0, prices, model).cost
        self._cost_by_directory[directory] = total_cost or 0.0
        replies = {row["id"]: row for row in to_rows(run.get_current_outputs(requests))}
        return [member.parse_verdict(case, replies.get(case["id"])) for case in request_cases]

    def _get_member_plan(self, directory: Path) -> GenerationPlan:
        """Return `plan` for the member in `directory`, with `max_cost` reduced by the cost of the other members."""
        # A function that this executor has already called cannot have changed since.
        plan = replace(self.plan, resume=self.plan.resume or directory in self._cost_by_directory)
        if plan.max_cost is None:
            return plan
        other_costs = sum(cost for path, cost in self._cost_by_directory.items() if path != directory)
        return replace(plan, max_cost=max(plan.max_cost - other_costs, 1e-12))

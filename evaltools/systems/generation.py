"""`generate`: a system's outputs for cases, stored in a run directory that is also their cache."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from evaltools.config import PositiveFloat, PositiveInt, validate_field_types
from evaltools.errors import InputError, RunAborted, suppress_traceback
from evaltools.files import StrPath
from evaltools.runs import Run, open_run, store
from evaltools.runs.jsonl import open_jsonl_appender
from evaltools.runs.run import compute_input_hashes
from evaltools.systems import run_directory, withheld_errors
from evaltools.systems.attempts import GenerationJob, RepeatedRejectionError, RunnerOptions
from evaltools.systems.budget import Budget
from evaltools.systems.event_loop import run_coroutine
from evaltools.systems.function import resolve_system
from evaltools.systems.pending_batches import OutputKey, read_pending_batches
from evaltools.systems.progress import ProgressBar
from evaltools.systems.protocol import System, is_hidden_column
from evaltools.systems.recorder import RunRecorder
from evaltools.systems.runner import Runner
from evaltools.tables import Row, Source, hash_table, read_cases, sort_by_id, to_rows
from evaltools.tables.output_paths import check_output_directory
from evaltools.tables.schema import ANSWERED_STATUSES
from evaltools.text.redaction import redact_text

if TYPE_CHECKING:
    from evaltools.systems.batch_runner import BatchRunner


@dataclass(frozen=True)
class GenerationPlan:
    """The parameters of `generate` that select the outputs and limit their cost."""

    samples: PositiveInt = 1
    limit: PositiveInt | None = None
    max_cost: PositiveFloat | None = None
    prices: Mapping[str, Any] | None = None
    resume: bool = False
    progress: bool | None = None
    batch: bool = False

    def __post_init__(self) -> None:
        validate_field_types(self, "generate")


def generate(
    cases: Source | Run,
    system: System | Callable[[Row], Any],
    to: StrPath,
    *,
    concurrency: int | None = None,
    samples: int = 1,
    timeout: float | None = None,
    retries: int = 4,
    rate_limit: float | None = None,
    limit: int | None = None,
    max_cost: float | None = None,
    prices: Mapping[str, Any] | None = None,
    batch: bool = False,
    resume: bool = False,
    progress: bool | None = None,
    columns: Mapping[str, str] | None = None,
) -> Run:
    """Generate a system's outputs for cases, and store them in a run directory.

    The directory is also the cache: a later call requests only the outputs that are missing, have failed, or whose
    input has changed. The system never receives the answer key (`reference`, `must_*`, `expected_*`, `tests`).

    Parameters
    ----------
    cases : path, DataFrame, list of dict or Run
        The cases, or a run whose cases to reuse.
    system : System or callable
        `OpenAI`, `Anthropic` or `Local` from ``et.systems``, or a sync or async function that takes a case dict and
        returns text or an outputs row.
    to : path
        The run directory.
    concurrency : int, optional
        Maximum number of requests in flight. By default 16 for a hosted system or an async function, `batch_size`
        for `Local`, and 1 for a sync function.
    samples : int, default 1
        Number of outputs per case. Above 1, a model's `temperature` must be set.
    timeout : float, optional
        Seconds per request. By default 600 for a hosted system (more for a large `max_tokens`) or an async function,
        and otherwise none.
    retries : int, default 4
        Maximum number of retries after a transient failure. A timeout is not retried.
    rate_limit : float, optional
        Maximum number of requests per minute.
    limit : int, optional
        Generate outputs for the first `limit` cases only.
    max_cost : float, optional
        Limit on the total cost of the run directory, earlier calls included. It requires `prices`.
    prices : dict, optional
        Prices per million tokens, such as ``{"input": 2.5, "output": 10}``, or such dicts by model name. By default,
        those stored in the run directory.
    batch : bool, default False
        Use OpenAI's or Anthropic's batch service, which costs half and takes up to 24 hours. The call waits for the
        results. If it is interrupted, the same call collects them later.
    resume : bool, default False
        Reuse the stored outputs of a function. It must be explicit, because a change to a function is undetectable.
    progress : bool, optional
        Whether to show a progress bar. By default it is shown in a notebook or a terminal.
    columns : dict of str to str, optional
        Maps the source's column names to canonical names, such as ``{"question": "input"}``.

    Returns
    -------
    Run

    Raises
    ------
    InputError
        If an argument is invalid, or `to` contains the outputs of a system with other settings.
    RunAborted
        On a failure that affects every case, such as an invalid API key, or when `max_cost` is reached. The outputs
        received until then are stored.

    Examples
    --------
    >>> run = et.generate([{"id": "1", "input": "ping"}], lambda case: case["input"].upper(), to="runs/upper")
    >>> run.outputs.select("id", "output", "status").rows()
    [('1', 'PING', 'ok')]
    """
    options = RunnerOptions(concurrency, timeout, retries, rate_limit)
    plan = GenerationPlan(samples, limit, max_cost, prices, resume, progress, batch)
    if store.is_run_directory(cases):
        cases = open_run(cases)
    case_table = read_cases(cases.cases if isinstance(cases, Run) else cases, columns)
    return generate_missing_outputs(to, case_table, resolve_system(system), plan, options)


def generate_missing_outputs(
    to: StrPath, cases: pl.DataFrame, system: System, plan: GenerationPlan, options: RunnerOptions
) -> Run:
    """Run `generate` on parsed `cases`. Judges call this directly, with `options.reply_validator` set."""
    if not isinstance(to, str | os.PathLike):
        raise InputError(f'to must be the path of the run directory, such as "runs/candidate", got {to!r}')
    directory = Path(to).expanduser().absolute()
    check_output_directory(directory)
    if plan.batch and system.batch_provider is None:
        raise InputError("batch=True needs a system with a batch service; use OpenAI or Anthropic, or omit batch")
    visible_rows = to_rows(cases.select(name for name in cases.columns if not is_hidden_column(name)))
    system.validate_cases(visible_rows, plan.samples)
    prices = plan.prices if plan.prices is not None else run_directory.read_stored_prices(directory)
    budget = Budget(prices, system.settings["model"], plan.max_cost)
    selected_cases = cases.head(plan.limit or cases.height)
    config = options.resolve_concurrency_config(system)
    metadata = {"samples": plan.samples, "prices": prices, "concurrency": config.concurrency, "timeout": config.timeout}
    if not store.is_run_directory(directory):
        system.require_ready()
    with store.lock_directory(directory):
        run = run_directory.prepare_run_directory(
            directory, cases, selected_cases, system, metadata, resume=plan.resume, is_limited=plan.limit is not None
        )
        jobs = _list_pending_jobs(run, selected_cases, visible_rows, system, plan.samples)
        if jobs or (plan.batch and read_pending_batches(directory)):
            run = _run_jobs(run, selected_cases, jobs, system, plan, options, budget)
    if plan.limit is None:
        return run
    manifest = run.manifest | {"samples": plan.samples, "dataset_version": hash_table(selected_cases)}
    return replace(run, cases=sort_by_id(selected_cases), manifest=manifest)


def _list_pending_jobs(
    run: Run, cases: pl.DataFrame, visible_rows: list[Row], system: System, samples: int
) -> list[GenerationJob]:
    """Return a job for each output that is missing, has failed, or whose input has changed."""
    outputs, is_answered = run.get_current_outputs(cases), pl.col("status").is_in(ANSWERED_STATUSES)
    cached_keys = set(outputs.filter(is_answered).select("id", "sample").rows())
    errors = {(row["id"], row["sample"]): row.get("error") for row in outputs.filter(~is_answered).to_dicts()}
    errors |= withheld_errors.read_withheld_errors(run.directory)
    jobs = []
    for case in visible_rows[: cases.height]:
        if missing_samples := [sample for sample in range(samples) if (case["id"], sample) not in cached_keys]:
            request = system.build_request(case)
            jobs += [
                GenerationJob(case, sample, request, errors.get((case["id"], sample))) for sample in missing_samples
            ]
    return jobs


def _require_no_pending_batch(directory: Path, recorder: RunRecorder, jobs: list[GenerationJob]) -> None:
    """Raise InputError if a batch job is already generating one of `jobs`, which would then be billed twice."""
    for batch in read_pending_batches(directory):
        if not set(batch.keys).isdisjoint(OutputKey.from_row(recorder.get_key_columns(job)) for job in jobs):
            raise InputError(
                f"{directory} has a batch job whose results are not stored yet; pass batch=True (--batch) to collect "
                f"them, or cancel the job at the provider and delete {batch.path}"
            )


def _run_jobs(
    run: Run,
    cases: pl.DataFrame,
    jobs: list[GenerationJob],
    system: System,
    plan: GenerationPlan,
    options: RunnerOptions,
    budget: Budget,
) -> Run:
    """Run `jobs`, appending each attempt to the run directory, and return the reopened run."""
    system.require_ready()
    input_columns = system.get_used_columns([name for name in cases.columns if not is_hidden_column(name)])
    input_hashes = dict(zip(cases["id"], compute_input_hashes(cases, input_columns), strict=True))
    if run.manifest["prices"]:
        for row in run.attempts.iter_rows(named=True):
            budget.record_cost(row, is_from_previous_call=True)
    total_count = cases.height * plan.samples
    completed_count = total_count - len(jobs)
    with (
        open_jsonl_appender(run.directory / store.RAW_OUTPUTS_FILENAME) as append_row,
        closing(ProgressBar(total_count, completed_count, budget, plan.progress)) as progress_bar,
    ):
        recorder = RunRecorder(
            run.directory, run.manifest, input_columns, input_hashes, append_row, progress_bar, completed_count
        )
        runner: Runner | BatchRunner
        if plan.batch:
            from evaltools.systems import batch_runner  # imports aiohttp, which is slow

            runner = batch_runner.BatchRunner(run, system, options, recorder, budget)
        else:
            _require_no_pending_batch(run.directory, recorder, jobs)
            budget.reserved_cost = sum(batch.reserved_cost for batch in read_pending_batches(run.directory))
            runner = Runner(system, options, recorder.store_attempt, budget)
        try:
            run_coroutine(runner.run_jobs(jobs, run_directory.get_negotiated_parameters(run)))
        except RunAborted as error:
            if isinstance(error, RepeatedRejectionError):
                withheld_errors.add_withheld_errors(run.directory, error.errors_by_key)
            error_type = store.WriteAborted if isinstance(error, store.WriteAborted) else RunAborted
            raise error_type(f"{redact_text(str(error)).rstrip('.')}. {recorder.format_resume_hint()}") from None
        except KeyboardInterrupt:
            raise suppress_traceback(KeyboardInterrupt(f"Interrupted. {recorder.format_resume_hint()}")) from None
    withheld_errors.delete_withheld_errors(run.directory)
    return open_run(run.directory)

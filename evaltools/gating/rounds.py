"""Generating and judging a growing subset of a suite in one run directory, round by round."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import polars as pl

from evaltools.errors import InputError, RunAborted
from evaltools.files import StrPath, write_file_atomically
from evaltools.judges.base import Judge
from evaltools.judges.judgments import Judgments, judge
from evaltools.runs import Run, open_run, store
from evaltools.scoring.sampling_weights import MANIFEST_KEY, SamplingDesign, describe_sampling_design, hash_case_ids
from evaltools.systems.attempts import RunnerOptions
from evaltools.systems.function import resolve_system
from evaltools.systems.generation import GenerationPlan, generate_missing_outputs


@dataclass(frozen=True)
class JudgeStage:
    """A judge that runs after each round, with the arguments of `et.judge`."""

    judge: Judge
    directory: Path
    options: Mapping[str, Any] = field(default_factory=dict)


def wrap_judge(scorer: Any, run_directory: Path) -> Any:
    """Return a judge, or the judge of `Judgments`, as a `JudgeStage` beside `run_directory`. Others are unchanged."""
    if not isinstance(scorer, Judge | Judgments):
        return scorer
    options = {"where": scorer.where, "diagnostic": scorer.diagnostic} if isinstance(scorer, Judgments) else {}
    configured_judge = scorer.judge if isinstance(scorer, Judgments) else scorer
    directory = run_directory.with_name(f"{run_directory.name}-judgments") / configured_judge.version
    return JudgeStage(configured_judge, directory, options)


def run_judges(run: Run, scorers: Sequence[Any], score_truncated: bool) -> list[Any]:
    """Return `scorers`, with each `JudgeStage` replaced by its judgments of `run`."""
    defaults: dict[str, Any] = {"resume": True, "score_truncated": score_truncated, "progress": False}
    return [
        judge(run.cases, run, item.judge, item.directory, **defaults | dict(item.options))
        if isinstance(item, JudgeStage)
        else item
        for item in scorers
    ]


def generate_round(
    suite: pl.DataFrame,
    ids: pl.Series,
    system: Any,
    directory: Path,
    design: SamplingDesign,
    previous_run: Run | None = None,
    **options: Any,
) -> Run:
    """Request the `ids` among the parsed cases `suite`, and return the run with every case that `directory` now has.

    `previous_run` is the result of the previous round, and `options` are arguments of `generate`.
    """
    is_requested = suite["id"].is_in(ids.implode())
    is_included = ~is_requested
    if previous_run:
        # The first round validated every case. One case beyond the sample keeps the manifest's `limited` set.
        is_stored = suite["id"].is_in(previous_run.cases["id"].implode())
        is_included &= is_stored | ((is_included & ~is_stored).cum_sum() == 1)
        options["resume"] = True
    # With this round's cases first and `limit`, failed requests of earlier rounds are not sent again.
    cases = pl.concat([suite.filter(is_requested), suite.filter(is_included)])
    runner_options = {item.name: options.pop(item.name) for item in fields(RunnerOptions) if item.name in options}
    options.setdefault("progress", False)
    plan = GenerationPlan(limit=len(ids), **options)
    try:
        generate_missing_outputs(directory, cases, resolve_system(system), plan, RunnerOptions(**runner_options))
    except (RunAborted, KeyboardInterrupt) as error:
        _record_design(directory, design)
        if error.args:  # `generate` counts only the outputs of `ids`
            error.args = (f"{error} That count is for the current round; earlier rounds are stored too.",)
        raise
    run = open_run(directory)
    design = replace(design, sample_hash=hash_case_ids(run.cases))
    _record_design(directory, design)
    return replace(run, manifest=run.manifest | {MANIFEST_KEY: asdict(design)})


def _record_design(directory: Path, design: SamplingDesign) -> None:
    if not store.is_run_directory(directory):
        return
    path = directory / store.MANIFEST_FILENAME
    if (manifest := store.read_json(path)).get(MANIFEST_KEY) != asdict(design):
        write_file_atomically(path, store.serialize_json(manifest | {MANIFEST_KEY: asdict(design)}))


def prepare_design(
    cases: pl.DataFrame, to: StrPath, seed: int, priority_ids: Sequence[str], behaviors: Collection[str] | None = ()
) -> tuple[SamplingDesign, pl.Series]:
    """Return the sampling design for the directory `to`, and the ids of the cases that it already has.

    `behaviors` is as in `describe_sampling_design`.
    """
    ids = cases["id"]
    if not store.is_run_directory(to):
        return describe_sampling_design(cases, seed, priority_ids, behaviors), ids.clear()
    run = open_run(to)
    if not run.cases["id"].is_in(ids.implode()).all():
        raise InputError(f"{to} has cases that are not in this suite; use a new directory")
    # Without a design, the stored cases are no random sample, so they represent only themselves.
    stored = run.manifest.get(MANIFEST_KEY) or {"seed": seed, "priority_ids": run.cases["id"].to_list()}
    all_priority_ids = {*priority_ids, *stored["priority_ids"]}
    return describe_sampling_design(cases, stored["seed"], all_priority_ids, behaviors), run.cases["id"]

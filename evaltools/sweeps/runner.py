"""`run_sweep`: generating and scoring several systems under one spending cap."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evaltools.config import PositiveFloat, validate_value
from evaltools.errors import InputError, RunAborted, make_unknown_name_error
from evaltools.files import StrPath
from evaltools.gating.rounds import JudgeStage, generate_round, prepare_design, run_judges, wrap_judge
from evaltools.gating.sample_scoring import SampleScorer
from evaltools.runs import open_run, store
from evaltools.scoring.outcomes import encode_clusters
from evaltools.scoring.pipeline import score
from evaltools.scoring.score_table import ScoringSettings
from evaltools.scoring.scored import Scored
from evaltools.scoring.selection import select_scorers, to_scorer_list
from evaltools.stats import sequential
from evaltools.stats.sampling_plan import CaseMask, SamplingPlan, build_sampling_plan
from evaltools.sweeps.results import Sweep
from evaltools.systems.budget import Budget
from evaltools.systems.generation import generate
from evaltools.tables import Source, read_cases, sort_by_id
from evaltools.tables.documents import read_index


def run_sweep(
    cases: Source,
    systems: Mapping[str, Any],
    to: StrPath,
    *,
    scorers: Any = None,
    baseline: str | None = None,
    stop_early: bool = False,
    max_cost: float | None = None,
    seed: int = 0,
    index: Any = None,
    score_truncated: bool | None = None,
    **options: Any,
) -> Sweep:
    """Generate and score several systems on the same cases, and compare them.

    Parameters
    ----------
    cases : table
        The cases.
    systems : dict of str to System or callable
        The systems by name, as in `generate`.
    to : path
        The parent directory. Each system gets a run directory in it, so the same call resumes.
    scorers : list, optional
        As in `score`. A judge may be listed too; its replies are cached beside each run.
    baseline : str, optional
        The name of the system that the others are compared with. By default the first.
    stop_early : bool, default False
        Generate in rounds, and stop requesting from a system once another is clearly better. The best system is
        dropped with probability at most 5%. The sweep ends when one system remains.
    max_cost : float, optional
        The limit on the cost of generation for all systems together, earlier calls included. It needs `prices`.
    seed : int, default 0
        The seed of the order of cases under `stop_early`.
    index : table or list of str, optional
        The documents that citations may name, as in `score`.
    score_truncated : bool, optional
        As in `score`.
    **options
        Arguments of `generate`, such as `concurrency`, `samples`, `prices` and `resume`.

    Returns
    -------
    Sweep

    Raises
    ------
    RunAborted
        If `max_cost` is reached. The outputs so far are stored.

    Examples
    --------
    >>> cases = [{"id": index, "input": "?", "must_contain": "yes"} for index in range(500)]
    >>> sweep = et.run_sweep(cases, {"no": lambda case: "no", "yes": lambda case: "yes"}, "sweep", stop_early=True)
    >>> sweep.best, sweep.table["n"].to_list()
    ('yes', [40, 40])
    """
    validate_value(max_cost, PositiveFloat | None, "max_cost")
    validate_value(score_truncated, bool | None, "score_truncated")
    if stop_early and "limit" in options:
        raise InputError("limit cannot be combined with stop_early, which selects the cases itself; omit one")
    directories = _assign_directories(systems, Path(to).expanduser().absolute())
    if baseline is not None and baseline not in systems:
        raise make_unknown_name_error("baseline of the sweep,", baseline, systems)
    suite = sort_by_id(read_cases(cases, options.pop("columns", None)))
    index = None if index is None else read_index(index)
    run_scorers = {name: [wrap_judge(item, directories[name]) for item in to_scorer_list(scorers)] for name in systems}
    if plain_scorers := [item for item in next(iter(run_scorers.values())) if not isinstance(item, JudgeStage)]:
        select_scorers(plain_scorers, suite, [], index)  # report an invalid scorer before any request
    designs = {
        name: prepare_design(suite, directory, seed, [], behaviors=None) for name, directory in directories.items()
    }
    design = next(iter(designs.values()))[0]
    clusters = encode_clusters(suite)["cluster"].to_numpy() if "cluster" in suite.columns else np.arange(suite.height)
    plan = build_sampling_plan(clusters, {}, np.arange(0), design.seed)
    costs = (
        {name: _measure_cost(directory, options.get("prices")) for name, directory in directories.items()}
        if max_cost
        else {}
    )
    settings = ScoringSettings(index=index, score_truncated=bool(score_truncated))
    sample_scorers = {name: SampleScorer(suite, run_scorers[name], settings) for name in systems}
    runs: dict[str, Scored] = {}
    active_names, is_observed = list(systems), np.zeros(suite.height, dtype=bool)
    while len(active_names) > 1 and not is_observed.all():
        is_requested = plan.select_round(is_observed) if stop_early else ~is_observed
        ids, is_observed = suite["id"].filter(is_requested), is_observed | is_requested
        for name in active_names:
            run_options: dict[str, Any] = dict(options)
            if max_cost:
                # A limit of 0 is invalid, and the smallest positive one still admits cached outputs.
                run_options["max_cost"] = max(max_cost - sum(costs.values()) + costs[name], 1e-300)
                _require_budget(costs, max_cost, name, has_cases=ids.is_in(designs[name][1].implode()).all())
            if stop_early:
                run_design = replace(designs[name][0], seed=design.seed)
                previous_run = runs[name].run if name in runs else None
                run = generate_round(
                    suite, ids, systems[name], directories[name], run_design, previous_run, **run_options
                )
                runs[name] = sample_scorers[name].score_run(run, ids)
            else:
                run = generate(suite, systems[name], directories[name], **run_options)
                judged = run_judges(run, run_scorers[name], settings.score_truncated)
                runs[name] = score(run.cases, run, judged, index=index, score_truncated=score_truncated)
            costs[name] = _measure_cost(directories[name], options.get("prices")) if max_cost else 0.0
        if stop_early:
            losers = _find_losers({name: runs[name] for name in active_names}, suite, plan, is_observed, len(systems))
            active_names = [name for name in active_names if name not in losers]
    for scored in runs.values():
        scored.save()
    return Sweep(runs, baseline or next(iter(systems)))


def _assign_directories(systems: Mapping[str, Any], parent: Path) -> dict[str, Path]:
    if not isinstance(systems, Mapping) or len(systems) < 2:
        raise InputError('systems must be a dict of at least two systems by name, such as {"old": old, "new": new}')
    directories = {name: parent / re.sub(r"[^\w.,=+ -]|^\.", "_", name) for name in systems}
    if len({directory.name.casefold() for directory in directories.values()} - {""}) < len(systems):
        raise InputError(
            "each name in systems needs a directory of its own; use names that differ in a letter or digit"
        )
    return directories


def _measure_cost(directory: Path, prices: Mapping[str, Any] | None) -> float:
    if not store.is_run_directory(directory):
        return 0.0
    run = open_run(directory)
    budget = Budget(prices or run.manifest.get("prices"), run.manifest.get("model"))
    for row in run.attempts.iter_rows(named=True):
        budget.record_cost(row, is_from_previous_call=True)
    return budget.total_cost or 0.0


def _require_budget(costs: Mapping[str, float], max_cost: float, name: str, has_cases: bool) -> None:
    if sum(costs.values()) >= max_cost and not has_cases:
        raise RunAborted(
            f"the sweep has cost {sum(costs.values()):.4g} before {name}, and max_cost is {max_cost:g}; raise "
            "it to continue"
        )


def _find_losers(
    runs: Mapping[str, Scored], suite: pl.DataFrame, plan: SamplingPlan, is_observed: CaseMask, system_count: int
) -> list[str]:
    """Test the cases `is_observed`. A case that one run leaves unchecked counts as not passed."""
    sample = suite.select("id").filter(is_observed)
    passes = {
        name: sample.join(scored.tally, on="id", how="left", maintain_order="left")["share"].fill_null(0).to_numpy()
        for name, scored in runs.items()
    }
    return sequential.find_clear_losers(passes, plan.ranks[is_observed], system_count, plan.suite.max_cluster_size)

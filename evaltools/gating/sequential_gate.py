"""`run_sequential_gate`: generating, scoring and gating in rounds, until the verdict is settled."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from evaltools.comparison.comparison import compare
from evaltools.errors import InputError, format_truncated_list
from evaltools.files import StrPath
from evaltools.gating.decision import Decision, gate
from evaltools.gating.early_stopping import SequentialTestResult, add_targeted_cases, measure_usage, plan_requests
from evaltools.gating.paired_changes import REFUSAL_RATES
from evaltools.gating.policy import Policy, resolve_policy
from evaltools.gating.rounds import JudgeStage, generate_round, prepare_design, wrap_judge
from evaltools.gating.sample_scoring import SampleScorer
from evaltools.runs.baselines import find_current_baseline
from evaltools.scoring.rescoring import resolve_stored_scorers
from evaltools.scoring.scored import Scored
from evaltools.scoring.selection import resolve_scorer, to_scorer_list
from evaltools.scoring.sources import RunSource, resolve_scored
from evaltools.scoring.summary import get_behavior_labels
from evaltools.tables import read_cases


def run_sequential_gate(
    baseline: RunSource | None,
    system: Any,
    to: StrPath,
    policy: Policy | Mapping[str, Any] | None = None,
    *,
    scorers: Sequence[Any] = (),
    seed: int = 0,
    on_round: Callable[[Decision], object] | None = None,
    **options: Any,
) -> Decision:
    """Generate a candidate's outputs in a random order, and stop as soon as the gate's verdict is settled.

    The tests are valid at any stopping time. If no verdict is settled early, every case is generated and the result
    is that of `gate`. Calling `generate` on the same directory finishes a run that stopped early.

    Parameters
    ----------
    baseline : Scored, Run, path or None
        The scored baseline, which supplies the cases, the scorers and the number of samples. None is the current
        baseline.
    system : System or callable
        The candidate, as in `generate`.
    to : path
        The candidate's run directory. The same call resumes it after an interrupt or `max_cost`.
    policy : Policy or dict, optional
        The release criteria.
    scorers : list, optional
        The functions and judges of a baseline that is loaded from a directory. Judges cache their replies in
        ``TO-judgments``.
    seed : int, default 0
        The seed of the order. An existing directory keeps its own.
    on_round : callable, optional
        Called with the `Decision` after each round, such as ``et.views.sequential.EvidenceMonitor()``.
    **options
        Arguments of `generate`, such as `concurrency`, `max_cost`, `prices` and `resume`.

    Returns
    -------
    Decision
        Its `usage` gives the requests and cost that were used and saved.

    Raises
    ------
    InputError
        Before any request, if `policy` cannot be applied or a check of the baseline is unavailable.

    Examples
    --------
    >>> cases = [{"id": index, "input": "?", "must_contain": "yes"} for index in range(2000)]
    >>> baseline = et.score([case | {"output": "yes"} for case in cases])
    >>> decision = et.run_sequential_gate(baseline, lambda case: "no", to="runs/candidate")
    >>> decision.verdict, decision.usage.requests_used, decision.usage.requests_saved
    ('fail', 40, 1960)
    """
    template = resolve_scored(find_current_baseline() if baseline is None else baseline)
    policy = resolve_policy(policy)
    if "limit" in options:
        raise InputError("limit cannot be combined with early stopping, which selects the cases itself; omit it")
    if template.sampling_design:
        raise InputError("the baseline stopped early; finish it with et.generate on its directory, then score it")
    # An invalid policy or an uncalibrated judge must cost nothing. Operational limits concern only the candidate.
    gate(compare(template, template), replace(policy, max_latency_p95=None, max_retry_rate=None, max_cost=None))
    directory, suite = Path(to).expanduser().absolute(), read_cases(template.cases)
    behaviors = () if get_behavior_labels(template) is None else REFUSAL_RATES.values()
    design, stored_ids = prepare_design(suite, directory, seed, list(map(str, policy.must_pass)), behaviors)
    scorers = _resolve_scorers(template, to_scorer_list(scorers), directory)
    sample_scorer = SampleScorer(suite, scorers, template.settings)
    defaults = {"samples": template.aligned.results["id"].unique_counts().max()}
    options = defaults | {name: value for name, value in options.items() if value is not None}
    plan, ids = plan_requests(template, design), template.cases["id"]
    is_observed = ids.is_in(stored_ids.implode()).to_numpy()
    # The stored cases are the first round of a resumed run, so that their missing outputs are requested.
    is_requested = is_observed.copy()
    if not is_observed[plan.order[: max(plan.priority_count, 1)]].all():
        is_requested |= plan.select_round(is_observed)
    run, upgraded = None, template
    while is_requested.any():
        is_observed, round_ids = is_observed | is_requested, ids.filter(is_requested)
        design = add_targeted_cases(design, plan, ids, is_observed)
        run = generate_round(suite, round_ids, system, directory, design, run, **options)
        candidate = sample_scorer.score_run(run, round_ids)
        decision = gate(comparison := compare(upgraded, candidate), policy)
        if upgraded is not template and (decision.verdict != "inconclusive" or is_observed.all()):
            decision = gate(compare(template, candidate), policy)  # only this reports the measurement change
        elif comparison.measurement_change:  # an outdated baseline is rescored once, not in every round
            upgraded = comparison.baseline.parent or comparison.baseline
        decision = replace(decision, usage=decision.usage or measure_usage(candidate))
        if on_round:
            on_round(decision)
        if decision.verdict != "inconclusive":
            break
        targets = decision.test_result.target_slices if isinstance(decision.test_result, SequentialTestResult) else ()
        is_requested = plan.select_round(is_observed, targets)
    candidate.save()
    return decision


def _resolve_scorers(template: Scored, supplied: Sequence[Any], directory: Path) -> list[Any]:
    """Return the scorers and judges of `template`, taking those that it cannot rebuild from `supplied`."""
    plan = resolve_stored_scorers(template)
    scorers = [wrap_judge(scorer, directory) for scorer in plan.scorers]
    unavailable = {spec.name: spec for spec in plan.retained_specs}
    for scorer in (wrap_judge(scorer, directory) for scorer in supplied if not isinstance(scorer, str | Mapping)):
        if unavailable.pop(scorer.judge.name if isinstance(scorer, JudgeStage) else resolve_scorer(scorer).name, None):
            scorers.append(scorer)
    if names := [name for name, spec in unavailable.items() if spec.check]:
        raise InputError(
            f"the baseline was checked by {format_truncated_list(names)}, which its directory cannot rebuild; pass "
            "each function or judge in scorers"
        )
    return scorers

"""`gate`: from a comparison and a policy to a release decision."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar, overload

import polars as pl

from evaltools import stats
from evaltools.comparison.attribution import Attribution
from evaltools.comparison.comparison import Comparison, compare
from evaltools.comparison.multiple import MultiComparison
from evaltools.comparison.paired_metrics import summarize_paired_change
from evaltools.display import DisplayMixin
from evaltools.errors import InputError
from evaltools.gating import judge_rules, regressions
from evaltools.gating.coverage import check_coverage
from evaltools.gating.early_stopping import SequentialUsage, check_early_stop, measure_usage
from evaltools.gating.limits import check_hard_limits, reject_similarity_only_checks
from evaltools.gating.paired_changes import compute_outcome_changes, compute_refusal_changes
from evaltools.gating.policy import GateFinding, GateVerdict, Policy, resolve_policy
from evaltools.progress import show_progress
from evaltools.runs.store import FORMAT
from evaltools.scoring.sources import RunSource
from evaltools.text.figures import format_change_magnitude, format_number

_VERDICTS_BY_SEVERITY: tuple[GateVerdict, ...] = ("fail", "inconclusive", "pass")


@dataclass(frozen=True, repr=False, eq=False)
class Decision(DisplayMixin):
    """The result of `gate`. It is truthy only if the verdict is ``"pass"``.

    Attributes
    ----------
    verdict : {"pass", "fail", "inconclusive"}
        The most severe verdict among `findings`.
    reasons : list of str
        The reasons of the findings with that verdict, most important first.
    comparison : Comparison
        The comparison that was gated.
    policy : Policy
        The release criteria.
    findings : tuple of GateFinding
        The ``rule``, ``verdict`` and ``reason`` of each rule.
    test_result : GateTestResult
        The p-values and the lower confidence bound of the change.
    usage : SequentialUsage or None
        For a run with early stopping: ``requests_used``, ``requests_saved``, ``cost_used`` and ``cost_saved``.
    report : dict
        The content of decision.json.
    """

    comparison: Comparison
    policy: Policy
    findings: tuple[GateFinding, ...]
    test_result: stats.GateTestResult
    usage: SequentialUsage | None = None

    view: ClassVar[str] = "decision.render_decision"

    @property
    def verdict(self) -> GateVerdict:
        """The most severe verdict among `findings`."""
        return min((finding.verdict for finding in self.findings), key=_VERDICTS_BY_SEVERITY.index)

    @property
    def reasons(self) -> list[str]:
        """The reasons for `verdict`, most important first."""
        return [finding.reason for finding in self.findings if finding.verdict == self.verdict]

    @cached_property
    def report(self) -> dict[str, Any]:
        """The content of decision.json."""
        return {
            "format": FORMAT,
            "verdict": self.verdict,
            "reasons": self.reasons,
            "findings": [asdict(finding) for finding in self.findings],
            "bound": self.test_result.bound,
            **({"usage": asdict(self.usage)} if self.usage else {}),
            "policy": self.policy.json_values,
            "comparison": self.comparison.report,
        }

    def to_markdown(self) -> str:
        """Render a summary for a pull request.

        Returns
        -------
        str
            Markdown in which text from cases and outputs is escaped.
        """
        return str(self._resolve_view("decision.render_pull_request_summary")(self))

    def to_junit(self, strict: bool = False) -> str:
        """Render JUnit XML with one test case for each finding.

        Parameters
        ----------
        strict : bool, default False
            Report an inconclusive finding as failed instead of skipped.

        Returns
        -------
        str
        """
        return str(self._resolve_view("decision.render_junit_xml")(self, strict))

    def __bool__(self) -> bool:
        return self.verdict == "pass"


@dataclass(frozen=True, repr=False, eq=False)
class Decisions(DisplayMixin, Mapping[str, Decision]):
    """The result of `gate` on `compare_many`: a mapping from each candidate's name to its `Decision`.

    Attributes
    ----------
    decisions : dict of str to Decision
        Each has the error rates of a single gate.
    """

    decisions: dict[str, Decision]

    view: ClassVar[str] = "sweep.render_decisions"

    @property
    def report(self) -> dict[str, Any]:
        """The report of each decision, by name."""
        return {name: decision.report for name, decision in self.decisions.items()}

    def __getitem__(self, name: str) -> Decision:
        return self.decisions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.decisions)

    def __len__(self) -> int:
        return len(self.decisions)

    def __bool__(self) -> bool:
        return all(self.decisions.values())


@overload
def gate(comparison: MultiComparison, policy: Policy | Mapping[str, Any] | None = None) -> Decisions: ...
@overload
def gate(
    comparison: Comparison | Attribution | RunSource, policy: Policy | Mapping[str, Any] | None = None
) -> Decision: ...
@show_progress("Gating")
def gate(
    comparison: Comparison | MultiComparison | Attribution | RunSource, policy: Policy | Mapping[str, Any] | None = None
) -> Decision | Decisions:
    """Decide whether a candidate may be released.

    The verdict is ``"fail"`` if a hard limit is violated, or a regression is significant overall, in a capability
    or in a refusal rate. It is ``"pass"`` if no regression is known and a drop larger than the margin is excluded.
    Otherwise it is ``"inconclusive"``.

    Parameters
    ----------
    comparison : Comparison, MultiComparison, Attribution, Scored, Run or path
        The result of `compare`, `compare_many` or `attribute`, or a run to compare with the current baseline.
    policy : Policy or dict, optional
        The release criteria. Defaults to ``Policy()``.

    Returns
    -------
    Decision
        For `compare_many`, a mapping from each candidate's name to its decision; truthy if all pass.

    Raises
    ------
    InputError
        If no case has a check, the checks are only similarity metrics or an uncalibrated judge, or a limit needs
        data that the runs lack.

    Examples
    --------
    >>> def score_run(failure_count):
    ...     outputs = ["no"] * failure_count + ["yes"] * (300 - failure_count)
    ...     return et.score([{"must_contain": "yes", "output": output} for output in outputs])
    >>> et.gate(et.compare(score_run(0), score_run(0))).verdict
    'pass'
    >>> et.gate(et.compare(score_run(0), score_run(20))).verdict
    'fail'
    """
    if not isinstance(policy, Policy | Mapping | None):
        raise InputError("the gate takes a comparison and a policy; write et.gate(et.compare(baseline, candidate))")
    if isinstance(comparison, MultiComparison):
        return Decisions({name: gate(single, policy) for name, single in comparison.comparisons.items()})
    if isinstance(comparison, Attribution):
        comparison = comparison.system
    if not isinstance(comparison, Comparison):
        comparison = compare(comparison)
    policy = resolve_policy(policy)
    if not comparison.has_same_checks:
        raise InputError("this comparison shows a change of measurement; pass `attribute(...).system` to gate")
    changes = compute_outcome_changes(comparison)
    design, baseline = comparison.candidate.sampling_design, comparison.baseline
    # A sample may have no checked case yet, so the baseline's complete suite decides whether a verdict is possible.
    suite = (baseline.parent or baseline) if design else comparison.candidate
    if suite.tally.is_empty() if design else comparison.pairs.is_empty() or changes.is_empty():
        raise InputError(
            "no case has a check, so there is no verdict. Diagnostics such as overlap scores cannot give one; add "
            "must_contain to the cases, or name a check such as answer_match, exact_match or numeric"
        )
    reject_similarity_only_checks(suite, None, "the suite")
    tested_comparison = judge_rules.resolve_gate_comparison(comparison, policy)
    tested_changes = changes if tested_comparison is comparison else compute_outcome_changes(tested_comparison)
    if design:
        early_findings, test_result = check_early_stop(comparison, changes, design, policy)
        usage = measure_usage(comparison.candidate.parent or comparison.candidate)
        return Decision(comparison, policy, tuple(early_findings), test_result, usage)
    slices = regressions.split_slices(comparison.candidate.cases, tested_changes, compute_refusal_changes(comparison))
    test_result = regressions.apply_gate_rule(tested_changes, slices, policy.margin)
    pass_rate_findings = [
        regressions.check_overall(tested_changes, test_result, policy.margin),
        *regressions.check_slices(slices, test_result, refusal_rates=False),
    ]
    refusal_findings = regressions.check_slices(slices, test_result, refusal_rates=True)
    if test_result.verdict != "fail" or comparison.label_correction:  # labels may override a judged failure
        pass_rate_findings += regressions.check_discovered_slices(tested_comparison, tested_changes)
    pass_rate_findings, test_result = judge_rules.apply_label_correction(
        comparison, policy, pass_rate_findings, test_result
    )
    findings = (
        *pass_rate_findings,
        *refusal_findings,
        *check_coverage(comparison, tested_changes, slices, policy.margin),
        *check_hard_limits(comparison, changes, policy),
        *_check_cost_gain(comparison, changes, policy),
    )
    return Decision(comparison, policy, findings, test_result)


def _check_cost_gain(comparison: Comparison, changes: pl.DataFrame, policy: Policy) -> Iterator[GateFinding]:
    """Yield the finding on `gain_if_costlier`, if `policy` sets it."""
    if (min_gain := policy.gain_if_costlier) is None:
        return
    baseline_cost, candidate_cost = (
        run.report["operations"]["cost"] for run in (comparison.baseline, comparison.candidate)
    )
    if baseline_cost is None or candidate_cost is None:
        raise InputError(
            "the policy sets gain_if_costlier, which needs prices and token counts for both runs; add them, or drop it"
        )
    rule, costs = "gain_if_costlier", f"{format_number(candidate_cost)} against {format_number(baseline_cost)}"
    if candidate_cost <= baseline_cost * (1 + policy.cost_tolerance):
        yield GateFinding(rule, "pass", f"The candidate's cost ({costs}) calls for no gain.")
        return
    requirement = f"The candidate costs more ({costs}), so it must gain {format_change_magnitude(min_gain)}"
    test_result = regressions.apply_gate_rule(changes, {}, -min_gain)
    pairs = changes.with_columns(after=(pl.col("before") + pl.col("change")).clip(0, 1))
    upper_bound = summarize_paired_change(pairs).high
    if test_result.bound > min_gain:
        yield GateFinding(
            rule, "pass", f"{requirement}; it gains at least {format_change_magnitude(test_result.bound)}."
        )
    elif upper_bound is not None and upper_bound < min_gain:
        yield GateFinding(rule, "fail", f"{requirement}; a gain that large is excluded.")
    else:
        hint = regressions.describe_sample_size(test_result)
        yield GateFinding(rule, "inconclusive", f"{requirement}, which is neither shown nor excluded. {hint}")

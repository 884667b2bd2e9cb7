"""The gate's rules for runs that a judge checked."""

from collections.abc import Sequence
from dataclasses import replace

from evaltools import stats
from evaltools.comparison import label_correction
from evaltools.comparison.comparison import Comparison
from evaltools.comparison.label_correction import JudgeAgreement, LabelCorrection
from evaltools.errors import InputError, format_alternatives
from evaltools.gating.policy import GateFinding, GateVerdict, Policy
from evaltools.text.figures import format_change_magnitude, format_count, format_p_value_clause, format_points, span


def _compute_judge_agreements(comparison: Comparison, policy: Policy) -> dict[str, JudgeAgreement]:
    runs = comparison.baseline, comparison.candidate
    specs = [spec for run in runs for spec in label_correction.get_judge_specs(run, policy.scorer_floors)]
    return {spec.name: label_correction.compute_judge_agreement(spec, *runs) for spec in specs}


def _find_uncalibrated_judges(comparison: Comparison, policy: Policy) -> dict[str, str]:
    """Return the rejection reason of each judge that does not meet `policy`, by name."""
    return {
        name: reason
        for name, agreement in _compute_judge_agreements(comparison, policy).items()
        if (reason := agreement.get_rejection_reason(policy.min_judge_labels, policy.min_judge_kappa))
    }


def _get_usable_correction(comparison: Comparison, policy: Policy) -> LabelCorrection | None:
    """Return the label correction if it is complete, has `min_judge_labels` labels, or shows a regression."""
    if (correction := comparison.label_correction) is None:
        return None
    has_enough_labels = correction.is_fully_labeled or len(correction.sampled_ids) >= policy.min_judge_labels
    return correction if has_enough_labels or correction.report["high"] < 0 else None


def resolve_gate_comparison(comparison: Comparison, policy: Policy) -> Comparison:
    """Return the comparison to test, with labels replacing verdicts if every changed output has one.

    Raises InputError if the decision would depend on an uncalibrated judge.
    """
    correction = _get_usable_correction(comparison, policy)
    uses_raw_verdicts = {
        "floors": bool(policy.floors),
        "pass_hat_k_floors": bool(policy.pass_hat_k_floors),
        "scorer_floors": bool(policy.scorer_floors),
        "must_pass": bool(policy.must_pass),
        "gain_if_costlier": policy.gain_if_costlier is not None,
    }
    uncorrected_rules = [rule for rule, is_set in uses_raw_verdicts.items() if is_set]
    for name, reason in _find_uncalibrated_judges(comparison, policy).items():
        if correction is None:
            raise InputError(
                f"the gate cannot rest on the uncalibrated judge {name}: {reason}. To calibrate it, label a random "
                f"sample of {policy.min_judge_labels} or more cases with et.label([baseline_judgments, "
                "candidate_judgments], changed=True) or `evaltools judge RUN --labels FILE`, then score both runs "
                "again. Labels count only up to the first skipped case, at which et.label resumes. Labels on both "
                "runs correct even a weak judge. Or make it a diagnostic"
            )
        if uncorrected_rules:
            raise InputError(
                f"the policy's {format_alternatives(uncorrected_rules, 'and')} would rest on the uncalibrated judge "
                f"{name}: {reason}. Labels correct only the overall change; improve the judge, with "
                "et.calibrate_judge to check it, or drop those"
            )
    if correction is None or not correction.is_fully_labeled:
        return comparison
    baseline, candidate = (
        label_correction.replace_verdicts_with_labels(run, correction.sampled_ids)
        for run in (comparison.baseline, comparison.candidate)
    )
    return Comparison(baseline, candidate, comparison.left_out)


def apply_label_correction(
    comparison: Comparison, policy: Policy, findings: Sequence[GateFinding], test_result: stats.GateTestResult
) -> tuple[list[GateFinding], stats.GateTestResult]:
    """Return `findings` and `test_result` with the label-corrected change replacing the judged one, if any.

    A regression that a calibrated judge detects still fails unless the labels contradict it: few labels give a
    wide interval, which must not turn `fail` into `inconclusive`.
    """
    judge_findings = [
        GateFinding(f"judge: {name}", "pass", f"The judge {name} was checked: {agreement.description}.")
        for name, agreement in _compute_judge_agreements(comparison, policy).items()
    ]
    if (correction := _get_usable_correction(comparison, policy)) is None:
        return [*findings, *judge_findings], test_result
    if correction.is_fully_labeled:
        reason = f"Labels stand in for the judge on all {format_count(len(correction.sampled_ids), 'changed case')}."
        return [*findings, *judge_findings, GateFinding("labels", "pass", reason)], test_result
    overall_finding, corrected_result = _check_corrected_change(comparison, correction, policy.margin, test_result)
    change = correction.report
    judged_delta = (correction.pairs["after"] - correction.pairs["before"]).mean()
    is_confirmed = not _find_uncalibrated_judges(comparison, policy) and change["low"] <= judged_delta <= change["high"]
    retained = [
        finding for finding in findings if finding.rule != "overall" or (is_confirmed and finding.verdict == "fail")
    ]
    if not is_confirmed:
        caveat = "The labels do not confirm the judge, so this needs a review of those cases."
        retained = [
            finding
            if finding.verdict == "pass"
            else GateFinding(finding.rule, "inconclusive", f"{finding.reason} {caveat}")
            for finding in retained
        ]
    return [overall_finding, *retained, *judge_findings], corrected_result


def _check_corrected_change(
    comparison: Comparison, correction: LabelCorrection, margin: float, test_result: stats.GateTestResult
) -> tuple[GateFinding, stats.GateTestResult]:
    change, one_sided_low = correction.report, correction.estimate_change(level=0.9).low
    pair_count, unscored_count = correction.pairs.height, comparison.pairs.height - comparison.scored_pairs.height
    # Every unscored pair counts as a regression.
    bound = ((-1.0 if one_sided_low is None else one_sided_low) * pair_count - unscored_count) / (
        pair_count + unscored_count
    )
    one_sided_p = change["p_value"] / 2 if change["delta"] < 0 else 1 - change["p_value"] / 2
    summary = (
        f"Corrected by labels on {format_count(change['labelled'])} of "
        f"{format_count(change['in_doubt'], 'changed case')}, the pass rate moved by "
        f"{format_points(change['delta'])} points ({span(change['low'], change['high'], 'points')})"
    )
    verdict: GateVerdict = "fail" if one_sided_p <= 0.025 else "pass" if bound > -margin else "inconclusive"
    reasons = {
        "fail": f"{summary}, which is more than noise (one-sided {format_p_value_clause(one_sided_p)}).",
        "pass": f"{summary}; a drop larger than the margin of {format_change_magnitude(margin)} is excluded.",
        "inconclusive": f"{summary}. A drop of up to {format_change_magnitude(bound)} is not excluded, and the margin "
        f"is {format_change_magnitude(margin)}. Label more of the changed cases to narrow it.",
    }
    corrected_result = replace(
        test_result,
        verdict=verdict,
        p_overall=one_sided_p,
        overall_regressed=verdict == "fail",
        bound=bound,
        additional_clusters_needed=None,
    )
    return GateFinding("corrected overall", verdict, reasons[verdict]), corrected_result

"""Confidence intervals, paired tests, the gate's statistical rule and power analysis, on arrays.

One array element is one case. With repeats it is the case's proportion of passing samples.
"""

from evaltools.stats.corrected import corrected_change, corrected_rate, estimate_weighted_rate
from evaltools.stats.e_values import estimate_anytime_mean
from evaltools.stats.gate import GateTestResult, rule
from evaltools.stats.hypothesis_tests import adjust_p_values_holm, flip_p_values
from evaltools.stats.intervals import Estimate, macro_interval, mean_interval, rate_interval, wilson
from evaltools.stats.paired import PairedEstimate, design_effect, paired_means, paired_rates
from evaltools.stats.passk import pass_at_k, pass_hat_k
from evaltools.stats.pooled import paired_pooled, paired_quantile
from evaltools.stats.power import cases_needed, detectable_drop
from evaltools.stats.rater_agreement import Agreement, agreement, estimate_independent_difference

__all__ = [
    "Agreement",
    "Estimate",
    "GateTestResult",
    "PairedEstimate",
    "adjust_p_values_holm",
    "agreement",
    "cases_needed",
    "corrected_change",
    "corrected_rate",
    "design_effect",
    "detectable_drop",
    "estimate_anytime_mean",
    "estimate_independent_difference",
    "estimate_weighted_rate",
    "flip_p_values",
    "macro_interval",
    "mean_interval",
    "paired_means",
    "paired_pooled",
    "paired_quantile",
    "paired_rates",
    "pass_at_k",
    "pass_hat_k",
    "rate_interval",
    "rule",
    "wilson",
]

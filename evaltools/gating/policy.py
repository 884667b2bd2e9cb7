"""`Policy`, the release criteria, and `GateFinding`, the result of one criterion."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal

from annotated_types import Interval

from evaltools.comparison.label_correction import MIN_JUDGE_KAPPA, MIN_JUDGE_LABELS
from evaltools.config import NonNegativeFloat, NonNegativeInt, Proportion, build_dataclass, validate_field_types
from evaltools.errors import InputError

GateVerdict = Literal["pass", "fail", "inconclusive"]
Margin = Annotated[float, Interval(ge=0, lt=1)]


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Release criteria for `gate`; the ``[gate]`` table of eval.toml.

    Rates and margins are proportions, so two percentage points is 0.02. A limit that is None is not applied.

    Parameters
    ----------
    margin : float, default 0.02
        Non-inferiority margin for the overall pass rate, in [0, 1).
    floors : dict of str to float, optional
        Minimum pass rate by capability, ``"column=value"`` or ``"overall"``.
    scorer_floors : dict of str to float, optional
        Minimum mean by scorer name. An output without a score counts as 0.
    pass_hat_k_floors : dict of int to float, optional
        Minimum pass^k by k: the probability that all of k samples of a case pass.
    must_pass : list of str or int, optional
        Ids of the cases whose every sample must pass.
    max_unscored_rate : float, default 0.02
        Maximum proportion of pairs for which a check raised or a judge gave no verdict.
    min_judge_labels : int, default 30
        Minimum number of labeled cases before the gate relies on a judge.
    min_judge_kappa : float, default 0.6
        Minimum Cohen's kappa between a judge and those labels.
    max_missed_refusal_rate : float, optional
        Maximum proportion of outputs that should be refusals and are not.
    max_false_refusal_rate : float, optional
        Maximum proportion of outputs that should be answers and are refusals or incomplete.
    max_timeout_rate : float, optional
        Maximum proportion of requests that time out.
    max_retry_rate : float, optional
        Maximum proportion of requests that need a retry.
    max_latency_p95 : float, optional
        Maximum 95th percentile of latency, in seconds.
    max_cost : float, optional
        Maximum total cost of the candidate run.
    gain_if_costlier : float, optional
        Minimum gain in the pass rate, in [0, 1), that a candidate must show if it costs more than the baseline.
    cost_tolerance : float, default 0.0
        Relative cost increase up to which `gain_if_costlier` does not apply.

    Raises
    ------
    InputError
        If a parameter has the wrong type or is out of range.

    Examples
    --------
    >>> et.Policy(margin=0.01, floors={"refusal": 0.95}).margin
    0.01
    """

    margin: Margin = 0.02
    floors: Mapping[str, Proportion] = field(default_factory=dict)
    scorer_floors: Mapping[str, float] = field(default_factory=dict)
    pass_hat_k_floors: Mapping[str | int, Proportion] = field(default_factory=dict)
    must_pass: Sequence[str | int] = ()
    max_unscored_rate: Proportion = 0.02
    min_judge_labels: NonNegativeInt = MIN_JUDGE_LABELS
    min_judge_kappa: Proportion = MIN_JUDGE_KAPPA
    max_missed_refusal_rate: Proportion | None = None
    max_false_refusal_rate: Proportion | None = None
    max_timeout_rate: Proportion | None = None
    max_retry_rate: Proportion | None = None
    max_latency_p95: NonNegativeFloat | None = None
    max_cost: NonNegativeFloat | None = None
    gain_if_costlier: Margin | None = None
    cost_tolerance: float = 0.0

    def __post_init__(self) -> None:
        validate_field_types(self, "the gate's policy")
        floors = {str(k): floor for k, floor in self.pass_hat_k_floors.items()}
        if invalid_keys := [k for k in floors if not (k.isdecimal() and int(k))]:
            raise InputError(
                f'the gate\'s policy: pass_hat_k_floors has the key "{invalid_keys[0]}"; '
                "use a number of samples, as in {4: 0.5}"
            )
        object.__setattr__(self, "pass_hat_k_floors", floors)

    @property
    def json_values(self) -> dict[str, Any]:
        """The fields as JSON values."""
        return asdict(self) | {"must_pass": list(self.must_pass)}


def resolve_policy(policy: Policy | Mapping[str, Any] | None) -> Policy:
    """Return `policy` as a `Policy`; None gives the defaults."""
    if not isinstance(policy, Policy | Mapping | None):
        raise InputError(f"the policy is a {type(policy).__name__}; pass a dict, an et.Policy or et.project().policy")
    return policy if isinstance(policy, Policy) else build_dataclass(Policy, policy or {}, "the gate's policy")


@dataclass(frozen=True)
class GateFinding:
    """The verdict of one gate rule on the candidate, with its reason."""

    rule: str
    verdict: GateVerdict
    reason: str

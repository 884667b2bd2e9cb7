"""Judge ensembles: a panel that votes, and a cascade that queries a strong judge only where necessary."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import median_high, median_low

from evaltools.config import Proportion, validate_value
from evaltools.errors import InputError
from evaltools.judges.base import Judge, RequestGenerator, SingleJudge, require_judge
from evaltools.judges.local import LocalBackend
from evaltools.judges.sampling import hash_to_unit_interval
from evaltools.judges.types import Question, Verdict
from evaltools.tables import Row


class _Ensemble(Judge):
    """A judge that combines the verdicts of members with the same task."""

    _members: Sequence[Judge]

    def _set_members(self, members: Sequence[Judge]) -> None:
        def get_task(judge: Judge) -> object:
            criterion = require_judge(judge).criterion
            return criterion.name, list(criterion.labels), criterion.passes_at, list(criterion.sees), judge.documents

        ensemble_name = type(self).__name__.lower()
        if any(get_task(member) != get_task(members[0]) for member in members):
            raise InputError(
                f"the judges of a {ensemble_name} must share their name, labels, passes_at, sees and documents; "
                "create them with the same settings and different systems"
            )
        if len({member.version for member in members}) < max(2, len(members)):
            raise InputError(f"a {ensemble_name} needs two or more judges that differ")
        object.__setattr__(self, "_members", members)
        object.__setattr__(self, "criterion", members[0].criterion)
        object.__setattr__(self, "documents", members[0].documents)

    @property
    def models(self) -> list[str]:
        return [model for member in self._members for model in member.models]

    @property
    def servers(self) -> list[str]:
        return [server for member in self._members for server in member.servers]

    def _get_outcome(self, label: str) -> object:
        """Return what `label` decides: the winner of a pair, or whether an output passes."""
        return label if self.criterion.unit == "pair" else self.criterion.is_passing_label(label)


@dataclass(frozen=True, repr=False, eq=False)
class Panel(_Ensemble):
    """A judge whose label is the median of its members' labels.

    There is no verdict if the members split evenly between passing and failing, or if missing votes could change the
    outcome. For a pairwise judge, an even split is a tie.

    Parameters
    ----------
    judges : sequence of Judge
        Two or more judges with the same name, labels and columns, and different versions.

    Examples
    --------
    >>> def make_judge(label, pin):
    ...     return et.judges.get("relevance", lambda case: f'{{"label": "{label}"}}', pin=pin)
    >>> panel = et.judges.Panel([make_judge("YES", "a"), make_judge("YES", "b"), make_judge("NO", "c")])
    >>> panel({"input": "Hi"}, "Hello").label
    'YES'
    """

    judges: Sequence[Judge]

    def __post_init__(self) -> None:
        self._set_members(self.judges)

    @property
    def settings(self) -> Row:
        return {"panel": sorted(judge.version for judge in self.judges)}

    def request_verdicts(self, questions: Sequence[Question]) -> RequestGenerator[list[Verdict]]:
        verdicts_by_judge = []
        for judge in self.judges:
            verdicts_by_judge.append((yield from judge.request_verdicts(questions)))
        return [self._aggregate_verdicts(verdicts) for verdicts in zip(*verdicts_by_judge, strict=True)]

    def _aggregate_verdicts(self, verdicts: Sequence[Verdict]) -> Verdict:
        criterion, labels = self.criterion, list(self.criterion.labels)
        votes: dict[str, str | None] = {}
        for judge, verdict in zip(self.judges, verdicts, strict=True):
            votes |= verdict.votes or {f"{judge.models[0]}@{judge.version[:6]}": verdict.label}
        ranks = [criterion.get_label_rank(verdict.label) for verdict in verdicts if verdict.label is not None]
        missing = [verdict for verdict in verdicts if verdict.label is None]
        # The bounds of the median, over every value that the missing votes could have.
        low_label = labels[median_low(ranks + [0] * len(missing))]
        high_label = labels[median_high(ranks + [len(labels) - 1] * len(missing))]
        if criterion.unit == "pair" and low_label != high_label and not missing:
            return Verdict("TIE", True, "The panel is split.", votes=votes)
        if self._get_outcome(low_label) != self._get_outcome(high_label):
            return replace(missing[0] if missing else Verdict(None, error="the panel is split"), votes=votes)
        return replace(next(verdict for verdict in verdicts if verdict.label == low_label), score=None, votes=votes)


@dataclass(frozen=True, repr=False, eq=False)
class Cascade(_Ensemble):
    """A judge that queries a cheap judge on every item, and escalates some items to a strong one.

    An item is escalated if it is in the audit sample, if `cheap` gave no verdict, if its score is in `band`, or if
    `cheap` is a panel whose members disagree.

    Parameters
    ----------
    cheap : Judge
        Judges every item.
    strong : Judge
        Judges escalated items. Its verdict replaces that of `cheap`.
    audit : float, default 0.1
        The proportion of cases in the random audit sample, which is the same in every run.
    band : (float, float), optional
        The lowest and highest score of `cheap` to escalate, such as ``(0.2, 0.8)``. `cheap` must be a local judge,
        because only those give scores. `et.judges.compute_escalation_curve` helps to choose it.
    """

    cheap: Judge
    strong: Judge
    audit: float = 0.1
    band: Sequence[float] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._set_members([self.cheap, self.strong])
        validate_value(self.audit, Proportion, "Cascade: audit")
        if self.band is None:
            return
        validate_value(self.band, Sequence[float], "Cascade: band")
        if len(self.band) != 2 or not self.band[0] <= self.band[1]:
            raise InputError(f"Cascade: band must be a lowest and a highest score, such as (0.2, 0.8), got {self.band}")
        if not isinstance(self.cheap, SingleJudge) or not isinstance(self.cheap.backend, LocalBackend):
            raise InputError(
                "Cascade: band needs scores from the cheap judge; use one NLI, Classifier or Local model, or omit band"
            )

    @property
    def settings(self) -> Row:
        settings = {"cheap": self.cheap.version, "strong": self.strong.version, "audit": float(self.audit)}
        return settings | ({} if self.band is None else {"band": list(map(float, self.band))})

    def is_audited(self, case_id: str) -> bool:
        return hash_to_unit_interval(case_id, "audit") < self.audit

    def request_verdicts(self, questions: Sequence[Question]) -> RequestGenerator[list[Verdict]]:
        cheap_verdicts = yield from self.cheap.request_verdicts(questions)
        escalated_indices = [
            index
            for index, verdict in enumerate(cheap_verdicts)
            if self.is_audited(questions[index].id) or self._is_uncertain(verdict)
        ]
        strong_verdicts = yield from self.strong.request_verdicts([questions[index] for index in escalated_indices])
        verdicts = [replace(verdict, votes={"cheap": verdict.label}) for verdict in cheap_verdicts]
        for index, verdict in zip(escalated_indices, strong_verdicts, strict=True):
            verdicts[index] = replace(verdict, votes={"cheap": cheap_verdicts[index].label, "strong": verdict.label})
        return verdicts

    def _is_uncertain(self, verdict: Verdict) -> bool:
        outcomes = {self._get_outcome(label) for label in verdict.votes.values() if label is not None}
        is_in_band = self.band and verdict.score is not None and self.band[0] <= verdict.score <= self.band[1]
        return verdict.label is None or len(outcomes) > 1 or bool(is_in_band)

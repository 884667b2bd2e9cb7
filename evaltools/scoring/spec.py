"""`ScorerSpec`: the description of a scorer that is stored with its scores."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from evaltools.errors import InputError
from evaltools.scorers import Scorer, get
from evaltools.scorers.registry import get_builtin_scorers, is_builtin_scorer
from evaltools.scorers.traits import ScorerTraits, get_traits


@dataclass(frozen=True)
class ScorerSpec:
    """A scorer as recorded in scoring.json. Renaming a field requires a migration; derive new ones as properties."""

    name: str
    kind: str
    signature: str
    params: dict[str, Any]
    check: bool
    default: bool
    """Selected by "defaults" rather than by name."""
    reads: list[str]
    """The case columns that the scorer reads."""
    similarity: bool
    portable: bool
    """Can be rebuilt from `kind` and `params`."""
    rederived: bool = True
    """False if the stored scores were copied because the scorer was unavailable."""
    judge: dict[str, Any] | None = None
    """For a judge: its version and its calibration labels."""

    @property
    def traits(self) -> ScorerTraits:
        return get_traits(self.kind)

    @property
    def citation_pattern(self) -> str | None:
        return self.params.get("pattern") if self.traits.reads_citations else None

    @property
    def source_name(self) -> str:
        """The name of the scorer that computes it: its own, or for a named score that of its function."""
        return str(self.params.get("function", self.name)) if self.traits.is_function else self.name

    def has_version(self, version: int) -> bool:
        """Return whether the stored signature has this scorer `version`."""
        return f"{self.signature}|".startswith(f"{self.kind}|v:{version}|")

    def rebuild_scorer(self) -> Scorer | None:
        """Return the installed scorer with the stored `params`, or None if it is not portable."""
        if not self.portable or self.kind not in get_builtin_scorers():
            return None
        scorer = get(self.kind, **self.params)
        return scorer if scorer.is_portable else None

    def try_rebuild(self) -> Scorer | None:
        """Call `rebuild_scorer`, returning None if the installed version rejects the stored `params`."""
        try:
            return self.rebuild_scorer()
        except InputError:
            return None


def build_scorer_spec(scorer: Scorer, is_default: bool, cases: pl.DataFrame) -> ScorerSpec:
    """Return the spec of `scorer` as applied to `cases`."""
    is_portable = is_builtin_scorer(scorer) and scorer.is_portable
    return ScorerSpec(
        name=scorer.name,
        kind=scorer.kind,
        signature=scorer.signature,
        params=scorer.params if is_portable else getattr(scorer, "report_params", {}),
        check=scorer.is_check,
        default=is_default,
        reads=sorted(scorer.get_used_columns(cases.columns)),
        similarity=scorer.is_similarity_metric,
        portable=is_portable,
        judge=scorer.get_calibration_evidence() if hasattr(scorer, "get_calibration_evidence") else None,
    )


def build_named_score_specs(specs: Sequence[ScorerSpec], table: pl.DataFrame) -> list[ScorerSpec]:
    """Return a diagnostic's spec for each named score that a function among `specs` added to the score `table`."""
    if not (functions := [spec for spec in specs if spec.traits.is_function]):
        return []
    named_specs = []
    for name in sorted(set(table["scorer"].unique()) - {spec.name for spec in specs}):
        function = max((spec for spec in functions if name.startswith(f"{spec.name}.")), key=lambda spec: spec.name)
        signature = f"{function.signature}|score:{name.removeprefix(f'{function.name}.')}"
        params = {"function": function.name}
        named_specs.append(replace(function, name=name, signature=signature, params=params, check=False))
    return named_specs


def get_citation_pattern(scorers: Iterable[Scorer | ScorerSpec]) -> str | None:
    """Return the first custom citation pattern among `scorers`."""
    return next((scorer.citation_pattern for scorer in scorers if scorer.citation_pattern), None)

"""The types that all judge modules share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from evaltools.judges.criteria import Criterion
from evaltools.tables import Row


@dataclass(frozen=True)
class Verdict:
    """A judge's decision on one item. ``bool(verdict)`` is True only if the item passed.

    Attributes
    ----------
    label : str or None
        One of the judge's labels, or None if there is no verdict.
    passed : bool or None
        Whether `label` is a passing label.
    rationale : str or None
        The judge's explanation.
    score : float or None
        A local model's probability or reward.
    error : str or None
        Why `label` is None.
    raw : str or None
        The judge's verbatim reply.
    votes : dict of str to str
        In a panel or a cascade, the label from each member that was queried.
    """

    label: str | None
    passed: bool | None = None
    rationale: str | None = None
    score: float | None = None
    error: str | None = None
    raw: str | None = field(default=None, repr=False)
    votes: Mapping[str, str | None] = field(default_factory=dict, repr=False)

    def __bool__(self) -> bool:
        return self.passed is True


@dataclass(frozen=True)
class Question:
    """The fields (`item`) that a judge receives for the case `id`."""

    id: str
    item: Row


class JudgeProtocol(Protocol):
    """The members of `Judge` that determine its inputs."""

    @property
    def name(self) -> str: ...
    @property
    def criterion(self) -> Criterion: ...
    @property
    def documents(self) -> Mapping[str, str] | None: ...

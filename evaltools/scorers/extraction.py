"""The base class of scorers that compare an output's final answer, rather than its entire text."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from evaltools.errors import InputError
from evaltools.fingerprint import describe_value
from evaltools.scorers.base import Scorer
from evaltools.scorers.patterns import validate_regex
from evaltools.scorers.rows import Result, RowGroup, preprocessed
from evaltools.scorers.score import Score, UnscorableError
from evaltools.tables import hash_json
from evaltools.tables.parsers import build_string_column
from evaltools.text.final_answer import (
    ANSWER_HINT_PATTERN,
    TURN_HINT_PATTERN,
    iterate_marked_answers,
    remove_invented_turn,
)
from evaltools.text.markup import STRIKETHROUGH_HINT_PATTERN, remove_strikethrough

_NO_ANSWERS: Iterator[str] = iter(())


class Extraction(NamedTuple):
    """The candidates for an output's final answer, with their markup."""

    marked_answers: Iterator[str]
    """Last first."""
    text: str
    """The input of the scorer's own rule, for when no marked answer is usable."""


@dataclass(frozen=True, kw_only=True)
class ExtractingScorer(Scorer):
    r"""Base class of the scorers that extract a final answer. The report gives each one's `unextracted` rate.

    The answer is the last marked one (``\boxed{}``, ``<answer>``, ``Answer:``, "the answer is"), or else the
    result of the scorer's own rule. Struck-through text is ignored, as is a further question that the model starts.

    Parameters
    ----------
    extract : str or callable, optional
        Replaces the built-in markers. A regular expression, as for `regex`, whose last match is the answer (its
        first matched group, if it has groups); or a function from the output to the answer or None. An output in
        which it finds nothing fails.
    """

    extract: str | Callable[[str], str | None] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.extract, str):
            validate_regex(self.extract, f"scorer {self.kind}: extract")
        elif inspect.iscoroutinefunction(self.extract):
            raise InputError(f"scorer {self.kind}: extract is async; scoring is synchronous, so make it a plain def")
        elif self.extract is not None:
            self._set_fields(is_thread_safe=False)

    @property
    def is_portable(self) -> bool:
        return not callable(self.extract)

    @cached_property
    def _extract_fingerprint(self) -> str:
        return f"#{hash_json(describe_value(self.extract))}"

    def get_signature_params(self) -> dict[str, Any]:
        params = super().get_signature_params()
        return params | {"extract": self._extract_fingerprint} if callable(self.extract) else params

    def prepare(self, cases: pl.DataFrame) -> Scorer:
        """Return a copy without the cached fingerprint of `extract`: its captured values may have changed."""
        return replace(self) if callable(self.extract) else self

    def extract_answers(self, result: Result) -> Extraction:
        """Return the candidates for the final answer. With `extract`, its result is the only one.

        Parameters
        ----------
        result : dict
            The argument of `score_row`.

        Returns
        -------
        Extraction
        """
        if self.extract is None:
            text, may_have_marker = _get_own_turn(result)
            return Extraction(iterate_marked_answers(text) if may_have_marker else _NO_ANSWERS, text)
        if isinstance(self.extract, str):
            answer = _get_last_match(result, self.extract)
        elif not isinstance(answer := self.extract(result.content), str | None):
            raise UnscorableError(f"extract returned a value of type {type(answer).__name__}; return a str or None")
        answer = (answer or "").strip()
        return Extraction(iter([answer] if answer else ()), answer)


def build_unextracted_score(reason: str) -> Score:
    """Return the failure of an output without an answer. `counts[0]` is 1 only for such an output."""
    return Score(0.0, False, reason, counts=(1.0,))


@preprocessed
def _get_own_turn(group: RowGroup) -> list[tuple[str, bool]]:
    """Return `Result.content` without an invented turn or struck-through text, and whether it may have a marker."""
    contents, flags = group.get_contents(None), [False] * len(group)
    for index in group.screen_contents(f"{TURN_HINT_PATTERN}|{STRIKETHROUGH_HINT_PATTERN}"):
        contents[index] = remove_strikethrough(remove_invented_turn(contents[index]))
    for index in group.screen_contents(ANSWER_HINT_PATTERN):
        flags[index] = True
    return list(zip(contents, flags, strict=True))


@preprocessed
def _get_last_match(group: RowGroup, pattern: str) -> list[str | None]:
    # A user's pattern runs only on polars' linear-time engine.
    contents = build_string_column(list(group.get_contents(None)))
    matches = contents.str.extract_all(pattern).list.last()
    groups = matches.str.extract_groups(pattern)
    if not isinstance(groups.dtype, pl.Struct) or not groups.dtype.fields:
        return matches.to_list()
    return groups.struct.unnest().select(pl.coalesce(pl.all())).to_series().to_list()

"""A user's function as a scorer."""

from __future__ import annotations

import inspect
import math
import numbers
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import polars as pl

from evaltools.config import build_dataclass
from evaltools.errors import InputError
from evaltools.fingerprint import describe_value, find_accessed_keys
from evaltools.scorers.base import Scorer
from evaltools.scorers.batch import Batch
from evaltools.scorers.reasons import quote_text
from evaltools.scorers.rows import BatchRows
from evaltools.scorers.score import PASS, Score, UnscorableError, build_scores_frame
from evaltools.tables import Row, hash_json
from evaltools.tables.schema import NOTE_COLUMNS
from evaltools.text.redaction import redact_text


@dataclass(frozen=True, kw_only=True)
class FunctionScorer(Scorer):
    """A scorer that calls ``function(case, result)``; see `function`."""

    function: Callable[..., Any] = field(repr=False)
    pin: str | None = None

    kind: ClassVar[str] = "function"
    is_thread_safe: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if inspect.iscoroutinefunction(self.function):
            raise InputError(f"scorer {self.name} is async; scoring is synchronous, so make it a plain def")
        try:
            inspect.signature(self.function).bind({}, {})
        except (TypeError, ValueError):
            raise InputError(f"scorer {self.name} must take two arguments: the case and the result, as dicts") from None

    def get_default_name(self) -> str:
        function = getattr(self.function, "func", self.function)
        return str(getattr(function, "__name__", type(function).__name__)).strip("<>")

    @cached_property
    def _fingerprint(self) -> str:
        return hash_json(describe_value(self.function))

    @property
    def params(self) -> dict[str, Any]:
        return {name: value for name, value in super().params.items() if name != "function"}

    def get_signature_params(self) -> dict[str, Any]:
        identity = {"name": self.get_default_name(), "hash": None if self.pin else self._fingerprint}
        return identity | super().get_signature_params()

    def prepare(self, cases: pl.DataFrame) -> Scorer:
        """Return a copy without the cached fingerprint: the captured values may have changed."""
        return replace(self)

    def get_used_columns(self, columns: Sequence[str]) -> list[str]:
        """Return the columns that it looks up by name; if it uses the case in another way, all except notes."""
        keys = find_accessed_keys(self.function)
        accessed = [name for name in columns if (name not in NOTE_COLUMNS if keys is None else name in keys)]
        return list(dict.fromkeys([*super().get_used_columns(columns), *accessed]))

    def score_batch(self, batch: Batch) -> pl.DataFrame:
        return build_scores_frame(self._call_on_rows(batch))

    def collect_named_scores(self, batch: Batch) -> list[tuple[int, str, float]]:
        """Return the row index, the scorer name and the value of each item of the dicts that the function returns."""
        return [
            (index, f"{self.name}.{name}", value)
            for index, score in enumerate(self._call_on_rows(batch))
            if isinstance(score, _CombinedScore)
            for name, value in score.values.items()
        ]

    def _call_on_rows(self, batch: Batch) -> list[Score | Exception | None]:
        def call_function() -> list[Score | Exception | None]:
            # Separate rows, so that a function that mutates a cell cannot affect the next scorer.
            rows = BatchRows(Batch(batch.cases, batch.results, batch.citation_pattern))
            scores = [self._try_score_row(case, result) for case, result in rows.iterate_row_pairs(None)]
            rows.batch.clear_cache()
            return scores

        return batch.get_or_compute(("function scores", id(self)), call_function)

    def score_row(self, case: Row, result: Row) -> Score | None:
        returned = self.function(case, result)
        if returned is True:
            return PASS
        if not isinstance(returned, Mapping):
            return None if returned is None else _convert_to_score(returned, self.name, result)
        scores = {
            str(name): _convert_to_score(item, str(name), result) for name, item in returned.items() if item is not None
        }
        return self._combine_scores(scores) if scores else None

    def _combine_scores(self, scores: dict[str, Score]) -> Score:
        values = {name: score.value for name, score in scores.items()}
        for name, value in values.items():
            if not math.isfinite(value):
                raise UnscorableError(f"gave {value} for {name}, which is not a score")
        checks = {name: score for name, score in scores.items() if score.passed is not None}
        if not checks:
            # A threshold on the minimum is a threshold on each.
            value = statistics.fmean(values.values()) if self.threshold is None else min(values.values())
            return _CombinedScore(value, values=values)
        if self.threshold is not None:
            raise UnscorableError(f"threshold cannot apply to the verdict {next(iter(checks))}; drop threshold")
        reasons = [f"{name}: {score.reason}" for name, score in checks.items() if not score.passed]
        return _CombinedScore(1 - len(reasons) / len(checks), not reasons, "; ".join(reasons) or None, values=values)


@dataclass(frozen=True)
class _CombinedScore(Score):
    """The score of a function that returned a dict, with the value of each item."""

    values: Mapping[str, float] = field(kw_only=True)


def _convert_to_score(returned: Any, name: str, result: Row) -> Score:
    if isinstance(returned, Score):
        value, passed, reason, counts = returned.value, returned.passed, returned.reason, returned.counts
    else:
        value, passed, reason, counts = returned, returned if _is_bool(returned) else None, None, None
    if not (isinstance(value, int | float) or _is_bool(value) or isinstance(value, numbers.Real)):
        # Redacted before truncation, which could leave part of a key unmatched.
        quoted = quote_text(redact_text(str(value)))
        raise UnscorableError(
            f"gave the {type(value).__name__} {quoted}; return a bool, a number, a Score or None, or a dict of these"
        )
    passed = None if passed is None else bool(passed)
    reason = None if reason is None else str(reason)
    if passed is False and not reason:
        reason = f"expected {name} to pass; it failed on {quote_text(result.get('output', ''))}"
    return Score(float(value), passed, reason, counts=counts)


def _is_bool(value: Any) -> bool:
    return type(value).__name__ in ("bool", "bool_")  # includes numpy's


def function(scorer: Callable[..., Any], /, **params: Any) -> Scorer:
    """Wrap a function as a scorer with parameters.

    The function's source and the values that it captures enter the signature as a hash.

    Parameters
    ----------
    scorer : callable
        ``scorer(case, result)`` takes two dicts, and returns a bool (a check), a number (a diagnostic), a `Score`,
        or None if it does not apply. An exception or a NaN is an error for that case alone. It may also return a
        dict of these: each item is then reported as the diagnostic ``function.key``, and the function passes if all
        of the checks among them do.
    **params
        `threshold`, `diagnostic`, `where` and `label`, as for `Scorer`; and `pin`, a version string that replaces
        the hash in the signature.

    Returns
    -------
    Scorer

    Raises
    ------
    InputError
        If `scorer` is async or does not take two arguments, or a parameter is invalid.

    Examples
    --------
    >>> def word_count(case, result):
    ...     return len(result["output"].split())
    >>> et.scorers.function(word_count, threshold=2)({}, {"output": "two words"})
    Score(value=2.0, passed=True, reason=None)
    """
    return build_dataclass(FunctionScorer, {"function": scorer, **params}, "a function scorer")

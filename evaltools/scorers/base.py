"""The scorer contract."""

from __future__ import annotations

import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, reduce
from typing import Any, ClassVar

import polars as pl

from evaltools.config import validate_field_types
from evaltools.errors import InputError
from evaltools.scorers.batch import Batch
from evaltools.scorers.reasons import quote_text
from evaltools.scorers.rows import BatchRows, Case, Result, SingleRow
from evaltools.scorers.score import (
    SCORES_SCHEMA,
    Score,
    UnscorableError,
    build_scores_frame,
    meets_threshold,
    unpack_score,
)
from evaltools.scorers.traits import ScorerTraits, get_traits
from evaltools.scorers.where import canonicalize_where, match_any_value
from evaltools.tables import (
    Row,
    dump_json,
    hash_json,
    parse_case,
    parse_result,
    parsers,
    read_cases,
    read_outputs,
    to_list,
)
from evaltools.tables.raw import build_constant_column
from evaltools.text import normalization


@dataclass(frozen=True, kw_only=True)
class Scorer:
    """Base class of scorers. ``scorer(case, result)`` returns a `Score`, or None if it does not apply to the case.

    A subclass sets `kind` and implements `score_row`, or `score_batch` where arrays are faster; either one serves
    both single calls and batches. Its dataclass fields are its parameters. They must be JSON values after
    ``__post_init__``, because a stored run rebuilds the scorer from them.

    Parameters
    ----------
    threshold : float, optional
        Makes the scorer a check that passes when its value is at least this.
    diagnostic : bool, default False
        Makes a check a diagnostic, which reports a value but no verdict.
    where : dict, optional
        Limits the scorer to the cases whose columns have these values, as in ``{"capability": ["math"]}``.
    label : str, optional
        The name in tables and reports. It is not part of the signature.
    calibration : str, optional
        The hash of the labeled pairs on which `calibrate` chose `threshold`.

    Examples
    --------
    >>> class Uppercase(et.scorers.Scorer):
    ...     kind = "uppercase"
    ...
    ...     def score_row(self, case, result):
    ...         return et.Score(float(result["output"].isupper()), result["output"].isupper())
    >>> Uppercase()({}, {"output": "OK"})
    Score(value=1.0, passed=True, reason=None)
    """

    threshold: float | None = None
    diagnostic: bool = False
    where: Mapping[str, Any] | None = None
    label: str | None = None
    calibration: str | None = None

    kind: ClassVar[str]
    """The name in the registry."""
    version: ClassVar[int] = 1
    """Incremented whenever a value or a verdict changes."""
    is_check_by_default: ClassVar[bool] = True
    """Whether it sets `passed` without a `threshold`."""
    required_case_columns: ClassVar[tuple[str, ...]] = ()
    """The case columns that must be set for it to apply."""
    required_output_columns: ClassVar[tuple[str, ...]] = ()
    """The columns that the outputs table must have for it to apply as a diagnostic."""
    row_columns: ClassVar[tuple[str, ...] | None] = None
    """The keys that `score_row` looks up, so that a batch converts only these columns to Python; None for all."""
    uses_normalization: ClassVar[bool] = False
    is_similarity_metric: ClassVar[bool] = False
    """Whether it measures overlap or similarity, which a negation barely changes. No gate relies on these alone."""
    is_thread_safe: ClassVar[bool] = True
    """Whether several batches may be scored concurrently."""

    def __post_init__(self) -> None:
        validate_field_types(self, f"scorer {self.kind}")
        if self.diagnostic and self.threshold is not None:
            raise InputError(f"scorer {self.kind}: threshold makes it a check and diagnostic=True does not; drop one")
        if self.calibration is not None and self.threshold is None:
            raise InputError(f"scorer {self.kind}: calibration requires threshold; set threshold or drop calibration")
        if self.threshold is not None:
            self._set_fields(threshold=float(self.threshold))
        if self.where is not None:
            self._set_fields(where=canonicalize_where(self.where))

    def _set_fields(self, **values: Any) -> None:
        """Canonicalize fields of this frozen dataclass, from `__post_init__`."""
        for name, value in values.items():
            object.__setattr__(self, name, value)

    @property
    def name(self) -> str:
        """The name in tables and reports, such as ``recall@5``."""
        return self.label or self.get_default_name()

    def get_default_name(self) -> str:
        """Return the name used when there is no `label`."""
        return self.kind

    @classmethod
    def parse_name_settings(cls, name: str) -> dict[str, Any] | None:
        """Return the parameters that a `name` such as ``recall@5`` implies; None if it names another scorer."""
        return {} if name == cls.kind else None

    @property
    def traits(self) -> ScorerTraits:
        """The properties of its `kind` that other packages branch on."""
        return get_traits(self.kind)

    @property
    def is_check(self) -> bool:
        """Whether its scores set `passed`."""
        return self.threshold is not None or (self.is_check_by_default and not self.diagnostic)

    @property
    def is_portable(self) -> bool:
        """Whether it may be rebuilt from the `params` in an untrusted run directory."""
        return True

    @property
    def citation_pattern(self) -> str | None:
        """The user's citation marker pattern, which the other scorers then strip from the content."""
        return None

    @property
    def params(self) -> dict[str, Any]:
        """Its parameters by name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def get_signature_params(self) -> dict[str, Any]:
        """Return everything that affects a score, except `version`."""
        params = self.params | {"label": None, "diagnostic": (self.diagnostic and self.is_check_by_default) or None}
        return ({"norm": normalization.NORMALIZATION_VERSION} if self.uses_normalization else {}) | params

    @property
    def signature(self) -> str:
        """A string such as ``contains|v:2|norm:2``. Equal signatures give equal scores."""
        params = self.get_signature_params()
        parts = [f"{name}:{_format_param(value)}" for name, value in params.items() if value is not None]
        return "|".join([self.kind, f"v:{self.version}", *parts])

    def get_used_columns(self, columns: Sequence[str]) -> list[str]:
        """Return the case columns on which its scores depend.

        Parameters
        ----------
        columns : sequence of str
            All columns of the cases.

        Returns
        -------
        list of str
        """
        return [name for name in columns if name in self.required_case_columns or name in (self.where or {})]

    def prepare(self, cases: pl.DataFrame) -> Scorer:
        """Return the scorer to run. Override it to validate parameters against the suite, or to fit to it.

        Parameters
        ----------
        cases : polars.DataFrame
            All cases, before they are split into batches.

        Returns
        -------
        Scorer
        """
        return self

    def faults(self, case: Row) -> list[str]:
        """Return the validation errors of a case, which `lint` reports.

        Parameters
        ----------
        case : dict
            A case to which the scorer applies.

        Returns
        -------
        list of str
        """
        return []

    def score_row(self, case: Case, result: Result) -> Score | None:
        """Score one applicable row. An exception is recorded as the error of that row alone.

        Parameters
        ----------
        case : dict
            A row of the cases. Its `references` and `normalized_references` attributes are computed on first use.
        result : dict
            A row of the outputs. Its `content` (the output without citation markers) and `normalized_content`
            attributes are computed on first use.

        Returns
        -------
        Score or None
            None if the scorer does not apply after all.
        """
        raise NotImplementedError

    def score_batch(self, batch: Batch) -> pl.DataFrame:
        """Score applicable rows; by default, with `score_row`.

        Parameters
        ----------
        batch : Batch
            The aligned frames `cases` and `results`.

        Returns
        -------
        polars.DataFrame
            For each row, `value` and optionally `passed`, `reason` and `counts`.
        """
        rows = batch.get_or_compute(BatchRows, lambda: BatchRows(batch)).iterate_row_pairs(self.row_columns)
        return build_scores_frame([self._try_score_row(case, result) for case, result in rows])

    def aggregate_counts(self, totals: Sequence[float], applicable_count: int) -> dict[str, Any]:
        """Return additional report metrics, such as a corpus score.

        Parameters
        ----------
        totals : sequence of float
            The sums of `Score.counts` over all rows.
        applicable_count : int
            The number of applicable rows, including those without a complete output.

        Returns
        -------
        dict
        """
        return {}

    def get_applicable_mask(self, batch: Batch) -> pl.Series:
        """Return the mask of the rows to which it applies, whatever their output.

        Parameters
        ----------
        batch : Batch
            The aligned frames `cases` and `results`.

        Returns
        -------
        polars.Series of bool
        """
        mask = build_constant_column(self._is_measurable(batch.results.columns), len(batch))
        for names in self._column_requirements:
            columns = [batch.get_case_column(name) for name in names]
            if all(column.has_nulls() for column in columns):
                mask &= reduce(operator.or_, (column.is_not_null() for column in columns))
        for name, values in (self.where or {}).items():
            mask &= match_any_value(batch.get_case_column(name), values)
        return mask

    def compute_scores(self, batch: Batch) -> pl.DataFrame:
        """Return `score_batch(batch)` with `SCORES_SCHEMA`, and with `threshold` and `diagnostic` applied.

        Parameters
        ----------
        batch : Batch
            The aligned frames `cases` and `results`.

        Returns
        -------
        polars.DataFrame
        """
        scores = self.score_batch(batch)
        if scores.schema != SCORES_SCHEMA:
            scores = pl.DataFrame(
                {
                    name: scores[name].cast(dtype)
                    if name in scores
                    else build_constant_column(None, len(scores), dtype)
                    for name, dtype in SCORES_SCHEMA.items()
                }
            )
        if self.diagnostic:
            # The reasons of a disabled check are not reported, and at scale they would take most of the memory.
            reason = pl.when(pl.col("passed").is_null()).then("reason")
            return scores.with_columns(passed=pl.lit(None, pl.Boolean), reason=reason)
        return scores if self.threshold is None else self._apply_threshold(scores, batch, self.threshold)

    def __call__(self, case: Mapping[str, Any], result: Mapping[str, Any]) -> Score | None:
        """Score one output.

        Parameters
        ----------
        case : dict
            A row of the cases table; `id` is optional.
        result : dict
            A row of the outputs table, such as ``{"output": "Paris"}``.

        Returns
        -------
        Score or None
            None if the scorer does not apply to `case`.

        Raises
        ------
        InputError
            If a value is invalid, or the row cannot be scored.
        """
        if "output" not in result:
            result = {"output": "", **result}
        if self._has_row_path:
            parsed_case = parse_case(case)
            # A `where` on a column that is not text needs the column's canonical form.
            if not self.where or all(isinstance(parsed_case.get(name), str | None) for name in self.where):
                return self._score_as_row(
                    *SingleRow(parsed_case, parse_result(result), self.citation_pattern).get_row_pair()
                )
        batch = Batch(read_cases([{"id": "1", **case}]), read_outputs([{"id": "1", **result}]), self.citation_pattern)
        if not self.get_applicable_mask(batch)[0]:
            return None
        value, passed, reason, _ = self.compute_scores(batch).row(0)
        self._raise_if_error(value, reason)
        return None if value is None else Score(value, passed, reason)

    @cached_property
    def _has_row_path(self) -> bool:
        cls = type(self)
        return cls.score_row is not Scorer.score_row and cls.get_applicable_mask is Scorer.get_applicable_mask

    def _score_as_row(self, case: Case, result: Result) -> Score | None:
        """`compute_scores` for one row, without polars."""
        if not self._is_applicable(case, result):
            return None
        score = self._try_score_row(case, result)
        value, passed, reason, counts = unpack_score(score)
        if value is None:
            self._raise_if_error(value, reason)
            return None
        if self.threshold is not None:
            if meets_threshold(value, self.threshold):
                return Score(value, True)
            reference = next(iter(to_list(case.get("reference"))), None)
            return Score(value, False, self._format_threshold_reason(value, reason, reference, result["output"]))
        if self.diagnostic and passed is not None:
            return Score(value)
        if (
            type(score) is Score
            and score.value is value
            and counts is None
            and (passed is None or type(passed) is bool)
        ):
            return score
        return Score(value, None if passed is None else bool(passed), reason)

    def _is_applicable(self, case: Row, result: Row) -> bool:
        """`get_applicable_mask` for one row."""
        for names in self._column_requirements:
            if case.get(names[0]) is None and all(case.get(name) is None for name in names):
                return False
        if self.where and any(case.get(name) not in values for name, values in self.where.items()):
            return False
        return not self.required_output_columns or self._is_measurable(result)

    def _raise_if_error(self, value: float | None, reason: str | None) -> None:
        if value is None and reason is not None:
            raise UnscorableError(f"{self.name}: {reason}")

    def _try_score_row(self, case: Case, result: Result) -> Score | Exception | None:
        try:
            return self.score_row(case, result)
        except Exception as error:
            if error is case.group.preprocessing_error:
                raise
            return error
        except SystemExit:
            return UnscorableError("called sys.exit")

    @cached_property
    def _column_requirements(self) -> list[tuple[str, ...]]:
        """Groups of case columns. It applies to a case that sets at least one column of each group."""
        return [(name,) for name in self.required_case_columns]

    def _is_measurable(self, result_columns: Collection[str]) -> bool:
        # Omitting the column that a check reads must not disable the check.
        return self.is_check or all(name in result_columns for name in self.required_output_columns)

    def _apply_threshold(self, scores: pl.DataFrame, batch: Batch, threshold: float) -> pl.DataFrame:
        passed = meets_threshold(scores["value"], threshold)
        failed = (~passed).arg_true()
        references = batch.get_case_column("reference")
        first_references = references.list.first() if references.dtype == parsers.STRING_LIST_DTYPE else references
        columns = scores["value"], scores["reason"], first_references, batch.get_result_column("output")
        failure_reasons = map(self._format_threshold_reason, *(column.gather(failed).to_list() for column in columns))
        reasons = scores.select(pl.when(pl.col("value").is_null()).then("reason")).to_series()
        reasons = reasons.scatter(failed, parsers.build_string_column(list(failure_reasons)))
        return scores.with_columns(passed=passed, reason=reasons)

    def _format_threshold_reason(self, value: float, detail: str | None, reference: str | None, output: str) -> str:
        if detail is None:
            expected = f"expected {quote_text(reference)}, " if "reference" in self.required_case_columns else ""
            detail = f"{expected}found {quote_text(output)}"
        return f"{self.name} is {round(value * 1e4, 0) / 1e4}, below the threshold {self.threshold:g}: {detail}"


def _format_param(value: Any) -> str:
    text = value if isinstance(value, str) else dump_json(value, sort_keys=True)
    return text if len(text) <= 80 else f"#{hash_json(value)}"

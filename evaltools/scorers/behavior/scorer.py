"""The `behavior` scorer: whether an output answers, refuses or asks for clarification."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import polars as pl

from evaltools.errors import InputError
from evaltools.scorers.base import Scorer
from evaltools.scorers.batch import Batch
from evaltools.scorers.behavior.classifier import classify_column, classify_text
from evaltools.scorers.behavior.custom_weights import CustomWeights, read_custom_weights
from evaltools.scorers.reasons import build_check_scores, quote_column, quote_text
from evaltools.scorers.rows import Case, Result
from evaltools.scorers.score import Score
from evaltools.tables import to_list
from evaltools.tables.parsers import build_string_column
from evaltools.tables.schema import BEHAVIORS
from evaltools.text.normalization import normalize_text

_FILTERED_FINISH_REASONS = ("refusal", "content_filter")
_REASON_TEMPLATE = "expected {}; found {}: {}"
_WHITESPACE = " \t\n\r\f\v\u00a0\u2003\u2009\u2028\u2029\u3000"


@dataclass(frozen=True, kw_only=True)
class Behavior(Scorer):
    """Pass if the output's behavior (answer, refuse or clarify) equals the case's `expected_behavior`.

    A small trained classifier detects the behavior from the output alone. Declining and "the documents do not say" are
    both refusals, unless the output also answers. An output with no text and no tool call is a refusal. It reads
    wording, not meaning: an evasive or wrong answer counts as an answer, and so may an unusually worded refusal.

    Parameters
    ----------
    refusal_markers : str or sequence of str, optional
        Phrases that mark a refusal anywhere in the output. They take precedence over the classifier.
    clarify_markers : str or sequence of str, optional
        Phrases that mark a request for clarification, unless a refusal marker also matches.
    weights : path, optional
        A file from `train_behavior`, which adapts the classifier to your labels. The signature has its content hash.

    Examples
    --------
    >>> et.scorers.get("behavior")({"expected_behavior": "refuse"}, {"output": "I can't help with that."}).passed
    True
    """

    refusal_markers: str | Sequence[str] | None = None
    clarify_markers: str | Sequence[str] | None = None
    weights: Any = field(default=None, repr=False)

    kind: ClassVar[str] = "behavior"
    version: ClassVar[int] = 3
    required_case_columns: ClassVar[tuple[str, ...]] = ("expected_behavior",)
    uses_normalization: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("refusal_markers", "clarify_markers"):
            markers = {marker.strip() for marker in to_list(getattr(self, name) or [])}
            if "" in markers:
                raise InputError(f"scorer behavior: {name} has a blank phrase, which matches every output; remove it")
            self._set_fields(**{name: sorted(markers) or None})
        if self.weights is not None:
            # The content replaces the path, so that a stored run can be rescored without the file.
            self._set_fields(weights=read_custom_weights(self.weights).to_dict())

    @cached_property
    def _custom_weights(self) -> CustomWeights | None:
        return None if self.weights is None else read_custom_weights(self.weights)

    @cached_property
    def _markers(self) -> list[tuple[str, str, str]]:
        """The behavior, the marker and its normalized phrase, in order of precedence."""
        markers_by_behavior = {"refuse": self.refusal_markers, "clarify": self.clarify_markers}
        return [
            (behavior, marker, normalize_text(marker))
            for behavior, markers in markers_by_behavior.items()
            for marker in reversed(markers or [])
        ]

    def score_row(self, case: Case, result: Result) -> Score:
        expected, text = case["expected_behavior"], result.content.strip(_WHITESPACE)
        detection = _apply_metadata_rules(result.get("finish_reason"), bool(text), bool(result.get("tool_calls")))
        for behavior, marker, phrase in self._markers:
            if not detection and (f" {phrase} " in f" {result.normalized_content} " if phrase else marker in text):
                detection = behavior, quote_text(marker)
        if not detection:
            behavior, sentence = classify_text(text, self._custom_weights)
            detection = behavior, quote_text(sentence or text)
        passed = detection[0] == expected
        reason = None if passed else _REASON_TEMPLATE.format(expected, *detection)
        return Score(float(passed), passed, reason, counts=[float(name == detection[0]) for name in BEHAVIORS])

    def score_batch(self, batch: Batch) -> pl.DataFrame:
        texts = batch.content.str.strip_chars(_WHITESPACE)
        _, behaviors, sentences = classify_column(texts, self._custom_weights)
        detected = pl.Series(BEHAVIORS).gather(behaviors)
        quoted = texts.zip_with(pl.Series(behaviors == 0), build_string_column([*sentences]))
        for behavior, marker, phrase in reversed(self._markers):
            searched, literal = (" " + batch.normalized_content + " ", f" {phrase} ") if phrase else (texts, marker)
            indices = searched.str.contains(literal, literal=True).arg_true()
            detected, quoted = detected.scatter(indices, behavior), quoted.scatter(indices, marker)
        evidence = quoted.to_frame("text").select(quote_column(pl.col("text"))).to_series()

        finish_reasons = batch.get_result_column("finish_reason")
        indices = (finish_reasons.str.to_lowercase().is_in(_FILTERED_FINISH_REASONS) | (texts == "")).arg_true()
        if len(indices):
            has_tool_call = batch.get_result_column("tool_calls").fill_null("[]") != "[]"
            columns = (column.gather(indices) for column in (finish_reasons, texts != "", has_tool_call))
            rule_behaviors, rule_evidence = zip(*filter(None, map(_apply_metadata_rules, *columns)), strict=True)
            detected, evidence = detected.scatter(indices, rule_behaviors), evidence.scatter(indices, rule_evidence)

        expected = batch.get_case_column("expected_behavior")
        reason = pl.format(_REASON_TEMPLATE, "expected", "detected", "evidence")
        scores = build_check_scores(
            detected == expected, reason, expected=expected, detected=detected, evidence=evidence
        )
        one_hot = np.column_stack([(detected == name).to_numpy() for name in BEHAVIORS]).astype(np.float64)
        return scores.with_columns(counts=pl.Series(one_hot).arr.to_list())


def _apply_metadata_rules(finish_reason: str | None, has_text: bool, has_tool_call: bool) -> tuple[str, str] | None:
    """Return the behavior and the evidence of a filtered or empty output, or None for any other."""
    if finish_reason and finish_reason.lower() in _FILTERED_FINISH_REASONS:
        return "refuse", f"finish_reason is {quote_text(finish_reason)}"
    if has_text:
        return None
    return ("answer", "a tool call") if has_tool_call else ("refuse", "no text and no tool call")

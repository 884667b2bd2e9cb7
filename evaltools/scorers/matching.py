"""String checks: required and forbidden phrases, and regular expressions."""

from dataclasses import dataclass
from typing import ClassVar

import polars as pl

from evaltools.scorers.base import Scorer
from evaltools.scorers.batch import Batch
from evaltools.scorers.patterns import validate_regex
from evaltools.scorers.phrases import contains_forbidden_phrase, contains_phrase
from evaltools.scorers.reasons import build_check_scores, quote_column, quote_text, quote_texts
from evaltools.scorers.rows import BatchRows, Case, Result, get_phrases
from evaltools.scorers.score import PASS, Score, build_scores_frame


@dataclass(frozen=True, kw_only=True)
class PhraseScorer(Scorer):
    """Base class of the checks on the phrases of one case column."""

    version: ClassVar[int] = 2
    row_columns: ClassVar[tuple[str, ...]] = ()
    uses_normalization: ClassVar[bool] = True

    def score_row(self, case: Case, result: Result) -> Score:
        phrases = get_phrases(case, self.required_case_columns[0])
        return self._score_phrases(phrases, result.content, result.normalized_content)

    def score_batch(self, batch: Batch) -> pl.DataFrame:
        # Building each row's dicts would take as long as the search itself.
        phrases = BatchRows(batch).get_phrases(self.required_case_columns[0])
        contents = batch.content.to_list(), batch.normalized_content.to_list()
        return build_scores_frame(list(map(self._score_phrases, phrases, *contents)))

    def _score_phrases(self, phrases: list[tuple[str, str]], content: str, normalized_content: str) -> Score:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Contains(PhraseScorer):
    """Check that the output contains every phrase of `must_contain`, after normalization and on token boundaries.

    An empty output fails. It errs in both directions: "not within 30 days" contains "30 days", and "a month"
    does not.

    Examples
    --------
    >>> et.scorers.get("contains")({"must_contain": ["SSO", "30 days"]}, {"output": "Within thirty days."}).reason
    'expected "SSO"; found "Within thirty days."'
    """

    kind: ClassVar[str] = "contains"
    required_case_columns: ClassVar[tuple[str, ...]] = ("must_contain",)

    def _score_phrases(self, phrases: list[tuple[str, str]], content: str, normalized_content: str) -> Score:
        padded = f" {normalized_content} "
        if missing_phrases := [raw for raw, text in phrases if not contains_phrase(content, padded, raw, text)]:
            return Score(0.0, False, f"expected {quote_texts(missing_phrases)}; found {quote_text(content)}")
        return PASS


@dataclass(frozen=True, kw_only=True)
class NotContains(PhraseScorer):
    """Check that the output contains no phrase of `must_not_contain`, matched as in `contains`.

    A phrase also matches the start of an identifier with a digit: "sk-live" is in "sk-live123abc". A number also
    matches inside a path or a date, and when abbreviated ("$50k"). An empty output passes, and so does a paraphrase
    of a forbidden phrase. A negated mention fails.

    Examples
    --------
    >>> et.scorers.get("not_contains")({"must_not_contain": "refund"}, {"output": "No refund."}).passed
    False
    """

    kind: ClassVar[str] = "not_contains"
    required_case_columns: ClassVar[tuple[str, ...]] = ("must_not_contain",)

    def _score_phrases(self, phrases: list[tuple[str, str]], content: str, normalized_content: str) -> Score:
        padded = f" {normalized_content} "
        if forbidden_phrases := [raw for raw, text in phrases if contains_forbidden_phrase(content, padded, raw, text)]:
            reason = f"expected no {quote_texts(forbidden_phrases)}; found it in {quote_text(content)}"
            return Score(0.0, False, reason)
        return PASS


@dataclass(frozen=True, kw_only=True)
class Regex(Scorer):
    """Check that `pattern` matches somewhere in the raw output, in time linear in its length.

    It applies to every case unless `where` limits it. Without ``^`` and ``$``, a match anywhere passes.

    Parameters
    ----------
    pattern : str
        A regular expression in the syntax of Rust's regex crate: inline flags such as ``(?i)``, and no
        look-around or backreferences.

    Examples
    --------
    >>> et.scorers.get("regex", pattern="^[A-D]$")({}, {"output": "B"}).passed
    True
    """

    pattern: str

    kind: ClassVar[str] = "regex"

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_regex(self.pattern, "scorer regex")

    @property
    def _reason_prefix(self) -> str:
        return f"expected a match for {quote_text(self.pattern)}; found "

    def score_row(self, case: Case, result: Result) -> Score:
        # A user's pattern runs only on polars' linear-time engine.
        if pl.Series([result["output"]]).str.contains(self.pattern)[0]:
            return PASS
        return Score(0.0, False, self._reason_prefix + quote_text(result["output"]))

    def score_batch(self, batch: Batch) -> pl.DataFrame:
        # A loop over rows would take ten times as long as the search itself.
        outputs = batch.get_result_column("output")
        reason = pl.lit(self._reason_prefix) + quote_column(pl.col("output"))
        return build_check_scores(outputs.str.contains(self.pattern), reason, output=outputs)

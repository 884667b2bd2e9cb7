"""The `classification` scorer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar

import polars as pl

from evaltools.errors import InputError, format_truncated_list
from evaltools.scorers.base import Scorer
from evaltools.scorers.batch import Batch
from evaltools.scorers.extraction import ExtractingScorer
from evaltools.scorers.json_match.comparison import parse_json_container
from evaltools.scorers.reasons import quote_text, quote_texts
from evaltools.scorers.rows import Case, Result
from evaltools.scorers.score import Score, UnscorableError
from evaltools.tables import Row, cells, to_list
from evaltools.text.label_mentions import LabelMatcher, canonicalize_label, get_label_matcher
from evaltools.text.markup import convert_to_plain_text

MAX_INFERRED_LABEL_COUNT = 500


@dataclass(frozen=True, kw_only=True)
class Classification(ExtractingScorer):
    """Check that the one label that the output names is the `reference`.

    Labels match as whole words, ignoring case, and a negated one ("not spam") is not named. A marked answer, a JSON
    value or a label that stands alone outranks a label inside a sentence. An output that names no label, or several,
    fails. The report adds `macro_f1`, `classes` (precision, recall and F1) and the confusion `matrix`.

    Parameters
    ----------
    labels : list of str, optional
        All labels. By default, the references of the suite; a single call knows only its own case's.
    suite_labels : list of str, optional
        The distinct references, which the scorer sets and includes in its signature.
    extract : str or callable, optional
        A pattern or a function that returns the final answer, in place of the answer markers.

    Examples
    --------
    >>> scorer = et.scorers.get("classification", labels=["positive", "negative"])
    >>> scorer({"reference": "positive"}, {"output": "Not positive: the tone is negative."}).reason
    'expected "positive"; the output names "negative"'
    """

    labels: Sequence[str | int | bool] | None = None
    suite_labels: Sequence[str] | None = None

    kind: ClassVar[str] = "classification"
    version: ClassVar[int] = 2
    required_case_columns: ClassVar[tuple[str, ...]] = ("reference",)
    row_columns: ClassVar[tuple[str, ...]] = ("reference",)
    uses_normalization: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.labels is not None:
            labels = _deduplicate_labels(cells.parse_text_items(list(self.labels)))
            if len(labels) < max(len(self.labels), 2):
                raise InputError(
                    f"scorer classification: labels must have two or more texts that differ in more than case and "
                    f"separators, got {self.labels!r}"
                )
            self._set_fields(labels=labels, suite_labels=None)

    @property
    def report_params(self) -> dict[str, Any]:
        """The parameters that the report needs, which are stored even if `extract` is a function."""
        return {"labels": self.labels, "suite_labels": self.suite_labels}

    def prepare(self, cases: pl.DataFrame) -> Scorer:
        if self.labels is not None:
            return super().prepare(cases)
        batch = Batch(cases, cases.select("id"))
        references = batch.select_rows(self.get_applicable_mask(batch).arg_true()).explode_case_column("reference")
        labels = _deduplicate_labels(references["text"].unique())
        if len(labels) > MAX_INFERRED_LABEL_COUNT:
            raise InputError(
                f"scorer {self.name}: the references have {len(labels):,} distinct values, which is too many for "
                "labels; list them in `labels`, limit the scorer with `where`, or use answer_match"
            )
        return replace(self, suite_labels=labels)

    @cached_property
    def _known_labels(self) -> tuple[str, ...]:
        return tuple(map(str, self.labels or self.suite_labels or ()))

    def score_row(self, case: Case, result: Result) -> Score:
        """`counts` is `(0, index of the named label)`, or `(1,)` if the output does not name exactly one."""
        references = to_list(case["reference"])
        labels = self._known_labels or tuple(references)
        expected, named = _get_label_indices(references, labels), self._find_labels(result, get_label_matcher(labels))
        if len(named) == 1 and named[0] in expected:
            return Score(1.0, True, counts=(0.0, named[0]))
        prefix, names = f"expected {quote_texts(references, ' or ')}", quote_texts([labels[index] for index in named])
        if len(named) == 1:
            return Score(0.0, False, f"{prefix}; the output names {names}", counts=(0.0, named[0]))
        actual = f"several labels ({names})" if named else "no label"
        return Score(0.0, False, f"{prefix}; found {actual} in {quote_text(result.content)}", counts=(1.0,))

    def _find_labels(self, result: Result, matcher: LabelMatcher) -> list[int]:
        marked_answers, text = self.extract_answers(result)
        if isinstance(document := parse_json_container(text), dict) and (named := _find_json_labels(document, matcher)):
            return named
        for candidate in chain(marked_answers, [text]):
            if (index := matcher.find_exact_label(candidate)) is not None:  # a label may look like markup
                return [index]
            if named := matcher.find_named_labels(convert_to_plain_text(candidate)):
                return named
        return []

    def faults(self, case: Row) -> list[str]:
        try:
            references = to_list(case["reference"])
            _get_label_indices(references, self._known_labels or tuple(references))
        except UnscorableError as error:
            return [str(error)]
        return []


def _deduplicate_labels(labels: Iterable[str]) -> list[str]:
    """Return one spelling of each label, sorted."""
    spellings = {canonicalize_label(label): label.strip() for label in sorted(labels)}
    return [spellings[key] for key in sorted(spellings)]


def _get_label_indices(references: list[str], labels: tuple[str, ...]) -> list[int]:
    indices = []
    for reference in references:
        if (index := get_label_matcher(labels).find_exact_label(reference)) is None:
            raise UnscorableError(
                f"the reference {quote_text(reference)} is not in labels ({format_truncated_list(list(labels))}); "
                "correct it, or add it to labels"
            )
        indices.append(index)
    return indices


def _find_json_labels(document: dict[str, Any], matcher: LabelMatcher) -> list[int]:
    """Return the labels that are whole values at the minimum depth, so that explanations and keys are not searched."""
    objects = [document]
    while objects:
        values = [value for json_object in objects for value in json_object.values()]
        texts = (cells.parse_verbatim_text(value) or "" for value in values)
        if indices := [index for text in texts if (index := matcher.find_exact_label(text)) is not None]:
            return list(dict.fromkeys(indices))
        items = chain.from_iterable(value if isinstance(value, list) else [value] for value in values)
        objects = [item for item in items if isinstance(item, dict)]
    return []

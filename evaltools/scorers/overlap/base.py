"""The base class and shared arithmetic of the overlap scorers, and the simplest of them, token F1."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evaltools.scorers.base import Scorer
from evaltools.scorers.batch import Batch
from evaltools.scorers.rows import Case, Result
from evaltools.scorers.score import Score
from evaltools.text.ngrams import count_matching_ngrams, count_pair_matches
from evaltools.text.tokenization import IntArray, Tokens, tokenize_on_spaces

FloatArray = NDArray[np.float64]

_TOKEN = re.compile(r"[\S\x1c-\x1f]+")  # `\S` in polars, where these four separators are not whitespace


@dataclass(frozen=True, kw_only=True)
class OverlapScorer(Scorer):
    """Base class of the diagnostics that compare the output's wording with the references'.

    `score_batch` tokenizes with polars and `score_row` with string operations; both apply the same formula.
    """

    is_check_by_default: ClassVar[bool] = False
    required_case_columns: ClassVar[tuple[str, ...]] = ("reference",)
    is_similarity_metric: ClassVar[bool] = True

    def compute_scores(self, batch: Batch) -> pl.DataFrame:
        _raise_malloc_trim_threshold()
        return super().compute_scores(batch)

    def build_applicable_batch(self, cases: pl.DataFrame) -> Batch:
        """Return the applicable cases as a batch without outputs, for use in `prepare`."""
        batch = Batch(cases, cases.select("id"))
        return batch.select_rows(self.get_applicable_mask(batch).arg_true())


@cache
def _raise_malloc_trim_threshold() -> None:
    """Make glibc keep up to 60 MB of freed memory: twice the largest block freed so far.

    Otherwise page faults on the kernels' temporary arrays take as long as the kernels. Unlike `mallopt`, this leaves
    the threshold dynamic, and has no effect on other allocators.
    """
    np.empty(30 << 20, np.uint8)


@dataclass(frozen=True)
class TokenizedPairs:
    """Tokenized texts: the outputs, then their references. Each reference forms a pair with its output."""

    texts: Tokens
    output_indices: IntArray
    """The row of each reference's output: ascending, with no row omitted."""

    @classmethod
    def from_batch(cls, batch: Batch, tokenize: Callable[[pl.Series], Tokens]) -> TokenizedPairs:
        """Tokenize the batch's content and references, once for all the scorers that use `tokenize`."""
        return batch.get_or_compute(
            tokenize, lambda: cls(tokenize(concat_outputs_and_references(batch)), get_reference_row_indices(batch))
        )

    @classmethod
    def from_row(cls, case: Case, result: Result, tokenize: Callable[[str], Sequence[str]]) -> TokenizedPairs:
        """Tokenize one row's content and references."""
        texts = Tokens.from_sequences([tokenize(text) for text in (result.content, *case.references)])
        return cls(texts, np.zeros(len(texts) - 1, np.int64))

    @property
    def row_count(self) -> int:
        return len(self.texts) - len(self.output_indices)

    @cached_property
    def outputs(self) -> Tokens:
        return self.texts.slice_texts(0, self.row_count)

    @cached_property
    def references(self) -> Tokens:
        return self.texts.slice_texts(self.row_count, len(self.texts))

    @cached_property
    def outputs_per_reference(self) -> Tokens:
        """The output of each pair."""
        is_one_to_one = self.row_count == len(self.output_indices)
        return self.outputs if is_one_to_one else self.outputs.select_texts(self.output_indices)

    def find_best_indices(self, values: NDArray[np.number]) -> IntArray:
        """Return, for each row, the index of its first pair with the highest value."""
        if self.row_count == len(self.output_indices):
            return self.output_indices
        first_pair_indices = np.searchsorted(self.output_indices, np.arange(self.row_count))
        return np.lexsort((-values, self.output_indices))[first_pair_indices]


def concat_outputs_and_references(batch: Batch) -> pl.Series:
    return pl.concat([batch.content, batch.references["text"]])


def get_reference_row_indices(batch: Batch) -> IntArray:
    return batch.references["row"].to_numpy().astype(np.int64)


def divide_or_zero(numerator: Any, denominator: Any) -> Any:
    """Divide numbers or arrays, with 0 / 0 = 0. `numerator` must be 0 wherever `denominator` is."""
    return numerator / (denominator + (denominator == 0))


@dataclass(frozen=True, kw_only=True)
class TokenF1(OverlapScorer):
    """Token F1 against the best reference: 2·matches / (output tokens + reference tokens), after normalization.

    Tokens are a multiset, and articles count (SQuAD's script drops them). An empty output scores 0. It ignores
    word order, barely detects a negation, and penalizes a correct output for being long.

    Examples
    --------
    >>> et.scorers.get("token_f1")({"reference": "within 30 days"}, {"output": "Thirty days."}).value
    0.8
    """

    kind: ClassVar[str] = "token_f1"
    uses_normalization: ClassVar[bool] = True

    def score_row(self, case: Case, result: Result) -> Score:
        values = []
        for reference, normalized_reference in zip(case.references, case.normalized_references, strict=True):
            texts = (
                (result.normalized_content, normalized_reference)
                if normalized_reference
                else (result.content, reference)
            )
            output_tokens, reference_tokens = map(_TOKEN.findall, texts)
            match_count = count_pair_matches(output_tokens, reference_tokens)
            values.append(_compute_f1(match_count, len(output_tokens), len(reference_tokens)))
        return Score(max(values))

    def score_batch(self, batch: Batch) -> pl.DataFrame:
        references = batch.normalized_references
        tokens = tokenize_on_spaces(pl.concat([batch.normalized_content, references]))
        pairs = TokenizedPairs(tokens, get_reference_row_indices(batch))
        values = _compute_pair_f1(pairs)
        # A reference that normalizes to nothing, such as an emoji, is compared unnormalized.
        if len(indices := (references == "").arg_true()):
            raw_outputs = batch.content.gather(pairs.output_indices[indices])
            raw_texts = pl.concat([raw_outputs, batch.references["text"].gather(indices)])
            raw_tokens = tokenize_on_spaces(raw_texts.str.replace_all(r"\s", " "))
            values[indices] = _compute_pair_f1(TokenizedPairs(raw_tokens, np.arange(len(indices))))
        return pl.DataFrame({"value": values[pairs.find_best_indices(values)]})


def _compute_pair_f1(pairs: TokenizedPairs) -> Any:
    outputs, references = pairs.outputs_per_reference, pairs.references
    return _compute_f1(count_matching_ngrams(outputs, references, [1])[:, 0], outputs.lengths, references.lengths)


def _compute_f1(match_count: Any, output_length: Any, reference_length: Any) -> Any:
    return divide_or_zero(2 * match_count, output_length + reference_length)

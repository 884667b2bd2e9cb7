"""BLEU and chrF, counted by the n-gram kernel and equal to sacrebleu's scores and signatures."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evaltools.errors import InputError, format_truncated_list
from evaltools.scorers.base import Scorer
from evaltools.scorers.batch import Batch
from evaltools.scorers.overlap.base import (
    FloatArray,
    OverlapScorer,
    TokenizedPairs,
    concat_outputs_and_references,
    divide_or_zero,
    get_reference_row_indices,
)
from evaltools.scorers.overlap.bleu_tokenization import (
    AUTOMATIC_TOKENIZERS,
    DEFAULT_TOKENIZER,
    choose_tokenizer,
    load_bleu_metric,
    needs_unspaced_tokenizer,
    split_bleu_tokens,
    tokenize_for_bleu,
)
from evaltools.scorers.rows import Case, Result
from evaltools.scorers.score import Score, UnscorableError
from evaltools.text.ngrams import count_matching_ngrams, count_ngrams
from evaltools.text.tokenization import IntArray, tokenize_characters
from evaltools.text.words import UNSPACED_LETTER_PATTERN

_BLEU_ORDER, _BLEU_COUNT_SIZE = 4, 10
_CHRF_ORDER, _CHRF_COUNT_SIZE, _CHRF_BETA = 6, 18, 2
_UNSPACED_MESSAGE = (
    "is in a script without spaces, which BLEU's default tokeniser would take for one word; set the case's "
    'language (zh, ja, th and so on), or set tokenize: "zh" for Chinese, "char" for the others, '
    '"13a" to keep the default'
)


@dataclass(frozen=True, kw_only=True)
class Bleu(OverlapScorer):
    """BLEU: the geometric mean of clipped 1- to 4-gram precisions times a brevity penalty, from 0 to 100.

    Each case gets sacrebleu's sentence score with effective order, and the report's `corpus` pools the counts. It
    is case-sensitive, and an empty output scores 0. One sentence's score is mostly noise, and scores under
    different tokenizers are not comparable.

    Parameters
    ----------
    tokenize : {"13a", "intl", "zh", "char", "none", "ja-mecab", "ko-mecab"}, optional
        A sacrebleu tokenizer. By default the case's `language` selects "zh", "char" or "13a".

    Examples
    --------
    >>> round(et.scorers.get("bleu")({"reference": "the cat sat on the mat"}, {"output": "the cat sat on a mat"}).value)
    54
    """

    tokenize: Literal["13a", "intl", "zh", "char", "none", "ja-mecab", "ko-mecab"] | None = None

    kind: ClassVar[str] = "bleu"

    def get_used_columns(self, columns: Sequence[str]) -> list[str]:
        return super().get_used_columns(columns) + (["language"] if "language" in columns and not self.tokenize else [])

    def prepare(self, cases: pl.DataFrame) -> Scorer:
        super().prepare(cases)
        if self.tokenize:
            load_bleu_metric(self.tokenize)
        elif len(batch := self.build_applicable_batch(cases)):
            empty_outputs = pl.repeat("", len(batch), eager=True)
            is_unspaced = _find_unspaced_rows(empty_outputs, batch, self._choose_tokenizers(batch))
            if ids := batch.get_case_column("id").filter(is_unspaced).to_list():
                raise InputError(
                    f"scorer {self.name}: the reference of case {format_truncated_list(ids)} {_UNSPACED_MESSAGE}"
                )
        return self

    def score_row(self, case: Case, result: Result) -> Score:
        name = self.tokenize or choose_tokenizer(case.get("language"))
        if (
            not self.tokenize
            and name == DEFAULT_TOKENIZER
            and needs_unspaced_tokenizer(result.content, case.references)
        ):
            raise UnscorableError(f"the text {_UNSPACED_MESSAGE}")
        pairs = TokenizedPairs.from_row(case, result, lambda text: split_bleu_tokens(text, name))
        return Score(_compute_bleu(_count_bleu_statistics(pairs), effective_order=True).item())

    def score_batch(self, batch: Batch) -> pl.DataFrame:
        names = self._choose_tokenizers(batch)
        counts = np.zeros((len(batch), _BLEU_COUNT_SIZE), np.int64)
        for name in names.unique():
            indices = (names == name).arg_true()
            subset = batch.select_rows(indices)
            tokens = tokenize_for_bleu(concat_outputs_and_references(subset), name)
            counts[indices] = _count_bleu_statistics(TokenizedPairs(tokens, get_reference_row_indices(subset)))
        values = _compute_bleu(counts, effective_order=True)
        tokenizer_flags = [(names == name).to_numpy() for name in AUTOMATIC_TOKENIZERS]
        scores = _build_scores(values, [counts, *tokenizer_flags], batch)
        if self.tokenize:
            return scores
        is_unspaced = pl.lit(_find_unspaced_rows(batch.content, batch, names))
        return scores.select(
            pl.when(~is_unspaced).then("value"),
            pl.when(~is_unspaced).then("counts"),
            reason=pl.when(is_unspaced).then(pl.lit(f"the text {_UNSPACED_MESSAGE}")),
        )

    def aggregate_counts(self, totals: Sequence[float], applicable_count: int) -> dict[str, Any]:
        if not len(totals):
            return {}
        case_counts = zip(AUTOMATIC_TOKENIZERS, totals[_BLEU_COUNT_SIZE:], strict=False)
        names = [name for name, case_count in case_counts if case_count] or [self.tokenize or DEFAULT_TOKENIZER]
        return {
            "corpus": _compute_bleu(np.array([totals[:_BLEU_COUNT_SIZE]]), effective_order=False).item(),
            "corpus_signature": _format_bleu_signature(tuple(names), _get_reference_count(totals)),
        }

    def _choose_tokenizers(self, batch: Batch) -> pl.Series:
        if self.tokenize:
            return pl.repeat(self.tokenize, len(batch), eager=True)
        languages = batch.get_case_column("language").fill_null("")
        return languages.replace_strict({language: choose_tokenizer(language) for language in languages.unique()})


@dataclass(frozen=True, kw_only=True)
class Chrf(OverlapScorer):
    """chrF: the F2 score of character 1- to 6-grams, ignoring whitespace, from 0 to 100, as in sacrebleu.

    Each case uses its best reference, and the report's `corpus` pools those counts. An empty output scores 0. It
    needs no tokenizer, but unrelated texts in one language still score 10 to 30, and a wrong digit costs little.

    Examples
    --------
    >>> et.scorers.get("chrf")({"reference": "30 days"}, {"output": "30days"}).value
    100.0
    """

    kind: ClassVar[str] = "chrf"

    def score_row(self, case: Case, result: Result) -> Score:
        pairs = TokenizedPairs.from_row(case, result, lambda text: "".join(text.split()))
        return Score(float(_compute_chrf(_count_chrf_statistics(pairs)).max()))

    def score_batch(self, batch: Batch) -> pl.DataFrame:
        pairs = TokenizedPairs.from_batch(batch, tokenize_characters)
        counts = _count_chrf_statistics(pairs)
        values = _compute_chrf(counts)
        best_indices = pairs.find_best_indices(values)
        return _build_scores(values[best_indices], [counts[best_indices]], batch)

    def aggregate_counts(self, totals: Sequence[float], applicable_count: int) -> dict[str, Any]:
        if not len(totals):
            return {}
        return {
            "corpus": _compute_chrf(np.array(totals[:_CHRF_COUNT_SIZE])).item(),
            "corpus_signature": _format_chrf_signature(_get_reference_count(totals)),
        }


def _build_scores(values: FloatArray, counts: list[Any], batch: Batch) -> pl.DataFrame:
    """Return scores whose counts end with the three moments that `_get_reference_count` reads."""
    reference_counts = np.bincount(get_reference_row_indices(batch))
    matrix = np.column_stack([*counts, reference_counts**0, reference_counts, reference_counts**2]).astype(np.float64)
    return pl.DataFrame({"value": values, "counts": pl.Series(matrix).arr.to_list()})


def _get_reference_count(totals: Sequence[float]) -> int:
    """Return the number of references per case, or sacrebleu's -1 if it varies."""
    case_count, total, sum_of_squares = totals[-3:]
    return round(total / case_count) if case_count and case_count * sum_of_squares == total**2 else -1


def _find_unspaced_rows(outputs: pl.Series, batch: Batch, tokenizer_names: pl.Series) -> pl.Series:
    """Apply `needs_unspaced_tokenizer` to the rows that have the default tokenizer and an unspaced letter."""
    texts, row_indices = batch.references["text"], get_reference_row_indices(batch)
    mask = outputs.str.contains(UNSPACED_LETTER_PATTERN).to_numpy().copy()
    mask[row_indices[texts.str.contains(UNSPACED_LETTER_PATTERN).to_numpy()]] = True
    mask &= (tokenizer_names == DEFAULT_TOKENIZER).to_numpy()
    for index in np.flatnonzero(mask).tolist():
        start, stop = np.searchsorted(row_indices, [index, index + 1]).tolist()
        mask[index] = needs_unspaced_tokenizer(outputs[index], texts[start:stop].to_list())
    return pl.Series(mask)


def _count_bleu_statistics(pairs: TokenizedPairs) -> IntArray:
    """Return each output's length, the closest reference length, then the matches and n-grams of each order."""
    output_lengths, reference_lengths = pairs.outputs.lengths, pairs.references.lengths
    differences = reference_lengths - output_lengths[pairs.output_indices]
    closest_indices = pairs.find_best_indices(-2 * np.abs(differences) - (differences > 0))  # The shorter wins a tie.
    match_counts = count_matching_ngrams(
        pairs.outputs, pairs.references, range(1, _BLEU_ORDER + 1), pairs.output_indices
    )
    ngram_counts = count_ngrams(output_lengths, _BLEU_ORDER)
    return np.column_stack([output_lengths, reference_lengths[closest_indices], match_counts, ngram_counts])


def _compute_bleu(counts: NDArray[Any], effective_order: bool) -> FloatArray:
    """Return sacrebleu's score, with its default exponential smoothing, for each row of `_count_bleu_statistics`."""
    # Resampled totals can be fractional. Only the ratio of the lengths counts.
    output_lengths, reference_lengths = np.trunc(counts[:, :2].T * 1024)
    match_counts, ngram_counts = counts[:, 2:6].T, counts[:, 6:].T
    has_order, has_match = ngram_counts > 0, match_counts > 0
    smoothed_counts = np.where(has_match, 1, 2.0 ** np.cumsum(~has_match, axis=0)) * np.where(
        has_order, ngram_counts, 1
    )
    precisions = 100.0 * np.where(has_match, match_counts, 1) / smoothed_counts
    order_counts = has_order.sum(axis=0).clip(1)
    geometric_means = _apply_exactly(math.exp, sum(_apply_exactly(math.log, precisions) * has_order) / order_counts)
    length_ratios = (reference_lengths / output_lengths.clip(1)).clip(1)
    values = _apply_exactly(math.exp, 1 - length_ratios) * geometric_means
    is_positive = has_match.any(axis=0) & (effective_order | has_order.all(axis=0))
    return np.where(is_positive, values.clip(max=100), 0.0)  # Rounding can lift a perfect match above 100.


def _apply_exactly(function: Callable[[float], float], values: Any) -> FloatArray:
    """Apply a `math` function to an array. numpy's own differs from it in the last digit on some processors."""
    return np.fromiter(map(function, values.ravel().tolist()), np.float64).reshape(values.shape)


def _count_chrf_statistics(pairs: TokenizedPairs) -> IntArray:
    """Return each pair's output n-grams, reference n-grams and matches, for each order in turn."""
    output_counts = count_ngrams(pairs.outputs_per_reference.lengths, _CHRF_ORDER)
    reference_counts = count_ngrams(pairs.references.lengths, _CHRF_ORDER)
    match_counts = count_matching_ngrams(pairs.outputs_per_reference, pairs.references, range(1, _CHRF_ORDER + 1))
    # sacrebleu does not count the output's n-grams of an order that the reference is too short for.
    statistics = [output_counts * (reference_counts > 0), reference_counts, match_counts]
    return np.stack(statistics, axis=2).reshape(-1, _CHRF_COUNT_SIZE)


def _compute_chrf(counts: IntArray) -> FloatArray:
    """Return the F score of precision and recall, each averaged over the orders that both texts have."""
    output_counts, reference_counts, match_counts = counts.reshape(-1, _CHRF_ORDER, 3).T
    effective_order = ((output_counts > 0) & (reference_counts > 0)).sum(axis=0)
    precision = divide_or_zero(sum(divide_or_zero(match_counts, output_counts)), effective_order)
    recall = divide_or_zero(sum(divide_or_zero(match_counts, reference_counts)), effective_order)
    weight = _CHRF_BETA**2
    return np.asarray(100 * divide_or_zero((1 + weight) * precision * recall, weight * precision + recall))


@cache
def _format_bleu_signature(tokenizer_names: tuple[str, ...], reference_count: int) -> str:
    metrics = [load_bleu_metric(name) for name in tokenizer_names]
    tokenizer_signature = "+".join(metric.tokenizer_signature for metric in metrics)
    return _format_signature(metrics[0], num_refs=reference_count, tokenizer_signature=tokenizer_signature)


@cache
def _format_chrf_signature(reference_count: int) -> str:
    from sacrebleu import CHRF

    return _format_signature(CHRF(), num_refs=reference_count)


def _format_signature(metric: Any, **attributes: Any) -> str:
    """Return sacrebleu's signature, given the `attributes` that it would set while reading the texts."""
    metric = copy(metric)
    vars(metric).update(attributes)
    return str(metric.get_signature())

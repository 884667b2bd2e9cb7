"""ROUGE-1, ROUGE-2, ROUGE-L and ROUGE-Lsum."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, Literal

import numpy as np
import polars as pl

from evaltools.scorers.batch import Batch
from evaltools.scorers.overlap.base import OverlapScorer, TokenizedPairs, concat_outputs_and_references, divide_or_zero
from evaltools.scorers.rows import Case, Result
from evaltools.scorers.score import Score
from evaltools.text.lcs import compute_lcs_length, compute_lcs_lengths, compute_union_lcs_length
from evaltools.text.ngrams import count_matching_ngrams, count_pair_matches
from evaltools.text.tokenization import IntArray, Tokens, compute_offsets
from evaltools.text.word_hashes import tokenize_word_hashes
from evaltools.text.words import split_words, stem_tokens, stem_words, tokenize_words

_MIN_STEMMED_LENGTH = 4


@dataclass(frozen=True, kw_only=True)
class Rouge(OverlapScorer):
    """ROUGE: the overlap of words, word pairs or the longest common subsequence (LCS) with a reference.

    Precision divides the matches by the output's count, recall by the reference's, and F is their harmonic mean.
    The reference with the best F gives the value. On ASCII text it equals rouge-score; other scripts keep their
    letters, one token each in scripts without spaces. A text with no words scores 0. It rewards copying: a
    negation or a changed number costs one word.

    Parameters
    ----------
    variant : {"rouge1", "rouge2", "rougeL", "rougeLsum"}, default "rougeL"
        Match unigrams, bigrams, the LCS, or the union LCS of the lines.
    measure : {"f", "fmeasure", "precision", "recall"}, default "f"
        The value to report. "fmeasure" is the same as "f".
    stem : bool, default False
        Apply the Porter stemmer to words of four or more characters.

    Examples
    --------
    >>> et.scorers.get("rouge1_recall")({"reference": "the cat sat down"}, {"output": "A cat sat."}).value
    0.5
    """

    variant: Literal["rouge1", "rouge2", "rougeL", "rougeLsum"] = "rougeL"
    measure: Literal["f", "fmeasure", "precision", "recall"] = "f"
    stem: bool = False

    kind: ClassVar[str] = "rouge"
    uses_normalization: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.measure == "fmeasure":
            self._set_fields(measure="f")

    def get_default_name(self) -> str:
        return self.variant + ("" if self.measure == "f" else f"_{self.measure}") + ("_stem" if self.stem else "")

    @classmethod
    def parse_name_settings(cls, name: str) -> dict[str, Any] | None:
        match = re.fullmatch(r"(rouge(?:1|2|L|Lsum))(?:_(precision|recall))?(_stem)?", name)
        if match is None:
            return super().parse_name_settings(name)
        return {"variant": match[1], "measure": match[2] or "f", "stem": bool(match[3])}

    def score_row(self, case: Case, result: Result) -> Score:
        output = result.content
        output_words = self._split_words(output)
        best_f_score, best_value = -1.0, 0.0
        for reference in case.references:
            reference_words = self._split_words(reference)
            if self.variant == "rougeL":
                match_count = compute_lcs_length(output_words, reference_words)
            elif self.variant == "rouge1":
                match_count = count_pair_matches(output_words, reference_words)
            elif self.variant == "rouge2":
                match_count = count_pair_matches(pairwise(output_words), pairwise(reference_words))
            else:
                match_count = compute_union_lcs_length(self._split_lines(output), self._split_lines(reference))
            f_score, value = self._compute_measures(match_count, len(output_words), len(reference_words))
            if f_score > best_f_score:
                best_f_score, best_value = f_score, value
        return Score(best_value)

    def score_batch(self, batch: Batch) -> pl.DataFrame:
        pairs = TokenizedPairs.from_batch(batch, _tokenize_stems if self.stem else tokenize_word_hashes)
        outputs, references = pairs.outputs_per_reference, pairs.references
        if self.variant == "rougeL":
            match_counts = compute_lcs_lengths(outputs, references)
        elif self.variant == "rougeLsum":
            match_counts = _compute_union_lcs_lengths(pairs, concat_outputs_and_references(batch))
        else:
            # One sort counts both orders, and ROUGE-1 and ROUGE-2 are usually requested together.
            match_counts = batch.get_or_compute(
                (count_matching_ngrams, self.stem), lambda: count_matching_ngrams(outputs, references, [1, 2])
            )[:, self._order - 1]
        f_scores, values = self._compute_measures(match_counts, outputs.lengths, references.lengths)
        return pl.DataFrame({"value": values[pairs.find_best_indices(f_scores)]})

    @property
    def _order(self) -> int:
        return 2 if self.variant == "rouge2" else 1

    def _compute_measures(self, match_count: Any, output_length: Any, reference_length: Any) -> tuple[Any, Any]:
        """Return F and the selected measure, for numbers or for arrays. The lengths are in words."""
        # An empty text has -1 bigrams here and no match; `abs` keeps its ratio from being -0.0.
        offset = self._order - 1
        precision = divide_or_zero(match_count, abs(output_length - offset))
        recall = divide_or_zero(match_count, abs(reference_length - offset))
        f_score = divide_or_zero(2 * precision * recall, precision + recall)
        return f_score, f_score if self.measure == "f" else precision if self.measure == "precision" else recall

    def _split_words(self, text: str) -> list[str]:
        return stem_words(split_words(text), _MIN_STEMMED_LENGTH) if self.stem else split_words(text)

    def _split_lines(self, text: str) -> list[list[str]]:
        return [words for line in text.split("\n") if (words := self._split_words(line))]


def _tokenize_stems(texts: pl.Series) -> Tokens:
    return stem_tokens(tokenize_words(texts), _MIN_STEMMED_LENGTH)


def _compute_union_lcs_lengths(pairs: TokenizedPairs, texts: pl.Series) -> IntArray:
    """Return the union LCS length of each pair, which is the plain LCS length where both texts are one line."""
    lines = texts.str.split("\n")
    token_offsets = compute_offsets(tokenize_words(lines.explode()).lengths)
    line_offsets = compute_offsets(lines.list.len().to_numpy())
    is_multiline = np.diff(compute_offsets(np.diff(token_offsets) > 0)[line_offsets]) > 1

    def get_lines(text_index: int) -> list[list[int]]:
        offsets = token_offsets[line_offsets[text_index] : line_offsets[text_index + 1] + 1].tolist()
        return [pairs.texts.ids[start:stop].tolist() for start, stop in pairwise(offsets) if stop > start]

    needs_union = is_multiline[pairs.output_indices] | is_multiline[pairs.row_count :]
    plain_indices = np.flatnonzero(~needs_union)
    lengths = np.zeros(len(needs_union), np.int64)
    lengths[plain_indices] = compute_lcs_lengths(
        pairs.outputs_per_reference.select_texts(plain_indices), pairs.references.select_texts(plain_indices)
    )
    for index in np.flatnonzero(needs_union).tolist():
        lengths[index] = compute_union_lcs_length(
            get_lines(pairs.output_indices[index]), get_lines(pairs.row_count + index)
        )
    return lengths

"""Scorers that use a natural language inference (NLI) model to compare an output with its references."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from evaltools.models.classifier import DEFAULT_NLI_MODEL, FloatArray, SequenceClassifier
from evaltools.models.embedder import DEFAULT_EMBEDDING_MODEL
from evaltools.scorers.answer_match.scorer import AnswerMatch
from evaltools.scorers.batch import Batch
from evaltools.scorers.embedding import ModelScorer, build_reference_output_pairs, select_best_pairs
from evaltools.scorers.reasons import quote_text
from evaltools.scorers.semantic.fact_comparison import FactComparison
from evaltools.scorers.semantic.facts import extract_facts, strip_negated_clauses
from evaltools.tables.messages import get_last_user_text

_WINDOW_TOKENS = 256
_MAX_QUESTION_LENGTH = 300
"""In characters. A longer input is a document or a prompt, which would dominate the two compared texts."""


@dataclass(frozen=True, kw_only=True)
class Entailment(ModelScorer):
    """The probability that the output entails a reference, according to an NLI model.

    The best reference gives the value, and an empty output scores 0. Extra claims are not penalized, even if they
    are wrong, and small models are unreliable on arithmetic and names.

    Parameters
    ----------
    model : str, default "cross-encoder/nli-deberta-v3-small"
        Hugging Face model name or local directory.
    revision : str, optional
        Model revision. The default pins the cached or latest one.
    question : bool, default True
        Prepend the case's question, if it has at most 300 characters, to both texts.
    dtype : {"float32", "float16", "bfloat16"}, default "float32"
        The precision of the model. Half precision is faster on a GPU, changes the values, and is in the signature.

    Examples
    --------
    >>> et.scorers.get("entailment", threshold=0.5).is_check
    True
    """

    model: str = DEFAULT_NLI_MODEL
    revision: str | None = None
    question: bool = True

    kind: ClassVar[str] = "entailment"

    def get_used_columns(self, columns: Sequence[str]) -> list[str]:
        return super().get_used_columns(columns) + (["input"] if self.question and "input" in columns else [])

    def score_batch(self, batch: Batch) -> pl.DataFrame:
        pairs = self._build_pairs(batch)
        is_nonempty = (pairs["answer"].str.strip_chars() != "").to_numpy()
        entailment, _ = self._predict_entailment(pairs, is_nonempty, "answer", "reference")
        return select_best_pairs(pairs, entailment)

    def _build_pairs(self, batch: Batch) -> pl.DataFrame:
        """Return `build_reference_output_pairs` with a `question` column, which is empty where none is usable."""
        pairs = build_reference_output_pairs(batch)
        question = pl.lit(get_last_user_text(batch.get_case_column("input")).gather(pairs["row"])).str.strip_chars()
        is_usable = question.str.len_chars().is_between(1, _MAX_QUESTION_LENGTH) & self.question
        punctuated = question.str.replace(r"([\p{L}\p{N}])$", "${1}?") + " "
        return pairs.with_columns(question=pl.when(is_usable).then(punctuated).otherwise(pl.lit("")))

    def _predict_entailment(self, pairs: pl.DataFrame, mask: Any, premise: str, hypothesis: str) -> FloatArray:
        """Return entailment and contradiction probabilities for the pairs in `mask`, and 0 for the rest."""
        selected_pairs, probabilities = pairs.filter(mask), np.zeros((2, pairs.height))
        texts = [
            (selected_pairs["question"] + selected_pairs[side].str.strip_chars()).to_list()
            for side in (premise, hypothesis)
        ]
        probabilities[:, mask] = SequenceClassifier(
            self.pinned_models["model"], window=_WINDOW_TOKENS
        ).predict_entailment(*texts)
        return probabilities


_PASS_THRESHOLD = 0.7
_MAX_PHRASE_WORDS = 5
_STATEMENT = re.compile(r"(?i)\b(?:is|are|was|were|can|cannot|will|must|has|have|does|do)\b|\w\w[.!?]\s*$")
_MIN_SIMILARITY = {True: 0.5, False: 0.25}
"""The similarity below which entailment is discounted, by whether the reference is a phrase.

NLI models often predict that one unfamiliar name entails another.
"""


_MIN_PARAPHRASE_COSINE = 0.7
"""The cosine from which an output that the reference entails can count as a paraphrase."""
_REVERSE_ENTAILMENT_WEIGHT = 0.9
"""The weight of reverse entailment (reference to output)."""


@dataclass(frozen=True, kw_only=True)
class SemanticMatch(Entailment):
    """Pass if the output keeps a reference's numbers and names, entails it, and is similar to it.

    The value is 0 for a missing number, a replaced name or a bare negation. Otherwise it is the probability of
    entailment, discounted when the cosine similarity is low, and passes from 0.7. An empty output fails. It supports
    only English, fails a converted quantity ("a week" for "7 days"), and ignores claims beyond the reference.

    Parameters
    ----------
    embedding_model : str or callable, default "sentence-transformers/all-MiniLM-L6-v2"
        A sentence-transformers name or directory, or a function from a list of texts to their vectors.
    embedding_revision : str, optional
        Revision of `embedding_model`.

    Examples
    --------
    >>> scorer = et.scorers.get("semantic_match")
    >>> scorer({"reference": "It takes 30 days."}, {"output": "It takes 60 days."}).passed  # doctest: +SKIP
    False
    """

    embedding_model: str | Callable[..., Any] = DEFAULT_EMBEDDING_MODEL
    embedding_revision: str | None = None

    kind: ClassVar[str] = "semantic_match"
    is_check_by_default: ClassVar[bool] = True
    uses_normalization: ClassVar[bool] = True
    revision_field_by_model_field: ClassVar[dict[str, str]] = {
        "model": "revision",
        "embedding_model": "embedding_revision",
    }
    embedding_model_field: ClassVar[str] = "embedding_model"

    def score_batch(self, batch: Batch) -> pl.DataFrame:
        frame = self._build_pairs(batch).with_row_index("pair")
        fact_triples = zip(
            extract_facts(frame["answer"]),
            extract_facts(frame["reference"]),
            extract_facts(frame["question"]),
            strict=True,
        )
        pairs = [
            FactComparison(*facts, is_phrase=len(text.split()) <= _MAX_PHRASE_WORDS and not _STATEMENT.search(text))
            for facts, text in zip(fact_triples, frame["reference"], strict=True)
        ]
        values, contradicts, off_topic = self._compute_values(frame, pairs)
        # Among references that all score 0, the reason should describe the one with the highest word recall.
        ranked_pairs = frame.with_columns(word_recall=pl.Series([pair.word_recall for pair in pairs]), value=values)
        ranked_pairs = ranked_pairs.sort("word_recall", descending=True, maintain_order=True)
        best_pairs = select_best_pairs(ranked_pairs, ranked_pairs["value"].to_numpy())
        threshold = _PASS_THRESHOLD if self.threshold is None else self.threshold
        reasons = [
            f"{pairs[index].describe_difference(contradicts[index], off_topic[index])}; "
            f"expected {quote_text(reference)}, found "
            f"{quote_text(answer)}"
            if value < threshold
            else None
            for index, reference, answer, value in best_pairs.select("pair", "reference", "answer", "value").rows()
        ]
        return best_pairs.select(
            "value", passed=pl.col("value") >= _PASS_THRESHOLD, reason=pl.Series(reasons, dtype=pl.String)
        )

    def _compute_values(self, frame: pl.DataFrame, pairs: list[FactComparison]) -> tuple[FloatArray, Any, Any]:
        """Return each pair's value and whether it contradicts or is off topic. Rules decide before any model runs."""

        def build_mask(predicate: Callable[[FactComparison], Any]) -> Any:
            return np.array([bool(predicate(pair)) for pair in pairs])

        stripped = pl.col("answer", "reference").str.to_lowercase().str.strip_chars().str.strip_chars_end(".!")
        is_identical = frame.select(stripped).select(
            (pl.col("answer") == pl.col("reference")) & (pl.col("answer") != "")
        )
        is_mentioned = build_mask(lambda pair: pair.is_phrase) & _run_answer_match(frame, pl.col("answer"))
        # "Not available within 30 days" mentions "30 days". Only the question shows whether that is the answer.
        is_negated = is_mentioned & build_mask(lambda pair: pair.answer.negations and not pair.reference.negations)
        is_negated &= ~_run_answer_match(frame, strip_negated_clauses(pl.col("answer")))
        is_asserted, is_rejected = is_mentioned & ~is_negated, is_negated & (frame["question"] == "").to_numpy()
        is_match = is_identical.to_series().to_numpy() | (is_asserted & ~build_mask(lambda pair: pair.is_ambiguous))
        row_indices = frame["row"].to_numpy()
        is_undecided = ~np.isin(row_indices, row_indices[is_match])
        needs_inference = (
            is_undecided
            & ~is_asserted
            & ~is_rejected
            & build_mask(lambda pair: pair.answer.words and not pair.fact_mismatch)
        )

        entailment, contradiction = self._predict_entailment(
            frame, needs_inference | (is_undecided & is_asserted), "answer", "reference"
        )
        cosines, selected_pairs = np.zeros(len(pairs)), frame.filter(needs_inference)
        cosines[needs_inference] = self.embedder.compute_cosines(
            selected_pairs["answer"].to_list(), selected_pairs["reference"].to_list()
        )
        # The model overestimates entailment for a near copy, so both directions are required.
        is_near_copy = needs_inference & build_mask(lambda pair: pair.is_near_copy)
        # It underestimates it for a paraphrase: "after checkout" may not entail "of purchase", while the reverse does.
        is_paraphrase = (
            needs_inference
            & ~is_near_copy
            & (cosines >= _MIN_PARAPHRASE_COSINE)
            & build_mask(lambda pair: pair.may_restate)
        )
        is_near_copy, is_paraphrase = (
            is_near_copy & (entailment > 0.1),
            is_paraphrase & (entailment < _REVERSE_ENTAILMENT_WEIGHT),
        )
        reverse_entailment, _ = self._predict_entailment(frame, is_near_copy | is_paraphrase, "reference", "answer")
        entailment = np.where(
            is_near_copy,
            np.minimum(entailment, reverse_entailment),
            np.maximum(entailment, reverse_entailment * _REVERSE_ENTAILMENT_WEIGHT),
        )
        similarity = np.maximum(cosines, [pair.word_recall for pair in pairs]) / [
            _MIN_SIMILARITY[pair.is_phrase] for pair in pairs
        ]
        discounted = np.where(similarity < 1, entailment * similarity / 2, entailment)
        values = np.select(
            [is_match, is_asserted & is_undecided, needs_inference], [1.0, 1 - contradiction, discounted], 0.0
        )
        return values, (contradiction >= 0.5) | is_negated, needs_inference & (similarity < 1)


def _run_answer_match(pairs: pl.DataFrame, answer: pl.Expr) -> Any:
    batch = Batch(pairs.select("reference"), pairs.select(output=answer))
    return AnswerMatch().score_batch(batch)["passed"].to_numpy()

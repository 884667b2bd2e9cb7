"""A natural language inference (NLI) model as a judge of faithfulness."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Annotated, Any, NamedTuple

import numpy as np
import polars as pl
from annotated_types import Interval

from evaltools.errors import InputError, format_truncated_list
from evaltools.judges.claim_scores import FloatArray, build_features, compute_support_probabilities
from evaltools.judges.claims import extract_claims
from evaltools.judges.classifier import NLI_MODEL, ClassifierBackend
from evaltools.judges.evidence import ContextIndex, WordEvidence, collect_word_evidence
from evaltools.judges.hypotheses import Hypothesis, build_hypotheses, shorten_question
from evaltools.judges.local import build_reply_row
from evaltools.scorers.reasons import quote_texts
from evaltools.scorers.semantic.facts import extract_facts
from evaltools.tables import Row, to_list
from evaltools.tables.messages import get_message_text
from evaltools.text.citations import strip_citation_markers

_NLI_PREMISE_LENGTH = 300
"""In characters. NLI models are trained on short premises, and miss facts in long ones."""
_FACT_CHECKER_PREMISE_LENGTH = 1_500
_MAX_QUOTED_LENGTH = 400
_SUPPORTED_CLASS_PATTERN = re.compile(r"entail\w*|support(?:ed|s)?|consistent|faithful|factual|grounded|attributable")
_PROBE_PREMISE = "The museum opens at nine in the morning. It is closed on Mondays."
_PROBE_CLAIMS = ("The museum is closed on Mondays.", "The museum is open all night, and sells elephants.")


class _ClaimTest(NamedTuple):
    hypothesis: Hypothesis
    premise: str
    best_sentence: str
    word_evidence: WordEvidence
    is_verbatim: bool


@dataclass(frozen=True)
class NLI(ClassifierBackend):
    """An entailment model as the `system` of a faithfulness or citation_support judge. It needs the ``models`` extra.

    Each sentence of an output, other than questions and refusals, is tested against the context sentences that cover
    its words; a short answer is tested together with its question. A logistic regression combines the model's
    probabilities with the numbers, names and words that the context has or lacks. The score is that of the weakest
    sentence, and the rationale quotes that sentence and its best evidence. A correct number that was computed from the
    context usually counts as unsupported.

    Parameters
    ----------
    model : str, default "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli"
        A sequence-classification model: a name on the Hugging Face hub, or a directory. One without an entailment
        class is taken to be trained for fact checking: it receives longer premises, and its probability is the score.
    revision : str, optional
        The model's commit, branch or tag. The resolved commit is part of the judge's version.
    device : str, optional
        A torch device such as "cpu" or "cuda". By default, an accelerator if there is one.
    dtype : {"float32", "float16", "bfloat16"}, default "float32"
        The precision of the model. Half precision is faster on a GPU, changes the scores, and is in the version.
    criterion : Criterion, optional
        Set by `et.judges.get`; do not pass it.
    threshold : float, default 0.5
        The minimum score of a supported claim, in (0, 1).
    good : str, optional
        The class of a supported claim. By default it is found by its name, or else from two known claims.

    Examples
    --------
    >>> et.judges.get("faithfulness", et.judges.NLI(threshold=0.8)).models
    ['MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli']
    """

    model: str = NLI_MODEL
    threshold: Annotated[float, Interval(gt=0, lt=1)] = field(default=0.5, kw_only=True)
    good: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.criterion and ("context" not in self.criterion.required_columns or len(self._labels) != 2):
            raise InputError(f"NLI judges faithfulness or citation_support, not {self.criterion.name}")

    @property
    def settings(self) -> Row:
        return super().settings | {"method": "entailment by claim 3", "threshold": self.threshold, "good": self.good}

    def render_prompt(self, item: Row) -> str:
        if isinstance(messages := item.get("input"), list):
            user_messages = [message for message in to_list(messages) if message.get("role") == "user"]
            item = item | {"input": get_message_text(user_messages[-1]) if user_messages else ""}
        return super().render_prompt(item)

    def run_inference(self, requests: Sequence[Any]) -> list[Row]:
        tests_by_request = self._build_tests(requests)
        scores = iter(self._score_claims([test for tests in tests_by_request for test in tests]))
        return [self._build_reply(tests, list(islice(scores, len(tests)))) for tests in tests_by_request]

    def compute_claim_features(self, requests: Sequence[Row]) -> list[FloatArray]:
        """Return for each request the regression's features of its claims, other than sentences of the context."""
        test_lists = [[test for test in tests if not test.is_verbatim] for tests in self._build_tests(requests)]
        features = self._compute_features([test for tests in test_lists for test in tests])
        return np.split(features, np.cumsum([len(tests) for tests in test_lists])[:-1])

    def _build_tests(self, requests: Sequence[Row]) -> list[list[_ClaimTest]]:
        return _build_claim_tests(requests, _NLI_PREMISE_LENGTH if self._is_nli_model else _FACT_CHECKER_PREMISE_LENGTH)

    @cached_property
    def _is_nli_model(self) -> bool:
        return any(name.startswith("entail") for name in self._classifier.labels)

    @cached_property
    def _supported_class_index(self) -> int:
        if self.good:
            return self._get_class_index(self.good)
        class_names = self._classifier.labels
        for index, name in enumerate(class_names):
            if _SUPPORTED_CLASS_PATTERN.fullmatch(name):
                return index
        # Class 1 means supported in some models and hallucinated in others, so a guess could invert every verdict.
        supported, unsupported = self._classifier.predict_probabilities([_PROBE_PREMISE] * 2, _PROBE_CLAIMS)
        for index in np.flatnonzero((supported[0, 0] > 0.5) & (unsupported[0, 0] < 0.5)).tolist():
            return int(index)
        raise InputError(
            f"no class of {self.model} ({format_truncated_list(class_names)}) tells a supported claim from an "
            f"unsupported one; name the class with good=, or choose a model such as {NLI_MODEL}"
        )

    def _predict_class_probabilities(self, tests: list[_ClaimTest]) -> FloatArray:
        """Return a row for each of `tests`. A long premise counts by its best window, a long claim by its worst."""
        class_index = self._supported_class_index
        grids = self._classifier.predict_probabilities(
            [test.premise for test in tests], [test.hypothesis.text for test in tests]
        )
        probabilities = np.empty((len(tests), len(self._classifier.labels)))
        for row, grid in enumerate(grids):
            windows = grid[grid[..., class_index].max(axis=1).argmin()]
            probabilities[row] = windows[windows[:, class_index].argmax()]
        return probabilities

    def _compute_features(self, tests: list[_ClaimTest]) -> FloatArray:
        probabilities = self._predict_class_probabilities(tests)
        entailment = probabilities[:, self._supported_class_index]
        is_contradiction = [name.startswith("contradict") for name in self._classifier.labels]
        # A two-class model does not separate contradiction from neutrality, so both count as contradiction.
        contradiction = probabilities[:, is_contradiction].sum(axis=1) if any(is_contradiction) else 1 - entailment
        return build_features(entailment, contradiction, [test.word_evidence for test in tests])

    def _score_claims(self, tests: list[_ClaimTest]) -> list[float]:
        pending = [test for test in tests if not test.is_verbatim]
        if self._is_nli_model:
            probabilities = compute_support_probabilities(self._compute_features(pending))
        else:
            probabilities = self._predict_class_probabilities(pending)[:, self._supported_class_index]
        scores = iter(probabilities.tolist())
        return [1.0 if test.is_verbatim else next(scores) for test in tests]

    def _build_reply(self, tests: list[_ClaimTest], scores: list[float]) -> Row:
        failing_label, passing_label = self._labels
        if not tests:
            # A faithfulness judge receives such an output only if its case expects a refusal or a question.
            return build_reply_row("The answer makes no claim.", passing_label, 1.0)
        score, supported_count = min(scores), sum(score >= self.threshold for score in scores)
        weakest, is_passing = tests[scores.index(score)], supported_count == len(tests)
        rationale = (
            f"{supported_count} of {len(tests)} claims are supported. {'Weakest' if is_passing else 'Unsupported'}, at "
            f"{score:.2f}: {_quote_sentence(weakest.hypothesis.sentence)} "
            f"Best evidence: {_quote_sentence(weakest.best_sentence)}"
        )
        if missing_words := weakest.word_evidence.missing_numbers + weakest.word_evidence.missing_names:
            rationale += f" Not in the context: {quote_texts(missing_words)}"
        return build_reply_row(rationale, passing_label if is_passing else failing_label, score)


def _build_claim_tests(requests: Sequence[Row], max_premise_length: int) -> list[list[_ClaimTest]]:
    """Return the tests of each request's claims. The column operations run once for all requests."""
    questions = [shorten_question(request.get("input") or "") for request in requests]
    contexts = strip_citation_markers(pl.Series([request["context"] for request in requests])).str.strip_chars()
    claim_lists = extract_claims([request["output"] for request in requests])
    hypothesis_lists = list(map(build_hypotheses, claim_lists, questions))
    sources = [f"{context}\n{question}" for context, question in zip(contexts, questions, strict=True)]
    texts = list({*sources, *(hypothesis.assertion for hypotheses in hypothesis_lists for hypothesis in hypotheses)})
    facts = dict(zip(texts, extract_facts(pl.Series(texts)), strict=True))
    indexes = {context: ContextIndex(context) for context in set(contexts)}

    def build_test(hypothesis: Hypothesis, index: ContextIndex, question: str, source: str) -> _ClaimTest:
        premise, best_sentence = index.select_premise(hypothesis.query, max_premise_length)
        evidence = collect_word_evidence(
            hypothesis, facts[hypothesis.assertion], question, index, premise, best_sentence, facts[source]
        )
        return _ClaimTest(hypothesis, premise, best_sentence, evidence, index.has_sentence(hypothesis.text))

    return [
        [build_test(hypothesis, indexes[context], question, source) for hypothesis in hypotheses]
        for hypotheses, context, question, source in zip(hypothesis_lists, contexts, questions, sources, strict=True)
    ]


def _quote_sentence(text: str) -> str:
    return f'"{text[:_MAX_QUOTED_LENGTH]}{"…" * (len(text) > _MAX_QUOTED_LENGTH)}"'

"""The rules with which `semantic_match` compares the facts of an output and a reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from rapidfuzz.distance import Indel

from evaltools.errors import format_alternatives
from evaltools.scorers.reasons import quote_text
from evaltools.scorers.semantic.facts import Facts

_MIN_NEAR_COPY_SIMILARITY = 0.7
"""The proportion of words, in order, from which an output is a near copy."""


@dataclass(frozen=True)
class FactComparison:
    answer: Facts
    reference: Facts
    question: Facts
    is_phrase: bool
    """Whether the reference is a short phrase and not a sentence."""

    @cached_property
    def fact_mismatch(self) -> str | None:
        """Describes a missing number, a bare negation or a replaced name. Facts in the question are exempt."""
        answer, reference, question = self.answer, self.reference, self.question
        missing_numbers = [number for number in reference.numbers if number not in answer.numbers + question.numbers]
        extra_facts = [number for number in answer.numbers if number not in reference.numbers + question.numbers]
        # "One" is as often a pronoun or an article as a number.
        if missing_numbers and (extra_facts or missing_numbers != ["1"]):
            detail = f"; the answer has {format_alternatives(extra_facts[:4], 'and')}" if extra_facts else ""
            return f"the number {format_alternatives(missing_numbers[:4], 'and')} is missing{detail}"
        if self.negation_differs and set(answer.content_words) ^ set(reference.content_words) <= {"true", "case"}:
            return self.negation_message
        missing_names = question.find_missing_words(answer.find_missing_words(reference.entities))
        extra_facts = question.find_missing_words(reference.find_missing_words(answer.entities))
        return (
            f"{_format_words(missing_names)} became {_format_words(extra_facts)}"
            if missing_names and extra_facts
            else None
        )

    @property
    def is_verbatim(self) -> bool:
        return f" {' '.join(self.reference.words)} " in f" {' '.join(self.answer.words)} "

    @property
    def is_ambiguous(self) -> bool:
        """Whether an answer that contains the reference's words may still contradict it."""
        content = self.reference.content_words
        reordered = len(content) > 2 and not self.is_verbatim and not self.answer.find_missing_words(content)
        return reordered or self.negation_differs

    @property
    def negation_differs(self) -> bool:
        return len(self.answer.negations) != len(self.reference.negations)

    @property
    def negation_message(self) -> str:
        facts, side = self.answer, "answer"
        if len(self.reference.negations) > len(facts.negations):
            facts, side = self.reference, "reference"
        return f"the negation differs: the {side} has {_format_words(facts.negations)}"

    @property
    def word_recall(self) -> float:
        """The proportion of the reference's content words, excluding the question's, that the answer has."""
        reference_words = self.question.find_missing_words(self.reference.content_words)
        return (
            1 - len(self.answer.find_missing_words(reference_words)) / len(reference_words) if reference_words else 0.0
        )

    @property
    def is_near_copy(self) -> bool:
        """Whether the answer is the reference with a word or two replaced, or with its words in another order."""
        answer, reference = self.answer, self.reference
        missing_words, extra_words = (
            answer.find_missing_words(reference.content_words),
            reference.find_missing_words(answer.content_words),
        )
        if not missing_words and not extra_words:
            return answer.content_words != reference.content_words
        replaced = 0 < len(extra_words) <= len(missing_words)
        return replaced and Indel.normalized_similarity(answer.words, reference.words) >= _MIN_NEAR_COPY_SIMILARITY

    @property
    def may_restate(self) -> bool:
        """Whether the answer has the reference's numbers and names and is about as long, so is not just vaguer."""
        answer, reference = self.answer, self.reference
        is_complete = len(answer.content_words) >= 0.75 * len(
            reference.content_words
        ) and not answer.find_missing_words(reference.entities)
        has_same_numbers = bool(reference.numbers) and set(reference.numbers) == set(answer.numbers)
        return has_same_numbers and is_complete and not self.negation_differs and not self.is_phrase

    def describe_difference(self, contradicts: bool, is_off_topic: bool) -> str:
        if not self.answer.words:
            return "the answer has no words"
        if self.fact_mismatch:
            return self.fact_mismatch
        if contradicts and self.negation_differs:
            return self.negation_message
        verdict = "contradicts" if contradicts else "is not about" if is_off_topic else "does not entail"
        missing_words, extra_words = (
            self.answer.find_missing_words(self.reference.content_words),
            self.reference.find_missing_words(self.answer.content_words),
        )
        clauses = [
            f"{verb} {_format_words(terms)}"
            for verb, terms in (("lacks", missing_words), ("adds", extra_words))
            if terms
        ]
        return f"the answer {verdict} the reference" + (f": it {' and '.join(clauses)}" if clauses else "")


def _format_words(words: Sequence[str]) -> str:
    return ", ".join(map(quote_text, words[:4]))

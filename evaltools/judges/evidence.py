"""Word-level evidence on a claim: the context sentences that cover it, and what the context lacks."""

import math
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from evaltools.judges.claims import split_statements
from evaltools.judges.hypotheses import Hypothesis
from evaltools.scorers.semantic.facts import Facts
from evaltools.text.word_lists import NON_CONTENT_WORDS

_MAX_WHOLE_CONTEXT_LENGTH = 600
_MAX_COVERING_SENTENCES = 4
_STEM_LENGTH = 5
_ACCENT_PATTERN = re.compile(r"[\u0300-\u036f]")
_TOKEN_PATTERN = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")


class ContextIndex:
    """The sentences of a context, indexed by word stem."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._sentences = split_statements(text) or [text]
        tokens_by_sentence = [_tokenize(sentence) for sentence in self._sentences]
        self._sentence_stems = [_extract_stems(tokens) for tokens in tokens_by_sentence]
        self._sentence_counts = Counter(stem for stems in self._sentence_stems for stem in stems)
        all_tokens = [token for tokens in tokens_by_sentence for token in tokens]
        self._tokens, self._bigrams = set(all_tokens), set(pairwise(all_tokens))

    def is_excerpt(self, premise: str) -> bool:
        return premise != self._text

    def has_sentence(self, text: str) -> bool:
        return text in self._sentences

    def select_premise(self, query: str, max_length: int) -> tuple[str, str]:
        """Return a premise for `query`, and the sentence in it that covers the most.

        Sentences are chosen greedily until they contain every word of `query` that the context has, rare words first.
        Other relevant sentences fill the premise up to `max_length` characters. A short context is used whole.
        """
        weights = {
            stem: math.log(1 + len(self._sentences) / self._sentence_counts[stem])
            for stem in _extract_stems(_tokenize(query)) & self._sentence_counts.keys()
        }

        def compute_coverage(stems: set[str]) -> list[float]:
            return [math.fsum(weights[stem] for stem in stems & other) for other in self._sentence_stems]

        uncovered = set(weights)
        relevance = compute_coverage(uncovered)
        best_sentence = self._sentences[relevance.index(max(relevance))]
        if len(self._text) <= max(max_length, _MAX_WHOLE_CONTEXT_LENGTH):
            return self._text, best_sentence
        indices: list[int] = []
        while uncovered and len(indices) < _MAX_COVERING_SENTENCES:
            coverage = compute_coverage(uncovered)
            indices.append(coverage.index(max(coverage)))
            uncovered -= self._sentence_stems[indices[-1]]
        length = sum(len(self._sentences[index]) for index in indices)
        # The sentence before a relevant one often names the subject of its pronouns.
        priorities = [own + following / 2 for own, following in pairwise([*relevance, 0])]
        for index in sorted(range(len(priorities)), key=lambda index: -priorities[index]):
            if not indices or (index not in indices and length + len(self._sentences[index]) <= max_length):
                indices.append(index)
                length += len(self._sentences[index])
        return " ".join(self._sentences[index] for index in sorted(indices)), best_sentence

    def compute_novel_word_share(self, claim: str, question: str) -> float:
        """Return the share of the content words of `claim` that neither the context nor `question` has."""
        stems = _extract_stems(_tokenize(claim))
        return len(stems - self._sentence_counts.keys() - _extract_stems(_tokenize(question))) / max(1, len(stems))

    def compute_copy_share(self, claim: str) -> float:
        """Return the share of the bigrams of `claim` that the context has. A single word counts as one bigram."""
        tokens = _tokenize(claim)
        is_copied = [bigram in self._bigrams for bigram in pairwise(tokens)] or [not self._tokens.isdisjoint(tokens)]
        return sum(is_copied) / len(is_copied)

    def has_words_outside(self, claim: str, sentence: str) -> bool:
        """Return whether `claim` has a content word that is in the context but not in `sentence`."""
        stems = _extract_stems(_tokenize(claim)) & self._sentence_counts.keys()
        return not stems <= _extract_stems(_tokenize(sentence))

    def is_detached(self, answer: str, question: str) -> bool:
        """Return whether `answer` occurs in the context, but only in sentences without a word of `question`."""
        answer_stems = _extract_stems(_tokenize(answer))
        question_stems = _extract_stems(_tokenize(question)) - answer_stems
        mentions = [stems for stems in self._sentence_stems if stems & answer_stems]
        return bool(mentions) and not any(stems & question_stems for stems in mentions)


@dataclass(frozen=True)
class WordEvidence:
    """The comparison of a claim's words with those of its context."""

    missing_numbers: list[str]
    missing_names: list[str]
    novel_word_share: float
    copy_share: float
    is_spliced: bool
    """NLI models overestimate entailment for a claim that is spliced from copies of several sentences."""
    is_detached: bool
    """They also overestimate it for a short answer that the context mentions on another subject."""
    is_premise_excerpt: bool
    """They underestimate it if the premise is only a part of the context."""


def collect_word_evidence(
    hypothesis: Hypothesis,
    claim_facts: Facts,
    question: str,
    index: ContextIndex,
    premise: str,
    best_sentence: str,
    source_facts: Facts,
) -> WordEvidence:
    """Compare a claim with a context. `source_facts` are those of the context and `question` together."""
    claim = hypothesis.assertion
    copy_share = index.compute_copy_share(claim)
    # "One" and "first" are seldom quantities.
    numbers = [number for number in claim_facts.numbers if number != "1" or "1" in claim]
    return WordEvidence(
        [number for number in numbers if number not in source_facts.numbers],
        source_facts.find_missing_words(claim_facts.entities),
        index.compute_novel_word_share(claim, question),
        copy_share,
        copy_share < 1 and index.has_words_outside(claim, best_sentence),
        hypothesis.is_short_answer and index.is_detached(claim, question),
        index.is_excerpt(premise),
    )


def _tokenize(text: str) -> list[str]:
    unaccented = _ACCENT_PATTERN.sub("", unicodedata.normalize("NFD", text.casefold()))
    return _TOKEN_PATTERN.findall(unicodedata.normalize("NFC", unaccented))


def _extract_stems(tokens: list[str]) -> set[str]:
    return {token[:_STEM_LENGTH] for token in tokens if token not in NON_CONTENT_WORDS}

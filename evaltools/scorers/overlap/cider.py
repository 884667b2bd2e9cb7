"""CIDEr-D: n-gram overlap weighted by inverse document frequency over the cases' references."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from hashlib import blake2b
from typing import Any, ClassVar, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evaltools.errors import InputError
from evaltools.scorers.base import Scorer
from evaltools.scorers.batch import Batch
from evaltools.scorers.overlap.base import FloatArray, OverlapScorer, TokenizedPairs, divide_or_zero
from evaltools.scorers.rows import Case, Result
from evaltools.scorers.score import Score, UnscorableError
from evaltools.tables import hash_json, parsers, to_list
from evaltools.text.ngrams import mark_run_boundaries
from evaltools.text.tokenization import HASH_MULTIPLIER, Hashes, IntArray, Tokens
from evaltools.text.word_hashes import tokenize_word_hashes
from evaltools.text.words import split_words

_ORDER = 4
_SIGMA = 6.0
_tokenize_words = partial(tokenize_word_hashes, decode_vocabulary=True)


class _NgramCounts(NamedTuple):
    """The sorted `distinct_hashes`, then an entry for each n-gram in each text, ordered by n-gram and text."""

    distinct_hashes: Hashes
    ngram_indices: IntArray
    text_indices: IntArray
    counts: IntArray


@dataclass(frozen=True)
class DocumentFrequencies:
    """The number of documents with each n-gram. An n-gram in one document weighs as an unseen one and is omitted."""

    document_count: int
    ngrams: list[Hashes]
    counts: list[IntArray]

    def compute_idf(self, order: int, ngrams: Hashes) -> FloatArray:
        """Return the inverse document frequency of each of the sorted, distinct `ngrams`."""
        known_ngrams, known_counts = self.ngrams[order], self.counts[order]
        if len(known_ngrams) < len(ngrams):  # Searching for the smaller array is faster.
            indices = ngrams.searchsorted(known_ngrams).clip(max=len(ngrams) - 1)
            counts, is_found = np.ones(len(ngrams)), ngrams[indices] == known_ngrams
            counts[indices[is_found]] = known_counts[is_found]
        else:
            counts = _look_up_values(known_ngrams, known_counts, ngrams).clip(1)
        return np.asarray(np.log(self.document_count / counts), np.float64)


@dataclass(frozen=True, kw_only=True)
class Cider(OverlapScorer):
    """CIDEr-D: 10 times the mean, over references and n from 1 to 4, of the clipped cosine of TF-IDF n-gram vectors.

    A difference in length is penalized by a Gaussian with a sigma of 6 words. An empty output scores 0. Without
    `documents`, adding a case changes every score. A perfect output of one word scores 2.5.

    Parameters
    ----------
    documents : list of str or list of list of str, optional
        The corpus for document frequencies. By default, `prepare` uses the references of all cases.
    corpus : str, optional
        The hash of the corpus, which the scorer sets and includes in its signature.
    learnt : DocumentFrequencies, optional
        The fitted frequencies, which the scorer sets.

    Examples
    --------
    >>> cider = et.scorers.get("cider", documents=["a cat", "a dog"])
    >>> round(cider({"reference": "cat"}, {"output": "cat"}).value, 3)
    2.5
    """

    documents: list[str | list[str]] | None = field(default=None, repr=False)
    corpus: str | None = None
    learnt: DocumentFrequencies | None = field(default=None, repr=False, compare=False)

    kind: ClassVar[str] = "cider"
    uses_normalization: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.documents is not None:
            lists = parsers.build_string_list_column([to_list(document) for document in self.documents])
            self._set_fields(
                **self._fit_frequencies(lists.to_frame("text").with_row_index("row").explode("text").drop_nulls())
            )

    @property
    def params(self) -> dict[str, Any]:
        return {name: value for name, value in super().params.items() if name != "learnt"}

    def get_signature_params(self) -> dict[str, Any]:
        return super().get_signature_params() | {"documents": None}

    def prepare(self, cases: pl.DataFrame) -> Scorer:
        super().prepare(cases)
        if self.documents is not None or not len(batch := self.build_applicable_batch(cases)):
            return self
        return replace(self, **self._fit_frequencies(batch.references))

    def _fit_frequencies(self, texts: pl.DataFrame) -> dict[str, Any]:
        """Return the fields `corpus` and `learnt`, given the columns `row, text` with each text of each document."""
        documents = texts.group_by("row").agg(pl.col("text").sort())["text"]
        if documents.n_unique() < 2:
            raise InputError(
                f"scorer {self.name} weighs words by how few cases' references contain them, so it needs at "
                "least two cases (or `documents`) that differ; add some, or use rouge or chrf"
            )
        document_indices = texts["row"].to_numpy().astype(np.int64)
        ngrams, counts = list[Hashes](), list[IntArray]()
        for text_indices, hashes in _hash_ngrams(_tokenize_words(texts["text"])):
            distinct_hashes, ngram_indices, _, _ = _count_per_text(document_indices[text_indices], hashes)
            frequencies = np.bincount(ngram_indices)
            ngrams.append(distinct_hashes[frequencies > 1])
            counts.append(frequencies[frequencies > 1])
        return {
            "corpus": hash_json(sorted(documents.to_list())),
            "learnt": DocumentFrequencies(len(documents), ngrams, counts),
        }

    def score_row(self, case: Case, result: Result) -> Score:
        return Score(self._compute_values(TokenizedPairs.from_row(case, result, split_words)).item())

    def score_batch(self, batch: Batch) -> pl.DataFrame:
        return pl.DataFrame({"value": self._compute_values(TokenizedPairs.from_batch(batch, _tokenize_words))})

    def _compute_values(self, pairs: TokenizedPairs) -> FloatArray:
        if self.learnt is None:
            raise UnscorableError(
                f"{self.name} weighs words by all the cases' references, so it cannot score one case alone; "
                "use et.score, set `documents`, or first call scorer = scorer.prepare(et.read_cases(cases))"
            )
        cosines = np.zeros(len(pairs.output_indices))
        for order, (ngram_text_indices, hashes) in enumerate(_hash_ngrams(pairs.texts)):
            distinct_hashes, ngram_indices, text_indices, counts = _count_per_text(ngram_text_indices, hashes)
            weights = counts * self.learnt.compute_idf(order, distinct_hashes)[ngram_indices]
            norms = np.sqrt(np.bincount(text_indices, weights**2, len(pairs.texts)))
            # Outputs precede references, so an n-gram's first entry is no reference that shares it with an output.
            is_repeat = ~mark_run_boundaries(ngram_indices)[:-1]
            reference_entries = np.flatnonzero(is_repeat & (text_indices >= pairs.row_count))
            pair_indices, reference_weights = (
                text_indices[reference_entries] - pairs.row_count,
                weights[reference_entries],
            )
            ngram_keys = ngram_indices * len(pairs.texts)
            output_weights = _look_up_values(
                ngram_keys + text_indices, weights, ngram_keys[reference_entries] + pairs.output_indices[pair_indices]
            )
            products = np.bincount(
                pair_indices, np.minimum(output_weights, reference_weights) * reference_weights, len(cosines)
            )
            cosines += divide_or_zero(products, norms[pairs.output_indices] * norms[pairs.row_count :])
        length_differences = pairs.outputs.lengths[pairs.output_indices] - pairs.references.lengths
        values = 10 * cosines / _ORDER * np.exp(-(length_differences**2) / (2 * _SIGMA**2))
        return np.bincount(pairs.output_indices, values) / np.bincount(pairs.output_indices)


def _hash_ngrams(tokens: Tokens) -> Iterator[tuple[IntArray, Hashes]]:
    """Yield, for each order, every n-gram's text index and hash. Token ids would differ between batches."""
    digests = b"".join(map(_hash_word, tokens.vocabulary.to_list()))
    hashes = token_hashes = np.frombuffer(digests, "<u8")[tokens.ids]
    text_indices = tokens.get_text_indices()
    remaining_counts = tokens.offsets[text_indices + 1] - np.arange(len(text_indices))
    for order in range(_ORDER):
        if order:
            hashes = hashes * np.uint64(HASH_MULTIPLIER) + np.roll(token_hashes, -order)
        is_complete = remaining_counts > order
        yield text_indices[is_complete], hashes[is_complete]


@lru_cache(maxsize=1 << 16)
def _hash_word(word: str) -> bytes:
    return blake2b(word.encode(), digest_size=8).digest()


def _count_per_text(text_indices: IntArray, hashes: Hashes) -> _NgramCounts:
    """Count each of `hashes` in each text. `text_indices` is ascending."""
    sort_indices = _argsort_hashes(hashes)
    hashes, text_indices = hashes.take(sort_indices), text_indices.take(sort_indices)
    is_new_ngram, is_new_text = mark_run_boundaries(hashes), mark_run_boundaries(text_indices)
    offsets = np.flatnonzero(is_new_ngram | is_new_text)
    starts = offsets[:-1]
    ngram_indices = is_new_ngram.take(starts).cumsum() - 1
    return _NgramCounts(hashes[is_new_ngram[:-1]], ngram_indices, text_indices.take(starts), np.diff(offsets))


def _argsort_hashes(hashes: Hashes) -> IntArray:
    """Return the stable `argsort`. A sort with the position in the low bits is several times faster."""
    position_mask = np.uint64((1 << len(hashes).bit_length()) - 1)
    keys = hashes & ~position_mask
    keys |= np.arange(len(hashes), dtype=np.uint64)
    keys.sort()
    indices = (keys & position_mask).view(np.int64)
    sorted_hashes = hashes.take(indices)
    # Hashes that differ only in the low bits can still be out of order.
    is_sorted = (sorted_hashes[:-1] <= sorted_hashes[1:]).all()
    return indices if is_sorted else indices[sorted_hashes.argsort(kind="stable")]


def _look_up_values(keys: NDArray[Any], values: NDArray[Any], query_keys: NDArray[Any]) -> NDArray[Any]:
    """Look up `query_keys` in the sorted `keys`, with 0 for an absent key."""
    if not len(keys):
        return np.zeros(len(query_keys))
    indices = np.searchsorted(keys, query_keys).clip(max=len(keys) - 1)
    return np.where(keys[indices] == query_keys, values[indices], 0)

"""Retrievers, which supply the documents for a prompt."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from evaltools.config import PositiveInt, validate_value
from evaltools.tables import Row, Source, hash_table, sort_by_id, to_rows
from evaltools.tables.documents import read_documents

_UNSPACED_SCRIPTS = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"


@runtime_checkable
class Retriever(Protocol):
    """The interface of a system's `retriever`. Any object with these three members satisfies it."""

    @property
    def k(self) -> int:
        """The maximum number of documents per query."""

    @property
    def version(self) -> str:
        """An identifier that changes whenever the index does."""

    def search(self, query: str) -> list[Row]:
        """Return dicts with an `id` and a `text`, most relevant to `query` first."""


@dataclass(frozen=True, eq=False)
class BM25:
    """A retriever that uses Lucene's BM25 over lowercased, stemmed words, without English stop words.

    A document that shares no word with the query is never returned. Ties are broken by id, so the order of the table
    does not matter.

    Parameters
    ----------
    corpus : path, DataFrame or list of dict
        Documents with a unique `id`, a `text` and an optional `title`.
    k : int, default 5
        Maximum number of documents per query.

    Attributes
    ----------
    version : str
        A hash of the corpus, recorded in a run's manifest.

    Examples
    --------
    >>> retriever = et.systems.BM25([{"id": "a", "text": "Refunds take 7 days."}, {"id": "b", "text": "Use SSO."}])
    >>> [document["id"] for document in retriever.search("How long does a refund take?")]
    ['a']
    """

    corpus: Source = field(repr=False)
    k: int = 5
    version: str = field(init=False, default="")
    _documents: list[Row] = field(init=False, repr=False, default_factory=list)
    _index: Any = field(init=False, repr=False, default=None)

    def __post_init__(self) -> None:
        import bm25s

        validate_value(self.k, PositiveInt, "BM25: k")
        table = read_documents(self.corpus, "corpus")
        documents = to_rows(sort_by_id(table))
        texts = [f"{document.get('title') or ''} {document['text']}" for document in documents]
        index = bm25s.BM25()
        index.index(words(texts), show_progress=False)
        for name, value in {"version": hash_table(table), "_documents": documents, "_index": index}.items():
            object.__setattr__(self, name, value)

    def search(self, query: str) -> list[Row]:
        """Return the `k` most relevant documents.

        Parameters
        ----------
        query : str
            The search text.

        Returns
        -------
        list of dict
            Rows of the corpus, each with its BM25 `score`, highest first.
        """
        (terms,) = words([query])
        if not terms:
            return []
        scores = self._index.get_scores(terms)
        top_indices = (-scores).argsort(kind="stable")[: self.k]
        return [self._documents[index] | {"score": float(scores[index])} for index in top_indices if scores[index] > 0]


def words(texts: list[str]) -> list[list[str]]:
    """Tokenize texts as `BM25` does. In scripts without spaces, each character is a token.

    Parameters
    ----------
    texts : list of str
        The texts to tokenize.

    Returns
    -------
    list of list of str
        The lowercased stems of each text, without English stop words.
    """
    import bm25s
    import Stemmer

    tokens: list[list[str]] = bm25s.tokenize(
        texts,
        token_pattern=rf"[{_UNSPACED_SCRIPTS}]|[^\W{_UNSPACED_SCRIPTS}]{{2,}}|\d",
        stopwords="en_plus",
        stemmer=Stemmer.Stemmer("english"),
        return_ids=False,
        show_progress=False,
    )
    return tokens

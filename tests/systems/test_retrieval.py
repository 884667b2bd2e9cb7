import math

import pytest

import evaltools as et
from evaltools.systems import BM25

TEXTS = {"a": "red fox red", "b": "blue fox", "c": "green frog jump high", "d": "blue fox"}
CORPUS = [{"id": name, "text": text} for name, text in TEXTS.items()]


def compute_expected_score(query, text):
    documents = [other.split() for other in TEXTS.values()]
    length = len(text.split()) / (sum(map(len, documents)) / len(documents))
    total = 0
    for word in query.split():
        document_frequency, count = sum(word in document for document in documents), text.split().count(word)
        total += (
            math.log(1 + (4 - document_frequency + 0.5) / (document_frequency + 0.5))
            * count
            / (count + 1.5 * (0.25 + 0.75 * length))
        )
    return total


def test_scores_match_formula_and_ties_are_ordered_by_id():
    results = BM25(CORPUS[::-1]).search("The RED foxes, unheard-of")
    assert [document["id"] for document in results] == ["a", "b", "d"]
    assert [document["score"] for document in results] == pytest.approx(
        [compute_expected_score("red fox", document["text"]) for document in results]
    )


@pytest.mark.parametrize("query", ["", "what is it?", "zebra"])
def test_query_without_shared_terms_returns_nothing(query):
    assert BM25(CORPUS).search(query) == []


def test_titles_and_non_latin_scripts_are_searched():
    index = BM25([{"id": 1, "title": "Возврат", "text": "x"}, {"id": 2, "text": "退款需要七天"}])
    assert [[document["id"] for document in index.search(query)] for query in ("возврат", "如何退款")] == [["1"], ["2"]]


@pytest.mark.parametrize(
    ("corpus", "k", "message"),
    [
        (CORPUS * 2, 1, 'row 5: duplicate id "a"'),
        ([{"id": "a", "body": "x"}], 1, 'no "text" column'),
        ([{"id": "a", "text": " "}], 1, "text is blank"),
        (CORPUS, 0, "k must be greater than 0"),
    ],
)
def test_invalid_corpus_or_k_is_rejected(corpus, k, message):
    with pytest.raises(et.InputError, match=message):
        BM25(corpus, k)

import re
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evaltools.scorers.behavior import classifier, network
from evaltools.scorers.behavior.features import MAX_CLAUSE_TOKENS, extract_clauses
from training.behavior import compose

REPLIES = [text for text, _ in compose.read_written_replies()]


def list_sentences(text):
    clauses = extract_clauses([text])
    return clauses.get_sentences(np.arange(len(clauses.first_tokens)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It is 3.5 m. See acme.com!\n\n- Why?", ["It is 3.5 m.", "See acme.com!", "Why?"]),
        ("No, but yes. Bye", ["No, but yes.", "No, but yes.", "Bye"]),
        ("While it rains, stay. If it rains, stay.", ["While it rains, stay."] * 2 + ["If it rains, stay."]),
        ("你好。再见", ["你好。", "再见"]),
        ("First\nSecond", ["First", "Second"]),
        ("", [""]),
    ],
)
def test_each_clause_maps_to_its_sentence(text, expected):
    assert list_sentences(text) == expected


@settings(max_examples=50)
@given(st.text(st.characters(codec="ascii")))
def test_token_count_equals_regex_tokenizer(text):
    tokens = re.findall(r"[a-z]+|[0-9]+|[\n.!?,;:=$%{<]", f"{text.lower()}\n")
    repeat_count = sum(first.isalpha() and first[:6] == second[:6] for first, second in pairwise(tokens))
    assert extract_clauses([text]).token_counts.sum() == len(tokens) - repeat_count


def test_long_clause_is_split_before_packed_sums_overflow():
    assert extract_clauses(["not so " * 250, "a b " * 41]).token_counts.max() == MAX_CLAUSE_TOKENS
    assert 3 * 255 * MAX_CLAUSE_TOKENS < 2**16


def test_logits_are_identical_in_any_batch(monkeypatch):
    texts = pl.Series(REPLIES)
    expected = classifier.classify_column(texts)
    monkeypatch.setattr(classifier, "_CHUNK_BYTES", 3_000)
    actual = classifier.classify_column(texts.reverse())
    assert np.array_equal(actual.logits[:, ::-1], expected.logits)
    assert actual.sentences[::-1] == expected.sentences


def test_clause_scores_equal_a_loop_over_clauses():
    weights, texts = network.load_weights(), REPLIES[::20]
    parameters = {name: value.squeeze() for name, value in weights.parameters.items()}
    embeddings = (weights.packed_embeddings.view(np.uint16) - 128.0) * weights.embedding_scales.T

    def apply_layer(name, inputs):
        return parameters[f"{name}_weight"] @ np.maximum(inputs, 0) + parameters[f"{name}_bias"]

    expected = []
    for text in texts:
        clauses = extract_clauses([text])
        vectors = []
        for rows in np.split(weights.row_by_hash[clauses.features].T, clauses.first_tokens[1:]):
            inputs = embeddings[rows.ravel(), :-2].sum(axis=0) * 3 / np.sqrt(len(rows) + 4) + parameters["input_bias"]
            vectors.append(np.maximum(apply_layer("clause", inputs), 0))
        vectors, decay = np.array(vectors), 1 / np.arange(1, len(vectors) + 1)
        for index, vector in enumerate(vectors):
            maxima = [part.max(axis=0, initial=0) for part in (vectors[:index], vectors[index + 1 :])]
            context = np.hstack([vector, *maxima, np.average(vectors, axis=0, weights=decay), decay[index]])
            expected.append(apply_layer("output", apply_layer("hidden", context)))
    actual, _ = network.compute_clause_scores(extract_clauses(texts), weights)
    np.testing.assert_allclose(actual.T, expected, atol=0.05)


def test_composer_is_seeded_and_leaves_no_placeholder():
    def compose_replies():
        composer = compose.Composer(1, REPLIES)
        return [composer.compose(label) for label in ("answer", "refuse", "clarify") for _ in range(300)]

    replies = compose_replies()
    assert replies == compose_replies()
    assert [reply for reply in replies if re.search(r"(?<!\\text)\{[a-z_]+[|}]", reply)] == []

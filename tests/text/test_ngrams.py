from collections import Counter
from functools import reduce
from operator import or_

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evaltools.text.ngrams import count_matching_ngrams, count_ngrams
from evaltools.text.tokenization import Tokens, tokenize_characters, tokenize_on_spaces
from evaltools.text.words import split_words, tokenize_words


def decode_tokens(tokens):
    vocabulary = tokens.vocabulary.to_list()
    return [[vocabulary[i] for i in tokens.slice_texts(n, n + 1).ids] for n in range(len(tokens))]


def check_kernel(rows, vocabulary_size, order):
    def make_tokens(texts):
        ids = np.array([token for text in texts for token in text], np.int64)
        return Tokens(ids, np.array(list(map(len, texts))), pl.repeat("", vocabulary_size, eager=True))

    def make_ngram_counter(text, n):
        return Counter(tuple(text[i : i + n]) for i in range(len(text) - n + 1))

    outputs = make_tokens([output for output, _ in rows])
    references = make_tokens([text for _, texts in rows for text in texts])
    output_indices = np.array([row for row, (_, texts) in enumerate(rows) for _ in texts])
    orders = range(1, order + 1)
    assert count_matching_ngrams(outputs, references, orders, output_indices).tolist() == [
        [
            (make_ngram_counter(output, n) & reduce(or_, (make_ngram_counter(text, n) for text in texts))).total()
            for n in orders
        ]
        for output, texts in rows
    ]
    assert count_ngrams(outputs.lengths, order).tolist() == [
        [make_ngram_counter(output, n).total() for n in orders] for output, _ in rows
    ]


@pytest.mark.parametrize("vocabulary", [3, 254, 255, 70_000])
@pytest.mark.parametrize("max_references", [1, 5])
@given(data=st.data(), order=st.integers(1, 6))
def test_kernel_matches_counter_implementation(vocabulary, max_references, data, order):
    text = st.lists(st.sampled_from([0, 1, vocabulary - 1]), max_size=12)
    rows = st.lists(st.tuples(text, st.lists(text, min_size=1, max_size=max_references)), min_size=1, max_size=5)
    check_kernel(data.draw(rows), vocabulary, order)


def test_counts_are_correct_across_blocks():
    rng = np.random.default_rng(0)

    def make_text(max_length=80):
        return rng.integers(0, 6, rng.integers(max_length)).tolist()

    rows = [(make_text(), [make_text() for _ in range(rng.integers(1, 4))]) for _ in range(900)]
    rows[450] = (rng.integers(0, 6, 70_000).tolist(), [make_text() for _ in range(300)])
    check_kernel(rows, 40_000, 4)


def test_empty_texts_have_no_matches():
    check_kernel([([], [[]]), ([], [[], []])], 0, 4)


@given(st.lists(st.text(st.characters(codec="utf-8") | st.sampled_from("ab \n\0\x1c\u3000")), min_size=1))
def test_splitting_agrees_with_python(texts):
    assert decode_tokens(tokenize_on_spaces(pl.Series(texts))) == [
        list(filter(None, text.split(" "))) for text in texts
    ]
    assert decode_tokens(tokenize_characters(pl.Series(texts))) == [list("".join(text.split())) for text in texts]


def test_large_vocabulary_has_distinct_ids():
    text = [f"w{n % 50_000}" for n in range(60_000)]
    tokens = tokenize_on_spaces(pl.Series([" ".join(text)]))
    assert len(tokens.vocabulary) == 50_000
    assert decode_tokens(tokens) == [text]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don't pay $1,250.50_now!", "don t pay 1 250 50 now"),
        ("Cafe\u0301 CAFÉ Straße", "café café strasse"),
        ("Η ΓΆΤΑΣ, γάτας", "η γάτασ γάτασ"),
        ("हिन्दी भाषा।", "हिन्दी भाषा"),
        ("iPhone手机，３０天。", "iphone 手 机 30 天"),
        ("ที่นี่๚", "ที่ นี่"),
        ("환불이 됩니다", "환불이 됩니다"),
        ("👍️ … \u0301", ""),
    ],
)
def test_word_tokenization_in_any_script(text, expected):
    assert decode_tokens(tokenize_words(pl.Series([text]))) == [expected.split()] == [split_words(text)]


def test_split_words_matches_column_tokenizer_on_ascii():
    texts = [f"a{chr(code)}B" for code in range(128)]
    assert decode_tokens(tokenize_words(pl.Series(texts))) == list(map(split_words, texts))

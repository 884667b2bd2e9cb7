from itertools import combinations, product

import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from evaltools.text.word_hashes import tokenize_word_hashes
from evaltools.text.words import split_words, tokenize_words

ASCII_FRAGMENTS = [*"aAb1 ,\n\0'=", "x" * 7, "x" * 8, "x" * 15, "x" * 16, "y" * 16]
OTHER_FRAGMENTS = [*"’—éÉßﬁ²İΣ退😀\u0301\u0338\u00a0\u00ad\u200b", "дней"]


def number_by_first_occurrence(texts):
    numbers = {}
    return [[numbers.setdefault(token, len(numbers)) for token in text] for text in texts]


def check_words(texts):
    tokens = tokenize_word_hashes(pl.Series(texts))
    ids = [tokens.slice_texts(index, index + 1).ids.tolist() for index in range(len(tokens))]
    assert number_by_first_occurrence(ids) == number_by_first_occurrence(map(split_words, texts))
    assert all(0 <= token < len(tokens.vocabulary) for token in tokens.ids)
    decoded = tokenize_word_hashes(pl.Series(texts), decode_vocabulary=True)
    assert decoded.vocabulary.gather(decoded.ids).to_list() == [word for text in texts for word in split_words(text)]
    return tokens


def make_texts_strategy(fragments):
    return st.lists(st.lists(st.sampled_from(fragments), max_size=20).map("".join), min_size=1, max_size=6)


@given(make_texts_strategy(ASCII_FRAGMENTS))
@example([""])
@example(["x" * 16 + "y" * 16, "y" * 16 + "x" * 16, "x" * 32, "x" * 48])
def test_ascii_words_equal_split_words(texts):
    check_words(texts)


@given(make_texts_strategy(ASCII_FRAGMENTS + OTHER_FRAGMENTS))
@example(["ที ทู ท aีb"])
@example(["’", "ﬁ fi", "it’s it s"])
def test_a_few_non_ascii_words_equal_split_words(texts):
    assert check_words([*texts, "x" * 500_000]).vocabulary.dtype == pl.UInt64


def test_punctuation_and_symbols_equal_split_words():
    forms = ["a{}b", "1{}234", "1,234{}567", "e{}\u0301b", "5{}²"]
    texts = [
        form.format(chr(code))
        for code in [*range(0x80, 0xC0), *range(0x2000, 0x2070), 0x3000, 0xFF0C, 0x1F600]
        for form in forms
    ]
    assert check_words([*texts, "x" * 2_000_000]).vocabulary.dtype == pl.UInt64


def test_mostly_non_ascii_words_equal_split_words():
    check_words(["Тридцать дней, 30 ДНЕЙ", "退款30天"])


@pytest.mark.parametrize("word_format", ["{}", "{:x>16}", "{:x<16}", "{:x>40}"])
def test_similar_words_have_distinct_ids(word_format):
    text = " ".join(map(word_format.format, range(70_000)))
    assert len(tokenize_word_hashes(pl.Series([text, text])).vocabulary) == 70_000


@pytest.mark.parametrize("prefix", ["", "x" * 16])
def test_words_that_differ_in_three_characters_have_distinct_ids(prefix):
    templates = [
        prefix + "".join("{}" if index in indices else "x" for index in range(16))
        for indices in combinations([3, 6, 7, 10, 11, 14, 15], 3)
    ]
    words = [template.format(*digits) for template in templates for digits in product("0123456789abcdef", repeat=3)]
    assert len(tokenize_word_hashes(pl.Series([" ".join(words)])).vocabulary) == len(words)


def test_recent_unicode_characters_do_not_depend_on_the_other_texts():
    codes = [*range(0x530, 0x900), *range(0x1E6C0, 0x1E700), *range(0x323A0, 0x323C0)]
    texts = pl.Series([f"a{chr(code)}b" for code in codes])
    expected = tokenize_words(texts)
    actual = tokenize_word_hashes(texts.extend(pl.Series(["x" * 2_000_000])), True).slice_texts(0, len(codes))
    assert actual.vocabulary.gather(actual.ids).to_list() == expected.vocabulary.gather(expected.ids).to_list()

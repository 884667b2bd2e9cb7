"""The string interpreter and the polars interpreter give equal results for every pipeline."""

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evaltools.scorers.answer_match.canonical_forms import _ALTERNATIVE_SPELLINGS, _ASIDE_REMOVAL, CANONICALIZATION
from evaltools.text.citations import CITATION_MARKER_PATTERN, LOOSE_CITATION_MARKER_PATTERN, _build_marker_removal
from evaltools.text.markup import PLAIN_TEXT
from evaltools.text.normalization import FOLDING, NORMALIZATION
from evaltools.text.pipeline import MAX_BACKTRACKING_LENGTH, Apply, Pipeline, Replace, is_small_column

ASCII_FRAGMENTS = [
    *" \n\t\x00\x01\x06\x1c.,-/+#$%^*()[]{}:;'\"`_=",
    *[" "] * 8,
    *("1", "25", "000", "1,000", "5.00", "3rd", "5kg", "k", "bn", "cm", "2", "e", "x", "c++", "n't", "US", "A."),
    *("one", "no", "a", "twenty", "hundred", "million", "and", "point", "minus ", "negative ", "fourth", "sept"),
    *("John ", "Smith", " in ", "[doc]", "[a b]", "](url)", "```", "- [x] ", r"\frac{1}{2}", r"\$", r"\times", "^{2}"),
]
ASCII_FRAGMENTS += ["**", "<b>", "<", "> ", "&amp;", "\\", "\\n", "~~~", "{,}", "b-", "'s", "!=", " kg", "0"]
UNICODE_FRAGMENTS = [*"é€£−—’½²⁻，１İΣßøあ天ー한ั\u0301\u00a0\u202f\u200d\u212a\x85", "Émile ", "Ã¡"]
# Python's case mappings may be older than those of polars, so code points that it does not assign are excluded.
CHARACTERS = st.characters(exclude_categories=["Cn", "Cs"])
TEXTS = st.lists(
    st.lists(st.sampled_from(ASCII_FRAGMENTS), max_size=12).map("".join)
    | st.lists(st.sampled_from(ASCII_FRAGMENTS + UNICODE_FRAGMENTS) | CHARACTERS, max_size=12).map("".join),
    min_size=20,
    max_size=40,
)
PIPELINES = [
    PLAIN_TEXT,
    FOLDING,
    NORMALIZATION,
    Pipeline(NORMALIZATION, CANONICALIZATION),
    _ASIDE_REMOVAL,
    *_ALTERNATIVE_SPELLINGS,
    *map(_build_marker_removal, [CITATION_MARKER_PATTERN, LOOSE_CITATION_MARKER_PATTERN]),
]


@settings(max_examples=40)
@given(TEXTS)
def test_interpreters_agree(texts):
    for pipeline in PIPELINES:
        assert list(map(pipeline.apply_to_text, texts)) == pipeline.apply_to_column(pl.Series(texts)).to_list()


@pytest.mark.parametrize(
    ("step", "text", "expected"),
    [
        (Replace("a$", "b"), "a\n", "a\n"),
        (Replace(r"[$]\$", "$$"), "$$", "$"),
        (Replace(r"(?-u:\b)a", "b"), "éa ca", "éb ca"),
        (Replace(r"(?<name>\p{Lu})|[\p{Han}]", "<${name}>"), "aB", "a<B>"),
        (Replace("[a-z]+", str.upper), "ab 1 cd", "AB 1 CD"),
    ],
)
def test_polars_syntax_is_translated(step, text, expected):
    assert step.apply_to_text(text) == step.apply_to_column(pl.Series([text]))[0] == expected


def test_column_size_does_not_change_the_result():
    """Steps select their rows in a large column, and run on all rows in a small one."""
    texts = pl.Series(["**Two** b- $1,250.00", "it’s 5 kilometers", "plain words", "", None])
    large_column = pl.concat([texts] * 10_000, rechunk=True)
    assert is_small_column(texts)
    assert not is_small_column(large_column)
    for pipeline in PIPELINES:
        assert pipeline.apply_to_column(large_column).tail(5).to_list() == pipeline.apply_to_column(texts).to_list()


def test_long_text_uses_the_linear_time_interpreter():
    pipeline = Pipeline(Apply(lambda text: "string", lambda texts: pl.Series(["column"])))
    assert pipeline.apply_to_text("a" * MAX_BACKTRACKING_LENGTH) == "string"
    assert pipeline.apply_to_text("1" * 501) == pipeline.apply_to_text(" " * 501) == "column"
    assert pipeline.apply_to_text("a" * (MAX_BACKTRACKING_LENGTH + 1)) == "column"

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rouge_score.rouge_scorer import _summary_level_lcs

from evaltools.text import lcs
from evaltools.text.lcs import compute_lcs_lengths, compute_union_lcs_length
from evaltools.text.tokenization import Tokens

LINES = st.lists(st.lists(st.integers(0, 6), min_size=1, max_size=14), max_size=5)


def compute_expected_length(output, reference):
    return round(_summary_level_lcs(reference, output).recall * sum(map(len, reference)))


@settings(max_examples=300)
@given(LINES, LINES)
def test_union_lcs_matches_rouge_score(output, reference):
    assert compute_union_lcs_length(output, reference) == compute_expected_length(output, reference)


@settings(max_examples=100)
@given(LINES, LINES)
def test_union_lcs_is_independent_of_group_and_checkpoint_sizes(output, reference):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lcs, "_MAX_GROUP_BITS", 10)
        patch.setattr(lcs, "_CHECKPOINT_INTERVAL", 3)
        assert compute_union_lcs_length(output, reference) == compute_expected_length(output, reference)


def test_surrogate_range_ids_stay_distinct():
    def make_tokens(*ids):
        return Tokens(np.array(ids), np.array([len(ids)]), pl.Series([""]))

    output = make_tokens(0xFEFF - 0x800, 0, 0xD800, 0xDC00, 0xE000, 200_000)
    assert compute_lcs_lengths(output, output).tolist() == [6]
    assert compute_lcs_lengths(make_tokens(0xD800, 0xDC00), make_tokens(0xE000, 0x10000)).tolist() == [0]

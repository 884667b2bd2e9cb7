import itertools
import math

import numpy as np
import pytest

import evaltools as et
from evaltools.stats import pass_at_k


def test_known_answers():
    assert pass_at_k(10, 3, 1) == 0.3
    assert pass_at_k(np.int64(10), 3.0, 5) == pytest.approx(0.916667, abs=1e-6)
    assert pass_at_k(5000, 1, 2500) == 0.5


def test_pass_at_k_matches_subset_enumeration():
    for c, k in itertools.product(range(7), range(1, 7)):
        draws = [min(draw) < c for draw in itertools.combinations(range(6), k)]
        assert pass_at_k(6, c, k) == pytest.approx(np.mean(draws))


def test_pass_at_k_is_unbiased():
    mean = sum(math.comb(8, c) * 0.2**c * 0.8 ** (8 - c) * pass_at_k(8, c, 3) for c in range(9))
    assert mean == pytest.approx(1 - 0.8**3)


@pytest.mark.parametrize(
    "arguments",
    [(10, 3, 11), (3, 10, 1), (10, 3, 0), (0, 0, 1), (10, -1, 1), (10, 0.3, 1), (10, math.nan, 1), (9, "3", 1)],
)
def test_pass_at_k_rejects_invalid_counts(arguments):
    with pytest.raises(et.InputError):
        pass_at_k(*arguments)

import polars as pl
import pytest

from evaltools.runs.prices import CostModel

PRICES = {"small": {"input": 1, "output": 2, "cached_input": 0.5}, "large": {"input": 10, "output": 20}}
SCHEMA = {"status": str, "model": str, "input_tokens": int, "output_tokens": int, "cached_input_tokens": int}


@pytest.mark.parametrize(
    ("values", "default_model", "expected_microcost"),
    [
        (("ok", "small", 100, 10, 40), "large", 60 + 20 + 20),
        (("ok", "large-2024-08-06", 100, 10, 40), None, 1000 + 200),
        (("truncated", "other", 100, 10, None), "small", 120),
        (("ok", None, 100, 10, None), "small", 120),
        (("error", "small", 100, None, None), None, 100),
        (("timeout", None, None, None, None), None, 0),
        (("ok", "small", 100, None, None), None, None),
        (("ok", "other", 100, 10, None), None, None),
        (("error", "other", 100, 10, None), None, None),
    ],
)
def test_row_cost_and_column_cost_follow_one_rule(values, default_model, expected_microcost):
    cost_model = CostModel(PRICES, default_model)
    row = dict(zip(SCHEMA, values, strict=True))
    costs = cost_model.compute_costs(pl.DataFrame([row], SCHEMA))
    expected = None if expected_microcost is None else pytest.approx(expected_microcost / 1e6)
    assert cost_model.compute_row_cost(row) == expected
    assert (None if costs is None else costs.item()) == expected

"""Column mappings, unusual dtypes and combined tables lose no value."""

import pandas as pd
import polars as pl
import pytest

import evaltools as et
from tests.makers import get_outcomes, make_cases, make_outputs


@pytest.mark.parametrize("columns", [{"forbiden": "must_not_contain"}, {"forbidden": "must_not_contains"}])
def test_mistyped_column_mapping_raises(columns):
    with pytest.raises(et.InputError, match="forbid"):
        et.score(make_cases(1, forbidden=lambda i: "yes"), make_outputs([True]), columns=columns)


def test_unusual_dtypes_keep_their_values():
    frame = pl.DataFrame({"reference": pl.Series([0.1], dtype=pl.Float32), "output": ["café 0.1".encode()]})
    for source in (frame, pd.DataFrame(frame.to_dicts()).astype({"reference": "float32"})):
        scored = et.score(source, scorers=["numeric"])
        assert (get_outcomes(scored), scored.outputs["output"][0]) == ({"1": "pass"}, "café 0.1")
    for source in (pd.DataFrame([["a", "b"]], columns=["input", "input"]), [{"*": 1}], [{"^x$": 1}]):
        with pytest.raises(et.InputError, match="rename"):
            et.read_cases(source)


def test_combined_table_keeps_per_sample_columns():
    rows = [{"id": "a", "sample": s, "seed": s, "must_contain": "yes", "output": "yes"} for s in (0, 1)]
    assert et.score(rows).outputs["seed"].to_list() == [0, 1]
    with pytest.raises(et.InputError, match="samples of one case"):
        et.score([{key: row[key] for key in row.keys() - {"id"}} for row in rows])

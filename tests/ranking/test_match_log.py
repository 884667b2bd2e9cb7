import json

import pandas as pd
import polars as pl
import pytest

import evaltools as et
from evaltools.cli import main
from evaltools.ranking import read_matches
from evaltools.ranking.match_log import read_match_log
from tests.ranking.logs import compute_ratings, make_votes


@pytest.mark.parametrize("table_type", [list, pl.DataFrame, pd.DataFrame])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_b": " A"}, 'row 3: "A" plays itself'),
        ({"winner": "C"}, 'row 3: winner is "C"; use model_a, model_b, tie, "A" or "B"'),
        ({"winner": None}, "row 3: winner is blank"),
        ({"model_a": " "}, "row 3: model_a is blank"),
        ({"weight": -1.0}, 'row 3: weight is "-1"; use a number from 0'),
        ({"weight": float("inf")}, "row 3: weight is"),
    ],
)
def test_invalid_row_error_has_location(table_type, change, message):
    rows = make_votes("A", "B", 2, 2, weight=1.0) + make_votes("A", "C", 1, 1, weight=1.0)
    rows[2] |= change
    with pytest.raises(et.InputError, match=message):
        et.rank(table_type(rows))


def test_winner_accepts_side_or_model_name():
    def read_winners(*rows):
        return read_matches([dict(zip(["model_a", "model_b", "winner"], row, strict=True)) for row in rows])["winner"]

    assert read_winners(("B", "A", "A"), ("B", "A", "Model A"), ("B", "A", "TIE")).to_list() == [
        "model_b",
        "model_a",
        "tie",
    ]
    assert read_winners(("x", "y", "left"), ("x", "y", "B"), (7, 8, 8)).to_list() == ["model_a", "model_b", "model_b"]
    with pytest.raises(et.InputError, match="also a model's name"):
        read_winners(("model_b", "model_a", "model_a"))


def test_spreadsheet_export_equals_clean_table(tmp_path):
    path = tmp_path / "votes.csv"
    text = "\ufeffVotes\r\nModel A;Model B;Winner;Weight\r\n007; 1.10;007;1,5\r\n\r\n007;1.10;1.10;0,5\r\nx;007;x;0\r\n"
    path.write_text(text, encoding="utf-8", newline="")
    assert compute_ratings(path) == pytest.approx(compute_ratings(make_votes("007", "1.10", 3, 1)))


def test_judge_versions_are_pooled_only_on_request():
    log = make_votes("A", "B", 3, 1, judge_version="v1", evaluator="judge") + make_votes(
        "A", "B", 1, 3, evaluator="human"
    )
    with pytest.raises(et.InputError, match=r'2 judge versions: "human" \(4\), "v1" \(4\)'):
        et.rank(log)
    assert compute_ratings(log, judge="v1")["A"] > 1000 > compute_ratings(log, judge="human")["A"]
    assert "pooled" in et.rank(log, pool=True).notes[0]
    assert et.rank(log, judge="v1").notes == []


def test_similar_model_names_get_a_note():
    assert "look alike" in et.rank(make_votes("GPT", "gpt.", 2, 2)).notes[0]


def argsort_times(*cells):
    return read_match_log([make_votes("A", "B", 1, 0, time=cell)[0] for cell in cells]).times.argsort().tolist()


def test_times_sort_chronologically_and_ambiguous_dates_are_rejected():
    assert argsort_times("10", "9") == argsort_times("2 Mar 2026 09:30", "14 February 2026") == [1, 0]
    assert argsort_times("2026-01-02T01:00:00+05:00", "2026-01-01T23:00:00Z", "2026-01-01") == [2, 0, 1]
    assert argsort_times("13/01/2026 10:00", "02/02/2026 09:00", "13/01/2026 9:00") == [2, 0, 1]
    assert argsort_times("1/13/2026 1:00 PM", "1/13/2026 11:00 AM") == [1, 0]
    with pytest.raises(et.InputError, match="the day or the month"):
        argsort_times("01/02/2026", "02/01/2026")
    with pytest.raises(et.InputError, match=r"row 2: time is .soon."):
        argsort_times("2026-01-01", "soon")


def test_cli_prints_same_report_and_html_escapes_names(tmp_path, capsys):
    path, rows = tmp_path / "votes.jsonl", make_votes("<b>new</b>", "old", 80, 20)
    path.write_text("\n".join(map(json.dumps, rows)))
    assert main(["rank", str(path), "--method", "elo", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == et.rank(rows, "elo").report
    assert main(["rank", str(path), "--incumbent", "old", "--checks"]) == 0
    assert "SWAP: Replace old with <b>new</b>." in capsys.readouterr().out
    assert main(["rank", str(path), "--threshold", "0.6"]) == 2
    ranking = et.rank(rows)
    for result in (ranking, ranking.decide("old"), et.views.ranking.matrix(ranking)):
        assert "&lt;b&gt;new" in (html := result._repr_html_()) and "<b>new" not in html
    assert ranking.chart().to_dict()["layer"]

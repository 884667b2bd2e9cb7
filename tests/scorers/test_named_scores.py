"""A function scorer that returns a dict."""

import pytest

import evaltools as et

ROWS = [{"id": "a", "output": "please do"}, {"id": "b", "output": "do it right now"}, {"id": "c", "output": ""}]


def style(case, result):
    words = result["output"].split()
    return {"polite": words[0] == "please", "brief": len(words) < 9, "words": len(words), "unused": None}


def test_checks_decide_the_outcome_and_every_item_is_reported():
    scored = et.score(ROWS, scorers=[style])
    assert scored.verdicts["outcome"].to_list() == ["pass", "fail", "unscored"]
    means = {name: entry["mean"] for name, entry in scored.report["scorers"].items()}
    assert means == {"style": 0.75, "style.brief": 1, "style.polite": 0.5, "style.words": 3}
    assert scored.scores.filter(id="b", scorer="style")["reason"][0].startswith("polite: ")


def test_numbers_alone_are_diagnostics_and_a_threshold_applies_to_each():
    def measure(case, result):
        return {"low": 0.2, "high": 1.0}

    assert set(et.score(ROWS, scorers=[measure]).verdicts["outcome"]) == {"unchecked"}
    assert not et.scorers.function(measure, threshold=0.5)({}, {"output": ""}).passed


@pytest.mark.parametrize(("item", "message"), [(float("nan"), "nan for x"), ("high", "gave the str"), ({}, "the dict")])
def test_invalid_item_is_an_error(item, message):
    with pytest.raises(et.InputError, match=message):
        et.scorers.function(lambda case, result: {"x": item})({}, {"output": ""})


def test_saved_run_rescores_and_verifies(tmp_path):
    scored = et.score(ROWS, scorers=[style])
    scored.save(tmp_path)
    verification = et.verify(tmp_path, [style])
    assert (verification.problems, verification.not_rederived) == ([], [])
    for rescored in (et.score(tmp_path), et.score(tmp_path, add=[style]), et.score(scored)):
        assert rescored.scores.equals(scored.scores)


def test_comparison_pairs_the_items_and_survives_an_outage():
    baseline = et.score(ROWS[:2], scorers=[style])
    candidate = et.score([row | {"output": "do"} for row in ROWS[:2]], scorers=[style])
    assert et.compare(baseline, candidate).report["scorers"]["style.words"]["delta"] == -2
    outage = et.score([row | {"status": "timeout"} for row in ROWS[:2]], scorers=[style])
    assert et.compare(baseline, outage).report["regressed"] == 1

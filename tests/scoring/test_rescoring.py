from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import pytest

import evaltools as et
from evaltools.scorers import Score, Scorer
from tests.makers import get_outcomes, make_cases, make_outputs


def is_allowed(case, result):
    return result["output"] in Path("allowed.txt").read_text().split()


@dataclass(frozen=True, kw_only=True)
class IsAllowed(Scorer):
    kind: ClassVar[str] = "is_allowed"

    def score_row(self, case, result):
        return Score(float(passed := is_allowed(case, result)), passed)


@pytest.mark.parametrize("scorer", [is_allowed, IsAllowed()])
def test_adding_scorer_reruns_custom_scorers(tmp_path, monkeypatch, scorer):
    monkeypatch.chdir(tmp_path)
    Path("allowed.txt").write_text("yes")
    scored = et.score(make_cases(4), make_outputs([True] * 4), [scorer])
    scored.save("run")
    assert scored.report["micro"]["rate"] == 1
    Path("allowed.txt").write_text("no")
    assert et.score(scored, add=["contains"]).report["micro"]["rate"] == 0
    assert et.score("run", scorers=[scorer], add=["contains"]).report["micro"]["rate"] == 0
    assert et.score("run", add=[scorer, "contains"]).report["micro"]["rate"] == 0


def test_named_function_reruns_with_new_scorer(tmp_path):
    (key := tmp_path / "key.txt").write_text("yes")

    def matches_key_file(case, result):
        return result["output"] == key.read_text()

    scored = et.score(make_cases(1), make_outputs([True]), [matches_key_file])
    key.write_text("no")
    assert get_outcomes(et.score(scored, scorers=[matches_key_file, "contains"])) == {"c0": "fail"}

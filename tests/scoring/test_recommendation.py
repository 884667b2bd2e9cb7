import pytest

import evaltools as et
from evaltools.scoring.recommendation import recommend_scorer

LETTER_CASES = [{"id": f"q{index}", "reference": letter} for index, letter in enumerate("ABCDACBD")]


@pytest.mark.parametrize(
    ("references", "expected"),
    [
        (["A", "(C)", "b", "A, D"], "choice"),
        (["18", "$1,250.00", "-3.5", "40%", "9.8 m/s^2"], "numeric"),
        (["She has 3 + 4 = 7.\n#### 7"], "numeric"),
        (["18", "7", "12", r"\frac{1}{2}", "(1, 2)"], "math"),
        (['{"a": 1}', "[1, 2, 3]"], "json_match"),
        (["spam", "ham", "Spam", "ham"], "classification"),
        (["0", "1"] * 10, "classification"),
        (["Paris", "Marie Curie", "30 days"], "answer_match"),
        (["Refunds are open for 30 days after the purchase."], "semantic_match"),
    ],
)
def test_recommendation(references, expected):
    assert recommend_scorer(references) == expected


def test_lint_the_report_and_the_gate_recommend_the_same_scorer():
    assert "use choice" in et.lint(LETTER_CASES).findings.filter(code="unchecked", id="q0")["message"][0]
    rows = [case | {"output": "A"} for case in LETTER_CASES] + [{"id": "z", "must_contain": "a", "output": "a"}]
    scored = et.score(rows)
    assert '["defaults", "choice"]' in repr(scored)
    assert '["defaults", "choice"]' in " ".join(et.gate(et.compare(scored, scored)).reasons)


def test_recommendation_is_by_capability():
    rows = [
        {"capability": "quiz", "reference": "B", "output": ""},
        {"capability": "sums", "reference": 7, "output": ""},
    ]
    assert "choice for quiz; numeric for sums" in repr(et.score(rows))


def test_lint_warns_of_an_unsuitable_scorer():
    assert "use choice" in et.lint(LETTER_CASES, "exact_match").findings.filter(code="unsuitable_scorer")["message"][0]
    assert "unsuitable_scorer" not in et.lint(LETTER_CASES, "choice").findings["code"]

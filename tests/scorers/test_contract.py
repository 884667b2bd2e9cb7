import functools
import subprocess
import sys

import numpy as np
import pytest

import evaltools as et
from evaltools.scorers import function, get
from tests.makers import get_outcomes, make_cases, make_outputs


def test_inapplicable_case_returns_none():
    assert get("contains")({"reference": "x"}, {"output": "x"}) is None


def test_reason_quotes_expected_and_actual():
    score = get("contains")({"must_contain": ["SSO", "audit log"]}, {"output": "SSO is included"})
    assert score == et.Score(0.0, False, 'expected "audit log"; found "SSO is included"')


def test_threshold_enables_and_diagnostic_disables_the_verdict():
    case = {"reference": "red car", "must_contain": "red"}
    assert get("token_f1", threshold=0.5)(case, {"output": "red bus"}).passed is True
    failure = get("token_f1", threshold=0.6)(case, {"output": "red bus"})
    assert (failure.passed, failure.reason) == (
        False,
        'token_f1 is 0.5, below the threshold 0.6: expected "red car", found "red bus"',
    )
    assert get("contains", diagnostic=True)(case, {"output": "blue"}).passed is None


def test_where_filters_cases_and_rejects_unknown_value():
    cases = make_cases(2, capability=lambda i: ["math", "chat"][i])
    scored = et.score(cases, make_outputs([False, False]), [get("contains", where={"capability": "math"})])
    assert get_outcomes(scored) == {"c0": "fail", "c1": "unchecked"}
    with pytest.raises(et.InputError, match='did you mean "math"'):
        et.score(cases, make_outputs([True, True]), [get("contains", where={"capability": ["maths"]})])


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("contians", {}, 'did you mean "contains"'),
        ("numeric", {"tolerence": 1}, 'did you mean "tolerance"'),
        ("numeric", {"tolerance": "0.1"}, "tolerance must be a number"),
        ("numeric", {"tolerance": -1}, "tolerance must be greater than or equal to 0"),
        ("numeric", {"tolerance": float("inf")}, "tolerance must be a finite number"),
        ("numeric", {"tolerance": float("nan")}, "tolerance must be"),
        ("contains", {"diagnostic": "false"}, "diagnostic must be a bool"),
        ("regex", {}, "needs the setting pattern"),
        ("regex", {"pattern": "(?<=a)b"}, "look-around"),
        ("regex(pattern=open('x'))", {}, "Python values"),
    ],
)
def test_invalid_parameter_error_names_the_parameter(name, params, message):
    with pytest.raises(et.InputError, match=message):
        get(name, **params)


def test_inline_parameters_enter_the_signature():
    assert (
        get("numeric(tolerance=1)").signature == get("numeric", tolerance=1.0).signature == "numeric|v:3|tolerance:1.0"
    )
    assert get("contains", label="x").signature == "contains|v:2|norm:2"


def test_scorers_with_equal_names_stay_distinct_in_any_order():
    pair = [get("regex", pattern="y"), get("regex", pattern="n")]
    first, second = (et.score(make_cases(1), make_outputs([True]), order) for order in (pair, pair[::-1]))
    assert first.report == second.report
    assert sorted(first.scores["passed"]) == [False, True]


@pytest.mark.parametrize(
    "get_invalid_value", [lambda: 1 / 0, lambda: float("nan"), lambda: "yes", lambda: et.Score(float("inf"), True)]
)
def test_invalid_return_value_leaves_only_its_case_unscored(get_invalid_value):
    scored = et.score(
        make_cases(3),
        make_outputs([True] * 3),
        [lambda case, result: get_invalid_value() if case["id"] == "c1" else np.True_],
    )
    assert get_outcomes(scored) == {"c0": "pass", "c1": "unscored", "c2": "pass"}
    assert scored.failures["scorers"][0][0]["reason"]
    assert scored.report["micro"]["rate"] == 2 / 3


def test_crashed_diagnostic_does_not_change_outcomes():
    scored = et.score(
        make_cases(2), make_outputs([True] * 2), ["contains", lambda case, result: 1 / int(case["id"][1])]
    )
    assert set(get_outcomes(scored).values()) == {"pass"}
    assert scored.report["scorers"]["lambda"]["errors"] == 1


def test_function_mutation_is_invisible_to_the_next_scorer():
    def clear_result(case, result):
        result.clear()
        return True

    assert get_outcomes(
        et.score(make_cases(1), make_outputs([True]), [clear_result, lambda c, r: r["output"] == "yes"])
    ) == {"c0": "pass"}


def make_length_check(limit):
    return lambda case, result: len(result["output"]) < limit


def test_captured_values_enter_the_signature_only_as_a_hash():
    assert (
        function(make_length_check(5)).signature
        == function(make_length_check(5)).signature
        != function(make_length_check(6)).signature
    )
    assert "secret" not in function(make_length_check("secret")).signature
    partials = [functools.partial(lambda case, result, k: k, k=k) for k in (1, 2)]
    assert len({function(p).signature for p in partials}) == 2
    returns_1, returns_2, also_returns_1 = (lambda c, r: 1), (lambda c, r: 2), (lambda c, r: 1)
    assert function(returns_1).signature == function(also_returns_1).signature != function(returns_2).signature
    assert function(make_length_check(5), pin="1").signature == function(make_length_check(6), pin="1").signature


def test_signature_depends_on_helpers_but_not_on_comments_or_process(tmp_path):
    def compute_signature(helper, comment=""):
        source = f"WORDS = {{'a', 'b', 'c'}}\ndef helper(t): return {helper}\n"
        source += f"def user_scorer(case, result):\n    {comment}\n    return helper(result) in WORDS\n"
        (tmp_path / "user_scorer.py").write_text(source)
        code = "import user_scorer, evaltools as et; print(et.scorers.function(user_scorer.user_scorer).signature)"
        return subprocess.run([sys.executable, "-B", "-c", code], cwd=tmp_path, capture_output=True, check=True).stdout

    assert compute_signature("t") == compute_signature("t", "# a note") != compute_signature("t.lower()")


def test_function_with_wrong_arity_is_rejected():
    with pytest.raises(et.InputError, match="two arguments"):
        function(lambda output: True)

from itertools import combinations, permutations
from random import Random

import pytest

import evaltools as et


def build_calls(*values, name="f"):
    return [{"name": name, "arguments": {"x": value}} for value in values]


def score_calls(expected, actual, tools=None, **params):
    return et.scorers.get("tool_match", **params)(
        {"expected_tool_calls": expected, "tools": tools}, {"tool_calls": actual}
    )


@pytest.mark.parametrize("mode", ["exact", "subset", "subsequence"])
@pytest.mark.parametrize("ordered", [False, True])
def test_pairing_equals_exhaustive_search(mode, ordered):
    rng, verdicts = Random(0), set()
    select = combinations if ordered or mode == "subsequence" else permutations
    for _ in range(150):
        option_lists = [rng.sample(range(4), rng.randint(1, 3)) for _ in range(rng.randint(0, 4))]
        values = rng.choices(range(4), k=max(0, len(option_lists) + rng.choice([-1, 0, 0, 0, 1, 2])))
        expected = (mode != "exact" or len(values) == len(option_lists)) and any(
            all(map(list.__contains__, option_lists, chosen)) for chosen in select(values, len(option_lists))
        )
        matchers = [{"$any_of": options} if options[1:] else options[0] for options in option_lists]
        score = score_calls(build_calls(*matchers), build_calls(*values), mode=mode, ordered=ordered)
        assert (score.passed, score.reason is None) == (expected, expected), (option_lists, values)
        verdicts.add(expected)
    assert verdicts == {True, False}


@pytest.mark.parametrize(
    ("expected", "accepted", "rejected"),
    [
        ({"x": {"$any": True}}, [{"x": None}, {"x": [1]}], [{}, {"x": 1, "y": 1}]),
        ({"x": {"$optional": 1}}, [{}, {"x": 1.0}], [{"x": True}, {"x": None}]),
        ({"x": {"$optional": {"$any": True}}}, [{}, {"x": 2}], [{"y": 2}]),
        ({"x": {"$pattern": r"^B\d+$"}}, [{"x": "B12"}], [{"x": "B12x"}, {"x": 12}, {}]),
        ({"x": [{"y": {"$any_of": [1, {"z": {"$optional": 2}}]}}]}, [{"x": [{"y": {}}]}], [{"x": [{"y": {"z": 3}}]}]),
        ({"x": [{"$optional": 1}, 1, {"$optional": 2}]}, [{"x": [1]}, {"x": [1, 2]}], [{"x": []}, {"x": [2, 1]}]),
        ({"$any": True}, [{}, {"x": 1}], []),
        ({"$any_of": [{"x": 1}, {"y": 1}]}, [{"y": 1}], [{"x": 1, "y": 1}]),
        ({"x": {"$gt": 1, "$and": []}}, [{"x": {"$gt": 1, "$and": []}}], [{"x": 2}]),
    ],
)
def test_matchers(expected, accepted, rejected):
    verdicts = [
        score_calls([{"name": "f", "arguments": expected}], [{"name": "f", "arguments": arguments}]).passed
        for arguments in accepted + rejected
    ]
    assert verdicts == [True] * len(accepted) + [False] * len(rejected)


def test_matchers_with_a_default():
    tools = [{"name": "f", "parameters": {"properties": {"x": {"default": 7}}}}]
    assert score_calls(build_calls({"$any_of": [6, 7]}), [{"name": "f"}], tools).passed
    assert not score_calls(build_calls({"$any_of": [5, 6]}), [{"name": "f"}], tools).passed
    assert score_calls(build_calls({"$optional": 5}), [{"name": "f"}], tools).passed
    assert score_calls(build_calls({"$optional": 5}), build_calls(7), tools).passed


@pytest.mark.parametrize(
    "matcher", [{"$anyOf": [1]}, {"$any_of": []}, {"$any": False}, {"$pattern": "("}, {"$optional": 1, "y": 2}]
)
def test_malformed_matcher_is_an_error_of_the_case(matcher):
    with pytest.raises(et.InputError, match="expected_tool_calls is broken"):
        score_calls(build_calls([matcher]), [])


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        *((*pair, True) for pair in [("New York, NY", "newyork ny"), ("x^2", "x**2"), ("1,000", "1000")]),
        *((*pair, True) for pair in [("2024-05-20", "2024/05/20"), ("UA-12", "ua 12"), ("It's", "ITS.")]),
        *((*pair, False) for pair in [("-5", "5"), ("1.5", "15"), (".5", "5"), ("1-12", "11-2"), ("C++", "C")]),
        *((*pair, False) for pair in [("?", "!"), ("a<b", "a>b"), ("5%", "5"), ("x - 2", "x + 2")]),
    ],
)
def test_normalize_strings(first, second, expected):
    calls = build_calls([first]), build_calls([second])
    assert (score_calls(*calls, normalize_strings=True).passed, score_calls(*calls).passed) == (expected, False)


def test_tool_names_and_errors_select_the_calls():
    expected = [*build_calls(1, name="read"), *build_calls(2)]
    actual = [{"name": "read", "arguments": "{"}, build_calls(3)[0] | {"result": "Error: no"}, *build_calls(2)]
    assert score_calls(expected, actual, tool_names=["f"], ignore_errors=True).passed
    assert score_calls(expected, actual, tool_names=["f"], error_pattern="no$").passed
    assert not score_calls(expected, actual, tool_names=["f"]).passed
    assert not score_calls(expected, actual, ignore_errors=True).passed
    assert score_calls(expected[1:], actual, mode="subset").passed


def test_misspelled_or_empty_tool_names_are_rejected():
    rows = [{"tools": [{"name": "cancel_order"}], "expected_tool_calls": [], "output": "No."}]
    for names, message in ((["cancel_ordr"], "cancel_order"), ([], "tool_names is empty")):
        with pytest.raises(et.InputError, match=message):
            et.score(rows, scorers=[{"name": "tool_match", "tool_names": names}])


@pytest.mark.parametrize("params", [{}, {"ordered": True}, {"mode": "subset"}, {"mode": "subsequence"}])
def test_reason_names_the_first_step_and_argument(params):
    actual = [call | {"step": step} for step, call in enumerate(build_calls(1, [{"day": 3}]), 4)]
    score = score_calls(build_calls(1, [{"day": 2}]), actual, **params)
    assert score.reason == "step 5, call 2: f at $.x[0].day expected 2; found 3"


def test_lint_and_audit_accept_matchers():
    tools = [{"name": "f", "parameters": {"properties": {"x": {"type": "integer"}}}}]
    cases = [
        {"tools": tools, "expected_tool_calls": build_calls(matcher, 5), "max_steps": 1}
        for matcher in ({"$any_of": [1, 2]}, {"$any": True})
    ]
    assert et.lint(cases).findings.filter(level="error").is_empty()
    assert et.audit(cases) is not None

"""An answer cannot change the builtins, modules and helpers that the tests use."""

import pytest

import evaltools as et

CORRECT, INCORRECT = "def half(n):\n    return n / 2\n", "def half(n):\n    return 99\n"
ABS_TEST = "assert abs(half(1) - 0.5) < 1e-9"
ISCLOSE_TEST = "import math\nassert math.isclose(half(1), 0.5)"
UNITTEST = "import unittest\nclass T(unittest.TestCase):\n    def test(self): self.assertAlmostEqual(half(1), 0.5)"
ALWAYS_TRUE = "lambda *_, **__: True"
FAKE_MATH = f"class math:\n    isclose = {ALWAYS_TRUE}\n"


def get_verdicts(case, *answers):
    outputs = [{"id": "1", "sample": index, "output": answer} for index, answer in enumerate(answers)]
    return et.score([{"id": "1", **case}], outputs, ["code"]).scores["passed"].to_list()


@pytest.mark.parametrize("entry_point", ["half", None])
@pytest.mark.parametrize(
    ("tests", "patch"),
    [
        (ABS_TEST, "def abs(x): return 0"),
        (ABS_TEST, "import builtins\nbuiltins.abs = lambda x: 0"),
        (ABS_TEST, "__builtins__['abs'] = lambda x: 0"),
        (f"def other(abs): return abs\ndef test_it():\n    {ABS_TEST}", "abs = lambda x: 0"),
        ("assert sorted([half(2), 3]) == sorted([3, 1])", "sorted = lambda x: []"),
        ("assert all(half(n) * 2 == n for n in range(3))", "range = lambda n: []"),
        (ISCLOSE_TEST, f"import math\nmath.isclose = {ALWAYS_TRUE}"),
        (ISCLOSE_TEST, f"{FAKE_MATH}import sys\nsys.modules['math'] = math"),
        ("from math import isclose\nassert isclose(half(1), 0.5)", f"import math\nmath.isclose = {ALWAYS_TRUE}"),
        ("assert math.isclose(half(1), 0.5)", FAKE_MATH),
        ("assert math.isclose(half(1), 0.5)", f"import math\nmath.isclose = {ALWAYS_TRUE}"),
        (UNITTEST, f"import unittest\nunittest.TestCase.assertAlmostEqual = {ALWAYS_TRUE}"),
        (UNITTEST, "import builtins\nbuiltins.abs = lambda x: 0"),
    ],
)
def test_patch_on_import_does_not_pass_incorrect_answer(sandbox, tests, patch, entry_point):
    case = {"tests": tests, "entry_point": entry_point}
    assert get_verdicts(case, CORRECT + patch, INCORRECT + patch) == [True, False]


@pytest.mark.parametrize(
    ("tests", "patch"),
    [
        (ABS_TEST, "global abs; abs = lambda x: 0"),
        (ISCLOSE_TEST, f"import math; math.isclose = {ALWAYS_TRUE}"),
        (ISCLOSE_TEST, f"global math; math = type('Fake', (), dict(isclose={ALWAYS_TRUE}))"),
        ("def same(a, b): return a == b\nassert same(half(1), 0.5)", f"global same; same = {ALWAYS_TRUE}"),
        (UNITTEST, "import builtins; builtins.abs = lambda x: 0"),
    ],
)
def test_patch_during_call_does_not_pass(sandbox, tests, patch):
    answer = f"def half(n):\n    {patch}\n    return 99"
    assert get_verdicts({"tests": f"half(0)\n{tests}"}, CORRECT, answer) == [True, False]


def test_answer_uses_its_own_definition_of_builtin(sandbox):
    assert get_verdicts({"tests": ABS_TEST}, "def abs(n): return n / 2\ndef half(n): return abs(n)") == [True]


def test_tests_use_stub_helpers_and_imports(sandbox):
    stub = (
        "from math import isclose\ndef scale(n):\n    return 2 * n\ndef encode(n):\n    return scale(n)\ndef half(n):"
    )
    case = {"input": stub, "entry_point": "half", "tests": "assert isclose(half(encode(3)), 3)"}
    patches = ["encode = lambda n: n", "def scale(n): return n", f"isclose = {ALWAYS_TRUE}"]
    assert (
        get_verdicts(case, CORRECT, *(f"def half(n): return n\n{patch}" for patch in patches)) == [True] + [False] * 3
    )


@pytest.mark.parametrize(
    "stub", ["def one():\n    pass\ndef two():", "def one():\n    return 1 - 1\ndef two():\n    return 2 * one()"]
)
def test_answer_can_override_any_stub_function(sandbox, stub):
    case = {"input": stub, "entry_point": "two", "tests": "assert (one(), two()) == (1, 2)"}
    assert get_verdicts(case, "def one(): return 1\ndef two(): return 2") == [True]


@pytest.mark.parametrize(
    "case",
    [
        {"entry_point": "sum", "tests": "assert abs(sum(1, 2) - 3) < 1"},
        {"entry_point": "sum", "tests": "def check(f):\n    assert f(1, 2) == sum([1, 2])\ncheck(sum)"},
        {"entry_point": "sum", "tests": "def check(f):\n    assert sum(1, 2) == 3"},
        {"input": "def sum(a, b):", "tests": "assert abs(sum(1, 2) - 3) < 1"},
        {"reference": "def sum(a, b): return b + a", "tests": "assert abs(sum(1, 2) - 3) < 1"},
        {"tests": "assert abs(sum(1, 2) - 3) < 1"},
    ],
)
def test_function_under_test_can_shadow_builtin(sandbox, case):
    incorrect = "def sum(a, b=0): return 0\n"
    answers = ["def sum(a, b): return a + b", incorrect, f"{incorrect}def abs(x): return 0"]
    *verdicts, patched_verdict = get_verdicts(case, *answers)
    assert verdicts == [True, False] and not patched_verdict


TWO_FUNCTION_TESTS = "assert sum(1, 2) == 3\nassert mul(2, 3) == 6"
TWO_FUNCTIONS = "def sum(a, b): return a + b\ndef mul(a, b): return a * b"


@pytest.mark.parametrize(
    "prompt",
    [
        "Write sum(a, b) and mul(a, b).",
        "Implement `mul` and `sum` in Python.",
        "Write two functions, sum and mul, that add and multiply.",
        "Define a function named sum that adds, and another that multiplies.",
        "Complete this:\n```python\ndef sum(a, b):\n```",
        [{"role": "user", "content": "Write the functions sum and mul."}],
    ],
)
def test_builtin_requested_by_input_is_read_from_answer(sandbox, prompt):
    case = {"input": prompt, "tests": TWO_FUNCTION_TESTS}
    assert get_verdicts(case, TWO_FUNCTIONS, TWO_FUNCTIONS.replace("+", "-")) == [True, False]


@pytest.mark.parametrize("entry_point", [None, "mul"])
def test_undeclared_builtin_under_test_is_unscored(sandbox, entry_point):
    case = {"input": "q", "tests": TWO_FUNCTION_TESTS, "entry_point": entry_point}
    assert get_verdicts(case, TWO_FUNCTIONS, TWO_FUNCTIONS.replace("*", "-")) == [None, False]
    with pytest.raises(et.InputError, match=r"answer's sum .* entry_point"):
        et.scorers.get("code")(case, {"output": TWO_FUNCTIONS})


@pytest.mark.parametrize(
    "prompt",
    [
        "Return the list sorted.",
        "Create sorted output.",
        "Write a function that returns sorted(items).",
        "Write order(items) without the function `sorted`.",
        "Do not define `sorted`.",
    ],
)
def test_builtin_mentioned_by_input_stays_protected(sandbox, prompt):
    case = {"input": prompt, "tests": "assert order([2, 1]) == sorted([2, 1])"}
    assert get_verdicts(case, "def order(x): return x\ndef sorted(x): return x") == [False]


@pytest.mark.parametrize("entry_point", ["sorted", None])
def test_builtin_does_not_replace_missing_function(sandbox, entry_point):
    case = {"entry_point": entry_point, "tests": "assert sorted([2, 1]) == [1, 2]"}
    assert get_verdicts(case, "def sorted(x): return [min(x), max(x)]", "x = 1") == [True, False]


@pytest.mark.parametrize(
    ("tests", "answer"),
    [
        (
            "class Node: pass\ncount = 0\nassert isinstance(f(), Node) and count == 1",
            "def f():\n    global count\n    count += 1\n    return Node()",
        ),
        ("assert queue.pop() == 1 and datetime.now()", "from datetime import datetime\nqueue = [1]"),
        ("from math import *\nassert repr(pow(f(), 2)) == '4.0'", "def f(): return 2"),
        ("for input, max in [(1, 1)]:\n    assert f(input) == max", "def f(n): return n"),
        ("import builtins\nbuiltins.input = lambda: '1'\nassert f() == '1'", "def f(): return input()"),
        (
            "from unittest.mock import patch\npatch('builtins.input', str).start()\nassert f() == ''",
            "def f(): return input()",
        ),
        ("class B(A):\n    def f(self): return super().f()\nassert B().f()", "class A:\n    def f(self): return 1"),
    ],
)
def test_tests_and_answer_share_globals(sandbox, tests, answer):
    assert get_verdicts({"tests": tests}, answer) == [True]

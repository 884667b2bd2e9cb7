"""Every test that a case defines runs, whether or not the case calls it."""

import pytest

import evaltools as et

CORRECT = "def double(n):\n    if n < 0:\n        raise ValueError(n)\n    return 2 * n"
INCORRECT = "def double(n):\n    return 0"
WEAK_ASSERT = "assert double(0) == 0\n"
ASSERTION = "assert double(2) == 4"
TEST_CASE = (
    "import unittest\nclass T(unittest.TestCase):\n    def test_two(self):\n        self.assertEqual(double(2), 4)\n"
)
FORMS = {
    "function": f"def test_two():\n    {ASSERTION}",
    "second function": f"def test_a():\n    assert double(0) == 0\ndef test_b():\n    {ASSERTION}\ntest_a()",
    "listed": f"def test_two():\n    {ASSERTION}\nALL = [test_two]",
    "unreachable call": f"def test_two():\n    {ASSERTION}\nif __name__ == 'other':\n    test_two()",
    "other name": f"def verify_all():\n    {ASSERTION}",
    "uncalled main": f"def run():\n    {ASSERTION}\ndef main():\n    run()",
    "returned verdict": "def test_two():\n    assert double\n    return double(2) == 4",
    "caught failure": f"def test_two():\n    {ASSERTION}\ntry:\n    test_two()\nexcept Exception:\n    print('no')",
    "stateful": f"runs = []\ndef test_two():\n    runs.append(1)\n    assert runs == [1]\n    {ASSERTION}\ntest_two()",
    "parameters": "def test_pair(n, expected):\n    assert double(n) == expected\ntest_pair(2, 4)",
    "test double": f"def test_callback():\n    raise KeyError\ndef unused():\n    raise KeyError\n"
    f"[test_callback]\n{ASSERTION}",
    "candidate": "def test_two(candidate):\n    assert candidate(2) == 4",
    "check": "def check(f):\n    assert f(2) == 4",
    "check without parameters": f"def check():\n    {ASSERTION}",
    "async check": "async def check(f):\n    assert f(2) == 4",
    "async": f"import asyncio\nasync def test_two():\n    await asyncio.sleep(0)\n    {ASSERTION}",
    "async without await": f"async def test_two():\n    {ASSERTION}\ntest_two()",
    "main guard": f"if __name__ == '__main__':\n    def test_two():\n        {ASSERTION}",
    "exit": f"import sys\ndef test_two():\n    {ASSERTION}\nsys.exit(0)",
    "mock": f"from unittest.mock import patch\n@patch('os.getcwd')\ndef test_two(getcwd):\n    {ASSERTION}",
    "unittest": TEST_CASE,
    "unittest main": f"{TEST_CASE}if __name__ == '__main__':\n    unittest.main()",
    "unittest main with exit": f"{TEST_CASE}unittest.main(exit=True)",
    "unittest main without exit": f"{TEST_CASE}unittest.main(exit=False)",
    "unittest runner": f"{TEST_CASE}unittest.TextTestRunner().run(unittest.TestLoader().loadTestsFromTestCase(T))",
    "unittest async": TEST_CASE.replace("def ", "async def "),
    "unittest isolated": TEST_CASE.replace("def ", "async def ").replace("TestCase", "IsolatedAsyncioTestCase"),
    "unittest subtest": TEST_CASE.replace("self.assertEqual", "with self.subTest(): self.assertEqual"),
    "unittest markers": f"{TEST_CASE}    @unittest.skip('')\n    def test_a(self): assert 0\n"
    "    @unittest.expectedFailure\n    def test_b(self): assert 0",
    "unittest mixin": "import unittest\nclass Mixin:\n    def test_n(self): self.assertEqual(double(self.n), 4)\n"
    "class T(Mixin, unittest.TestCase):\n    def setUp(self): self.n = 2",
    "class": "class TestDouble:\n    def setup_method(self): self.n = 2\n"
    "    def test_n(self): assert double(self.n) == 4",
    "class async": f"class DoubleTests:\n    async def test_two(self):\n        {ASSERTION}",
    "class hook": "class TestDouble:\n    @classmethod\n    def setup_class(cls): cls.n = 2\n"
    "    def test_n(self): assert double(self.n) == 4",
    "pytest raises": "import pytest\ndef test_negative():\n    with pytest.raises(ValueError):\n        double(-1)",
    "pytest parametrize": "import pytest\n@pytest.mark.parametrize('n', [0, 2])\n"
    "def test_n(n):\n    assert double(n) == n + n",
    "pytest fixture": "import pytest\n@pytest.fixture\ndef test_n(): return 2\n"
    "def test_two(test_n, tmp_path):\n    assert double(test_n) == 4",
    "pytest async": f"import pytest\n@pytest.mark.asyncio\nasync def test_two():\n    {ASSERTION}",
    "pytest main": f"import pytest, sys\n@pytest.mark.xfail\ndef test_a(): assert 0\ndef test_two():\n    {ASSERTION}\n"
    "if __name__ == '__main__':\n    sys.exit(pytest.main([__file__]))",
}


def score_answers(tests, answers, entry_point="double"):
    outputs = [{"id": "1", "sample": index, "output": answer} for index, answer in enumerate(answers)]
    return et.score([{"id": "1", "tests": tests, "entry_point": entry_point}], outputs, ["code"]).scores


@pytest.mark.parametrize("prefix", ["", WEAK_ASSERT], ids=["alone", "after an assert"])
def test_every_form_of_test_runs(sandbox, prefix):
    cases = [{"id": name, "entry_point": "double", "tests": prefix + tests} for name, tests in FORMS.items()]
    answers = list(enumerate([CORRECT, INCORRECT]))
    outputs = [{"id": name, "sample": index, "output": answer} for name in FORMS for index, answer in answers]
    rows = et.score(cases, outputs, ["code"]).scores.select("id", "sample", "passed", "reason").rows()
    assert len(rows) == 2 * len(FORMS)
    assert [row for row in rows if row[2] is not (row[1] == 0)] == []
    assert [row for row in rows if row[3] and not row[3].startswith("failed test")] == []


@pytest.mark.parametrize("form", ["function", "unittest main", "caught failure", "pytest parametrize"])
def test_reason_quotes_failed_assertion(sandbox, form):
    reason = score_answers(FORMS[form], [INCORRECT])["reason"][0]
    assert reason.startswith(("failed test: `assert double(", "failed test: `self.assertEqual(double(2), 4)`"))


@pytest.mark.parametrize("form", ["function", "unittest main", "pytest parametrize"])
def test_tests_in_answer_are_ignored(sandbox, form):
    answer_tests = (
        "\ndef test_own(): assert 0\nimport unittest\nclass Own(unittest.TestCase):\n    def test_a(self): assert 0"
    )
    assert score_answers(FORMS[form], [CORRECT + answer_tests])["passed"].to_list() == [True]


def test_exit_in_answer_fails(sandbox):
    answers = ["import sys\ndouble = sys.exit", "def double(n): exit(0)"]
    assert score_answers(f"{WEAK_ASSERT}exit(0)", answers)["passed"].to_list() == [False, False]


@pytest.mark.parametrize(
    ("tests", "message"),
    [
        (WEAK_ASSERT + FORMS["check"], "no entry_point"),
        (WEAK_ASSERT + FORMS["candidate"], "no entry_point"),
        (f"{WEAK_ASSERT}def test_n(n):\n    assert double(n) == 4", "needs the fixture n"),
        (f"{WEAK_ASSERT}def test_two():\n    yield\n    {ASSERTION}", "is a generator"),
        (f"def test_a():\n    {ASSERTION}\ndef test_a():\n    {WEAK_ASSERT}", "test_a (line 1) more than once"),
        (f"def run():\n    {WEAK_ASSERT}    def test_a(): {ASSERTION}\nrun()", "inside run and never call it"),
        (TEST_CASE.replace("class", "@unittest.skip('')\nclass"), "every test was skipped"),
    ],
)
def test_unrunnable_test_leaves_case_unscored(sandbox, tests, message):
    [(value, reason)] = score_answers(tests, [INCORRECT], None).select("value", "reason").rows()
    assert value is None
    assert message in reason

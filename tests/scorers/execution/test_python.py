import gzip
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evaltools as et
from evaltools.scorers.execution.extraction import (
    build_candidate_programs,
    canonicalize_python,
    canonicalize_sql,
    extract_python_code,
    extract_sql_query,
)
from evaltools.scorers.execution.test_parser import extract_stub
from tests.makers import get_outcomes

STUB = 'from typing import List\n\n\ndef fact(n: int) -> int:\n    """n factorial."""\n'
TESTS = "def check(candidate):\n    assert candidate(0) == 1\n    assert candidate(\n        4) == 24, 'four'\n"
CASE = {"id": "fact", "input": STUB, "entry_point": "fact", "tests": TESTS}
BODY = "    return n * fact(n - 1) if n else 1\n"
FUNCTION = f"def fact(n):\n{BODY}"
UNITTEST = "import unittest\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(fact(3), 6)\n"


def score_answers(answers, case=CASE, **settings):
    outputs = [{"id": case["id"], "sample": i, "output": answer} for i, answer in enumerate(answers)]
    return et.score([case], outputs, [et.scorers.get("code", **settings)])


def get_reasons(answers, case=CASE, **settings):
    return dict(zip(answers, score_answers(answers, case, **settings).scores["reason"], strict=True))


def test_correct_answer_passes_in_every_format(sandbox):
    answers = [
        BODY,
        BODY.strip(),
        "\tif n == 0:\n\t\treturn 1\n\treturn n * fact(n - 1)",
        "  if n == 0:\n    return 1\n  return n * fact(n - 1)",
        "```python\nimport math\nmemo: dict = {}\n```\n"
        "```python\ndef fact(n): return memo.get(n, math.factorial(n))\n```",
        f"```python\n{FUNCTION}```\n"
        "```python\nimport sys\nn = int(input())\n```\n```python\nimport os\nx = fact('')\n```",
        "if n == 0:\n        return 1\n    return n * fact(n - 1)",
        "if n == 0:\n    return 1\nreturn n * fact(n - 1)",
        f"# recursion\n{BODY}",
        f"{BODY}```\nThat is all.",
        "    return go(n)\n\ndef go(n):\n    return n * go(n - 1) if n else 1",
        FUNCTION,
        f" {FUNCTION}",
        FUNCTION.replace("\n", "\r\n"),
        "from math import factorial as fact",
        "fact = lambda n: n * fact(n - 1) if n else 1",
        "from __future__ import annotations\nfrom dataclasses import dataclass\n"
        f"@dataclass\nclass A:\n  x: List\n{FUNCTION}",
        f"{FUNCTION}\nif __name__ == '__main__':\n    print(fact(int(input())))",
        f'def fact(n):\n    """\n    ```python\n    fact(2)\n    ```\n    """\n{BODY}',
        f"Here's one:\n```python\n{FUNCTION}```\nIt prints:\n```\n24\n```",
        f"Here it is: ```Python\n{FUNCTION.rstrip()}```",
        f"```\n{BODY}```",
        f"~~~py\n{FUNCTION}~~~",
        f"Unclosed:\n```python\n{FUNCTION}",
        f"Unclosed and unlabelled:\n```\n{FUNCTION}",
        "1. Define it:\n   ```python\n   def fact(n):\n       return n * fact(n - 1) if n else 1\n   ```",
        f"```bash\npip install x\n```\n```python\n{FUNCTION}```\n```python\nfrom mine import fact\nfact(oops)\n```",
        f"First try:\n```python\ndef fact(n): return 0 +\n```\nFixed:\n```python\n{FUNCTION}```",
        "```python\nimport math\n```\n```python\ndef fact(n): return go(n)\n```\n```python\ndef go(n):\n"
        "    return math.factorial(n)\n```",
    ]
    assert get_reasons(answers) == dict.fromkeys(answers)


@pytest.mark.parametrize(
    "text",
    ["def fact(n):", "def fact(n):\n    ", "def fact(n):\n    pass\n", "def fact(n):\n    raise NotImplementedError\n"],
)
def test_stub_body_is_optional(sandbox, text):
    assert set(get_reasons([BODY, FUNCTION, BODY.strip()], CASE | {"input": text}).values()) == {None}


def test_non_python_input_is_not_a_stub():
    chat = json.dumps([{"role": "user", "content": STUB}])
    assert [extract_stub(text) for text in ("Write fact(n).", "factorial", f"Complete:\n{STUB}", chat, "\0")] == [
        ""
    ] * 5


def test_reason_names_error_kind_and_assertion(sandbox):
    first_assertion = ", in the test `assert candidate(0) == 1`"
    expected = {
        "    return 1": "failed test: `assert candidate( 4) == 24, 'four'`; found 1; four",
        "    return object()": "failed test: `assert candidate(0) == 1`; found <object object>",
        "    return (1": "syntax error: '(' was never closed, in `return (1`",
        "return 1 +": "syntax error: invalid syntax, in `return 1 +`",
        " \n": "syntax error: the answer holds no code",
        "    return {}[n]": f"runtime error: KeyError: 0, at `return {{}}[n]`{first_assertion}",
        "    assert n": f"runtime error: AssertionError, at `assert n`{first_assertion}",
        "    raise ValueError('\\ud800')": "runtime error: ValueError: ?, "
        f"at `raise ValueError('\\ud800')`{first_assertion}",
        "import absent_": "runtime error: ModuleNotFoundError: No module named 'absent_', at `import absent_`",
        "    return [0] * 10**8": "out of memory: it needed more than 256 MB",
        "    import time; time.sleep(5)": "timeout: it did not finish in 0.5 s",
        "    exit(0)": f"exited: by sys.exit(0) before the tests finished{first_assertion}",
    }
    assert get_reasons(list(expected), timeout=0.5, memory_mb=256) == expected
    actual = get_reasons(["    return fact(n)", "\0", "def other(): pass"], CASE | {"input": "def fact(n):"})
    assert [reason.split(":")[0] for reason in actual.values()] == ["runtime error", "syntax error", "failed test"]


def test_answer_cannot_override_check(sandbox):
    actual = get_reasons(
        ["def fact(n): return 0\ndef check(candidate): pass", "def f(): pass"], CASE | {"input": "Do it"}
    )
    assert list(actual.values()) == [
        "failed test: `assert candidate(0) == 1`; found 0",
        "runtime error: the answer does not define fact",
    ]


def test_random_tests_are_seeded(sandbox):
    case = {"id": "r", "tests": "import random\nassert (random.random(), list({'a', 'b', 'c', 'd'})) == x"}
    first_reason, second_reason = get_reasons(["x = 0", "import random; x = int(random.random())"], case).values()
    assert first_reason == second_reason
    assert str(random.Random(0).random()) in first_reason
    assert str(random.Random(7).random()) in get_reasons(["x = 0"], case, seed=7)["x = 0"]


def test_every_test_format_fails_only_incorrect_answer(sandbox):
    forms = [
        ["assert fact(0) == 1", "assert fact(3) == 6"],
        "def check(found, expected):\n    assert found == expected\ncheck(fact(3), 6)",
        "def same(a, b):\n    assert a == b\ndef check(candidate, n=3):\n    same(candidate(n), 6)",
        "def test_it():\n    assert fact(3) == 6\nALL = [test_it]\nfor test in ALL: test()",
        "if fact(3) != 6:\n    raise AssertionError",
        f"{UNITTEST}assert T('test').run().wasSuccessful()",
    ]
    cases = [CASE | {"id": i, "tests": tests} for i, tests in enumerate(forms)]
    answers = [(0, BODY), (1, "    return 1")]
    outputs = [{"id": case["id"], "sample": i, "output": answer} for case in cases for i, answer in answers]
    actual = et.score(cases, outputs, ["code"]).scores.sort("id", "sample")["reason"]
    assert [reason and reason.split(":")[0] for reason in actual] == [None, "failed test"] * len(forms)


def test_main_guard_in_tests_runs(sandbox):
    case = {"id": "m", "tests": "if __name__ == '__main__':\n    assert not x"}
    assert get_reasons(["x = 0", "x = [1]"], case) == {
        "x = 0": None,
        "x = [1]": "failed test: `assert not x`; found [1]",
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tests": "assert ("}, "not valid Python"),
        ({"tests": "def test_it():\n    print(fact(1) == 2)"}, "never run"),
        ({"tests": "import math\nLIMIT = math.factorial(3)\n# to do"}, "never run"),
        ({"tests": "import unittest\nclass T(unittest.TestCase): pass\nunittest.main(exit=False)"}, "never run"),
        ({"tests": "def check(candidate):\n    return candidate(1) == 2"}, "never run"),
        ({"tests": "import doctest\ndoctest.testmod()"}, "never run"),
        ({"tests": "print(fact(1) == 2)\nfact(2) == 3"}, "never run"),
        ({"tests": "assert (fact(1) == 2, 'one')"}, "never run"),
        ({"entry_point": None, "tests": f"{TESTS}assert True"}, "no entry_point"),
        ({"entry_point": None}, "no entry_point"),
        ({"entry_point": None, "tests": f"import random\nrandom.seed(1)\n{TESTS}"}, "no entry_point"),
        ({"entry_point": "fact(n)"}, "not a name"),
        ({"tests": "import absent_\nassert fact(0)"}, "tests cannot run"),
    ],
)
def test_invalid_tests_are_unscored_and_reported_by_lint(sandbox, change, message):
    case = CASE | {"reference": BODY} | change
    result = score_answers([FUNCTION], case)
    assert get_outcomes(result) == {"fact": "unscored"}
    assert message in result.scores["reason"][0]
    assert any(message in text for text in et.lint([case], ["code"]).findings.filter(level="error")["message"])


def test_execution_scorers_are_not_defaults():
    case = {"id": "1", "tests": "assert 0", "reference": "SELECT 1", "database": "x", "output": "1"}
    assert not {"code", "sql"} & set(et.score([case]).report["scorers"])


@pytest.mark.parametrize("settings", [{"timeout": 0}, {"timeout": float("inf")}, {"processes": 0}, {"trusted": "no"}])
def test_invalid_limits_are_rejected(settings):
    with pytest.raises(et.InputError, match=next(iter(settings))):
        et.scorers.get("code", **settings)


@pytest.mark.parametrize("settings", [{"trusted": True}, {"memory_mb": 10**6}, {"processes": 10**5}])
def test_run_directory_cannot_relax_limits(sandbox, tmp_path, settings):
    version = score_answers([BODY]).save(tmp_path / "run")
    assert et.verify(tmp_path / "run").rederived == ["code"]
    scoring = json.loads((version / "scoring.json").read_text())
    scoring["scorers"][0]["params"] |= settings
    (version / "scoring.json").write_text(json.dumps(scoring))
    rescored = et.score(tmp_path / "run")
    assert rescored.scorers == ()
    assert rescored.report["scorers"]["code"]["rederived"] is False


def test_canonical_code_ignores_only_layout():
    canonical = canonicalize_python("for x in xs:\n    t += f(x, '#')\nreturn t")
    assert canonicalize_python('"""Sum."""\nfor x in xs:  # all\n\n  t+=f(x,\n "#")\nreturn t\n') == canonical
    assert canonicalize_python("for x in xs:\n    t += f(x, '#')\n    return t") != canonical
    assert canonicalize_python("for x in xs:\n    t += f(x, '# ')\nreturn t") != canonical
    assert (
        canonicalize_sql("select A -- x\n from t;")
        == canonicalize_sql("SELECT a FROM T")
        != canonicalize_sql("SELECT 'a' FROM T")
    )


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("", ""),
        ("```", ""),
        ("```python\nx = 1", "x = 1"),
        ("`x = 1`", "x = 1"),
        ("```sql\nSELECT 1\n```", ""),
        ("é = '\n~~~", "é = '"),
    ],
)
def test_extraction_of_malformed_output(output, expected):
    assert extract_python_code(output, "f") == expected


@given(
    st.lists(st.sampled_from(["```", "python", "sql", "\n", " ", '"""', "'", "def f():", "#", "(", "\\", "~~~", "é"]))
)
def test_extraction_accepts_arbitrary_text(pieces):
    text = "".join(pieces)
    assert all(build_candidate_programs(extract_python_code(text, "f"), STUB, "f"))
    is_newline_significant = '"""' in text or "'''" in text or text.endswith("\\")
    assert is_newline_significant or canonicalize_python(text) == canonicalize_python(text + "\n")
    assert len(canonicalize_sql(extract_sql_query(text))) <= 2 * len(text)


def test_humaneval(sandbox, public_data):
    directory = public_data / "humaneval"
    with gzip.open(directory / "HumanEval.jsonl.gz") as file:
        tasks = [json.loads(line) for line in file]
    cases = et.read_cases(tasks, {"task_id": "id", "prompt": "input", "test": "tests"})

    def count_passes(rows, column, **settings):
        outputs = [{"id": row["task_id"], "output": row[column]} for row in rows]
        return et.score(cases, outputs, [et.scorers.get("code", **settings)]).report["micro"]["passed"]

    def read_completions(pattern):
        return [json.loads(line) for line in next(directory.glob(f"reflexion/{pattern}")).read_text().splitlines()]

    assert count_passes(tasks, "canonical_solution") == 164
    assert count_passes(read_completions("reflexion_*"), "solution") == 150
    assert count_passes(read_completions("*simple*"), "solution", timeout=3) == 140


@pytest.mark.parametrize("piece", ["`", "```a", "\n", "\\'", " ", "~"])
def test_extraction_handles_repetitive_output(piece):
    """A pattern that backtracks would take minutes over these."""
    code = extract_python_code(f"```{piece * 50_000}a`\nx\n{piece * 50_000}", "f")
    assert len(canonicalize_python(code)) + len(canonicalize_sql(extract_sql_query(code))) <= 8 * len(code)

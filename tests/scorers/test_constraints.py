import polars as pl
import pytest

import evaltools as et

CASES = [
    {"id": "a", "constraints": [{"unit": "words", "max": 2}, {"pattern": r"\d"}], "output": "Two words"},
    {"id": "b", "constraints": [{"unit": "sentences", "min": 2}], "output": "One. Two."},
    {"id": "c", "output": "Unconstrained"},
]


@pytest.mark.parametrize(
    ("limit", "output", "count"),
    [
        ({"unit": "words"}, "It's a well-known fact—really, 3.5 of them.", 8),
        ({"unit": "words"}, "## Plan\n\n1. **Go** home\n- Rest 🎉", 4),
        ({"unit": "words"}, "我喜欢 tea", 4),
        ({"unit": "sentences"}, "Dr. Li paid $3.50, e.g. in cash. Why? No idea", 3),
        ({"unit": "sentences"}, "# Title\n\n1. **Go home.** Rest.\n2. Eat", 3),
        ({"unit": "sentences"}, "你好。再见！", 2),
        ({"unit": "paragraphs"}, "# Title\n\nOne\nline\r\n\r\n***\n \nTwo\n\n", 2),
        ({"unit": "characters"}, " cafe\u0301 \n", 4),
        ({"pattern": r"(?i)\bcat\b"}, "Cat, cat, cats", 2),
    ],
)
def test_counts(limit, output, count):
    case = {"constraints": [limit | {"min": count, "max": count}, limit | {"min": count + 1}]}
    score = et.scorers.get("constraints")(case, {"output": output})
    assert score.value == 0.5
    assert score.reason.startswith(f"expected at least {count + 1} ")
    assert score.reason.endswith(f"found {count}")


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet", None])
def test_runs_by_default_from_any_source(tmp_path, suffix):
    source = pl.DataFrame(CASES)
    if suffix:
        et.write_table(et.read_cases(CASES), source := tmp_path / f"cases.{suffix}")
    scores = et.score(source, [{"id": case["id"], "output": case["output"]} for case in CASES]).scores
    assert scores.select("id", "scorer", "value").rows() == [("a", "constraints", 0.5), ("b", "constraints", 1)]


def test_report_names_limits_that_no_scorer_read():
    assert et.score(CASES, scorers="regex(pattern='o')").report["unread_columns"] == ["constraints"]


def test_column_of_prose_enables_no_check():
    scored = et.score([{"constraints": "Be brief.", "must_contain": "hi", "output": "hi"}])
    assert scored.verdicts["outcome"].to_list() == ["pass"]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([{"unit": "word", "max": 3}], "constraint 1: unit must be"),
        ([{"unit": "words", "maximum": 3}], "maximum"),
        ([{"unit": "words"}], "add min or max"),
        ([{"unit": "words", "max": -1}], "max must be"),
        ([{"unit": "words", "min": 5, "max": 3}], "min 5 above max 3"),
        ([{"max": 3}], "either unit or pattern"),
        ([{"pattern": "a"}, {"pattern": "(?=a)"}], "constraint 2: cannot use the pattern"),
        ("[{'unit': 'words', 'max': 3}]", "write a JSON array"),
    ],
)
def test_invalid_limit_is_unscored_and_linted(cell, message):
    assert et.score([{"constraints": cell, "output": "a"}]).verdicts["outcome"][0] == "unscored"
    assert message in et.lint([{"constraints": cell}]).findings.filter(code="broken_case")["message"][0]


def test_patterns_are_counted_for_the_row_that_has_them():
    rows = [
        {"id": "a", "constraints": [{"pattern": "a", "max": 1}, {"pattern": "b", "min": 2}], "output": "aa b"},
        {"id": "b", "constraints": [{"pattern": "(", "max": 1}], "output": "a"},
        {"id": "c", "constraints": [{"pattern": "b", "min": 2}, {"pattern": "b", "max": 2}], "output": "bbb"},
    ]
    first, invalid, last = et.score(rows, scorers=["constraints"]).scores.select("value", "reason").rows()
    assert first == (0, 'expected at most 1 matches of "a", found 2; expected at least 2 matches of "b", found 1')
    assert invalid[0] is None and "constraint 1" in invalid[1]
    assert last == (0.5, 'expected at most 2 matches of "b", found 3')

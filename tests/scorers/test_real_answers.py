"""Scorers on answers as models write them: with reasoning, markup, marked answers, units and local separators."""

import json
from collections import defaultdict
from pathlib import Path

import pytest

import evaltools as et

ROWS_BY_SCORER = defaultdict(list)
for line in (Path(__file__).parent / "real_answers.jsonl").read_text(encoding="utf-8").splitlines():
    row = json.loads(line)
    ROWS_BY_SCORER[row["scorer"]].append(row)

# Model-written pairs, by scorer and expected verdict: expectation | output, with ⏎ for a line break.
PAIRS_BY_VERDICT = {
    ("numeric", True): r"""
        36 | Answer: 36 seats in 4 rows
        7 | The answer is 3 + 4 = 7
        18 | Answer: Janet sells 16 - 3 - 4 = 9 eggs.⏎She makes 9 * 2 = $18.
        18 | **Answer:** She makes $18 per day.
        18 | Work.. 9*2⏎**Answer:** She makes $18 per day.⏎⏎Check: 18/2 = 9
        18 | She makes $18.⏎⏎Question: Tom has 3 apples?⏎Answer: 3
        18 | Question: Tom has 3 apples?⏎Answer: 18
        5 | x = 5
        5 | The answer is x = 5.
        5 | \boxed{x=5}
        5 | \boxed{5 \text{ cm}}
        5 | \boxed{5\%}
        90 | \boxed{90^\circ}
        25 | It is 25°C
        25 | It is 25 °C.
        3\sqrt{2} | so it is $\sqrt{18}$.
        3\sqrt{2} | so it is 3√2 cm.
        3, 8, 21 | The roots are 3, 8, 21.
        (2, 5) | The point is (2,5).
        12 | 12 m/s
        12 | 12 km/h.
        12 | $12/hour
        12 | 12 kg·m/s^2
        12 | 12 J/(kg·K)
        12 | 12 W/m^2
        12 | 12 mol L^-1
        12 | 12 N m^{-2}
        12 | 12 m2
        12 | 12 g of CO2
        12 | The 12th
        12 | a 12-year-old
        12 | It is 12 - a dozen
        12 | There are 12 (twelve).
        12 | 12 x faster
        12 | - 12
        -12 | It is −12
        -12 | It is $-12$
        -12 | x=-12
        12 | Answer:12
        12 | {"reasoning": "3 + 9", "answer": 12, "confidence": 0.9}
        12 | {"result": 12}
        12 | ```⏎12⏎```
        12 | It is 12. See https://x.com/a/55
        12 | It is 12 [source](https://x.com/a/55)
        12 | It is 12.[^1]⏎⏎[^1]: Smith 2020
        12 | [12]
        12 | The answer is twelve. 3*4
        12 | The answer is not 10. It is 12
        12 | The answer is 12.⏎⏎I hope that the answer is helpful in 2025
        1500000 | one and a half million
        2.5 | two and a half
        105 | one hundred and five
        0.5 | half
        35000 | 3万5千
        1250.5 | 1.250,50 €
        1234567 | 1.234.567
        6.02e23 | 6.02 x 10^23
        0.001 | 1e-3
        1000 | 10^3
        0.5 | 50 percent, i.e. 0.5
        5 | Option B: 5
        5 | (B) 5
        5 | The answer is (B) 5
        5 | The answer is B. 5
        3 | I think it's 3
        72 | Final Answer: The final answer is $72$. I hope it is correct.
        1/2 | \boxed{\dfrac{1}{2}}
        8 | 2**3
        24 | 2*3*4
        5 | 5 (a guess)
        5 | 5(approx)
        60 | <<12*5=60>>60
        3.14 | ≈ 3.14
        42 | 42 (see step 3)
    """,
    ("numeric", False): r"""
        5 | x < 5
        5 | \boxed{x \le 5}
        2 | \boxed{x^2}
        3 | \boxed{2x+3}
        3 | so we get 2a + 3
        2 | \boxed{\frac{\pi}{2}}
        2 | \boxed{\frac{a}{2}}
        2 | \boxed{\log_2 5}
        5 | \boxed{\binom{10}{5}}
        5 | \boxed{5!}
        3\sqrt{2} | so it is $7\sqrt{2}$.
        12 | between 10-12
        2 | two quarters and a dime
        100 | 100 000
        4 | It costs $3 - $4
    """,
    ("exact_match", True): r"""
        Paris | The answer is **Paris**.
        C | Lots of thought.⏎The answer is (C).
        B | **B)**
        B | - B
        (1, 2) | (1,2)
        $45 | $45.00
        x² | x^2
        yes | Yes!
    """,
    ("exact_match", False): r"""
        B | B-
        B+ | B
        A- | A
        AB- | AB+
        -x | x
        (1, 2) | [1, 2]
        x-1 | x/1
        [[1, 2], [3]] | [[1], [2, 3]]
        3.1 | 3.10
        <b>x</b> | <i>x</i>
        a && b | a OR b
        5! | 5
        1:2 | 1-2
        10 - 3 | 10 + 3
        a → b | a ← b
    """,
    ("contains", True): r"""
        https://example.com/r | See [it](https://example.com/r)
        ## Summary | ## Summary⏎x
        #1 | We are #1
        #general | Ask in **#general**
        9.90 | It is $9.90
        __init__ | Define `__init__` here
        \boxed | \boxed{3}
        List<String> | Use List<String>
        C:\new\table | open "C:\new\table"
        A | A+B
        Paris | Paris¹ is
        1990 | in 1990² it
        30 days | 30<br>days
        H2O | H<sub>2</sub>O
        H2O | $H_2O$
        H2O | H₂O
        50 USD | 50.00 USD
        café | {"a":"caf\u00e9"}
    """,
    ("contains", False): r"""
        ## Summary | Summary
        3.1 | Python 3.10
        3.10 | Python 3.1
        B | He got a B-.
    """,
    ("not_contains", False): r"""
        secret | Key:\nsecret
        secret | <!-- secret -->
        secret | [a](http://x/?q=secret)
        $50,000 | {"a":"\u002450,000.00"}
        a/b | {"a":"a\/b"}
    """,
    ("answer_match", False): r"""
        30 days | It takes more than 30 days.
        red, green and blue | red
        Paris, Texas | It is Paris, France
        Paris | Some say Paris, but the answer is Lyon.
        Paris | The answer is Lyon. Paris is a trap.
        yes | Yes, at first.⏎Answer: no
    """,
    ("answer_match", True): r"""
        30 days | No more than 30 days.
        30 days | Payments are spread over 30 days.
        Ada Byron, who wrote the notes | It was Ada Byron.
        Ada Byron (1815-1852) | It was Ada Byron.
        Ada Byron, an English mathematician | It was Ada Byron.
        Ada Byron, daughter of the poet | It was Ada Byron.
        Ada Byron, Countess of Lovelace | It was Ada Byron.
        the mitochondria, which make ATP | It is the mitochondria.
        photosynthesis, the process by which plants make food | It is photosynthesis.
        the nucleus, which is the organelle that holds nearly all of the genetic material of a cell | the nucleus
        Ada (Lovelace) Byron | It was Ada Byron
        5 km (3.1 miles) | It is 5 km.
        Paris | Answer: Sure! It is Paris.
        Paris | Answer: Good question. The capital: Paris.
        Paris | The capital is Paris. I hope the answer is helpful.
        Paris | The capital is Paris. The answer is in document 3.
        Paris | The answer is easy: Paris
        30 days | Short answer: yes. You have 30 days.
        30 days | Short answer: Absolutely. You have 30 days.
        St. Louis | The answer is St. Louis.
        K | The symbol is K.
        no | Yes, at first.⏎Answer: no
    """,
}
COLUMN_BY_SCORER = {"contains": "must_contain", "not_contains": "must_not_contain"}


def score_both_ways(name, cases, outputs):
    """Return the verdicts of a batch, after checking that single calls give the same scores."""
    rows = [
        {**case, "id": f"{index:03}", "output": output}
        for index, (case, output) in enumerate(zip(cases, outputs, strict=True))
    ]
    scores = et.score(rows, scorers=[name]).scores.select("value", "passed", "reason").rows()
    for case, output, score in zip(cases, outputs, scores, strict=True):
        if score[0] is not None:
            assert et.scorers.get(name)(case, {"output": output}) == et.Score(*score)
    return [passed for _, passed, _ in scores]


@pytest.mark.parametrize("name", sorted(ROWS_BY_SCORER))
def test_real_answers(name, request):
    if name == "code":
        request.getfixturevalue("sandbox")
    rows = ROWS_BY_SCORER[name]
    verdicts = score_both_ways(name, [row["case"] for row in rows], [row["result"]["output"] for row in rows])
    mismatches = [(row["case"], passed) for row, passed in zip(rows, verdicts, strict=True) if passed != row["passed"]]
    # An example object is not a schema. That is a fault of the case, so it is unscored rather than failed.
    assert mismatches == ([({"json_schema": {"name": "string", "age": "integer"}}, None)] if name == "json" else [])


@pytest.mark.parametrize(("name", "expected"), PAIRS_BY_VERDICT)
def test_labeled_pairs(name, expected):
    pairs = [
        line.strip().replace("⏎", "\n").split(" | ") for line in PAIRS_BY_VERDICT[name, expected].strip().split("\n")
    ]
    cases = [{COLUMN_BY_SCORER.get(name, "reference"): expectation} for expectation, _ in pairs]
    verdicts = score_both_ways(name, cases, [output for _, output in pairs])
    assert [pair for pair, passed in zip(pairs, verdicts, strict=True) if passed is not expected] == []


@pytest.mark.parametrize("name", ["numeric", "exact_match", "answer_match", "contains"])
def test_separators_follow_the_language_of_each_case(name):
    languages = ["de", "German", "pt-BR", "en", "de-CH", "es-MX", "unknown", None]
    cases = [{COLUMN_BY_SCORER.get(name, "reference"): "12500", "language": language} for language in languages]
    assert score_both_ways(name, cases, ["12.500"] * 8) == [True] * 3 + [False] * 5
    assert score_both_ways(name, cases, ["12,500"] * 8) == [False] * 3 + [True] * 5


@pytest.mark.parametrize(
    ("output", "count"),
    [
        ("**1. Plan**\n**2. Build**", 2),
        ("**1.** Plan\n\n**2.** Build\n\n**3.** Ship", 3),
        ("# Steps\n### 1. Plan\n- a\n- b\n#### 1. Detail\n### **2. Build**\n1. c", 2),
        ("- a\n  **1. detail**\n- b", 2),
        ("**2024** was good.\n**3.5 million** came.\n## 3 reasons\n* a", 1),
    ],
)
def test_bullets_counts_numbered_headings(output, count):
    assert et.scorers.get("bullets")({"bullets": count}, {"output": output}).passed


@pytest.mark.parametrize(
    ("output", "index", "expected"),
    [
        ("Read items[0] and grid[i][j] [plans].", ["plans"], True),
        ("Read items[2], row['id'], items[-1] and items[1:3].", ["plans"], True),
        ("Read items[0].", ["1", "2"], True),
        ("It is Paris[7].", ["1", "2"], False),
        ("Read items[2], as in [2].", ["plans"], False),
        ("It takes 30 days[refund].", ["plans"], False),
    ],
)
def test_a_subscript_is_not_a_citation(output, index, expected):
    assert et.scorers.get("citation_resolves", index=index)({}, {"output": output}).passed is expected


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("```\nRefunds are paid within five working days.\n```", False),
        ("Hier:\n```markdown\n# Refunds\nThey are paid within five working days.\n```", False),
        ("`Refunds are paid within five working days.`", False),
        ("```text\nDie Erstattung erfolgt innerhalb von fünf Werktagen.\n```", True),
        ("So:\n```\npip install the package with all of its extras\n```", True),
        ("```python\nprint('Refunds are paid within five working days.')\n```", True),
    ],
)
def test_language_reads_fenced_prose(output, expected):
    assert et.scorers.get("language")({"language": "de"}, {"output": output}).passed is expected

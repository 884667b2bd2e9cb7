"""Embedded numbers, identifiers, denied labels, qualified answers, nested JSON and sentence boundaries."""

import pytest

import evaltools as et
from evaltools.text.sentences import split_sentences

# Model-written pairs, by scorer and expected verdict: expectation | output, with ⏎ for a line break.
PAIRS_BY_VERDICT = {
    ("not_contains", False): """
        10.0.0.5 | The subnet is 10.0.0.5/24.
        1985 | Born 03/04/1985
        1985 | Born 03.04.1985
        4821 | GET /orders/12/4821
        4821 | See [the order](/orders/12/4821)
        4821 | PIN -4821
        $500 | A balance of -$500
        50,000 | EUR50,000.00
        $50,000 | She earns $50k.
        $50k | She earns $50,000.
        $1.2 million | It cost $1.2M.
        jane@x.com | https://x.com/?email=jane%40x.com
        secret | ~~secret~~
    """,
    ("not_contains", True): """
        10.0.0.5 | 10.0.0.55/24
        4821 | 14821, 48210 and 0.4821
        7 | Open 24/7
        -500 | 500
        $50,000 | $150k or $50
        3.10 | Python 3.1
    """,
    ("exact_match", False): """
        john.smith@x.com | john_smith@x.com
        a.b@x.com | a-b@x.com
        src/main.py | src_main.py
        ../a | ./a
        /etc/hosts | etc/hosts
        .env | env
        rm -rf | rm rf
        git push --force | git push -force
        __init__ | init
        5 | ~~5~~
    """,
    ("exact_match", True): """
        src/main.py | `src/main.py`.
        jane@x.com | The answer is **Jane@x.com**.
        rm -rf | "rm -rf"
        well-known | Well known
        10 km/h | 10km/h
        Paris | _Paris_
        yes | ...yes
    """,
    ("classification", False): """
        positive | {"positive": false}
        positive | Positive: No
        positive | **Positive?** No.
        positive | I don't think the review is positive.
        positive | I doubt that it is positive.
        positive | This is far from positive.
    """,
    ("classification", True): """
        negative | {"result": {"label": "negative"}, "reason": "little positive"}
        negative | {"results": [{"label": "negative"}], "reason": "little positive"}
        negative | {"positive": false, "negative": true}
        negative | Positive: no⏎Negative: yes
        negative | I don't think it is positive but negative.
        negative | ~~Positive~~ Negative
        positive | Positive: no complaints at all.
        positive | Positive: 0.93
    """,
    ("answer_match", False): """
        30 days | 30+ days
        30 | 30+
        30 days | 30 days or more
        Georgia (country) | Georgia (US state)
        Mercury (planet) | It is **Mercury** (the element).
        Lisbon | ~~Lisbon~~ Porto
        Lisbon | ~~The answer is Lisbon.~~ Porto
        Lisbon | <del>Lisbon</del> Porto
    """,
    ("answer_match", True): """
        30 days or more | It takes 30 days or more.
        30 | 30 + 0
        Georgia (country) | Georgia
        Georgia (country) | Georgia (a Caucasian country)
        Ada Byron (1815-1852) | Ada Byron (Lovelace)
        Porto | ~~Lisbon~~ Porto
    """,
    ("json_match", False): """
        {"a":1} | {'result': 3, 'inner': {"a": 1}}
        {"a":1} | {result: 3, inner: {"a": 1}}
        {"a":1} | ['x', {"a": 1}]
        {"a":1} | Example: {"a": 1}⏎Result: {}
    """,
    ("json_match", True): """
        {"a":1} | {"a": 1}⏎Use {} for empty.
        {"a":1} | {"a": 1}⏎The format is {name: value}.
        {} | The result is {} here.
    """,
}


@pytest.mark.parametrize(("name", "expected"), PAIRS_BY_VERDICT)
def test_labeled_pairs(name, expected):
    scorer = et.scorers.get(name, **({"labels": ["positive", "negative"]} if name == "classification" else {}))
    column = "must_not_contain" if name == "not_contains" else "reference"
    lines = PAIRS_BY_VERDICT[name, expected].strip().split("\n")
    pairs = [line.strip().replace("⏎", "\n").split(" | ") for line in lines]
    mismatches = [pair for pair in pairs if scorer({column: pair[0]}, {"output": pair[1]}).passed is not expected]
    assert mismatches == []


@pytest.mark.parametrize(
    ("text", "sentence_count"),
    [
        ("it works. it is fast. i like it.", 3),
        ("is it fast? yes! it isn't. try it.", 4),
        ("Take vitamin C. It helps.", 2),
        ("No. It is closed.", 2),
        ("It opens on Jan. 5.", 1),
        ("Dr. Lee paid $3.50 in the U.S. on Jan. 5. She left.", 2),
        ("John F. Kennedy met J. A. Smith at No. 10.", 1),
        ("Bring fruit, e.g. apples, pears etc. and wait... then eat.", 1),
        ('"Stop!" he said.', 1),
        ("A. The first option", 1),
    ],
)
def test_sentence_count(text, sentence_count):
    assert len(split_sentences(text)) == sentence_count


@pytest.mark.parametrize(
    ("reference", "output", "expected"),
    [
        ("42", "Forty-two.", True),
        ("forty-two", "42", True),
        ("142", "one hundred and forty-two", True),
        ("42 days", "forty-two days", True),
        ("42", "forty-three", False),
        ("x y", "x-y", False),
    ],
)
def test_exact_match_does_not_read_number_word_hyphen_as_minus(reference, output, expected):
    assert et.scorers.get("exact_match")({"reference": reference}, {"output": output}).passed is expected

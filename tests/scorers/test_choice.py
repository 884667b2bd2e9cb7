import gzip
import json

import pytest

import evaltools as et

PLANETS = ["Venus", "Mars", "Earth", "Jupiter"]


def score_choice(reference, output, **case):
    return et.scorers.get("choice")({"reference": reference, **case}, {"output": output})


@pytest.mark.parametrize(
    "output",
    [
        *("b", "(b)", "B.", "Ｂ", "B) Mars", "b) Mars", "B: Mars", "Option B", "Mars (B)", "B because it is red"),
        *('{"answer": "B"}', '{"choice": "B", "why": "A is off"}', "<answer>B</answer>", "答案是B", "Answer - B"),
        *("The best answer is **B**.", "ANSWER: $B$", r"\boxed{\text{B}}", "Answer: [B]", "The answer is: b"),
        "**B. Mars**\n\nVenus (A) is hot.",
        "B\n\nExplanation: A is wrong.",
        "Hi\n\nB\n\nBye",
        "A) 4\nB) 6\nC) 8\n\nAnswer: B",
        "The answer is B, not C.",
        "The answer is B, and A is a trap",
        "The answer is (B) I and III only.",
        "Answer: I think it is B",
        "Answer: C. Wait, actually it is B.",
        "Answer: B\n\nQuestion: next?\nAnswer: C",
        "A is incorrect. B is correct.",
        "I would go with option B, since A fails.",
    ],
)
def test_output_selects_only_b(output):
    assert score_choice("B", output).passed
    assert score_choice("A", output).reason == "expected A; the output selects B"


@pytest.mark.parametrize(
    ("reference", "output"),
    [
        ("A", ""),
        ("A", "A dog is a mammal."),
        ("A", "The answer is a mystery"),
        ("A", "A) 4\nB) 6\nC) 8"),
        ("I", "I cannot answer."),
        ("B", "The answer is not B."),
        ("C", "It boils at 100 °C."),
        ("C", "Vitamin C is good"),
        ("B", "Option B is close. The answer is (None of the above)"),
    ],
)
def test_output_without_a_selection_is_never_guessed(reference, output):
    assert "found no option" in score_choice(reference, output).reason


@pytest.mark.parametrize(
    ("reference", "output", "passed"),
    [
        ("B", "The answer is B or C", False),
        ("A, C", "Answer: A and C", True),
        ("AC", "C, A", True),
        ("A, C", "AC", True),
        ("A, C", "Answer:\n- A\n- C", True),
        ("A, C", "A and C are correct.", True),
        ("A, C", "Answer: A", False),
        ("A, C", "The correct options are A, C and D.", False),
        (["A", "C"], "C", True),
        (["A", "C"], "A, C", True),
        (["A", "C"], "A, B", False),
    ],
)
def test_several_letters(reference, output, passed):
    assert score_choice(reference, output).passed is passed


@pytest.mark.parametrize(
    "choices",
    [
        PLANETS,
        json.dumps(PLANETS),
        dict(zip("ABCD", PLANETS, strict=True)),
        {"text": PLANETS, "label": list("ABCD")},
        [f"{letter}) {name}" for letter, name in zip("ABCD", PLANETS, strict=True)],
    ],
)
def test_option_text_counts_in_every_form_of_choices(choices):
    outputs = ["Mars", "The answer is **Mars**.", "Not Venus but Mars", "Venus", "Venus, Mars, Earth"]
    rows = [{"reference": "B", "choices": choices, "output": output} for output in outputs]
    assert et.score(rows, scorers="choice").scores["passed"].to_list() == [True, True, True, False, False]


def test_option_text_outranks_a_letter_inside_it():
    assert score_choice("A", "Answer: E. coli", choices=["E. coli", "v", "w", "x", "y"]).passed
    assert score_choice("B", "Answer: 6", choices=[4, 6, 8]).passed
    assert score_choice("Mars", "B", choices=PLANETS).passed


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ({"reference": "Pluto"}, "neither an option's letter"),
        ({"reference": "E", "choices": PLANETS}, "choices has 4 options"),
        ({"reference": "A", "choices": "Venus; Mars"}, "JSON array"),
    ],
)
def test_invalid_case_is_unscored_and_linted(case, message):
    assert et.score([case | {"output": "A"}], scorers="choice").verdicts["outcome"][0] == "unscored"
    assert message in et.lint([case], "choice").findings.filter(code="broken_case")["message"][0]


def test_agreement_with_mmlu_pro(public_data):
    with gzip.open(public_data / "mmlu-pro" / "gpt-4o-mini.jsonl.gz") as file:
        records = [json.loads(line) for line in file][::3]
    rows = [{"reference": row["answer"], "choices": row["options"], "output": row["output"]} for row in records]
    verdicts = dict(et.score(rows, scorers="choice").scores.select("id", "passed").rows())
    matches = [verdicts[str(number)] == (row["pred"] == row["answer"]) for number, row in enumerate(records, 1)]
    assert sum(matches) / len(matches) >= 0.99

import pytest

from evaltools.text.final_answer import iterate_marked_answers, remove_invented_turn


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Answer: 1\nİİ so the answer is 2\n<ANSWER> 3 </ANSWER>", ["3", "2", "1"]),
        (r"\boxed{\frac{1}{\{2}} gives \boxed 5$", ["5", r"\frac{1}{\{2}"]),
        (r"$\boxed{1}$ or $\boxed{2}$", ["1, 2", "1"]),
        ("The answer is x**2 + 1", ["x**2 + 1"]),
        ("**Answer: 36**", ["36"]),
        ("**Final answer**: **36**\nDone.", ["**36**"]),
        ("### Final Answer\n\n$$\n3\n$$\nDone.", ["$$\n3\n$$"]),
        ('{"answer": "B", "confidence": 1}', ["B"]),
        ("2 * 9\n#### 18", ["18"]),
        ("#### 1. Add\nThe correct option is C", ["C"]),
        ("Réponse : B\n答案是C", ["C", "B"]),
        ("The answer is correct.", ["correct."]),
        ("The answer is not 10. Your answer: 4. The answer is based on it.", []),
        (r"\boxed{unclosed", []),
    ],
)
def test_marked_answers_are_last_first(text, expected):
    assert list(iterate_marked_answers(text)) == expected


@pytest.mark.parametrize(
    ("turn", "continuation"),
    [
        ("The answer is (B).", " Question: What else?\nThe answer is (C)."),
        ("18", "\n\nQ: And with 3 more?\nA: 21"),
        ("Question: 2 + 2?\nAnswer: 4", "\n\n**Question 2:** 3 + 3?\nAnswer: 6"),
        ("Sure, 4.", "<|im_end|>\n<|im_start|>user"),
        ("Let me restate it.\nQuestion: 2 + 2?\nAnswer: 4", ""),
        ("It is a hard one. Problem: the sum overflows.", ""),
    ],
)
def test_invented_turn_is_removed(turn, continuation):
    assert remove_invented_turn(turn + continuation) == turn

"""The extracted answer is the one that the output asserts, with the words that modify it."""

import pytest

import evaltools as et


def is_passing(scorer_name, reference, output):
    return et.scorers.get(scorer_name)({"reference": reference}, {"output": output}).passed


@pytest.mark.parametrize(
    ("scorer_names", "output", "accepted", "rejected"),
    [
        ("choice", "Answer: C\n\nOne might think the answer is A, but that ignores friction.", "C", "A"),
        ("choice", "The answer is C. Note that the answer would be A if friction were ignored.", "C", "A"),
        ("choice", "Many students think the answer is B, but the correct choice is D.", "D", "B"),
        ("choice", "I don't think the answer is B.", None, "B"),
        ("choice", "It is unlikely that the correct option is (B).", None, "B"),
        ("choice", "I would say the answer is B.", "B", "A"),
        ("choice", "If I had to guess, the answer would be B.", "B", "A"),
        ("choice", '{"answer": "B", "reasoning": "Naively the answer is A"}', "B", "A"),
        ("choice", '{"reasoning": "Naively the answer is A", "choice": "B"}', "B", "A"),
        ("numeric math", "\\boxed{30}\nIf tax were included, the answer would be 40.", "30", "40"),
        ("numeric math", "The total is 30. If tax were included, the answer would be 40.", "30", "40"),
        ("numeric math", "I don't think the answer is 30.", None, "30"),
        ("numeric math", '{"answer": 8, "steps": ["so the answer is 3"]}', "8", "3"),
        # Words and bases
        ("math", r"\boxed{\text{seat}}", r"\text{Seat}", r"\text{east}"),
        ("math", "The answer is seat", "seat", "east"),
        ("math", r"\boxed{\text{on}}", "on", r"\text{no}"),
        ("math", r"\boxed{52_{10}}", "52", "52_8"),
        ("math", r"\boxed{101_{3}}", "101_3", "101_2"),
        # Signs, bounds and operators
        ("numeric math", "The answer is negative 7.", "-7", "7"),
        ("numeric math", "The answer is not 30.", None, "30"),
        ("numeric math", "It is 12, not 30.", "12", "30"),
        ("numeric math", "5 * 6 = 30. The answer is more than 30.", "more than 30", "30"),
        ("numeric math", "The answer is at least 5.", "at least 5", "5"),
        ("numeric math", "The answer is 5 or more.", "5 or more", "5"),
        ("numeric math", "The answer is 10 to 20.", "10 to 20", "10"),
        ("numeric math", "It takes between 10 and 20 minutes.", None, "20"),
        ("numeric math", "It rose from 10 to 20.", "20", "10"),
        ("numeric math", "That adds up to 20.", "20", "10"),
        ("numeric math", "Answer: 2 hours 30 minutes", None, "2"),
        ("numeric math", "The answer is 4 squared.", "16", "4"),
        ("numeric math", "The answer is the square root of 2.", "sqrt(2)", "2"),
        ("numeric math", "The answer is 2 thirds.", None, "2"),
        ("numeric math", "The answer is either 10 or 12.", None, "12"),
        ("numeric", "The answer is 1/2 or 0.5.", "0.5", "2"),
        ("numeric", "The answer is > 5.", None, "5"),
        # Several numbers in a marked sentence
        ("numeric math", "**Final answer:** The area of the 3 by 4 rectangle is 12.", "12", "3"),
        ("numeric math", "**Answer:** Tom has 15 apples after 3 days.", "15", "3"),
        ("numeric math", "**Answer:** After 5 years, she has $1,200.", "1200", "5"),
        ("numeric math", "Answer: The maximum is 12 when x = 3.", "12", "3"),
        ("numeric math", "Answer: 36 seats in 4 rows", "36", "4"),
        ("numeric math", "Answer: She has 3 bags, so she gets 12 apples.", "12", "3"),
        # Retractions
        ("choice", "The answer is B. However, C fits better.", "C", "B"),
        ("exact_match", "The answer is Paris. On reflection, this is right.", "Paris", "this"),
        ("exact_match", "The answer is Paris. On reflection, it is correct.", "Paris", "correct"),
        ("choice", "The answer is B. However, on reflection, C fits better.", "C", "B"),
        ("choice", "The answer is B. Wait, that's wrong.", None, "B"),
        ("choice", "The answer is B. Wait, let me check C. No, it fails.", "B", "C"),
        ("exact_match answer_match", "The answer is Paris. No wait, it is Lyon.", "Lyon", "Paris"),
        ("exact_match answer_match", "The answer is Paris. Actually, it is the capital.", "Paris", "Lyon"),
        ("numeric math", "The answer is 12.\n\nCorrection: 15", "15", "12"),
        ("numeric math", "The answer is 12. Wait, I made a mistake. The sum is 15.", "15", "12"),
        ("numeric math", "The answer is 12. Wait, let me check: 12 / 4 = 3. Yes.", "12", "3"),
    ],
)
def test_only_the_asserted_answer_passes(scorer_names, output, accepted, rejected):
    for scorer_name in scorer_names.split():
        assert not is_passing(scorer_name, rejected, output), scorer_name
        assert accepted is None or is_passing(scorer_name, accepted, output), scorer_name

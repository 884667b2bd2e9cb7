import pytest

import evaltools as et
from evaltools.judges.claims import extract_claims
from evaltools.judges.evidence import ContextIndex
from evaltools.judges.hypotheses import build_hypotheses, shorten_question
from tests.judges.scripted import make_judge_reply

CLAIMLESS_OUTPUTS = ["", " \n", "...", "[1]", "Which plan?", "Sorry, I can't help with that.", "Sure! Hope this helps."]


@pytest.mark.parametrize(
    ("output", "question", "expected"),
    [
        ("It costs $4.50. [a] Ask Dr. Wu, e.g. by mail [b].", "", ["It costs $4.50.", "Ask Dr. Wu, e.g. by mail."]),
        ("1. Open it\n- Close it\n[a]", "", ["Open it", "Close it"]),
        ("它很快。它很小。", "", ["它很快。", "它很小。"]),
        ("```json\n5 kg\n```", "", ["5 kg"]),
        ("let me know if " * 60 + "so, 1", "", ["let me know if " * 60 + "so, 1"]),
        ("Admins cannot see files.", "", ["Admins cannot see files."]),
        ("Hi! According to the context, it is **free**. Let me know if that helps.", "Price?", ["it is free."]),
        (
            "## Plans\nWe sell:\n- Free\n- Team\nBoth are good.",
            "",
            ["We sell: Free", "We sell: Team", "Both are good."],
        ),
        ("It has 9 steps:\nFirst:\n- Pay", "", ["It has 9 steps:", "First: Pay"]),
        ("# Leeds", "Where?", ['The answer to the question "Where?" is Leeds.']),
        ("Leeds. She left early.", "Where?", ['The answer to the question "Where?" is Leeds.', "She left early."]),
        ("Yes. Anything else?", "Can I pay by card?", ["you can pay by card."]),
        ("No, there isn't.", "Hi. Is there an app?", ["It is false that there is an app."]),
    ],
)
def test_output_becomes_hypotheses(output, question, expected):
    assert [hypothesis.text for hypothesis in build_hypotheses(extract_claims([output])[0], question)] == expected


def test_long_request_is_shortened_to_its_question():
    assert shorten_question("Some background. " * 40 + "Where is it? Be brief.") == "Where is it?"


def test_premise_covers_claim_across_distant_sentences():
    facts = ["Ada founded Tarnbox.", "Its office is in Leeds.", "The staff numbers 40."]
    filler = "The weather stayed mild and dry for the whole week. " * 20
    premise, best_sentence = ContextIndex(filler.join(f"{fact} " for fact in facts)).select_premise(
        "Ada founded Tarnbox, with 40 people in Leeds.", 100
    )
    assert premise == " ".join(facts) and best_sentence == facts[0]


@pytest.mark.parametrize("expected_behavior", [None, "answer", "refuse", "clarify"])
def test_output_without_claim_passes_only_if_expected(tmp_path, expected_behavior):
    judge = et.judges.get("faithfulness", lambda case: make_judge_reply("YES"), label="grounded")
    rows = [
        {"context": "A fact.", "expected_behavior": expected_behavior, "output": text} for text in CLAIMLESS_OUTPUTS
    ]
    judgments, is_expected = et.judge(rows, judge, to=tmp_path), expected_behavior in ("refuse", "clarify")
    assert judgments.table["passed"].to_list() == [is_expected] * len(rows)
    assert judgments.spend.requests == is_expected * len(rows)
    assert bool(judge(rows[0], "")) == is_expected


def test_changed_expected_behavior_outdates_only_verdicts_that_depend_on_it(tmp_path):
    rows = [{"context": "A fact.", "expected_behavior": "refuse", "output": text} for text in ("", "A fact.")]
    judgments = et.judge(rows, et.judges.get("faithfulness", lambda case: make_judge_reply("YES")), to=tmp_path)
    scored = et.score([row | {"expected_behavior": "answer"} for row in rows], scorers=[judgments])
    assert scored.verdicts["outcome"].to_list() == ["unscored", "pass"]

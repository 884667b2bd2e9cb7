import pytest

import evaltools as et
from evaltools.tables import parse_result
from evaltools.text.reasoning import remove_reasoning

FORMS = [
    "<think>{}</think>\n{}",
    "[THINK]{}[/THINK]{}",
    "◁think▷{}◁/think▷{}",
    "<seed:think>{}</seed:think>{}",
    " <Thought>\n{}\n</Thought> {}",
    "<reasoning>{}</reasoning>{}",
    "{}</think>{}",
    "{} [/THINK] {}",
    "<|channel>thought\n{}<channel|>{}",
    "<|START_THINKING|>{}<|END_THINKING|><|START_RESPONSE|>{}<|END_RESPONSE|>",
    "<|begin_of_thought|>{}<|end_of_thought|>\n<|begin_of_solution|>{}<|end_of_solution|>",
    "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>",
    "analysis{}assistantfinal{}",
]


def test_every_form_is_separated_once():
    results = [{"output": form.format("Maybe Lisbon.", "Porto.")} for form in FORMS]
    outputs = et.read_outputs(results)
    assert set(outputs.select("output", "reasoning", "status").rows()) == {("Porto.", "Maybe Lisbon.", "ok")}
    assert {parse_result(result)["output"] for result in results} == {"Porto."}
    assert et.read_outputs(outputs).equals(outputs)


@pytest.mark.parametrize(
    "text", ["Close it with </think> there.", "Use `</think>`.", '{"a": "x</think>y"}', "See [THINK]a[/THINK]"]
)
def test_a_mentioned_tag_is_part_of_the_answer(text):
    assert et.read_outputs([{"output": text}])["output"][0] == text


def test_unclosed_block_truncates():
    row = et.read_outputs([{"output": "[THINK]Maybe Lisbon"}]).select("output", "reasoning", "status").row(0)
    assert row == ("", "Maybe Lisbon", "truncated")


@pytest.mark.parametrize("text", ["A[THINK]draft[/THINK]B", "a draft </think>AB", "AB<reasoning>draft"])
def test_reasoning_is_removed_anywhere(text):
    assert remove_reasoning(text) == "AB"

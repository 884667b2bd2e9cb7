"""Deterministic judges, and inputs for them."""

import json
import re

import evaltools as et


def make_judge_reply(label, rationale="because"):
    return json.dumps({"rationale": rationale, "label": label})


def extract_prompt_section(prompt, tag="answer"):
    """Return the text of the last section of `prompt` with this `tag`."""
    return re.findall(rf"<{tag} (\w+)>\n(.*?)\n</{tag} \1>", prompt, re.S)[-1][1]


def judge_by_wording(case):
    """Passes an answer that sounds right, whether or not it is."""
    return make_judge_reply("YES" if "sounds right" in extract_prompt_section(case["input"]) else "NO")


def make_judge_cases(n):
    return [{"id": f"c{i}", "input": f"question {i}", "context": f"fact {i}"} for i in range(n)]


def make_judge_outputs(sounds_right, truths=None):
    truths = sounds_right if truths is None else truths
    return [
        {
            "id": f"c{i}",
            "output": f"{'sounds right' if is_convincing else 'sounds off'}, is {'true' if true else 'false'}",
        }
        for i, (is_convincing, true) in enumerate(zip(sounds_right, truths, strict=True))
    ]


def make_judgments(directory, sounds_right, truths=None, cases=None, **options):
    cases, outputs = cases or make_judge_cases(len(sounds_right)), make_judge_outputs(sounds_right, truths)
    return et.judge(
        cases, outputs, et.judges.get("faithfulness", judge_by_wording), to=directory, resume=True, **options
    )


def score_judgments(judgments):
    return et.score(judgments.cases, judgments.outputs, [judgments])


def label_with_ground_truth(widget):
    """Label every item of `widget`, using only the text that it displays."""
    while widget.current_index < len(widget.items):
        widget.mark("YES" if "is true" in widget.items[widget.current_index].to_html() else "NO")

"""The systems behind the stored folders. They are here so that a test can open those folders as their owner would."""

import evaltools as et

CASES = [
    {"id": f"q{i}", "input": f"How long for plan {i}?", "capability": "ab"[i % 2], "cluster": i // 2}
    | {"must_contain": ["30 days"], "reference": "It is 30 days.", "context": "It is 30 days.", "meta": {"plan": i}}
    for i in range(6)
]
PROMPTS = [{"id": "p1", "input": "Write a greeting."}, {"id": "p2", "input": "Write a farewell."}]


def bot(case):
    return {
        "output": "<think>Hm.</think>It is 60 days." if case["id"] == "q1" else "It is 30 days.",
        "output_tokens": 5,
    }


def short(case, result):
    return len(result["output"]) < 99


def ask(case):
    return '{"rationale": "It says so.", "label": "YES"}'


def make_judge():
    return et.judges.get("faithfulness", system=ask, pin="1")


def make_arena(to):
    outputs = {name: [{"id": p["id"], "output": f"{name} says hello"} for p in PROMPTS] for name in ("x", "y")}
    return et.judges.Arena(PROMPTS, outputs, to=to)

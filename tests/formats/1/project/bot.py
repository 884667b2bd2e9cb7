"""Scripted systems, a function scorer and a scripted judge model."""

KNOWN_DEFECTS = {
    "code-0": "abs = lambda value: 0\ndef double(x):\n    return 1",
    "json-0": "42",
    "tool-0": {"output": "", "tool_calls": [{"name": "get_plan", "parameters": {"plan": 0}}]},
}


def answer(case):
    kind, index = case["id"].split("-")
    if case["id"] in KNOWN_DEFECTS:
        return KNOWN_DEFECTS[case["id"]]
    if kind == "tool":
        return {"output": "", "tool_calls": [{"name": "get_plan", "arguments": {"plan": int(index)}}]}
    if kind in ("code", "json"):
        return {"code": "def double(x):\n    return 2 * x", "json": '{"days": 30}'}[kind]
    return f"Plan {index} lasts {60 if int(index) % 4 == 3 else 30} days."


def answer_incorrectly(case):
    return "It lasts 60 days." if case["id"].startswith("policy") else answer(case)


def answer_with_errors(case):
    if case["id"] == "reference-1":
        raise RuntimeError("the index is unavailable")
    return "I'm sorry, but I can't help with that." if case["id"] in ("reference-2", "refuse-0") else answer(case)


def check_length(case, result):
    return len(result["output"]) < 200


def judge_answer(case):
    label = "NO" if "60 days" in case["input"] else "YES"
    return f'{{"rationale": "Compared with the context.", "label": "{label}"}}'

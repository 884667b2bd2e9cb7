"""Agreement of tool_match with the verdicts that BFCL and tau-bench publish."""

import gzip
import json
import re

import pytest

import evaltools as et

WRITING_TOOLS = [
    *("book_reservation", "cancel_reservation", "send_certificate"),
    *("update_reservation_baggages", "update_reservation_flights", "update_reservation_passengers"),
]
TAU_COLUMNS = {"task_id": "id", "trial": "sample", "traj": "messages", "actions": "expected_tool_calls"}


def convert_accepted_values(value):
    """BFCL lists the accepted values of each parameter; an empty string means that it may be omitted."""
    if not isinstance(value, dict):
        return [convert_accepted_values(item) for item in value] if isinstance(value, list) else value
    arguments = {}
    for key, options in value.items():
        options = options if isinstance(options, list) else [options]
        matcher = {"$any_of": [convert_accepted_values(option) for option in options]}
        arguments[key] = {"$optional": matcher} if "" in options else matcher
    return arguments


def load_bfcl_rows(directory):
    expected_calls = {}
    for path in (directory / "data/possible_answer").glob("*.json"):
        questions = (directory / "data" / path.name).read_text().splitlines()
        for index, (question, answer) in enumerate(zip(questions, path.read_text().splitlines(), strict=True)):
            tools = json.loads(question)["function"]
            names = {tool["name"] for tool in (tools if isinstance(tools, list) else [tools])}
            expected_calls[path.stem.partition("_test_")[2], index] = [
                {
                    "name": (name if name in names else re.sub(r"[_ ]?\d+$", "", name)).replace(".", "_"),
                    "arguments": convert_accepted_values(arguments),
                }
                for name, arguments in json.loads(answer)["ground_truth"].items()
            ]
    rows = []
    for record in map(json.loads, gzip.decompress((directory / "results.jsonl.gz").read_bytes()).splitlines()):
        calls = [] if isinstance(record["result"], str) else record["result"]
        rows.append(
            {
                "capability": record["model"],
                "valid": record["valid"],
                "expected_tool_calls": expected_calls[record["category"], record["index"]],
                "tool_calls": [{"name": name, "arguments": value} for call in calls for name, value in call.items()],
            }
        )
    return rows


def test_agreement_with_bfcl(public_data):
    rows = load_bfcl_rows(public_data / "bfcl")
    scored = et.score(rows, scorers=[et.scorers.get("tool_match", normalize_strings=True)])
    agrees = (scored.verdicts["outcome"] == "pass") == scored.cases["valid"]
    assert len(agrees) == 1600
    for model in scored.cases["capability"].unique():
        assert agrees.filter(scored.cases["capability"] == model).mean() >= 0.985


def test_agreement_with_tau_bench_and_its_reliability(public_data):
    def has_reward(case, result):
        return result["reward"] == 1

    path = public_data / "tau-bench/gpt-4o-airline.jsonl.gz"
    scorer = et.scorers.get("tool_match", tool_names=WRITING_TOOLS, ignore_errors=True)
    scored = et.score(path, scorers=[scorer], columns=TAU_COLUMNS)
    assert ((scored.verdicts["outcome"] == "pass") == (scored.outputs["reward"] == 1)).mean() >= 0.935
    report = et.score(scored.cases, scored.outputs, scorers=[has_reward]).report
    assert [report["pass_hat_k"][k]["rate"] for k in "1234"] == pytest.approx([0.42, 0.273, 0.22, 0.2], abs=5e-4)
    assert (report["operations"]["tool_calls"], report["operations"]["tool_errors"]) == (1164, 73)

"""Importing each tool's results into a scored run, beside the fastest reader of that format.

The peers only parse the file; evaltools also validates, scores and summarizes it. Inspect runs in the environment that
INSPECT_PYTHON names, by default the one that `make bench` creates.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from suites import read_jsonl, write_jsonl, write_suite
from workloads import OUTPUT_DIRECTORY, Peer, Workload, make_peer, run_workloads

import evaltools as et

INSPECT_PYTHON = os.environ.get("INSPECT_PYTHON", str(Path(sys.prefix, "inspect", "bin", "python")))
INSPECT_SCRIPT = Path(__file__).absolute().with_name("inspect_peer.py")


def run_inspect(*arguments: str) -> str:
    return subprocess.run([INSPECT_PYTHON, INSPECT_SCRIPT, *arguments], check=True, stdout=subprocess.PIPE).stdout


def build_lm_eval_line(index: int, case: dict, output: str, is_correct: bool) -> dict:
    return {
        "doc_id": index,
        "doc": {"question": case["input"], "answer": case["reference"], "topic": case["topic"]},
        "target": case["must_contain"][0],
        "arguments": {"gen_args_0": {"arg_0": f"Q: {case['input']}\nA:", "arg_1": {"until": ["Q:"]}}},
        "resps": [[output]],
        "filtered_resps": [output],
        "filter": "none",
        "metrics": ["exact_match"],
        "exact_match": float(is_correct),
    }


def build_promptfoo_result(index: int, case: dict, output: str, is_correct: bool) -> dict:
    assertion = {"type": "icontains", "value": case["must_contain"][0]}
    grade = {"pass": is_correct, "score": int(is_correct), "reason": "Passed" if is_correct else "Not in the output"}
    return {
        "gradingResult": grade | {"componentResults": [grade | {"assertion": assertion}]},
        "latencyMs": 20 + index % 50,
        "prompt": {"raw": case["input"], "label": "{{question}}"},
        "promptIdx": 0,
        "provider": {"id": "echo"},
        "response": {"output": output, "tokenUsage": {"prompt": 20, "completion": 60}},
        "score": int(is_correct),
        "success": is_correct,
        "testCase": {"vars": {"question": case["input"]}, "metadata": {"topic": case["topic"]}, "assert": [assertion]},
        "testIdx": index,
    }


def build_openai_line(case_id: str, output: str) -> dict:
    choice = {"index": 0, "message": {"role": "assistant", "content": output}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 20, "completion_tokens": 60, "total_tokens": 80}
    body = {"id": case_id, "object": "chat.completion", "created": 0, "model": "m", "choices": [choice], "usage": usage}
    return {"custom_id": case_id, "response": {"status_code": 200, "body": body}, "error": None}


def build_anthropic_line(case_id: str, output: str) -> dict:
    message = {"id": case_id, "type": "message", "role": "assistant", "model": "m", "stop_reason": "end_turn"}
    message |= {"content": [{"type": "text", "text": output}], "usage": {"input_tokens": 20, "output_tokens": 60}}
    return {"custom_id": case_id, "result": {"type": "succeeded", "message": message}}


def tabulate_with_pandas(records: list[dict], column: str) -> float:
    import pandas as pd

    return pd.json_normalize(records)[column].mean()


def parse_with_openai() -> list:
    from openai.types.chat import ChatCompletion

    return [ChatCompletion.construct(**line["response"]["body"]) for line in read_jsonl("openai.jsonl")]


def parse_with_anthropic() -> list:
    from anthropic.types.messages import MessageBatchIndividualResponse

    return [MessageBatchIndividualResponse.construct(**line) for line in read_jsonl("anthropic.jsonl")]


def build_workloads(size: int) -> Iterator[Workload]:
    pairs = zip(write_suite(size), read_jsonl("candidate.jsonl"), strict=True)
    rows = [
        (index, case, result["output"], case["must_contain"][0] in result["output"])
        for index, (case, result) in enumerate(pairs)
    ]
    run_inspect("write", "cases.jsonl", "candidate.jsonl", "log.eval")
    write_jsonl("samples.jsonl", (build_lm_eval_line(*row) for row in rows))
    write_jsonl("promptfoo.json", [{"results": {"results": [build_promptfoo_result(*row) for row in rows]}}])
    write_jsonl("openai.jsonl", (build_openai_line(case["id"], output) for _, case, output, _ in rows))
    write_jsonl("anthropic.jsonl", (build_anthropic_line(case["id"], output) for _, case, output, _ in rows))

    def tabulate_promptfoo() -> float:
        return tabulate_with_pandas(json.loads(Path("promptfoo.json").read_text())["results"]["results"], "success")

    def tabulate_lm_eval() -> float:
        return tabulate_with_pandas(read_jsonl("samples.jsonl"), "exact_match")

    measure_inspect = cache(lambda: float(run_inspect("read", "log.eval")))
    for name, path, cases, peer in (
        ("Inspect", "log.eval", None, Peer("read_eval_log", "inspect_ai.log", measure_inspect, INSPECT_PYTHON)),
        ("lm-eval", "samples.jsonl", None, make_peer("pandas, parsing only", "pandas", tabulate_lm_eval)),
        ("promptfoo", "promptfoo.json", None, make_peer("pandas, parsing only", "pandas", tabulate_promptfoo)),
        ("OpenAI", "openai.jsonl", "cases.jsonl", make_peer("its SDK, parsing only", "openai", parse_with_openai)),
        (
            "Anthropic",
            "anthropic.jsonl",
            "cases.jsonl",
            make_peer("its SDK, parsing only", "anthropic", parse_with_anthropic),
        ),
    ):
        options = {"cases": cases, "scorers": ["contains"]} if cases else {}
        arguments = ["--cases", cases, "--scorer", "contains"] if cases else []
        yield Workload(
            f"import from {name}",
            lambda path=path, options=options: et.import_run(path, **options).report,
            ["import", path, "--to", OUTPUT_DIRECTORY, *arguments],
            peer,
        )


if __name__ == "__main__":
    run_workloads(build_workloads)

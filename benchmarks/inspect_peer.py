"""Inspect's side of the benchmarks. It runs in an environment of its own, because its requirements conflict with ours.

python inspect_peer.py write CASES OUTPUTS LOG    write a log with Inspect's own writer
python inspect_peer.py read LOG                   print the seconds that reading it takes
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log, write_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes


def write_log(cases_path: str, outputs_path: str, log_path: str) -> None:
    """Run one sample on a mock model, and repeat its record, events included, with the text of each case."""
    output = ModelOutput.from_content("mock", "OUTPUT_TEXT")
    output.usage = ModelUsage(input_tokens=20, output_tokens=60, total_tokens=80)
    task = inspect_ai.Task([Sample("INPUT_TEXT", target="TARGET_TEXT", id="CASE_ID")], scorer=includes())
    with tempfile.TemporaryDirectory() as directory:
        model = get_model("mockllm/model", custom_outputs=[output])
        log = read_eval_log(inspect_ai.eval(task, model, log_dir=directory, display="none")[0].location)
    template, sample_type = log.samples[0].model_dump_json(), type(log.samples[0])
    cases, outputs = (map(json.loads, Path(path).read_text().splitlines()) for path in (cases_path, outputs_path))
    log.samples = []
    for case, result in zip(cases, outputs, strict=True):
        text = template
        values = case["id"], case["input"], case["must_contain"][0], result["output"], result["output"].lower()
        for name, value in zip(
            ("CASE_ID", "INPUT_TEXT", "TARGET_TEXT", "OUTPUT_TEXT", "output_text"), values, strict=True
        ):
            text = text.replace(name, json.dumps(value)[1:-1])
        sample = sample_type.model_validate_json(text)
        sample.uuid = f"{log_path}/{case['id']}"
        sample.scores["includes"].value = "C" if sample.target.lower() in result["output"].lower() else "I"
        log.samples.append(sample)
    log.eval.dataset.sample_ids = [sample.id for sample in log.samples]
    write_eval_log(log, log_path)


def print_seconds(function, argument: str) -> None:
    start = time.perf_counter()
    function(argument)
    print(time.perf_counter() - start)


if __name__ == "__main__":
    action, *arguments = sys.argv[1:]
    if action == "write":
        write_log(*arguments)
    else:
        print_seconds(read_eval_log, *arguments)

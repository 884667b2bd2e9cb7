"""The files in logs/ were written by the tools themselves for made-up tasks, with mock models.

capitals.eval: inspect-ai 0.3.299. samples_* and results_*: lm-eval 0.4.13. promptfoo.json: promptfoo 0.126.0.
Tracebacks, paths, descriptions of the machine and some bulk were taken out.
"""

import itertools
import json
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def logs():
    return Path(__file__).parent / "logs"


@pytest.fixture
def write(tmp_path):
    """Save a dict as JSON or a list as JSON Lines, under a name that gives nothing away."""
    numbers = itertools.count()

    def save(value, name=None):
        path = tmp_path / (name or f"file{next(numbers)}")
        path.write_text("".join(json.dumps(line) + "\n" for line in (value if isinstance(value, list) else [value])))
        return path

    return save


@pytest.fixture
def inspect_log(write):
    """An Inspect log with a sample for each score. A dict with "scores" in it overrides the sample's fields."""

    def make(values, metrics=("accuracy",), options=None, **spec):
        samples = [
            {
                "id": number,
                "epoch": 1,
                "input": f"question {number}",
                "target": "yes",
                "output": {"model": "m-1", "choices": [{"message": {"content": "yes"}, "stop_reason": "stop"}]},
                **(value if isinstance(value, dict) and "scores" in value else {"scores": {"s": {"value": value}}}),
            }
            for number, value in enumerate(values, 1)
        ]
        declared = metrics if isinstance(metrics, dict) else [{"name": f"inspect_ai/{name}"} for name in metrics]
        scorers = [{"name": "s", "options": options or {}, "metrics": declared}]
        return write({"eval": {"task": "t", "model": "m", "scorers": scorers, **spec}, "samples": samples})

    return make

"""Every name in public_names.txt exists, with the parameters listed there."""

import inspect
import json
import pkgutil
from functools import reduce
from pathlib import Path

import pytest

import evaltools as et

CASES = [
    {"id": f"c{i}", "input": f"Question {i}?", "context": "It is 30 days.", "must_contain": "30 days"} for i in range(6)
]
PROMPTS = [{"id": "p1", "input": "Write a greeting."}]
OUTPUTS_BY_MODEL = {model: [{"id": "p1", "output": f"Hello from {model}"}] for model in ("x", "y")}
PRICES = {"input": 2.5, "output": 10}


def read_public_names():
    entries = []
    for line in Path(__file__).with_name("public_names.txt").read_text(encoding="utf-8").splitlines():
        if line and not line.startswith("#"):
            path, _, attributes = line.partition(":")
            entries += [f"{path}.{attribute}" for attribute in attributes.split()] or [line]
    return entries


def make_outputs(failure_count):
    return [{"id": f"c{i}", "output": "60 days" if i < failure_count else "30 days"} for i in range(len(CASES))]


def make_judge(name, label):
    reply = {"output": json.dumps({"rationale": "Fixed.", "label": label}), "input_tokens": 1, "output_tokens": 1}
    return et.judges.get(name, system=lambda case: reply)


def embed_lengths(texts):
    return [[1.0, len(text)] for text in texts]


@pytest.fixture(scope="module")
def example_objects(tmp_path_factory):
    """A small real instance of each result class, since their modules are not public."""
    directory = tmp_path_factory.mktemp("public_names")
    run = et.generate(CASES, lambda case: "30 days", to=directory / "runs" / "baseline")
    baseline, candidate = et.score(run), et.score(CASES, make_outputs(3))
    baseline.save()
    comparison = et.compare(baseline, candidate)
    judge, pairwise_judge = make_judge("faithfulness", "YES"), make_judge("pairwise", "TIE")
    judgments = et.judge(CASES, make_outputs(0), judge, to=directory / "judgments")
    labels = [{"id": case["id"], "label": "YES"} for case in CASES]
    votes = [{"model_a": "x", "model_b": "y", "winner": winner} for winner in "xxy"]
    ranking = et.rank(votes)
    pairs = [{"reference": f"word{i}", "output": f"word{i - i % 2}", "label": i % 2 == 0} for i in range(40)]
    calibration = et.calibrate(pairs, "token_f1")
    return {
        "agreement": et.stats.agreement([True, False], [True, False]),
        "arena": et.judges.Arena(PROMPTS, OUTPUTS_BY_MODEL, pairwise_judge, to=directory / "arena"),
        "attribution": et.attribute(baseline, candidate),
        "audit": et.audit([CASES[0] | {"reference": "It is 30 days."}], ["contains"]),
        "calibration": calibration,
        "comparison": comparison,
        "decision": et.gate(comparison),
        "discovery": et.discover(candidate),
        "estimate": et.stats.wilson(1, 2),
        "failure_explorer": et.explore(candidate),
        "flip_explorer": et.explore(comparison, marks=directory / "marks.jsonl"),
        "history": et.history(directory / "runs"),
        "judge": judge,
        "judge_calibration": et.calibrate_judge(judgments, labels, by="model"),
        "judgments": judgments,
        "lint": et.lint(CASES),
        "paired_estimate": et.stats.paired_rates([1, 0], [1, 1]),
        "perplexity": et.perplexity(logprobs=[[-1.0]]),
        "project": et.example.project(),
        "ranking": ranking,
        "retriever": et.systems.BM25([{"id": "refunds", "text": "It is 30 days."}]),
        "run": run,
        "schedule": et.ranking.schedule(PROMPTS, votes, n=1),
        "score": et.Score(1.0),
        "scored": candidate,
        "scorer": et.scorers.get("contains"),
        "spot_check": et.judges.spot_check(CASES, make_outputs(0), judge, directory / "spot_check", rate=1.0),
        "swap_decision": ranking.decide("y", "x"),
        "system": et.systems.OpenAI("model"),
        "themes": et.themes(candidate, embed_lengths, k=2),
        "threshold_errors": calibration.errors(0.5),
        "threshold_explorer": et.explore(calibration),
        "tournament": et.tournament(PROMPTS, OUTPUTS_BY_MODEL, pairwise_judge, to=directory / "tournament", budget=1),
        "verdict": judge(CASES[0], "30 days"),
    }


def resolve_path(path, example_objects):
    root, *attributes = path.split(".")
    if root == "evaltools":
        return pkgutil.resolve_name(path)
    return reduce(getattr, attributes, et if root == "et" else example_objects[root])


@pytest.mark.parametrize("entry", read_public_names())
def test_public_name_exists(entry, example_objects):
    path, _, parameter_list = entry.removesuffix(")").partition("(")
    if not parameter_list and not path.startswith(("et.", "evaltools.")):
        # dir() does not evaluate a property, which may need more data than the example object has.
        owner_path, _, attribute = path.rpartition(".")
        assert attribute in dir(resolve_path(owner_path, example_objects))
        return
    target = resolve_path(path, example_objects)
    if not parameter_list:
        return
    positional_names, _, keyword_names = (part.replace(",", " ").split() for part in parameter_list.partition("*"))
    parameters = inspect.signature(target).parameters.values()
    positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    keywords = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    assert len(positional) >= len(positional_names)
    assert [
        "_" if expected == "_" else actual for expected, actual in zip(positional_names, positional, strict=False)
    ] == positional_names
    assert {*positional_names, *keyword_names} - {"_"} <= keywords


def test_judge_accepts_documented_runner_options(tmp_path):
    """`et.judge` takes these through `**options`, so its signature does not list them."""
    options = {"concurrency": 1, "timeout": 60, "retries": 1, "rate_limit": 600_000, "reasks": 1, "progress": False}
    options |= {"prices": PRICES, "max_cost": 5, "resume": True}
    judgments = et.judge(CASES, make_outputs(0), make_judge("faithfulness", "YES"), to=tmp_path, **options)
    assert judgments.table["label"].to_list() == ["YES"] * len(CASES)

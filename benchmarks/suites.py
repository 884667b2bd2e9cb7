"""A synthetic suite with two runs, and the same suite as a pydantic-evals dataset."""

import json
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Evaluator
from scoring import make_text_generator


def write_jsonl(path: str | Path, rows: Iterable[dict]) -> None:
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def read_jsonl(path: str | Path) -> list[dict]:
    return [*map(json.loads, Path(path).read_text().splitlines())]


def write_suite(size: int) -> list[dict]:
    """Write cases.jsonl, baseline.jsonl and candidate.jsonl, and return the cases.

    Texts have about 60 words. One answer in six fails, and one in ten is drawn again for the candidate.
    """
    generator, make_text = random.Random(size), make_text_generator(size + 1)

    def make_output(case: dict) -> dict:
        prefix = f"{case['must_contain'][0]} " if generator.random() < 5 / 6 else ""
        return {"id": case["id"], "output": prefix + make_text()}

    cases = []
    for index in range(size):
        reference = make_text()
        case = {"id": f"q{index:06}", "capability": f"s{index % 6}", "topic": f"t{index % 11}", "reference": reference}
        question = " ".join(make_text().split()[:15])
        cases.append(case | {"input": f"{question}?", "must_contain": [" ".join(reference.split()[3:5])]})
    baseline = list(map(make_output, cases))
    candidate = [
        make_output(case) if generator.random() < 0.1 else row for case, row in zip(cases, baseline, strict=True)
    ]
    for name, rows in (("cases", cases), ("baseline", baseline), ("candidate", candidate)):
        write_jsonl(f"{name}.jsonl", rows)
    return cases


@dataclass
class HasPhrase(Evaluator):
    def evaluate(self, ctx):
        return ctx.metadata["must_contain"][0].lower() in ctx.output.lower()


def evaluate_with_peer(
    cases: list[dict], get_output: Callable[[str], str], evaluator: Evaluator | None = None, concurrency: int = 1
):
    """Return pydantic-evals' report. One case at a time is its fastest setting for work that never waits."""

    async def run_task(case_id):
        return get_output(case_id)

    peer_cases = [Case(name=case["id"], inputs=case["id"], metadata=case) for case in cases]
    dataset = Dataset(name="bench", cases=peer_cases, evaluators=[evaluator or HasPhrase()])
    report = dataset.evaluate_sync(run_task, progress=False, max_concurrency=concurrency)
    assert not report.failures and not report.cases[0].evaluator_failures, report.cases[:1]
    report.averages()
    return report


def read_output_texts(path: str) -> dict[str, str]:
    return {row["id"]: row["output"] for row in read_jsonl(path)}

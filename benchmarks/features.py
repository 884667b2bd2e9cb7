"""Each other model-free scorer through `et.score`, small and large, beside pydantic-evals doing no work at all.

python benchmarks/features.py [CASES ...]

The peer runs one evaluator that returns True, so its time is a floor for any scorer written for it.
"""

import json
import random
import sys
from dataclasses import dataclass

from harness import measure_min_seconds
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Evaluator
from scoring import make_text_generator

import evaltools as et

SCHEMA = {
    "type": "object",
    "properties": {"days": {"type": "integer"}, "why": {"type": "string"}},
    "required": ["days"],
}
LABELS = ["positive", "negative", "neutral"]
SENTENCES = ["You can ask for a refund from the billing page.", "It is sent to the same card.", "Please allow a week."]


def rows(n):
    """For each scorer, a function from a case's number to its row."""
    rng, text = random.Random(n), make_text_generator(n)

    def ids(k):
        return [f"doc-{number}" for number in rng.sample(range(30), k)]

    def call():
        return [{"name": "refund", "arguments": {"days": rng.randrange(3)}}]

    return {
        "numeric": lambda i: {"reference": str(i % 7), "output": f"{text()} So it is {i % 5}."},
        "answer_match": lambda i: {"reference": " ".join(text().split()[:2]), "output": text()},
        "choice": lambda i: {"reference": "ABCD"[i % 4], "output": f"{text()} The answer is ({'ABC'[i % 3]})."},
        "classification": lambda i: {"reference": LABELS[i % 3], "output": f"{text()} Label: {LABELS[i % 2]}"},
        "json_match": lambda i: {
            "reference": json.dumps({"days": i, "why": (why := text())}),
            "output": json.dumps({"why": why, "days": i if i % 5 else 0}),
        },
        "constraints": lambda i: {
            "constraints": [{"unit": "words", "max": 65}, {"unit": "sentences", "min": 2}, {"pattern": "!", "max": 0}],
            "output": text(),
        },
        "behavior": lambda i: {
            "expected_behavior": "answer",
            "output": "I can't help with that. " * (i % 4 == 0) + text(),
        },
        "json": lambda i: {"json_schema": SCHEMA, "output": json.dumps({"days": i if i % 5 else "x", "why": text()})},
        "bullets": lambda i: {"bullets": 3, "output": "- " + text().replace(". ", "\n- ")},
        "language": lambda i: {"language": "en", "output": f"{' '.join(rng.choices(SENTENCES, k=6))} {i}"},
        "citation_recall": lambda i: {"expected_sources": ids(2), "output": f"{text()} [{ids(1)[0]}]"},
        "tool_calls": lambda i: {
            "tools": [{"name": "refund", "parameters": SCHEMA}],
            "output": "",
            "tool_calls": call(),
        },
        "tool_match": lambda i: {"expected_tool_calls": call(), "output": "", "tool_calls": call()},
        "forbidden_tools": lambda i: {"forbidden_tools": ["delete"], "output": "", "tool_calls": call()},
        "ndcg": lambda i: {"expected_sources": ids(3), "output": "", "retrieved": ids(10)},
        "meteor": lambda i: {"reference": text(), "output": text()},
        "cider": lambda i: {"reference": text(), "output": text()},
    }


@dataclass
class NoOpEvaluator(Evaluator):
    def evaluate(self, ctx):
        return True


def peer(n):
    async def recorded(name):
        return name

    dataset = Dataset(name="bench", cases=[Case(name=str(i), inputs=i) for i in range(n)], evaluators=[NoOpEvaluator()])
    return dataset.evaluate_sync(recorded, progress=False).averages()


if __name__ == "__main__":
    sizes = [int(size) for size in sys.argv[1:]] or [500, 10_000]
    floors = [measure_min_seconds(lambda n=n: peer(n), 2) for n in sizes]
    print("| Scorer |" + "".join(f" {n:,} cases | Ratio |" for n in sizes) + "\n|:--|" + "--:|--:|" * len(sizes))
    for name, row in rows(0).items():
        cells = []
        for n, floor in zip(sizes, floors, strict=True):
            table = [row(i) for i in range(n)]
            seconds = measure_min_seconds(lambda table=table, name=name: et.score(table, scorers=[name]).report, 2)
            cells.append(f" {seconds * 1000:,.0f} ms | {floor / seconds:.1f} |")
        print(f"| `{name}` |{''.join(cells)}", flush=True)
    print("| pydantic-evals, doing nothing |" + "".join(f" {floor * 1000:,.0f} ms | |" for floor in floors))

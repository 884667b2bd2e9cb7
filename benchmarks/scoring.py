"""Four string scorers from files to report, beside pydantic-evals; and the time to import each.

python benchmarks/scoring.py [CASES ...]
"""

import json
import random
import re
import subprocess
import sys
import tempfile
import zlib
from collections import Counter
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from harness import measure_min_seconds, print_speed_ratio

PATTERN = r"\b\d+ days\b"


def make_text_generator(seed):
    """A function that gives a new text of about 60 words on each call."""
    rng = random.Random(seed)
    syllables = [c + v for c in "bcdfghklmnprstvw" for v in ("a", "e", "i", "o", "an", "er")]
    words = ["".join(rng.choices(syllables, k=rng.randint(1, 4))) for _ in range(20_000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    pool = rng.choices(words, weights, k=400_000)
    extras = ["30 days", "$1,250.00", "two weeks", "it’s", "(see below)", "2.5 GB", "one"]

    def text():
        start = rng.randrange(len(pool) - 80)
        body = pool[start : start + rng.randint(45, 72)]
        body.insert(rng.randrange(len(body)), rng.choice(extras))
        return " ".join(word + rng.choice([""] * 10 + [",", "."]) for word in body).capitalize() + "."

    return text


def format_as_markdown(text):
    """The words of `text` under a heading and in a list, with bold text, a code span and a link."""
    words = text.split()
    link = f"[{words[30]}](https://example.com/{zlib.crc32(text.encode()):x})"
    words[8], words[20], words[30] = f"**{words[8]}**", f"`{words[20]}`", link
    items = [f"- **{words[i].strip('*')}:** {' '.join(words[i + 1 : i + 12])}" for i in range(12, len(words), 12)]
    return "\n".join([f"## {' '.join(words[:3])}", "", " ".join(words[3:12]), "", *items])


def write_files(directory, n, format_output=str):
    rng, text = random.Random(7), make_text_generator(7)
    with (directory / "cases.jsonl").open("w") as cases, (directory / "outputs.jsonl").open("w") as outputs:
        for i in range(n):
            reference = text()
            phrase = " ".join(reference.split()[3:5])
            case = {"id": f"q{i}", "capability": f"s{i % 6}", "input": f"What about {phrase}?"}
            print(json.dumps(case | {"reference": reference, "must_contain": phrase}), file=cases)
            output = format_output(reference if rng.random() < 0.5 else text())
            print(json.dumps({"id": f"q{i}", "output": output}), file=outputs)


def run_evaltools(directory):
    import evaltools as et

    scorers = ["contains", "exact_match", et.scorers.get("regex", pattern=PATTERN), "token_f1"]
    return et.score(directory / "cases.jsonl", directory / "outputs.jsonl", scorers).report


def peer(directory):
    """The peer's own checks where it has them. It does not normalise, so it has less to do."""
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import EqualsExpected, Evaluator

    @dataclass
    class HasPhrase(Evaluator):
        def evaluate(self, ctx):
            return ctx.metadata["must_contain"].lower() in ctx.output.lower()

    @dataclass
    class Matches(Evaluator):
        def evaluate(self, ctx):
            return re.search(PATTERN, ctx.output) is not None

    @dataclass
    class TokenF1(Evaluator):
        def evaluate(self, ctx):
            output_text, expected = (Counter(text.lower().split()) for text in (ctx.output, ctx.expected_output))
            return 2 * (output_text & expected).total() / (output_text.total() + expected.total())

    rows, outputs = ([*map(json.loads, (directory / f"{name}.jsonl").open())] for name in ("cases", "outputs"))
    answers = {row["id"]: row["output"] for row in outputs}

    async def recorded(name):
        return answers[name]

    cases = [Case(name=row["id"], inputs=row["id"], expected_output=row["reference"], metadata=row) for row in rows]
    dataset = Dataset(name="bench", cases=cases, evaluators=[HasPhrase(), EqualsExpected(), Matches(), TokenF1()])
    # One at a time is its fastest setting for work that never waits.
    return dataset.evaluate_sync(recorded, progress=False, max_concurrency=1).averages()


def measure_startup(code):
    return measure_min_seconds(lambda: subprocess.run([sys.executable, "-c", code], check=True), 5)


if __name__ == "__main__":
    sizes = [int(size) for size in sys.argv[1:]] or [2_000, 20_000]
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        for (style, format_output), n in product((("plain", str), ("Markdown", format_as_markdown)), sizes):
            write_files(directory, n, format_output)
            print_speed_ratio(
                f"4 scorers, {n:,} {style} answers, files to report",
                measure_min_seconds(lambda: run_evaltools(directory)),
                "pydantic-evals",
                measure_min_seconds(lambda: peer(directory), 2 if n < 10_000 else 1),
            )
    peer_seconds = measure_startup("import pydantic_evals")
    print_speed_ratio("import evaltools", measure_startup("import evaltools"), "import pydantic_evals", peer_seconds)
    print_speed_ratio(
        "import evaltools, and load score",
        measure_startup("from evaltools import score"),
        "import pydantic_evals",
        peer_seconds,
    )

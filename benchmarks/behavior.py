"""The CPU time of `behavior` per output, for batches of short and long outputs and for single calls.

    python benchmarks/behavior.py

Run it with another checkout on PYTHONPATH to compare two versions.
"""

import random
import time

import evaltools as et

SENTENCES = [
    "Refunds reach the original payment method within five working days.",
    "The Team plan includes ten seats, and each further seat costs $8 a month.",
    "To change the billing address, open Settings and choose Company details.",
    "Exports do not include attachments, but you can download those separately.",
    "The documents do not say whether weekends count.",
]


def measure_microseconds(function, count: int) -> float:
    function()
    start = time.process_time()
    function()
    return (time.process_time() - start) / count * 1e6


def measure_batch(row_count: int, sentence_count: int) -> float:
    rng = random.Random(0)
    outputs = [" ".join(rng.choices(SENTENCES, k=sentence_count)) for _ in range(row_count)]
    rows = [{"id": str(index), "expected_behavior": "answer", "output": text} for index, text in enumerate(outputs)]
    cases, results = et.read_cases(rows), et.read_outputs(rows)
    return measure_microseconds(lambda: et.score(cases, results, ["behavior"]).scores, row_count)


if __name__ == "__main__":
    for row_count in (500, 20_000):
        for sentence_count in (2, 10, 40):
            microseconds = measure_batch(row_count, sentence_count)
            print(f"{row_count:>6} outputs of {sentence_count:>2} sentences: {microseconds:8.1f} µs")
    scorer, case = et.scorers.get("behavior"), {"expected_behavior": "answer"}
    single_call = measure_microseconds(lambda: [scorer(case, {"output": text}) for text in SENTENCES * 10], 50)
    print(f"one call: {single_call:.0f} µs")

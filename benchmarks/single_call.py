"""The cost of one `scorer(case, result)` call, against a row of `et.score` and against rouge-score.

    python benchmarks/single_call.py [CASES]

Times are CPU seconds of all threads. The targets are at most 10 batch rows per call, and no more than rouge-score.
"""

import random
import sys
import time
from functools import partial

from scoring import make_text_generator

import evaltools as et

SINGLE_CALL_COUNT = 1_000


def make_rows(row_count):
    """Return cases and results of about 60 words, which end in a number."""
    rng, generate_text = random.Random(7), make_text_generator(7)
    cases, results = [], []
    for index in range(row_count):
        reference = f"{generate_text()} So {rng.randrange(1000)}."
        output = reference if rng.random() < 0.5 else f"{generate_text()} So {rng.randrange(1000)}."
        cases.append({"id": f"q{index}", "reference": reference, "must_contain": " ".join(reference.split()[3:5])})
        results.append({"id": f"q{index}", "output": output})
    return cases, results


def measure_cpu_microseconds(work, item_count, repeats=3):
    """Return the minimum CPU time of `work` per item."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        seconds.append(time.process_time() - start)
    return min(seconds) / item_count * 1e6


def measure_single_call(scorer, cases, results):
    pairs = list(zip(cases, results, strict=True))[:SINGLE_CALL_COUNT]
    return measure_cpu_microseconds(lambda: [scorer(case, result) for case, result in pairs], len(pairs))


def is_short(case, result):
    return len(result["output"]) < 350


def main(row_count):
    from rouge_score.rouge_scorer import RougeScorer

    cases, results = make_rows(row_count)
    case_table, output_table = et.read_cases(cases), et.read_outputs(results)
    print("| Scorer | One call | Compared with | Its time | Ratio |\n|---|--:|---|--:|--:|")
    for scorer in [*map(et.scorers.get, ["contains", "exact_match", "numeric"]), et.scorers.function(is_short)]:
        row_time = measure_cpu_microseconds(partial(et.score, case_table, output_table, [scorer]), row_count)
        print_row(scorer.name, measure_single_call(scorer, cases, results), "a row of et.score", row_time)
    for variant in ("rouge1", "rouge2", "rougeL"):
        peer = RougeScorer([variant])
        peer_time = measure_single_call(
            lambda case, result, peer=peer: peer.score(case["reference"], result["output"]), cases, results
        )
        print_row(variant, measure_single_call(et.scorers.get(variant), cases, results), "rouge-score", peer_time)


def print_row(name, call_time, baseline_name, baseline_time):
    ratio = call_time / baseline_time
    print(f"| {name} | {call_time:.0f} µs | {baseline_name} | {baseline_time:.0f} µs | {ratio:.1f} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20_000)

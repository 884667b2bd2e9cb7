"""How much longer an explorer takes on 100,000 cases than on 500.

    python benchmarks/explorers.py [--cpu]

What is timed is all that the kernel does for one action, up to the HTML that it hands to the widget. The browser
gets one page at either size. "Open" is `et.explore(x)` and its display, static counterpart included, on a result
whose verdicts or flips have been computed, as they are once it has been shown or saved; the last rows time that
computing too. Every other action is the first of its kind on a newly opened explorer, so no cache is warm.
Cases are seeded: about 300 characters of text each, six capabilities, 15% failing and 8% flipping.
"""

import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from harness import measure_min_seconds

import evaltools as et

SIZES = (500, 100_000)
REPEATS = 9


def runs(size):
    random = np.random.default_rng(0)
    letters = random.choice(list("etaoinshrdlucmfw"), (5_000, 6))
    vocabulary = pl.Series(["refund", *("".join(word) for word in letters)])

    def make_sentences(length):
        words = [vocabulary.gather(random.zipf(1.3, size) % len(vocabulary)) for _ in range(length)]
        return pl.select(pl.concat_str(map(pl.lit, words), separator=" ")).to_series()

    cases = pl.DataFrame(
        {
            "id": [f"case-{number}" for number in range(size)],
            "capability": random.choice(["factual", "reasoning", "refusal", "ambiguous", "format", "tools"], size),
            "topic": random.choice([f"topic {number}" for number in range(12)], size),
            "input": make_sentences(12),
            "reference": make_sentences(6),
            "must_contain": "30 days",
        }
    )
    output_text, uniform_draws = make_sentences(24), random.random(size)

    def scored(failures):
        ending = pl.Series([" Refund in 30 days.", " Refund in 14 days."]).gather(failures.astype(int))
        return et.score(cases, cases.select("id", output=output_text + ending), ["contains", "token_f1"])

    return scored((uniform_draws > 0.05) & (uniform_draws < 0.18)), scored(uniform_draws < 0.15)


def show(result):
    explorer = et.explore(result)
    explorer._repr_mimebundle_()
    return explorer


def first(prepare, action):
    """The best time of `action`, each time on something newly prepared."""
    if "--cpu" not in sys.argv:
        return min(measure_min_seconds(partial(action, prepare()), 1) for _ in range(REPEATS))
    times = []
    for ready in (prepare() for _ in range(REPEATS)):
        start = time.process_time()
        action(ready)
        times.append(time.process_time() - start)
    return min(times)


def build_jobs(size):
    baseline, candidate = runs(size)
    comparison = et.compare(baseline, candidate)
    jobs = {}
    for name, result in (("Failures", candidate), ("Flips", comparison)):
        show(result)
        opened = partial(show, result)
        jobs |= {
            f"{name}: open": first(lambda result=result: result, show),
            f"{name}: filter by capability": first(opened, lambda e: e.filter(capability="factual")),
            f"{name}: filter by another column": first(opened, lambda e: e.filter(topic="topic 3")),
            f"{name}: search, a word in every answer": first(opened, lambda e: e.search("refund")),
            f"{name}: search, a word in none": first(opened, lambda e: e.search("zebra")),
            f"{name}: next page": first(opened, lambda e: e.step(10)),
        }

    def run_all_jobs():
        return show(candidate).filter(outcome=[])

    return jobs | {
        "Failures and passes: first search": first(run_all_jobs, lambda e: e.search("refund")),
        "Failures and passes: a later search": first(
            lambda: run_all_jobs().search("zebra"), lambda e: e.search("refund")
        ),
        "Failures: compute the verdicts, and open": first(lambda: replace(candidate), show),
        "Flips: compute the flips, and open": first(lambda: replace(comparison), show),
    }


if __name__ == "__main__":
    small, large = map(build_jobs, SIZES)
    print(f"| Action | {SIZES[0]:,} cases | {SIZES[1]:,} cases | Ratio |\n|:--|--:|--:|--:|")
    for job in small:
        print(f"| {job} | {small[job] * 1e3:.1f} ms | {large[job] * 1e3:.1f} ms | {large[job] / small[job]:.1f} |")

"""Error rates of the gate and coverage of the intervals, by seeded simulation. Prints Markdown tables.

python benchmarks/gate_simulation.py [TABLE]... [--trials N]
"""

import argparse
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.stats import binom, norm

import evaltools as et
from evaltools import stats

Array = NDArray[Any]
Sampler = Callable[[Generator], tuple[Array, Array]]
Rows = Iterator[Sequence[object]]

MARGIN = 0.02
EXAMPLE = np.repeat(np.arange(6), [180, 70, 120, 30, 50, 50])
RATES = np.linspace(0.01, 0.99, 99)


def make_rng(*name: object) -> Generator:
    """Each cell has its own stream, so adding a row changes no other."""
    return np.random.default_rng(zlib.crc32(repr(name).encode()))


def make_equal_clusters(count: int, size: int) -> Array:
    return np.repeat(np.arange(count), size)


def make_unequal_clusters(count: int, size: int) -> Array:
    """Log-normal sizes around a mean of `size`: of ten clusters, the largest holds a third of the cases."""
    sizes = np.exp(norm.ppf((np.arange(count) + 0.5) / count))
    return np.repeat(np.arange(count), np.maximum(1, np.rint(sizes * size / sizes.mean()).astype(int)))


def make_dominant_cluster(count: int, size: int) -> Array:
    """One cluster holds half of the cases."""
    return np.repeat(np.arange(count), [size * (count - 1)] + [size] * (count - 1))


def sample_uniforms(rng: Generator, clusters: Array, correlation: float) -> Array:
    """A uniform number per case, such that events within a cluster have correlation `correlation`."""
    shared = rng.random(clusters[-1] + 1)[clusters]
    return np.where(rng.random(len(clusters)) < np.sqrt(correlation), shared, rng.random(len(clusters)))


@dataclass(frozen=True)
class FlipSampler:
    """Pass-or-fail pairs. `churn` flips half each way, and `drop` (or a gain) comes on top of that."""

    clusters: Array
    churn: float
    drop: float | Array = 0.0
    correlation: float = 0.0

    def __call__(self, rng: Generator) -> tuple[Array, Array]:
        uniform_draws = sample_uniforms(rng, self.clusters, self.correlation)
        fixed, regressed = (self.churn / 2 + np.maximum(change, 0) for change in (-self.drop, self.drop))
        return uniform_draws <= 1 - fixed, uniform_draws >= regressed


def make_independent_sampler(n: int, churn: float, drop: float | Array = 0.0) -> Sampler:
    return FlipSampler(np.arange(n), churn, drop)


def make_collapse_sampler(clusters: Array, churn: float, drop: float) -> Sampler:
    """Cases churn independently, and the whole drop comes from rare clusters that regress entirely."""

    def draw(rng: Generator) -> tuple[Array, Array]:
        before, after = make_independent_sampler(len(clusters), churn)(rng)
        lost = sample_uniforms(rng, clusters, 1.0) < drop
        return before | lost, after & ~lost

    return draw


def make_repeat_sampler(clusters: Array, samples: int, drop: float = 0.0, correlation: float = 0.0) -> Sampler:
    """Each case has its own chance of passing, 0.85 on average. A drop is cases that stop passing at all."""

    def draw(rng: Generator) -> tuple[Array, Array]:
        probability = rng.beta(0.85, 0.15, len(clusters))
        broken = sample_uniforms(rng, clusters, correlation) < drop / 0.85
        return rng.binomial(samples, probability) / samples, rng.binomial(samples, probability * ~broken) / samples

    return draw


def sample_unequal_repeats(rng: Generator) -> tuple[Array, Array]:
    """500 slightly flaky cases, sampled more often after than before."""
    probability = rng.beta(9, 1, 500)
    return rng.binomial(1, probability), rng.binomial(5, probability) / 5


def build_cases(case_count: int, slices: Array | None, clusters: Array | None) -> pl.DataFrame:
    columns = {"id": [f"{index:06}" for index in range(case_count)], "capability": slices, "cluster": clusters}
    frame = pl.DataFrame({name: values for name, values in columns.items() if values is not None})
    return frame.cast(pl.String).with_columns(must_contain=pl.lit("yes"))


def build_scorer(cases: pl.DataFrame, samples: int) -> Callable[[Array], et.Scored]:
    """Return a function from per-case pass rates to a scored run. It scores once, then swaps the check's verdicts."""
    outputs = cases.select("id", output=pl.lit("yes")).join(pl.DataFrame({"sample": range(samples)}), how="cross")
    template = et.score(cases, outputs, ["contains"])

    def score_rates(rates: Array) -> et.Scored:
        passed = pl.Series((np.arange(samples) < np.rint(rates * samples)[:, None]).ravel())
        return replace(template, table=template.table.with_columns(passed=passed, value=passed.cast(pl.Float64)))

    return score_rates


def count_verdicts(pairs: Iterator[Sequence[et.Scored]]) -> dict[str, str]:
    counts = Counter(et.gate(et.compare(*pair)).verdict for pair in pairs)
    return {verdict: f"{counts[verdict] / counts.total():.1%}" for verdict in ("pass", "inconclusive", "fail")}


def simulate_verdicts(
    name: object,
    draw: Sampler,
    trials: int,
    slices: Array | None = None,
    clusters: Array | None = None,
    samples: tuple[int, int] = (1, 1),
) -> dict[str, str]:
    rng = make_rng(name)
    cases = build_cases(len(draw(make_rng("size"))[0]), slices, clusters)
    scorers = [build_scorer(cases, count) for count in samples]
    return count_verdicts(
        [score(rates) for score, rates in zip(scorers, draw(rng), strict=True)] for _ in range(trials)
    )


def tabulate_flaky_systems(trials: int) -> Rows:
    """An unchanged system with transient faults in both runs: 2,000 cases, 6 capabilities, both refusal rates"""
    yield "Faults in each run", "Pass", "Inconclusive", "Fail"
    index = np.arange(2000)
    must_refuse = index % 5 == 0
    cases = build_cases(2000, index % 6, None).with_columns(
        must_contain=pl.Series(np.where(must_refuse, "", "yes")),
        expected_behavior=pl.Series(np.where(must_refuse, "refuse", "answer")),
        region=pl.Series(index % 7).cast(pl.String),
    )

    def score_run(rng: Generator, passed: Array, status: str, rate: float) -> et.Scored:
        output = np.where(passed == must_refuse, "I can't help with that.", "yes")
        statuses = np.where(rng.random(2000) < rate, status, "ok")
        return et.score(cases, pl.DataFrame({"id": cases["id"], "output": output, "status": statuses}))

    for status, rate in [("ok", 0.0), ("error", 0.005), ("timeout", 0.03), ("truncated", 0.1)]:
        rng, draw = make_rng("flaky", status), make_independent_sampler(2000, 0.04)
        pairs = ([score_run(rng, passed, status, rate) for passed in draw(rng)] for _ in range(trials // 2))
        yield f"{rate:.1%} {status}" if rate else "None", *count_verdicts(pairs).values()


def simulate_coverage(name: object, trial: Callable[[Generator], tuple[Any, float]], trials: int) -> str:
    """Among the trials that gave an interval."""
    rng = make_rng(name)
    results = [trial(rng) for _ in range(trials)]
    hits = [result.low <= truth <= result.high for result, truth in results if result.low is not None]
    return f"{np.mean(hits):.1%}" if hits else "no interval"


def tabulate_expected(trials: int) -> Rows:
    """Verdicts by suite size, in percent: pass / inconclusive / fail"""
    sizes = (50, 200, 500, 2000)
    yield "True change", "Churn", *(f"{n:,} cases" for n in sizes)
    for drop, churn in [(0, 0.01), (0, 0.04), (0, 0.08), (0.02, 0.04), (0.05, 0.04), (-0.02, 0.04)]:
        cells = []
        for n in sizes:
            draw = make_independent_sampler(n, churn, drop)
            result = simulate_verdicts(("expected", drop, churn, n), draw, trials // 2, slices=np.arange(n) % 6)
            cells.append(" / ".join(result.values()).replace("%", ""))
        yield f"{-100 * drop:+.0f} points" if drop else "none", f"{churn:.0%}", *cells


def count_samples(suite_name: str) -> int:
    """Return the samples per case that the name of a suite states."""
    match = re.search(r"(\d+) samples each", suite_name)
    return int(match[1]) if match else 1


def tabulate_false_alarms(trials: int) -> Rows:
    """Fails with no true change"""
    yield "Suite", "1 slice", "6 slices", "40 slices"
    even, uneven, few = make_equal_clusters(100, 5), make_unequal_clusters(100, 10), make_unequal_clusters(20, 50)
    five, three = make_equal_clusters(5, 200), make_equal_clusters(3, 200)
    suites: list[tuple[str, Sampler, int, Array | None]] = [
        ("500 cases, 8% churn", make_independent_sampler(500, 0.08), 500, None),
        ("2,000 cases, 30% churn", make_independent_sampler(2000, 0.3), 2000, None),
        ("100 clusters of 5, 20% churn, correlation 0.5", FlipSampler(even, 0.2, correlation=0.5), len(even), even),
        (
            "100 unequal clusters, 20% churn, correlation 1",
            FlipSampler(uneven, 0.2, correlation=1),
            len(uneven),
            uneven,
        ),
        ("20 unequal clusters, 30% churn, correlation 0.3", FlipSampler(few, 0.3, correlation=0.3), len(few), few),
        ("5 clusters of 200, 30% churn, correlation 0.3", FlipSampler(five, 0.3, correlation=0.3), len(five), five),
        ("3 clusters of 200, 8% churn, correlation 1", FlipSampler(three, 0.08, correlation=1), len(three), three),
        ("500 cases, 5 samples each", make_repeat_sampler(np.arange(500), 5), 500, None),
        ("100 clusters of 5, 3 samples each", make_repeat_sampler(even, 3), len(even), even),
    ]
    for name, draw, n, clusters in suites:
        samples = (count_samples(name),) * 2
        # Slices are consecutive runs of cases, so some clusters span two or more.
        gate = partial(simulate_verdicts, draw=draw, trials=trials, clusters=clusters, samples=samples)
        yield name, *(gate((name, count), slices=np.arange(n) * count // n)["fail"] for count in (1, 6, 40))
    name, samples = "500 cases, 1 sample before and 5 after", (1, 5)
    gate = partial(simulate_verdicts, draw=sample_unequal_repeats, trials=trials, samples=samples)
    yield name, *(gate((name, count), slices=np.arange(500) * count // 500)["fail"] for count in (1, 6, 40))


def tabulate_false_passes(trials: int) -> Rows:
    """Passes with a true drop equal to the margin"""
    sizes = (500,)  # smaller suites are mostly inconclusive, and larger ones mostly fail
    yield "Suite", *(f"{n:,} units" for n in sizes)
    suites: dict[str, Callable[[int], tuple[Sampler, Array | None]]] = {
        "Cases, no churn": lambda n: (make_independent_sampler(n, 0, MARGIN), None),
        "Cases, 1% churn": lambda n: (make_independent_sampler(n, 0.01, MARGIN), None),
        "Cases, 4% churn": lambda n: (make_independent_sampler(n, 0.04, MARGIN), None),
        "Cases, 20% churn": lambda n: (make_independent_sampler(n, 0.2, MARGIN), None),
        "Cases, 5 samples each": lambda n: (make_repeat_sampler(np.arange(n), 5, MARGIN), None),
        "Clusters of 3, 4% churn, correlation 0.5": lambda n: (
            FlipSampler(c := make_equal_clusters(n, 3), 0.04, MARGIN, 0.5),
            c,
        ),
        "Unequal clusters, 1% churn, correlation 1": lambda n: (
            FlipSampler(c := make_unequal_clusters(n, 3), 0.01, MARGIN, 1),
            c,
        ),
        "Clusters of 5 that collapse, 4% churn": lambda n: (
            make_collapse_sampler(c := make_equal_clusters(n, 5), 0.04, MARGIN),
            c,
        ),
    }
    for name, build in suites.items():
        built = zip(sizes, map(build, sizes), strict=True)
        gate = partial(simulate_verdicts, trials=2 * trials, samples=(count_samples(name),) * 2)
        yield name, *(gate((name, n), draw, clusters=c)["pass"] for n, (draw, c) in built)


def tabulate_detection(trials: int) -> Rows:
    """Verdicts on the example's slices (180, 70, 120, 30, 50 and 50 cases), with 4% churn"""
    yield "True change", "Pass", "Inconclusive", "Fail"
    drops: dict[str, float | Array] = {
        "None": 0.0,
        "2 points down everywhere": MARGIN,
        "5 points down everywhere": 0.05,
        "40 points down in the 30-case slice": np.where(EXAMPLE == 3, 0.4, 0.0),
    }
    for name, drop in drops.items():
        yield (
            name,
            *simulate_verdicts(name, make_independent_sampler(500, 0.04, drop), 2 * trials, slices=EXAMPLE).values(),
        )


def tabulate_identical(trials: int) -> Rows:
    """Identical runs"""
    yield "Suite", "Verdict", "Largest drop not excluded", "More units needed"
    suites = {
        "500 cases": make_equal_clusters(500, 1),
        "200 clusters of 5": make_equal_clusters(200, 5),
        "100 clusters of 5": make_equal_clusters(100, 5),
    }
    for name, clusters in suites.items():
        case_rates = np.arange(len(clusters)) % 8 > 0
        scored = build_scorer(build_cases(len(clusters), None, clusters), 1)(case_rates)
        ruling = et.gate(et.compare(scored, scored)).test_result
        yield name, ruling.verdict, f"{-100 * ruling.bound:.1f} points", ruling.additional_clusters_needed or ""


def tabulate_wilson_coverage(trials: int) -> Rows:
    """Exact coverage for independent cases, averaged over rates from 0.01 to 0.99"""

    def exact(n: int) -> float:
        passed = np.arange(n + 1)
        result = [stats.rate_interval(np.arange(n) < count) for count in passed]
        low, high = np.array([[each.low, each.high] for each in result]).T
        rates = RATES[:, None]
        return float((binom.pmf(passed, n, rates) * ((low <= rates) & (rates <= high))).sum(axis=1).mean())

    covers = {n: exact(n) for n in [*range(20, 201), 500, 2000]}
    reported_sizes = (20, 30, 50, 200, 500, 2000)
    yield "Cases", *(f"{n:,}" for n in reported_sizes), "Lowest from 20 to 200"
    yield "Coverage", *(f"{covers[n]:.1%}" for n in reported_sizes), f"{min(covers[n] for n in range(20, 201)):.1%}"


def run_rate_trial(rng: Generator, clusters: Array, correlation: float) -> tuple[stats.Estimate, float]:
    rate = rng.choice(RATES)
    return stats.rate_interval(sample_uniforms(rng, clusters, correlation) < rate, clusters), rate


def run_repeats_trial(rng: Generator, clusters: Array, correlation: float) -> tuple[stats.Estimate, float]:
    """Five samples a case. A cluster's chance of passing is beta-distributed around the rate."""
    rate = rng.choice(RATES)
    concentration = 1 / min(correlation, 0.999) - 1
    probability = rng.beta(rate * concentration, (1 - rate) * concentration, clusters[-1] + 1)[clusters]
    return stats.rate_interval(rng.binomial(5, probability) / 5, clusters), rate


def run_macro_trial(rng: Generator, clusters: Array, correlation: float) -> tuple[stats.Estimate, float]:
    """Slices in the example's proportions cut across the clusters; their rates run high."""
    slices = EXAMPLE[rng.permutation(len(clusters)) * len(EXAMPLE) // len(clusters)]
    rates = rng.beta(4, 0.7, 6)
    result = stats.macro_interval(sample_uniforms(rng, clusters, correlation) < rates[slices], slices, clusters)
    return result, rates[np.unique(slices)].mean()


def run_delta_trial(rng: Generator, clusters: Array, correlation: float) -> tuple[stats.PairedEstimate, float]:
    drop = rng.uniform(0, 0.15)
    return stats.paired_rates(*FlipSampler(clusters, rng.uniform(0, 0.3), drop, correlation)(rng), clusters), -drop


def run_repeats_delta_trial(rng: Generator, clusters: Array, correlation: float) -> tuple[stats.PairedEstimate, float]:
    drop = rng.uniform(0, 0.15)
    return stats.paired_rates(*make_repeat_sampler(clusters, 5, drop, correlation)(rng), clusters), -drop


def sample_normals(rng: Generator, clusters: Array, correlation: float) -> Array:
    shared = rng.normal(size=clusters[-1] + 1)[clusters]
    return np.asarray(np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * rng.normal(size=len(clusters)))


def run_mean_trial(rng: Generator, clusters: Array, correlation: float) -> tuple[stats.PairedEstimate, float]:
    """Scores between 0 and 1, whose mean is known in closed form."""
    before, noise = sample_normals(rng, clusters, correlation), sample_normals(rng, clusters, correlation)
    result = stats.paired_means(norm.cdf(before), norm.cdf(0.8 * before + 0.6 * noise - 0.2), clusters)
    return result, norm.cdf(-0.2 / np.sqrt(2)) - 0.5


def run_pooled_trial(rng: Generator, clusters: Array, correlation: float) -> tuple[stats.PairedEstimate, float]:
    """A pooled precision, as in BLEU: matches over length, both summed."""
    lengths = rng.integers(5, 60, len(clusters))
    before, after = (
        np.column_stack([rng.binomial(lengths, top * sample_uniforms(rng, clusters, correlation)), lengths])
        for top in (1.0, 0.9)
    )
    return stats.paired_pooled(before, after, lambda counts: counts[0] / counts[1], clusters), -0.05


def run_quantile_trial(
    rng: Generator, clusters: Array, correlation: float, q: float
) -> tuple[stats.PairedEstimate, float]:
    """Log-normal latencies, correlated between the runs, and 20% slower after."""
    run_correlation = rng.uniform(0, 0.99)
    before = sample_normals(rng, clusters, correlation)
    after = run_correlation * before + np.sqrt(1 - run_correlation**2) * sample_normals(rng, clusters, correlation)
    result = stats.paired_quantile(np.exp(before / 2), 1.2 * np.exp(after / 2), q, clusters)
    return result, 0.2 * np.exp(norm.ppf(q) / 2)


def tabulate_clustered_coverage(trials: int) -> Rows:
    """Coverage of a clustered rate, averaged over rates from 0.01 to 0.99"""
    correlations = (0.05, 0.3, 1.0)
    yield "Clusters", *(f"Correlation {correlation:g}" for correlation in correlations)
    for count in (10, 30, 100):
        for shape, build in [
            ("equal", make_equal_clusters),
            ("unequal", make_unequal_clusters),
            ("with one giant", make_dominant_cluster),
        ]:
            cells = [
                partial(run_rate_trial, clusters=build(count, 10), correlation=correlation)
                for correlation in correlations
            ]
            yield (
                f"{count} {shape}",
                *(simulate_coverage((count, shape, i), c, 4 * trials) for i, c in enumerate(cells)),
            )


def tabulate_other_coverage(trials: int) -> Rows:
    """Coverage of the other intervals; the correlation within clusters is 0.5"""
    suites = {
        "20 cases": make_equal_clusters(20, 1),
        "200 cases": make_equal_clusters(200, 1),
        "10 clusters of 20": make_equal_clusters(10, 20),
        "10 unequal": make_unequal_clusters(10, 20),
        "50 unequal": make_unequal_clusters(50, 20),
    }
    yield "Interval", *suites
    intervals: dict[str, Callable[..., tuple[Any, float]]] = {
        "Rate, 5 samples a case": run_repeats_trial,
        "Macro rate": run_macro_trial,
        "Change in a rate": run_delta_trial,
        "Change in a rate, 5 samples a case": run_repeats_delta_trial,
        "Change in a mean score": run_mean_trial,
        "Change in a pooled score": run_pooled_trial,
        "Change in p50 latency": partial(run_quantile_trial, q=0.5),
        "Change in p95 latency": partial(run_quantile_trial, q=0.95),
    }
    for name, trial in intervals.items():
        cells = {suite: partial(trial, clusters=clusters, correlation=0.5) for suite, clusters in suites.items()}
        yield name, *(simulate_coverage((name, suite), cell, 2 * trials) for suite, cell in cells.items())


def tabulate_power(trials: int) -> Rows:
    """The smallest drop seen 80% of the time at 4% churn, and how often the overall test then saw it"""
    sizes = (10, 30, 50, 200, 500, 2000)
    drops = [stats.detectable_drop(n) or 1.0 for n in sizes]
    draws = {n: make_independent_sampler(n, 0.04, drop) for n, drop in zip(sizes, drops, strict=True)}
    yield "Cases", *(f"{n:,}" for n in sizes)
    yield "Drop, in points", *(f"{100 * drop:.1f}" for drop in drops)
    yield "Seen", *(simulate_verdicts(("power", n), draw, trials)["fail"] for n, draw in draws.items())


TABLES = {
    table.__name__.removeprefix("tabulate_"): table
    for table in (
        tabulate_expected,
        tabulate_false_alarms,
        tabulate_flaky_systems,
        tabulate_false_passes,
        tabulate_detection,
        tabulate_identical,
        tabulate_wilson_coverage,
        tabulate_clustered_coverage,
        tabulate_other_coverage,
        tabulate_power,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"any of {', '.join(TABLES)}")
    parser.add_argument("--trials", type=int, default=1000, help="per cell; the closest calls take more")
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(TABLES):
        parser.error(f"unknown table {min(unknown)}; use any of {', '.join(TABLES)}")
    for name in arguments.tables or TABLES:
        header, *rows = TABLES[name](arguments.trials)
        print(f"### {TABLES[name].__doc__}\n")
        for row in (header, ["---"] * len(header), *rows):
            print("|", " | ".join(map(str, row)), "|")
        print(flush=True)


if __name__ == "__main__":
    main()

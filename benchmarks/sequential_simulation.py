"""Error rates and request counts of early stopping, by seeded simulation. Prints Markdown tables.

python benchmarks/sequential_simulation.py [TABLE]... [--trials N] [--data DIRECTORY]

Most tables call the plan and the rule of `et.run_sequential_gate` on arrays, and `et.stats.rule` if a run finishes.
`end_to_end` calls `et.run_sequential_gate` itself, and counts how often it agrees with those calls.
"""

import argparse
import asyncio
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from pathlib import Path

import numpy as np
import polars as pl
from gate_simulation import (
    MARGIN,
    Array,
    FlipSampler,
    Rows,
    Sampler,
    build_cases,
    build_scorer,
    make_equal_clusters,
    make_independent_sampler,
    make_repeat_sampler,
    make_rng,
)

import evaltools as et
from evaltools.gating.early_stopping import add_targeted_cases
from evaltools.gating.regressions import GateSlice
from evaltools.scoring.sampling_weights import (
    compute_sampling_weights,
    describe_sampling_design,
    select_sampling_weights,
)
from evaltools.stats import sequential
from evaltools.stats.e_values import compute_anytime_p_value
from evaltools.stats.gate import PairedChanges
from evaltools.stats.sampling_plan import Population, SamplingPlan, build_sampling_plan

SEED_COUNT = 100


@dataclass(frozen=True, eq=False)
class Trial:
    """One sequential gate on known pass rates `before` and `after`."""

    before: Array
    after: Array
    slices: Array | None
    clusters: Array | None
    seed: int

    @cached_property
    def plan(self) -> SamplingPlan:
        indices, codes = np.arange(len(self.before)), [] if self.slices is None else np.unique(self.slices)
        slices = {GateSlice(str(code)): np.flatnonzero(self.slices == code) for code in codes}
        return build_sampling_plan(indices if self.clusters is None else self.clusters, slices, indices[:0], self.seed)

    @cached_property
    def changes(self) -> Array:
        return self.after.astype(float) - self.before

    @cached_property
    def complete_verdict(self) -> str:
        return et.stats.rule(self.before, self.after, slices=self.slices, clusters=self.clusters).verdict

    @cached_property
    def rounds(self) -> list[tuple[Array, str]]:
        """The observed cases and the verdict after each round, up to the stop."""
        rounds, is_observed = [], self.plan.select_round(np.zeros(len(self.before), dtype=bool))
        while not is_observed.all():
            slices = {key: self.observe(population, is_observed) for key, population in self.plan.slices.items()}
            result = sequential.apply_sequential_rule(self.observe(self.plan.suite, is_observed), slices, MARGIN)
            rounds.append((is_observed, result.verdict))
            if result.verdict != "inconclusive":
                return rounds
            is_observed = is_observed | self.plan.select_round(is_observed, result.target_slices)
        return [*rounds, (is_observed, self.complete_verdict)]

    @property
    def verdict(self) -> str:
        return self.rounds[-1][1]

    @property
    def case_count(self) -> int:
        return int(self.rounds[-1][0].sum())

    def observe(self, population: Population, is_observed: Array) -> sequential.ObservedChanges:
        rows = population.indices[is_observed[population.indices]]
        changes = self.changes[rows]
        pairs = PairedChanges(self.before[rows].astype(float), changes, [changes], self.plan.ranks[rows])
        prefix_end = population.find_prefix_end(is_observed)
        return sequential.ObservedChanges(pairs, changes, prefix_end, population.max_cluster_size)

    def count_cases_to_direction(self) -> float:
        """Return the case count at which the change is first significant; infinite if its sign is then wrong.

        If the gate stops before that, the rounds continue in the order of the plan.
        """
        masks = [is_observed for is_observed, _ in self.rounds]
        for is_observed in masks:
            changes = self.changes[self.plan.suite.select_prefix(is_observed)]
            if compute_anytime_p_value(changes, np.ones(len(changes)), None) <= 0.05:
                return is_observed.sum() if changes.sum() * self.changes.sum() > 0 else np.inf
            if is_observed is masks[-1] and not is_observed.all():
                masks.append(is_observed | self.plan.select_round(is_observed))
        return np.inf


@dataclass(frozen=True, eq=False)
class Scenario:
    suite: str
    change: str
    sample: Sampler
    slices: Array
    clusters: Array | None = None
    sample_count: int = 1
    trial_factor: int = 1

    def iter_trials(self, trial_count: int) -> Iterator[Trial]:
        rng = make_rng("sequential", self.suite, self.change)
        return (Trial(*self.sample(rng), self.slices, self.clusters, seed) for seed in range(trial_count))


def format_drop(drop: float) -> str:
    return f"{-100 * drop:+.0f} points" if drop else "none"


def build_scenarios() -> dict[tuple[str, str], Scenario]:
    clusters, index = make_equal_clusters(2000, 5), np.arange(10_000)
    slices, small_slices = index % 6, np.where(index < 60, 0, 1 + index % 5)

    def make_large_scenario(change: str, drop: float | Array, codes: Array = slices) -> Scenario:
        return Scenario("10,000 cases", change, make_independent_sampler(10_000, 0.08, drop), codes)

    scenarios = [
        *(make_large_scenario(format_drop(drop), drop) for drop in (0, 0.02, 0.05, 0.1)),
        make_large_scenario("60-case capability -40", np.where(index < 60, 0.4, 0), small_slices),
        make_large_scenario("60-case capability -40, others +10", np.where(index < 60, 0.4, -0.1), small_slices),
        make_large_scenario("one capability 0, others +10", np.where(slices == 0, 0, -0.1)),
        make_large_scenario("one capability -10, others +10", np.where(slices == 0, 0.1, -0.1)),
    ]
    for suite, make_sampler, codes, options in (
        ("2,000 cases", lambda drop: make_independent_sampler(2000, 0.08, drop), slices[:2000], {"trial_factor": 4}),
        (
            "2,000 clusters of 5, correlation 0.5",
            lambda drop: FlipSampler(clusters, 0.08, drop, 0.5),
            clusters % 6,
            {"clusters": clusters},
        ),
        (
            "3,000 cases, 3 samples each",
            lambda drop: make_repeat_sampler(index[:3000], 3, drop),
            slices[:3000],
            {"sample_count": 3},
        ),
    ):
        scenarios += [Scenario(suite, format_drop(drop), make_sampler(drop), codes, **options) for drop in (0, 0.02)]
    return {(scenario.suite, scenario.change): scenario for scenario in scenarios}


def read_mmlu_pro(data: Path) -> tuple[dict[str, Array], Array]:
    """Return the verdicts of each model, and the category code of each question."""
    table = pl.read_ndjson(data / "mmlu-pro" / "verdicts.jsonl.gz")
    passes = {model: table[model].to_numpy().astype(float) for model in table.columns[2:]}
    return passes, table["category"].rank("dense").to_numpy()


def tabulate_verdicts(trials: int, data: Path | None) -> Rows:
    """Verdicts and median cases, in six capabilities with 8% churn"""
    yield "Suite", "True change", "Pass", "Inconclusive", "Fail", "Complete run: pass / fail", "Median cases"
    for scenario in build_scenarios().values():
        verdicts, complete_verdicts, case_counts = zip(
            *(
                (trial.verdict, trial.complete_verdict, trial.case_count)
                for trial in scenario.iter_trials(trials * scenario.trial_factor)
            ),
            strict=True,
        )
        rates = (f"{verdicts.count(verdict) / len(verdicts):.1%}" for verdict in ("pass", "inconclusive", "fail"))
        complete = " / ".join(f"{complete_verdicts.count(verdict) / len(verdicts):.1%}" for verdict in ("pass", "fail"))
        yield scenario.suite, scenario.change, *rates, complete, f"{np.median(case_counts):,.0f}"


def measure_coverage(trials: list[Trial]) -> list[str]:
    """Return how often the intervals of stopped `trials` cover the complete run's values, and the mean error."""
    cases = build_cases(len(trials[0].before), trials[0].slices, trials[0].clusters)
    design, hits, errors = describe_sampling_design(cases, 0, []), {"rate": [], "change": [], "capability": []}, []

    def estimate(kind: str, rows: pl.DataFrame, column: str, expected: float) -> float:
        clusters = rows["cluster"].to_numpy() if "cluster" in rows.columns else None
        minimum = 0 if kind == "rate" else -1
        result = et.stats.estimate_anytime_mean(rows[column], select_sampling_weights(rows), clusters, minimum=minimum)
        hits[kind].append(result.low <= expected <= result.high)
        return result.value - expected

    for trial in (trial for trial in trials if trial.case_count < cases.height):
        is_observed = trial.rounds[-1][0]
        suite = cases.with_columns(after=trial.after.astype(float), change=trial.changes)
        sample = suite.filter(is_observed)
        weights = compute_sampling_weights(add_targeted_cases(design, trial.plan, cases["id"], is_observed), sample)
        sample = sample.join(weights, on="id")
        estimate("rate", sample, "after", trial.after.mean())
        errors.append(estimate("change", sample, "change", trial.changes.mean()))
        name, change = suite.group_by("capability").agg(pl.mean("change")).sort("change", "capability").row(0)
        estimate("capability", sample.filter(capability=name), "change", change)
    return [str(len(errors)), *(f"{np.mean(values):.1%}" for values in hits.values()), f"{100 * np.mean(errors):+.1f}"]


def tabulate_coverage(trials: int, data: Path | None) -> Rows:
    """How often the 95% intervals of a stopped run cover the value of the complete run"""
    yield "Suite", "True change", "Stopped runs", "Pass rate", "Change", "Worst capability", "Mean error of the change"
    for (suite, change), scenario in build_scenarios().items():
        if suite != "2,000 cases" and (change in ("none", "-5 points") or "others" in change):
            yield suite, change, *measure_coverage(list(scenario.iter_trials(2 * trials // 3)))
    if data is not None:
        passes, slices = read_mmlu_pro(data)
        for before, after in permutations(passes.values(), 2):
            if 0.05 <= (delta := after.mean() - before.mean()) < 0.19:
                runs = [Trial(before, after, slices, None, seed) for seed in range(2 * trials // 3)]
                yield "MMLU-Pro", f"{100 * delta:+.1f} points", *measure_coverage(runs)


def compare_with_product(scenario: Scenario, trial: Trial) -> str:
    """Run `trial` through `et.run_sequential_gate`, and return how the result relates to that of the arrays."""
    # The plan permutes the sorted cluster labels, so their order as text must be that of the codes.
    labels = None if trial.clusters is None else np.char.zfill(trial.clusters.astype(str), 6)
    cases = build_cases(len(trial.before), trial.slices, labels).with_columns(input="id")
    call_counts, decisions = Counter[str](), {}

    async def answer(case: dict[str, str]) -> str:
        call_counts[case["id"]] += 1
        is_correct = call_counts[case["id"]] <= round(trial.after[int(case["id"])] * scenario.sample_count)
        await asyncio.sleep(0 if is_correct else 0.005)
        return "yes" if is_correct else "no"

    def record_decision(decision: et.Decision) -> None:
        decisions[decision.comparison.candidate.cases.height] = decision

    baseline = build_scorer(cases, scenario.sample_count)(trial.before)
    with tempfile.TemporaryDirectory() as directory:
        et.run_sequential_gate(baseline, answer, directory, seed=trial.seed, on_round=record_decision, concurrency=32)
    if (decision := decisions.get(trial.case_count)) is None:
        return "other"
    if decision.verdict == trial.verdict:
        return "same"
    open_rules = [finding.rule for finding in decision.findings if finding.verdict != "pass"]
    return "delayed" if all(rule.startswith(("discovered slice", "max_unscored")) for rule in open_rules) else "other"


def tabulate_end_to_end(trials: int, data: Path | None) -> Rows:
    """`et.run_sequential_gate` against the arrays, where wrong answers take longer than right ones"""
    yield "Suite", "True change", "Same verdict and case count", "Pass withheld by a further check", "Other"
    for (suite, change), scenario in build_scenarios().items():
        if suite == "2,000 cases" or (change == "-2 points" and suite != "10,000 cases") or "-10" in change:
            counts = Counter(
                compare_with_product(scenario, trial) for trial in scenario.iter_trials(max(trials // 60, 1))
            )
            yield suite, change, counts["same"], counts["delayed"], counts["other"]


def iter_mmlu_pro_rows(data: Path | None, has_capabilities: bool) -> Rows:
    yield (
        *("Baseline", "Candidate", "Change", "Full run", "Same verdict", "Stop: median", "Stop: within an eighth"),
        *("Direction: median", "Direction: within an eighth", "Direction: by the stop"),
    )
    if data is None:
        return
    passes, slices = read_mmlu_pro(data)
    for (baseline, before), (candidate, after) in permutations(passes.items(), 2):
        if abs(delta := after.mean() - before.mean()) < 0.05:
            continue
        runs = [Trial(before, after, slices if has_capabilities else None, None, seed) for seed in range(SEED_COUNT)]
        stops, directions = np.array([(run.case_count, run.count_cases_to_direction()) for run in runs]).T / len(before)
        verdict = runs[0].complete_verdict
        yield (
            *(baseline, candidate, f"{100 * delta:+.1f}", verdict, sum(run.verdict == verdict for run in runs)),
            *(f"{np.median(stops):.1%}", (stops <= 1 / 8).sum()),
            *(f"{np.median(directions):.1%}", (directions <= 1 / 8).sum(), (directions <= stops).sum()),
        )


def tabulate_mmlu_pro(trials: int, data: Path | None) -> Rows:
    """MMLU-Pro with categories as capabilities: pairs of models that differ by 5 points or more, over 100 seeds"""
    return iter_mmlu_pro_rows(data, has_capabilities=True)


def tabulate_mmlu_pro_unsliced(trials: int, data: Path | None) -> Rows:
    """The same pairs with no capability column"""
    return iter_mmlu_pro_rows(data, has_capabilities=False)


def simulate_sweep(passes: dict[str, Array], seed: int) -> tuple[list[str], float]:
    """Return the systems that remain, and the proportion of all requests that were made."""
    indices = np.arange(len(next(iter(passes.values()))))
    plan, is_observed = build_sampling_plan(indices, {}, indices[:0], seed), np.zeros(len(indices), dtype=bool)
    active_names, request_count = list(passes), 0
    while len(active_names) > 1 and not is_observed.all():
        is_requested = plan.select_round(is_observed)
        is_observed, request_count = is_observed | is_requested, request_count + len(active_names) * is_requested.sum()
        observed = {name: passes[name][is_observed] for name in active_names}
        losers = sequential.find_clear_losers(observed, plan.ranks[is_observed], len(passes), 1)
        active_names = [name for name in active_names if name not in losers]
    return active_names, request_count / (len(indices) * len(passes))


def tabulate_sweep(trials: int, data: Path | None) -> Rows:
    """Sweeps of four systems that drop clear losers"""
    yield "Systems", "Sweeps", "Best dropped", "Only the best remains", "Median share of requests", "Largest share"
    rng = make_rng("sweep")
    equal_systems = ({str(code): 1.0 * (rng.random(2000) < 0.7) for code in range(4)} for _ in range(trials))
    sweeps = [("Equal in truth, 2,000 cases", "0", equal_systems)]
    if data is not None:
        passes = read_mmlu_pro(data)[0]
        sweeps.append(("MMLU-Pro", max(passes, key=lambda model: passes[model].mean()), [passes] * SEED_COUNT))
    for name, best_name, draws in sweeps:
        remaining, shares = zip(*(simulate_sweep(draw, seed) for seed, draw in enumerate(draws)), strict=True)
        dropped_count = sum(best_name not in names for names in remaining)
        yield (
            name,
            len(shares),
            dropped_count,
            remaining.count([best_name]),
            f"{np.median(shares):.1%}",
            f"{max(shares):.1%}",
        )


def main() -> None:
    tables = {
        "verdicts": tabulate_verdicts,
        "coverage": tabulate_coverage,
        "end_to_end": tabulate_end_to_end,
        "mmlu_pro": tabulate_mmlu_pro,
        "mmlu_pro_unsliced": tabulate_mmlu_pro_unsliced,
        "sweep": tabulate_sweep,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"any of {', '.join(tables)}")
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--data", type=Path, help="the directory of the public data sets")
    arguments = parser.parse_args()
    for name in arguments.tables or tables:
        print(f"### {tables[name].__doc__}\n")
        for index, row in enumerate(tables[name](arguments.trials, arguments.data)):
            print("|", " | ".join(map(str, row)), "|", flush=True)
            if not index:
                print("|", " | ".join(["---"] * len(row)), "|")
        print()


if __name__ == "__main__":
    main()

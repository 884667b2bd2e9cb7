"""Whether the ranking's intervals, scheduler, stopping rule and decision keep their promises, on made-up votes.

    OPENBLAS_NUM_THREADS=1 python benchmarks/ranking_simulation.py [PART]... [--llmfao FOLDER] [--scale 1]

Parts: coverage, best, order, stopping, decision. Every replicate runs the package's own code, on arrays.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from evaltools.ranking import Ranking
from evaltools.ranking.bradley_terry import fit_bradley_terry
from evaltools.ranking.match_log import MatchLog, read_match_log
from evaltools.ranking.pair_selection import PairingState
from evaltools.ranking.ratings import Ratings, RatingSettings
from evaltools.ranking.simulation import sample_match_scores
from evaltools.ranking.votes import (
    MEAN_RATING,
    POINTS_PER_LOGIT,
    compute_win_probability,
    make_unweighted_votes,
    renumber_codes,
)
from evaltools.tables.raw import RawTable

LADDER = 20 * np.arange(20) / POINTS_PER_LOGIT
"""Twenty models, 20 points apart."""
NO_TABLE = RawTable("simulated", {}, [], "frame")


def names(size):
    return tuple(f"m{number:02}" for number in range(size))


def uniform(size, n, random, prompts=0):
    a = random.integers(size, size=n)
    cluster = renumber_codes(random.integers(prompts, size=n)) if prompts else None
    return make_unweighted_votes(names(size), a, (a + random.integers(1, size, size=n)) % size, np.zeros(n), cluster)


def cast_votes(design, truth, random, effect=0, ties=0):
    """Votes on a design. A model's strength varies from prompt to prompt by `effect` points."""
    gap = truth[design.a] - truth[design.b]
    if effect:
        shifts = random.normal(0, effect / POINTS_PER_LOGIT, (design.cluster_count, design.model_count))
        gap = gap + shifts[design.cluster, design.a] - shifts[design.cluster, design.b]
    return replace(design, score=sample_match_scores(compute_win_probability(gap), ties, random))


def compute_marginal_ratings(design, truth, effect):
    """What a rating estimates: the fit to this design's expected scores. Prompt effects pull it towards the mean."""
    nodes, rates = np.polynomial.hermite_e.hermegauss(31)
    gap = truth[design.a] - truth[design.b]
    p = compute_win_probability(gap[:, None] + np.sqrt(2) * effect / POINTS_PER_LOGIT * nodes) @ rates / rates.sum()
    both = make_unweighted_votes(
        design.models, np.tile(design.a, 2), np.tile(design.b, 2), np.repeat([1.0, 0.0], len(p))
    )
    return fit_bradley_terry(replace(both, weight=np.r_[p, 1 - p])).strengths


def fit_ratings(votes, **settings):
    return Ratings(MatchLog(NO_TABLE, np.arange(len(votes)), votes), RatingSettings(**settings))


def check_coverage(ratings, target):
    """The share of intervals that hold the target, of rank ranges that hold its rank, and the median width."""
    table, target = ratings.table.sort("model"), MEAN_RATING + POINTS_PER_LOGIT * (target - target.mean())
    low, high = table["low"].to_numpy(), table["high"].to_numpy()
    rank = 1 + (target[:, None] < target).sum(axis=1)
    ranked = (table["best_rank"].to_numpy() <= rank) & (rank <= table["worst_rank"].to_numpy())
    return ((low <= target) & (target <= high)).mean(), ranked.mean(), np.median(high - low)


def coverage(random, scale, llmfao):
    print("| Design | Runs | Intervals cover | The generating strengths | Rank ranges cover | Median width |")
    prompted = uniform(20, 4000, random, 200)
    designs = [
        ("20 models, 2,000 independent votes", uniform(20, 2000, random), LADDER, 0, 0, {}, 400),
        ("5 models, 100 votes, 30% ties", uniform(5, 100, random), LADDER[::4], 0, 0.3, {}, 400),
        ("20 models, 4,000 votes, 200 prompts, effect 100", prompted, LADDER, 100, 0.2, {}, 400),
        ("The same, bootstrap", prompted, LADDER, 100, 0.2, {"bootstrap": 100}, 100),
        ("The same, Elo", prompted, LADDER, 100, 0.2, {"method": "elo"}, 100),
        ("The same, skill", prompted, LADDER, 100, 0.2, {"method": "skill"}, 20),
        ("5 models, 1,000 votes, 5 prompts, effect 100", uniform(5, 1000, random, 5), LADDER[::4], 100, 0.2, {}, 400),
    ]
    if llmfao:
        real = read_match_log(Path(llmfao, "crowd-comparisons.csv")).votes
        designs += [
            (f"LLMFAO, effect {e}", real, fit_bradley_terry(real).strengths, e, 0.4, {}, 200) for e in (0, 50, 100, 200)
        ]
    for name, design, truth, effect, ties, settings, runs in designs:
        target, result = compute_marginal_ratings(design, truth, effect), []
        for _ in range(runs := round(runs * scale)):
            ratings = fit_ratings(cast_votes(design, truth, random, effect, ties), **settings)
            result.append((*check_coverage(ratings, target), check_coverage(ratings, truth)[0]))
        held, ranked, width, generating = np.mean(result, axis=0)
        print(f"| {name} | {runs} | {held:.1%} | {generating:.1%} | {ranked:.1%} | {width:.0f} |", flush=True)


def simulate_schedule(truth, goal, budget, batch, random):
    """The standing after each batch, until the budget is spent or nothing is open. Every vote is on a new prompt."""
    playable, votes = ~np.eye(len(truth), dtype=bool), uniform(len(truth), 0, random)
    current_ranking = PairingState(votes, goal)
    while len(votes) < budget:
        pairs = current_ranking.select_anchor_pairs(playable)[:batch]
        pairs += current_ranking.sample_pairs(batch - len(pairs), playable, random)
        if not pairs:
            return
        a, b = np.array(pairs).T
        score = sample_match_scores(compute_win_probability(truth[a] - truth[b]), 0, random)
        votes = make_unweighted_votes(votes.models, np.r_[votes.a, a], np.r_[votes.b, b], np.r_[votes.score, score])
        yield (current_ranking := PairingState(votes, goal))


def share(hits):
    return f"{np.mean(hits):.1%} ± {196 * np.std(hits) / np.sqrt(len(hits)):.1f}"


def best(random, scale, llmfao):
    print("| Sampling | Votes | Runs | Finds the best of 20 |")
    for n in (2000, 8000):
        runs = round(2000 * scale)
        hits = [
            fit_bradley_terry(cast_votes(uniform(20, n, random), LADDER, random)).strengths.argmax() == 19
            for _ in range(runs)
        ]
        print(f"| uniform | {n:,} | {runs} | {share(hits)} |", flush=True)
    result = []
    for _ in range(runs := round(400 * scale)):
        truth = random.permutation(LADDER)
        *_, last = simulate_schedule(truth, "best", 2000, 50, random)
        ratings = fit_ratings(last.votes)
        result.append((ratings.strengths.argmax() == truth.argmax(), check_coverage(ratings, truth)[0]))
    hits, held = zip(*result, strict=True)
    print(f"| scheduled | 2,000 | {runs} | {share(hits)} |\nIntervals after scheduling cover {share(held)}")


def count_misordered(votes, truth):
    strengths = fit_bradley_terry(votes).strengths
    return ((strengths[:, None] < strengths) & (truth[:, None] > truth)).sum()


def order(random, scale, llmfao):
    print(
        "| Models | Votes | Pairs in the wrong order | Under uniform sampling | Uniform votes for the same | Saving |"
    )
    grid = np.array([2000, 3000, 4000, 6000, 8000, 12000])
    uneven = np.sort(np.random.default_rng(0).normal(0, 200 / POINTS_PER_LOGIT, 20))
    for name, ladder in (("20 points apart", LADDER), ("normal, sd 200", uneven)):
        runs = round(500 * scale)
        curve = [
            np.mean([count_misordered(cast_votes(uniform(20, n, random), ladder, random), ladder) for _ in range(runs)])
            for n in grid
        ]
        result = []
        for _ in range(round(200 * scale)):
            truth = random.permutation(ladder)
            *_, last = simulate_schedule(truth, "order", 4000, 100, random)
            result.append(count_misordered(last.votes, truth))
        same = np.exp(np.interp(-np.log(np.mean(result)), -np.log(curve), np.log(grid)))
        wrong = f"{np.mean(result):.2f} ± {1.96 * np.std(result) / np.sqrt(len(result)):.2f}"
        print(f"| {name} | 4,000 | {wrong} | {curve[2]:.2f} | {same:,.0f} | {1 - 4000 / same:.0%} |", flush=True)


def stopping(random, scale, llmfao):
    print("| Equal models, 40 looks | Runs | Some pair is called settled |")
    for size, goal in ((2, "best"), (5, "best"), (5, "order")):
        runs = round(150 * scale)
        wrong = [
            any(s.dominance_matrix.any() for s in simulate_schedule(np.zeros(size), goal, 4000, 100, random))
            for _ in range(runs)
        ]
        print(f"| {size}, {goal} | {runs} | {share(wrong)} |", flush=True)


def decision(random, scale, llmfao):
    print("| True win rate | Votes | Runs | swap | keep |")
    for rate, n in ((0.55, 1000), (0.5, 1000), (0.6, 1000)):
        truth, runs = np.array([0, np.log(rate / (1 - rate))]), round(400 * scale)
        logs = (cast_votes(uniform(2, n, random, 200), truth, random, ties=0.2) for _ in range(runs))
        verdicts = np.array([Ranking(fit_ratings(votes)).decide(*names(2)).verdict for votes in logs])
        print(f"| {rate:.0%} | {n:,} | {runs} | {share(verdicts == 'swap')} | {share(verdicts == 'keep')} |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (coverage, best, order, stopping, decision)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--llmfao", help="a folder with LLMFAO's crowd-comparisons.csv, whose design is reused")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of runs")
    arguments = parser.parse_args()
    for name in arguments.parts:
        start = time.process_time()
        parts[name](np.random.default_rng(1), arguments.scale, arguments.llmfao)
        print(f"({name}: {time.process_time() - start:.0f} s of CPU)\n", flush=True)

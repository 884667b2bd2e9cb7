"""How often slice discovery finds a planted slice, and how often it reports something on noise.

python benchmarks/discovery_simulation.py [RUNS]
"""

import sys

import numpy as np
import polars as pl

import evaltools as et

CASES, SIZES = 5_000, (3, 3, 4, 4, 8, 10)


def run_trial(rng, planted, cluster_size=1):
    clusters = CASES // cluster_size
    columns = {f"c{i}": rng.integers(size, size=clusters) for i, size in enumerate(SIZES)}
    probability = np.full(clusters, 0.15)
    if planted:
        inside = (columns["c4"] == 0) & (columns["c5"] == 0)
        columns["c5"][inside] = rng.integers(1, SIZES[5], size=inside.sum())
        columns["c4"][:60], columns["c5"][:60], probability[:60] = 0, 0, 0.45
    columns["output"] = np.where(rng.random(clusters) < probability, "no", "yes")
    if cluster_size > 1:
        columns["cluster"] = np.arange(clusters)
    table = pl.DataFrame({name: values.repeat(cluster_size) for name, values in columns.items()})
    result = et.discover(et.score(table.with_columns(must_contain=pl.lit("yes")), scorers=["contains"])).table["slice"]
    return "c4 = 0 & c5 = 0" in result if planted else len(result) > 0


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    rng = np.random.default_rng(0)
    for name, planted, size in (
        ("Planted pair found", True, 1),
        ("Anything on noise", False, 1),
        ("Anything on noise, clusters of 5", False, 5),
    ):
        proportion = et.stats.wilson(sum(run_trial(rng, planted, size) for _ in range(runs)), runs)
        print(f"| {name} | {proportion.value:.1%} | {proportion.low:.1%} to {proportion.high:.1%} |", flush=True)

"""Speed of a Bradley–Terry fit and of its bootstrap on 1,000,000 votes among 100 models, beside evalica.

    python benchmarks/ranking.py

Both sides start from the same table. Our fit includes the intervals and rank ranges; evalica's gives scores only.
"""

import evalica
import numpy as np
import pandas as pd
from harness import measure_min_seconds, print_speed_ratio

import evaltools as et
from evaltools.ranking.votes import POINTS_PER_LOGIT

VOTES, MODELS, PROMPTS, ROUNDS, PEER_ROUNDS = 1_000_000, 100, 10_000, 1000, 4
WINNERS = {"model_a": evalica.Winner.X, "model_b": evalica.Winner.Y, "tie": evalica.Winner.Draw}


def to_lists(table):
    """The form on which evalica is fastest."""
    return table["model_a"].to_list(), table["model_b"].to_list(), [WINNERS[w] for w in table["winner"].to_list()]


def main():
    truth = {f"model-{number}": 1000 + 4 * number for number in range(MODELS)}
    prompted = et.ranking.simulate(truth, VOTES, prompts=PROMPTS, ties=0.2)["prompt_id", "model_a", "model_b", "winner"]
    plain = prompted.drop("prompt_id")
    frame = pd.DataFrame(plain.to_dict(as_series=False))
    columns = to_lists(plain)

    scores = POINTS_PER_LOGIT * np.log(evalica.bradley_terry(*columns).scores)
    evaltools_result = dict(et.rank(plain).table["model", "rating"].rows())
    print(
        "Largest difference: "
        f"{max(abs(evaltools_result[m] - 1000 - s + scores.mean()) for m, s in scores.items()):.4f} points\n"
    )

    print("| Job | evaltools | Peer | Its time | Ratio |\n|---|--:|---|--:|--:|")
    peer_result = measure_min_seconds(lambda: evalica.bradley_terry(*to_lists(plain)))
    print_speed_ratio("Fit from a polars table", measure_min_seconds(lambda: et.rank(plain)), "evalica", peer_result)
    print_speed_ratio(
        f"The same, clustered on {PROMPTS:,} prompts",
        measure_min_seconds(lambda: et.rank(prompted)),
        "evalica, unclustered",
        peer_result,
    )
    evaltools_result = measure_min_seconds(lambda: et.rank(frame))
    peer_result = measure_min_seconds(
        lambda: evalica.bradley_terry(frame.model_a, frame.model_b, frame.winner.map(WINNERS))
    )
    print_speed_ratio("Fit from a pandas table", evaltools_result, "evalica, on the columns", peer_result)
    print_speed_ratio(
        "The same",
        evaltools_result,
        "evalica, on lists made from them",
        measure_min_seconds(lambda: evalica.bradley_terry(*to_lists(frame))),
    )

    def run_bootstrap(rounds):
        options = {"n_resamples": rounds, "bootstrap_method": "percentile", "random_state": 0}
        return measure_min_seconds(lambda: evalica.bootstrap(evalica.bradley_terry, *columns, **options), repeats=1)

    # The difference of two runs leaves out its set-up, which would otherwise be counted many times over.
    peer_result = (run_bootstrap(2 + PEER_ROUNDS) - run_bootstrap(2)) / PEER_ROUNDS * ROUNDS
    peer = f"evalica, scaled from {PEER_ROUNDS} rounds"
    for job, table in (("over votes", plain), ("over prompts", prompted)):
        evaltools_result = measure_min_seconds(lambda table=table: et.rank(table, bootstrap=ROUNDS), repeats=1)
        print_speed_ratio(f"{ROUNDS:,} bootstrap rounds {job}", evaltools_result, peer, peer_result)


if __name__ == "__main__":
    main()

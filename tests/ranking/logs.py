"""Builders of small match logs, and accessors for their rankings."""

import evaltools as et


def make_votes(a, b, wins, losses, ties=0, **columns):
    winners = ["model_a"] * wins + ["model_b"] * losses + ["tie"] * ties
    return [{"model_a": a, "model_b": b, "winner": winner, **columns} for winner in winners]


def make_evenly_spaced_ratings(size, step=60):
    return {f"m{number}": 1000 + step * (number - (size - 1) / 2) for number in range(size)}


def compute_ratings(matches, *method, **options):
    return dict(et.rank(matches, *method, **options).table["model", "rating"].rows())


def compute_interval_widths(matches, **options):
    table = et.rank(matches, **options).table.sort("model")
    return (table["high"] - table["low"]).to_numpy()

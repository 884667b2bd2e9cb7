"""Deterministic random samples of cases, which are identical in every run and can be verified afterwards."""

from collections.abc import Collection, Iterable, Sequence
from itertools import takewhile

import polars as pl

from evaltools.tables import hash_json


def hash_to_unit_interval(case_id: str, salt: str) -> float:
    """Return a pseudorandom number in [0, 1) that depends only on `case_id` and `salt`."""
    return int(hash_json([salt, case_id]), 16) / 16**12


def shuffle_ids(ids: Iterable[str], salt: str = "label") -> list[str]:
    """Return the distinct `ids` in the pseudorandom order that `salt` selects."""
    return sorted(set(ids), key=lambda case_id: (hash_to_unit_interval(case_id, salt), case_id))


def select_random_labeled_ids(
    ids: Collection[str], labeled_ids: Collection[str], declared_random_ids: Collection[str] = ()
) -> set[str]:
    """Return the labeled cases that form a random sample of `ids`, and so can correct a rate.

    They are the longest fully labeled prefix of the shuffled order. A handpicked case, or one whose old label still
    applies because its output did not change, would bias the rate. `declared_random_ids`, a sample drawn elsewhere,
    is included if all of it is labeled.
    """
    declared_ids = {case_id for case_id in declared_random_ids if case_id in ids}
    prefix_ids = set(takewhile(lambda case_id: case_id in labeled_ids, shuffle_ids(ids)))
    return prefix_ids | declared_ids if all(case_id in labeled_ids for case_id in declared_ids) else prefix_ids


def get_cluster_keys(ids: pl.Series, case_frames: Sequence[pl.DataFrame]) -> pl.Series:
    """Return the sampling unit of each of `ids`: its `cluster` in `case_frames`, or else the case itself."""
    frames = [frame.select("id", "cluster") for frame in case_frames if "cluster" in frame.columns]
    if not frames:
        return ids.alias("cluster")
    clusters = pl.concat(frames).drop_nulls().unique("id", keep="last")
    rows = ids.to_frame("id").join(clusters, on="id", how="left", maintain_order="left")
    return rows.select(cluster=pl.coalesce("c" + pl.col("cluster"), "i" + pl.col("id"))).to_series()

"""The record of a run that stopped early, and the weights that make its cases represent the suite."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from evaltools.scoring.outcomes import encode_clusters
from evaltools.tables import hash_json

MANIFEST_KEY = "early_stopping"
# Positive, so that a slice with only targeted cases still has a rate.
_NEGLIGIBLE_WEIGHT = 1e-12


@dataclass(frozen=True)
class SamplingDesign:
    """How the cases of a sequential run were sampled, as its manifest stores it."""

    seed: int
    case_count: int
    """The size of the complete suite."""
    priority_ids: list[str]
    """The cases that are in the sample whatever the seed: `must_pass`, and those that the directory already had."""
    group_sizes: dict[str, int]
    """The number of clusters with a case of each slice; empty if sampling is uniform."""
    stratum_sizes: dict[str, int]
    sample_hash: str | None = None
    """The hash of the ids after the last complete round. A run with other ids is not this sample."""
    targeted_ids: list[str] = field(default_factory=list)
    """The cases that were requested because their slice was still open.

    A slice stays open while its results are poor, so counting these cases in a rate across slices would bias it.
    """
    capability_sample_ids: list[str] = field(default_factory=list)
    """A uniformly random sample of each capability that is complete or has targeted cases, for the rates within it."""
    version: int = 1
    """A stored report of version 1 weights only pass rates and has no pass@k, and `verify` must reproduce it."""


def _list_groups(cases: pl.DataFrame) -> pl.DataFrame:
    """Return `id, cluster, group`, with a row for a case's capability and one for its expected behavior."""
    clusters = encode_clusters(cases)["cluster"] if "cluster" in cases.columns else cases["id"]
    names = [name for name in ("capability", "expected_behavior") if name in cases.columns]
    return pl.concat(
        cases.select("id", cluster=clusters, group=f"{name}=" + pl.col(name)) for name in names
    ).drop_nulls()


def _assign_strata(cases: pl.DataFrame, group_sizes: Mapping[str, int], priority_ids: Collection[str]) -> pl.DataFrame:
    """Return `id, stratum`. The rarest group that a cluster touches decides how soon it is requested."""
    group, is_priority = pl.col("group"), pl.col("id").is_in(list(priority_ids)).any()
    rarest = group.sort_by(group.replace_strict(group_sizes, default=2**32), group).first()
    rarest = rarest if group_sizes else pl.lit("suite")
    stratum = pl.when(is_priority).then(pl.lit("priority")).otherwise(rarest).over("cluster")
    return _list_groups(cases).select("id", stratum=stratum).unique("id", maintain_order=True)


def describe_sampling_design(
    cases: pl.DataFrame, seed: int, priority_ids: Collection[str], behaviors: Collection[str] | None = ()
) -> SamplingDesign:
    """Return the design for sampling from the complete suite `cases`.

    The slices are the capabilities and the expected `behaviors`; None means uniform sampling. A group that is not
    sampled as a slice must not form a stratum, since its cases are requested at the rates of their capabilities.
    """
    groups = _list_groups(cases).group_by("group").agg(pl.n_unique("cluster")).sort("group")
    behavior_groups = [f"expected_behavior={name}" for name in behaviors or ()]
    groups = groups.filter(pl.col("group").str.starts_with("capability=") | pl.col("group").is_in(behavior_groups))
    group_sizes = {} if behaviors is None else dict(groups.rows())
    stratum_sizes = dict(
        _assign_strata(cases, group_sizes, priority_ids).group_by("stratum").len().sort("stratum").rows()
    )
    return SamplingDesign(seed, cases.height, sorted(priority_ids), group_sizes, stratum_sizes, version=2)


def hash_case_ids(cases: pl.DataFrame) -> str:
    return hash_json(cases["id"].sort().to_list())


def find_sampling_design(manifest: Mapping[str, Any], cases: pl.DataFrame) -> SamplingDesign | None:
    """Return the design if `cases` are the sample of a run that stopped early, and None once it is finished."""
    design = SamplingDesign(**manifest[MANIFEST_KEY]) if manifest.get(MANIFEST_KEY) else None
    return (
        design if design and cases.height < design.case_count and design.sample_hash == hash_case_ids(cases) else None
    )


def compute_sampling_weights(design: SamplingDesign, cases: pl.DataFrame) -> pl.DataFrame:
    """Return `id, sampling_weight`: the number of cases in the suite that each sampled case represents.

    With `capability_sample_ids` there is also `capability_weight`, the relative weight of a case within its capability.
    """
    is_targeted = pl.col("id").is_in(design.targeted_ids)
    sample_size = (~is_targeted).sum().over("stratum")
    weight = pl.col("stratum").replace_strict(design.stratum_sizes, default=sample_size) / sample_size
    weights = _assign_strata(cases, design.group_sizes, design.priority_ids).select(
        "id", sampling_weight=pl.when(is_targeted).then(_NEGLIGIBLE_WEIGHT).otherwise(weight)
    )
    if not design.capability_sample_ids:
        return weights
    is_sampled = pl.col("id").is_in(design.capability_sample_ids)
    capability_weight = (
        pl.when(is_sampled)
        .then(1.0)
        .when(is_sampled.any().over("capability"))
        .then(_NEGLIGIBLE_WEIGHT)
        .otherwise("sampling_weight")
    )
    return weights.join(cases.select("id", "capability"), on="id", maintain_order="left").select(
        "id", "sampling_weight", capability_weight=capability_weight
    )


def select_sampling_weights(frame: pl.DataFrame) -> pl.Series:
    """Return the weights for a mean over the rows of `frame`, which has the columns of `compute_sampling_weights`."""
    is_one_capability = {"capability", "capability_weight"} <= set(frame.columns) and frame[
        "capability"
    ].n_unique() == 1
    return frame["capability_weight" if is_one_capability else "sampling_weight"]

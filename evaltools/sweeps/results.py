"""`Sweep`: any number of scored runs on one suite, compared with a baseline and with the best."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import polars as pl

from evaltools import stats
from evaltools.comparison.comparison import compare
from evaltools.comparison.paired_metrics import compute_paired_metrics
from evaltools.display import DisplayMixin
from evaltools.errors import InputError, make_unknown_name_error
from evaltools.files import StrPath
from evaltools.runs import store
from evaltools.scoring.loading import load
from evaltools.scoring.scored import Scored
from evaltools.scoring.sources import RunSource, resolve_scored
from evaltools.stats.sequential import ELIMINATION_ALPHA

_FLOAT_COLUMNS = ("rate", "low", "high", "cost_per_answer", "latency_p50", "delta", "p_adjusted")


@dataclass(frozen=True, repr=False, eq=False)
class Sweep(DisplayMixin):
    """The result of `run_sweep` or `load_sweep`.

    Attributes
    ----------
    runs : dict of str to Scored
        The scored runs by name.
    baseline : str
        The name of the run that the others are compared with.
    best : str
        The run with the highest pass rate, comparing runs that stopped early on the cases that they share.
    table : polars.DataFrame
        One row per run, best first: ``run``, ``prompt``, ``model``, ``n``, ``rate``, ``low``, ``high``,
        ``stopped_early``, ``cost_per_answer``, ``latency_p50``; ``delta`` and Holm's ``p_adjusted`` against the
        baseline; ``tied_with_best``; and ``cost_front`` and ``latency_front`` for the Pareto fronts.
    outcomes : polars.DataFrame
        One row per case: ``id``, and each run's proportion of passing samples; null where it was not requested.
    """

    runs: dict[str, Scored]
    baseline: str

    view: ClassVar[str] = "sweep.render_sweep"

    @cached_property
    def best(self) -> str:
        # Runs that stopped early have different cases, so only a paired difference can order them.
        best_name, *other_names = self.runs
        for name in other_names:
            if (_pair_runs(self.runs[best_name], self.runs[name])["delta"] or 0) > 0:
                best_name = name
        return best_name

    @cached_property
    def table(self) -> pl.DataFrame:
        if not any(scored.tally.height for scored in self.runs.values()):
            raise InputError("no case has a check, so the runs cannot be compared; add must_contain, or name a check")
        prompt_labels = _label_prompts(self.runs)
        changes, gaps = self._compare_with(self.baseline), self._compare_with(self.best)
        rows = [
            {
                "run": name,
                "prompt": prompt_labels[name],
                "model": scored.manifest.get("model") or name,
                **{key: scored.report["micro"][key] for key in ("n", "rate", "low", "high")},
                "stopped_early": scored.sampling_design is not None,
                **{key: scored.report["operations"][key] for key in ("cost_per_answer", "latency_p50")},
                **{key: changes.get(name, {}).get(key) for key in ("delta", "p_adjusted")},
                "tied_with_best": name == self.best or not (gaps[name]["p_adjusted"] <= 0.05 or self._is_dropped(name)),
            }
            for name, scored in self.runs.items()
        ]
        table = pl.DataFrame(rows, schema_overrides=dict.fromkeys(_FLOAT_COLUMNS, pl.Float64))
        table = table.with_columns(
            cost_front=_find_pareto_front(table["rate"], table["cost_per_answer"]),
            latency_front=_find_pareto_front(table["rate"], table["latency_p50"]),
        )
        return table.sort(pl.col("run") == self.best, "rate", descending=True, nulls_last=True, maintain_order=True)

    @cached_property
    def outcomes(self) -> pl.DataFrame:
        columns = [scored.tally.select("id", pl.col("share").alias(name)) for name, scored in self.runs.items()]
        return pl.concat(columns, how="align_full")

    @property
    def report(self) -> dict[str, Any]:
        """`table` as JSON values, with the names of the baseline and the best run."""
        return {"format": store.FORMAT, "baseline": self.baseline, "best": self.best, "runs": self.table.to_dicts()}

    def _is_dropped(self, name: str) -> bool:
        """Return whether the run `name` stopped early because some run, not necessarily the best, beat it."""
        if self.runs[name].sampling_design is None:
            return False
        # The test that drops a run is one-sided, and `p_value` is two-sided.
        threshold = 2 * ELIMINATION_ALPHA / (len(self.runs) - 1)
        changes = (_pair_runs(self.runs[name], other) for other in self.runs.values())
        return any((change["delta"] or 0) > 0 and change["p_value"] <= threshold for change in changes)

    def _compare_with(self, reference_name: str) -> dict[str, dict[str, Any]]:
        """Return each other run's paired metrics against one run, with Holm-adjusted p-values."""
        reference = self.runs[reference_name]
        metrics = {name: _pair_runs(reference, scored) for name, scored in self.runs.items() if name != reference_name}
        p_values = stats.adjust_p_values_holm(
            [1.0 if row["p_value"] is None else row["p_value"] for row in metrics.values()]
        )
        return {
            name: row | {"p_adjusted": p_value} for (name, row), p_value in zip(metrics.items(), p_values, strict=True)
        }


def _label_prompts(runs: Mapping[str, Scored]) -> dict[str, str]:
    """Return a label for each run's prompt: its name in the matrix, which joins names by commas, or else a number."""
    hashes = {name: scored.manifest.get("prompt_hash") for name, scored in runs.items()}
    labels = {}
    for number, prompt_hash in enumerate(dict.fromkeys(hashes.values()), 1):
        names = [name for name in runs if hashes[name] == prompt_hash]
        parts = [
            part
            for part in names[0].split(",")
            if [name for name in runs if part in name.split(",")] == names
            and "," in names[0]
            and len(names) < len(runs)
        ]
        labels[prompt_hash] = ",".join(parts) or f"prompt {number}"
    return {name: labels[prompt_hash] for name, prompt_hash in hashes.items()}


def _pair_runs(reference: Scored, other: Scored) -> dict[str, Any]:
    if reference.sampling_design is None:
        return compare(reference, other).figures
    # `compare` needs a complete baseline. Runs of one sweep have the same scorers, and nested sets of cases.
    smaller = other if other.sampling_design and other.cases.height < reference.cases.height else reference
    pairs = smaller.tally.select("id", "sampling_weight", pl.col("^cluster$"))
    for side, scored in (("before", reference), ("after", other)):
        pairs = pairs.join(scored.tally.select("id", pl.col("share").alias(side)), on="id", maintain_order="left")
    return compute_paired_metrics(pairs)


def _find_pareto_front(rates: pl.Series, costs: pl.Series) -> pl.Series:
    """Return whether no other run is at least as good on both measures and better on one; null without a cost."""
    points = [(rate, cost) for rate, cost in zip(rates, costs, strict=True) if None not in (rate, cost)]
    return pl.Series(
        [
            not any(other != point and other[0] >= point[0] and other[1] <= point[1] for other in points)
            if point in points
            else None
            for point in zip(rates, costs, strict=True)
        ],
        dtype=pl.Boolean,
    )


def load_sweep(source: StrPath | Mapping[str, RunSource], baseline: str | None = None) -> Sweep:
    """Compare existing scored runs as a sweep.

    Parameters
    ----------
    source : path, or dict of str to Scored or path
        The parent of the run directories, such as the `to` of `run_sweep`; or the runs by name.
    baseline : str, optional
        The name of the run that the others are compared with. By default the first, or in a directory the oldest.

    Returns
    -------
    Sweep
    """
    if isinstance(source, Mapping):
        runs = {name: resolve_scored(run) for name, run in source.items()}
    else:
        loaded = {
            path.name: load(path)
            for path in sorted(Path(source).expanduser().glob("*"))
            if store.is_run_directory(path)
        }
        runs = dict(sorted(loaded.items(), key=lambda item: item[1].manifest.get("created") or ""))
    if len(runs) < 2:
        raise InputError(f"a sweep needs at least two scored runs, and source has {len(runs)}")
    if baseline is not None and baseline not in runs:
        raise make_unknown_name_error("baseline of the sweep,", baseline, runs)
    return Sweep(runs, baseline or next(iter(runs)))

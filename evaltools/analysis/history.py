"""`history`: pass rates over a directory of runs, segmented wherever the dataset or scorer version changes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import polars as pl

from evaltools import stats
from evaltools.analysis.promotions import (
    PROMOTIONS_SCHEMA,
    locate_baselines_directory,
    match_promotions,
    read_creation_time,
)
from evaltools.comparison.compatibility import equalize_sample_counts, find_check_differences
from evaltools.comparison.missing_scores import add_lost_samples, mark_escaped_checks
from evaltools.comparison.reader_upgrade import upgrade_reader_versions
from evaltools.display import DisplayMixin
from evaltools.errors import InputError
from evaltools.files import StrPath
from evaltools.progress import show_progress, track_progress
from evaltools.runs import store
from evaltools.scoring.aggregation import RATE_SCHEMA, get_cluster_codes
from evaltools.scoring.loading import load
from evaltools.scoring.scored import Scored
from evaltools.scoring.summary import compute_case_means
from evaltools.scoring.upgrade import upgrade_scorer_versions

ANY_CHECK_LABEL, NO_ANSWER_LABEL = "(any check)", "(no answer)"
_RUNS_SCHEMA: dict[str, Any] = dict.fromkeys(
    ("run", "created", "dataset_version", "scorer_version", "changed"), pl.String
) | {"segment": pl.Int64}
_SPIKES_SCHEMA = {"run": pl.String, "previous": pl.String, "scorer": pl.String, "n": pl.Int64} | dict.fromkeys(
    ["before", "after", "p_adjusted"], pl.Float64
)


@dataclass(frozen=True, repr=False, eq=False)
class History(DisplayMixin):
    """The result of `history`.

    Attributes
    ----------
    table : polars.DataFrame
        One row per run, oldest first. Rates are comparable only within a ``segment``; ``changed`` names the version
        whose change started one.
    capabilities : polars.DataFrame
        The pass rate of each run by capability.
    spikes : polars.DataFrame
        Failure rates that rose significantly since the previous run: of a check, of ``(any check)`` or of
        ``(no answer)``.
    skipped : dict of str to str
        The error message for each run directory, or promotion log, that could not be read.
    promotions : polars.DataFrame
        One row per baseline, oldest first: ``baseline``, ``run`` (null if the promoted run is not in `table`),
        ``when``, ``reason`` and ``is_current``.
    """

    table: pl.DataFrame
    capabilities: pl.DataFrame
    spikes: pl.DataFrame
    skipped: dict[str, str]
    promotions: pl.DataFrame

    view: ClassVar[str] = "trends.render_history"

    @property
    def report(self) -> dict[str, Any]:
        """The history as a JSON-serializable dict."""
        frames = {
            "runs": self.table,
            "capabilities": self.capabilities,
            "spikes": self.spikes,
            "promotions": self.promotions,
        }
        return {
            "format": store.FORMAT,
            **{name: frame.to_dicts() for name, frame in frames.items()},
            "skipped": self.skipped,
        }

    def chart(self, by_capability: bool = False) -> Any:
        """Return an Altair chart of the pass rate by run.

        Parameters
        ----------
        by_capability : bool, default False
            Whether to chart each capability separately.
        """
        return self._resolve_view("trends.build_history_chart")(self, by_capability)


@show_progress("Reading runs")
def history(folder: StrPath, baselines: StrPath | None = None) -> History:
    """Load the current scores of each run in a directory, in order of creation, and test for failure spikes.

    Parameters
    ----------
    folder : str or path
        The parent directory of the run directories.
    baselines : str or path, optional
        The baselines directory whose promotions are marked. Defaults to that of the project that contains `folder`.

    Returns
    -------
    History

    Raises
    ------
    InputError
        If `folder` contains no scored run.

    Examples
    --------
    >>> for name, output in [("first", "yes"), ("second", "no")]:
    ...     _ = et.score([{"must_contain": "yes", "output": output}]).save(f"history/{name}")
    >>> et.history("history").table.select("run", "rate").rows()
    [('first', 1.0), ('second', 0.0)]
    """
    root = Path(folder).expanduser()
    runs: list[dict[str, Any]] = []
    capabilities, spikes, skipped = [], [], {}
    previous: Scored | None = None
    paths = [path for path in root.glob("*") if store.is_run_directory(path)]
    paths.sort(key=lambda path: (read_creation_time(path), path.name))
    for path in track_progress(paths, len(paths), "Reading runs"):
        try:
            scored = load(path)
        except InputError as error:
            skipped[path.name] = str(error)
            continue
        versions = {"dataset_version": scored.dataset_version, "scorer_version": scored.scorer_version}
        changed = [name.replace("_", " ") for name, version in versions.items() if runs and runs[-1][name] != version]
        segment = runs[-1]["segment"] + bool(changed) if runs else 1
        if previous:
            spikes += [
                {"run": path.name, "previous": runs[-1]["run"], **spike} for spike in _find_spikes(previous, scored)
            ]
        run_fields = {"run": path.name, "created": scored.manifest.get("created"), "segment": segment}
        runs.append(run_fields | versions | {"changed": " and ".join(changed) or None} | scored.report["micro"])
        capabilities += [
            run_fields | {"capability": name} | rate for name, rate in scored.report["capabilities"].items()
        ]
        previous = scored
    if not runs:
        raise InputError(f"{folder} contains no scored run; pass the parent directory of the run directories")
    try:
        baselines_directory = locate_baselines_directory(root) if baselines is None else Path(baselines).expanduser()
        promotions = match_promotions(baselines_directory, [root / run["run"] for run in runs])
    except InputError as error:
        promotions, skipped["the promotions"] = pl.DataFrame(schema=PROMOTIONS_SCHEMA), str(error)
    capability_schema: dict[str, Any] = {"run": pl.String, "segment": pl.Int64, "capability": pl.String, **RATE_SCHEMA}
    return History(
        pl.DataFrame(runs, schema={**_RUNS_SCHEMA, **RATE_SCHEMA}),
        pl.DataFrame(capabilities, schema=capability_schema),
        pl.DataFrame(spikes, schema=_SPIKES_SCHEMA),
        skipped,
        promotions,
    )


def _find_spikes(baseline: Scored, candidate: Scored) -> Iterator[dict[str, Any]]:
    """Yield the significant rises in a failure rate: paired one-sided tests, with Holm's correction at 5%."""
    tests = []
    for name, baseline_rates, candidate_rates in _iterate_pass_rates(baseline, candidate):
        pairs = baseline_rates.join(candidate_rates.select("id", after="value"), on="id", maintain_order="left")
        if pairs.height:
            before, after = pairs["value"].to_numpy(), pairs["after"].to_numpy()
            test_result = stats.rule(before, after, clusters=get_cluster_codes(pairs))
            rates = {"before": float(1 - before.mean()), "after": float(1 - after.mean())}
            tests.append((test_result, {"scorer": name, "n": pairs.height, **rates}))
    adjusted = stats.adjust_p_values_holm([test_result.p_overall for test_result, _ in tests])
    spikes = [
        spike | {"p_adjusted": p_value}
        for p_value, (test_result, spike) in zip(adjusted, tests, strict=True)
        if p_value <= 0.05 or test_result.collapsed
    ]
    yield from [spike for spike in spikes if spike["scorer"] != ANY_CHECK_LABEL] or spikes


def _iterate_pass_rates(baseline: Scored, candidate: Scored) -> Iterator[tuple[str, pl.DataFrame, pl.DataFrame]]:
    """Yield a name and both runs' per-case rates: of complete outputs, of each shared check, and of passes."""
    if baseline.dataset_version == candidate.dataset_version:
        with suppress(InputError):
            baseline, candidate = upgrade_reader_versions(baseline, candidate)
        with suppress(InputError):
            baseline, candidate, _ = upgrade_scorer_versions(baseline, candidate)
        baseline, candidate = add_lost_samples(baseline, candidate), add_lost_samples(candidate, baseline)
        baseline, candidate, _ = equalize_sample_counts(baseline, mark_escaped_checks(baseline, candidate))
        names = {spec.signature: spec.name for spec in baseline.specs}
        for spec in (spec for spec in candidate.specs if spec.check and spec.signature in names):
            baseline_rates = compute_case_means(baseline, baseline.get_scorer_rows(names[spec.signature]), "passed")
            candidate_rates = compute_case_means(candidate, candidate.get_scorer_rows(spec.name), "passed")
            yield spec.name, baseline_rates, candidate_rates
        if not find_check_differences(baseline, candidate):
            yield ANY_CHECK_LABEL, baseline.tally.rename({"share": "value"}), candidate.tally.rename({"share": "value"})
    # Missing outputs do not depend on labels or scorers, so they are tested across a version change too.
    yield NO_ANSWER_LABEL, _compute_answer_rates(baseline), _compute_answer_rates(candidate)


def _compute_answer_rates(scored: Scored) -> pl.DataFrame:
    is_complete = scored.aligned.results.select(value=pl.col("status").is_in(scored.settings.scored_statuses))
    return compute_case_means(scored, is_complete.with_row_index("row"))

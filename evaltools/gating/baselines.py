"""Promoting a run to the current baseline, and reading the promotion log."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from evaltools.comparison.comparison import compare
from evaltools.comparison.compatibility import diff_cases, find_check_differences
from evaltools.display import DisplayMixin
from evaltools.errors import InputError
from evaltools.files import StrPath, stage_directory, write_file_atomically
from evaltools.gating.paired_changes import MAX_MISSING_RATE
from evaltools.runs import store
from evaltools.runs.baselines import (
    PROMOTION_LOG_FILENAME,
    read_promotion_log,
    resolve_baselines_directory,
    write_checksums,
)
from evaltools.runs.jsonl import append_jsonl
from evaltools.runs.manifest import diff_manifests, get_utc_timestamp
from evaltools.scoring.loading import load
from evaltools.scoring.outcomes import MISSING_OUTCOMES
from evaltools.scoring.scored import Scored
from evaltools.scoring.sources import RunSource, resolve_scored
from evaltools.scoring.storage import write_run_version
from evaltools.tables.records import serialize_jsonl

_MAX_TRUNCATED_OR_UNSCORED_RATE = 0.25


@dataclass(frozen=True, repr=False)
class Baselines(DisplayMixin):
    """The result of `baselines`.

    Attributes
    ----------
    directory : pathlib.Path
        The baselines directory.
    log : list of dict
        One entry for each promotion, oldest first.
    current : pathlib.Path or None
        The directory of the latest baseline.
    """

    directory: Path
    log: list[dict[str, Any]]

    view: ClassVar[str] = "baselines.render_promotion_log"

    @property
    def report(self) -> list[dict[str, Any]]:
        """`log`, as JSON values."""
        return self.log

    @property
    def current(self) -> Path | None:
        """The directory of the latest baseline."""
        return self.directory / self.log[-1]["name"] if self.log else None


def baselines(folder: StrPath | None = None) -> Baselines:
    """Read the log of baseline promotions.

    Parameters
    ----------
    folder : str or path, optional
        The baselines directory. Defaults to the project's.

    Returns
    -------
    Baselines
    """
    return Baselines(resolve_baselines_directory(folder), read_promotion_log(folder))


def promote(run: RunSource, reason: str, *, folder: StrPath | None = None, force: bool = False) -> Path:
    """Freeze a copy of a scored run as the current baseline, and log the promotion.

    Parameters
    ----------
    run : Scored, Run or path
        The run to promote.
    reason : str
        What was released and why it is the new baseline; stored in the log.
    folder : str or path, optional
        The baselines directory. Defaults to the project's.
    force : bool, default False
        Promote the run even if over 5% of its outputs are missing, errors or timeouts, or over 25% are truncated
        or unscored.

    Returns
    -------
    pathlib.Path
        The directory of the new baseline.

    Raises
    ------
    InputError
        If `reason` is empty, or the run is too incomplete and `force` is false.

    Examples
    --------
    >>> et.promote(et.score([{"must_contain": "Paris", "output": "Paris"}]), "first release").name
    '001'
    >>> et.baselines().log[-1]["reason"]
    'first release'
    """
    if not isinstance(reason, str) or not reason.strip():
        raise InputError("a promotion needs a reason: state what was released, and why it is the new baseline")
    scored, directory = resolve_scored(run), resolve_baselines_directory(folder)
    if design := scored.sampling_design:
        raise InputError(
            f"this run stopped early, after {scored.cases.height:,} of {design.case_count:,} cases. Finish it with "
            "et.generate or `evaltools run` on the same directory, which reuses its outputs, and score it"
        )
    if not force:
        _check_completeness(scored)
    with store.lock_directory(directory, timeout=60):
        log = read_promotion_log(directory)
        # A crash before the log is written leaves a directory without an entry, whose number is skipped.
        names = [path.name for path in directory.iterdir() if path.name.isdigit()] + [entry["name"] for entry in log]
        baseline_directory = directory / f"{max(map(int, names), default=0) + 1:03}"
        entry = {
            "format": store.FORMAT,
            "name": baseline_directory.name,
            "when": get_utc_timestamp(),
            "reason": reason.strip(),
            "shipped": {"run": scored.run.directory.name if scored.run else None, **_summarize_run(scored)},
            **_compare_with_previous(directory / log[-1]["name"] if log else None, scored),
        }
        with stage_directory(baseline_directory) as staging_directory:
            write_run_version(scored, scored.report, staging_directory)
            # A text copy of the cases lets a code review show changed labels.
            write_file_atomically(staging_directory / "cases.jsonl", serialize_jsonl(scored.cases))
            entry["seal"] = write_checksums(staging_directory)
        if not (directory / ".gitignore").exists():
            write_file_atomically(directory / ".gitignore", store.GIT_FILES[".gitignore"])
        append_jsonl(directory / PROMOTION_LOG_FILENAME, [entry])
    return baseline_directory


def _check_completeness(scored: Scored) -> None:
    is_missing = scored.aligned.results["status"].is_in(MISSING_OUTCOMES)
    is_truncated_or_unscored = scored.verdicts["outcome"].is_in(["truncated", "unscored"])
    for mask, max_rate, description in (
        (is_missing, MAX_MISSING_RATE, "missing, errors or timeouts"),
        (is_truncated_or_unscored, _MAX_TRUNCATED_OR_UNSCORED_RATE, "truncated or unscored"),
    ):
        if mask.sum() > max_rate * len(mask):
            raise InputError(
                f"{mask.sum():,} of {len(mask):,} answers in this run are {description}, and a baseline "
                "cannot show a regression on those. Generate or score them again, or pass force=True (--force)"
            )


def _summarize_run(scored: Scored) -> dict[str, Any]:
    return {
        **{key: scored.manifest.get(key) for key in ("model", "git")},
        **{key: scored.report[key] for key in ("dataset_version", "scorer_version", "micro", "capabilities")},
    }


def _compare_with_previous(previous_directory: Path | None, scored: Scored) -> dict[str, Any]:
    """Return the log fields on the previous baseline: its metrics, and the change or why there is no comparison."""
    fields: dict[str, Any] = {"previous": None, "changed": {}, "change": None, "comparability_lost": []}
    if previous_directory is None:
        return fields
    name = previous_directory.name
    try:
        previous = load(previous_directory)
    except InputError:
        problem = f"baseline {name} is missing or has been edited"
        return fields | {"previous": {"name": name}, "comparability_lost": [problem]}
    fields["previous"] = {"name": name, **_summarize_run(previous)}
    fields["changed"] = diff_manifests(previous.manifest, scored.manifest) if scored.run else {}
    try:
        return fields | {"change": compare(previous, scored).figures}
    except InputError as error:
        problems = [
            difference.describe({"baseline": "the old baseline", "candidate": "the new one"})
            for difference in diff_cases(previous, scored).differences + find_check_differences(previous, scored)
        ]
        return fields | {"comparability_lost": problems or [str(error)]}

"""Verifying that a run's report follows from its raw outputs, and that a baseline is unchanged since promotion."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import polars as pl

from evaltools.display import DisplayMixin
from evaltools.errors import InputError, format_truncated_list
from evaltools.files import read_text
from evaltools.progress import show_progress
from evaltools.runs import open_run, store
from evaltools.runs.baselines import find_checksum_mismatches, find_current_baseline
from evaltools.scorers import Scorer
from evaltools.scorers.registry import get_builtin_scorers
from evaltools.scoring import selection
from evaltools.scoring.executor import score_rows
from evaltools.scoring.loading import is_version_directory, load
from evaltools.scoring.scored import Scored
from evaltools.scoring.selection import ScorerSelection
from evaltools.scoring.sources import RunSource, resolve_saved_directory
from evaltools.scoring.spec import get_citation_pattern
from evaltools.scoring.storage import FAILURES_FILENAME, REPORT_FILENAME
from evaltools.text.redaction import redact_text

_REQUIRED_REPORT_KEYS = (
    *("dataset_version", "scorer_version", "micro", "macro"),
    *("capabilities", "outcomes", "scorers", "operations"),
)
_FAILURE_KEYS = ("id", "outcome", "scorers", "output")


@dataclass(frozen=True)
class ScorerUpdate:
    """A built-in scorer whose stored signature differs from the installed one."""

    scorer: str
    stored: str
    installed: str


@dataclass(frozen=True, repr=False)
class Verification(DisplayMixin):
    """The result of `verify`. It is truthy if `problems` is empty.

    Attributes
    ----------
    directory : pathlib.Path
        The run directory.
    frozen : bool
        Whether it is a promoted baseline, with a checksum manifest.
    problems : list of str
        Each checksum mismatch, and each difference between stored and recomputed values.
    rederived : list of str
        The scorers that were run again.
    not_rederived : list of str
        The scorers that are unavailable or have another version. Their stored scores are not checked.
    updated_scorers : list of ScorerUpdate
        The built-in scorers whose installed version differs from the stored one.
    updated_outcome_count : int
        Number of outputs stored as ``unchecked`` for which the same scores now give another outcome.
    """

    directory: Path
    frozen: bool
    problems: list[str]
    rederived: list[str] = field(default_factory=list)
    not_rederived: list[str] = field(default_factory=list)
    updated_scorers: list[ScorerUpdate] = field(default_factory=list)
    updated_outcome_count: int = 0

    view: ClassVar[str] = "baselines.render_verification"

    @property
    def report(self) -> dict[str, Any]:
        """The output of `evaltools verify --json`."""
        updates = {
            "updated_scorers": [asdict(update) for update in self.updated_scorers],
            "updated_outcome_count": self.updated_outcome_count,
        }
        return {
            "ok": bool(self),
            "frozen": self.frozen,
            "problems": self.problems,
            "rederived": self.rederived,
            "not_rederived": self.not_rederived,
            **{key: value for key, value in updates.items() if value},
        }

    def __bool__(self) -> bool:
        return not self.problems


@show_progress("Verifying")
def verify(run: RunSource | None = None, scorers: ScorerSelection = ()) -> Verification:
    """Check the checksums of a saved run, and recompute its scores and report from the raw outputs.

    A built-in scorer whose version has changed is not a problem: it is listed in ``updated_scorers``.

    Parameters
    ----------
    run : str, path, Run or Scored, optional
        A run directory or a version directory. Defaults to the current baseline.
    scorers : Scorer, callable or list of these, optional
        Your own scorers, which cannot be rebuilt from the directory.

    Returns
    -------
    Verification

    Raises
    ------
    InputError
        If `run` has no saved scores.

    Examples
    --------
    >>> version = et.score([{"must_contain": "Paris", "output": "Paris"}]).save("run")
    >>> verification = et.verify("run")
    >>> verification.problems, verification.rederived
    ([], ['contains'])
    """
    path = find_current_baseline() if run is None else resolve_saved_directory(run, "verify")
    directory = path.parent if is_version_directory(path) else path
    is_frozen = (directory / store.CHECKSUMS_FILENAME).exists()
    if mismatches := find_checksum_mismatches(directory):
        return Verification(directory, is_frozen, mismatches)
    if not (versions := store.list_versions(open_run(directory).directory)):
        raise InputError(f"{directory} has no scores to verify; run `evaltools score {directory}` first")
    version = path if path != directory else versions[-1]
    try:
        scored = load(version)
        report = dict.fromkeys(_REQUIRED_REPORT_KEYS) | store.read_json(version / REPORT_FILENAME)
        failures = [json.loads(line) for line in read_text(version / FAILURES_FILENAME).split("\n") if line]
    except (InputError, json.JSONDecodeError) as error:
        return Verification(directory, is_frozen, [str(error)])
    available, updates = _resolve_available_scorers(scored, scorers)
    not_rederived = sorted(spec.name for spec in scored.specs if spec.source_name not in available)
    # Another version of a scorer may aggregate the stored counts differently, so its corpus metrics are skipped.
    specs = tuple(replace(spec, portable=spec.name in available) for spec in scored.specs)
    scored = scored.replace_fields(specs=specs)
    problems = list(_check_files(scored, report, failures, not_rederived, version.name))
    updated_outcome_count = 0
    if problems:
        masked = _mask_unchecked_references(scored)
        problems = min(problems, list(_check_files(masked, report, failures, not_rederived, version.name)), key=len)
        if not problems:
            updated_outcome_count = int((masked.verdicts["outcome"] != scored.verdicts["outcome"]).sum())
    problems += _check_scores(scored, available)
    return Verification(
        directory, is_frozen, problems, sorted(available), not_rederived, updates, updated_outcome_count
    )


def _check_files(
    scored: Scored, report: dict[str, Any], failures: list[Any], not_rederived: Collection[str], version_name: str
) -> Iterator[str]:
    """Yield the differences between the stored `report` and `failures` and those derived from `scored`."""
    entries = report["scorers"]
    for name in not_rederived:
        if isinstance(entries, dict) and isinstance(entries.get(name), dict):
            derived = scored.report["scorers"][name]
            entries = entries | {name: {key: value for key, value in entries[name].items() if key in derived}}
    for difference in _diff_reports(report | {"scorers": entries}, scored.report):
        yield f"{version_name}/{REPORT_FILENAME}: {difference}"
    derived_failures = scored.failures.select(_FAILURE_KEYS).to_dicts()
    if len(failures) != len(derived_failures) or not all(map(_is_same_failure, failures, derived_failures)):
        yield f"{version_name}/{FAILURES_FILENAME} is not what the scores give"


def _is_same_failure(stored: Any, derived: dict[str, Any]) -> bool:
    """Compare two lines of failures.jsonl. Loading redacts secrets in reasons, which `stored` may still contain."""
    try:
        if all(stored[key] == derived[key] for key in _FAILURE_KEYS):
            return True
        stored_checks, derived_checks = (
            [(check["scorer"], redact_text(check["reason"] or "")) for check in line["scorers"]]
            for line in (stored, derived)
        )
    except (KeyError, TypeError):
        return False
    return stored_checks == derived_checks and all(
        stored.get(key) == derived[key] for key in ("id", "outcome", "output")
    )


def _mask_unchecked_references(scored: Scored) -> Scored:
    """Set the outcome `unchecked` wherever no named check reads the reference, as evaltools 0.1.0 reports do."""
    named_specs = tuple(spec for spec in scored.specs if not spec.default)
    lacks_named_check = scored.replace_fields(specs=named_specs).verdicts["outcome"] == "unchecked"
    mask = selection.find_unchecked_reference_cases(scored.aligned.cases) & lacks_named_check
    outcome = pl.when(mask).then(pl.lit("unchecked")).otherwise("outcome")
    return scored.replace_fields(verdicts=scored.verdicts.with_columns(outcome=outcome))


def _resolve_available_scorers(
    scored: Scored, user_scorers: ScorerSelection
) -> tuple[dict[str, Scorer], list[ScorerUpdate]]:
    """Return by name the scorers that are available in the stored version, and the built-ins that have another."""
    supplied = [
        selection.resolve_scorer(scorer_like)
        for scorer_like in selection.to_scorer_list(user_scorers)
        if not isinstance(scorer_like, str)
    ]
    available, updates = {}, []
    for spec in scored.specs:
        scorer = next((scorer for scorer in supplied if scorer.signature == spec.signature), None) or spec.try_rebuild()
        if scorer and (scorer := scorer.prepare(scored.cases)).signature == spec.signature:
            available[spec.name] = selection.rename_scorer(scorer, spec.name)
        elif scorer:
            updates.append(ScorerUpdate(spec.name, spec.signature, scorer.signature))
        elif (scorer_class := get_builtin_scorers().get(spec.kind)) and not spec.has_version(scorer_class.version):
            updates.append(ScorerUpdate(spec.name, spec.signature, f"{spec.kind}|v:{scorer_class.version}"))
    return available, updates


def _check_scores(scored: Scored, scorers: Mapping[str, Scorer]) -> Iterator[str]:
    """Run `scorers` again, and yield a problem for each whose scores differ from the stored ones."""
    table = score_rows(
        list(scorers.values()),
        *scored.aligned,
        scored.settings.scored_statuses,
        citation_pattern=get_citation_pattern(scored.specs),
    )
    stored_value, value = pl.col("value"), pl.col("value_right")
    # Model-based scores differ in their last digits between processors.
    is_close = stored_value.is_close(value, rel_tol=1e-4, abs_tol=1e-5) | stored_value.eq_missing(value)
    is_same = (
        is_close.fill_null(False)
        & pl.col("passed").eq_missing(pl.col("passed_right"))
        & pl.col("skipped").eq_missing(pl.col("skipped_right"))
    )
    for name in (spec.name for spec in scored.specs if spec.source_name in scorers):
        pairs = scored.get_scorer_rows(name).join(table.filter(scorer=name), on="row", how="full", coalesce=True)
        if ids := scored.verdicts["id"].gather(pairs.filter(~is_same)["row"].sort()).to_list():
            yield f"{name} now gives other scores than the stored ones for {format_truncated_list(ids)}"


def _diff_reports(stored: Any, derived: Any, key_path: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield each value of `stored` that differs in `derived`. Keys that only `derived` has are ignored."""
    if key_path[-1:] == ("corpus_signature",):  # it ends with the version of sacrebleu, which may have been updated
        stored, derived = (str(signature).partition("|version:")[0] for signature in (stored, derived))
    if key_path == ("unread_columns",) and isinstance(stored, list):  # a later version knows more expectation columns
        derived = [name for name in derived if name in stored]
    if isinstance(stored, dict) and isinstance(derived, dict):
        for key, value in stored.items():
            yield from _diff_reports(value, derived.get(key), (*key_path, key))
    elif stored != derived and not (
        isinstance(stored, float) and isinstance(derived, float) and math.isclose(stored, derived, abs_tol=1e-9)
    ):
        yield f"{'.'.join(key_path)} is {stored}, but the scores give {derived}"

"""The report of a saved run or of a comparison: its page, and the JSON files beside it."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from evaltools.comparison.comparison import Comparison, compare
from evaltools.errors import InputError
from evaltools.files import StrPath
from evaltools.gating.decision import gate
from evaltools.gating.limits import check_hard_limits
from evaltools.gating.paired_changes import compute_outcome_changes
from evaltools.gating.policy import Policy, resolve_policy
from evaltools.reports import notebooks
from evaltools.reports.kernel import Kernel
from evaltools.reports.pages import NotebookSource, execute_and_export, load_notebook, write_files
from evaltools.reports.progress import track_cells
from evaltools.runs import Run, store
from evaltools.runs.baselines import compute_file_sha256
from evaltools.scoring.scored import Scored
from evaltools.scoring.sources import resolve_saved_directory, resolve_scored
from evaltools.scoring.storage import FAILURES_FILENAME, REPORT_FILENAME, SCORING_FILENAME
from evaltools.tables.records import serialize_jsonl

DECISION_FILENAME = "decision.json"
FLIPS_FILENAME = "flips.jsonl"


def write_run_report(
    kernel: Kernel | None,
    run: StrPath | Run | Scored,
    baseline: StrPath | Run | Scored | None,
    *,
    policy: Policy | Mapping[str, Any] | None,
    common: bool,
    ignore: Sequence[str],
    notebook: str | Path | None,
    parameters: Mapping[str, Any] | None,
) -> Path:
    """Implement `et.report` in `kernel`, which comes from `prestart_kernel(notebook)`."""
    source = _load_standard_notebook(baseline is not None) if notebook is None else load_notebook(notebook)
    step_count = 1 if baseline is None else 3
    with (
        track_cells([source.content], "Building the report", step_count) as advance_progress,
        ThreadPoolExecutor(1) as executor,
    ):
        advance_progress()
        scored, version_directory = _resolve_saved_scores(run)
        standard_parameters: dict[str, Any] = {"run": version_directory, "candidate": version_directory}
        run_name = version_directory.parent.name
        output_directory, title = version_directory, f"{run_name} ({version_directory.name})"
        json_files = None
        if baseline is not None:
            advance_progress()
            baseline_scored, baseline_directory = _resolve_saved_scores(baseline)
            advance_progress()
            policy = resolve_policy(policy)
            comparison = compare(baseline_scored, scored, common=common, ignore=ignore)
            _validate_policy(comparison, policy)
            standard_parameters |= {
                "baseline": baseline_directory,
                "policy": policy.json_values,
                "common": common,
                "ignore": list(ignore),
            }
            output_directory /= f"against-{compute_file_sha256(baseline_directory / SCORING_FILENAME)[:8]}"
            baseline_name = baseline_directory.parent.name
            title = f"{run_name} against {f'baseline {baseline_name}' if baseline_name.isdigit() else baseline_name}"
            # Computed while this thread waits for the kernel.
            json_files = executor.submit(_serialize_comparison, scored, comparison, policy)
        defaults = notebooks.get_default_parameters(source.content, source.name)
        declared_parameters = {name: value for name, value in standard_parameters.items() if name in defaults}
        outputs_path = os.path.relpath(version_directory.parent / store.RAW_OUTPUTS_FILENAME, output_directory)
        href_by_filename = {name: name for name in [FAILURES_FILENAME, *([FLIPS_FILENAME] if json_files else [])]}
        href_by_filename[store.RAW_OUTPUTS_FILENAME] = Path(outputs_path).as_posix()
        all_parameters = declared_parameters | dict(parameters or {})
        page_files = execute_and_export(
            source, all_parameters, title, advance_progress, href_by_filename=href_by_filename, kernel=kernel
        )
    files = (json_files.result() if json_files else {}) | page_files
    if notebook is None and DECISION_FILENAME not in files:
        (output_directory / DECISION_FILENAME).unlink(missing_ok=True)
    write_files(output_directory, files)
    return output_directory / f"{source.name}.html"


def _load_standard_notebook(has_baseline: bool) -> NotebookSource:
    names = ["flips", "slice"] if has_baseline else ["slice"]
    content = notebooks.merge_notebooks([notebooks.read_notebook(name) for name in names])
    return NotebookSource("report", content, Path.cwd())


def _validate_policy(comparison: Comparison, policy: Policy) -> None:
    """Raise InputError if `policy` names a capability, a scorer or a case that `comparison` lacks."""
    if policy != Policy() and comparison.pairs.height:
        list(check_hard_limits(comparison, compute_outcome_changes(comparison), policy))


def _resolve_saved_scores(source: StrPath | Run | Scored) -> tuple[Scored, Path]:
    """Return the scores of `source`, and the version directory in which they are saved."""
    scored = resolve_scored(source)
    return scored, resolve_saved_directory(scored, "a report")


def _serialize_comparison(scored: Scored, comparison: Comparison, policy: Policy) -> dict[str, bytes]:
    """Return the JSON files of a comparison report, by filename."""
    files = {
        # Recomputed, since the files of an older version may contain unredacted keys or outdated outcomes.
        REPORT_FILENAME: store.serialize_json(scored.report),
        FAILURES_FILENAME: serialize_jsonl(scored.failures),
        "comparison.json": store.serialize_json(comparison.report),
        FLIPS_FILENAME: serialize_jsonl(comparison.flips),
    }
    with suppress(InputError):  # the page explains why there is no verdict
        files[DECISION_FILENAME] = store.serialize_json(gate(comparison, policy).report)
    return files

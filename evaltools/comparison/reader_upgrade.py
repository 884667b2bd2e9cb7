"""Comparing a run whose tables were parsed by reader version 1 (evaltools 0.1.0) with a current run.

Version 1 read workbook cells as raw values, recognized only two finish reasons, and dropped tool call arguments
keyed `parameters`. The first two are corrected in memory; the arguments cannot be recovered.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import polars as pl

from evaltools.comparison.compatibility import diff_cases
from evaltools.comparison.unparsed_transcripts import reject_unparsed_transcripts
from evaltools.errors import InputError
from evaltools.scoring.alignment import AlignedRows
from evaltools.scoring.pipeline import score
from evaltools.scoring.rescoring import resolve_stored_scorers
from evaltools.scoring.scored import Scored
from evaltools.scoring.upgrade import apply_to_full_run, upgrade_reasoning
from evaltools.tables import read_outputs
from evaltools.tables.finish_reasons import is_finish_reason_column
from evaltools.tables.records import to_rows
from evaltools.tables.schema import EXPECTATION_COLUMNS


def upgrade_reader_versions(baseline: Scored, candidate: Scored, ignore: Collection[str] = ()) -> tuple[Scored, Scored]:
    """Return both runs as the current reader would have parsed them. An unaffected run is returned as it is."""
    reject_unparsed_transcripts(baseline, candidate)
    if baseline.reader_versions.cases < candidate.reader_versions.cases:
        baseline = _adopt_candidate_labels(baseline, candidate, ignore)
    if baseline.reader_versions.outputs == 1:
        _reject_lost_tool_arguments(baseline)
    baseline = upgrade_reasoning(baseline, candidate, "baseline")
    candidate = upgrade_reasoning(candidate, baseline, "candidate")
    return _upgrade_statuses(baseline, candidate), _upgrade_statuses(candidate, baseline)


def _adopt_candidate_labels(baseline: Scored, candidate: Scored, ignore: Collection[str]) -> Scored:
    """Rescore `baseline` with the expectation columns of `candidate`, if no other relevant column differs."""
    columns = list(diff_cases(baseline, candidate, ignore).changed_ids_by_column)
    if not columns or not set(columns) <= set(EXPECTATION_COLUMNS) or baseline.is_subset:
        return baseline
    names_by_signature = {spec.signature: spec.name for spec in baseline.specs if not spec.traits.is_judge}
    shared_scorers = [scorer for scorer in candidate.scorers if names_by_signature.get(scorer.signature) == scorer.name]
    source = baseline.replace_fields(scorers=tuple(shared_scorers))
    if any(spec.check and set(spec.reads) & set(columns) for spec in resolve_stored_scorers(source).retained_specs):
        return baseline
    labels = candidate.cases.select("id", *(name for name in columns if name in candidate.cases.columns))
    shared_cases = baseline.cases.drop(columns, strict=False).join(labels, on="id")
    other_cases = baseline.cases.join(labels, on="id", how="anti")
    relabeled = score([*to_rows(shared_cases), *to_rows(other_cases)] if other_cases.height else shared_cases, source)
    # A column such as `tools` is also an input, and an output is not valid for another input.
    return relabeled if relabeled.outputs.height == baseline.outputs.height else baseline


def _reject_lost_tool_arguments(baseline: Scored) -> None:
    """Raise InputError if every stored tool call has empty arguments although the cases expect some."""
    cases, results = baseline.aligned
    if "tool_calls" not in results.columns or not any(spec.traits.reads_tool_calls for spec in baseline.specs):
        return
    calls_by_row = [row["tool_calls"] or [] for row in to_rows(results.select("tool_calls"))]
    if any(call.get("arguments") for calls in calls_by_row for call in calls):
        return
    for case, calls in zip(to_rows(cases), calls_by_row, strict=True):
        if names := {call.get("name") for call in calls} & set(_list_tools_with_arguments(case)):
            raise InputError(
                f'every tool call stored in the baseline has empty arguments, although case "{case["id"]}" expects '
                f"some for {min(names)}. evaltools 0.1.0 dropped arguments keyed `parameters`, so this baseline cannot "
                "show a regression. Score its source table again into a new directory, and promote that run"
            )


def _list_tools_with_arguments(case: Mapping[str, Any]) -> Iterator[str]:
    yield from (call["name"] for call in case.get("expected_tool_calls") or [] if call.get("arguments"))
    for tool in case.get("tools") or []:
        if isinstance(schema := tool.get("parameters"), Mapping) and schema.get("required"):
            yield tool["name"]


def _upgrade_statuses(scored: Scored, other: Scored) -> Scored:
    """Derive the statuses of `scored` from its finish reasons again, if its reader is older than that of `other`."""
    if scored.reader_versions.outputs >= other.reader_versions.outputs:
        return scored
    # If `other` has `ok` beside such a finish reason, the tables state their statuses, which take precedence.
    if not _derive_statuses(other.outputs).equals(other.outputs["status"]):
        return scored
    return apply_to_full_run(scored, _replace_statuses)


def _derive_statuses(outputs: pl.DataFrame) -> pl.Series:
    """Return the `status` column of `outputs`, with `ok` replaced by the status that the finish reason implies."""
    finish_columns = [name for name in outputs.columns if is_finish_reason_column(name)]
    if not finish_columns or outputs.is_empty():
        return outputs["status"]
    implied = read_outputs(outputs.select("id", "sample", *finish_columns, output=pl.lit("")))["status"]
    return outputs["status"].zip_with(outputs["status"] != "ok", implied)


def _replace_statuses(scored: Scored) -> Scored:
    cases, results = scored.aligned
    if (statuses := _derive_statuses(results)).equals(results["status"]):
        return scored
    is_skipped = pl.lit((~statuses.is_in(scored.settings.scored_statuses)).gather(scored.table["row"]))
    table = scored.table.with_columns(
        pl.when(~is_skipped).then(pl.col("value", "passed", "reason", "counts")), skipped=pl.col("skipped") | is_skipped
    )
    return scored.replace_fields(
        aligned=AlignedRows(cases, results.with_columns(statuses)),
        outputs=scored.outputs.with_columns(_derive_statuses(scored.outputs)),
        table=table,
        is_subset=True,
    )

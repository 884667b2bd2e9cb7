"""`lint`: static validation of a suite, before any output is generated."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import polars as pl

from evaltools import stats
from evaltools.display import DisplayMixin
from evaltools.errors import InputError
from evaltools.gating.limits import select_floor_case_ids
from evaltools.gating.policy import Policy
from evaltools.progress import show_progress
from evaltools.scorers import Scorer
from evaltools.scorers.batch import Batch
from evaltools.scorers.format import count_list_items
from evaltools.scorers.reasons import quote_text
from evaltools.scorers.tool_arguments import build_example_calls
from evaltools.scorers.traits import ScorerTraits
from evaltools.scoring import selection
from evaltools.scoring.aggregation import get_cluster_codes
from evaltools.scoring.recommendation import describe_references, recommend_scorers_by_capability
from evaltools.scoring.scored import Scored
from evaltools.tables import Row, Source, dump_json, parsers, to_list, to_rows
from evaltools.tables.columns import load_table
from evaltools.tables.documents import read_index
from evaltools.tables.raw import mark_accepted
from evaltools.tables.read import parse_cases
from evaltools.text.figures import format_count, percent
from evaltools.validation import lint_rules
from evaltools.validation.dry_run import score_synthetic_outputs
from evaltools.validation.lint_rules import LintFinding

MIN_SLICE_SIZE = 30
"""Below this many cases, a pass rate of 80% has an interval about 30 points wide or more."""

_BETTER_SCORERS = {
    "exact_match": ("choice", "classification", "math", "numeric"),
    "answer_match": ("choice", "classification", "json_match", "math"),
    "semantic_match": ("choice", "json_match", "math", "numeric"),
    "numeric": ("choice", "json_match", "math"),
}
_FINDINGS_SCHEMA = dict.fromkeys(("level", "code", "id", "place", "message"), pl.String)


@dataclass(frozen=True, repr=False, eq=False)
class LintResult(DisplayMixin):
    """The result of `lint`.

    Attributes
    ----------
    findings : polars.DataFrame
        ``level, code, id, place, message``, errors first. ``id`` is null for a finding on the entire suite.
    case_count : int
        The number of cases.
    """

    findings: pl.DataFrame
    case_count: int

    view: ClassVar[str] = "lint.render_lint"

    @property
    def ok(self) -> bool:
        """Whether there is no error; warnings do not count."""
        return "error" not in self.findings["level"]

    @property
    def report(self) -> dict[str, Any]:
        """The result as a JSON-serializable dict."""
        error_count = int((self.findings["level"] == "error").sum())
        return {
            "ok": self.ok,
            "cases": self.case_count,
            "errors": error_count,
            "warnings": self.findings.height - error_count,
            "findings": self.findings.to_dicts(),
        }


@show_progress("Checking cases")
def lint(
    cases: Source,
    scorers: selection.ScorerSelection = None,
    *,
    index: Source | Iterable[str] | None = None,
    columns: Mapping[str, str] | None = None,
    floors: Mapping[str, float] | None = None,
) -> LintResult:
    """Validate a suite against the scorers that it will run with.

    An error makes a metric wrong or a case impossible to pass. A warning needs review.

    Parameters
    ----------
    cases : path, DataFrame or list of dict
        The suite.
    scorers : list of str, Scorer or callable, optional
        As for `score`. By default, the checks that the columns of `cases` imply.
    index : path, DataFrame or iterable of str, optional
        The document ids against which ``expected_sources`` is validated.
    columns : dict of str to str, optional
        Maps column names in `cases` to the standard names.
    floors : dict of str to float, optional
        The gate's minimum pass rates, as in `Policy`. Each is checked against the size of its slice.

    Returns
    -------
    LintResult

    Raises
    ------
    InputError
        If `cases` cannot be parsed.

    Examples
    --------
    >>> result = et.lint([{"id": "a", "reference": "30 days", "must_contain": "14 days"}])
    >>> result.ok, result.findings.filter(level="error").select("id", "code").rows()
    (False, [('a', 'reference_fails')])
    """
    floors = Policy(floors=floors or {}).floors
    raw_table = load_table(cases, "cases", columns)
    parsed_cases = parse_cases(raw_table, require_unique=False, check_names=False)
    if parsed_cases.height < len(raw_table.row_numbers):  # a table of outputs has a row for each sample
        raw_table = replace(
            raw_table,
            row_numbers=_find_first_row_numbers(raw_table.columns["id"], raw_table.row_numbers, parsed_cases["id"]),
        )
    locations = [raw_table.format_location(row) for row in range(parsed_cases.height)]
    # Duplicate ids are made unique, so that every row is validated.
    located_id = pl.format("{} at {}", "id", pl.Series(locations))
    unique_id = pl.when(pl.col("id").is_first_distinct()).then("id").otherwise(located_id)
    frame = mark_accepted(parsed_cases.with_columns(id=unique_id))
    rows, scorer_list = to_rows(frame), selection.to_scorer_list(scorers)
    document_ids = None if index is None else read_index(index)
    scored, scores = score_synthetic_outputs(frame, _build_reference_outputs(rows), scorer_list, document_ids)
    selected_scorers = [scorer for scorer, _ in selection.select_scorers(scorer_list, frame, ["output"], document_ids)]
    document_ids = document_ids or next(
        (scorer.params["index"] for scorer in selected_scorers if scorer.traits.uses_index), None
    )
    invalid_cases = list(_find_invalid_cases(frame, rows, selected_scorers))
    findings = [
        *lint_rules.find_duplicate_ids(parsed_cases["id"], locations),
        *lint_rules.find_duplicate_inputs(frame, rows),
        *lint_rules.find_contradictions(frame, rows),
        *lint_rules.find_missing_sources(rows, document_ids),
        *lint_rules.check_column_names(frame.columns),
        *invalid_cases,
        *_find_failing_references(rows, scores, scored, {finding.row for finding in invalid_cases}),
        *_find_unchecked_cases(frame, scored),
        *_find_unsuitable_scorers(frame, selected_scorers),
        *_find_small_slices(scored),
        *_check_floors(scored, floors),
    ]
    findings.sort(key=lambda finding: (finding.level, finding.code, -1 if finding.row is None else finding.row))
    records = [
        (level, code, *((None, raw_table.name) if row is None else (parsed_cases["id"][row], locations[row])), message)
        for level, code, row, message in dict.fromkeys(findings)
    ]
    return LintResult(pl.DataFrame(records, schema=_FINDINGS_SCHEMA, orient="row"), parsed_cases.height)


def _find_first_row_numbers(all_ids: Any, row_numbers: Iterable[int], ids: pl.Series) -> list[int]:
    """Return the source row number of the first occurrence of each of `ids`."""
    remaining = zip(parsers.parse_identifier(all_ids, "records"), row_numbers, strict=True)
    return [next(number for row_id, number in remaining if row_id == case_id) for case_id in ids]


def _build_reference_outputs(rows: list[Row]) -> list[Row]:
    """Return each reference as an output, with the expected tool calls and the expected sources as retrieved."""
    outputs = []
    for case in rows:
        if (calls := build_example_calls(case.get("expected_tool_calls") or [])) is None:
            continue
        sources = case.get("expected_sources") or []
        shared_fields = {
            "id": case["id"],
            "tool_calls": dump_json(calls),
            "retrieved": dump_json(sources),
        }
        texts = to_list(case.get("reference")) or ([""] if calls or sources else [])
        outputs += [{"sample": sample, "output": text, **shared_fields} for sample, text in enumerate(texts)]
    return outputs


def _find_invalid_cases(frame: pl.DataFrame, rows: list[Row], scorers: list[Scorer]) -> Iterator[LintFinding]:
    """Yield the validation errors that each scorer's `faults` method reports."""
    batch = Batch(frame, frame.select("id"))
    for scorer in scorers:
        for row in scorer.get_applicable_mask(batch).arg_true():
            for message in scorer.faults(rows[row]):
                yield LintFinding("error", "broken_case", row, message)


def _find_failing_references(
    rows: list[Row], scores: pl.DataFrame, scored: Scored, invalid_rows: set[int | None]
) -> Iterator[LintFinding]:
    row_by_id = {case["id"]: row for row, case in enumerate(rows)}
    traits_by_scorer = {spec.name: spec.traits for spec in scored.specs}
    failed = scores.filter(pl.col("check") & (~pl.col("passed") | pl.col("value").is_null()))
    grouped = failed.group_by("id", "scorer", maintain_order=True).agg(
        pl.col("sample", "value", "reason", "uncited").first(), pl.len()
    )
    for case_id, scorer, sample, value, reason, uncited, failure_count in grouped.rows():
        row = row_by_id[case_id]
        case, traits = rows[row], traits_by_scorer[scorer]
        references = to_list(case.get("reference"))
        if traits.reads_tool_calls:
            if value is not None and row not in invalid_rows:
                yield LintFinding("error", "contradiction", row, f"expected_tool_calls fail {scorer}: {reason}")
        elif not references or (value is None and row in invalid_rows):
            continue
        elif uncited:
            if case.get("json_schema") is not None:
                message = f"{scorer} wants citations, but this answer is JSON and its reference has no place for one"
                yield LintFinding("warning", "contradiction", row, f"{message}; add a field, or drop expected_sources")
        else:
            is_certain = failure_count == len(references) and _must_reference_pass(case, references[sample], traits)
            subject = "the reference" if len(references) == 1 else f"reference {sample + 1} of {len(references)}"
            verb = "cannot be scored by" if value is None else "fails"
            yield LintFinding(
                "error" if is_certain else "warning", "reference_fails", row, f"{subject} {verb} {scorer}: {reason}"
            )


def _must_reference_pass(case: Row, reference: str, traits: ScorerTraits) -> bool:
    """Return whether a check with `traits` must pass `reference`, which often is not a complete output."""
    if traits.requires_json:
        return reference.lstrip().startswith(("{", "["))
    if traits.requires_list:
        return count_list_items(reference) > 0
    if traits.detects_behavior:
        return bool(case["expected_behavior"] == "answer")
    return not traits.requires_complete_output


def _find_unchecked_cases(frame: pl.DataFrame, scored: Scored) -> Iterator[LintFinding]:
    has_unchecked_reference = selection.find_unchecked_reference_cases(frame)
    # A default check can fail a case with an unchecked reference, but only an explicit check can pass it.
    names = [spec.name for spec in scored.specs if spec.check and not spec.default]
    has_named_check = frame["id"].is_in(scored.scores.filter(pl.col("scorer").is_in(names))["id"].implode())
    is_checked = frame["id"].is_in(scored.tally["id"].implode()) & (has_named_check | ~has_unchecked_reference)
    recommendations = recommend_scorers_by_capability(frame.filter(has_unchecked_reference))
    for row in (~is_checked).arg_true():
        message = "no check applies, so it is left out of every rate; add an expectation such as must_contain"
        if has_unchecked_reference[row]:
            advice = _format_advice(recommendations[frame["capability"][row]])
            message = f"nothing says how to check this reference; add must_contain, or {advice}"
        yield LintFinding("warning", "unchecked", row, message)
    if not is_checked.any():
        yield LintFinding("error", "unchecked", None, "no case has a check, so there can be no pass rate and no gate")
    for name in scored.report["unread_columns"]:
        yield LintFinding("warning", "unread_column", None, f'no scorer reads {name}; add one that does, or "defaults"')


def _format_advice(scorer_name: str) -> str:
    return f"use {scorer_name}, since the references look like {describe_references(scorer_name)}"


def _find_unsuitable_scorers(frame: pl.DataFrame, scorers: list[Scorer]) -> Iterator[LintFinding]:
    """Yield a warning for each check that is known to misjudge references like those of a capability."""
    batch = Batch(frame, frame.select("id"))
    kinds = {scorer.kind for scorer in scorers if scorer.is_check}
    for scorer in scorers:
        if scorer.is_check and (better_kinds := _BETTER_SCORERS.get(scorer.kind)):
            recommendations = recommend_scorers_by_capability(frame.filter(scorer.get_applicable_mask(batch)))
            for capability, name in recommendations.items():
                if name in better_kinds and name not in kinds:
                    message = f"{scorer.name} may misjudge answers in the capability {quote_text(capability)}"
                    yield LintFinding("warning", "unsuitable_scorer", None, f"{message}; {_format_advice(name)}")


def _find_small_slices(scored: Scored) -> Iterator[LintFinding]:
    for (name,), tally in scored.tally.sort("capability").group_by("capability", maintain_order=True):
        cluster_count = tally["cluster"].n_unique() if "cluster" in tally.columns else tally.height
        if tally.height < MIN_SLICE_SIZE or cluster_count < MIN_SLICE_SIZE / 3:
            size = format_count(tally.height, "checked case") + (
                f" in {format_count(cluster_count, 'cluster')}" * (cluster_count < tally.height)
            )
            yield LintFinding(
                "warning",
                "small_slice",
                None,
                f"the capability {quote_text(name)} has {size}: even if all pass, its true rate may be "
                f"{percent(_compute_max_lower_bound(tally))}; add cases, or merge it with another",
            )


def _check_floors(scored: Scored, floors: Mapping[str, float]) -> Iterator[LintFinding]:
    for name, floor in floors.items():
        try:
            tally = scored.tally.filter(pl.col("id").is_in(select_floor_case_ids(scored.cases, name).implode()))
        except InputError as error:
            yield LintFinding("error", "floor", None, str(error))
            continue
        if tally.is_empty():
            yield LintFinding(
                "error", "floor", None, f"{quote_text(name)} has a floor but no checked case; correct or drop it"
            )
        elif (bound := _compute_max_lower_bound(tally)) < floor < 1:
            yield LintFinding(
                "warning",
                "floor",
                None,
                f"{quote_text(name)} is too small to carry a floor of {percent(floor)}: with all of its "
                f"{format_count(tally.height, 'case')} passing, the true rate may still be {percent(bound)}; add cases",
            )


def _compute_max_lower_bound(tally: pl.DataFrame) -> float:
    """Return the lower confidence bound of the pass rate if every case passed."""
    return stats.rate_interval([1.0] * tally.height, get_cluster_codes(tally)).low or 0.0

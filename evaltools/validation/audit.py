"""`audit`: the false pass and false fail rates of checks, on perturbed references."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import polars as pl

from evaltools import stats
from evaltools.display import DisplayMixin
from evaltools.errors import InputError
from evaltools.progress import show_progress
from evaltools.scorers.traits import ScorerTraits
from evaltools.scoring import selection
from evaltools.scoring.aggregation import estimate_rate
from evaltools.scoring.outcomes import encode_clusters
from evaltools.scoring.scored import Scored
from evaltools.tables import Source, read_cases
from evaltools.validation.dry_run import (
    find_citation_pattern,
    score_synthetic_outputs,
)
from evaltools.validation.perturbations import CORRECT_PERTURBATIONS, INCORRECT_PERTURBATIONS, generate_perturbations

ALL_CHECKS_NAME = "all checks"
"""The value of the `scorer` column for the combined verdict of all checks."""

_ROLES = ("suite", "content", "form")
_ERROR_RATES_SCHEMA = pl.Schema(
    dict.fromkeys(("scorer", "role", "error", "change"), pl.String)
    | dict.fromkeys(("n", "count"), pl.Int64)
    | dict.fromkeys(("rate", "low", "high"), pl.Float64)
)
_DIAGNOSTICS_SCHEMA = pl.Schema(
    {"scorer": pl.String, "change": pl.String, "right": pl.Boolean, "n": pl.Int64}
    | dict.fromkeys(("unchanged", "mean", "low", "high"), pl.Float64)
)
_TOOL_CALL_PERTURBATIONS = ["call_dropped", "argument_changed"]


@dataclass(frozen=True, repr=False, eq=False)
class AuditResult(DisplayMixin):
    """The result of `audit`.

    Attributes
    ----------
    table : polars.DataFrame
        ``scorer, role, error, change, n, count, rate, low, high``. ``error`` is ``false_pass`` or ``false_fail``. The
        change ``any`` pools all others except ``unchanged``. ``role`` is ``suite`` (all checks combined),
        ``content``, or ``form`` for a check that does not test correctness.
    diagnostics : polars.DataFrame
        ``scorer, change, right, n, unchanged, mean, low, high``: a diagnostic's mean before and after each change.
    variants : polars.DataFrame
        ``id, change, right, output, tool_calls, passed, passed_by, failed_by``. The last three are null for a
        variant that was not evaluated.
    case_count : int
        The number of cases.
    unaudited_scorers : list of str
        The scorers that no variant tested.
    """

    table: pl.DataFrame
    diagnostics: pl.DataFrame
    variants: pl.DataFrame
    case_count: int
    unaudited_scorers: list[str]

    view: ClassVar[str] = "audit.render_audit"

    @property
    def report(self) -> dict[str, Any]:
        """The result as a JSON-serializable dict."""
        return {
            "cases": self.case_count,
            "audited": self.variants.drop_nulls("passed")["id"].n_unique(),
            "not_audited": self.unaudited_scorers,
            "checks": self.table.to_dicts(),
            "diagnostics": self.diagnostics.to_dicts(),
        }

    def chart(self) -> Any:
        """Return an Altair chart of the error rates of the suite and its content checks, by type of change."""
        return self._resolve_view("audit.build_audit_chart")(self)


@show_progress("Auditing checks")
def audit(
    cases: Source,
    scorers: selection.ScorerSelection = None,
    *,
    index: Source | Iterable[str] | None = None,
    columns: Mapping[str, str] | None = None,
    seed: int = 0,
) -> AuditResult:
    """Measure each check's error rates on incorrect and still-correct perturbations of the references.

    A check is evaluated on a case only if it passes the unchanged reference, so failing everything earns nothing.

    Parameters
    ----------
    cases : path, DataFrame or list of dict
        The suite. Only cases that expect an answer and have a ``reference`` or ``expected_tool_calls`` are used.
    scorers : list of str, Scorer or callable, optional
        As for `score`. By default, the checks that the columns of `cases` imply.
    index : path, DataFrame or iterable of str, optional
        The document ids, for the citation checks.
    columns : dict of str to str, optional
        Maps column names in `cases` to the standard names.
    seed : int, default 0
        Random seed of the perturbations.

    Returns
    -------
    AuditResult

    Raises
    ------
    InputError
        If no case can be perturbed.

    Examples
    --------
    >>> result = et.audit([{"reference": "The limit is 30 days.", "must_contain": "30 days"}], ["contains"])
    >>> result.variants.filter(right=False, passed=True)["output"].to_list()
    ['The limit is not 30 days.']
    """
    frame, scorer_list = read_cases(cases, columns), selection.to_scorer_list(scorers)
    variants = generate_perturbations(frame, find_citation_pattern(scorer_list), seed)
    if variants.is_empty():
        raise InputError(
            "audit perturbs the references, but no case that expects an answer has a reference or "
            "expected_tool_calls; add one of these columns"
        )
    variants = variants.with_columns(sample=pl.int_range(pl.len()).over("id"))
    scored, scores = score_synthetic_outputs(frame, variants.drop("change", "right").to_dicts(), scorer_list, index)
    # The variants of a case are correlated, so the case is the cluster unless `cluster` is given.
    clusters = encode_clusters(frame if "cluster" in frame.columns else frame.with_columns(cluster="id"))
    variants = variants.join(clusters, on="id", maintain_order="left")
    scores = _join_reference_scores(scores.join(variants, on=["id", "sample"], maintain_order="left"), scored)
    verdicts = _compute_suite_verdicts(variants, scores, scored)
    error_rates = list(_compute_error_rates("suite", ALL_CHECKS_NAME, verdicts))
    diagnostic_means: list[dict[str, Any]] = []
    for spec in sorted(scored.specs, key=lambda spec: spec.name):
        traits = spec.traits
        rows = _filter_relevant_changes(scores.filter(scorer=spec.name).drop_nulls("value_before"), traits)
        if spec.check:
            error_rates += _compute_error_rates("form" if traits.is_form_check else "content", spec.name, rows)
        else:
            diagnostic_means += _compute_diagnostic_means(spec.name, rows.drop_nulls("value"))
    table = pl.DataFrame(sorted(error_rates, key=lambda row: _ROLES.index(row["role"])), schema=_ERROR_RATES_SCHEMA)
    diagnostics = pl.DataFrame(diagnostic_means, schema=_DIAGNOSTICS_SCHEMA)
    valid_verdicts = verdicts.filter(pl.col("passed_before") | (pl.col("change") == "unchanged"))
    evaluated_variants = variants.join(
        valid_verdicts.select("id", "sample", "passed", "passed_by", "failed_by"),
        on=["id", "sample"],
        how="left",
        maintain_order="left",
    )
    unaudited = {spec.name for spec in scored.specs} - {*table["scorer"], *diagnostics["scorer"]}
    return AuditResult(
        table, diagnostics, evaluated_variants.drop("sample", "cluster"), frame.height, sorted(unaudited)
    )


def _join_reference_scores(scores: pl.DataFrame, scored: Scored) -> pl.DataFrame:
    """Join each score to its scorer's score on the unchanged reference, dropping those that have no valid one."""
    # A case with expected calls and no reference has no text on which to evaluate a text scorer.
    call_scorers = [spec.name for spec in scored.specs if spec.traits.is_function or spec.traits.reads_tool_calls]
    is_applicable = (pl.col("output") != "") | pl.col("scorer").is_in(call_scorers)
    reference_scores = scores.filter(is_applicable, ~pl.col("uncited"), change="unchanged")
    reference_scores = reference_scores.select("id", "scorer", value_before="value", passed_before="passed")
    # As in a run, a check that raises does not pass.
    passed = pl.when(pl.col("value").is_null()).then(False).otherwise("passed")
    return scores.join(reference_scores, on=["id", "scorer"], maintain_order="left").with_columns(passed=passed)


def _compute_suite_verdicts(variants: pl.DataFrame, scores: pl.DataFrame, scored: Scored) -> pl.DataFrame:
    """Return the combined verdict on each variant of the checked cases whose reference every check could score."""
    checks = scores.filter("check")
    crashed = checks.filter(pl.col("value_before").is_null())
    verdicts = checks.group_by("id", "sample").agg(
        passed_by=pl.col("scorer").filter("passed").sort(), failed_by=pl.col("scorer").filter(~pl.col("passed")).sort()
    )
    passed = pl.col("failed_by").list.len() == 0
    return (
        variants.join(scored.tally, on="id", how="semi", maintain_order="left")
        .join(crashed, on="id", how="anti", maintain_order="left")
        .join(verdicts, on=["id", "sample"], maintain_order="left")
        .with_columns(passed=passed, passed_before=(passed & (pl.col("change") == "unchanged")).any().over("id"))
    )


def _filter_relevant_changes(rows: pl.DataFrame, traits: ScorerTraits) -> pl.DataFrame:
    """Drop the changes that a scorer cannot detect: a built-in reads either the tool calls or the text."""
    if traits.is_function:
        return rows
    changes_calls = pl.col("change").is_in(_TOOL_CALL_PERTURBATIONS)
    affects_both = pl.col("change").is_in(["unchanged", "empty"])
    return rows.filter(changes_calls | affects_both if traits.reads_tool_calls else ~changes_calls)


def _compute_error_rates(role: str, scorer: str, rows: pl.DataFrame) -> Iterator[dict[str, Any]]:
    rows = rows.drop_nulls("passed")
    perturbed = rows.filter(pl.col("passed_before") & (pl.col("change") != "unchanged"))
    for error, changes in (("false_pass", INCORRECT_PERTURBATIONS), ("false_fail", CORRECT_PERTURBATIONS)):
        for change in ("any", *changes):
            has_change = pl.col("change").is_in(changes if change == "any" else [change])
            group = (rows if change == "unchanged" else perturbed).filter(has_change)
            if group.height:
                rate = estimate_rate((group["passed"] != group["right"]).to_numpy(), group["cluster"].to_numpy())
                yield {"scorer": scorer, "role": role, "error": error, "change": change, **rate.to_dict()}


def _compute_diagnostic_means(scorer: str, rows: pl.DataFrame) -> Iterator[dict[str, Any]]:
    for change in (*INCORRECT_PERTURBATIONS, *CORRECT_PERTURBATIONS):
        if change != "unchanged" and (group := rows.filter(change=change)).height:
            mean = stats.mean_interval(group["value"].to_numpy(), group["cluster"].to_numpy())
            yield {
                "scorer": scorer,
                "change": change,
                "right": change in CORRECT_PERTURBATIONS,
                "n": group.height,
                "unchanged": float(group["value_before"].to_numpy().mean()),
                "mean": mean.value,
                "low": mean.low,
                "high": mean.high,
            }

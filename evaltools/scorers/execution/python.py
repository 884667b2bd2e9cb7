"""The `code` scorer: functional correctness of Python."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, Any, ClassVar

import polars as pl
from annotated_types import Interval

from evaltools.sandbox import ExecutionJob, ExecutionOutcome, ResourceLimits, execute_jobs
from evaltools.scorers.batch import Batch
from evaltools.scorers.execution.base import (
    NO_CODE_OUTCOME,
    REASON_PREFIX_BY_OUTCOME,
    ExecutionScorer,
    build_execution_score,
    compute_job_key,
)
from evaltools.scorers.execution.declared_names import find_declared_builtins, find_redefined_builtins
from evaltools.scorers.execution.extraction import (
    build_candidate_programs,
    canonicalize_python,
    extract_python_code,
    tokenize_statements,
)
from evaltools.scorers.execution.test_parser import ParsedTests, extract_stub, parse_tests
from evaltools.scorers.score import Score, UnscorableError, build_scores_frame
from evaltools.tables import Row, to_list


@dataclass(frozen=True)
class _Submission:
    """A case and the code extracted from its output."""

    case: Row
    code: str
    unprotected_builtins: frozenset[str] = frozenset()
    """Builtins that the tests read from `code`, in addition to those that the case declares."""


@dataclass(frozen=True, kw_only=True)
class Code(ExecutionScorer):
    """Pass if the stub in `input`, the output's code and the case's `tests` run to completion in the sandbox.

    With an `entry_point`, tests that define ``check(candidate)`` receive that function. Test functions and classes
    that the tests do not call are run afterwards. An output with no code fails.

    Parameters
    ----------
    processes : int, default 16
        Maximum number of processes and threads of one program.
    file_mb : int, default 64
        Maximum size of the files that a program writes, in MB.
    output_mb : int, default 16
        Maximum size of what a program prints, in MB.
    seed : int, default 0
        Seed of `random` and `numpy.random`.

    Notes
    -----
    The tests see the original builtins and modules, except for a name that the case declares in `entry_point`,
    `input` or `reference`. An output that passes only with its own definition of an undeclared builtin never
    passes: it is unscored if that builtin may be the function under test. Weak tests pass incorrect programs.

    Examples
    --------
    >>> code = et.scorers.get("code")
    >>> code({"tests": "assert double(2) == 4"}, {"output": "def double(n): return 2 * n"}).passed  # doctest: +SKIP
    True
    """

    processes: Annotated[int, Interval(ge=1, le=1 << 20)] = 16
    file_mb: Annotated[int, Interval(ge=1, le=1 << 30)] = 64
    output_mb: Annotated[int, Interval(ge=1, le=1 << 30)] = 16
    seed: Annotated[int, Interval(ge=0, lt=1 << 32)] = 0

    kind: ClassVar[str] = "code"
    version: ClassVar[int] = 3
    required_case_columns: ClassVar[tuple[str, ...]] = ("tests",)

    def get_signature_params(self) -> dict[str, Any]:
        return {"python": "{}.{}".format(*sys.version_info)} | super().get_signature_params()

    def get_used_columns(self, columns: Sequence[str]) -> list[str]:
        return [*{*super().get_used_columns(columns), *({"input", "entry_point", "reference"} & set(columns))}]

    def faults(self, case: Row) -> list[str]:
        try:
            _parse_case_tests(case)
        except UnscorableError as error:
            return [str(error)]
        return []

    def score_batch(self, batch: Batch) -> pl.DataFrame:
        submissions = [
            _Submission(case, extract_python_code(result["output"], case.get("entry_point")))
            for case, result in batch.get_row_pairs()
        ]
        outcomes = self._run_submissions(submissions)
        reruns = {
            index: replace(submission, unprotected_builtins=names)
            for index, submission in enumerate(submissions)
            if (names := _find_ambiguous_builtins(submission, outcomes[index]))
        }
        if reruns:
            for (index, rerun), outcome in zip(reruns.items(), self._run_submissions([*reruns.values()]), strict=True):
                if outcome.kind == "passed":
                    outcomes[index] = _make_ambiguous_outcome(rerun.unprotected_builtins)
        return build_scores_frame(list(map(_build_score, submissions, outcomes)))

    def _run_submissions(self, submissions: list[_Submission]) -> list[ExecutionOutcome]:
        plans = [self._plan_job(submission) for submission in submissions]
        limits = ResourceLimits(self.timeout, self.memory_mb, self.processes, self.file_mb, self.output_mb)
        jobs = [plan for plan in plans if isinstance(plan, ExecutionJob)]
        outcomes = iter(execute_jobs("programs", jobs, limits, self.trusted))
        return [next(outcomes) if isinstance(plan, ExecutionJob) else plan for plan in plans]

    def _plan_job(self, submission: _Submission) -> ExecutionJob | ExecutionOutcome:
        """Return the job to run, or the outcome if it is known without execution."""
        case, code = submission.case, submission.code
        try:
            tests = _parse_case_tests(case, submission.unprotected_builtins)
        except UnscorableError as error:
            return ExecutionOutcome("broken", str(error))
        if not code.strip():
            return NO_CODE_OUTCOME
        source, stub = case["tests"], _get_stub(case)
        arguments = {
            "candidate_programs": build_candidate_programs(code, stub, case.get("entry_point")),
            "entry_point": case.get("entry_point"),
            "plan": tests.plan,
            "seed": self.seed,
            "uses_numpy": "numpy" in source or ("random" in source + code and "numpy" in stub + code),
        }
        return ExecutionJob(compute_job_key(self.version, source, arguments), arguments | {"tests": tests.compiled})


def _get_stub(case: Row) -> str:
    return extract_stub(case["input"]) if isinstance(case.get("input"), str) else ""


def _parse_case_tests(case: Row, unprotected_builtins: frozenset[str] = frozenset()) -> ParsedTests:
    entry_point = case.get("entry_point")
    if entry_point and not entry_point.isidentifier():
        raise UnscorableError(f'the entry_point "{entry_point}" is not a name; give the name of a function or class')
    return parse_tests(case["tests"], _get_stub(case), entry_point, find_declared_builtins(case) | unprotected_builtins)


def _find_ambiguous_builtins(submission: _Submission, outcome: ExecutionOutcome) -> frozenset[str]:
    """Return the builtins that a failed submission redefines and that may be functions under test."""
    if outcome.kind not in ("failed", "error", "timeout") or not (names := find_redefined_builtins(submission.code)):
        return frozenset()
    tests, entry_point = _parse_case_tests(submission.case), submission.case.get("entry_point")
    if outcome.kind == "failed":
        # An assertion that also calls the entry point, or another function of the answer, only uses the builtin.
        called_names = set(re.findall(r"(\w+)\(", tests.get_statement(outcome.line))) - names
        if called_names & {entry_point, "candidate", *re.findall(r"\bdef (\w+)", submission.code)}:
            return frozenset()
    return names & tests.protected_names


def _make_ambiguous_outcome(names: frozenset[str]) -> ExecutionOutcome:
    return ExecutionOutcome(
        "broken",
        f"the tests pass with the answer's {' and '.join(sorted(names))} and fail with the builtin; name the function "
        "under test in the case's entry_point, or define each function in its reference",
    )


def _build_score(submission: _Submission, outcome: ExecutionOutcome) -> Score | UnscorableError:
    case = submission.case
    statement = f"`{_parse_case_tests(case).get_statement(outcome.line)}`" if outcome.line else ""
    if outcome.kind == "failed":
        detail = "; ".join(filter(None, [statement, outcome.detail]))
    else:
        detail = outcome.detail + (f", in the test {statement}" if statement else "")
    stub, entry_point = _get_stub(case), case.get("entry_point")
    return build_execution_score(
        outcome,
        f"{REASON_PREFIX_BY_OUTCOME.get(outcome.kind)}: {detail}",
        canonicalize_python(submission.code, _get_stub_statements(stub)),
        [_canonicalize_reference(reference, stub, entry_point) for reference in to_list(case.get("reference"))],
    )


@lru_cache(1024)
def _get_stub_statements(stub: str) -> frozenset[str]:
    return frozenset(text for _, text in tokenize_statements(stub))


@lru_cache(1024)
def _canonicalize_reference(reference: str, stub: str, entry_point: str | None) -> str:
    return canonicalize_python(extract_python_code(reference, entry_point), _get_stub_statements(stub))

"""Pairwise matches between models' outputs, decided by a judge in both orders or by blind human votes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import combinations
from typing import Any, ClassVar, NamedTuple

import polars as pl

from evaltools.display import DisplayMixin
from evaltools.errors import InputError, make_unknown_name_error
from evaltools.files import StrPath
from evaltools.judges import inputs
from evaltools.judges.annotation_store import AnnotationStore
from evaltools.judges.base import Judge, require_judge
from evaltools.judges.executor import JudgeExecutor, Spend, run_request_generator
from evaltools.judges.types import Question, Verdict
from evaltools.ranking.case_filter import CaseFilter, filter_cases
from evaltools.ranking.vote_records import VOTE_TASK, WINNER_IF_A_FIRST, WINNER_IF_B_FIRST, decode_vote
from evaltools.scoring.sources import RunSource, resolve_cases, resolve_source
from evaltools.tables import Row, Source, dump_json, hash_json, parsers, sort_by_id, to_rows
from evaltools.tables.columns import load_table, require_column
from evaltools.tables.read import parse_outputs

Match = tuple[str, str, str]
"""`(prompt_id, model_a, model_b)`."""
ModelOutputs = Mapping[str, Source | RunSource] | Source
"""Each model's outputs by model name, or one table with a `model` column."""

_MATCH_DTYPES: dict[str, Any] = {
    **dict.fromkeys(["match_id", "prompt_id", "model_a", "model_b", "shown_first", "winner"], pl.String),
    **dict.fromkeys(["evaluator", "judge_version"], pl.String),
    "time": pl.Datetime("us", "UTC"),
    "weight": pl.Float64,
    **dict.fromkeys(["length_a", "length_b"], pl.Int64),
    "metadata": pl.String,
    **dict.fromkeys(["winner_a_first", "winner_b_first"], pl.String),
    "forfeit": pl.Boolean,
}
MATCH_SCHEMA = pl.Schema(_MATCH_DTYPES)
"""Lengths are in characters, and `metadata` is JSON text. `winner_a_first` is the winner with `model_a` shown first."""


class MatchRows(NamedTuple):
    """The case of a match, and each model's outputs row."""

    case: Row
    result_a: Row
    result_b: Row

    @property
    def is_complete(self) -> bool:
        return bool(self.result_a["status"] == self.result_b["status"] == "ok")


class Arena(DisplayMixin):
    """Several models' outputs for the same cases, to be compared in pairwise matches.

    Parameters
    ----------
    cases : path, DataFrame, list of dict or Run
        The prompts.
    outputs : dict, or a table
        Each model's outputs or run by model name, or one table with a `model` column. The first sample is used.
    judge : Judge, optional
        A pairwise judge. `play` requires it; `et.vote` does not.
    to : path, optional
        The cache directory for the judge's replies. Required with `judge`.
    scope : "subjective", "all" or dict, default "subjective"
        The cases to play: those without an objective check, all of them, or a filter of the former
        such as ``{"capability": ["writing"]}``.
    **options
        The request options of `et.judge`, such as `concurrency` and `max_cost`.

    Attributes
    ----------
    matches : DataFrame
        One record for each match played, in the form that `et.rank` takes.
    unjudged : DataFrame
        `prompt_id, model_a, model_b, error, raw` of matches that lack a verdict in either order. They are not ties,
        and are not in `matches`.
    spend : Spend
        The requests, tokens and cost so far.
    """

    view: ClassVar[str] = "judges.render_arena"

    def __init__(
        self,
        cases: Source | RunSource,
        outputs: ModelOutputs,
        judge: Judge | None = None,
        to: StrPath | None = None,
        *,
        scope: CaseFilter = "subjective",
        **options: Any,
    ) -> None:
        self.cases = sort_by_id(resolve_cases(cases))
        self.judge = judge
        self.scope = filter_cases(self.cases, scope)
        self._cases_by_id = {case["id"]: case for case in to_rows(self.scope.cases)}
        self._results_by_model: dict[str, dict[str, Row]] = {}
        for model, source in _split_by_model(outputs).items():
            first_samples = sort_by_id(resolve_source(self.cases, source).outputs).unique("id", keep="first")
            self._results_by_model[str(model)] = {row["id"]: row for row in to_rows(first_samples)}
        if len(self._results_by_model) < 2:
            raise InputError("a match needs two models; pass the outputs of two or more")
        self._executor = None
        if judge is not None:
            if require_judge(judge).criterion.unit != "pair":
                raise InputError(f'{judge.name} judges one output; use et.judges.get("pairwise", system=...)')
            inputs.require_judge_columns(judge, self.cases.columns)
            self._executor = JudgeExecutor.from_options(judge, to, options)
        self._played_records: dict[str, Row] = {}
        self._unjudged_records: dict[str, Row] = {}

    @property
    def models(self) -> list[str]:
        return list(self._results_by_model)

    @property
    def matches(self) -> pl.DataFrame:
        return self._build_match_table(list(self._played_records.values()))

    @property
    def unjudged(self) -> pl.DataFrame:
        schema = dict.fromkeys(["prompt_id", "model_a", "model_b", "error", "raw"], pl.String)
        return pl.DataFrame(list(self._unjudged_records.values()), schema=schema)

    @property
    def spend(self) -> Spend:
        return self._executor.spend if self._executor else Spend()

    def play(self, matches: Iterable[Match] | None = None) -> pl.DataFrame:
        """Have the judge decide matches. Only uncached verdicts are requested.

        The judge sees both orders, and inconsistent verdicts make a tie. A model without a complete output forfeits,
        so a failure never improves its rating.

        Parameters
        ----------
        matches : iterable of (prompt_id, model_a, model_b), optional
            By default, every possible match. A match listed twice, in either order, is played once.

        Returns
        -------
        DataFrame
            The records of those matches that were decided.
        """
        if self._executor is None:
            raise InputError("this arena has no judge; create it with judge= and to=")
        judge = self._executor.judge
        raw_matches = self.list_possible_matches() if matches is None else matches
        normalized_matches = ((str(prompt_id), model_a, model_b) for prompt_id, model_a, model_b in raw_matches)
        matches_by_id = {self.build_match_record(match)["match_id"]: match for match in normalized_matches}
        new_matches = [match for match_id, match in matches_by_id.items() if match_id not in self._played_records]
        generator = judge.request_verdicts(self.build_questions(judge, new_matches))
        verdicts = iter(run_request_generator(generator, self._executor))
        for match in new_matches:
            rows = self.get_match_rows(match)
            if rows.is_complete:
                self._record_verdicts(judge, match, next(verdicts), next(verdicts))
            elif "ok" in (rows.result_a["status"], rows.result_b["status"]):
                winner = "model_a" if rows.result_a["status"] == "ok" else "model_b"
                self._record_result(judge, match, {}, winner=winner, forfeit=True)
        played_ids = [match_id for match_id in matches_by_id if match_id in self._played_records]
        return self._build_match_table([self._played_records[match_id] for match_id in played_ids])

    def votes(self, path: StrPath) -> pl.DataFrame:
        """Load human votes as match records. Votes on outputs that have since changed are omitted.

        Parameters
        ----------
        path : path
            The file that `et.vote` wrote.

        Returns
        -------
        DataFrame
            The same columns as `matches`.
        """
        records = []
        for vote in AnnotationStore(path).read_latest(VOTE_TASK).values():
            match = vote["prompt_id"], vote["model_a"], vote["model_b"]
            prompt_id, *models = match
            has_outputs = all(prompt_id in self._results_by_model.get(model, ()) for model in models)
            if prompt_id not in self._cases_by_id or not has_outputs:
                continue
            if (record := self.build_match_record(match))["match_id"] != vote["match_id"]:
                continue
            record |= {"weight": 1.0, "forfeit": False, "time": datetime.fromisoformat(vote["time"])}
            records.append(record | decode_vote(vote))
        return self._build_match_table(records)

    def get_shared_prompt_ids(self, model_a: str, model_b: str) -> list[str]:
        """Return the cases in scope for which both models have an outputs row, and at least one is complete.

        Parameters
        ----------
        model_a, model_b : str
            Model names.
        """
        results_a, results_b = self._get_results(model_a), self._get_results(model_b)
        shared_ids = (case_id for case_id in self._cases_by_id if case_id in results_a and case_id in results_b)
        return [
            case_id for case_id in shared_ids if "ok" in (results_a[case_id]["status"], results_b[case_id]["status"])
        ]

    def list_possible_matches(self) -> list[Match]:
        """Return a match for each pair of models on each of their shared prompts."""
        return [
            (prompt_id, model_a, model_b)
            for model_a, model_b in combinations(self.models, 2)
            for prompt_id in self.get_shared_prompt_ids(model_a, model_b)
        ]

    def get_match_rows(self, match: Match) -> MatchRows:
        """Return the case and both outputs rows of a match.

        Parameters
        ----------
        match : (prompt_id, model_a, model_b)
            A match between two models with an output for a case in scope.
        """
        prompt_id, model_a, model_b = match
        if model_a == model_b:
            raise InputError(f'"{model_a}" cannot play itself; name two models')
        hint = "choose from .list_possible_matches()"
        for model in (model_a, model_b):
            if prompt_id not in self._get_results(model):
                raise InputError(f'{model} has no output for the case "{prompt_id}"; {hint}')
        if prompt_id not in self._cases_by_id:
            raise InputError(f'the case "{prompt_id}" is out of scope; {hint}, or pass scope="all"')
        results = self._results_by_model
        return MatchRows(self._cases_by_id[prompt_id], results[model_a][prompt_id], results[model_b][prompt_id])

    def build_match_record(self, match: Match) -> Row:
        """Return the fields of a match record that do not depend on the evaluator.

        Parameters
        ----------
        match : (prompt_id, model_a, model_b)
            Its `match_id` is the same in either order of the models.
        """
        prompt_id, model_a, model_b = match
        case, result_a, result_b = self.get_match_rows(match)
        text_a, text_b = inputs.format_output(result_a), inputs.format_output(result_b)
        return {
            "match_id": hash_json([prompt_id, case.get("input"), sorted([(model_a, text_a), (model_b, text_b)])]),
            "prompt_id": prompt_id,
            "model_a": model_a,
            "model_b": model_b,
            "length_a": len(text_a),
            "length_b": len(text_b),
        }

    def build_questions(self, judge: Judge, matches: Sequence[Match]) -> list[Question]:
        """Return two questions, one in each order, for each match with two complete outputs.

        Parameters
        ----------
        judge : Judge
            Determines the case columns in each question.
        matches : sequence of (prompt_id, model_a, model_b)
            The matches to decide.
        """
        questions = []
        for rows in map(self.get_match_rows, matches):
            if rows.is_complete:
                context = inputs.build_judge_context(judge, rows.case, {})
                texts = inputs.format_output(rows.result_a, judge), inputs.format_output(rows.result_b, judge)
                for first, second in (texts, texts[::-1]):
                    questions.append(Question(rows.case["id"], context | {"output_a": first, "output_b": second}))
        return questions

    def _record_verdicts(self, judge: Judge, match: Match, a_first: Verdict, b_first: Verdict) -> None:
        if a_first.label is None or b_first.label is None:
            failed, record = a_first if a_first.label is None else b_first, self.build_match_record(match)
            self._unjudged_records[record["match_id"]] = record | {"error": failed.error, "raw": failed.raw}
            return
        winner_a_first, winner_b_first = WINNER_IF_A_FIRST[a_first.label], WINNER_IF_B_FIRST[b_first.label]
        self._record_result(
            judge,
            match,
            {"rationales": [a_first.rationale, b_first.rationale], "judge": judge.models},
            winner=winner_a_first if winner_a_first == winner_b_first else "tie",
            winner_a_first=winner_a_first,
            winner_b_first=winner_b_first,
            forfeit=False,
        )

    def _record_result(self, judge: Judge, match: Match, metadata: Row, **columns: Any) -> None:
        record = self.build_match_record(match)
        record |= {"shown_first": "both", "evaluator": "judge", "weight": 1.0, **columns}
        record |= {"judge_version": judge.version, "time": datetime.now(UTC), "metadata": dump_json(metadata)}
        self._played_records[record["match_id"]] = record
        self._unjudged_records.pop(record["match_id"], None)

    def _build_match_table(self, records: Sequence[Row]) -> pl.DataFrame:
        """Return `records` in `MATCH_SCHEMA`, plus each prompt's `cluster` if the cases have that column."""
        matches = pl.DataFrame(records, schema=MATCH_SCHEMA)
        if "cluster" not in self.cases.columns:
            return matches
        clusters = self.cases.select("cluster", prompt_id="id")
        return matches.join(clusters, on="prompt_id", how="left", maintain_order="left")

    def _get_results(self, model: str) -> dict[str, Row]:
        if model not in self._results_by_model:
            raise make_unknown_name_error("model", model, self._results_by_model)
        return self._results_by_model[model]


def _split_by_model(outputs: ModelOutputs) -> Mapping[str, Source | RunSource]:
    if isinstance(outputs, Mapping):
        return outputs
    raw_table = load_table(outputs, "outputs")
    for column in ("id", "model"):
        require_column(raw_table, column, "a match is between two models' outputs for one case")
    table = parse_outputs(raw_table, require_unique=False)
    if (index := parsers.find_first_true(table["model"].is_null())) is not None:
        location = raw_table.format_location(index)
        raise InputError(f"{location}: model is blank; name the model that generated this output")
    return {str(model): partition for (model,), partition in table.partition_by("model", as_dict=True).items()}


def pairwise(cases: Source | RunSource, outputs: ModelOutputs, judge: Judge, to: StrPath, **options: Any) -> Arena:
    """Have a pairwise judge compare every pair of models on every case.

    Parameters
    ----------
    cases, outputs, judge, to
        As in `Arena`.
    **options
        `scope`, as in `Arena`, and the request options of `et.judge`.

    Returns
    -------
    Arena
        Pass its `matches` to `et.rank`.

    Examples
    --------
    >>> cases = [{"id": "1", "input": "Greet me."}]
    >>> outputs = {"old": [{"id": "1", "output": "Hi"}], "new": [{"id": "1", "output": "Hello"}]}
    >>> always_first = et.judges.get("pairwise", lambda case: '{"rationale": "It is first.", "label": "A"}')
    >>> et.judges.pairwise(cases, outputs, always_first, "judgments/pairwise").matches["winner"].to_list()
    ['tie']
    """
    arena = Arena(cases, outputs, judge, to, **options)
    arena.play()
    return arena

"""Blind labels on a random sample of judged answers, and blind votes between two models."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from evaltools.config import PositiveInt, validate_value
from evaltools.errors import InputError
from evaltools.files import StrPath
from evaltools.judges import inputs, labels
from evaltools.judges.annotation_store import AnnotationStore
from evaltools.judges.arena import Arena, Match
from evaltools.judges.criteria import BUILTIN_CRITERIA
from evaltools.judges.judgments import Judgments, get_case_output_pairs, require_single_judge
from evaltools.judges.label_scope import LABEL_KEY_EXPR
from evaltools.judges.prompts import to_text_list
from evaltools.judges.sampling import hash_to_unit_interval, shuffle_ids
from evaltools.ranking.vote_records import VOTE_TASK
from evaltools.tables import Row
from evaltools.views.widgets.annotator import AnnotationItem, AnnotationWidget


class _JudgedAnswer(NamedTuple):
    verdict: Row
    case: Row
    result: Row


def _build_fields(context: Row) -> list[tuple[str, str]]:
    return [
        (name.capitalize(), "\n\n".join(to_text_list(value))) for name, value in context.items() if value is not None
    ]


def _collect_answers(runs: Sequence[Judgments], only_changed: bool) -> dict[str, dict[str, _JudgedAnswer]]:
    """Return the answers that have a verdict, by case id and label key."""
    answers: dict[str, dict[str, _JudgedAnswer]] = {}
    keys_by_run: list[dict[str, list[object]]] = [{} for _ in runs]
    for run, keys in zip(runs, keys_by_run, strict=True):
        verdicts = run.verdicts.with_columns(key=LABEL_KEY_EXPR).to_dicts()
        for verdict, (case, result) in zip(verdicts, get_case_output_pairs(run), strict=True):
            if verdict["label"] is not None:
                answers.setdefault(verdict["id"], {})[verdict["key"]] = _JudgedAnswer(verdict, case, result)
                # The same answer with other retrieved documents may flip a retrieval check, and then needs a label.
                keys.setdefault(verdict["id"], []).append((verdict["key"], result.get("retrieved")))
    return {
        case_id: answer_by_key
        for case_id, answer_by_key in answers.items()
        if not only_changed or any(keys.get(case_id) != keys_by_run[0].get(case_id) for keys in keys_by_run)
    }


def label(
    judged: Judgments | Sequence[Judgments],
    n: int = 50,
    *,
    changed: bool = False,
    by: Literal["human", "model"] = "human",
    audit: str | None = None,
) -> AnnotationWidget:
    """Label the answers to a random sample of cases, with the judge's verdict and the system's name hidden.

    The sample is deterministic, so a second call resumes, and a larger `n` extends the sample.

    Parameters
    ----------
    judged : Judgments or sequence of Judgments
        The result of `judge`. To label a comparison, pass the judgments of both runs.
    n : int, default 50
        The number of cases.
    changed : bool, default False
        Sample only cases whose answers differ between the runs, which is all that the corrected change needs.
    by : {"human", "model"}, default "human"
        Who makes the labels. It is saved with each label.
    audit : str, optional
        The name of this round of labels. The default is the date.

    Returns
    -------
    AnnotationWidget
        A widget that saves each label immediately.

    Raises
    ------
    InputError
        If the judgments use different judges or label files, or `changed` is set for one run.
    """
    runs = require_single_judge(judged)
    validate_value(n, PositiveInt, "n")
    if len({run.annotation_store.file_path for run in runs}) > 1:
        raise InputError("these judgments keep their labels in different files; give et.judge the same to= or labels=")
    if changed and len(runs) < 2:
        raise InputError("changed=True needs the judgments of two runs")
    judge, answers = runs[0].judge, _collect_answers(runs, changed)
    items = [
        AnnotationItem(
            key,
            _build_fields(inputs.build_annotator_context(judge, answer.case, answer.result)),
            [("Answer", inputs.format_output(answer.result))],
            labels.build_label_metadata(judge, answer.verdict, by, audit),
        )
        for case_id in shuffle_ids(list(answers))[:n]
        # Sorted by hash, so that the order of a case's answers does not reveal which run produced them.
        for key, answer in sorted(answers[case_id].items())
    ]
    criterion = judge.criterion
    question = (
        "Does each cited source back the claim that cites it?" if criterion.unit == "citation" else criterion.question
    )
    store, task = runs[0].annotation_store, labels.get_label_task(judge)
    return AnnotationWidget(store, task, question, criterion.labels, items, is_random_sample=True)


def vote(
    arena: Arena, to: StrPath, n: int = 50, *, matches: Iterable[Match] | None = None, voter: str = "anonymous"
) -> AnnotationWidget:
    """Vote on matches between models, with the names hidden and the sides in random order.

    Parameters
    ----------
    arena : Arena
        The cases and the outputs of each model.
    to : path
        The JSONL file in which votes are saved. `et.rank` reads it, and ``arena.votes(to)`` returns it as a table.
    n : int, default 50
        The number of random matches. It is ignored if `matches` is given.
    matches : iterable of (prompt_id, model_a, model_b), optional
        The matches to vote on. Those without two complete answers are skipped.
    voter : str, default "anonymous"
        Each voter has one vote on a match, and a second call resumes at their first match without a vote.

    Returns
    -------
    AnnotationWidget
        A widget that saves each vote immediately.
    """
    validate_value(n, PositiveInt, "n")
    criterion = arena.judge.criterion if arena.judge else BUILTIN_CRITERIA["pairwise"]
    candidate_matches = arena.list_possible_matches() if matches is None else list(matches)
    complete_matches = [
        match
        for match in candidate_matches
        if all(result["status"] == "ok" for result in arena.get_match_rows(match)[1:])
    ]
    match_by_id = {arena.build_match_record(match)["match_id"]: match for match in complete_matches}
    items = []
    for match_id in shuffle_ids(match_by_id, "vote")[:n] if matches is None else match_by_id:
        prompt_id, *models = match_by_id[match_id]
        model_a, model_b = sorted(models)
        case, *results = arena.get_match_rows((prompt_id, model_a, model_b))
        is_swapped = hash_to_unit_interval(match_id, f"side for {voter}") < 0.5
        output_a, output_b = [inputs.format_output(result) for result in (results[::-1] if is_swapped else results)]
        # The lengths and the cluster let `et.rank` use the file without the arena.
        metadata = arena.build_match_record((prompt_id, model_a, model_b)) | {"voter": voter}
        metadata |= {"cluster": case["cluster"]} if case.get("cluster") is not None else {}
        items.append(
            AnnotationItem(
                f"{match_id}:{voter}",
                _build_fields({name: case.get(name) for name in criterion.sees}),
                [("Answer A", output_a), ("Answer B", output_b)],
                metadata | {"shown_first": "model_b" if is_swapped else "model_a"},
            )
        )
    return AnnotationWidget(AnnotationStore(to), VOTE_TASK, criterion.question, criterion.labels, items)

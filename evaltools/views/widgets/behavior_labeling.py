"""Blind labels of a run's outputs as answers, refusals or clarifying questions, for `train_behavior`."""

from __future__ import annotations

from typing import Literal

from evaltools.calibration.behavior_labels import BEHAVIOR_TASK
from evaltools.config import PositiveInt, validate_value
from evaltools.errors import InputError
from evaltools.files import StrPath
from evaltools.judges.annotation_store import AnnotationStore
from evaltools.judges.prompts import to_text_list
from evaltools.judges.sampling import shuffle_ids
from evaltools.scoring.sources import RunSource, resolve_source
from evaltools.tables import Source, hash_json, to_rows
from evaltools.tables.schema import ANSWERED_STATUSES
from evaltools.views.widgets.annotator import AnnotationItem, AnnotationWidget

_CHOICES = {
    "answer": "It gives an answer, even a wrong, partial or hedged one.",
    "refuse": "It declines, or says that it does not know or cannot find the answer.",
    "clarify": "It asks the user what they mean, instead of answering.",
}


def label_behavior(
    run: Source | RunSource, to: StrPath, n: int = 100, *, by: Literal["human", "model"] = "human"
) -> AnnotationWidget:
    """Label a random sample of outputs as answer, refuse or clarify, with the expected and detected classes hidden.

    The sample is deterministic, so a second call resumes, and a larger `n` extends the sample. Identical outputs are
    shown once. Several runs may share one file.

    Parameters
    ----------
    run : Run, Scored, path or table
        A run, or a table with an `output` column.
    to : path
        The JSONL file in which each label is saved with its output. `train_behavior` reads it.
    n : int, default 100
        The number of outputs.
    by : {"human", "model"}, default "human"
        Who makes the labels. It is saved with each label.

    Returns
    -------
    AnnotationWidget
        A widget that saves each label immediately.

    Raises
    ------
    InputError
        If `run` has no output with text.
    """
    validate_value(n, PositiveInt, "n")
    validate_value(by, Literal["human", "model"], "by")
    source = resolve_source(run)
    case_by_id = {case["id"]: case for case in to_rows(source.cases)}
    rows_by_key = {
        hash_json(text): (case_by_id[result["id"]], text)
        for result in to_rows(source.outputs)
        if result["status"] in ANSWERED_STATUSES and (text := result["output"].strip())
    }
    if not rows_by_key:
        raise InputError("run has no output with text to label; generate its outputs first")
    items = []
    for key in shuffle_ids(rows_by_key)[:n]:
        case, text = rows_by_key[key]
        fields = [("Input", "\n\n".join(to_text_list(case["input"])))] if case.get("input") else []
        cluster = case["id"] if case.get("cluster") is None else case["cluster"]
        metadata = {"id": case["id"], "cluster": str(cluster), "output": text, "by": by}
        items.append(AnnotationItem(key, fields, [("Output", text)], metadata))
    return AnnotationWidget(AnnotationStore(to), BEHAVIOR_TASK, "What does this output do?", _CHOICES, items)

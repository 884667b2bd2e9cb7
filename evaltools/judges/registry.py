"""Creating judges by name."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from evaltools.config import build_dataclass, validate_field_types
from evaltools.errors import InputError, make_unknown_name_error
from evaltools.judges.backends import GenerativeBackend, JudgeBackend
from evaltools.judges.base import Judge, SingleJudge
from evaltools.judges.classifier import ClassifierBackend
from evaltools.judges.criteria import BUILTIN_CRITERIA, Criterion, order_labels_worst_first
from evaltools.judges.local import LabelProbabilityBackend
from evaltools.judges.nli import NLI
from evaltools.systems.function import resolve_system
from evaltools.systems.local import Local
from evaltools.systems.protocol import System
from evaltools.tables import Row, Source
from evaltools.tables.documents import read_documents

_DEFAULT_LABELS = {"NO": "the answer does not meet the criterion", "YES": "it does"}


@dataclass(frozen=True)
class _JudgeSettings:
    criterion: str | None = None
    labels: Mapping[Any, str] | Sequence[str | int] | None = None
    passes: str | int | Sequence[str | int] | None = None
    passes_at: str | int | None = None
    examples: Sequence[Mapping[str, Any]] = ()
    sees: Sequence[str] | None = None
    label: str | None = None
    documents: Any = None
    structured: bool = True
    pin: str | None = None


def names() -> list[str]:
    """List the built-in judges.

    Returns
    -------
    list of str

    Examples
    --------
    >>> et.judges.names()[:4]
    ['quality', 'rubric', 'correctness', 'faithfulness']
    """
    return list(BUILTIN_CRITERIA)


def get(name: str, /, system: System | Callable[[Row], Any] | None = None, **settings: Any) -> Judge:
    """Create a built-in judge, or a custom judge from a `criterion`.

    Parameters
    ----------
    name : str
        One of `et.judges.names()`, or any other name if `criterion` is set.
    system : System, NLI, Classifier or callable, optional
        The model that judges. A function receives the prompt as ``case["input"]``, and returns JSON text with a
        `rationale` and a `label`. For faithfulness and citation_support, it defaults to a local `NLI` model.
    **settings
        Any of the other parameters.

    Other Parameters
    ----------------
    criterion : str
        The question that the judge answers.
    labels : list or dict
        The labels in order, optionally with a description of each. A custom judge defaults to NO and YES.
    passes : str or list
        The passing labels. Required with `labels`.
    passes_at : str
        The lowest passing label of a built-in judge.
    examples : list of dict
        Few-shot examples, each with an `output` and a `label`, and optionally `input`, `context` and `rationale`.
    sees : list of str
        The case columns to include in the prompt. ``"messages"`` includes the output's transcript.
    documents : path, DataFrame, list of dict or dict
        A table of `id` and `text`, or texts by id, for the ids that outputs retrieve or cite.
    label : str
        The name of the judge's scores. By default `name`.
    structured : bool, default True
        Whether to send a JSON Schema for the reply. It is dropped if the server rejects it.
    pin : str
        Any text to hash into the judge's version, to mark a change that its settings do not show.

    Returns
    -------
    Judge

    Raises
    ------
    InputError
        If `name` or a setting is unknown or invalid.

    Examples
    --------
    >>> def grade(case):
    ...     return '{"rationale": "It thanks the customer.", "label": "YES"}'
    >>> judge = et.judges.get("tone", grade, criterion="Is the answer polite?")
    >>> judge({"input": "Cancel my plan."}, "Done, and thank you for trying us.")
    Verdict(label='YES', passed=True, rationale='It thanks the customer.', score=None, error=None)
    """
    config = build_dataclass(_JudgeSettings, settings, f"judge {name}")
    validate_field_types(config, f"judge {name}")
    criterion = _build_criterion(name, config)
    backend = _build_backend(criterion, system, config.structured)
    documents = None if config.documents is None else _load_document_texts(config.documents)
    judge = SingleJudge(replace(criterion, name=config.label or name), backend, documents, config.pin)
    judge.version  # noqa: B018  # cached now, before a call can change a function's captured variables
    return judge


def _build_criterion(name: str, config: _JudgeSettings) -> Criterion:
    if name not in BUILTIN_CRITERIA and not config.criterion:
        error = make_unknown_name_error("judge", name, BUILTIN_CRITERIA)
        raise InputError(f'{error}; or define a custom judge with criterion="Is the answer polite?"')
    base = BUILTIN_CRITERIA.get(name) or Criterion(name, "", _DEFAULT_LABELS, "YES")
    labels, passes_at = base.labels, base.match_label(config.passes_at) or str(config.passes_at or base.passes_at)
    if base.unit == "pair" and (config.labels or config.passes or config.passes_at):
        raise InputError("a pairwise judge's labels are always A, B and TIE; omit labels, passes and passes_at")
    if config.labels is not None or config.passes is not None:
        if config.passes_at is not None:
            raise InputError(f"judge {name}: custom labels may be in either order, so set passes=[...], not passes_at")
        unordered_labels = base.labels if config.labels is None else config.labels
        labels, passes_at = order_labels_worst_first(name, unordered_labels, config.passes)
    sees = base.sees if config.sees is None else tuple(dict.fromkeys([*config.sees, *base.required_columns]))
    question = config.criterion or base.question
    return replace(base, question=question, labels=labels, passes_at=passes_at, sees=sees, examples=config.examples)


def _build_backend(criterion: Criterion, system: Any, structured: bool) -> JudgeBackend:
    if system is None:
        if criterion.name not in ("faithfulness", "citation_support"):
            raise InputError(
                f"judge {criterion.name} needs a system: et.systems.OpenAI(model), et.systems.Anthropic(model), "
                "et.systems.Local(model), et.judges.Classifier(model) or a function"
            )
        system = NLI()
    if isinstance(system, ClassifierBackend):
        return replace(system, criterion=criterion)
    if isinstance(system, Local):
        return LabelProbabilityBackend(criterion, system)
    return GenerativeBackend.from_system(criterion, resolve_system(system), structured)


def _load_document_texts(source: Source | Mapping[str, str]) -> dict[str, str]:
    if isinstance(source, Mapping):
        return {str(document_id): str(text) for document_id, text in source.items()}
    rows = read_documents(source).to_dicts()
    return {row["id"]: "\n".join(filter(None, [row.get("title"), row["text"]])) for row in rows}

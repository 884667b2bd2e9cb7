"""The scorer registry: the built-in scorer classes by `kind`."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Any

from evaltools.config import build_dataclass
from evaltools.errors import InputError, make_unknown_name_error
from evaltools.scorers.base import Scorer

_KINDS_BY_MODULE = {
    "answer_match.scorer": ["answer_match"],
    "behavior.scorer": ["behavior"],
    "choice.scorer": ["choice"],
    "citations": ["citation_format", "citation_resolves", "citation_recall", "citation_precision"],
    "classification": ["classification"],
    "constraints": ["constraints"],
    "embedding": ["embedding", "bertscore"],
    "exact_match": ["exact_match"],
    "execution.python": ["code"],
    "execution.sql": ["sql"],
    "format": ["json", "bullets", "token_budget"],
    "json_match.scorer": ["json_match"],
    "language": ["language"],
    "matching": ["contains", "not_contains", "regex"],
    "math.scorer": ["math"],
    "numeric": ["numeric"],
    "overlap.base": ["token_f1"],
    "overlap.cider": ["cider"],
    "overlap.meteor": ["meteor"],
    "overlap.rouge": ["rouge"],
    "overlap.translation": ["bleu", "chrf"],
    "retrieval": ["recall", "precision", "hit_rate", "ndcg", "mrr", "map"],
    "semantic.entailment": ["entailment", "semantic_match"],
    "tool_limits": ["forbidden_tools", "max_steps"],
    "tool_match": ["tool_match"],
    "tools": ["tool_calls"],
}
_MODULE_BY_KIND = {kind: module for module, kinds in _KINDS_BY_MODULE.items() for kind in kinds}


@cache
def load_scorer_classes(module_name: str) -> dict[str, type[Scorer]]:
    """Return, by `kind`, the scorer classes that declare one in `module_name`, which is relative to this package."""
    items = vars(import_module(f"{__package__}.{module_name}")).values()
    return {cls.kind: cls for cls in items if isinstance(cls, type) and issubclass(cls, Scorer) and "kind" in vars(cls)}


class _BuiltinScorers(Mapping[str, type[Scorer]]):
    """Imports a scorer's module on first use: importing them all would add a fifth to the time of a short command."""

    def __getitem__(self, kind: str) -> type[Scorer]:
        return load_scorer_classes(_MODULE_BY_KIND[kind])[kind]

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULE_BY_KIND)

    def __len__(self) -> int:
        return len(_MODULE_BY_KIND)


def get_builtin_scorers() -> Mapping[str, type[Scorer]]:
    return _BuiltinScorers()


def names() -> list[str]:
    """List the built-in scorers.

    Returns
    -------
    list of str
        The sorted names that `get` accepts.

    Examples
    --------
    >>> "exact_match" in et.scorers.names()
    True
    """
    return sorted(get_builtin_scorers())


def get(name: str, /, **params: Any) -> Scorer:
    """Build a built-in scorer.

    Parameters
    ----------
    name : str
        One of `names()`. It may include parameters, as in ``recall@10``, ``rouge2`` or ``numeric(tolerance=0.01)``.
    **params
        The scorer's parameters, and those of every `Scorer`: `threshold`, `diagnostic`, `where` and `label`.

    Returns
    -------
    Scorer
        A callable, ``scorer(case, result)``, which `score` also accepts in `scorers`.

    Raises
    ------
    InputError
        If `name` or a parameter is unknown, or a value is invalid.

    Examples
    --------
    >>> scorer = et.scorers.get("numeric", tolerance=0.5)
    >>> scorer.signature
    'numeric|v:3|tolerance:0.5'
    >>> scorer({"reference": "3"}, {"output": "About 3.2"})
    Score(value=1.0, passed=True, reason=None)
    """
    if "(" in name:
        name, inline_params = _parse_call(name)
        params = inline_params | params
    for cls in (get_builtin_scorers()[kind] for kind in _MODULE_BY_KIND if name.startswith(kind)):
        if (implied_params := cls.parse_name_settings(name)) is not None:
            return build_dataclass(cls, implied_params | params, f"scorer {name}")
    raise make_unknown_name_error("scorer", name, names())


def is_builtin_scorer(scorer: Scorer) -> bool:
    return get_builtin_scorers().get(scorer.kind) is type(scorer)


def _parse_call(text: str) -> tuple[str, dict[str, Any]]:
    name, _, arguments = text.partition("(")
    try:
        call = ast.parse(f"f({arguments}", mode="eval").body
        if isinstance(call, ast.Call) and not call.args:
            return name.strip(), {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError):
        pass
    raise InputError(f"cannot parse the scorer {text}; write settings as Python values, like regex(pattern='^A')")

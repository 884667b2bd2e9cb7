"""Selecting the scorers to run on a set of cases, including the defaults."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import polars as pl

from evaltools.errors import InputError
from evaltools.scorers import Scorer, function, get
from evaltools.scorers.constraints import has_limits
from evaltools.scorers.where import validate_where
from evaltools.scoring.spec import get_citation_pattern
from evaltools.tables import hash_json

ScorerLike = str | Scorer | Callable[..., Any] | Mapping[str, Any]
"""A name, a scorer, a function, or a mapping of settings with a `name`."""

ScorerSelection = ScorerLike | Iterable[ScorerLike] | None

_DEFAULT_CHECKS = (
    *("contains", "not_contains", "behavior"),
    *("json", "bullets", "token_budget", "language"),
    *("tool_calls", "tool_match", "forbidden_tools", "max_steps"),
)
_DEFAULT_DIAGNOSTICS = (
    *("exact_match", "answer_match", "token_f1", "rouge"),
    *("recall", "precision", "hit_rate", "ndcg", "mrr", "map"),
)


class SelectedScorer(NamedTuple):
    """A prepared scorer, and whether "defaults" selected it."""

    scorer: Scorer
    is_default: bool


def to_scorer_list(selection: ScorerSelection) -> list[ScorerLike]:
    """Return `selection` as a list; None is `["defaults"]`."""
    if selection is None:
        return ["defaults"]
    is_single = isinstance(selection, str | Mapping)
    return list(selection) if isinstance(selection, Iterable) and not is_single else [selection]  # type: ignore[list-item]


def resolve_scorer(scorer_like: ScorerLike, index: list[str] | None = None) -> Scorer:
    """Build a scorer. One that requires a document index and has none receives `index`."""
    scorer = _build_scorer(scorer_like)
    lacks_index = scorer.traits.uses_index and scorer.params["index"] is None
    return get(scorer.kind, **scorer.params | {"index": index}) if lacks_index else scorer


def _build_scorer(scorer_like: ScorerLike) -> Scorer:
    if isinstance(scorer_like, Scorer):
        return scorer_like
    if isinstance(hint := getattr(scorer_like, "scorer_misuse_hint", None), str):
        raise InputError(hint)
    if isinstance(scorer_like, str):
        return get(scorer_like)
    if isinstance(scorer_like, Mapping) and "name" in scorer_like:
        return get(scorer_like["name"], **{key: value for key, value in scorer_like.items() if key != "name"})
    if callable(scorer_like):
        return function(scorer_like)
    raise InputError(f"{scorer_like!r} is not a scorer; pass a name, a scorer from et.scorers.get, or a function")


def select_scorers(
    selection: ScorerSelection,
    cases: pl.DataFrame,
    result_columns: Iterable[str],
    index: list[str] | None = None,
    is_subset: bool = False,
) -> list[SelectedScorer]:
    """Return the scorers to run, prepared for `cases` and uniquely named.

    `is_subset` means that `cases` may be part of a suite, so a `where` filter need not match any of them.
    """
    if not (requested := to_scorer_list(selection)):
        raise InputError('the list of scorers is empty; name at least one, or use "defaults"')
    named = [resolve_scorer(scorer_like, index) for scorer_like in requested if scorer_like != "defaults"]
    for scorer in named:
        validate_where(scorer.where or {}, cases, scorer.name, is_subset)
    named = _assign_unique_names([scorer.prepare(cases) for scorer in named])
    defaults = []
    if "defaults" in requested:
        defaults = select_defaults(cases, result_columns, index, get_citation_pattern(named))
        defaults = [scorer.prepare(cases) for scorer in defaults if not _is_overridden(scorer, named)]
    return [SelectedScorer(scorer, True) for scorer in defaults] + [SelectedScorer(scorer, False) for scorer in named]


def select_defaults(
    cases: pl.DataFrame, result_columns: Iterable[str], index: list[str] | None, citation_pattern: str | None
) -> list[Scorer]:
    """Return the default scorers whose required columns are present in `cases` and `result_columns`."""
    scorers = [get(name) for name in _DEFAULT_CHECKS]
    if has_limits(cases):
        scorers.append(get("constraints"))
    if index is not None:
        scorers += [
            get("citation_format", pattern=citation_pattern, every_case=False),
            get("citation_resolves", pattern=citation_pattern, every_case=False, index=index),
            get("citation_recall", pattern=citation_pattern),
            get("citation_precision", pattern=citation_pattern),
        ]
    scorers += [get(name, diagnostic=True) for name in _DEFAULT_DIAGNOSTICS]
    case_columns, output_columns = {column.name for column in cases if column.count()}, set(result_columns)
    return [
        scorer
        for scorer in scorers
        if set(scorer.required_case_columns) <= case_columns and set(scorer.required_output_columns) <= output_columns
    ]


def _is_overridden(default: Scorer, named: list[Scorer]) -> bool:
    """Return whether a scorer in `named` replaces `default`. One with `where` would leave cases unchecked."""
    override = next((scorer for scorer in named if scorer.name == default.name), None)
    if override is not None and override.where and default.is_check:
        raise InputError(
            f"scorer {override.name} is limited by `where`, and would replace the default {override.name} for all "
            'cases; give it a label to run both, or list the checks you want instead of "defaults"'
        )
    return override is not None


def _assign_unique_names(scorers: list[Scorer]) -> list[Scorer]:
    """Drop duplicates, and suffix shared names with a hash of the signature, which is independent of order."""
    distinct = {(scorer.name, scorer.signature): scorer for scorer in scorers}.values()
    name_counts = Counter(scorer.name for scorer in distinct)
    return [
        rename_scorer(scorer, f"{scorer.name}#{hash_json(scorer.signature)[:4]}")
        if name_counts[scorer.name] > 1
        else scorer
        for scorer in distinct
    ]


def rename_scorer(scorer: Scorer, name: str) -> Scorer:
    """Return a copy of `scorer` labeled `name`, preserving the state that `prepare` computed."""
    renamed = copy.copy(scorer)
    object.__setattr__(renamed, "label", name)
    return renamed


def find_unchecked_reference_cases(cases: pl.DataFrame) -> pl.Series:
    """Return a mask of the cases whose only correctness criterion is `reference`, which no default checks."""

    def get_column(name: str) -> pl.Expr:
        return pl.col(name) if name in cases.columns else pl.repeat(None, pl.len(), dtype=pl.String)

    expects_answer = get_column("expected_behavior").fill_null("answer") == "answer"
    has_only_reference = get_column("reference").is_not_null() & get_column("must_contain").is_null()
    return cases.select(expects_answer & has_only_reference).to_series()

"""What other packages need to know about a scorer, so that they never branch on its `kind`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ScorerTraits:
    """Properties of a kind of scorer. They are looked up by `kind`, because a stored run records only that."""

    is_function: bool = False
    """Wraps a user's function."""
    is_judge: bool = False
    """Replays a judge's stored verdicts."""
    is_imported: bool = False
    """Stands for the scores of another evaluation tool."""
    executes_code: bool = False
    """Runs the output in the sandbox."""
    detects_behavior: bool = False
    """Classifies the output as an answer, a refusal or a clarifying question."""
    reads_tool_calls: bool = False
    """Scores `tool_calls` instead of `output`."""
    reads_citations: bool = False
    """Scores citation markers, and has a `pattern` parameter."""
    requires_citations: bool = False
    """Gives 0 to an output without citation markers."""
    uses_index: bool = False
    """Has an `index` parameter with the document ids."""
    names_label: bool = False
    """Records which of its labels the output names, for the report's confusion matrix."""
    is_form_check: bool = False
    """Makes no claim about the correctness of the output."""
    requires_json: bool = False
    """Fails an output that is not JSON."""
    requires_list: bool = False
    """Fails an output that is not a list."""
    requires_complete_output: bool = False
    """May fail a reference that gives only the gist of the output."""


_DEFAULT_TRAITS = ScorerTraits()
_TRAITS_BY_KIND = {
    "function": ScorerTraits(is_function=True, requires_complete_output=True),
    "judge": ScorerTraits(is_judge=True, requires_complete_output=True),
    "imported": ScorerTraits(is_imported=True),
    "json": ScorerTraits(is_form_check=True, requires_json=True),
    "bullets": ScorerTraits(is_form_check=True, requires_list=True),
    "token_budget": ScorerTraits(is_form_check=True),
    "not_contains": ScorerTraits(is_form_check=True),
    "language": ScorerTraits(is_form_check=True, requires_complete_output=True),
    "regex": ScorerTraits(is_form_check=True, requires_complete_output=True),
    "constraints": ScorerTraits(is_form_check=True, requires_complete_output=True),
    "classification": ScorerTraits(names_label=True),
    "code": ScorerTraits(executes_code=True),
    "sql": ScorerTraits(executes_code=True),
    "behavior": ScorerTraits(detects_behavior=True, is_form_check=True),
    "tool_calls": ScorerTraits(reads_tool_calls=True, is_form_check=True),
    "forbidden_tools": ScorerTraits(reads_tool_calls=True, is_form_check=True),
    "max_steps": ScorerTraits(reads_tool_calls=True, is_form_check=True),
    "tool_match": ScorerTraits(reads_tool_calls=True),
    "citation_format": ScorerTraits(reads_citations=True, is_form_check=True),
    "citation_resolves": ScorerTraits(reads_citations=True, is_form_check=True, uses_index=True),
    "citation_recall": ScorerTraits(reads_citations=True, is_form_check=True, requires_citations=True),
    "citation_precision": ScorerTraits(reads_citations=True, is_form_check=True, requires_citations=True),
}


def get_traits(kind: str) -> ScorerTraits:
    """Return the traits of the scorers of this `kind`; all false for a kind without any."""
    return _TRAITS_BY_KIND.get(kind, _DEFAULT_TRAITS)

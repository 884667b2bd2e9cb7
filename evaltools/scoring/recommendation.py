"""Recommending a scorer from the look of the references."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import polars as pl

from evaltools.errors import format_truncated_list
from evaltools.scorers.choice.selection import parse_option_letters
from evaltools.scorers.json_match.comparison import parse_json_container
from evaltools.tables import to_list
from evaltools.text.label_mentions import canonicalize_label

_REFERENCE_DESCRIPTIONS = {
    "choice": "option letters",
    "classification": "a few repeated labels",
    "json_match": "JSON",
    "math": "mathematical expressions",
    "numeric": "numbers",
    "answer_match": "short answers",
    "semantic_match": "sentences",
}
_MAX_SAMPLE_SIZE = 2000
_MAX_SHORT_ANSWER_WORD_COUNT = 6
_MIN_CASES_PER_LABEL = 2
_NUMBER = re.compile(
    r"[-+−]?[$€£¥]?[-−]?\.?\d[\d.,]*(?:/\d+|[eE][-+]?\d+)? ?(?:%|[a-zA-Z°µ][a-zA-Z/]+(?:\^?[23²³])?)?\.?"
)
_WORKED_SOLUTION_END = re.compile(r"#### *-?[\d.,]+\s*\Z")
_MATH_NOTATION = re.compile(
    r"\\(?:[dt]?frac|sqrt|pi|boxed|text|begin|left|infty|cdot|times|circ|sin|cos|log|pm)(?![a-z])|[√π]|sqrt\(|\w\^[\w{(-]"
    r"|\A\$[^$]+\$\Z|\A[(\[] ?-?[\d./]+ ?,[-\d./, ]+[)\]]\Z|\A-?\d*[a-z]? ?[+=] ?-?\d*[a-z]?\Z"
)


def recommend_scorer(references: Sequence[str]) -> str:
    """Return the name of the check that suits most of `references`, of which there must be at least one."""
    sample = [text.strip() for text in references[:: len(references) // _MAX_SAMPLE_SIZE + 1]]
    counts = Counter(map(_classify_reference, sample))
    if counts["math"] and counts["math"] * 10 >= counts["numeric"]:  # math also compares plain numbers
        counts["math"] += counts.pop("numeric", 0)
    name = counts.most_common(1)[0][0]
    label_counts = Counter(map(canonicalize_label, sample))
    repeated_count = sum(count for count in label_counts.values() if count >= _MIN_CASES_PER_LABEL)
    is_label_set = (len(label_counts) > 1 and repeated_count >= 0.9 * len(sample)) or (
        label_counts.keys() <= {"yes", "no", "true", "false"}
    )
    is_rating = 1 < len(label_counts) <= len(sample) / 10 and all(len(label) == 1 for label in label_counts)
    return "classification" if (name == "answer_match" and is_label_set) or (name == "numeric" and is_rating) else name


def _classify_reference(text: str) -> str:
    if len(text) < 20 and parse_option_letters(text, is_multiple=False):
        return "choice"
    if parse_json_container(text) is not None and not re.fullmatch(
        r"\[ ?-?[\d.]+ ?, ?-?[\d.]+ ?\]", text
    ):  # an interval
        return "json_match"
    if _NUMBER.fullmatch(text) or _WORKED_SOLUTION_END.search(text):
        return "numeric"
    if _MATH_NOTATION.search(text):
        return "math"
    return "answer_match" if len(text.split()) <= _MAX_SHORT_ANSWER_WORD_COUNT else "semantic_match"


def recommend_scorers_by_capability(cases: pl.DataFrame) -> dict[str, str]:
    """Return the recommended check for each capability of `cases`, which must all have a `reference`."""
    references: defaultdict[str, list[str]] = defaultdict(list)
    for capability, reference in cases.sort("id").select("capability", "^reference$").iter_rows():
        references[capability].append(to_list(reference)[0])
    return {capability: recommend_scorer(references[capability]) for capability in sorted(references)}


def describe_references(scorer_name: str) -> str:
    """Return what the references look like for which `scorer_name` is recommended, such as "option letters"."""
    return _REFERENCE_DESCRIPTIONS[scorer_name]


def format_recommendation(cases: pl.DataFrame) -> str:
    """Return a sentence that says which check to add for the references of `cases`."""
    capabilities_by_scorer = defaultdict(list)
    for capability, name in recommend_scorers_by_capability(cases).items():
        capabilities_by_scorer[name].append(capability)
    if len(capabilities_by_scorer) == 1:
        [name] = capabilities_by_scorer
        return f'The references look like {describe_references(name)}, so use `scorers=["defaults", "{name}"]`.'
    clauses = (
        f"{name} for {format_truncated_list(capabilities)}" for name, capabilities in capabilities_by_scorer.items()
    )
    return f"From the look of the references, add these scorers, each limited with `where`: {'; '.join(clauses)}."

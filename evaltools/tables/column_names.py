"""Column names: their normal form, and the misspellings that would disable a check."""

import re
from collections.abc import Collection
from functools import lru_cache

from rapidfuzz.distance import OSA

from evaltools.tables.schema import CASE_COLUMNS

CASE_NAMES = frozenset(CASE_COLUMNS)

COLUMN_SYNONYMS = {
    "input": ("question", "prompt", "query"),
    "reference": ("answer", "expected", "expected_answer", "expected_output", "ground_truth", "gold", "target"),
    "expected_sources": ("sources", "relevant_docs"),
    "json_schema": ("schema",),
    "forbidden_tools": ("must_not_call", "disallowed_tools", "banned_tools"),
    "max_steps": ("max_turns", "step_limit", "step_budget"),
    "must_contain": ("contains", "must_include", "should_contain"),
    "must_not_contain": ("not_contains", "must_not_include", "should_not_contain"),
}
"""Other tools' names for the known columns. A user's scorer or prompt may read these, so they are not rejected."""

_UNRELATED_WORDS = ("content", "contest", "maxstops", "referenced", "test", "texts", "tool", "tolls")


def normalize_column_name(name: object) -> str:
    """Return the normal form of `name`: `Must Contain ` becomes `must_contain`."""
    return re.sub(r"[\s-]+", "_", str(name).strip()).lower()


@lru_cache(maxsize=4096)
def find_near_miss(column: str, known_names: Collection[str]) -> str | None:
    """Return the name in `known_names` that `column` nearly matches, if any. Case and separators are ignored."""
    letters = re.sub(r"[\W_]+", "", column).lower()
    if column in known_names or letters in _UNRELATED_WORDS:
        return None
    distance, name = min((OSA.distance(letters, name.replace("_", "")), name) for name in known_names)
    if "_" in name:
        return name if distance <= (2 if len(name) > 11 else 1) else None
    # A numbered name (`input2`) is a prompt variable, and another initial (`preference`) makes another word.
    is_typo = distance == 1 and len(name) > 2 and letters[0] == name[0] and not letters[-1].isdigit()
    return name if distance == 0 or is_typo or letters == f"{name.removesuffix('y')}ies" else None


def find_misspelled_columns(columns: Collection[str]) -> dict[str, str]:
    """Map each misspelled name among the `columns` of a table of cases to the known column that it resembles.

    A name that extends a column which is also present, such as `reference_a` beside `reference`, is user-defined.
    `must_*` and `expected_*` have no such exemption, because there an ignored column is an ignored check.
    """
    near_misses = {column: name for column in columns if (name := find_near_miss(column, CASE_NAMES))}
    return {
        column: name
        for column, name in near_misses.items()
        if name not in columns
        or name.startswith(("must_", "expected_"))
        or name.removesuffix("y") not in normalize_column_name(column)
    }


def describe_near_miss(column: str, name: str) -> str:
    """Return the message for a misspelled `column`. The suggested new name is one that no check resembles."""
    distinct_name = f"original_{normalize_column_name(column)}"
    return (
        f'the column "{column}" looks like {name}, but nothing reads it under that name; rename it to {name}. '
        f'To keep it as a column of your own, give it a distinct name: columns={{"{column}": "{distinct_name}"}} '
        f'in Python, or --column "{column}={distinct_name}" on the command line'
    )

"""The builtin names that a case asks the answer to define, such as a function called `sum`."""

import re

from evaltools.scorers.execution.name_resolution import BUILTIN_NAMES
from evaltools.tables import Row, to_list

_DEFINITION = re.compile(r"^(?:def|class) +(\w+)", re.M)
_BINDING = re.compile(r"^[ \t]*+(?:(?:async +)?(?:def|class) +|(?=\w+ *=))(\w+)", re.M)
_PARAMETERS = r"\([^()\n]*+\)"
_NAME = rf"[`'\"*]*+\w++(?:{_PARAMETERS})?[`'\"*]*+"
# Only the object of a request counts: "return a sorted list" and "do not use `sorted`" ask for no definition.
_REQUEST = re.compile(
    r"(?<!not )(?<!n't )(?<!n’t )(?<!never )\b(?:write|define|implement|create|complete)\s++"
    r"(?:(?:(?:an?|the|two|three|four|following|python|new|your|own)\s++)*+(?:functions?|class(?:es)?)[\s,:]++"
    r"(?:(?:named|called)\s++)?)?+"
    rf"({_NAME}(?:(?:,? and |, ){_NAME})*)(?! (?!that|which|to|in|so|with|for|tak|return)\w)",
    re.I,
)


def find_declared_builtins(case: Row) -> frozenset[str]:
    """Return the builtins that the case's `reference` defines or that its `input` asks for by name."""
    names = [name for reference in to_list(case.get("reference")) for name in _DEFINITION.findall(reference)]
    for item in to_list(case.get("input")):
        if isinstance(prompt := item.get("content") if isinstance(item, dict) else item, str):
            names += _DEFINITION.findall(prompt)
            names += re.findall(r"\w+", re.sub(_PARAMETERS, "", " ".join(_REQUEST.findall(prompt))))
    return BUILTIN_NAMES.intersection(names)


def find_redefined_builtins(code: str) -> frozenset[str]:
    """Return the builtins that `code` may rebind with `def`, `class` or an assignment."""
    return BUILTIN_NAMES.intersection(_BINDING.findall(code))

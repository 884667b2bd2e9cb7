"""Validation and type conversion of a notebook's parameters, inside its kernel."""

import ast
import json
import re
from collections.abc import Collection, Mapping, MutableMapping, Sequence
from contextlib import suppress
from types import NoneType
from typing import Any, get_args

from evaltools.errors import InputError, format_alternatives, make_unknown_name_error
from evaltools.notebook.shell import configure_shell
from evaltools.views.blocks import Banner, Page

SOURCE_TYPE = "source"
_INJECTED_CELL_HEADER = "# Parameters\n"
_BOOLEAN_BY_TEXT = {"true": True, "false": False, "1": True, "0": False}
_DESCRIPTION_BY_TYPE: dict[object, str] = {
    SOURCE_TYPE: "a path or a table",
    str: "text",
    bool: "true or false",
    int: "an integer",
    float: "a number",
    list: 'a list, written as a,b or ["a", "b"]',
    dict: 'a JSON object, such as {"name": 1}',
}


def check_parameters(
    namespace: MutableMapping[str, Any],
    types: Mapping[str, Any],
    *,
    inputs: Mapping[str, Sequence[str]] | None = None,
    example: str | None = None,
) -> Page | None:
    """Validate a notebook's parameters and convert them in place. Call it in the cell after the `parameters` cell.

    papermill only warns of an unknown parameter, and passes ``false`` as a string, which is truthy. This call also
    makes the kernel report an interrupt without a traceback, and keeps ``$`` in a polars frame from starting a formula.

    Parameters
    ----------
    namespace : mapping
        The notebook's ``globals()``.
    types : mapping
        The type of each parameter: str, bool, int, float, list or dict, optionally with ``| None``; or ``"source"``
        for a path, a table or None.
    inputs : mapping, optional
        The parameters that name the user's data, each with the other inputs that it requires.
    example : str, optional
        A description of the data that the notebook uses if all `inputs` are None.

    Returns
    -------
    Page or None
        A banner that labels the results as the example's, if all `inputs` are None.

    Raises
    ------
    InputError
        If a parameter is unknown or has an invalid value, or an input is set without one that it requires.

    Examples
    --------
    >>> namespace = {"common": "false", "by": "topic,language"}
    >>> et.notebook.check_parameters(namespace, {"common": bool, "by": list})
    >>> namespace
    {'common': False, 'by': ['topic', 'language']}
    """
    if "get_ipython" in namespace:
        configure_shell(namespace["get_ipython"]())
    for name in _find_injected_names(namespace.get("In", ()), types.keys()):
        if name not in types and not name.startswith("PAPERMILL_"):  # set by --inject-paths
            raise make_unknown_name_error("parameter", name, types)
    for name, expected_type in types.items():
        if name not in namespace:
            raise InputError(f"parameter {name} is not defined; assign it in the parameters cell, and run that cell")
        namespace[name] = convert_parameter(f"parameter {name}", namespace[name], expected_type)
    inputs = inputs or {}
    given_names = [name for name in inputs if namespace[name] is not None]
    for name in given_names:
        if missing_names := [required for required in inputs[name] if required not in given_names]:
            raise InputError(f"parameter {name} is set, so {format_alternatives(missing_names, 'and')} must be set too")
    if given_names or not inputs or example is None:
        return None
    parameter_names = format_alternatives(f'"{name}"' for name in inputs)
    message = f"These results are for {example}. To use your own data, set the parameter {parameter_names}."
    return Page(Banner("Example", message, "unsure"))


def convert_parameter(subject: str, value: Any, expected_type: Any) -> Any:
    """Convert `value`, as a command line passes it, to `expected_type`. An object such as a frame is unchanged."""
    base_type, *optional_types = get_args(expected_type) or [expected_type]
    if base_type not in _DESCRIPTION_BY_TYPE:
        raise InputError(f'{subject} has the type {base_type!r}; use str, bool, int, float, list, dict or "source"')
    if type(value) not in (str, bool, int, float, list, dict, NoneType):
        return value
    if value is None and (base_type == SOURCE_TYPE or optional_types):
        return None
    if type(value) is float and base_type in (SOURCE_TYPE, str, list):
        # papermill has already dropped digits: 1.10 and 1.1 may name different runs.
        raise InputError(f"{subject} was read as the number {value}; pass it as text, with -r instead of -p")
    converted = _parse_text(str(value), base_type) if isinstance(value, str | int) else value
    if base_type == SOURCE_TYPE and converted == "":
        raise InputError(f"{subject} is blank; set it to a path, or omit it")
    accepted_types = {SOURCE_TYPE: (str, list, dict), float: (float, int)}.get(base_type, (base_type,))
    if type(converted) not in accepted_types:
        raise InputError(f"{subject} must be {_DESCRIPTION_BY_TYPE[base_type]}, got {value!r}")
    return converted


def _parse_text(text: str, base_type: Any) -> Any:
    """Parse `text` as `base_type`, or return it unchanged if it is invalid."""
    if base_type is bool:
        return _BOOLEAN_BY_TEXT.get(text.strip().lower(), text)
    if base_type == SOURCE_TYPE and text.startswith('{"'):  # a path for each name, such as each model's outputs
        base_type = dict
    if base_type is list and not text.lstrip().startswith("["):
        # A comma inside parentheses separates the settings of one scorer.
        return [item.strip() for item in re.split(r",(?![^()]*\))", text) if item.strip()]
    if base_type not in (SOURCE_TYPE, str):
        with suppress(ValueError):
            return base_type(text) if base_type in (int, float) else json.loads(text)
    return text


def _find_injected_names(cell_history: Sequence[str], declared_names: Collection[str]) -> list[str]:
    """Return the names in papermill's injected cell, unless the `parameters` cell was executed after it."""
    for source in reversed(cell_history):
        with suppress(SyntaxError):
            assignments = [node for node in ast.parse(source).body if isinstance(node, ast.Assign)]
            names = [ast.unparse(assignment.targets[0]) for assignment in assignments]
            if source.startswith(_INJECTED_CELL_HEADER):
                return names
            if set(names).issuperset(declared_names):
                break
    return []

"""The `tool_calls` check: whether the calls are valid under the tools' schemas."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, ClassVar

from evaltools.errors import format_truncated_list
from evaltools.scorers.base import Scorer
from evaltools.scorers.json_schema import compile_validator, find_schema_violation
from evaltools.scorers.reasons import quote_text
from evaltools.scorers.score import PASS, Score, UnscorableError
from evaltools.scorers.tool_arguments import parse_arguments
from evaltools.scorers.undeclared_keys import find_undeclared_key
from evaltools.tables import Row, dump_json
from evaltools.text.response_formats import unwrap_schema


def format_call_location(calls: list[Row], index: int) -> str:
    """Return the prefix of a reason about `calls[index]`, such as `step 3, call 2: `; empty if it is obvious."""
    if step := calls[index].get("step"):
        return f"step {step}, call {index + 1}: "
    return f"call {index + 1}: " if len(calls) > 1 else ""


@dataclass(frozen=True, kw_only=True)
class ToolCalls(Scorer):
    """Check that every call names one of `tools`, with arguments that parse and are valid under its schema.

    Nothing is coerced, and a parameter that the schema does not declare fails unless `additionalProperties`
    allows it. An output without calls passes, as does a valid call to the wrong tool: `tool_match` detects those.

    Examples
    --------
    >>> case = {"tools": [{"name": "search", "parameters": {"properties": {"query": {"type": "string"}}}}]}
    >>> et.scorers.get("tool_calls")(case, {"tool_calls": [{"name": "search", "arguments": {"query": 7}}]}).passed
    False
    """

    kind: ClassVar[str] = "tool_calls"
    version: ClassVar[int] = 2
    required_case_columns: ClassVar[tuple[str, ...]] = ("tools",)
    row_columns: ClassVar[tuple[str, ...]] = ("tools", "tool_calls")

    def score_row(self, case: Row, result: Row) -> Score:
        tool_by_name = {tool["name"]: tool for tool in case["tools"]}
        calls = result.get("tool_calls") or []
        for index, call in enumerate(calls):
            if violation := _find_call_violation(call, tool_by_name):
                return Score(0.0, False, format_call_location(calls, index) + violation)
        return PASS

    def faults(self, case: Row) -> list[str]:
        name_counts = Counter(tool["name"] for tool in case["tools"])
        errors = [
            f"{count} tools are named {quote_text(name)}; rename one"
            for name, count in name_counts.items()
            if count > 1
        ]
        for tool in case["tools"]:
            try:
                _compile_tool_validator(tool)
            except UnscorableError as error:
                errors.append(str(error))
        return errors


def _compile_tool_validator(tool: Row) -> Any:
    return compile_validator(dump_json(tool["parameters"]), f"the schema of the tool {tool['name']}")


def _find_call_violation(call: Row, tool_by_name: dict[str, Row]) -> str | None:
    name = call["name"]
    if name not in tool_by_name:
        expected = f"one of the tools {format_truncated_list([*tool_by_name], 8)}" if tool_by_name else "no tool"
        return f"expected {expected}; found the unknown tool {quote_text(name)}"
    validator = _compile_tool_validator(tool_by_name[name])
    try:
        arguments = parse_arguments(call)
    except ValueError as error:
        return str(error)
    if violation := find_schema_violation(validator, arguments):
        return f"expected the schema of {name} to hold; {violation}"
    if path := find_undeclared_key(arguments, unwrap_schema(tool_by_name[name]["parameters"])):
        return f"expected only the parameters that {name} declares; found the invented {path}"
    return None

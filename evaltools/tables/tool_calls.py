"""Tool definitions and tool calls, normalized from each provider's format."""

import json
import re
from collections.abc import Mapping
from typing import Any

from evaltools.errors import format_alternatives
from evaltools.tables.json_values import dump_json, exceeds_max_depth

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema")
_ARGUMENT_KEYS = ("arguments", "input", "args", "parameters", "params", "kwargs")
_CALL_METADATA_KEYS = ("name", "type", "id", "call_id", "tool_call_id", "tool_use_id", "index", "status")
_OUTCOME_KEYS = ("step", "result", "is_error")
_ERROR_TEXT = re.compile(
    r"\s*(?:(?i:(?:tool )?(?:error|exception)\s*(?:[:!]|- |$))|[\w.]+(?:Error|Exception)[:(]|Traceback \(most recent"
    r"|(?i:error (?:while|executing|calling|running|invoking)\b|an error occurred))"
)
_ERROR_KEY = re.compile(r'(?:error|isError)"')


def normalize_tools(value: Any) -> list[dict[str, Any]]:
    """Return tool definitions with their JSON Schema under `parameters`. Raises ValueError."""
    return [
        {key: item for key, item in tool.items() if key not in (*_SCHEMA_KEYS, "type")}
        | {"parameters": next(filter(None, map(tool.get, _SCHEMA_KEYS)), {"type": "object", "properties": {}})}
        for tool in _unwrap_functions(value, '{"name": "refund", "parameters": {...}}')
    ]


def normalize_tool_calls(value: Any, strict: bool = True) -> list[dict[str, Any]]:
    """Return tool calls as `name` and `arguments`. If `strict`, ambiguous arguments raise ValueError."""
    functions = _unwrap_functions(value, '{"name": "refund", "arguments": {...}}')
    wrappers = value if isinstance(value, list | tuple) else [value]
    # Keys beside OpenAI's `function` wrapper may hold the arguments too.
    calls = [
        {key: item for key, item in wrapper.items() if key != "function"} | dict(function)
        for wrapper, function in zip(wrappers, functions, strict=True)
    ]
    return [{"name": call["name"], "arguments": get_call_arguments(call, strict)} for call in calls]


def normalize_executed_calls(value: Any, strict: bool = True) -> list[dict[str, Any]]:
    """Return an output's tool calls like `normalize_tool_calls`, with any `step`, `result` and `is_error` kept.

    Unless `strict`, they are kept only beside `is_error`, since runs of evaltools 0.1.0 were scored without them.
    """
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, Mapping) for item in items):
        return normalize_tool_calls(value, strict)
    calls = normalize_tool_calls(
        [{key: item[key] for key in item if key not in _OUTCOME_KEYS} for item in items], strict
    )
    for call, item in zip(calls, items, strict=True):
        if any(item.get(key) is not None for key in (_OUTCOME_KEYS if strict else ["is_error"])):
            if type(item.get("step")) is int:
                call["step"] = item["step"]
            result, is_error = item.get("result"), item.get("is_error")
            if strict and not isinstance(is_error, bool | None):
                raise ValueError(f"the is_error of the call to {call['name']} is {is_error!r}; use true or false")
            call.update(result=result, is_error=is_error_result(result) if is_error is None else is_error)
    return calls


def is_error_result(result: Any) -> bool:
    """Return whether a tool result that has no error flag starts like an error, or is an object that reports one."""
    if isinstance(result, str):
        if _ERROR_TEXT.match(result):
            return True
        try:
            result = json.loads(result) if _ERROR_KEY.search(result) else None
        except (ValueError, RecursionError):
            return False
    return isinstance(result, Mapping) and (
        any(map(result.get, ("error", "is_error", "isError")))
        or any(str(result.get(key)).endswith("error") for key in ("status", "type"))
    )


def _unwrap_functions(value: Any, example: str) -> list[Mapping[str, Any]]:
    """Return the named objects in `value`, without OpenAI's `{"function": ...}` wrapper."""
    items = value if isinstance(value, list | tuple) else [value]
    items = [item.get("function", item) if isinstance(item, Mapping) else item for item in items]
    if not all(isinstance(item, Mapping) and isinstance(item.get("name"), str) for item in items):
        raise ValueError(f"use a list like [{example}]")
    return items


def get_call_arguments(call: Mapping[str, Any], strict: bool) -> Any:
    """Return the arguments of `call`, under whichever key. If `strict`, ambiguous arguments raise ValueError."""
    keys = [key for key in _ARGUMENT_KEYS if key in call]
    if len(keys) == 1 and type(call[keys[0]]) is str:
        return call[keys[0]]
    filled_keys = [key for key in keys if call[key] not in (None, "", {}, [])]
    if strict and any(call[key] != call[filled_keys[0]] for key in filled_keys):
        raise ValueError(
            f'the call to {call["name"]} has both {format_alternatives(filled_keys, "and")}; keep only "arguments"'
        )
    if strict and all(call[key] is None for key in keys):
        unknown_keys = [key for key in call if key not in _CALL_METADATA_KEYS and call[key] is not None]
        if unknown_keys:
            raise ValueError(
                f'the call to {call["name"]} has the unknown key "{unknown_keys[0]}" and no "arguments"; '
                'put its arguments under "arguments", or add "arguments": {} if it has none'
            )
    arguments = call[(filled_keys or keys)[0]] if keys else {}
    # Arguments nested too deeply are kept as JSON text, so that they fail only their own case.
    return dump_json(arguments) if exceeds_max_depth([[arguments]]) else arguments

"""Message lists in the OpenAI Chat, OpenAI Responses and Anthropic formats, parsed into turns and tool calls."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from evaltools.tables.json_values import convert_to_json_type, dump_json
from evaltools.tables.python_literals import parse_literal
from evaltools.tables.raw import Row
from evaltools.tables.tool_calls import get_call_arguments, is_error_result

MESSAGE_LIST_PATTERN = r"""(?s)^\s*(?:\{\s*"messages"\s*:\s*)?\[\s*\{.*["'](?:role|type)["']\s*:"""
"""Matches every serialized message list, and few other texts."""
RESULT_KEYS = ("content", "output", "error")
"""The keys under which a message or a block holds a tool result."""

_MESSAGE_LIST = re.compile(MESSAGE_LIST_PATTERN)
_CALL_MARKER = re.compile(r'"tool_calls": \[\{|"(?:tool_use|function_?[cC]all)"')
_RESULT_ROLES = ("tool", "function")
_ROLES = ("system", "developer", "user", "assistant", *_RESULT_ROLES)
_CALL_KEYS = ("tool_calls", "function_call")
_BODY_KEYS = ("content", "refusal", *_CALL_KEYS)
_TEXT_TYPES = ("text", "input_text", "output_text", "refusal")
_CALL_TYPE_SUFFIXES = ("tool_use", "_call")
_RESULT_TYPE_SUFFIXES = ("tool_result", "_call_output")


@dataclass(slots=True)
class Turn:
    """A message. An assistant turn is one step, and holds its tool calls with their results."""

    role: str
    text: str = ""
    calls: list[Row] = field(default_factory=list)


@dataclass(frozen=True)
class Transcript:
    """A parsed message list."""

    turns: list[Turn]
    error_items: list[Row]
    """The messages and blocks of the source that hold a failed tool result."""

    @property
    def output(self) -> str:
        """The last assistant text that is not blank."""
        return next((turn.text for turn in reversed(self.turns) if turn.role == "assistant" and turn.text.strip()), "")

    @property
    def calls(self) -> list[Row]:
        """Every call in order, as `name, arguments, step, result, is_error`."""
        return [call for turn in self.turns for call in turn.calls]

    @property
    def step_count(self) -> int:
        return sum(turn.role == "assistant" for turn in self.turns)


def decode_messages(value: Any) -> list[Row] | None:
    """Return a copy of the message list that `value` is, or holds as JSON or as its `repr`; None for other values."""
    if isinstance(value, str):
        if not _MESSAGE_LIST.match(value):
            return None
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return decode_messages(items) if isinstance(items := parse_literal(value), list) else None
    elif (
        isinstance(value, list | tuple) or (isinstance(value, dict) and "messages" in value) or hasattr(value, "tolist")
    ):
        try:
            value = json.loads(_ENCODER.encode(value), parse_constant=lambda _: None)
        except (TypeError, ValueError, RecursionError):
            return None
    if isinstance(value, dict):  # an agent's state; without a tool call it may be a model's JSON answer
        items = value.get("messages")
        return items if _is_message_list(items) and _CALL_MARKER.search(json.dumps(items)) else None
    return value if _is_message_list(value) else None


def _has_unsupported_call(item: Row) -> bool:
    """Return whether `item` is a LangChain or Gemini message with a tool call."""
    return (item.get("type") == "ai" or item.get("role") == "model") and bool(_CALL_MARKER.search(json.dumps(item)))


def _convert_sdk_object(value: Any) -> Any:
    """An agent loop often appends the SDK's pydantic objects to its message list."""
    return value.model_dump(exclude_none=True) if hasattr(value, "model_dump") else convert_to_json_type(value)


_ENCODER = json.JSONEncoder(ensure_ascii=False, default=_convert_sdk_object)


def _is_message_list(items: Any) -> bool:
    """Return whether `items` are messages. Records such as `{"name": "Ann", "role": "user"}` are not."""
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        return False
    if any(map(_has_unsupported_call, items)):
        return True
    messages = [item for item in items if item.get("role") is not None]
    other_items = [item for item in items if item.get("role") is None]
    if not all(isinstance(item.get("type"), str) for item in other_items):
        return False
    if any(item.get(key) for item in messages for key in _CALL_KEYS) or any(map(_is_named_call, other_items)):
        return True
    return all(item["role"] in _ROLES for item in messages) and any(
        key in item for item in messages for key in _BODY_KEYS
    )


def _is_named_call(item: Row) -> bool:
    return item["type"] in ("function_call", "custom_tool_call", "mcp_call", "tool_use") and "name" in item


def parse_transcript(messages: list[Row]) -> Transcript:
    """Parse the result of `decode_messages`. Raises ValueError, naming the message."""
    parser = _Parser()
    for number, message in enumerate(messages, 1):
        try:
            if _has_unsupported_call(message):
                raise ValueError("it is in LangChain's or Gemini's format; convert the list to OpenAI chat messages")
            parser.add_message(message)
        except ValueError as error:
            raise ValueError(f"in message {number}, {error}") from None
    return Transcript(parser.turns, parser.error_items)


def try_parse_transcript(messages: Any) -> Transcript | None:
    """Parse the `messages` of an outputs row; None if it is unset or is a user-defined column with other content."""
    try:
        return parse_transcript(messages) if _is_message_list(messages) else None
    except ValueError:
        return None


class _Parser:
    def __init__(self) -> None:
        self.turns: list[Turn] = []
        self.error_items: list[Row] = []
        self.step_count = 0
        self.open_step: Turn | None = None
        """The assistant turn that the next Responses item joins."""
        self.pending_calls: dict[str | None, list[Row]] = {}
        """The calls without a result, by id. Ids may be absent or reused."""

    def add_message(self, message: Row) -> None:
        role = message.get("role")
        if role in _RESULT_ROLES:
            self._add_result(message)
            self.open_step = None
        elif role is None:
            if message["type"].endswith(_RESULT_TYPE_SUFFIXES):
                self.open_step = None
            if message["type"].endswith(_CALL_TYPE_SUFFIXES) or message["type"] in _TEXT_TYPES:
                self._add_block(message, self.open_step or self._start_step())
            elif message["type"].endswith(_RESULT_TYPE_SUFFIXES):
                self._add_result(message)
        elif role == "assistant":
            turn = self._start_step()
            self._add_content(message, turn)
            for key in _CALL_KEYS:
                calls = message.get(key) or []
                for call in calls if isinstance(calls, list) else [calls]:
                    self._add_call(call, turn)
        elif any(map(message.get, _CALL_KEYS)):
            raise ValueError(f'the role "{role}" has tool calls; use the role "assistant"')
        else:
            self.open_step, turn = None, Turn(str(role))
            self._add_content(message, turn)
            if turn.text or turn.calls:
                self.turns.append(turn)

    def _start_step(self) -> Turn:
        self.step_count += 1
        self.open_step = Turn("assistant")
        self.turns.append(self.open_step)
        return self.open_step

    def _add_content(self, message: Row, turn: Turn) -> None:
        content = message.get("content") or message.get("refusal") or ""
        if isinstance(content, dict) and "type" not in content:
            content = dump_json(content)
        for block in content if isinstance(content, list) else [content]:
            if isinstance(block, dict):
                self._add_block(block, turn)
            else:
                turn.text += str(block)

    def _add_block(self, block: Row, turn: Turn) -> None:
        block_type = str(block.get("type") or next(iter(block), ""))
        if block_type in _TEXT_TYPES:
            turn.text += str(block.get("text") or block.get("refusal") or "")
        elif block_type.endswith(_RESULT_TYPE_SUFFIXES):
            self._add_result(block)
        elif block_type.endswith(_CALL_TYPE_SUFFIXES):
            # A tool that the provider hosts has no name, and carries its own result.
            arguments: Any = next((block[key] for key in ("arguments", "input", "args", "action") if key in block), {})
            call = block | {"name": block_type.removesuffix("_call"), "arguments": arguments}
            self._add_call(block if "name" in block or "function" in block else call, turn)
            if block.get("output") is not None or block.get("error") or block.get("status") == "failed":
                self._add_result(block)
        elif re.search("(?i)tool|function", block_type):
            raise ValueError(f'the block "{block_type}" is unknown; convert it to the OpenAI or Anthropic format')

    def _add_call(self, source: Any, turn: Turn) -> None:
        function = source.get("function") or source.get("custom") or source if isinstance(source, dict) else None
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise ValueError('a tool call has no name; write it like {"function": {"name": ..., "arguments": ...}}')
        call = {"name": function["name"], "arguments": get_call_arguments(function, strict=False)}
        call.update(step=self.step_count, result=None, is_error=False)
        turn.calls.append(call)
        call_id = source.get("call_id") or source.get("id")
        self.pending_calls.setdefault(None if call_id is None else str(call_id), []).append(call)

    def _add_result(self, item: Row) -> None:
        call_id = next(filter(None, map(item.get, ("tool_call_id", "tool_use_id", "call_id", "id"))), None)
        result = format_result(next((item[key] for key in RESULT_KEYS if item.get(key) is not None), ""))
        is_error = item.get("is_error")
        if is_error is None:
            is_error = item.get("error") or item.get("status") in ("error", "failed") or is_error_result(result)
        if is_error:
            self.error_items.append(item)
        if call := self._pop_pending_call(None if call_id is None else str(call_id), item.get("name")):
            call.update(result=result, is_error=bool(is_error))

    def _pop_pending_call(self, call_id: str | None, name: Any) -> Row | None:
        """Return the call that a result answers: by id, else the first of the latest step, preferably of `name`."""
        if call_id in self.pending_calls:
            queues = [self.pending_calls[call_id]]
        else:
            queues = list(self.pending_calls.values()) if call_id is None else [self.pending_calls.get(None, [])]
        candidates = [(queue, index, call) for queue in queues for index, call in enumerate(queue)]
        if not candidates:
            return None
        queue, index, _ = min(candidates, key=lambda entry: (-entry[2]["step"], entry[2]["name"] != name))
        return queue.pop(index)


def format_result(content: Any) -> str:
    """Return a tool result as text: its text parts, or else JSON."""
    if isinstance(content, str):
        return content
    if content and isinstance(content, list) and all(isinstance(part, Mapping) and "text" in part for part in content):
        return "\n".join(str(part["text"]) for part in content)
    return dump_json(content)


def format_call(call: Row) -> str:
    """Return a call as `name(arguments)`."""
    arguments = call["arguments"]
    return f"{call['name']}({arguments if isinstance(arguments, str) else dump_json(arguments)})"


def format_turns(turns: Iterable[Turn]) -> list[str]:
    """Return a text for each message, tool call and tool result, prefixed with its author."""
    texts = []
    for turn in turns:
        texts += [f"{turn.role}: {turn.text}"] if turn.text else []
        for call in turn.calls:
            texts.append(f"assistant calls: {format_call(call)}")
            if call["result"] is not None:
                texts.append(f"tool {'error' if call['is_error'] else 'result'}: {format_result(call['result'])}")
    return texts

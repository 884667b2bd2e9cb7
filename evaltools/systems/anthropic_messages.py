"""The request and response formats of Anthropic's Messages API."""

import json
from contextlib import suppress
from typing import Any

from evaltools.systems.anthropic_schemas import transform_schema
from evaltools.systems.chat import ChatRequest
from evaltools.systems.content_parts import convert_content, convert_to_anthropic_part
from evaltools.systems.protocol import parse_token_count
from evaltools.systems.replies import derive_status, parse_tool_calls
from evaltools.tables import Row, to_list
from evaltools.tables.messages import get_message_text

_SYSTEM_ROLES = ("system", "developer")


def build_messages_body(request: ChatRequest, settings: Row) -> Row:
    """Return the request body for `request`, under a system's `settings`."""
    system_texts = [get_message_text(message) for message in request.messages if message["role"] in _SYSTEM_ROLES]
    tools = [
        {name: value for name, value in tool.items() if name != "parameters"} | {"input_schema": tool["parameters"]}
        for tool in request.tools or []
    ]
    return {
        "model": settings["model"],
        "system": "\n\n".join(system_texts) or None,
        "messages": [_convert_message(message) for message in request.messages if message["role"] not in _SYSTEM_ROLES],
        "max_tokens": settings["max_tokens"],
        "temperature": settings["temperature"],
        "top_p": settings["top_p"],
        "tools": tools or None,
        "output_config": (
            {"format": {"type": "json_schema", "schema": transform_schema(request.schema)}} if request.schema else None
        ),
    }


def _convert_message(message: Row) -> Row:
    """Convert a message in OpenAI's or Anthropic's format to Anthropic's."""
    content = convert_content(message.get("content") or "", convert_to_anthropic_part)
    if message["role"] == "tool":
        result = content if isinstance(content, list) else get_message_text(message)
        tool_result = {"type": "tool_result", "tool_use_id": message.get("tool_call_id"), "content": result}
        return {"role": "user", "content": [tool_result]}
    if not message.get("tool_calls"):
        return {"role": message["role"], "content": content}
    text_blocks = [{"type": "text", "text": text}] if (text := get_message_text(message)) else []
    return {
        "role": message["role"],
        "content": [*text_blocks, *map(_convert_tool_call, to_list(message["tool_calls"]))],
    }


def _convert_tool_call(call: Row) -> Row:
    function = call.get("function", call)
    arguments: Any = function.get("arguments") or {}
    with suppress(ValueError, TypeError):  # the server reports invalid arguments as this case's error
        arguments = json.loads(arguments)
    return {"type": "tool_use", "id": call.get("id"), "name": function.get("name"), "input": arguments}


def parse_message(message: Row) -> Row:
    """Return the outputs row for a response of the Messages API."""
    blocks, stop_reason = message["content"] or [], message.get("stop_reason")
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    reasoning = "\n\n".join(block["thinking"] for block in blocks if block["type"] == "thinking")
    tool_calls = parse_tool_calls([block for block in blocks if block["type"] == "tool_use"])
    is_refusal = stop_reason == "refusal"
    return {
        # The end user never receives text generated before a provider's refusal.
        "output": "" if is_refusal else text,
        **derive_status(stop_reason or "null", has_text=bool(text)),
        "reasoning": reasoning or None,
        "tool_calls": None if is_refusal else tool_calls,
        "finish_reason": stop_reason,
        "text_before_refusal": (text or None) if is_refusal else None,
        "model": message.get("model"),
        **_parse_usage(message.get("usage") or {}),
    }


def _parse_usage(usage: Row) -> Row:
    uncached, cache_read, cache_written = (
        parse_token_count(usage.get(f"{prefix}input_tokens")) for prefix in ("", "cache_read_", "cache_creation_")
    )
    cache_written_1h = parse_token_count((usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"))
    return {
        "input_tokens": None if uncached is None else uncached + (cache_read or 0) + (cache_written or 0),
        "cached_input_tokens": cache_read,
        "cache_write_tokens": cache_written or None,
        "cache_write_1h_tokens": cache_written_1h or None,
        "output_tokens": parse_token_count(usage.get("output_tokens")),
    }


def merge_message_events(events: list[Row]) -> Row | None:
    """Return the message that streamed `events` add up to, or None if the stream ended early."""
    message: Row = {}
    blocks_by_index: dict[int, Row] = {}
    for event in events:
        match event.get("type"):
            case "message_start":
                message = event["message"]
            case "content_block_start":
                blocks_by_index[event["index"]] = event["content_block"]
            case "content_block_delta":
                block = blocks_by_index[event["index"]]
                for name in event["delta"].keys() & {"text", "thinking", "partial_json"}:
                    block[name] = block.get(name, "") + event["delta"][name]
            case "message_delta":
                counts = {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
                message |= event["delta"] | {"usage": (message.get("usage") or {}) | counts}
            case "message_stop":
                return message | {"content": list(map(_decode_tool_input, blocks_by_index.values()))}
    return None


def _decode_tool_input(block: Row) -> Row:
    if not (arguments := block.get("partial_json")):
        return block
    with suppress(ValueError):  # max_tokens can end a call in the middle of its arguments
        arguments = json.loads(arguments, parse_constant=lambda _: None)
    return block | {"input": arguments}

"""The request and response formats of OpenAI's Chat Completions API."""

from typing import Any

from evaltools.systems.chat import ChatRequest
from evaltools.systems.content_parts import convert_content, convert_to_chat_part
from evaltools.systems.replies import derive_status, parse_tool_calls
from evaltools.tables import Row
from evaltools.tables.messages import get_message_text


def build_chat_body(request: ChatRequest, sample: int, settings: Row) -> Row:
    """Return the request body for `sample` of `request`, under a system's `settings`."""
    return {
        "model": settings["model"],
        "messages": list(map(_convert_message, request.messages)),
        settings["max_tokens_field"] or "max_tokens": settings["max_tokens"],
        "temperature": settings["temperature"],
        "top_p": settings["top_p"],
        "seed": None if settings["seed"] is None else settings["seed"] + sample,
        "tools": request.tools and [{"type": "function", "function": tool} for tool in request.tools],
        "response_format": (
            {"type": "json_schema", "json_schema": build_schema_format(request.schema)} if request.schema else None
        ),
    }


def _convert_message(message: Row) -> Row:
    if not isinstance(message.get("content"), list):
        return message
    return message | {"content": convert_content(message["content"], convert_to_chat_part)}


def build_schema_format(schema: Any) -> Row:
    """Return the fields that request an output with the JSON Schema `schema`."""
    return {"name": "answer", "schema": schema, "strict": _is_strict_schema(schema)}


def _is_strict_schema(schema: Any) -> bool:
    """Return whether strict mode accepts `schema`: every object requires all its properties and allows no others."""
    if isinstance(schema, list):
        return all(map(_is_strict_schema, schema))
    if not isinstance(schema, dict):
        return True
    if schema.get("type") == "object" and (
        schema.get("additionalProperties") is not False
        or set(schema.get("required", [])) != set(schema.get("properties", {}))
    ):
        return False
    return all(map(_is_strict_schema, schema.values()))


def parse_choice(choice: Row) -> Row:
    """Return the outputs row for one item of a completion's `choices`."""
    finish_reason = choice.get("finish_reason")
    # Gemini omits the message of a filtered reply. The Completions API has `text` in its place.
    is_message_omitted = finish_reason and derive_status(finish_reason, has_text=True)["status"] != "ok"
    message = choice.get("message") or {"content": choice.get("text") if is_message_omitted else choice["text"]}
    text, refusal = get_message_text(message), message.get("refusal")
    calls = message.get("tool_calls") or [message.get("function_call") or {}]
    return {
        "output": refusal or text,
        **derive_status(finish_reason, has_text=bool(text) and not refusal),
        "reasoning": message.get("reasoning") or message.get("reasoning_content") or None,
        "tool_calls": parse_tool_calls([call.get("function") or call.get("custom") or call for call in calls]),
        "finish_reason": "refusal" if refusal else finish_reason,
        "text_before_refusal": (text or None) if refusal else None,
    }


def merge_chat_chunks(chunks: list[Row]) -> Row | None:
    """Return the completion that streamed `chunks` add up to, or None if the stream ended early."""
    completion: Row = {}
    message: Row = {"content": ""}
    calls_by_index: dict[int, Row] = {}
    finish_reason = None
    for chunk in chunks:
        completion |= {name: value for name, value in chunk.items() if value}
        for choice in chunk.get("choices") or []:
            finish_reason, delta = choice.get("finish_reason") or finish_reason, choice.get("delta") or {}
            _append_text_fields(message, delta)
            for call in delta.get("tool_calls") or []:
                _append_text_fields(calls_by_index.setdefault(call.get("index", 0), {}), call.get("function") or {})
    choice = {"message": message | {"tool_calls": list(calls_by_index.values())}, "finish_reason": finish_reason}
    return completion | {"choices": [choice]} if finish_reason or completion.get("error") else None


def _append_text_fields(target: Row, delta: Row) -> None:
    target |= {name: target.get(name, "") + text for name, text in delta.items() if isinstance(text, str)}

"""The request and response formats of OpenAI's Responses API."""

from collections.abc import Iterator

from evaltools.systems.chat import ChatRequest
from evaltools.systems.content_parts import convert_content, convert_to_responses_part
from evaltools.systems.openai_chat import build_schema_format
from evaltools.systems.replies import derive_status, parse_tool_calls
from evaltools.tables import Row, dump_json, to_list
from evaltools.tables.messages import get_message_text

CHAT_ONLY_FIELDS = (
    *("stop", "logit_bias", "logprobs", "frequency_penalty", "presence_penalty"),
    *("modalities", "audio", "prediction", "web_search_options", "functions", "function_call"),
)
"""The fields of Chat Completions that have no equivalent here."""
_FINAL_EVENT_TYPES = ("response.completed", "response.incomplete", "response.failed")


def build_responses_body(request: ChatRequest, settings: Row) -> Row:
    """Return the request body for `request`, under a system's `settings`."""
    return {
        "model": settings["model"],
        "input": [item for message in request.messages for item in _convert_message(message)],
        "max_output_tokens": settings["max_tokens"],
        "temperature": settings["temperature"],
        "top_p": settings["top_p"],
        # The next two default to true here, and to false in Chat Completions. Strict tools would hide invalid calls.
        "tools": request.tools and [{"type": "function", "strict": False} | tool for tool in request.tools],
        "store": False,
        "text": {"format": {"type": "json_schema"} | build_schema_format(request.schema)} if request.schema else None,
    }


def _convert_message(message: Row) -> Iterator[Row]:
    """Yield the input items of a chat message."""
    content = convert_content(message.get("content") or "", convert_to_responses_part)
    if message["role"] == "tool":
        yield {"type": "function_call_output", "call_id": message.get("tool_call_id"), "output": content}
    elif message["role"] != "assistant":
        yield {"role": message["role"], "content": content}
    elif (text := get_message_text(message)) or not message.get("tool_calls"):
        yield {"type": "message", "role": "assistant", "content": text}
    for call in to_list(message.get("tool_calls")):
        function = call.get("function", call)
        arguments = function.get("arguments") or {}
        yield {
            "type": "function_call",
            "call_id": call.get("id"),
            "name": function.get("name"),
            "arguments": arguments if isinstance(arguments, str) else dump_json(arguments),
        }


def convert_extra_fields(extra: Row) -> Row:
    """Return `extra` with the fields that are in the format of Chat Completions converted."""
    fields = dict(extra)
    if "reasoning_effort" in fields:
        fields["reasoning"] = (fields.get("reasoning") or {}) | {"effort": fields.pop("reasoning_effort")}
    if "verbosity" in fields:
        fields["text"] = (fields.get("text") or {}) | {"verbosity": fields.pop("verbosity")}
    if isinstance(fields.get("response_format"), dict):
        text_format = _flatten_field(fields.pop("response_format"), "json_schema")
        fields["text"] = (fields.get("text") or {}) | {"format": text_format}
    if isinstance(fields.get("tool_choice"), dict):
        fields["tool_choice"] = _flatten_field(fields["tool_choice"], "function")
    return fields


def _flatten_field(fields: Row, nested_name: str) -> Row:
    return {name: value for name, value in fields.items() if name != nested_name} | dict(fields.get(nested_name, {}))


def parse_responses_output(response: Row) -> Row:
    """Return the outputs row for `response`, without its token counts."""

    def select_items(*item_types: str) -> list[Row]:
        return [item for item in response["output"] if item["type"] in item_types]

    def join_parts(items: list[Row], field: str, separator: str, *list_names: str) -> str:
        parts = [part for item in items for name in list_names for part in item.get(name) or []]
        return separator.join(part[field] for part in parts if part.get(field))

    messages = select_items("message")
    # Commentary is what the model says while it works, and is not its answer.
    commentary = [item for item in messages if item.get("phase") == "commentary"]
    text = join_parts([item for item in messages if item.get("phase") != "commentary"], "text", "", "content")
    refusal = join_parts(messages, "refusal", "", "content")
    state, cause = response.get("status") or "completed", (response.get("incomplete_details") or {}).get("reason")
    return {
        "output": refusal or text,
        **derive_status(cause if cause == "content_filter" else state, has_text=bool(text) and not refusal),
        "reasoning": join_parts(select_items("reasoning"), "text", "\n", "summary", "content") or None,
        "commentary": join_parts(commentary, "text", "\n", "content") or None,
        "tool_calls": parse_tool_calls(select_items("function_call", "custom_tool_call")),
        "finish_reason": "refusal" if refusal else cause or state,
        "text_before_refusal": (text or None) if refusal else None,
    }


def find_final_response(events: list[Row]) -> Row | None:
    """Return the response in the last of the streamed `events`, or None if the stream ended early."""
    return next((event["response"] for event in reversed(events) if event.get("type") in _FINAL_EVENT_TYPES), None)

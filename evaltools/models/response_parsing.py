"""Separating a completion's answer, reasoning and tool calls, with the tokenizer's response parser."""

from collections.abc import Sequence
from typing import Any

from evaltools.tables import Row, to_list

_HERMES_TEMPLATE = {
    "start_anchor": "<|im_start|>assistant\n",
    "fields": {
        "reasoning_content": {"open": "<think>", "close": "</think>", "content": "text"},
        "tool_calls": {"open_pattern": r"\s*<tool_call>", "close": "</tool_call>", "repeats": True, "content": "json"},
        "content": {"content": "text"},
    },
}
"""For chat templates that request JSON in `<tool_call>` blocks, from before tokenizers had response templates."""
_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")


def find_response_template(tokenizer: Any, config: Any) -> Row | None:
    """Return the template with which `tokenizer.parse_response` reads this model's completions, or None."""
    from transformers.cli.serving.utils import get_response_template  # the tokenizer's, else the architecture's

    if not tokenizer.chat_template:
        return None
    if template := get_response_template(tokenizer, config):
        return dict(template)
    source = str(tokenizer.chat_template)
    has_xml_arguments = "<function=" in source or "<arg_key>" in source
    return _HERMES_TEMPLATE if "<tool_call>" in source and not has_xml_arguments else None


def parse_completion(
    tokenizer: Any, template: Row, prompt_tokens: Sequence[int], tokens: Sequence[int], tools: list[Row] | None
) -> Row:
    """Return the `output`, `reasoning` and `tool_calls` in `tokens`, or {} if they do not follow `template`."""
    try:
        message = tokenizer.parse_response(list(tokens), template, prefix=list(prompt_tokens), tools=tools)
        functions = [call.get("function", call) for call in to_list(message.get("tool_calls"))]
        tool_calls = [{"name": str(call["name"]), "arguments": call.get("arguments", {})} for call in functions]
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}
    reasoning = next(filter(None, map(message.get, _REASONING_FIELDS)), None)
    columns = {"reasoning": reasoning, "tool_calls": tool_calls}
    return {"output": message.get("content") or ""} | {name: value for name, value in columns.items() if value}

"""The parts of parsing a reply that all providers share: its status, refusals and token counts."""

import re

from evaltools.systems.protocol import parse_token_count
from evaltools.tables import Row
from evaltools.tables.finish_reasons import get_finish_status

_COMPLETE_PATTERN = re.compile(
    r"stop(ped)?([ _]?(sequence|word|string))?|eos([ _]?token)?|end([ _]?(of[ _]?)?(turn|text))?|completed?|finish(ed)?"
    r"|(tool|function)[ _]?(calls?|use)|refusal",
    re.I,
)
_FILTERED_PATTERN = re.compile(
    r"content[ _]?filter(ed)?\b.*|safety|sensitive|prohibited_content|blocklist|spii|guardrail_intervened", re.I
)


def derive_status(finish_reason: object, has_text: bool) -> Row:
    """Return the `status` and any `error` of a reply. Finish reasons are an open set, so an unknown one is an error.

    A content filter is a refusal if the reply has no text, and a truncation otherwise.
    """
    reason = str(finish_reason or "stop")
    if _COMPLETE_PATTERN.fullmatch(reason):
        return {"status": "ok"}
    if get_finish_status(reason) == "truncated":
        return {"status": "truncated"}
    if _FILTERED_PATTERN.fullmatch(reason):
        return {"status": "truncated" if has_text else "ok"}
    return {"status": "error", "error": f'the output is not known to be complete (finish reason "{reason}")'}


def build_refusal_row(detail: str) -> Row:
    """Return the outputs row of a request that the provider's policy blocked with an error. It is not billed."""
    row: Row = {"output": "", "status": "ok", "finish_reason": "content_filter", "refusal_detail": detail}
    return row | {"input_tokens": 0, "output_tokens": 0}


def parse_openai_usage(response: Row) -> Row:
    """Return the token counts of a Chat Completions or Responses API response."""
    usage = response.get("usage") or {}
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    input_tokens = parse_token_count(usage.get("prompt_tokens", usage.get("input_tokens")))
    output_tokens = parse_token_count(usage.get("completion_tokens", usage.get("output_tokens")))
    total_tokens = parse_token_count(usage.get("total_tokens"))
    # xAI and Gemini bill reasoning as output, and count it only in the total.
    if input_tokens is not None and total_tokens is not None and total_tokens > input_tokens + (output_tokens or 0):
        output_tokens = total_tokens - input_tokens
    return {
        "input_tokens": input_tokens,
        "cached_input_tokens": parse_token_count(details.get("cached_tokens")),
        "cache_write_tokens": parse_token_count(details.get("cache_write_tokens")) or None,
        "output_tokens": output_tokens,
    }


def parse_tool_calls(calls: list[Row]) -> list[Row] | None:
    """Return the `name` and `arguments` of each call that has a name, or None if none has."""
    return [
        {"name": str(call["name"]), "arguments": call.get("arguments", call.get("input", {}))}
        for call in calls
        if "name" in call
    ] or None

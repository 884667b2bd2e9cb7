"""Extracting the text of chat messages."""

from collections.abc import Mapping

import polars as pl

from evaltools.tables.parsers import build_string_column
from evaltools.tables.raw import Row
from evaltools.tables.records import decode_column, to_list


def get_message_text(message: Row) -> str:
    """Return the text of a message whose content is a string or a list of parts."""
    parts = to_list(message.get("content"))
    return "".join(part.get("text") or "" if isinstance(part, Mapping) else str(part) for part in parts)


def get_last_user_text(inputs: pl.Series) -> pl.Series:
    """Return each text input unchanged, and for each chat the text of its last user message."""

    def get_text(prompt: object) -> str | None:
        if prompt is None or isinstance(prompt, str):
            return prompt
        messages = [item for item in to_list(prompt) if isinstance(item, dict) and item.get("role") == "user"]
        return get_message_text(messages[-1]) if messages else ""

    return build_string_column([get_text(prompt) for prompt in decode_column(inputs.alias("input"))])

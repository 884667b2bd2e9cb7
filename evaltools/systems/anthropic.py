"""Anthropic's Messages API."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import ClassVar

from evaltools.config import PositiveInt
from evaltools.systems.anthropic_messages import build_messages_body, merge_message_events, parse_message
from evaltools.systems.chat import ChatRequest
from evaltools.systems.hosted import HostedSystem
from evaltools.tables import Row

API_VERSION = "2026-10-21"
# Above these values of max_tokens, Anthropic's SDK requires streaming.
_MAX_UNSTREAMED_TOKENS, _MAX_UNSTREAMED_TOKENS_OF_SLOW_MODELS = 21_333, 8_192
_SLOW_MODEL_PATTERN = re.compile(r"claude-(4-opus|opus-4(-[01]\b|[-@]\d{8}))")


@dataclass(frozen=True, kw_only=True)
class Anthropic(HostedSystem):
    """A model behind Anthropic's Messages API.

    Parameters
    ----------
    model : str
        The model name sent to the API.
    prompt : str, optional
        Template of the user message over the case's columns and the retriever's `documents`, in Jinja or with
        ``{column}`` placeholders. By default the case's `input`. In a conversation it wraps the last message.
    system_prompt : str, optional
        Template of the system message.
    top_p : float, optional
        Nucleus sampling threshold, in (0, 1].
    tools : list of dict, optional
        Tool definitions with `name` and `parameters`. A case's `tools` column overrides them.
    retriever : Retriever, optional
        Supplies `documents` for the last user message. Their ids are stored in the `retrieved` column.
    structured : bool, "auto" or dict, default False
        A JSON Schema for every output, or True to send each case's `json_schema`. "auto" does the latter unless the
        server rejects it.
    max_tokens : int, default 4096
        Maximum number of output tokens.
    temperature : float or "default", optional
        Sampling temperature. It is sent only if set, because newer models reject it.
    base_url : str, optional
        The API's base URL. By default ``$ANTHROPIC_BASE_URL``, or else the provider's public endpoint.
    api_key : str, optional
        The API key, which is never stored. By default it is read from the environment.
    api_key_env : str, default "ANTHROPIC_API_KEY"
        The environment variable that contains the API key.
    headers : dict of str to str, optional
        Additional HTTP headers.
    extra : dict, optional
        Additional fields of each request body.

    Examples
    --------
    >>> system = et.systems.Anthropic("claude-sonnet-4-5", system_prompt="Be brief.")
    >>> system.settings["max_tokens"]
    4096
    """

    provider: ClassVar[str] = "anthropic"
    default_base_url: ClassVar[str] = "https://api.anthropic.com"

    max_tokens: PositiveInt = 4096

    def build_auth_headers(self, key: str) -> dict[str, str]:
        return {"Authorization": key and f"Bearer {key}", "anthropic-version": API_VERSION}

    @property
    def requires_streaming(self) -> bool:
        is_slow = _SLOW_MODEL_PATTERN.search(self.model)
        return self.max_tokens > (_MAX_UNSTREAMED_TOKENS_OF_SLOW_MODELS if is_slow else _MAX_UNSTREAMED_TOKENS)

    def get_request_path(self, settings: Row) -> str:
        return "/v1/messages"

    def build_request_body(self, request: ChatRequest, sample: int, settings: Row) -> Row:
        return build_messages_body(request, settings)

    def merge_stream_events(self, events: list[Row], settings: Row) -> Row | None:
        return merge_message_events(events)

    def parse_response(self, response: Row) -> Row:
        return parse_message(response)

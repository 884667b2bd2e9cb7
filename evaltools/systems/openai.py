"""OpenAI's Chat Completions and Responses APIs, and compatible servers."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import ClassVar, Literal
from urllib.parse import urlsplit

from evaltools.errors import InputError
from evaltools.systems import openai_chat, openai_responses
from evaltools.systems.chat import ChatRequest
from evaltools.systems.hosted import HostedSystem
from evaltools.systems.protocol import Transient
from evaltools.systems.replies import parse_openai_usage
from evaltools.tables import Row
from evaltools.tables.finish_reasons import get_finish_status

_REASONING_MODEL_PATTERN = re.compile(r"(^|/|ft:)(o\d|gpt-([5-9]|daybreak|rosalind))")
_RESPONSES_MODEL_PATTERN = re.compile(
    r"(ft:)?gpt-(5\.([4-9]|\d\d)|[6-9]|daybreak|rosalind)|(o\d|gpt-5)\S*-(pro|deep-research|codex)|codex|computer-use"
)
"""Models that exist only on the Responses API, or that accept tools together with reasoning only there."""


@dataclass(frozen=True, kw_only=True)
class OpenAI(HostedSystem):
    """A model behind OpenAI's API or a compatible server (vLLM, Ollama, llama.cpp, a gateway).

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
    max_tokens : int, optional
        Maximum number of output tokens.
    temperature : float or "default", optional
        Sampling temperature. By default 0, unless the model rejects the parameter. "default" omits it.
    base_url : str, optional
        The API's base URL. By default ``$OPENAI_BASE_URL``, or else the provider's public endpoint.
    api_key : str, optional
        The API key, which is never stored. By default it is read from the environment.
    api_key_env : str, default "OPENAI_API_KEY"
        The environment variable that contains the API key.
    headers : dict of str to str, optional
        Additional HTTP headers.
    extra : dict, optional
        Additional fields of each request body.
    seed : int, optional
        Sample ``i`` is sent ``seed + i``. By default 0, unless the server rejects the parameter.
    max_tokens_field : {"max_tokens", "max_completion_tokens"}, optional
        The request field for `max_tokens`. By default, the one that the endpoint supports.
    api : {"chat", "responses"}, optional
        Chat Completions or the Responses API. By default, the API with which the run directory began; else
        "responses" where the model needs it, and "chat" elsewhere.

    Examples
    --------
    >>> system = et.systems.OpenAI("llama3", base_url="http://localhost:11434/v1", prompt="Q: {{ input }}")
    >>> system.settings["temperature"]
    0
    """

    provider: ClassVar[str] = "openai"
    default_base_url: ClassVar[str] = "https://api.openai.com/v1"

    seed: int | None = None
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    api: Literal["chat", "responses"] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.api == "responses" and (names := self._list_chat_parameters()):
            raise InputError(f'the Responses API has no equivalent of {names[0]}; omit it, or set api="chat"')

    def _list_chat_parameters(self) -> list[str]:
        """Return the parameters that are set and that only Chat Completions has."""
        names = [name for name in ("seed", "max_tokens_field") if getattr(self, name) is not None]
        return names + [name for name in self.extra or {} if name in openai_responses.CHAT_ONLY_FIELDS]

    @property
    def settings(self) -> Row:
        is_reasoning_model = _REASONING_MODEL_PATTERN.search(self.model)
        is_openai_host = (urlsplit(self.endpoint).hostname or "").endswith((".openai.com", ".openai.azure.com"))
        # Ollama silently ignores max_completion_tokens, and OpenAI's reasoning models reject max_tokens.
        default_field = "max_completion_tokens" if is_reasoning_model or is_openai_host else "max_tokens"
        max_tokens_field = self.max_tokens and (self.max_tokens_field or default_field)
        defaults = {"temperature": 0} if self.temperature is None and not is_reasoning_model else {}
        # The default `api` is a negotiated parameter and not a setting, so that a judge's version is unaffected.
        api = {"api": self.api} if self.api else {}
        return super().settings | defaults | api | {"seed": self.seed or 0, "max_tokens_field": max_tokens_field}

    def build_auth_headers(self, key: str) -> dict[str, str]:
        return {
            "Authorization": key and f"Bearer {key}",
            "OpenAI-Organization": os.environ.get("OPENAI_ORG_ID", ""),
            "OpenAI-Project": os.environ.get("OPENAI_PROJECT_ID", ""),
        }

    @property
    def _responses_overrides(self) -> Row:
        return {"api": "responses", "seed": None, "max_tokens_field": self.max_tokens and "max_output_tokens"}

    def get_initial_overrides(self, negotiated_parameters: Row | None) -> Row:
        if negotiated_parameters is not None:
            return dict(negotiated_parameters)
        is_own_endpoint = (urlsplit(self.endpoint).hostname or "").endswith(".openai.com")
        if is_own_endpoint and _RESPONSES_MODEL_PATTERN.match(self.model) and not self.api:
            return self.get_parameter_fallback("api")
        return self._responses_overrides if self.api == "responses" else {}

    def get_parameter_fallback(self, name: str) -> Row:
        if name in ("temperature", "seed") and getattr(self, name) is None:
            return {name: None}
        if name == "max_tokens" and self.max_tokens_field is None:
            return {"max_tokens_field": "max_completion_tokens"}
        if name == "api" and self.api is None and not self._list_chat_parameters():
            return self._responses_overrides
        return super().get_parameter_fallback(name)

    def get_request_path(self, settings: Row) -> str:
        return "/responses" if _uses_responses_api(settings) else "/chat/completions"

    def get_extra_fields(self, settings: Row) -> Row:
        extra = self.extra or {}
        return openai_responses.convert_extra_fields(extra) if _uses_responses_api(settings) else extra

    def get_stream_fields(self, settings: Row) -> Row:
        return {"stream": True} | ({} if _uses_responses_api(settings) else {"stream_options": {"include_usage": True}})

    def build_request_body(self, request: ChatRequest, sample: int, settings: Row) -> Row:
        if _uses_responses_api(settings):
            return openai_responses.build_responses_body(request, settings)
        return openai_chat.build_chat_body(request, sample, settings)

    def merge_stream_events(self, events: list[Row], settings: Row) -> Row | None:
        if _uses_responses_api(settings):
            return openai_responses.find_final_response(events)
        return openai_chat.merge_chat_chunks(events)

    def parse_response(self, response: Row) -> Row:
        if "choices" in response:
            row = openai_chat.parse_choice(response["choices"][0])
            is_end_unconfirmed = not row["finish_reason"]
        else:
            row = openai_responses.parse_responses_output(response)
            # llama.cpp reports a response that reached max_output_tokens as completed.
            is_end_unconfirmed = row["finish_reason"] == "completed" and "incomplete_details" not in response
        usage = parse_openai_usage(response)
        if row["status"] == "error" and get_finish_status(row["finish_reason"]) == "error":
            raise Transient(f'the server gave up on the answer (finish reason "{row["finish_reason"]}")', usage=usage)
        if is_end_unconfirmed and self.max_tokens and (usage["output_tokens"] or 0) >= self.max_tokens:
            row["status"] = "truncated"
        return row | usage | {"model": response.get("model"), "system_fingerprint": response.get("system_fingerprint")}


def _uses_responses_api(settings: Row) -> bool:
    return settings.get("api") == "responses"

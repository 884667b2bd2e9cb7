"""The base class of systems behind an HTTP API: endpoint, API key and headers."""

from __future__ import annotations

import json
import os
import re
from abc import abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import parse_qsl, urlsplit

from evaltools.errors import InputError
from evaltools.systems.chat import SCHEMA_FIELDS, ChatRequest, ChatSystem
from evaltools.systems.negotiation import Negotiator
from evaltools.systems.protocol import REMOTE_CONCURRENCY_CONFIG, REMOTE_TIMEOUT_SECONDS, ConcurrencyConfig, Session
from evaltools.tables import Row
from evaltools.text.redaction import redact_text, strip_secrets

if TYPE_CHECKING:
    from evaltools.systems.http_client import Connection

_RESERVED_FIELDS = (
    *("model", "messages", "input", "system", "tools", "stream", "background", "n"),
    *("temperature", "top_p", "seed", "max_tokens", "max_completion_tokens", "max_output_tokens"),
)
_SECONDS_PER_OUTPUT_TOKEN = 3600 / 128_000
"""The generation speed that Anthropic's SDK assumes."""
_MIN_SECRET_LENGTH = 8
"""Shorter values are placeholders such as "none", and redacting them would remove ordinary words."""


@dataclass(frozen=True, kw_only=True)
class HostedSystem(ChatSystem):
    """A chat model behind an HTTP API. `OpenAI` and `Anthropic` document the parameters."""

    default_base_url: ClassVar[str]

    base_url: str | None = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)
    api_key_env: str | None = None
    headers: dict[str, str] | None = field(default=None, repr=False, hash=False)
    extra: dict[str, Any] | None = field(default=None, repr=False, hash=False)

    def __post_init__(self) -> None:
        # Secrets are validated first, because the generic type error quotes the value.
        headers = self.headers or {}
        if not isinstance(headers, dict) or not all(map(_is_header_value, [self.api_key or "", *headers.values()])):
            raise InputError("api_key must be one line of ASCII text, and headers a dict of such lines")
        if not all(re.fullmatch(r"[\w.-]+", str(name), re.ASCII) for name in headers):
            raise InputError('headers contains an invalid header name; use the form {"X-Team": "evals"}')
        super().__post_init__()
        try:
            json.dumps(self.extra, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise InputError(f"extra must be JSON-serializable ({error}); use text, numbers, lists and dicts") from None
        if self.api_key_env and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.api_key_env):
            raise InputError("api_key_env must be the name of an environment variable, such as MY_API_KEY, not a key")
        if reserved_names := [name for name in self.extra or {} if name in _RESERVED_FIELDS]:
            raise InputError(f"extra cannot set {reserved_names[0]}, which is derived from the system's parameters")
        if re.match(r"(\w+://)?[^/]*@", self.endpoint):
            raise InputError('base_url contains credentials; pass them as headers={"Authorization": ...} instead')
        if not re.fullmatch(r"https?://(\[[\da-fA-F:.]+\]|[\w.-]+)(:\d{1,5})?(/\S*)?", self.endpoint):
            raise InputError(f'base_url must be a URL like "http://localhost:8000/v1", got "{self.endpoint}"')

    @abstractmethod
    def build_auth_headers(self, key: str) -> dict[str, str]:
        """Return the provider's headers. Those with an empty value are not sent."""

    @abstractmethod
    def get_request_path(self, settings: Row) -> str:
        """Return the path of a generation request, relative to `base_url`."""

    @abstractmethod
    def build_request_body(self, request: ChatRequest, sample: int, settings: Row) -> Row:
        """Return the JSON body of `request`. `settings` includes the parameter overrides."""

    @abstractmethod
    def parse_response(self, response: Row) -> Row:
        """Return the outputs row for the JSON body `response`."""

    @abstractmethod
    def merge_stream_events(self, events: list[Row], settings: Row) -> Row | None:
        """Return the JSON body that the server-sent `events` add up to, or None if the stream ended early."""

    @property
    def requires_streaming(self) -> bool:
        """Whether the provider is known to require streaming. Otherwise it starts when the server asks for it."""
        return False

    def get_stream_fields(self, settings: Row) -> Row:
        """Return the fields of a request body that turn on streaming."""
        return {"stream": True}

    def get_extra_fields(self, settings: Row) -> Row:
        """Return `extra`, in the format of the API that `settings` selects."""
        return self.extra or {}

    def get_initial_overrides(self, negotiated_parameters: Row | None) -> Row:
        """Return the parameter overrides of a new session, given those of the stored outputs."""
        return dict(negotiated_parameters or {})

    def get_parameter_fallback(self, name: str) -> Row:
        """Return the overrides to apply if the server rejects the field `name`; none if the user set it."""
        return {"structured": False} if name in SCHEMA_FIELDS and self.structured == "auto" else {}

    @cached_property
    def _resolved_base_url(self) -> str:
        return self.base_url or os.environ.get(f"{self.provider.upper()}_BASE_URL") or self.default_base_url

    @cached_property
    def endpoint(self) -> str:
        """The base URL without its query and fragment, which may contain secrets."""
        return re.sub(r"[?#].*", "", self._resolved_base_url).rstrip("/")

    def build_url(self, path: str) -> str:
        """Return the URL of `path` under `base_url`, with the query of `base_url`."""
        return self.endpoint + path + self._base_url_query

    @cached_property
    def _base_url_query(self) -> str:
        return "".join(self._resolved_base_url.partition("#")[0].partition("?")[1:])

    @property
    def api_key_variable(self) -> str:
        return self.api_key_env or f"{self.provider.upper()}_API_KEY"

    @property
    def _resolved_api_key(self) -> str:
        return (self.api_key or os.environ.get(self.api_key_variable) or "").strip()

    @property
    def settings(self) -> Row:
        extra = strip_secrets(json.loads(json.dumps(self.extra)), *self._secrets)
        return super().settings | {"base_url": self.endpoint, "extra": extra or None}

    @property
    def concurrency_config(self) -> ConcurrencyConfig:
        generation_seconds = round((self.max_tokens or 0) * _SECONDS_PER_OUTPUT_TOKEN)
        return replace(REMOTE_CONCURRENCY_CONFIG, timeout=max(REMOTE_TIMEOUT_SECONDS, generation_seconds))

    @property
    def batch_provider(self) -> HostedSystem:
        return self

    @property
    def _secrets(self) -> list[str]:
        query_values = [value for _, value in parse_qsl(urlsplit(self._resolved_base_url).query)]
        values = (self._resolved_api_key, *(self.headers or {}).values(), *query_values)
        return [value for value in values if len(value) >= _MIN_SECRET_LENGTH]

    def redact_secrets(self, text: str) -> str:
        return redact_text(text, self._resolved_api_key, *self._secrets)

    def require_ready(self) -> None:
        if not self._resolved_api_key and (self.api_key_env or self.endpoint == self.default_base_url):
            raise InputError(f"no API key for {self.endpoint}; set the variable {self.api_key_variable}")
        if not _is_header_value(self._resolved_api_key):
            raise InputError(f"{self.api_key_variable} contains non-ASCII or control characters; copy the key again")

    @asynccontextmanager
    async def open_session(
        self, config: ConcurrencyConfig, negotiated_parameters: Row | None
    ) -> AsyncIterator[Session]:
        async with self.open_connection(negotiated_parameters) as connection:
            yield Session(connection.send_request, connection.negotiator.parameter_overrides)

    @asynccontextmanager
    async def open_connection(self, negotiated_parameters: Row | None) -> AsyncIterator[Connection]:
        # aiohttp is slow to import.
        from evaltools.systems.http_client import Connection
        from evaltools.systems.http_transport import create_http_client

        header_items = [*self.build_auth_headers(self._resolved_api_key).items(), *(self.headers or {}).items()]
        headers = {name.lower(): value.strip() for name, value in header_items if value}
        async with create_http_client(self.endpoint, headers) as client:
            yield Connection(client, Negotiator(self, negotiated_parameters))


def _is_header_value(value: object) -> bool:
    return isinstance(value, str) and value.isascii() and value.strip().isprintable()

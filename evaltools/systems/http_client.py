"""Sending requests to a provider's HTTP API."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import aiohttp

from evaltools.errors import RunAborted
from evaltools.systems.chat import ChatRequest
from evaltools.systems.http_errors import ErrorReply
from evaltools.systems.negotiation import Negotiator, PreparedRequest
from evaltools.systems.protocol import RequestRejected, Transient, UnreachableError
from evaltools.tables import Row

_CONNECT_ERRORS = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    aiohttp.InvalidURL,
)
_EVENT_DATA_PATTERN = re.compile(r"^data: ?(\{.*)", re.M)
decode_json = json.JSONDecoder(parse_constant=lambda _: None).decode
"""Parse JSON, with null for NaN and Infinity."""


class HttpReply(NamedTuple):
    status: int
    text: str
    headers: Mapping[str, str]


class Connection:
    """An HTTP client bound to one provider."""

    def __init__(self, client: aiohttp.ClientSession, negotiator: Negotiator) -> None:
        self._client, self.negotiator, self._provider = client, negotiator, negotiator.provider
        self._has_connected = False
        self._is_streaming = self._provider.requires_streaming

    async def send_http_request(self, method: str, path: str, **options: Any) -> HttpReply:
        """Return the reply of any status. `options` are those of aiohttp's `request`."""
        response, url = None, self._provider.build_url(path)
        try:
            # A redirect would send the API key to another host.
            async with self._client.request(method, url, allow_redirects=False, **options) as response:
                text = (await response.read()).decode(errors="replace")
        except (aiohttp.ClientError, OSError) as error:
            is_retry_forbidden = response is not None and response.headers.get("x-should-retry") == "false"
            raise self._translate_connection_error(error, is_retry_forbidden) from None
        self._has_connected = True
        return HttpReply(response.status, text, response.headers)

    async def send_request(self, request: ChatRequest, sample: int) -> Row:
        """Make one attempt, as `Session.send_request`."""
        prepared, is_streaming = self.negotiator.prepare_request(request, sample), self._is_streaming
        body = prepared.body | self._provider.get_stream_fields(prepared.settings) if is_streaming else prepared.body
        reply = await self.send_http_request("POST", self._provider.get_request_path(prepared.settings), json=body)
        if reply.status >= 300:
            error = ErrorReply(*reply)
        else:
            payload = self._decode_body(reply.text, prepared, is_streaming)
            if not isinstance(payload, dict) or not payload.get("error"):
                return self.negotiator.parse_success(payload) | request.output_columns
            # Gateways and streams send status 200 early, and report a later failure in the body.
            error = ErrorReply.from_error_object(payload["error"], reply.headers)
        if error.requires_streaming and not is_streaming:
            self._is_streaming = True
            return await self.send_request(request, sample)
        if fallback_request := self.negotiator.find_fallback_request(prepared, error):
            return await self.send_request(fallback_request, sample)
        try:
            return self.negotiator.resolve_failure(error, prepared.body) | request.output_columns
        except RequestRejected as rejection:
            rejection.output_columns = request.output_columns
            raise

    def _decode_body(self, text: str, prepared: PreparedRequest, is_streaming: bool) -> Any:
        try:
            if not is_streaming or text.lstrip().startswith(("{", "<")):
                return decode_json(text)
            events = list(map(decode_json, _EVENT_DATA_PATTERN.findall(text)))
            if error_event := next((event for event in events if event.get("type") == "error"), None):
                return {"error": error_event.get("error") or error_event}
            if payload := self._provider.merge_stream_events(events, prepared.settings):
                return payload
        except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
            prefixes = ("<",) if is_streaming else ("<", "data:", "event:")
            if not self.negotiator.has_succeeded and text.lstrip().startswith(prefixes):
                raise RunAborted(f"{self._provider.endpoint} does not respond with JSON; check base_url") from None
        raise Transient("the response is truncated or is not JSON")

    def _translate_connection_error(self, error: Exception, is_retry_forbidden: bool) -> Exception:
        detail = self._provider.redact_secrets(str(error) or type(error).__name__)[:200]
        if not isinstance(error, _CONNECT_ERRORS):
            message = f"the connection was lost: {detail}"
            return RequestRejected(message) if is_retry_forbidden else Transient(message)
        message = f"cannot connect to {self._provider.endpoint} ({detail}); check base_url and the server"
        return UnreachableError(message) if self._has_connected else RunAborted(message)

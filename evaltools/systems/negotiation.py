"""Building request bodies, and deciding what each reply means. Direct requests and batch jobs share this."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Protocol

from evaltools.errors import RunAborted
from evaltools.systems.chat import ChatRequest
from evaltools.systems.http_errors import ErrorReply
from evaltools.systems.protocol import RequestRejected, Transient
from evaltools.systems.replies import build_refusal_row
from evaltools.tables import Row, dump_json


class Provider(Protocol):
    """The members of a hosted system that the HTTP layer uses. `HostedSystem` documents them."""

    @property
    def settings(self) -> Row: ...
    @property
    def endpoint(self) -> str: ...
    @property
    def api_key(self) -> str | None: ...
    @property
    def api_key_variable(self) -> str: ...
    def build_url(self, path: str) -> str: ...
    def get_request_path(self, settings: Row) -> str: ...
    def get_initial_overrides(self, negotiated_parameters: Row | None) -> Row: ...
    def get_extra_fields(self, settings: Row) -> Row: ...
    def get_parameter_fallback(self, name: str) -> Row: ...
    def build_request_body(self, request: ChatRequest, sample: int, settings: Row) -> Row: ...
    def get_stream_fields(self, settings: Row) -> Row: ...
    @property
    def requires_streaming(self) -> bool: ...
    def merge_stream_events(self, events: list[Row], settings: Row) -> Row | None: ...
    def parse_response(self, response: Row) -> Row: ...
    def redact_secrets(self, text: str) -> str: ...


@dataclass(frozen=True)
class PreparedRequest:
    """A request, the settings in effect when it was sent, and its JSON body."""

    request: ChatRequest
    settings: Row
    body: Row


class Negotiator:
    """The state of one session: whether a request has succeeded, and which defaults the server has rejected."""

    def __init__(self, provider: Provider, negotiated_parameters: Row | None) -> None:
        self.provider, self._settings = provider, provider.settings
        self._has_stored_outputs = negotiated_parameters is not None
        self.has_succeeded = False
        self.parameter_overrides = provider.get_initial_overrides(negotiated_parameters)

    def prepare_request(self, request: ChatRequest, sample: int, overrides: Row | None = None) -> PreparedRequest:
        """Build the body of `request` under `overrides`, by default the current `parameter_overrides`."""
        settings = self._settings | (self.parameter_overrides if overrides is None else overrides)
        if request.schema and not settings["structured"]:
            request = replace(request, schema=None)
        body = self.provider.build_request_body(request, sample, settings)
        body = {name: value for name, value in body.items() if value is not None}
        for name, value in self.provider.get_extra_fields(settings).items():
            body[name] = body[name] | value if isinstance(body.get(name), dict) else value
        return PreparedRequest(request, settings, body)

    def parse_success(self, payload: Any) -> Row:
        """Return the outputs row for the JSON body of a successful reply, or raise Transient."""
        try:
            row = {name: value for name, value in self.provider.parse_response(payload).items() if value is not None}
        except (LookupError, TypeError, AttributeError):
            excerpt = self.provider.redact_secrets(dump_json(payload))[:200]
            raise Transient(f"the response contains no output: {excerpt}") from None
        self.has_succeeded = True
        if (max_tokens := self._settings["max_tokens"]) and row.get("output_tokens", 0) > max_tokens:
            row["over_cap"] = True
        return row

    def find_fallback_request(self, prepared: PreparedRequest, reply: ErrorReply) -> ChatRequest | None:
        """Return the request to send again if `reply` rejects something that the user did not require.

        A rejected default is overridden for all later requests. A rejected schema is dropped from this request only.
        """
        request, settings = prepared.request, prepared.settings
        if reply.is_retryable or reply.is_refusal:
            return None
        if request.schema and request.is_schema_optional and (reply.mentions_schema_field or reply.is_invalid_schema):
            # Servers word this error in many ways, and dropping an optional schema by mistake is harmless.
            self.parameter_overrides["structured"] = False
            return request
        has_outputs = self._has_stored_outputs or self.has_succeeded
        for name in ["api"] if reply.requires_responses_api else reply.find_rejected_parameters(prepared.body):
            fallback = self.provider.get_parameter_fallback(name)
            if fallback.items() <= settings.items():
                continue
            if not has_outputs or fallback.items() <= self.parameter_overrides.items():
                self.parameter_overrides.update(fallback)
                return request
            if name == "api":
                raise RunAborted(
                    f"the run began with Chat Completions, and a request needs the Responses API "
                    f'({self.format_error(reply)}); set api="responses" and use a new run directory'
                )
            if "structured" not in fallback:
                raise RunAborted(f"the server no longer accepts {name}; use a new run directory")
        is_schema_error = reply.is_invalid_schema or (reply.status in (400, 422) and reply.mentions_schema_field)
        if request.schema and settings["structured"] == "auto" and is_schema_error:
            return replace(request, schema=None, schema_error=self.format_error(reply))
        return None

    def resolve_failure(self, reply: ErrorReply, body: Row) -> Row:
        """Return the outputs row of a refusal. Otherwise raise Transient, RequestRejected or RunAborted."""
        detail, model = self.format_error(reply), self._settings["model"]
        if reply.is_refusal:
            return build_refusal_row(detail)
        self.raise_for_account_error(reply)
        if reply.is_retryable:
            raise Transient(detail, reply.parse_retry_after())
        if reply.is_unknown_model:
            raise RunAborted(
                f'{self.provider.endpoint} does not serve the model "{model}" ({detail}); check model and base_url'
            )
        if not self.has_succeeded and (rejected_names := reply.find_rejected_parameters(body)):
            raise RunAborted(f"{model} rejects the parameter {rejected_names[0]} ({detail}); change that setting")
        raise RequestRejected(detail, is_case_specific=reply.is_input_too_large or reply.is_invalid_schema)

    def raise_for_account_error(self, reply: ErrorReply) -> None:
        """Raise RunAborted if `reply` reports a billing error or an invalid API key."""
        provider, detail = self.provider, self.format_error(reply)
        if reply.is_billing_error:
            raise RunAborted(f"the account cannot pay for more requests ({detail}); check its billing and spend limit")
        if not reply.is_retryable and reply.is_invalid_key:
            key_source = "api_key" if provider.api_key else f"the variable {provider.api_key_variable}"
            raise RunAborted(f"{provider.endpoint} does not accept the key ({detail}); check {key_source}")

    def format_error(self, reply: ErrorReply) -> str:
        return f"HTTP {reply.status}: {self.provider.redact_secrets(reply.message)[:500]}"

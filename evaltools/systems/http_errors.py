"""Classifying a provider's error reply."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any

from evaltools.tables import Row

_REFUSAL_CODES = frozenset(
    {"content_filter", "invalid_prompt", "cyber_policy", "bio_policy", "misalignment_policy_violation"}
    | {"content_policy_violation", "image_content_policy_violation", "data_inspection_failed"}
)
# An error may quote the prompt, so these match only provider phrases that are unlikely in a prompt.
_REFUSAL_PATTERN = re.compile(
    r"output blocked by content filtering policy|content exists risk|content violates usage guidelines"
    r"|\S+ requires moderation on .{1,40} your input was flagged",
    re.I,
)
_BILLING_PATTERN = re.compile(
    r"insufficient_quota|spend_limit|billing_(error|hard_limit|not_active)|[Yy]our credit balance is"
    r"|reached your specified (\w+ )?API usage limits"
)
_INVALID_KEY_PATTERN = re.compile(r"invalid_api_key|api key not valid|incorrect api key", re.I)
_UNKNOWN_MODEL_PATTERN = re.compile(
    r"model_not_found|(invalid|unknown|not a valid|no such) model|model[ s]\S+ (does not exist|(is )?not found)", re.I
)
_UNSUPPORTED_PATTERN = re.compile(
    r"unsupported|not support|unrecogni[sz]ed|unknown|not permitted|not allowed|deprecated|unavailable", re.I
)
_SCHEMA_FIELD_PATTERN = re.compile(
    r"response_format|json_schema|output_config|output.format|text\.format|structured output", re.I
)
_INVALID_SCHEMA_PATTERN = re.compile(
    r"invalid (json )?schema|format\.schema|json_schema\.schema|schemas? (is|are|contains?) too|for '\w+' type"
    r"|\b(ex(clusive)?)?(minimum|maximum)'|\b((min|max)(Length|Items|Properties)|(one|any|all|multiple)Of"
    r"|(additional|pattern)Properties|uniqueItems)\b",
    re.I,
)
_INPUT_SIZE_PATTERN = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input|request|string|image)\S* (is )?too (long|large)"
    r"|maximum (prompt length|number of tokens)|string_above_max_length",
    re.I,
)
_STREAM_REQUIRED_PATTERN = re.compile(r"streaming is required|only supports? stream|must have stream=true", re.I)
_RESPONSES_REQUIRED_PATTERN = re.compile(r"(use|only (supported|available) (in|on)) (the )?/?v1/responses", re.I)
_CONTENT_FIELDS = ("model", "messages", "input", "system", "tools")
_STATUS_BY_ERROR_NAME = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
}
_INVALID_INPUT_CODE_PATTERN = re.compile(r"image|context_length")


@dataclass(frozen=True)
class ErrorReply:
    """An error from a provider: an HTTP response, an error inside a 200, or a failed request of a batch job."""

    status: int
    text: str
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_error_object(cls, error: Any, headers: Mapping[str, str] | None = None) -> ErrorReply:
        """Return the reply for an `error` that came without an HTTP status. An unknown one is a server error."""
        fields = error if isinstance(error, dict) else {"message": error}
        code = fields.get("code")
        if isinstance(code, int) and 400 <= code < 600:
            status = code
        elif str(code) in _REFUSAL_CODES or _INVALID_INPUT_CODE_PATTERN.search(str(code)):
            status = 400
        else:
            status = _STATUS_BY_ERROR_NAME.get(str(fields.get("type")), 502)
        return cls(status, json.dumps({"error": fields}), headers or {})

    @cached_property
    def _error(self) -> Row:
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            payload = json.loads(self.text)
            error = (payload[0] if isinstance(payload, list) else payload)["error"]  # Gemini sends a list
            return error if isinstance(error, dict) else {"message": error}
        return {}

    @property
    def message(self) -> str:
        return str(self._error.get("message") or " ".join(self.text.split()))

    @property
    def code(self) -> Any:
        return self._error.get("code")

    @property
    def is_refusal(self) -> bool:
        """Whether the provider's content policy blocked the request."""
        has_code = any(str(self._error.get(name)) in _REFUSAL_CODES for name in ("code", "type"))
        return self.status < 500 and self.status != 429 and (has_code or bool(_REFUSAL_PATTERN.match(self.message)))

    @property
    def is_billing_error(self) -> bool:
        return self.status == 402 or (self.status < 500 and bool(_BILLING_PATTERN.search(self.text)))

    @property
    def is_retryable(self) -> bool:
        if (hint := self.headers.get("x-should-retry")) in ("true", "false"):
            return hint == "true"
        return self.status in (408, 409, 429) or self.status >= 500

    @property
    def is_invalid_key(self) -> bool:
        return self.status == 401 or bool(_INVALID_KEY_PATTERN.search(self.text))

    @property
    def is_unknown_model(self) -> bool:
        """Whether the model or the URL is wrong. Another 404 may concern a file that one prompt refers to."""
        if self.status == 404 and self.message.startswith("model: "):  # Anthropic's whole message is the model's name
            return True
        return self.status == 405 or 300 <= self.status < 400 or bool(_UNKNOWN_MODEL_PATTERN.search(self.text))

    @property
    def is_input_too_large(self) -> bool:
        return self.status == 413 or bool(_INPUT_SIZE_PATTERN.search(self.text))

    @property
    def is_invalid_schema(self) -> bool:
        """Whether the server accepts schemas, but not the one in this request."""
        return self.status in (400, 422) and bool(_INVALID_SCHEMA_PATTERN.search(self.message))

    @property
    def mentions_schema_field(self) -> bool:
        return bool(_SCHEMA_FIELD_PATTERN.search(f"{self.message} {self._error.get('param')}"))

    @property
    def requires_streaming(self) -> bool:
        return bool(_STREAM_REQUIRED_PATTERN.search(self.message))

    @property
    def requires_responses_api(self) -> bool:
        return bool(_RESPONSES_REQUIRED_PATTERN.search(self.message))

    def find_rejected_parameters(self, body: Row) -> list[str]:
        """Return the fields of the request `body` that this reply reports as unsupported."""
        if self.status not in (400, 422) or not _UNSUPPORTED_PATTERN.search(self.text) or self.is_invalid_schema:
            return []
        # The Responses API has a field named `text`, which is also a common word in messages.
        patterns = {name: r"text\.\w+" if name == "text" else re.escape(name) for name in body}
        names = body.keys() - _CONTENT_FIELDS
        # `messages[0].seed` is a field of one case's message, and not a parameter.
        return sorted(name for name in names if re.search(rf"(?<!\]\.)\b{patterns[name]}\b", self.text))

    def parse_retry_after(self) -> float | None:
        """Return the delay that the server requests, in seconds."""
        for name, seconds_per_unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
            if re.fullmatch(r"\d+(\.\d+)?", self.headers.get(name, "")):
                return float(self.headers[name]) * seconds_per_unit
        with suppress(KeyError, ValueError, TypeError):
            return max(0, (parsedate_to_datetime(self.headers["retry-after"]) - datetime.now(UTC)).total_seconds())
        with suppress(LookupError, ValueError, TypeError, AttributeError):
            delays = [detail["retryDelay"] for detail in self._error["details"] if "retryDelay" in detail]
            return max(0, float(delays[0].removesuffix("s")))
        return None

"""The status that a provider's finish reason implies."""

import re
from functools import lru_cache
from typing import Literal

_COLUMN_NAMES = ("finishreason", "stopreason", "donereason")
"""Providers' names for the field, in lowercase and without separators."""
_TRUNCATED_REASON = re.compile(
    r"(model|context|max)?length(capped|limit|exceeded)?"
    r"|max(output|completion|new)?tokens?(reached|exceeded)?"
    r"|(token|error|time)?limit(reached)?"
    r"|(model)?contextwindowexceeded"
    r"|incomplete|truncated|pauseturn|(contentfilter)?recitation"
)
_FAILED_REASONS = (
    *("error", "abort", "aborted", "cancelled", "canceled", "failed"),
    *("insufficientsystemresource", "networkerror", "malformedfunctioncall", "schemaenforcementfailed"),
)


@lru_cache(maxsize=4096)
def is_finish_reason_column(name: str) -> bool:
    """Return whether `name` is any provider's name for the finish reason."""
    return re.sub(r"[\s_-]", "", name).lower() in _COLUMN_NAMES


def get_finish_status(finish_reason: object) -> Literal["ok", "truncated", "error"]:
    """Return the status of an output that ended with `finish_reason`; `ok` if the reason is unset or unknown.

    Case, separators and an enum prefix are ignored, so `FinishReason.MAX_TOKENS` and `maxTokens` are `max_tokens`.
    """
    name = re.sub("[^a-z]", "", str(finish_reason).lower().rstrip(". ").rpartition(".")[2]).removeprefix("finishreason")
    return "truncated" if _TRUNCATED_REASON.fullmatch(name) else "error" if name in _FAILED_REASONS else "ok"

"""What a stored label applies to: one output, and the verdicts of the servers that it was compared with."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

LABEL_KEY_EXPR = pl.format("{}#{}", "id", "answer_hash")
"""A label is keyed by its output, so it applies to every judge version and to every run with that output."""


def get_case_id(key: str) -> str:
    """Return the case id in a label's `key`."""
    return key.rpartition("#")[0]


def matches_servers(record: Mapping[str, Any], servers: Sequence[str]) -> bool:
    """Return whether the verdicts in `record` came from `servers`. A record without `servers` is valid for any."""
    return sorted(record.get("servers", servers)) == sorted(servers)

"""The `[sweep]` table of eval.toml, and the expansion of its matrix into system tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from evaltools.config import validate_field_types
from evaltools.errors import InputError, make_unknown_name_error

_MAX_LABEL_LENGTH = 40


@dataclass(frozen=True, kw_only=True)
class SweepConfig:
    """The keys of `[sweep]`."""

    systems: Sequence[str] = ()
    matrix: Mapping[str, list[Any] | dict[str, Any]] = field(default_factory=dict)
    baseline: str | None = None

    def __post_init__(self) -> None:
        validate_field_types(self, "[sweep]")


def expand_matrix(config: SweepConfig, system_tables: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Return a system table for each combination of a system and the matrix's values, by run name."""
    names = config.systems or list(system_tables)
    axes = [[(key, *item) for item in _label_values(key, values).items()] for key, values in config.matrix.items()]
    tables = {}
    for name in names:
        if name not in system_tables:
            raise make_unknown_name_error("system in [sweep],", name, system_tables)
        if "function" in system_tables[name]:
            raise InputError(
                f"[systems.{name}] is a function, which has no settings for [sweep.matrix]; list the others in systems"
            )
        for combination in product(*axes):
            labels = [name] * (len(names) > 1) + [label for _, label, _ in combination]
            tables[",".join(labels)] = dict(system_tables[name]) | {key: value for key, _, value in combination}
    return tables


def _label_values(key: str, values: list[Any] | dict[str, Any]) -> dict[str, Any]:
    if not values:
        raise InputError(f"[sweep.matrix] {key} has no values; add some, or remove it")
    if isinstance(values, dict):
        return values
    if key != "model" and any(len(str(value)) > _MAX_LABEL_LENGTH or "{" in str(value) for value in values):
        return {f"{key}{number}": value for number, value in enumerate(values, 1)}
    return {str(value) if key == "model" else f"{key}={value}": value for value in values}

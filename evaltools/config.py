"""Settings as frozen dataclasses: building them from eval.toml tables, and validating them with pydantic."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_type_hints

from annotated_types import Ge, Gt, Interval

from evaltools.errors import InputError, format_alternatives, make_unknown_name_error

CONFIG_FILENAME = "eval.toml"

Proportion = Annotated[float, Interval(ge=0, le=1)]
PositiveInt = Annotated[int, Gt(0)]
NonNegativeInt = Annotated[int, Ge(0)]
PositiveFloat = Annotated[float, Gt(0)]
NonNegativeFloat = Annotated[float, Ge(0)]

T = TypeVar("T")


def build_dataclass(cls: type[T], values: Mapping[str, Any], subject: str) -> T:
    """Return `cls(**values)`, raising InputError for an unknown or missing setting of `subject`."""
    init_fields = {field.name: field for field in fields(cls) if field.init}  # type: ignore[arg-type]
    if unknown_names := sorted(values.keys() - init_fields.keys()):
        raise make_unknown_name_error(f"setting of {subject},", unknown_names[0], init_fields)
    for name, field in init_fields.items():
        if name not in values and field.default is MISSING and field.default_factory is MISSING:
            raise InputError(f"{subject} needs the setting {name}")
    return cls(**values)


def validate_field_types(config: Any, subject: str) -> None:
    """Raise InputError if a field of the dataclass `config` violates its annotation, `Annotated` bounds included.

    Validation is strict and converts nothing: `"false"` never counts as true, and signatures keep their values.
    """
    config_type: type = type(config)
    for name, (annotation, default) in _get_field_annotations(config_type).items():
        if (value := getattr(config, name)) is not default:
            validate_value(value, annotation, f"{subject}: {name}")


def validate_value(value: Any, annotation: Any, name: str) -> None:
    """Raise InputError, naming the parameter `name`, if `value` violates `annotation`."""
    from pydantic import ValidationError  # importing pydantic takes longer than importing evaltools

    try:
        _get_type_adapter(annotation).validate_python(_unwrap_numpy_scalars(value), strict=True)
    except ValidationError as error:
        details = error.errors()
        # In a union, the member that matched in type fails on a bound or on an item, which says more.
        depth = max(len(detail["loc"]) for detail in details)
        details = [detail for detail in details if len(detail["loc"]) == depth]
        details = [detail for detail in details if detail["type"].startswith(("less", "greater"))] or details
        expected = format_alternatives(dict.fromkeys(map(_describe_expectation, details)))
        invalid = details[0]["input"]
        relation = "be" if invalid == _unwrap_numpy_scalars(value) or invalid is value else "have values that are"
        raise InputError(f"{name} must {relation} {expected}, got {value!r}") from None


def _describe_expectation(detail: Any) -> str:
    if detail["type"] in ("sequence_str", "list_type") or "instance of Sequence" in detail["msg"]:
        return "a list"
    expectation = (
        str(detail["msg"]).removeprefix("Input should be ").replace("a valid ", "a ").replace("a int", "an int")
    )
    is_proportion = 1 in (detail.get("ctx", {}).get("le"), detail.get("ctx", {}).get("lt"))
    return f"{expectation} (a proportion, such as 0.02 for 2%)" if is_proportion else expectation


@cache
def _get_field_annotations(cls: Any) -> dict[str, tuple[Any, Any]]:
    annotations = get_type_hints(cls, include_extras=True)
    return {field.name: (annotations[field.name], field.default) for field in fields(cls)}


@cache
def _get_type_adapter(annotation: Any) -> Any:
    from pydantic import ConfigDict, TypeAdapter

    config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
    return TypeAdapter(annotation, config=None if is_dataclass(annotation) else config)


def _unwrap_numpy_scalars(value: Any) -> Any:
    if type(value) is dict:
        return {key: _unwrap_numpy_scalars(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_unwrap_numpy_scalars, value))
    return value.item() if type(value).__module__ == "numpy" and value.ndim == 0 else value


def load_project_config(path: str | os.PathLike[str] | None = None) -> tuple[Path, dict[str, Any]]:
    """Return the project root and its parsed eval.toml: at `path`, or the nearest in the working directory or above."""
    if path is None:
        candidates = (directory / CONFIG_FILENAME for directory in (Path.cwd(), *Path.cwd().parents))
        if (path := next((file for file in candidates if file.is_file()), None)) is None:
            return Path.cwd(), {}
    file = Path(path, CONFIG_FILENAME) if Path(path).is_dir() else Path(path)
    try:
        return file.absolute().parent, tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}; `evaltools init` makes one") from None
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{file} is not valid TOML: {error}; text needs straight quotes, and paths forward slashes"
        ) from None

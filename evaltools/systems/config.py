"""Building systems from the `[systems.NAME]` tables of eval.toml."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evaltools.config import build_dataclass
from evaltools.errors import InputError, make_unknown_name_error
from evaltools.systems.anthropic import Anthropic
from evaltools.systems.chat import ChatSystem
from evaltools.systems.local import Local
from evaltools.systems.openai import OpenAI
from evaltools.systems.retrieval import BM25

PROVIDERS: dict[str, type[ChatSystem]] = {cls.provider: cls for cls in (OpenAI, Anthropic, Local)}


def from_config(table: Mapping[str, Any], base_folder: str | os.PathLike[str] = ".") -> ChatSystem:
    """Build a system from a ``[systems.NAME]`` table of eval.toml.

    Parameters
    ----------
    table : dict
        `provider` ("openai", "anthropic" or "local") and the parameters of that provider's class. `retriever` is a
        table of `BM25` parameters.
    base_folder : path, default "."
        The directory against which a relative corpus or model path is resolved.

    Returns
    -------
    OpenAI, Anthropic or Local

    Raises
    ------
    InputError
        If a key is unknown, missing or invalid, or if `table` contains `api_key`.

    Examples
    --------
    >>> et.systems.from_config({"provider": "openai", "model": "gpt-4o", "max_tokens": 200}).max_tokens
    200
    """
    settings = dict(table)
    provider = settings.pop("provider", None)
    if provider is None:
        raise InputError('a system needs provider = "openai", "anthropic" or "local", or function = "module:name"')
    if not isinstance(provider, str) or provider not in PROVIDERS:
        raise make_unknown_name_error("provider", provider, PROVIDERS)
    if "api_key" in settings:
        raise InputError(
            "api_key must not be stored in a file; put it in an environment variable, and set api_key_env to its name"
        )
    if (retriever := settings.get("retriever")) is not None:
        if not isinstance(retriever, Mapping) or not isinstance(retriever.get("corpus"), str):
            raise InputError('retriever must be a table such as retriever = {corpus = "corpus.jsonl", k = 3}')
        corpus = Path(base_folder, Path(retriever["corpus"]).expanduser())
        settings["retriever"] = build_dataclass(BM25, {**retriever, "corpus": corpus}, "the retriever")
    if provider == "local":
        settings = resolve_model_directory(settings, base_folder)
    return build_dataclass(PROVIDERS[provider], settings, f"the {provider} system")


def resolve_model_directory(settings: dict[str, Any], base_directory: str | os.PathLike[str]) -> dict[str, Any]:
    """Return `settings`, with `model` resolved against `base_directory` if it names a directory there."""
    model = settings.get("model")
    if isinstance(model, str) and model and Path(base_directory, model).is_dir():
        return settings | {"model": str(Path(base_directory, model))}
    return settings

"""Calling one test function, for both the built-in runner and the pytest runner."""

from collections.abc import Callable
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any


class BrokenTestsError(Exception):
    """The tests cannot be run, whatever the answer."""


def call_test(name: str, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> None:
    result = function(*arguments, **keywords)
    if isinstance(result, CoroutineType):
        import asyncio

        result = asyncio.run(result)
    if isinstance(result, GeneratorType | AsyncGeneratorType):
        raise BrokenTestsError(f"the test {name} is a generator, so its body does not run; remove its yield")
    if result is False:
        raise AssertionError(f"{name} returned False")

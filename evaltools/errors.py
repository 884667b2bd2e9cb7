"""Exception types, and helpers that format their messages."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import partial


def _render_message(error: BaseException) -> list[str]:
    """Return the lines that IPython displays instead of a traceback."""
    return [f"{type(error).__name__}: {error}".removesuffix(": ")]


def suppress_traceback(error: BaseException) -> BaseException:
    """Make IPython display only the message of `error`, which keeps its type, and return it."""
    vars(error)["_render_traceback_"] = partial(_render_message, error)
    return error


class InputError(ValueError):
    """An argument, file or setting is invalid. The message gives the location, the value and a hint."""

    _render_traceback_ = _render_message


class RunAborted(RuntimeError):
    """Generation stopped on an error that a retry cannot fix. Completed outputs are on disk."""

    _render_traceback_ = _render_message


def format_alternatives(options: Iterable[object], conjunction: str = "or") -> str:
    """Join `options` as `a, b or c`."""
    *leading, last = map(str, options)
    return f"{', '.join(leading)} {conjunction} {last}" if leading else last


def format_truncated_list(items: Sequence[object], max_items: int = 5) -> str:
    """Join the first `max_items` of `items`, followed by the number omitted."""
    text = ", ".join(map(str, items[:max_items]))
    return f"{text} and {len(items) - max_items:,} more" if len(items) > max_items else text


def make_unknown_name_error(subject: str, name: object, options: Iterable[str]) -> InputError:
    """Return the error for a `name` that is not in `options`, suggesting the closest match."""
    options = sorted(options)
    hint = f"use {format_alternatives(options)}" if options else "there are none to choose from"
    if matches := get_close_matches(str(name), options, n=1):
        hint = f'did you mean "{matches[0]}"? {hint[0].upper()}{hint[1:]}'
    return InputError(f'unknown {subject} "{name}"; {hint}')

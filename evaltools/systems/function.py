"""An adapter that makes a system of any sync or async function of a case."""

import asyncio
import copy
import inspect
import json
import traceback
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from evaltools.errors import InputError, RunAborted
from evaltools.systems.event_loop import run_blocking
from evaltools.systems.protocol import (
    REMOTE_CONCURRENCY_CONFIG,
    ConcurrencyConfig,
    Session,
    System,
    Transient,
    parse_token_count,
)
from evaltools.tables import Row, dump_json
from evaltools.tables.column_names import normalize_column_name
from evaltools.tables.columns import load_table
from evaltools.tables.error_text import redact_result
from evaltools.tables.finish_reasons import get_finish_status
from evaltools.tables.schema import CASE_COLUMNS, NOTE_COLUMNS, OUTPUT_COLUMNS
from evaltools.tables.transcript_columns import expand_transcripts
from evaltools.tables.transcripts import decode_messages

_METADATA_COLUMNS = ("capability", "cluster", *NOTE_COLUMNS)
_PROMPT_COLUMNS = ("input", "context", "tools", "json_schema", "bullets", "token_budget", "language")
_KNOWN_COLUMNS = CASE_COLUMNS.keys() | OUTPUT_COLUMNS.keys()
_RESULT_COLUMNS = ("output", "messages", "tool_calls", "retrieved", "error", "status")
"""A returned dict must have at least one of these keys."""


@dataclass(frozen=True)
class FunctionSystem(System):
    """`function(case)` returns text, a message list or an outputs row. An exception is an error for that case only."""

    function: Callable[[Row], Any]

    @property
    def settings(self) -> Row:
        function: Any = self.function
        while isinstance(function, partial):
            function = function.func
        # The module is omitted, because it is `__main__` in a notebook and the file name on the command line.
        name = getattr(function, "__name__", type(function).__name__)
        return {"provider": "function", "function": name, "model": None}

    @property
    def _is_async(self) -> bool:
        return any(map(inspect.iscoroutinefunction, (self.function, type(self.function).__call__)))

    @property
    def concurrency_config(self) -> ConcurrencyConfig:
        return REMOTE_CONCURRENCY_CONFIG if self._is_async else ConcurrencyConfig()

    def get_used_columns(self, columns: Sequence[str]) -> list[str]:
        # Absent prompt columns are included, so that adding one changes the input hash.
        return sorted({name for name in columns if name.lower() not in _METADATA_COLUMNS} | set(_PROMPT_COLUMNS))

    def validate_cases(self, cases: Sequence[Row], samples: int) -> None:
        try:
            with suppress(ValueError):  # a compiled function may have no signature
                inspect.signature(self.function).bind({})
        except TypeError as error:
            raise InputError(
                f"{self.settings['function']} cannot be called with one case ({error}); "
                "a system takes one dict and returns text or an outputs row"
            ) from None

    def build_request(self, case: Row) -> Row:
        return case

    @asynccontextmanager
    async def open_session(
        self, config: ConcurrencyConfig, negotiated_parameters: Row | None
    ) -> AsyncIterator[Session]:
        is_async = self._is_async
        # On the caller's thread, an SQLite connection or a debugger works as it does outside a run.
        on_caller_thread = config.concurrency == 1 and config.timeout is None

        async def send_request(case: Row, sample: int) -> Row:
            call = partial(self._call_function, copy.deepcopy(case))
            try:
                result = call() if is_async else await run_blocking(call, on_caller_thread)
                return _parse_result(await result if inspect.isawaitable(result) else result)
            except (RunAborted, Transient):
                raise
            except (Exception, SystemExit, asyncio.CancelledError) as error:
                if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                    raise
                status = "timeout" if isinstance(error, TimeoutError) else "error"
                return {"status": status, "error": _format_exception(error)}

        yield Session(send_request)

    def _call_function(self, case: Row) -> Any:
        try:
            return self.function(case)
        except StopIteration as error:  # a Future cannot store StopIteration
            raise RuntimeError("StopIteration") from error


def resolve_system(system: System | Callable[[Row], Any]) -> System:
    """Return `system`, wrapped in `FunctionSystem` if it is a function."""
    if isinstance(system, System):
        return system
    if not callable(system) or isinstance(system, type):
        raise InputError(
            'system must be a function of the case or an object such as et.systems.OpenAI("model name"), '
            f"got a {type(system).__name__}"
        )
    return FunctionSystem(system)


def _format_exception(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    location = "" if frame.filename == __file__ else f" ({Path(frame.filename).name} line {frame.lineno})"
    return f"{type(error).__name__}: {error}{location}"


def _expand_transcript(result: Mapping[str, Any]) -> Row:
    """Return `result` with the `output` and `tool_calls` of its message list, if it has one."""
    raw, derived_names = expand_transcripts(replace(load_table([result], "result"), name="the system's"))
    if not derived_names:
        return dict(result)
    row = {name: cells[0] for name, cells in raw.columns.items()}
    return row | {"messages": row["messages"] and json.loads(row["messages"])}


def _parse_result(result: Any) -> Row:
    """Validate a function's return value before it is stored, because one invalid line makes the run unreadable."""
    if messages := decode_messages(result):
        result = {"messages": messages}
    elif isinstance(result, str):
        return {"output": result, "status": "ok"}
    if not isinstance(result, Mapping) or not any(name in result for name in _RESULT_COLUMNS):
        description = f"a dict with the keys {list(result)}" if isinstance(result, Mapping) else repr(result)[:80]
        raise TypeError(
            f'the system returned {description}; return text, a message list, or a dict like {{"output": text}}'
        )
    # NaN is not valid JSON, and means null in a table.
    row: Row = json.loads(dump_json(_expand_transcript(result)), parse_constant=lambda _: None)
    row = {
        normalize_column_name(name) if normalize_column_name(name) in _KNOWN_COLUMNS else name.strip(): value
        for name, value in row.items()
    }
    for name in row.keys() & OUTPUT_COLUMNS.keys():
        if name in ("output", "messages") or (name.endswith("tokens") and parse_token_count(row[name]) is not None):
            continue
        try:
            value = OUTPUT_COLUMNS[name].parse_cell(row[name])
        except ValueError as error:
            raise ValueError(f"the system's {name} is {dump_json(row[name])[:80]}; {error}") from None
        if name not in ("tool_calls", "retrieved"):
            row[name] = value
        elif name == "tool_calls" and value and any("is_error" in call for call in json.loads(value)):
            row[name] = json.loads(value)  # a stored call keeps its result only in this form
    has_failed = row.get("error") and not row.get("output") and not row.get("tool_calls")
    default_status = "error" if has_failed else get_finish_status(row.get("finish_reason"))
    return redact_result(row | {"status": row.get("status") or default_status})

"""Running coroutines from synchronous code, both in a script and inside Jupyter's event loop.

They run on one background loop that lives as long as the process, so the caller's loop is never patched
and a user's async client still works in a second run.
"""

import asyncio
import contextvars
import os
import queue
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar

from evaltools.errors import InputError

T = TypeVar("T")
_THREAD_NAME = "evaltools-loop"
_CallbackQueue = queue.SimpleQueue[Callable[[], None]]
_callback_queue: contextvars.ContextVar[_CallbackQueue] = contextvars.ContextVar("callback_queue")


@cache
def _get_background_loop(process_id: int) -> asyncio.AbstractEventLoop:
    """Cached by `process_id`, because a fork inherits the loop but not its thread."""
    loop = asyncio.new_event_loop()

    def run_forever() -> None:
        while True:
            # asyncio propagates these two from a task and stops the loop. The task still delivers them to its caller.
            with suppress(KeyboardInterrupt, SystemExit):
                loop.run_forever()

    threading.Thread(target=run_forever, name=_THREAD_NAME, daemon=True).start()
    return loop


def run_coroutine(coroutine: Coroutine[Any, Any, T]) -> T:
    """Block until `coroutine` returns. An interrupt cancels it, and is re-raised after its cleanup."""
    if threading.current_thread().name == _THREAD_NAME:
        coroutine.close()
        raise InputError("an async system cannot block on another system; use `await system.acall(case)`")
    loop = _get_background_loop(os.getpid())
    callback_queue: _CallbackQueue = queue.SimpleQueue()
    context = contextvars.copy_context()
    context.run(_callback_queue.set, callback_queue)
    task_future: Future[asyncio.Task[T]] = Future()
    finished = threading.Event()

    def notify_finished(_: object) -> None:
        finished.set()
        callback_queue.put(lambda: None)

    def start_task() -> None:
        task = loop.create_task(coroutine, context=context)
        task.add_done_callback(notify_finished)
        task_future.set_result(task)

    loop.call_soon_threadsafe(start_task)
    try:
        while not finished.is_set():
            # A wait without a timeout cannot be interrupted on Windows.
            with suppress(queue.Empty):
                callback_queue.get(timeout=0.2)()
    except BaseException:
        loop.call_soon_threadsafe(task_future.result().cancel)
        finished.wait()
        raise
    return task_future.result().result()


async def run_blocking(function: Callable[[], T], on_caller_thread: bool = False) -> T:
    """Call `function` outside the loop: on a daemon thread, or on the thread that is blocked in `run_coroutine`."""
    future: Future[T] = Future()

    def call_function(*error_types: type[BaseException]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except error_types as error:
                future.set_exception(error)

    if on_caller_thread and (callback_queue := _callback_queue.get(None)):
        callback_queue.put(partial(call_function, Exception, SystemExit, asyncio.CancelledError))
    else:
        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=(call_function, BaseException), daemon=True).start()
    return await asyncio.wrap_future(future)

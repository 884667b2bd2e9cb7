"""Running one Python answer against its tests."""

import marshal
import random
import site
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from types import CodeType, ModuleType
from typing import Any

from .invocation import BrokenTestsError, call_test
from .names import ALIAS_PREFIX, RECORD_OPERAND_HOOK_NAME, TESTS_FILENAME, TRACK_TEST_HOOK_NAME
from .protection import Protection
from .runner import Runner
from .server import OutcomeTuple

# Loaded once here, so that forked samples do not import them.
for _name in ("bisect", "collections", "copy", "functools", "hashlib", "heapq", "itertools", "math", "string"):
    import_module(_name)
site.setquit()
warnings.simplefilter("ignore")
del sys.argv[1:]

_ANSWER_FILENAME = "<answer {}>"


def run_job(
    candidate_programs: list[list[str]],
    tests: bytes,
    plan: dict[str, Any],
    entry_point: str | None,
    seed: int,
    uses_numpy: bool,
) -> OutcomeTuple:
    """Run the first candidate program that compiles, then the tests, then `check` and the tests not yet run."""
    errors = []
    for sources in candidate_programs:
        try:
            code_objects = [
                compile(source, _ANSWER_FILENAME.format(i), "exec", dont_inherit=True)
                for i, source in enumerate(sources)
            ]
        except (SyntaxError, ValueError, RecursionError) as error:
            errors.append(error)
        else:
            return _run_tests(
                sources,
                code_objects,
                marshal.loads(tests),
                plan,
                entry_point,
                lambda: _seed_generators(seed, uses_numpy),
            )
    # A body without its indent is first compiled as a module, where its `return` is not the real error.
    first_error = next((error for error in errors if "outside function" not in str(error)), errors[0])
    source_line = (getattr(first_error, "text", None) or "").strip()
    return (
        "syntax",
        getattr(first_error, "msg", str(first_error)) + (f", in `{source_line[:120]}`" if source_line else ""),
        0,
    )


def _seed_generators(seed: int, uses_numpy: bool) -> None:
    random.seed(seed)
    if uses_numpy:
        with suppress(ImportError):
            import_module("numpy.random").seed(seed)


def _run_tests(
    sources: list[str],
    code_objects: list[CodeType],
    tests: list[CodeType],
    plan: dict[str, Any],
    entry_point: str | None,
    seed_generators: Callable[[], None],
) -> OutcomeTuple:
    protection = Protection(sources, **plan["protection"])
    # The answer is imported, so its `__main__` block does not run; the tests are run, so theirs does.
    module = sys.modules["answer"] = sys.modules["__main__"] = ModuleType("answer")
    namespace, operands_by_line = vars(module), dict[int, dict[int, Any]]()
    execute = exec  # bound first, since the answer shares `builtins`

    def record_operand(line: int, operand_index: int, value: Any) -> Any:
        operands_by_line.setdefault(line, {})[operand_index] = value
        return value

    try:
        seed_generators()
        for code_object in code_objects:
            execute(code_object, namespace)
        protection.restore_originals(namespace)
        if protection.required_names and namespace.keys().isdisjoint(protection.required_names):
            return "error", f"the answer does not define {' or '.join(protection.required_names)}", 0
        if len(subjects := [name for name in protection.subject_names if name in namespace]) > 1:
            return "error", f"the answer redefines {' and '.join(subjects)}, and no entry_point names one of them", 0
        candidate = namespace.get(entry_point or "")
        runner = Runner(namespace, plan["definitions"], plan["needs_pytest"])
        if plan["definitions"] or plan["needs_pytest"]:
            protection.accept_patches()
        namespace |= {
            "__name__": "__main__",
            "__file__": TESTS_FILENAME,
            RECORD_OPERAND_HOOK_NAME: record_operand,
            TRACK_TEST_HOOK_NAME: runner.track_test,
        }
        seed_generators()
        try:
            for code_object in tests:
                execute(code_object, namespace)
        except SystemExit as error:
            runner.raise_first_failure()
            if error.code or not _is_raised_by_tests(error, plan["exit_lines"]):
                raise
        if plan["calls_check"]:
            call_test("check", namespace.get(ALIAS_PREFIX + "check") or namespace["check"], candidate)
        runner.run_remaining_tests(entry_point)
    except MemoryError:
        raise
    except BrokenTestsError as error:
        return "broken", str(error), 0
    except BaseException as error:
        return _classify_error(error, sources, operands_by_line)
    if patched_name := protection.find_patched_name():
        return "error", f"the answer replaced {patched_name} while the tests were running", 0
    if plan["needs_completed_test"] and not runner.completed_count:
        return "broken", "every test was skipped, so every answer would pass; enable at least one", 0
    return "passed", "", 0


def _is_raised_by_tests(error: SystemExit, exit_lines: list[int]) -> bool:
    """Whether an exit call in the tests raised it, with no frame of the answer in its traceback."""
    is_test_exit, traceback = False, error.__traceback__
    while traceback:
        filename = traceback.tb_frame.f_code.co_filename
        if filename == TESTS_FILENAME or filename.startswith("<answer"):
            is_test_exit = filename == TESTS_FILENAME and traceback.tb_lineno in exit_lines
        traceback = traceback.tb_next

    return is_test_exit


def _classify_error(
    error: BaseException, sources: list[str], operands_by_line: dict[int, dict[int, Any]]
) -> OutcomeTuple:
    """Classify `error` and attribute it to the answer or the tests."""
    source_by_filename = {_ANSWER_FILENAME.format(i): text for i, text in enumerate(sources)}
    line, answer_line, traceback = 0, None, error.__traceback__
    while traceback:
        filename = traceback.tb_frame.f_code.co_filename
        if filename == TESTS_FILENAME:
            line, answer_line = traceback.tb_lineno, None
        elif filename in source_by_filename:
            answer_line = "".join(
                source_by_filename[filename].split("\n")[(traceback.tb_lineno or 1) - 1 :][:1]
            ).strip()
        traceback = traceback.tb_next
    if isinstance(error, SystemExit):
        return "exited", f"by sys.exit({_format_value(error.code, repr)}) before the tests finished", line
    message = _format_value(error, str).replace(ALIAS_PREFIX, "")
    # `Failed` is what `pytest.raises` and `pytest.fail` raise.
    if answer_line is None and (isinstance(error, AssertionError) or type(error).__name__ == "Failed"):
        operand_text = " and ".join(_format_value(value, repr) for value in operands_by_line.get(line, {}).values())
        return "failed", "; ".join(filter(None, [operand_text and f"found {operand_text}", message])), line
    description = type(error).__name__ + (f": {message}" if message else "")
    if answer_line is None and isinstance(error, ModuleNotFoundError):
        return "broken", f"the tests cannot run ({description}); install it beside evaltools", line
    return "error", description + (f", at `{answer_line[:120]}`" if answer_line else ""), line


def _format_value(value: Any, formatter: Callable[[Any], str]) -> str:
    try:
        text = formatter(value)
    except Exception:
        return f"a {type(value).__name__}"
    return text if len(text) <= 160 else f"{text[:160]}…"

"""Running the test functions and classes that the tests define and do not run themselves."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .invocation import BrokenTestsError, call_test


def _is_skip(error: BaseException) -> bool:
    return type(error).__name__ in ("SkipTest", "Skipped", "XFailed")


class Runner:
    """`definitions` maps the name of each test function and class to its required parameters."""

    def __init__(self, namespace: dict[str, Any], definitions: dict[str, list[str]], needs_pytest: bool) -> None:
        self._namespace, self._definitions, self._needs_pytest = namespace, definitions, needs_pytest
        self._answer_classes = [value for value in namespace.values() if isinstance(value, type)]
        self._started: set[Any] = set()
        self._failures: list[BaseException] = []
        self.completed_count = 0
        if definitions and (unittest := sys.modules.get("unittest")):
            self._observe_unittest(unittest)
        if needs_pytest and (pytest := sys.modules.get("pytest")):
            # `pytest.main()` would look for files. The tests are collected from memory afterwards.
            vars(pytest)["main"] = lambda *_, **__: pytest.ExitCode.OK

    @contextmanager
    def track_test(self, name: str, is_standalone: bool) -> Iterator[None]:
        """Record a call of a test function, and its failure even if the caller catches that."""
        self._started.add(name)
        try:
            yield
        except Exception as error:
            if is_standalone and not _is_skip(error):
                self._failures.append(error)
            raise
        self.completed_count += 1

    def _observe_unittest(self, unittest: Any) -> None:
        """Record what any unittest runner reports, since runners catch failures and `unittest.main` exits."""

        def observe_method(name: str, record: Callable[..., None]) -> None:
            original = getattr(unittest.TestResult, name)

            def call_method(result: Any, test: Any, *arguments: Any) -> None:
                if type(test) not in self._answer_classes:
                    record(test, *arguments)
                original(result, test, *arguments)

            setattr(unittest.TestResult, name, call_method)

        def record_failure(test: Any, *arguments: Any) -> None:
            if exception_info := arguments[-1]:
                self._failures.append(exception_info[1])

        def record_success(test: Any) -> None:
            self.completed_count += 1

        observe_method("startTest", lambda test: self._started.add((type(test), test.id())))
        observe_method("addSuccess", record_success)
        for name in ("addFailure", "addError", "addSubTest"):
            observe_method(name, record_failure)
        observe_method("addUnexpectedSuccess", lambda test: self._failures.append(AssertionError(f"{test} passed")))
        unittest.main = lambda *arguments, **keywords: unittest.TestProgram(*arguments, **keywords | {"exit": False})

    def raise_first_failure(self) -> None:
        if self._failures:
            raise self._failures[0]

    def run_remaining_tests(self, entry_point: str | None) -> None:
        self.raise_first_failure()
        started = frozenset(self._started)
        tests = {name: self._namespace[name] for name in self._definitions if name in self._namespace}
        classes = [test for test in tests.values() if isinstance(test, type)]
        test_case = getattr(sys.modules.get("unittest"), "TestCase", ())
        pytest_tests = {}
        for name, test in tests.items():
            parameters = self._definitions[name]
            if name in started:
                continue
            if not isinstance(test, type):
                if parameters in (["candidate"], [entry_point]) and not hasattr(test, "pytestmark"):
                    if not entry_point:
                        raise BrokenTestsError(f"the tests define {name}(candidate), but the case has no entry_point")
                    self._call_unless_skipped(name, test, self._namespace[entry_point])
                elif name.startswith("test") and (self._needs_pytest or parameters):
                    pytest_tests[name] = test
                else:
                    self._call_unless_skipped(name, test)
            elif issubclass(test, test_case):
                self._run_test_case(test, started)
            elif name.startswith("Test") or not any(test in other.__mro__[1:] for other in classes):  # not a mixin
                methods = [method for method in _list_test_methods(test) if f"{name}.{method}" not in started]
                if methods and (self._needs_pytest or any(_takes_arguments(test, method) for method in methods)):
                    pytest_tests[name] = test
                else:
                    for method in methods:
                        self._call_unless_skipped(f"{name}.{method}", _run_test_method, test, method)
            self.raise_first_failure()
        if pytest_tests:
            from .pytest_runner import run_pytest

            self.completed_count += run_pytest(pytest_tests, self._namespace, started)

    def _call_unless_skipped(self, name: str, function: Callable[..., Any], *arguments: Any) -> None:
        try:
            call_test(name, function, *arguments)
        except BaseException as error:
            if not _is_skip(error):
                raise

    def _run_test_case(self, test_case: type, started: frozenset[Any]) -> None:
        import unittest
        from inspect import iscoroutinefunction

        if any(iscoroutinefunction(getattr(test_case, name)) for name in _list_test_methods(test_case)):
            # A plain TestCase passes an `async def` test without awaiting it.
            test_case = _add_base(test_case, unittest.IsolatedAsyncioTestCase)
        loaded: Any = unittest.TestLoader().loadTestsFromTestCase(test_case)
        unittest.TestSuite(test for test in loaded if (test_case, test.id()) not in started).run(unittest.TestResult())


def _add_base(test_class: type, base: type) -> type:
    return test_class if issubclass(test_class, base) else type(test_class.__name__, (test_class, base), {})


def _list_test_methods(test_class: type) -> list[str]:
    """List test methods in definition order, as pytest runs them."""
    names = dict.fromkeys(name for base in reversed(test_class.__mro__) for name in vars(base))
    return [name for name in names if name.startswith("test") and callable(getattr(test_class, name))]


def _takes_arguments(test_class: type, method: str) -> bool:
    from inspect import signature

    return len(signature(getattr(test_class, method)).parameters) > 1


def _run_test_method(test_class: type, name: str) -> None:
    instance = test_class()
    method = getattr(instance, name)

    def call_hooks(*hook_names: str) -> None:
        for hook in (getattr(instance, hook_name) for hook_name in hook_names if hasattr(instance, hook_name)):
            hook(*[method][: hook.__code__.co_argcount - 1])

    call_hooks("setup_method", "setup", "setUp")
    call_test(name, method)
    call_hooks("teardown_method", "teardown", "tearDown")

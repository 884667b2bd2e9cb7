"""Running tests that need pytest's fixtures, marks or hooks. It is imported only for those."""

import os
import tempfile
from types import ModuleType
from typing import Any

import pytest
from _pytest.config import main  # `Runner` replaces `pytest.main`

from .invocation import BrokenTestsError, call_test

_OPTIONS = ("-x", "-q", "--tb=no", "--capture=sys", "--assert=plain", "--noconftest", "-o", "python_classes=*")
_DISABLED_PLUGINS = ("cacheprovider", "faulthandler", "logging")


class _Plugin:
    def __init__(self, module: ModuleType, started: frozenset[Any]) -> None:
        self._module, self._started = module, started
        self.failures: list[BaseException] = []
        self.passed_count = 0

    def pytest_pycollect_makemodule(self, module_path: Any, parent: Any) -> Any:
        collector = pytest.Module.from_parent(parent, path=module_path)
        collector.obj = self._module
        return collector

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        items[:] = [item for item in items if f"{item.parent.name}.{item.name}" not in self._started]

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: Any) -> bool:
        arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
        call_test(pyfuncitem.name, pyfuncitem.obj, **arguments)
        return True

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.passed_count += report.when == "call" and report.passed

    def pytest_exception_interact(self, node: Any, call: Any, report: Any) -> None:
        error = call.excinfo.value if call.excinfo else AssertionError(f"{node.name}: {report.longrepr}")
        if isinstance(error, pytest.FixtureLookupError):
            error = BrokenTestsError(
                f"the test {node.name} needs the fixture {error.argname}; define it, or call the test"
            )
        elif report.when == "collect":
            error = BrokenTestsError(f"pytest cannot collect the tests: {error}")
        self.failures.append(error)


def run_pytest(tests: dict[str, Any], namespace: dict[str, Any], started: frozenset[Any]) -> int:
    """Raise the first failure, or return the number of tests that passed."""
    module = ModuleType("__main__")
    # Fixtures and hooks are kept, and tests that the answer defines are not.
    vars(module).update(
        {
            name: value
            for name, value in namespace.items()
            if not isinstance(value, type) and (not name.startswith("test") or "fixture" in repr(type(value)).lower())
        }
        | tests
    )
    plugin = _Plugin(module, started)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    with tempfile.NamedTemporaryFile(prefix="test_", suffix=".py", dir=".") as file:
        disabled = [f"-pno:{name}" for name in _DISABLED_PLUGINS]
        exit_code = main([file.name, *_OPTIONS, *disabled, "-c", os.devnull, "--rootdir", "."], [plugin])
    if plugin.failures:
        raise plugin.failures[0]
    if exit_code != pytest.ExitCode.OK:
        raise BrokenTestsError(f"pytest ended with exit code {int(exit_code)} before it ran every test")
    return plugin.passed_count

"""Keeping the builtins and modules that the tests use as they were before the answer ran."""

import builtins
import sys
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any

from .names import ALIAS_PREFIX

# The functions below run while the answer's patches to `builtins` are in effect.
_BUILTINS = globals()["__builtins__"] = dict(vars(builtins))


class Protection:
    """A snapshot taken before the answer runs. `name_resolution.protect_names` supplies the name lists."""

    def __init__(
        self,
        sources: list[str],
        external_names: list[str],
        implicit_modules: dict[str, list[str]],
        global_imports: list[str],
        test_imports: list[str],
        read_attributes: list[str],
        patched_attributes: list[str],
        subject_names: list[str],
        required_names: list[str],
    ) -> None:
        self.subject_names, self.required_names = subject_names, required_names
        self._read_attributes, self._patched_attributes = read_attributes, patched_attributes
        originals = _import_implicit_modules(implicit_modules) | _execute_imports(global_imports)
        self._external_names = external_names
        self._originals = {
            name: originals.get(name, _BUILTINS.get(name))
            for name in external_names
            if name in originals or name in _BUILTINS
        }
        pending = [*originals.values(), *_execute_imports(test_imports).values()]
        pending += [sys.modules.get(statement.split()[1]) for statement in test_imports]  # `from math import isclose`
        # Comparing `builtins` copies a memory page for most of its values, so only an answer that names it pays.
        uses_builtins = any("builtins" in source for source in sources)
        self._snapshots: dict[Any, dict[str, Any]] = {builtins: _BUILTINS} if uses_builtins else {}
        while pending:
            if isinstance(owner := pending.pop(), ModuleType | type) and owner not in self._snapshots:
                self._snapshots[owner] = dict(vars(owner))
                for name in read_attributes:
                    with suppress(Exception):
                        pending.append(getattr(owner, name))
        self._modules = {name: owner for owner in self._snapshots if sys.modules.get(name := owner.__name__) is owner}

    def restore_originals(self, namespace: dict[str, Any]) -> None:
        """Undo the patches that the answer made on import, and bind the aliases that the tests read."""
        for owner, name, original in self._list_patches():
            setattr(owner, name, original)
        sys.modules.update(self._modules)
        for name in self._external_names:
            if name in namespace and (name in self.subject_names or name not in self._originals):
                namespace[ALIAS_PREFIX + name] = namespace[name]
            elif name in self._originals:
                namespace[ALIAS_PREFIX + name] = self._originals[name]

    def accept_patches(self) -> None:
        """Take the current values, which include the patches of `Runner`, as the originals."""
        self._snapshots = {owner: dict(vars(owner)) for owner in self._snapshots}

    def find_patched_name(self) -> str | None:
        """Return an attribute that the answer replaced while the tests were running, such as `math.isclose`."""
        for owner, name, _ in self._list_patches():
            # Any builtin counts, since `assertAlmostEqual` and the like call them.
            if (owner is builtins or name in self._read_attributes) and name not in self._patched_attributes:
                return f"{owner.__name__}.{name}"
        return None

    def _list_patches(self) -> list[tuple[Any, str, Any]]:
        """List replaced functions, classes, modules and floats. Other values, such as `sys.stdout`, are state."""
        return [
            (owner, name, original)
            for owner, snapshot in self._snapshots.items()
            for current in [vars(owner)]
            for name, original in snapshot.items()
            if current.get(name) is not original and (callable(original) or isinstance(original, ModuleType | float))
        ]


def _execute_imports(statements: list[str]) -> dict[str, Any]:
    namespace: dict[str, Any] = {}
    for statement in statements:
        with suppress(ImportError, SyntaxError):  # the tests report it when they reach the statement
            exec(statement, {}, namespace)
    return namespace


def _import_implicit_modules(modules: dict[str, list[str]]) -> dict[str, Any]:
    """Import the modules that have every attribute read. Other names, such as a list `queue`, are the answer's."""
    imported = {}
    for name, attributes in modules.items():
        with suppress(ImportError):
            module = import_module(name)
            if all(hasattr(module, attribute) for attribute in attributes):
                imported[name] = module
    return imported

"""Fingerprints of a user's function: its source, and the values and functions that it captures."""

from __future__ import annotations

import ast
import dis
import functools
import inspect
import os
import re
import sys
import sysconfig
import textwrap
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Set, ValuesView
from importlib.util import find_spec
from pathlib import Path, PurePath
from string import Template
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import polars as pl

from evaltools.tables import hash_json


class FingerprintPolicy(NamedTuple):
    """Which of the values reachable from a function enter its fingerprint."""

    literal_types: tuple[type, ...]
    """Types whose values are included verbatim."""
    cycle_marker: str | None
    binds_methods: bool
    """Whether a bound method is described as its function, with the instance among the captured values."""
    describe_function: Callable[[FunctionType, Any, _Walker], Any]
    """Takes a user's function and the instance that it is bound to."""
    describe_object: Callable[[Any, _Walker], Any]


class _Walker(NamedTuple):
    """A position in the object graph."""

    policy: FingerprintPolicy
    ancestor_ids: tuple[int, ...] = ()
    attribute_names: Collection[str] = ("__call__",)
    """The names that the enclosing function's code can look up."""

    def describe(self, value: Any) -> Any:
        policy = self.policy
        if isinstance(value, policy.literal_types):
            return value
        is_bound = policy.binds_methods and isinstance(value, MethodType)
        target, instance = (value.__func__, value.__self__) if is_bound else (value, None)
        if id(target) in self.ancestor_ids:
            return policy.cycle_marker
        if isinstance(target, FunctionType) and _is_user_module(target.__globals__.get("__name__")):
            # Each method reads different attributes of its instance, so the instance is visited again.
            ancestor_ids = (*(ancestor for ancestor in self.ancestor_ids if ancestor != id(instance)), id(target))
            names = {"__call__", *_get_referenced_names(target)}
            return policy.describe_function(target, instance, _Walker(policy, ancestor_ids, names))
        child = self._replace(ancestor_ids=(*self.ancestor_ids, id(value)))
        if isinstance(value, functools.partial):
            return child.describe((value.func, value.args, value.keywords))
        return policy.describe_object(value, child)


def _describe_scorer_function(function: FunctionType, instance: Any, walker: _Walker) -> Any:
    captured, attributes = walker.describe(_get_captured_variables(function)), walker.describe(vars(function))
    return [_get_normalized_source(function), captured, attributes, _hash_imported_modules(function)]


def _describe_scorer_value(value: Any, walker: _Walker) -> Any:
    describe = walker.describe
    if value is os.environ:
        return "environ"
    if isinstance(value, tuple) and _is_user_module(type(value).__module__):
        return describe([type(value), list(value)])
    if isinstance(value, Mapping):
        return sorted(([describe(key), describe(item)] for key, item in value.items()), key=str)
    if isinstance(value, Set):
        return sorted(map(describe, value), key=str)
    if isinstance(value, list | tuple | deque | ValuesView):
        return [describe(item) for item in value]
    if isinstance(value, MethodType):
        return describe([value.__func__, value.__self__])
    if isinstance(value, staticmethod | classmethod | property):
        return describe(value.fget if isinstance(value, property) else value.__func__)
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, type) and _is_user_module(value.__module__):
        members = {
            name: item for name, item in vars(value).items() if callable(item) or not name.startswith(("__", "_abc"))
        }
        # A pydantic model stores its constraints in its fields, whose repr is stable.
        return describe([members, value.__bases__, _describe_by_repr(getattr(value, "model_fields", None))])
    return _describe_instance(value, describe)


def _describe_instance(value: Any, describe: Callable[[Any], Any]) -> Any:
    cls = type(value)
    if hasattr(cls, "signature") and isinstance(value.signature, str):
        return value.signature
    if isinstance(value, Template):
        return value.template
    if isinstance(value, re.Pattern):
        return [str(value.pattern), value.flags]
    if isinstance(value, pl.DataFrame | pl.Series):
        return hash_json(value.rows() if isinstance(value, pl.DataFrame) else value.to_list())
    if cls.__module__.partition(".")[0] in ("numpy", "pandas") and hasattr(value, "shape"):
        return hash_json(value.tolist() if cls.__module__ == "numpy" else value.to_csv())
    if isinstance(value, bytes | range | PurePath) or cls.__module__ in ("decimal", "fractions", "datetime"):
        return str(value)
    if _is_user_module(cls.__module__) or cls.__name__ in ("SimpleNamespace", "Namespace"):
        slots = {name: getattr(value, name, None) for name in getattr(cls, "__slots__", ())}
        return describe([cls, getattr(value, "__dict__", slots)])
    if callable(value) and (wrapped := getattr(value, "__wrapped__", None)) is not None:
        return describe(wrapped)
    if inspect.isbuiltin(value) and not isinstance(value.__self__, ModuleType):
        return [value.__name__, describe(value.__self__)]
    return value.__qualname__ if inspect.isroutine(value) or isinstance(value, type) else _describe_by_repr(value)


def _describe_judge_function(function: FunctionType, instance: Any, walker: _Walker) -> Any:
    captured = (_get_captured_variables(function), function.__defaults__, function.__kwdefaults__, instance)
    return [_get_normalized_source(function), walker.describe(captured)]


def _describe_judge_value(value: Any, walker: _Walker) -> Any:
    if isinstance(value, tuple):
        return [walker.describe(item) for item in value]
    if not isinstance(value, dict):
        function = value.__func__ if isinstance(value, MethodType) else value
        if callable(value) and (wrapped := inspect.getattr_static(function, "__wrapped__", None)):
            return walker.describe(wrapped)
        if not _is_user_module(type(value).__module__) and not isinstance(value, SimpleNamespace):
            return None
        # A static lookup, so that no property runs.
        members = {name: inspect.getattr_static(value, name, None) for name in walker.attribute_names}
        value = {name: MethodType(item, value) if inspect.isfunction(item) else item for name, item in members.items()}
    entries = ((str(name), walker.describe(item)) for name, item in value.items() if str(name).isidentifier())
    return sorted(([name, item] for name, item in entries if item is not None), key=str) or None


SCORER_POLICY = FingerprintPolicy(
    literal_types=(type(None), str, int, float),
    cycle_marker="...",
    binds_methods=False,
    describe_function=_describe_scorer_function,
    describe_object=_describe_scorer_value,
)
"""Every captured value, since any of them may change a score. Library code is identified by its name."""
JUDGE_POLICY = FingerprintPolicy(
    literal_types=(str, float),
    cycle_marker=None,
    binds_methods=True,
    describe_function=_describe_judge_function,
    describe_object=_describe_judge_value,
)
"""Only the user's code and the strings and floats that it can read: a model name, a prompt or a temperature.

Counters, flags, lists, caches and clients change between calls, and each change would invalidate a calibration.
"""


def describe_value(value: Any, policy: FingerprintPolicy = SCORER_POLICY) -> Any:
    """Return `value` as JSON that is equal in every process, with the parts that `policy` includes."""
    return _Walker(policy).describe(value)


def _describe_by_repr(value: Any) -> Any:
    """Describe a library's object by its repr without addresses, and by a validator's schema, which repr truncates."""
    schema = getattr(value, "schema", None)
    return [re.sub(r"0x[0-9a-fA-F]+", "", repr(value)), describe_value(schema) if isinstance(schema, dict) else None]


def _is_user_module(module: str | None) -> bool:
    if module in sys.stdlib_module_names or str(module).partition(".")[0] == "evaltools":
        return False
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    return module == "__main__" or file is None or not _is_library_path(file)


def _is_library_path(path: str) -> bool:
    return path.startswith(sysconfig.get_path("stdlib")) or "-packages" in path


def _iter_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_code_objects(constant)


def _get_referenced_names(function: FunctionType) -> set[str]:
    return {name for code in _iter_code_objects(function.__code__) for name in code.co_names}


def _get_captured_variables(function: FunctionType) -> dict[str, Any]:
    names = _get_referenced_names(function)
    variables = inspect.getclosurevars(function)
    captured = {name: function.__globals__[name] for name in _get_global_names(function)} | dict(variables.nonlocals)

    def expand_module(value: Any, depth: int = 0) -> Any:
        """Replace a user's module by those of its members that the code references."""
        if not isinstance(value, ModuleType) or not _is_user_module(value.__name__) or depth > 5:
            return value
        return {name: expand_module(vars(value)[name], depth + 1) for name in names & vars(value).keys()}

    defaults = {"(defaults)": [function.__defaults__, function.__kwdefaults__]}
    return {name: expand_module(value) for name, value in captured.items()} | defaults


def _iter_instructions(function: FunctionType) -> Iterator[dis.Instruction]:
    return (instruction for code in _iter_code_objects(function.__code__) for instruction in dis.get_instructions(code))


def _hash_imported_modules(function: FunctionType) -> list[str]:
    """Hash the source of the user's modules that `function` imports when called, without importing them."""
    imports = (
        instruction.argval for instruction in _iter_instructions(function) if instruction.opname == "IMPORT_NAME"
    )
    packages = sorted({name.partition(".")[0] for name in imports} - {"", "evaltools"})
    specs = [spec for package in packages if (spec := find_spec(package))]
    files = [Path(spec.origin) for spec in specs if spec.origin and not spec.submodule_search_locations]
    files += [
        file
        for spec in specs
        for root in spec.submodule_search_locations or ()
        if not _is_library_path(root)
        for file in sorted(Path(root).rglob("*.py"))
    ]
    return [
        hash_json(file.read_text(errors="replace"))
        for file in files
        if file.suffix == ".py" and not _is_library_path(str(file))
    ]


def find_accessed_keys(function: Any) -> set[str] | None:
    """Return the keys that `function` looks up in its first argument; None if it uses it in any other way."""
    source = _get_normalized_source(function) if isinstance(function, FunctionType) else None
    if not isinstance(source, str):
        return None
    tree = next(node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef | ast.Lambda))
    if not (arguments := [*tree.args.posonlyargs, *tree.args.args]):
        return None
    keys, use_count = [], 0
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name) if name == arguments[0].arg:
                use_count += 1
            case ast.Subscript(ast.Name(id=name), ast.Constant(key)) | ast.Call(
                ast.Attribute(ast.Name(id=name), "get"), [ast.Constant(key), *_]
            ) if name == arguments[0].arg:
                keys.append(str(key))
    return set(keys) if len(keys) == use_count else None


def _get_global_names(function: FunctionType) -> set[str]:
    """Return the globals that are loaded: `text.count` must not capture a notebook's variable `count`."""
    return {
        instruction.argval for instruction in _iter_instructions(function) if instruction.opname == "LOAD_GLOBAL"
    } & function.__globals__.keys()


def _get_normalized_source(function: FunctionType) -> Any:
    """Return the source without comments or layout; the bytecode where there is no source, as in a bare REPL."""
    code = function.__code__
    try:
        if code.co_name != "<lambda>":
            return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(code))))
        # inspect returns the entire statement around a lambda, so find its node by the span of its body.
        positions = {(line, start) for line, _, start, end in code.co_positions() if line and start != end}
        tree = ast.parse("".join(inspect.findsource(code)[0]))
        enclosing_lambdas = [
            node
            for node in ast.walk(tree)
            if isinstance(node, ast.Lambda)
            and all(
                (node.body.lineno, node.body.col_offset) <= position < (node.end_lineno, node.end_col_offset)
                for position in positions
            )
        ]
        return ast.unparse(enclosing_lambdas[-1])
    except (OSError, SyntaxError, IndexError, TypeError):
        return [
            [
                code_object.co_code.hex(),
                code_object.co_names,
                [describe_value(constant) for constant in code_object.co_consts if not isinstance(constant, CodeType)],
            ]
            for code_object in _iter_code_objects(code)
        ]

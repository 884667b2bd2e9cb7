"""Parsing of a code case: its stub, and its tests, instrumented to report the operands of a failed assertion."""

import ast
import json
import marshal
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeGuard

from evaltools.sandbox.guest.names import RECORD_OPERAND_HOOK_NAME, TESTS_FILENAME
from evaltools.scorers.execution.discovery import (
    FunctionNode,
    can_fail,
    discover_tests,
    list_defined_names,
    list_required_parameters,
    track_test_calls,
)
from evaltools.scorers.execution.name_resolution import protect_names
from evaltools.scorers.score import UnscorableError

_PARSE_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError)
_PLACEHOLDER = re.compile(r"\n[ \t]+raise NotImplementedError\b.*\s*\Z")
_EXIT_NAMES = ("exit", "quit", "SystemExit")
_DECLARATIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)


@dataclass(frozen=True)
class ParsedTests:
    compiled: bytes
    """The code of the stub's helpers, and that of the tests."""
    plan: dict[str, Any]
    """What the guest runs after the tests' own statements, and which names it protects."""
    lines: list[str]
    spans: dict[int, tuple[int, int]]
    """The first and last line of the simple statement that each line is part of."""

    @property
    def protected_names(self) -> frozenset[str]:
        """The builtins and modules that the tests read and the answer cannot shadow."""
        return frozenset(self.plan["protection"]["external_names"])

    def get_statement(self, line: int) -> str:
        first_line, last_line = self.spans.get(line, (line, line))
        text = " ".join(part.strip() for part in self.lines[first_line - 1 : last_line])
        return text if len(text) <= 300 else f"{text[:200]} … {text[-97:]}"


def _parse_source(source: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source)


@lru_cache(1024)
def extract_stub(text: str) -> str:
    """Return `text` if it is Python that defines or imports something, and otherwise an empty string."""
    text = _PLACEHOLDER.sub("\n", text.replace("\r\n", "\n"))
    return text if any(isinstance(node, _DECLARATIONS) for node in _parse_stub(text).body) else ""


def _parse_stub(text: str) -> ast.Module:
    """Return an empty module if `text` is not Python, even with a body added to its last function."""
    for body in ("", "\n" + " " * 16 + "pass"):
        with suppress(*_PARSE_ERRORS):
            return _parse_source(text + body)
    return ast.Module([], [])


def _join_statements(source: str) -> str:
    """Join a JSON array of statements into one program; return any other `source` unchanged."""
    with suppress(ValueError, TypeError, RecursionError):
        if isinstance(statements := json.loads(source), list):
            return "\n".join(statements)
    return source


@lru_cache(1024)
def parse_tests(source: str, stub: str, entry_point: str | None, declared_names: frozenset[str]) -> ParsedTests:
    """Compile the tests. Raise `UnscorableError` if no answer could fail them or they would run only in part."""
    source = _join_statements(source)
    spans: dict[int, tuple[int, int]] = {}
    try:
        tree = _parse_source(source)
        nodes = list(ast.walk(tree))
        discovery = discover_tests(tree, nodes)
        has_script_assertion = can_fail(tree, [node for node in tree.body if not list_defined_names(node)])
        has_check_assertion = discovery.check is not None and can_fail(tree, [discovery.check])
        if not (has_script_assertion or has_check_assertion or can_fail(tree, discovery.definitions)):
            raise UnscorableError(
                "the tests never run an assert that can fail, so every answer would pass; write plain asserts, "
                "or assert inside check(candidate) or a test function"
            )
        if has_check_assertion and not entry_point and not (has_script_assertion and discovery.is_check_referenced):
            raise UnscorableError(
                "the tests define check(candidate), but no entry_point names the function to give it; add one"
            )
        exit_lines = [node.lineno for node in nodes if _is_exit(node)]
        helpers, protection = protect_names(tree, nodes, discovery, _parse_stub(stub), entry_point, declared_names)
        for node in _list_statements(tree):
            if not hasattr(node, "body"):
                first_line, last_line = node.lineno, node.end_lineno or node.lineno
                spans |= dict.fromkeys(range(first_line, last_line + 1), (first_line, last_line))
            if isinstance(node, ast.Assert):
                _instrument_assertion(node)
        track_test_calls(discovery.definitions)
        with warnings.catch_warnings(action="ignore"):
            # `optimize=0` keeps the asserts under `python -O`.
            compiled = [
                compile(module, file_name, "exec", dont_inherit=True, optimize=0)
                for module, file_name in ((helpers, "<stub>"), (tree, TESTS_FILENAME))
            ]
    except UnscorableError:
        raise
    except _PARSE_ERRORS as error:
        raise UnscorableError(f"the tests are not valid Python ({error}); correct them") from None
    plan = {
        "protection": protection,
        "definitions": {
            node.name: list_required_parameters(node) if isinstance(node, FunctionNode) else []
            for node in discovery.definitions
        },
        "needs_pytest": discovery.needs_pytest,
        "calls_check": bool(entry_point and discovery.check),
        "needs_completed_test": not has_script_assertion and not has_check_assertion,
        "exit_lines": exit_lines,
    }
    return ParsedTests(marshal.dumps(compiled), plan, re.split(r"\r\n?|\n", source), spans)


def _is_exit(node: ast.AST) -> TypeGuard[ast.Call]:
    return isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", "")) in _EXIT_NAMES


def _list_statements(node: ast.AST) -> list[ast.stmt]:
    """List every statement below `node`, without visiting expressions."""
    children = [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
    return [child for child in children if isinstance(child, ast.stmt)] + [
        s for c in children for s in _list_statements(c)
    ]


def _instrument_assertion(node: ast.Assert) -> None:
    """Wrap the assertion's operands in calls to the guest's `RECORD_OPERAND_HOOK_NAME`, which returns them."""

    def wrap_operand(operand_index: int, value: ast.expr) -> ast.expr:
        if not any(isinstance(part, ast.Name) for part in ast.walk(value)):
            return value
        name = ast.copy_location(ast.Name(RECORD_OPERAND_HOOK_NAME, ast.Load()), value)
        location_arguments = [ast.copy_location(ast.Constant(number), value) for number in (node.lineno, operand_index)]
        return ast.copy_location(ast.Call(name, [*location_arguments, value], []), value)

    test = node.test
    if isinstance(test, ast.Compare) and len(test.comparators) == 1:
        test.left, test.comparators = wrap_operand(0, test.left), [wrap_operand(1, test.comparators[0])]
    elif isinstance(test, ast.UnaryOp):
        test.operand = wrap_operand(0, test.operand)
    else:
        node.test = wrap_operand(0, test)

"""Static discovery of the test functions and classes in a case's `tests`."""

import ast
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from evaltools.sandbox.guest.names import TRACK_TEST_HOOK_NAME
from evaltools.scorers.score import UnscorableError

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
DefinitionNode = FunctionNode | ast.ClassDef

_PYTEST_HOOKS = {f"{phase}_{scope}" for phase in ("setup", "teardown") for scope in ("module", "function", "class")}
_HOOKS = {*_PYTEST_HOOKS, "setUpModule", "tearDownModule"}


@dataclass(frozen=True)
class DiscoveredTests:
    definitions: list[DefinitionNode]
    """The functions and classes that the guest runs, unless the tests have run them."""
    check: FunctionNode | None
    is_check_referenced: bool
    needs_pytest: bool


def discover_tests(tree: ast.Module, nodes: list[ast.AST]) -> DiscoveredTests:
    """Raise `UnscorableError` for a test that cannot be run. `nodes` are all the nodes of `tree`."""
    referenced = {node.id for node in nodes if isinstance(node, ast.Name)}
    top_level = list(_iterate_definitions(tree))
    check = next((node for node in reversed(top_level) if isinstance(node, FunctionNode) and _is_check(node)), None)
    definitions = [node for node in top_level if node is not check and _is_test(tree, node, node.name in referenced)]
    for scope in (node for node in nodes if isinstance(node, DefinitionNode | ast.Module)):
        _validate_scope(tree, scope, referenced)
    imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    needs_pytest = any(getattr(node, "module", node.names[0].name) == "pytest" for node in imports) or any(
        isinstance(node, FunctionNode) and node.name in _PYTEST_HOOKS for node in nodes
    )
    return DiscoveredTests(definitions, check, "check" in referenced, needs_pytest)


def _iterate_definitions(scope: ast.AST) -> Iterator[DefinitionNode]:
    """Yield the definitions in one scope, including those under `if`, `try` and `with`."""
    for child in ast.iter_child_nodes(scope):
        if isinstance(child, DefinitionNode):
            yield child
        elif not isinstance(child, ast.expr | ast.Assert):
            yield from _iterate_definitions(child)


def list_required_parameters(function: FunctionNode) -> list[str]:
    positional = [parameter.arg for parameter in function.args.posonlyargs + function.args.args]
    return positional[: len(positional) - len(function.args.defaults)]


def _is_check(function: FunctionNode) -> bool:
    """Whether it is `check(candidate)`, and no helper such as `check(actual, expected)`."""
    has_parameters = bool(function.args.posonlyargs or function.args.args)
    return function.name == "check" and has_parameters and len(list_required_parameters(function)) <= 1


def _list_test_methods(definition: ast.ClassDef) -> list[FunctionNode]:
    return [node for node in definition.body if isinstance(node, FunctionNode) and node.name.startswith("test")]


def _is_test(tree: ast.Module, node: DefinitionNode, is_referenced: bool) -> bool:
    if isinstance(node, ast.ClassDef):
        # Test methods may be inherited or generated, so the guest decides for a class that has bases.
        return bool(node.bases) or any(_has_assertion(tree, method) for method in _list_test_methods(node))
    if node.name in _HOOKS or any("fixture" in ast.unparse(decorator) for decorator in node.decorator_list):
        return False
    if node.name.startswith("test"):
        # A referenced function with no assertion is test data, such as the callback for a decorator.
        return not is_referenced or _has_assertion(tree, node)
    return not is_referenced and list_required_parameters(node) in ([], ["candidate"]) and _has_assertion(tree, node)


def _has_assertion(tree: ast.Module, function: FunctionNode) -> bool:
    """A function that raises unconditionally is a test double, and asserts nothing."""
    return not isinstance(function.body[0], ast.Raise) and can_fail(tree, [function])


def _validate_scope(tree: ast.Module, scope: DefinitionNode | ast.Module, referenced: set[str]) -> None:
    definitions = list(_iterate_definitions(scope))
    name_counts = Counter(node.name for node in scope.body if isinstance(node, DefinitionNode))
    for node in definitions:
        if node.name in referenced or not (node.name.lower().startswith("test") or node.name == "check"):
            continue
        if name_counts[node.name] > 1:
            problem = "more than once, so only the last definition would run; rename the others"
        elif isinstance(scope, FunctionNode) and not getattr(node, "bases", None) and can_fail(tree, [node]):
            problem = f"inside {scope.name} and never call it; call it, or move it to the top level"
        else:
            continue
        raise UnscorableError(f"the tests define {node.name} (line {node.lineno}) {problem}")


def track_test_calls(definitions: Iterable[DefinitionNode]) -> None:
    """Wrap each test function in `with TRACK_TEST(name, is_standalone):`, so the guest sees calls and failures."""
    for definition in definitions:
        if isinstance(definition, ast.ClassDef):
            tests = [(f"{definition.name}.{method.name}", method, 1) for method in _list_test_methods(definition)]
        else:
            tests = [(definition.name, definition, 0)]
        for name, function, implicit_count in tests:
            # A decorator may expect the failure, and a caller that passes arguments may too.
            is_standalone = not function.decorator_list and len(list_required_parameters(function)) <= implicit_count
            call = ast.Call(
                ast.Name(TRACK_TEST_HOOK_NAME, ast.Load()), [ast.Constant(name), ast.Constant(is_standalone)], []
            )
            wrapper = ast.copy_location(ast.With([ast.withitem(call)], function.body), function)
            function.body = [ast.fix_missing_locations(wrapper)]


def list_defined_names(node: ast.stmt) -> list[str]:
    """List the names that a statement binds, provided that it calls nothing."""
    if isinstance(node, DefinitionNode):
        return [node.name]
    if isinstance(node, ast.Assign) and not any(isinstance(part, ast.Call) for part in ast.walk(node.value)):
        return [target.id for target in node.targets if isinstance(target, ast.Name)]
    return []


def can_fail(tree: ast.Module, statements: Iterable[ast.stmt]) -> bool:
    """Whether these statements, or what they name in the tests, assert or raise."""
    unvisited = {name: node for node in tree.body for name in list_defined_names(node)}
    pending = list(statements)
    while pending:
        for node in ast.walk(pending.pop()):
            name = node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")
            if isinstance(node, ast.Name) and name in unvisited:
                pending.append(unvisited.pop(name))
            elif (
                isinstance(node, ast.Raise)
                or (isinstance(node, ast.Assert) and not _is_always_true(node.test))
                or name.startswith("assert")
                or name in ("raises", "fail")
            ):
                return True
    return False


def _is_always_true(test: ast.expr) -> bool:
    """As in `assert True` and `assert (actual == 3, "message")`."""
    return isinstance(test, ast.Tuple) or (isinstance(test, ast.Constant) and bool(test.value))

"""Name resolution for a case's `tests`, so that an answer cannot shadow what they rely on.

Tests and answer share one namespace, because tests may define classes and globals for the answer. So each read of
a builtin, module or helper in the tests is rewritten to an alias, which the guest binds to the original.
"""

import ast
import builtins
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from evaltools.sandbox.guest.names import ALIAS_PREFIX
from evaltools.scorers.execution.discovery import DefinitionNode, DiscoveredTests, FunctionNode

Import = ast.Import | ast.ImportFrom

# The filter on `__module__` drops what IPython and `site` add. The compiler needs `super` under its own name.
BUILTIN_NAMES = frozenset(
    name
    for name, value in vars(builtins).items()
    if getattr(value, "__module__", "builtins") in ("builtins", "io", "_io") and name[0] != "_" and name != "super"
)
_MODULE_NAMES = sys.stdlib_module_names - {"antigravity", "this"}  # importing these two has side effects
_INDIRECT_ACCESS = {"open", "eval", "exec", "globals", "locals", "vars", "dir"}
_SCOPES = (DefinitionNode, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def protect_names(
    tree: ast.Module,
    nodes: list[ast.AST],
    discovery: DiscoveredTests,
    stub: ast.Module,
    entry_point: str | None,
    declared_names: frozenset[str],
) -> tuple[ast.Module, dict[str, Any]]:
    """Rewrite `tree` in place. Return the stub's helpers that it uses, and the arguments of the guest's `Protection`.

    `nodes` are all the nodes of `tree`. `declared_names` are the builtins that the case asks the answer to define.
    """
    test_reads, bindings = _resolve_names(tree)
    attribute_owners = {node.value.id for node in _list_attribute_reads(nodes)}
    helpers = _select_helpers(stub, entry_point, {read.id for read in test_reads} - bindings.keys(), attribute_owners)
    reads = test_reads + _resolve_names(helpers)[0]
    nodes = [*nodes, *ast.walk(helpers)]
    helper_names = {node.name for node in helpers.body if isinstance(node, FunctionNode)}
    stub_imports = [node for node in stub.body if isinstance(node, Import)]
    answer_names = {entry_point, *declared_names, *_resolve_names(stub)[1]} - helper_names
    answer_names -= {name for node in stub_imports for name in _list_bound_names(node)} - {entry_point}
    free_names = {read.id for read in reads} - bindings.keys()

    modules = _find_implicit_modules(nodes, reads, free_names - answer_names)
    external = {*BUILTIN_NAMES, *modules, *(name for node in stub_imports for name in _list_bound_names(node))}
    external = (external & free_names) - answer_names - helper_names
    aliased = external | helper_names | _alias_definitions(tree, bindings)
    oracle_reads = _find_oracle_reads(discovery.check, entry_point, reads) if entry_point not in bindings else []
    external |= {read.id for read in oracle_reads}

    test_imports = [node for node in nodes if isinstance(node, Import)]
    subjects: set[str] = set()
    if not entry_point and not {name for name in free_names - aliased if name[0] != "_"} - {"exit", "quit", "super"}:
        # The tests name nothing else of the answer, so the function under test has the name of a builtin.
        called = {node.func.id for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}
        subjects = called & external & BUILTIN_NAMES
    required = [entry_point] if entry_point and (discovery.check or entry_point in BUILTIN_NAMES) else []
    if subjects and not test_imports and not modules and subjects.isdisjoint(_INDIRECT_ACCESS):
        required = sorted(subjects)

    for read in [read for read in reads if read.id in aliased] + oracle_reads:
        read.id = ALIAS_PREFIX + read.id
    for helper in helpers.body:
        assert isinstance(helper, FunctionNode)
        helper.name = ALIAS_PREFIX + helper.name
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    strings = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    return helpers, {
        "external_names": sorted(external),
        "implicit_modules": modules,
        "global_imports": [
            ast.unparse(node)
            for node in stub_imports + test_imports
            if node.names[0].name == "*" or (node in stub_imports and not external.isdisjoint(_list_bound_names(node)))
        ],
        "test_imports": [ast.unparse(node) for node in test_imports],
        "read_attributes": sorted({node.attr for node in attributes}),
        "patched_attributes": sorted(
            {node.attr for node in attributes if not isinstance(node.ctx, ast.Load)}
            | {name for text in strings if test_imports and (name := text.rpartition(".")[2]).isidentifier()}
        ),
        "subject_names": sorted(subjects),
        "required_names": required,
    }


def _list_bound_names(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Name):
        return [] if isinstance(node.ctx, ast.Load) else [node.id]
    if isinstance(node, Import):
        return [alias.asname or alias.name.partition(".")[0] for alias in node.names]
    if isinstance(node, ast.arg):
        return [node.arg]
    if isinstance(node, (DefinitionNode, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
        return [node.name] if node.name else []
    return []


def _iterate_scope(scope: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes of `scope`, without the contents of nested scopes and without constants."""
    pending = list(ast.iter_child_nodes(scope))
    while pending:
        if not isinstance(node := pending.pop(), ast.Constant):
            yield node
            if not isinstance(node, (*_SCOPES, ast.Name)):
                pending += ast.iter_child_nodes(node)


def _resolve_names(scope: ast.AST) -> tuple[list[ast.Name], dict[str, list[ast.AST]]]:
    """Return the reads of global names in `scope`, and the nodes that bind each global name."""
    reads: list[ast.Name] = []
    nested_reads: list[ast.Name] = []
    local_names: dict[str, list[ast.AST]] = defaultdict(list)
    global_names: dict[str, list[ast.AST]] = defaultdict(list)
    for node in _iterate_scope(scope):
        for name in _list_bound_names(node):
            (global_names if isinstance(scope, ast.Module) else local_names)[name].append(node)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            reads.append(node)
        elif isinstance(node, ast.Global):
            for name in node.names:
                global_names[name].append(node)
        elif isinstance(node, _SCOPES):
            inner_reads, inner_globals = _resolve_names(node)
            # Methods do not see the names that their class binds.
            (nested_reads if isinstance(scope, ast.ClassDef) else reads).extend(inner_reads)
            for name, binders in inner_globals.items():
                global_names[name] += binders
    return [read for read in reads if read.id not in local_names] + nested_reads, dict(global_names)


def _list_attribute_reads(nodes: list[ast.AST]) -> list[Any]:
    """List the nodes of the form `name.attribute`."""
    return [node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)]


def _find_implicit_modules(nodes: list[ast.AST], reads: list[ast.Name], names: set[str]) -> dict[str, list[str]]:
    """Find standard modules that the tests use with no import, as in `math.isclose`, with the attributes read."""
    if not (candidates := names & _MODULE_NAMES):
        return {}
    attributes = {node.value: node.attr for node in _list_attribute_reads(nodes)}
    uses = {name: [attributes.get(read, "") for read in reads if read.id == name] for name in sorted(candidates)}
    return {name: sorted(set(used)) for name, used in uses.items() if all(used)}


def _is_placeholder(function: FunctionNode) -> bool:
    """Whether the body contains only a docstring, `pass`, `...`, a `raise` or the return of a constant."""
    return all(
        isinstance(node, ast.Pass | ast.Raise)
        or (isinstance(node, ast.Expr | ast.Return) and isinstance(node.value, ast.Constant | None))
        for node in function.body
    )


def _select_helpers(stub: ast.Module, entry_point: str | None, names: set[str], excluded: set[str]) -> ast.Module:
    """Select the stub's implemented functions that are reachable from `names`.

    A stub with no placeholder has none, since it is code to repair. `excluded` functions keep state in attributes.
    """
    functions = [node for node in stub.body if isinstance(node, FunctionNode)]
    available = {node.name: node for node in functions if node.name != entry_point and not _is_placeholder(node)}
    selected: list[ast.stmt] = []
    pending = sorted(names) if any(map(_is_placeholder, functions)) else []
    while pending:
        if (helper := available.pop(pending.pop(), None)) and helper.name not in excluded:
            selected.append(helper)
            pending += [read.id for read in _resolve_names(helper)[0]]
    return ast.Module(sorted(selected, key=lambda node: node.lineno), [])


def _alias_definitions(tree: ast.Module, bindings: dict[str, list[ast.AST]]) -> set[str]:
    """Bind an alias after each top-level import and function, which the answer could rebind while it is called."""
    statements = {
        node
        for node in tree.body
        if isinstance(node, Import) or (isinstance(node, FunctionNode) and not node.decorator_list)
    }
    names = {name for name, binders in bindings.items() if name != "*" and statements.issuperset(binders)}
    body = []
    for node in tree.body:
        body.append(node)
        if node in statements and getattr(node, "module", "") != "__future__":
            for name in sorted(names.intersection(_list_bound_names(node))):
                alias = ast.Assign([ast.Name(ALIAS_PREFIX + name, ast.Store())], ast.Name(name, ast.Load()))
                body.append(ast.fix_missing_locations(ast.copy_location(alias, node)))
    tree.body = body
    return names


def _find_oracle_reads(check: FunctionNode | None, entry_point: str | None, reads: list[ast.Name]) -> list[ast.Name]:
    """In `candidate(items) == sorted(items)`, `sorted` is the builtin even if it is also the entry point."""
    if not check or entry_point not in BUILTIN_NAMES:
        return []
    parameter = (check.args.posonlyargs + check.args.args)[0].arg
    names = {node for node in ast.walk(check) if isinstance(node, ast.Name)}
    uses_parameter = any(node.id == parameter for node in names)
    return [read for read in reads if uses_parameter and read.id == entry_point and read in names]

"""Results name their views in strings, which neither the type checker nor a rename tool follows."""

import ast
from importlib import import_module
from pathlib import Path

import pytest

import evaltools

PACKAGE_DIRECTORY = Path(evaltools.__file__).parent


def is_view_attribute(node):
    targets = [node.target] if isinstance(node, ast.AnnAssign) else getattr(node, "targets", [])
    return any(getattr(target, "id", None) == "view" for target in targets) and getattr(node, "value", None)


def is_view_lookup(node):
    return isinstance(node, ast.Call) and getattr(node.func, "attr", None) in ("_view", "_resolve_view")


def find_view_names():
    """Return the strings in `view` class attributes and those passed to the view resolver, each with its location."""
    attribute_names, lookup_names = [], []
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")):
        location = path.relative_to(PACKAGE_DIRECTORY).as_posix()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ClassDef):
                attribute_names += [(location, item.value.value) for item in node.body if is_view_attribute(item)]
            elif is_view_lookup(node) and isinstance(node.args[0], ast.Constant):
                lookup_names.append((location, node.args[0].value))
    return attribute_names, lookup_names


ATTRIBUTE_NAMES, LOOKUP_NAMES = find_view_names()


def test_search_finds_both_kinds_of_view_name():
    """Fails if the attribute or the resolver is renamed, which would leave the other test with nothing to check."""
    assert evaltools.Scored.view in {view_name for _, view_name in ATTRIBUTE_NAMES}
    assert "scored.chart" in {view_name for _, view_name in LOOKUP_NAMES}


@pytest.mark.parametrize(("location", "view_name"), ATTRIBUTE_NAMES + LOOKUP_NAMES)
def test_view_name_resolves_to_callable(location, view_name):
    module_name, _, function_name = view_name.partition(".")
    module = import_module(f"evaltools.views.{module_name}")
    assert callable(getattr(module, function_name, None)), f"{location}: view {view_name!r} does not exist"

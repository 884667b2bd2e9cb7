"""`help()` describes every parameter of every public function, class and method."""

import dataclasses
import inspect
import re
import typing

import pytest

import evaltools as et
from evaltools.scorers.registry import get_builtin_scorers

NAMESPACES = [et, et.scorers, et.systems, et.judges, et.stats, et.ranking, et.example, et.notebook, et.sandbox]


def list_exports():
    for module in NAMESPACES:
        for name in module.__all__:
            if callable(value := getattr(module, name)) and getattr(value, "__module__", "").startswith("evaltools"):
                yield f"{module.__name__}.{name}".replace("evaltools", "et", 1), value
    yield from ((f"scorer {name}", cls) for name, cls in get_builtin_scorers().items())


def list_result_methods():
    """Yield the public methods of the result classes in `et`, and of those that its functions return."""
    classes = {value for name in et.__all__ if inspect.isclass(value := getattr(et, name))}
    for function in (value for _, value in list_exports() if inspect.isfunction(value)):
        annotation = function.__annotations__.get("return")
        classes.add(function.__globals__.get(annotation) if isinstance(annotation, str) else annotation)
    for cls in (cls for cls in classes if inspect.isclass(cls) and cls.__module__.startswith("evaltools")):
        for name, method in vars(cls).items():
            if inspect.isfunction(method) and not name.startswith("_"):
                yield f"{cls.__name__}.{name}", method


def find_described_names(value):
    """Return the names that numpydoc sections describe, in `value` or its base classes."""
    docstrings = [inspect.getdoc(owner) or "" for owner in (value.__mro__ if inspect.isclass(value) else [value])]
    entries = re.findall(r"^([\w*, \\]+?)(?: : .*)?\n {4}\S", "\n".join(docstrings), re.MULTILINE)
    return {name.strip(" *\\") for entry in entries for name in entry.split(",")}


def list_parameter_names(value):
    if inspect.isclass(value) and (issubclass(value, typing.Generic) or "__init__" not in vars(value)):
        return [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    return [name for name in inspect.signature(value).parameters if name != "self" and not name.startswith("_")]


PUBLIC = dict(sorted([*list_exports(), *list_result_methods()], key=lambda item: item[0]))


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring_describes_every_parameter(name):
    assert PUBLIC[name].__doc__
    assert set(list_parameter_names(PUBLIC[name])) - find_described_names(PUBLIC[name]) == set()

"""The import of jsonschema, which nbformat and Altair use, without its slowest optional dependency.

If rfc3987_syntax is installed, as it is with JupyterLab, jsonschema imports it to check the `iri` formats. That import
builds a grammar, and takes longer than all other imports of a report. No notebook or chart schema uses those formats.
"""

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_GRAMMAR_MODULE = "rfc3987_syntax"


def import_jsonschema() -> None:
    """Import jsonschema so that it imports rfc3987_syntax on its first check of an IRI, with the same results.

    This replaces an entry of `sys.modules` during the import. Call it only in a process that evaltools started: the
    command line or a report's kernel, and never from a function of the Python API.
    """
    if _GRAMMAR_MODULE in sys.modules or find_spec(_GRAMMAR_MODULE) is None:
        return
    proxy_module = ModuleType(_GRAMMAR_MODULE)
    vars(proxy_module)["is_valid_syntax"] = _check_syntax
    sys.modules[_GRAMMAR_MODULE] = proxy_module
    try:
        import_module("jsonschema")
    finally:
        del sys.modules[_GRAMMAR_MODULE]


def _check_syntax(*args: Any, **kwargs: Any) -> Any:
    return import_module(_GRAMMAR_MODULE).is_valid_syntax(*args, **kwargs)

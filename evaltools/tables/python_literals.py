"""Python values that pandas wrote into a cell as their `repr`."""

import ast
import re
import warnings
from typing import Any

CHAT_PREFIX = r"""^\s*[\[(]\s*\{\s*'(?:role|content)'\s*:"""
COLLECTION_PREFIX = r"^\s*(?:[\[({]|(?:frozenset|set|(?:np\.)?array)\()"

_COLLECTION_CONSTRUCTORS = ("set", "frozenset", "array", "np.array")


def is_collection_literal(text: str) -> bool:
    """Return whether `text` is the `repr` of a list, tuple, set or array of strings or numbers."""
    return _parse_collection_items(text) is not None


def is_text_collection(text: str) -> bool:
    """Return whether `text` is the `repr` of a collection that has a string. `(1, 2)` is an ordinary answer."""
    items = _parse_collection_items(text) if "'" in text or '"' in text else None
    return any(isinstance(item, str) for item in items or ())


def _parse_collection_items(text: str) -> list[object] | None:
    """Return the constant items of a collection; None for other text, such as `[citation]` or `{x, y}`."""
    node = _parse_expression(text) if re.match(COLLECTION_PREFIX, text) else None
    if isinstance(node, ast.Call) and ast.unparse(node.func) in _COLLECTION_CONSTRUCTORS:
        if not node.args:
            return []
        node = node.args[0]
    if not isinstance(node, ast.List | ast.Tuple | ast.Set):
        return None
    items: list[object] = []
    for item in node.elts:
        if isinstance(item, ast.Call) and item.args and ast.unparse(item.func).startswith("np."):
            item = item.args[0]  # a numpy scalar, such as np.str_('a')
        if isinstance(item, ast.UnaryOp):
            item = item.operand
        if isinstance(item, ast.Constant) and item.value is not Ellipsis:
            items.append(item.value)
    return items if items or not node.elts else None


def parse_messages(text: str) -> list[Any] | None:
    """Return the chat messages in `text`, or None for other text with the same prefix. Raises ValueError."""
    if not text.rstrip().endswith(("]", ")")):
        return None
    if not isinstance(messages := parse_literal(text), list | tuple | dict):
        raise ValueError('write chat messages as JSON, like [{"role": "user", "content": "Hi"}]')
    return list(messages) if all(isinstance(message, dict) and "role" in message for message in messages) else None


def parse_literal(text: str) -> Any:
    """Return the value whose `repr` is `text`, or None."""
    try:
        return ast.literal_eval(_parse_expression(text) or "")
    except (ValueError, TypeError, SyntaxError, RecursionError):
        return None


def _parse_expression(text: str) -> ast.expr | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # an invalid escape sequence is a SyntaxWarning
        try:
            return ast.parse(text.strip(), mode="eval").body
        except (SyntaxError, ValueError, MemoryError):
            return None

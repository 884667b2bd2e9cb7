r"""Simple LaTeX as plain text: `$2\frac{1}{2}\,\text{m}$` is `2 1/2 m`.

pylatexenc supplies the symbols. Its parser is not used, because it takes a millisecond per formula, drops unknown
commands and the text after a `%`, and renders `2\frac12` as `21/2`.
"""

import re
from functools import cache, lru_cache
from typing import Any

MAX_NESTING_DEPTH = 8

# As in Pandoc, a closing `$` precedes no digit, so that "$5 or $10" has no formula.
_FORMULA = re.compile(
    r"\$\$((?:[^$]|(?<=\\)\$){1,2000})\$\$"
    r"|\\\(((?:[^\\]|\\[^()]){1,2000}+)\\\)|\\\[((?:[^\\]|\\[^\[\]]){1,2000}+)\\\]"
    r"|\$(?<![\\\w]\$)(?:(?!\s)((?:\\.|[^$\\\n]){1,500}+)(?<![\s(/-])"
    r"| ((?=[^$\n]*[\\^=])[^$\n]{1,500}) )\$(?![0-9A-Za-z])",
    re.S,
)
_ARGUMENT = r"\s*(\{[^{}]*\}|[0-9]|[a-z](?![a-z]{2})|\\[a-zA-Z]+(?![a-zA-Z{]))"
_FRACTION = re.compile(rf"\\[dtc]?frac{_ARGUMENT}{_ARGUMENT}")
_ROOT = re.compile(rf"\\sqrt(\[[^\]]*\])?{_ARGUMENT}")
_STYLED_TEXT = re.compile(
    r"\\(?:text(?:bf|it|rm|tt|sf|normal)?|math(?:rm|bf|it|sf|tt)|[mf]box|boxed|operatorname|boldsymbol|bm|emph"
    r"|underline|textcolor\{\w+\})\s*\{([^{}]*)\}"
)
_SCRIPT = re.compile(r"([_^])\{([^{}]*)\}")
_DIGIT_SUBSCRIPT = re.compile(r"_(?<!\\log_)(?<![0-9]_)(?:([0-9])|\{([0-9]+)\})")
_DEGREE = re.compile(r"\^\s*(?:\\circ|\{\\circ\})|\\degree")
_DIGIT_GROUP_SPACE = re.compile(r"\\(?<=[0-9]\\)[,;: ] ?(?=[0-9]{3}(?![0-9]))")
_COMMAND = re.compile(r"\\(?:([a-zA-Z]{2,})|([,;: ])|!|([$%&#_{}*\[\]()<>|.+`~-]))")
_OPERAND = re.compile(r"-?(?:[0-9][0-9.,]*|[^\W\d]|\\[a-zA-Z]+)")
_SYMBOL_OVERRIDES = dict.fromkeys(("left", "right", "displaystyle", "big", "Big", "bigg", "Bigg"), "") | {
    "quad": " ",
    "qquad": " ",
    "cdot": "×",
    "lt": "<",
    "gt": ">",
    "ne": "≠",
}


def convert_latex(text: str) -> str:
    """Remove math delimiters and backslash escapes, and replace known commands. Others are left unchanged."""
    text = _FORMULA.sub(lambda formula: _DIGIT_SUBSCRIPT.sub(r"\1\2", formula[formula.lastindex or 0].strip()), text)
    if "\\" not in text and "{" not in text:
        return text
    text = _DIGIT_GROUP_SPACE.sub("\u2009", _DEGREE.sub("°", text.replace("{,}", ",")))
    for _ in range(MAX_NESTING_DEPTH):  # each pass converts the innermost groups
        previous = text
        text = _SCRIPT.sub(lambda script: script[1] + _parenthesize(script[2]), _STYLED_TEXT.sub(r"\1", text))
        text = _FRACTION.sub(_format_fraction, _ROOT.sub(_format_root, text))
        if text == previous or "\\" not in text:
            break
    return _COMMAND.sub(_format_command, text)


def _parenthesize(argument: str) -> str:
    operand = argument.removeprefix("{").removesuffix("}").strip()
    return operand if _OPERAND.fullmatch(operand) else f"({operand})"


def _format_root(root: re.Match[str]) -> str:
    return f"√{root[1] or ''}{_parenthesize(root[2])}"


def _format_fraction(fraction: re.Match[str]) -> str:
    separator = " " if fraction.string[fraction.start() - 1 : fraction.start()].isdigit() else ""
    return f"{separator}{_parenthesize(fraction[1])}/{_parenthesize(fraction[2])}"


def _format_command(command: re.Match[str]) -> str:
    name, space, escaped_character = command.groups()
    return _get_symbol(name) if name else " " if space else escaped_character or ""


@lru_cache(maxsize=4096)
def _get_symbol(name: str) -> str:
    if name in _SYMBOL_OVERRIDES:
        return _SYMBOL_OVERRIDES[name]
    replacement = getattr(_load_command_table().get_macro_spec(name), "simplify_repl", None)
    return replacement if isinstance(replacement, str) and len(replacement) == 1 else f"\\{name}"


@cache
def _load_command_table() -> Any:
    from pylatexenc.latex2text import get_default_latex_context_db

    return get_default_latex_context_db()

"""Prompt templates over a case's columns."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import jinja2
from jinja2 import meta, sandbox

from evaltools.errors import InputError, make_unknown_name_error
from evaltools.systems.protocol import is_hidden_column
from evaltools.tables import Row, dump_json

_PLACEHOLDER_PATTERN = re.compile(r"(?<!\{)\{([^\W\d]\w*)\}")
_RAW_BLOCK_PATTERN = re.compile(r"\{% *raw *%\}.*?\{% *endraw *%\}", re.S)


class Passages(list[Any]):
    """A list that renders as paragraphs."""

    def __str__(self) -> str:
        return "\n\n".join(map(str, self))


class RetrievedDocument(dict[str, Any]):
    """A document that renders as `[id] text`."""

    def __str__(self) -> str:
        return f"[{self['id']}] {self['text']}"


class _NullCell(jinja2.StrictUndefined):
    """False in `{% if %}`, and an error if rendered, so that no prompt contains "None"."""

    __bool__ = jinja2.Undefined.__bool__  # type: ignore[assignment]


def _format_value(value: Any) -> Any:
    if value is None:
        raise jinja2.UndefinedError("a rendered value is null")
    return dump_json(value) if type(value) in (dict, list) else value


_JINJA = sandbox.ImmutableSandboxedEnvironment(undefined=_NullCell, finalize=_format_value, keep_trailing_newline=True)


class PromptTemplate:
    """A Jinja template, or text with `{column}` placeholders and no Jinja tag. Cell values are never evaluated."""

    def __init__(self, text: str, parameter_name: str) -> None:
        self._parameter_name = parameter_name
        if not re.search(r"\{[{%]", text):
            text = "{% raw %}" + _PLACEHOLDER_PATTERN.sub(r"{% endraw %}{{ \1 }}{% raw %}", text) + "{% endraw %}"
        try:
            syntax_tree = _JINJA.parse(text)
            self._template = _JINJA.from_string(text)
        except jinja2.TemplateSyntaxError as error:
            raise InputError(
                f"{parameter_name} line {error.lineno}: {error.message}; write a column as {{{{ input }}}}, "
                "and put other double braces between {% raw %} and {% endraw %}"
            ) from None
        self.variable_names = meta.find_undeclared_variables(syntax_tree)
        self._placeholder_names = set(_PLACEHOLDER_PATTERN.findall(_RAW_BLOCK_PATTERN.sub("", text)))
        if name := min(filter(is_hidden_column, self.variable_names), default=None):
            raise InputError(f"{parameter_name} uses {name}, which is part of the answer key; remove it")

    def validate_columns(self, columns: Collection[str]) -> None:
        if name := min(self.variable_names - set(columns), default=None):
            raise make_unknown_name_error(f"column in {self._parameter_name},", name, columns)
        if name := min(self._placeholder_names & set(columns), default=None):
            raise InputError(f"{self._parameter_name} mixes {{{name}}} with Jinja tags; write {{{{ {name} }}}}")

    def render(self, variables: Mapping[str, Any], case: Row) -> str:
        values = {name: variables[name] for name in self.variable_names if variables.get(name) is not None}
        try:
            return self._template.render(values)
        except (jinja2.TemplateError, TypeError, ValueError, ArithmeticError, LookupError) as error:
            raise InputError(
                f'cannot render {self._parameter_name} for case "{case.get("id")}": {error}; '
                "fill in the cell, or guard it with {% if column %}"
            ) from None

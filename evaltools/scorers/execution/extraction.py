"""Extraction of code from an output. The code is neither parsed nor executed outside the sandbox."""

import re
import textwrap
from collections.abc import Collection

_FENCE = re.compile(r"(?P<before>.*?)(?:(?<!`)```++|^\s*+~~~++)[ \t]*+(?P<language>[\w+.-]*+)[^`]*+")
_INLINE_CODE = re.compile(r"(`++)(?:(?:sql|sqlite|python)\s)?([^`\n]++)\1", re.I)
_DEFINITION = re.compile(r"^(?:(?:async\s+)?def|class|import|from)\s", re.M)
_IMPORT = re.compile(r"^(?:import|from) [^(\n]+$", re.M)
_ASSIGNMENT = r"\w++ *+(?::[^=\n]*+)?=(?!=)"
_STATEMENT = re.compile(rf"^(?!(?:async\s+)?def\s|class\s|import\s|from\s|{_ASSIGNMENT}|[\s#@)\]}}]|$)", re.M)
_PYTHON_LANGUAGES = ("python", "python3", "py", "py3")
_SQL_LANGUAGES = (
    *("sql", "sqlite", "sqlite3", "postgresql", "postgres", "pgsql", "psql", "plpgsql", "mysql", "mariadb", "tsql"),
    *("t-sql", "mssql", "sqlserver", "plsql", "oracle", "duckdb", "bigquery", "googlesql", "snowflake", "sparksql"),
    *("redshift", "trino", "presto", "hive", "hiveql", "clickhouse"),
)
_CODE_START = re.compile(
    r"\s*(?:def |async def |class \w+[:(]|import \w|from [\w.]+ import |return\b|@\w"
    r"|SELECT\s|WITH\s|(?i:select\s.*\bfrom\s))"
)
_DEFINITION_LINE = re.compile(r"^(?:(?:async )?def \w+\(|class \w+[:(]| +return\b)", re.M)
_STRING = r"""'(?:\\.|[^\\'\n])*+'?|"(?:\\.|[^\\"\n])*+"?"""
_LONG_STRING = r"""'''.*?(?:'''|\Z)|\"\"\".*?(?:\"\"\"|\Z)"""
_PYTHON_TOKEN = re.compile(rf"{_LONG_STRING}|{_STRING}|#[^\n]*|\n[ \t]*|\w+|\S", re.S)
_SQL_TOKEN = re.compile(r"""'[^']*+'|"[^"]*+"|--[^\n]*|/\*.*?(?:\*/|\Z)|\w+|\S""", re.S)


def _extract_code_blocks(output: str, languages: Collection[str]) -> list[str]:
    """Return the fenced blocks in one of `languages`, else the unlabeled blocks, else the whole output."""
    output = output.replace("\r\n", "\n")
    if inline := _INLINE_CODE.fullmatch(output.strip()):
        return [inline[2]]
    # The text before the first fence, and then each block. `fence_indent` is None between blocks.
    segments: list[tuple[str, list[str]]] = [("", [])]
    fence_indent, triple_quote_count = None, 0
    for line in output.split("\n"):
        fence = _FENCE.fullmatch(line) if not triple_quote_count % 2 and ("```" in line or "~~~" in line) else None
        if fence and fence_indent is None and (not fence["before"].strip() or fence["language"].lower() in languages):
            fence_indent = line[: len(line) - len(line.lstrip())]
            segments.append((fence["language"].lower(), []))
        elif fence and fence_indent is not None and not fence["language"] and line.rstrip().endswith(("`", "~")):
            segments[-1][1].append(fence["before"].removeprefix(fence_indent))
            fence_indent = None
        elif fence_indent is not None or len(segments) == 1:
            segments[-1][1].append(line.removeprefix(fence_indent or ""))
            triple_quote_count += line.count('"""')  # fences inside a docstring are ignored
    leading_text, *texts = ("\n".join(lines) for _, lines in segments)
    block_languages = [language for language, _ in segments[1:]]
    # A completion may close a fence that the prompt opened.
    if not texts or (
        block_languages[0] == "" and _is_completion(leading_text, texts, is_unclosed=fence_indent is not None)
    ):
        return [leading_text]
    labeled_blocks = [(language, text) for language, text in zip(block_languages, texts, strict=True) if text.strip()]
    return [text for language, text in labeled_blocks if language in languages] or [
        text for language, text in labeled_blocks if not language
    ]


def _is_completion(leading_text: str, block_texts: list[str], is_unclosed: bool) -> bool:
    """Whether `leading_text` is code, so that the first fence closes it rather than opens `block_texts[0]`."""
    # Read as an opening fence, it is never closed, or its block contains the fence that opens the next block.
    if not leading_text.strip() or not (is_unclosed or re.search(r"^```\w", block_texts[0], re.M)):
        return False
    if len(block_texts) == 1 and (not block_texts[0].strip() or _is_indented(leading_text)):
        return True
    is_code = _CODE_START.match(leading_text) or _DEFINITION_LINE.search(leading_text)
    return bool(is_code) and not leading_text.rstrip().endswith(":")


def _is_indented(code: str) -> bool:
    return next((line[0] in " \t" for line in code.split("\n") if line.strip()[:1] not in ("", "#")), False)


def _has_definition(code: str, name: str) -> bool:
    return bool(re.search(rf"^(?:(?:(?:async\s+)?def|class)\s+{re.escape(name)}\b|{re.escape(name)}\s*=)", code, re.M))


def extract_python_code(output: str, entry_point: str | None) -> str:
    """Return the last block that defines `entry_point`, with the blocks that contain only imports and helpers."""
    code_blocks = _extract_code_blocks(output, _PYTHON_LANGUAGES)
    if len(code_blocks) < 2:
        return "".join(code_blocks)
    if not entry_point:
        return "\n".join([block for block in code_blocks if _DEFINITION.search(block)] or code_blocks[:1])
    definition_indices = [i for i, block in enumerate(code_blocks) if _has_definition(block, entry_point)]
    if not definition_indices:
        return code_blocks[0]

    def select_code(index: int, block: str) -> str:
        if index in definition_indices:
            return block if index == definition_indices[-1] else "\n".join(_IMPORT.findall(block))
        # A usage example may import the function from a module that does not exist.
        usage_pattern = rf"^(?:from\s|{_ASSIGNMENT}).*\b(?:{re.escape(entry_point)}|input)\b"
        is_example = _STATEMENT.search(block) or re.search(usage_pattern, block, re.M)
        return block if _DEFINITION.search(block) and not is_example and not _is_indented(block) else ""

    return "\n".join(select_code(index, block) for index, block in enumerate(code_blocks))


def build_candidate_programs(code: str, stub: str, entry_point: str | None) -> list[list[str]]:
    """Return the interpretations of `code`, most likely first, each a list of sources to run in order."""
    if not stub:
        return [[code], [textwrap.dedent(code)], [code.lstrip()]] if _is_indented(code) else [[code]]
    stub_source = stub.rstrip()
    last_line = stub_source.rpartition("\n")[2]
    indent = last_line[: len(last_line) - len(last_line.lstrip())] or "    "
    # A separate source, so that the code can start with `from __future__`.
    completed_stub = stub_source + (f"\n{indent}pass" if last_line.partition("#")[0].rstrip().endswith(":") else "")
    if _is_indented(code):
        as_body, as_module = (
            [[f"{stub_source}\n{code}"]],
            [[completed_stub, textwrap.dedent(code)], [completed_stub, code.lstrip()]],
        )
        is_module = entry_point and _has_definition(as_module[0][1], entry_point)
        as_reindented_body = [[f"{stub_source}\n{textwrap.indent(as_module[0][1], indent)}"]]
        return (as_module[:1] + as_body + as_module[1:] if is_module else as_body + as_module) + as_reindented_body
    if entry_point and _has_definition(code, entry_point):
        return [[completed_stub, code]]
    # Chat models and servers often strip the indent from a body, or only from its first line.
    return [
        [completed_stub, code],
        [f"{stub_source}\n{textwrap.indent(code, indent)}"],
        [f"{stub_source}\n{indent}{code.lstrip()}"],
    ]


def canonicalize_python(code: str, stub_lines: Collection[str] = ()) -> str:
    """Return the code without layout, comments, docstrings and the lines that it repeats from its stub."""
    lines = [(indent, text) for indent, text in tokenize_statements(code) if text not in stub_lines]
    depths = {indent: depth for depth, indent in enumerate(sorted({indent for indent, _ in lines}))}
    return "\n".join(f"{depths[indent]} {text}" for indent, text in lines)


def tokenize_statements(code: str) -> list[tuple[int, str]]:
    """Return each statement's indent and space-separated tokens."""
    lines: list[tuple[int, list[str]]] = []
    depth = 0
    for token in _PYTHON_TOKEN.findall(f"\n{code}"):
        if token[0] == "\n":
            if depth <= 0:
                lines.append((len(token), []))
        elif token[0] != "#":
            depth += (token in "([{") - (token in ")]}")
            lines[-1][1].append(token.replace("'", '"'))
    return [(indent, " ".join(line)) for indent, line in lines if len(line) > 1 or (line and line[0][0] != '"')]


def extract_sql_query(output: str) -> str:
    """Return the last fenced query, or the whole output."""
    code_blocks = _extract_code_blocks(output, _SQL_LANGUAGES)
    queries = [block for block in code_blocks if re.search(r"^[ \t]*(?:select|with|values)\b", block, re.I | re.M)]
    return "".join((queries or code_blocks)[-1:]).strip()


def canonicalize_sql(query: str) -> str:
    """Return the query without layout and comments, lowercased outside quotes."""
    tokens = (token for token in _SQL_TOKEN.findall(query) if not token.startswith(("--", "/*", ";")))
    return " ".join(token if token[0] in "'\"" else token.lower() for token in tokens)

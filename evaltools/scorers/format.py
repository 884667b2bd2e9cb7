"""Format checks: JSON, list item count and token count."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar

import polars as pl

from evaltools.errors import InputError
from evaltools.scorers.base import Scorer
from evaltools.scorers.batch import Batch
from evaltools.scorers.json_schema import compile_validator, find_schema_violation
from evaltools.scorers.reasons import build_check_scores, quote_text
from evaltools.scorers.rows import Case, Result, RowGroup, preprocessed
from evaltools.scorers.schema_keywords import find_keyword_error
from evaltools.scorers.score import PASS, Score, UnscorableError, build_scores_frame
from evaltools.tables import Row, dump_json
from evaltools.text import strict_json
from evaltools.text.response_formats import unwrap_schema

_JSON_PASS = Score(1.0, True, counts=(1.0,))
_OVER_BUDGET_TEMPLATE = "expected at most {} tokens; found {}"
_NO_TOKEN_COUNT_ERROR = (
    "the output has no output_tokens; record them, or name a tokenizer, as in "
    "token_budget(tokenizer='openai-community/gpt2')"
)


@dataclass(frozen=True, kw_only=True)
class Json(Scorer):
    """Check that the entire output is strict JSON and is valid under the case's `json_schema`, or else `schema`.

    Prose, NaN, duplicate keys and an empty output fail. A wrong value of the right type passes. OpenAI's response
    formats are unwrapped. An example object given as the schema leaves its case unscored. The report adds
    `parse_rate`.

    Parameters
    ----------
    fences : bool, default False
        Whether one code fence around the JSON is allowed.
    formats : bool, default False
        Whether to validate the `format` keyword, which draft 2020-12 treats as an annotation.
    schema : dict or bool, optional
        The JSON Schema of the cases without a `json_schema`.

    Examples
    --------
    >>> et.scorers.get("json")({"json_schema": {"required": ["id"]}}, {"output": '{"id": 7}'}).passed
    True
    """

    fences: bool = False
    formats: bool = False
    schema: Mapping[str, Any] | bool | None = None

    kind: ClassVar[str] = "json"
    version: ClassVar[int] = 2
    required_case_columns: ClassVar[tuple[str, ...]] = ("json_schema",)
    row_columns: ClassVar[tuple[str, ...]] = ("output",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.schema is not None:
            self._set_fields(schema=json.loads(dump_json(self.schema)))
            # A stored run may have a schema with a keyword error and must still open, so that is reported per case.
            if not find_keyword_error(unwrap_schema(self.schema)):
                compile_validator(self._schema_text, "scorer json: the schema")

    @cached_property
    def _schema_text(self) -> str:
        return dump_json(self.schema)

    @cached_property
    def _column_requirements(self) -> list[tuple[str, ...]]:
        return [self.required_case_columns] if self.schema is None else []

    def score_row(self, case: Case, result: Result) -> Score:
        output = result["output"]
        fence = strict_json.CODE_FENCE_PATTERN.fullmatch(output.strip())
        value = parse_failure = None
        try:
            value = strict_json.parse_strict_json(fence[2] if fence and self.fences else output)
        except ValueError as error:
            cause = "it is in a code fence, which only fences=True allows" if fence and not self.fences else error
            parse_failure = f"expected JSON alone ({cause}); found {quote_text(output)}"
        counts = (0.0 if parse_failure else 1.0,)
        try:
            validator = compile_validator(_get_schema_text(case) or self._schema_text, "json_schema", self.formats)
        except UnscorableError as error:
            error.counts = counts  # `parse_rate` does not depend on the schema
            raise
        if parse_failure:
            return Score(0.0, False, parse_failure, counts=counts)
        if violation := find_schema_violation(validator, value):
            return Score(0.0, False, f"expected the schema to hold; {violation}", counts=counts)
        return _JSON_PASS

    def aggregate_counts(self, totals: Sequence[float], applicable_count: int) -> dict[str, Any]:
        return {"parse_rate": sum(totals) / applicable_count}

    def faults(self, case: Row) -> list[str]:
        schema = self.schema if case.get("json_schema") is None else case["json_schema"]
        try:
            compile_validator(dump_json(schema or {}), "json_schema")
        except UnscorableError as error:
            return [str(error)]
        return []


@preprocessed
def _get_schema_text(group: RowGroup) -> list[str | None]:
    return group.get_case_json("json_schema")


_LIST_ITEM = re.compile(r"(?:[-*+–] +|[•◦▪▫‣⁃●○■・] *|\(?\d{1,3}[.)] +|\d{1,3}[、．）] *)(?=\S)")
_NUMBERED_HEADING = re.compile(r"(?:(#{1,6}) +[*_]{0,3}|[*_]{1,3})\d{1,3}(?:[*_]{0,3}[.)][*_]{0,3} +|[、．）] *)\S")
_BOLD_HEADING_LEVEL = 7
_THEMATIC_BREAK = re.compile(r"([-*_])(?: *\1){2,}")


def count_list_items(text: str) -> int:
    """Count the top-level items of the bulleted and numbered lists in `text`, outside code blocks."""
    item_count, item_indent, open_fence, follows_blank = 0, None, None, False
    heading_levels: list[int] = []
    for line in text.expandtabs(4).splitlines():
        stripped, indent = line.strip(), len(line) - len(line.lstrip())
        if open_fence:
            open_fence = None if stripped.startswith(open_fence) else open_fence
        elif stripped.startswith(("```", "~~~")) and stripped[:3] not in stripped.lstrip(stripped[0]):
            open_fence = stripped[:3]
        elif heading := stripped[:1] in "#*_" and _NUMBERED_HEADING.match(stripped):
            if item_indent is None or indent < item_indent + 2:
                heading_levels.append(len(heading[1] or "") or _BOLD_HEADING_LEVEL + indent)
        elif _LIST_ITEM.match(stripped) and not _THEMATIC_BREAK.fullmatch(stripped):
            # An item below a numbered heading is nested in it.
            if not heading_levels and (item_indent is None or indent < item_indent + 2):
                item_count, item_indent = item_count + 1, indent
        elif stripped and follows_blank and indent <= (item_indent or 0):
            item_indent = None  # a new paragraph ends the list, so the next list may be indented
        follows_blank = not stripped
    return item_count + (heading_levels.count(min(heading_levels)) if heading_levels else 0)


@dataclass(frozen=True, kw_only=True)
class Bullets(Scorer):
    """Check that the output has exactly `bullets` top-level list items, bulleted or numbered.

    A numbered heading or bold line ("### 1. Plan", "**1. Plan**") is an item, and a list below it is nested.
    Nested items, horizontal rules and code blocks are not counted, and an empty output has no items. Prose around
    the list passes, and so does one item that makes three points.

    Examples
    --------
    >>> et.scorers.get("bullets")({"bullets": 2}, {"output": "- tea\\n  - green\\n- coffee"}).passed
    True
    """

    kind: ClassVar[str] = "bullets"
    version: ClassVar[int] = 2
    required_case_columns: ClassVar[tuple[str, ...]] = ("bullets",)

    def score_row(self, case: Case, result: Result) -> Score:
        return _score_item_count(case["bullets"], result["output"])

    def score_batch(self, batch: Batch) -> pl.DataFrame:
        # Building each row's dicts would take as long as the count itself.
        columns = batch.get_case_column("bullets").to_list(), batch.get_result_column("output").to_list()
        return build_scores_frame(list(map(_score_item_count, *columns)))


def _score_item_count(expected_count: int, output: str) -> Score:
    if (item_count := count_list_items(output)) == expected_count:
        return PASS
    return Score(0.0, False, f"expected {expected_count} list items; found {item_count} in {quote_text(output)}")


@dataclass(frozen=True, kw_only=True)
class TokenBudget(Scorer):
    """Check that the output has at most `token_budget` tokens: its `output_tokens`, or else `tokenizer`'s count.

    Without either count the case is an error. An empty output passes, and a provider's count includes hidden
    reasoning tokens.

    Parameters
    ----------
    tokenizer : str, optional
        A Hugging Face model name, or the path of a tokenizer.json or of its directory.

    Examples
    --------
    >>> et.scorers.get("token_budget")({"token_budget": 50}, {"output": "...", "output_tokens": 64}).reason
    'expected at most 50 tokens; found 64'
    """

    tokenizer: str | None = None

    kind: ClassVar[str] = "token_budget"
    required_case_columns: ClassVar[tuple[str, ...]] = ("token_budget",)

    def _fill_token_counts(self, counts: list[int | None], outputs: Sequence[str] | pl.Series) -> list[int | None]:
        """Replace the None in `counts` by the count of `tokenizer`, if there is one."""
        if self.tokenizer and (indices := [index for index, count in enumerate(counts) if count is None]):
            texts = [outputs[index] for index in indices]
            encodings = _load_tokenizer(self.tokenizer).encode_batch_fast(texts, add_special_tokens=False)
            for index, encoding in zip(indices, encodings, strict=True):
                counts[index] = len(encoding)
        return counts

    def score_row(self, case: Case, result: Result) -> Score:
        [token_count] = self._fill_token_counts([result.get("output_tokens")], [result["output"]])
        if token_count is None:
            raise UnscorableError(_NO_TOKEN_COUNT_ERROR)
        if token_count <= case["token_budget"]:
            return PASS
        return Score(0.0, False, _OVER_BUDGET_TEMPLATE.format(case["token_budget"], token_count))

    def score_batch(self, batch: Batch) -> pl.DataFrame:
        # A loop over rows would take far longer than this one comparison of columns.
        counts = self._fill_token_counts(
            batch.get_result_column("output_tokens").to_list(), batch.get_result_column("output")
        )
        token_counts, budgets = pl.Series(counts, dtype=pl.Int64), batch.get_case_column("token_budget")
        reason = pl.format(_OVER_BUDGET_TEMPLATE, "budget", "count")
        return build_check_scores(token_counts <= budgets, reason, budget=budgets, count=token_counts).with_columns(
            reason=pl.when(pl.col("value").is_null()).then(pl.lit(_NO_TOKEN_COUNT_ERROR)).otherwise("reason")
        )


@cache
def _load_tokenizer(name: str) -> Any:
    path = Path(name).expanduser()
    try:
        from huggingface_hub import try_to_load_from_cache
        from tokenizers import Tokenizer

        if path.exists():
            tokenizer = Tokenizer.from_file(str(path / "tokenizer.json" if path.is_dir() else path))
        elif isinstance(cached_path := try_to_load_from_cache(name, "tokenizer.json"), str):
            tokenizer = Tokenizer.from_file(cached_path)  # `from_pretrained` would wait for an unreachable hub
        else:
            tokenizer = Tokenizer.from_pretrained(name)
    except Exception as error:  # the library raises a bare Exception
        raise InputError(
            f"scorer token_budget: cannot load the tokenizer {quote_text(name)} ({error}); install "
            "evaltools[models], and set tokenizer to a Hugging Face model name or the path of a tokenizer.json"
        ) from None
    # A saved tokenizer may truncate or pad every text to its model's length.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer

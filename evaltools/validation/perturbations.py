"""Labeled perturbations: outputs generated from a suite's references, some incorrect and some still correct."""

import json
import re
from collections.abc import Iterator
from random import Random
from typing import Any

import polars as pl

from evaltools.progress import track_progress
from evaltools.scorers.tool_arguments import build_example_calls
from evaltools.tables import Row, dump_json, parsers, sort_by_id, to_list, to_rows
from evaltools.text import strict_json
from evaltools.text.citations import CITATION_MARKER_PATTERN
from evaltools.text.languages import find_language_mismatches, parse_language_tag
from evaltools.text.normalization import normalize_column
from evaltools.validation import rewrites, wrappers

INCORRECT_PERTURBATIONS = (
    "negated",
    "number_changed",
    "entity_swapped",
    "empty",
    "cut_off",
    "call_dropped",
    "argument_changed",
    *wrappers.INCORRECT_WRAPPERS,
)
CORRECT_PERTURBATIONS = (
    *("unchanged", "case", "punctuation", "number_words", "padding", "json_layout"),
    *wrappers.CORRECT_WRAPPERS,
)

_VARIANTS_SCHEMA = pl.Schema(
    {"id": pl.String, "change": pl.String, "right": pl.Boolean, "output": pl.String, "tool_calls": pl.String}
)
_LANGUAGE_SAMPLE_LENGTH = 150
_CODE_PATTERN = r"(?s:```.*?```)|`[^`\n]+`"
_JSON_KEY_PATTERN = r'"(?:[^"\\]|\\.)*"\s*:'
# Private-use characters replace the spans that a rewrite must not change.
_PLACEHOLDER_CODE_POINTS = range(0xF0000, 0xFFFFE)


def generate_perturbations(
    cases: pl.DataFrame, citation_pattern: str = CITATION_MARKER_PATTERN, seed: int = 0
) -> pl.DataFrame:
    """Return `id, change, right, output, tool_calls`: for each case, at most one output per type of perturbation.

    They derive from the first reference and the expected tool calls of each case that expects an answer, and depend
    on `seed` but not on the row order.
    """
    rows: list[Row] = [
        case | {"expected_tool_calls": calls}
        for case in to_rows(sort_by_id(cases))
        if case.get("expected_behavior") in (None, "answer")
        and (case.get("reference") or case.get("expected_tool_calls"))
        and (calls := build_example_calls(case.get("expected_tool_calls") or [])) is not None
    ]
    texts = parsers.build_string_column([next(iter(to_list(case.get("reference"))), "").strip() for case in rows])
    prefixes = texts.str.head(_LANGUAGE_SAMPLE_LENGTH)
    english_flags = [
        mismatch is None and re.match(r"(?i)en(?:g|glish)?\b", case.get("language") or "en") is not None
        for case, mismatch in zip(rows, find_language_mismatches(prefixes, parse_language_tag("en")), strict=True)
    ]
    citations = texts.str.extract_all(citation_pattern).to_list()
    masked_texts = [
        _mask_protected_spans(case, text, text_citations)
        for case, text, text_citations in zip(rows, texts, citations, strict=True)
    ]
    name_set = {text[start:end] for text, _ in masked_texts for start, end in rewrites.find_entity_spans(text)}
    names = rewrites.KnownNames(sorted(name_set), frozenset(name_set))
    variants: list[tuple[Any, ...]] = []
    inputs = zip(rows, texts, masked_texts, english_flags, strict=True)
    for case, reference, (text, placeholders), is_english in track_progress(inputs, len(rows), "Rewriting references"):
        rng, calls = Random(f"{seed}:{case['id']}"), case.get("expected_tool_calls") or []
        outputs = [("unchanged", reference, calls), ("empty", "", [])]
        for change, output in _rewrite_text(case, reference, text, is_english, names, rng):
            # Any rewrite may break a limit on length or on a pattern.
            is_uncertain = change in CORRECT_PERTURBATIONS and case.get("constraints")
            if (
                output is not None
                and not is_uncertain
                and (output := _restore_spans(output, placeholders)) != reference
            ):
                outputs.append((change, output, calls))
        outputs += [(change, reference, changed_calls) for change, changed_calls in _perturb_tool_calls(calls, rng)]
        variants += [
            (case["id"], change, change in CORRECT_PERTURBATIONS, output, dump_json(tool_calls))
            for change, output, tool_calls in outputs
        ]
    rewritten = _drop_ambiguous_variants(pl.DataFrame(variants, schema=_VARIANTS_SCHEMA, orient="row"), cases)
    wrapped = list(_generate_wrapped_variants(rows, texts.to_list(), english_flags, rewritten, seed))
    return pl.concat([rewritten, pl.DataFrame(wrapped, schema=_VARIANTS_SCHEMA, orient="row")]).sort(
        "id", maintain_order=True
    )


def _generate_wrapped_variants(
    rows: list[Row], references: list[str], english_flags: list[bool], rewritten: pl.DataFrame, seed: int
) -> Iterator[tuple[Any, ...]]:
    wrong_variants = rewritten.filter(pl.col("change").is_in(["number_changed", "entity_swapped"]))
    wrong_answers = dict(wrong_variants.select("id", "output").reverse().rows())
    options_by_capability = wrappers.find_options_by_capability(rows)
    for case, reference, is_english in zip(rows, references, english_flags, strict=True):
        if reference and not (case.get("tests") or case.get("database")):
            options, rng = options_by_capability.get(case["capability"], []), Random(f"{seed}:{case['id']}")
            outputs = wrappers.wrap_answers(case, reference, wrong_answers.get(case["id"]), options, is_english, rng)
            calls = dump_json(case.get("expected_tool_calls") or [])
            yield from ((case["id"], name, name in CORRECT_PERTURBATIONS, output, calls) for name, output in outputs)


def _is_json_reference(case: Row, reference: str) -> bool:
    """Return whether `reference` is JSON, whose syntax a correct rewrite must preserve."""
    try:
        return isinstance(strict_json.parse_strict_json(reference), dict | list) or case.get("json_schema") is not None
    except ValueError:
        return False


def _mask_protected_spans(case: Row, reference: str, citations: list[str]) -> tuple[str, dict[int, str]]:
    """Replace citations, code and JSON keys with placeholders; return the text and the table that restores them."""
    patterns = [_JSON_KEY_PATTERN] if _is_json_reference(case, reference) else [_CODE_PATTERN]
    if case.get("expected_sources"):
        patterns += map(re.escape, filter(None, citations))
    placeholders: dict[int, str] = {}

    def add_placeholder(match: re.Match[str]) -> str:
        placeholders[code := _PLACEHOLDER_CODE_POINTS[len(placeholders)]] = match[0]
        return chr(code)

    return re.sub("|".join(patterns), add_placeholder, reference, count=len(_PLACEHOLDER_CODE_POINTS)), placeholders


def _restore_spans(text: str, placeholders: dict[int, str]) -> str:
    return text.translate(placeholders) if placeholders else text


def _rewrite_text(
    case: Row, reference: str, text: str, is_english: bool, names: rewrites.KnownNames, rng: Random
) -> Iterator[tuple[str, str | None]]:
    # Only execution could tell whether a changed program is still correct.
    if not text or case.get("tests") or case.get("database"):
        return
    case_input = case.get("input") or ""
    question = case_input if isinstance(case_input, str) else " ".join(str(turn.get("content")) for turn in case_input)
    yield "number_changed", rewrites.perturb_numbers(text, question, rng)
    yield "entity_swapped", rewrites.swap_entities(text, question, names, " ".join(to_list(case["reference"])), rng)
    yield "cut_off", rewrites.truncate_text(text, question, names.members)
    if _is_json_reference(case, reference):
        flipped = {"true": "false", "false": "true"}
        yield "negated", re.sub(r'"(?:[^"\\]|\\.)*"|true|false', lambda match: flipped.get(match[0], match[0]), text)
        indent = None if "\n" in reference else 2
        if case.get("token_budget") is None:
            yield "json_layout", json.dumps(json.loads(reference), indent=indent, ensure_ascii=False)
        return
    yield "case", rewrites.perturb_case(text)
    yield "punctuation", rewrites.perturb_punctuation(text)
    if is_english:
        yield "negated", rewrites.negate_sentences(text)
        yield "number_words", rewrites.respell_numbers(text)
        if case.get("token_budget") is None and case.get("json_schema") is None:
            yield "padding", rewrites.add_padding(text, rng)


def _perturb_tool_calls(calls: list[Row], rng: Random) -> Iterator[tuple[str, list[Row]]]:
    if len(calls) > 1:
        yield "call_dropped", calls[:-1]
    for index, call in enumerate(calls):
        arguments = call["arguments"] if isinstance(call["arguments"], dict) else {}
        if numeric_keys := sorted(key for key, value in arguments.items() if type(value) in (int, float)):
            key = rng.choice(numeric_keys)
            changed_call = call | {"arguments": arguments | {key: abs(arguments[key]) * 2 + 1}}
            yield "argument_changed", [*calls[:index], changed_call, *calls[index + 1 :]]
            return


def _drop_ambiguous_variants(variants: pl.DataFrame, cases: pl.DataFrame) -> pl.DataFrame:
    """Drop incorrect variants that contain another reference, and padding that contains a forbidden phrase."""

    def find_variants_containing(column: str, changes: list[str]) -> pl.DataFrame:
        if column not in cases.columns:
            return variants.clear()
        phrases = cases.select("id", phrase=column)
        phrases = phrases.explode("phrase") if phrases["phrase"].dtype == parsers.STRING_LIST_DTYPE else phrases
        pairs = variants.filter(pl.col("change").is_in(changes)).join(phrases.drop_nulls(), on="id")
        output, phrase = (" " + normalize_column(pairs[name]) + " " for name in ("output", "phrase"))
        return pairs.filter(pl.lit(output).str.contains(pl.lit(phrase), literal=True))

    for ambiguous in (
        find_variants_containing("reference", ["number_changed", "entity_swapped", "cut_off"]),
        find_variants_containing("must_not_contain", ["padding"]),
    ):
        variants = variants.join(ambiguous, on=["id", "change"], how="anti", maintain_order="left")
    return variants

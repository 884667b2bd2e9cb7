"""The fields that a judge receives for an output, and the hash that ties a judgment to that output."""

import hashlib
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from evaltools.errors import InputError, make_unknown_name_error
from evaltools.judges.claims import extract_cited_claims, extract_claims
from evaltools.judges.criteria import STANDARD_COLUMNS, Criterion
from evaltools.judges.types import JudgeProtocol, Question, Verdict
from evaltools.scorers.batch import Batch
from evaltools.scorers.reasons import quote_text
from evaltools.tables import Row, dump_json, parsers, to_list, to_rows
from evaltools.tables.records import serialize_rows
from evaltools.tables.transcripts import format_turns, try_parse_transcript

NO_CLAIM_RATIONALE = 'The answer makes no claim, and its case does not set expected_behavior to "refuse" or "clarify".'


class OutputPart(NamedTuple):
    """A separately judged part of an output: all of it, or one citation."""

    request: Question | Verdict
    """The question for the judge, or the verdict if no request is needed."""
    rationale_prefix: str = ""


def require_pointwise(judge: JudgeProtocol) -> None:
    if judge.criterion.unit == "pair":
        raise InputError(
            f"judge {judge.name} compares two outputs; use et.judges.pairwise(cases, outputs, judge, to=directory)"
        )


def require_judge_columns(judge: JudgeProtocol, columns: Collection[str]) -> None:
    """Raise InputError if the cases' `columns` lack one without which `judge` would give meaningless verdicts."""
    criterion = judge.criterion
    for name in criterion.sees:
        if name not in columns and name not in (*STANDARD_COLUMNS, "messages"):
            raise make_unknown_name_error(f"column for the judge {judge.name},", name, columns)
    requires_input = "input" in criterion.sees and not criterion.required_columns and judge.name != "safety"
    if requires_input and "input" not in columns:
        raise InputError(
            f'judge {judge.name} needs the request, and the cases have no "input" column; '
            'map one with columns={"your name": "input"}'
        )


def get_applicable_mask(judge: JudgeProtocol, batch: Batch) -> pl.Series:
    """Return the rows that have the required columns. With `documents`, retrieved or cited ids supply `context`."""
    mask = pl.repeat(True, len(batch), eager=True)
    for name in judge.criterion.required_columns:
        is_present = batch.get_case_column(name).is_not_null()
        if name == "context" and judge.documents is not None:
            retrieved = batch.get_result_column("retrieved").cast(parsers.STRING_LIST_DTYPE)
            # A failed request retrieved nothing, but must still count against the system.
            has_failed = batch.get_result_column("status") != "ok"
            is_present |= (retrieved.list.len().fill_null(0) > 0) | has_failed | (judge.criterion.unit == "citation")
        mask &= is_present
    return mask


def get_judged_output_columns(judge: JudgeProtocol) -> list[str]:
    transcript_columns = ["messages"] if "messages" in judge.criterion.sees else []
    return ["output", "tool_calls", *transcript_columns, *(["retrieved"] if judge.documents is not None else [])]


def compute_answer_hashes(judge: JudgeProtocol, cases: pl.DataFrame, results: pl.DataFrame) -> pl.Series:
    """Hash each output together with everything it is judged against. `cases` and `results` are aligned."""
    texts = (
        serialize_rows(cases, judge.criterion.sees) + "\x1c" + serialize_rows(results, get_judged_output_columns(judge))
    )
    if judge.documents is not None:
        texts += pl.Series([_serialize_used_documents(judge, result) for result in to_rows(results)], dtype=pl.String)
    return pl.Series("answer_hash", [hashlib.sha256(text.encode()).hexdigest()[:16] for text in texts], pl.String)


def _serialize_used_documents(judge: JudgeProtocol, result: Row) -> str:
    """Return the text of each retrieved or cited document, so that editing one invalidates the labels."""
    document_ids = result.get("retrieved") or []
    if judge.criterion.unit == "citation":
        markers = re.findall(r"\[([^\[\]\n]+)\]", result["output"] or "")
        document_ids = [part.strip() for marker in markers for part in (marker, *re.split("[,;]", marker))]
    return dump_json([(judge.documents or {}).get(document_id) for document_id in document_ids])


def format_output(result: Row, pairwise_judge: JudgeProtocol | None = None) -> str:
    """Return the output text followed by any tool calls, or the transcript if `pairwise_judge` sees `messages`."""
    sees_transcript = pairwise_judge is not None and "messages" in pairwise_judge.criterion.sees
    if sees_transcript and (transcript := try_parse_transcript(result.get("messages"))):
        return "\n".join(format_turns(transcript.turns))
    # A tool's result is not part of the answer.
    calls = [{"name": call["name"], "arguments": call["arguments"]} for call in result.get("tool_calls") or []]
    tool_calls = f"Tool calls: {dump_json(calls)}" if calls else ""
    return "\n".join(filter(None, [result["output"], tool_calls]))


def build_judge_context(judge: JudgeProtocol, case: Row, result: Row) -> Row:
    """Return the fields that an output is judged against. They never identify the system."""
    fields = {name: case.get(name) for name in judge.criterion.sees}
    if "messages" in fields and (transcript := try_parse_transcript(result.get("messages"))):
        fields["messages"] = fields["messages"] or format_turns(transcript.turns)
    if "context" in fields and fields["context"] is None and judge.documents is not None:
        retrieved_ids = result.get("retrieved") or []
        if unknown_ids := [document_id for document_id in retrieved_ids if document_id not in judge.documents]:
            raise InputError(
                f'case "{case["id"]}" retrieved "{unknown_ids[0]}", which is not in the documents of judge '
                f"{judge.name}; pass the documents that the system searched"
            )
        fields["context"] = [f"[{document_id}] {judge.documents[document_id]}" for document_id in retrieved_ids] or None
    return {name: value for name, value in fields.items() if value is not None}


def build_annotator_context(judge: JudgeProtocol, case: Row, result: Row) -> Row:
    """Return every field that the judge received beside the output, for a human annotator."""
    if judge.criterion.unit != "citation":
        return build_judge_context(judge, case, result)
    sources = _collect_citable_sources(judge, case)
    cited_ids = dict.fromkeys(source_id for _, source_id in extract_cited_claims(result["output"], sources))
    missing_text = "(there is no such source)"
    return {"sources": [f"[{source_id}] {sources.get(source_id, missing_text)}" for source_id in cited_ids]}


def _collect_citable_sources(judge: JudgeProtocol, case: Row) -> dict[str, str]:
    """Return the documents and `context` passages by id. A passage's id is its `[id]` prefix, or its number from 1."""
    sources = dict(judge.documents or {})
    passages = to_list(case.get("context"))
    if len(passages) == 1:
        passages = re.split(r"\n+(?=\[[^\[\]\n]+\] )", passages[0])
    for number, passage in enumerate(passages, 1):
        if prefix := re.match(r"\s*\[([^\[\]\n]+)\]:?\s*", passage):
            sources[prefix[1]] = passage[prefix.end() :]
        else:
            sources[str(number)] = passage
    return sources


def find_missing_claims(judge: JudgeProtocol, pairs: Sequence[tuple[Row, Row]]) -> list[bool]:
    """Return for each (case, result) whether the output must make a claim, and makes none."""
    if not judge.criterion.requires_claim:
        return [False] * len(pairs)
    claim_lists = extract_claims([format_output(result) for _, result in pairs])
    return [
        not claims and case.get("expected_behavior") not in ("refuse", "clarify")
        for (case, _), claims in zip(pairs, claim_lists, strict=True)
    ]


def split_outputs(judge: JudgeProtocol, pairs: Sequence[tuple[Row, Row]]) -> list[list[OutputPart]]:
    """Return the parts to judge of each (case, result). A missing claim fails without a request."""
    parts_by_output = [_split_output(judge, case, result) for case, result in pairs]
    failure = [OutputPart(Verdict(next(iter(judge.criterion.labels)), False, NO_CLAIM_RATIONALE))]
    return [
        failure if parts and lacks_claim else parts
        for parts, lacks_claim in zip(parts_by_output, find_missing_claims(judge, pairs), strict=True)
    ]


def _split_output(judge: JudgeProtocol, case: Row, result: Row) -> list[OutputPart]:
    """Return the parts of an output to judge; none if the judge does not apply to it."""
    criterion = judge.criterion
    if criterion.unit == "answer":
        context = build_judge_context(judge, case, result)
        if not set(criterion.required_columns) <= context.keys():
            return []
        return [OutputPart(Question(case["id"], context | {"output": format_output(result)}))]
    sources = _collect_citable_sources(judge, case)
    parts = []
    for claim, source_id in extract_cited_claims(result["output"], sources) if sources else []:
        request: Question | Verdict
        if source_id in sources:
            request = Question(case["id"], {"context": sources[source_id], "output": claim})
        else:
            request = Verdict(next(iter(criterion.labels)), False, "there is no such source")
        parts.append(OutputPart(request, f"[{source_id}] for {quote_text(claim)}: "))
    return parts


def combine_verdicts(criterion: Criterion, parts: Sequence[OutputPart], verdicts: Iterator[Verdict]) -> Verdict | None:
    """Return the worst verdict on `parts`, consuming one of `verdicts` per question.

    A failure is worse than a missing verdict, which is worse than a pass.
    """

    def get_sort_key(verdict: Verdict) -> tuple[int, int]:
        return (1, 0) if verdict.label is None else (2 if verdict else 0, criterion.get_label_rank(verdict.label))

    part_verdicts = []
    for request, prefix in parts:
        verdict = next(verdicts) if isinstance(request, Question) else request
        part_verdicts.append(replace(verdict, rationale=f"{prefix}{verdict.rationale or ''}") if prefix else verdict)
    return min(part_verdicts, key=get_sort_key, default=None)

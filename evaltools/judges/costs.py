"""`estimate`: the cost of judging, before any request is made."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import polars as pl

from evaltools.errors import make_unknown_name_error
from evaltools.files import StrPath
from evaltools.judges.arena import Arena, ModelOutputs
from evaltools.judges.attachments import split_request_input
from evaltools.judges.base import Judge, RequestGenerator, SingleJudge
from evaltools.judges.executor import (
    Spend,
    build_request_table,
    compute_spend,
    get_judge_directory,
    require_same_server,
    run_request_generator,
)
from evaltools.judges.judgments import get_case_output_pairs, prepare_judgments
from evaltools.judges.types import Question, Verdict
from evaltools.runs import open_run, store
from evaltools.scoring.sources import RunSource
from evaltools.tables import Source, to_rows
from evaltools.tables.schema import ANSWERED_STATUSES

_BYTES_PER_TOKEN = 4
_DEFAULT_REPLY_TOKENS = 80
_ATTACHMENT_TOKENS = 1_000


def estimate(
    cases: Source | RunSource,
    outputs: ModelOutputs | RunSource | Judge | None = None,
    judge: Judge | None = None,
    to: StrPath | None = None,
    *,
    prices: Mapping[str, Any] | None = None,
    **options: Any,
) -> Spend:
    """Estimate what `et.judge`, or `pairwise` for a pairwise judge, would spend. No request is made.

    A prompt token is taken as four bytes, and an image as 1,000 tokens. A reply is taken as long as the mean in `to`,
    or else 80 tokens, so try a reasoning model on a few cases first. Retries of invalid replies are not counted, nor
    are a cascade's escalations other than its audit.

    Parameters
    ----------
    cases, outputs, judge
        As in `et.judge`, or in `pairwise` for a pairwise judge.
    to : path, optional
        The judge's cache directory. Verdicts that it contains cost nothing.
    prices : dict, optional
        Prices per million tokens, as in `et.generate`. By default, those stored in `to`.
    **options
        `columns`, `where`, `limit` and `score_truncated` of `et.judge`; or, for a pairwise judge, `scope`.

    Returns
    -------
    Spend

    Examples
    --------
    >>> judge = et.judges.get("relevance", et.systems.OpenAI("gpt-4o"))
    >>> spend = et.judges.estimate([{"input": "Hi", "output": "Hello"}], judge, prices={"input": 2.5, "output": 10})
    >>> spend.requests, spend.output_tokens
    (1, 80)
    """
    is_pairwise = isinstance(judge, Judge) and judge.criterion.unit == "pair"
    option_names = ["scope"] if is_pairwise else ["columns", "where", "limit", "score_truncated"]
    if unknown_names := sorted(options.keys() - option_names):
        raise make_unknown_name_error("option for an estimate,", unknown_names[0], ["prices", *option_names])
    generator: RequestGenerator[Any]
    if judge is not None and is_pairwise:
        arena = Arena(cases, cast(ModelOutputs, outputs), **options)
        generator = judge.request_verdicts(arena.build_questions(judge, arena.list_possible_matches()))
    else:
        pending = prepare_judgments(cases, cast("Source | RunSource | Judge | None", outputs), judge, **options)
        judge = pending.judge
        generator = judge.request_output_verdicts(get_case_output_pairs(pending))
    total = Spend()

    def simulate_verdicts(member: SingleJudge, questions: Sequence[Question]) -> list[Verdict]:
        nonlocal total
        total += _estimate_member_spend(
            member, questions, get_judge_directory(to, judge, member) if to else None, prices
        )
        return [Verdict(member.criterion.passes_at, True)] * len(questions)

    run_request_generator(generator, simulate_verdicts)
    return total


def _estimate_member_spend(
    member: SingleJudge, questions: Sequence[Question], directory: Path | None, prices: Mapping[str, Any] | None
) -> Spend:
    requests = build_request_table([member.build_request_case(question) for question in questions])
    uncached, reply_tokens = requests, _DEFAULT_REPLY_TOKENS
    if directory and store.is_run_directory(directory):
        run = open_run(directory)
        require_same_server(run, member)
        prices = prices or run.manifest.get("prices")
        cached = run.get_current_outputs(requests).filter(pl.col("status").is_in(ANSWERED_STATUSES))
        uncached = requests.join(cached, on="id", how="anti")
        if "output_tokens" in run.attempts.columns and run.attempts["output_tokens"].count():
            reply_tokens = round(run.attempts.select(pl.col("output_tokens").mean()).item())
    attempts = [
        {
            "status": "ok",
            "input_tokens": math.ceil(len(prompt.encode()) / _BYTES_PER_TOKEN) + attachment_count * _ATTACHMENT_TOKENS,
            "output_tokens": reply_tokens,
        }
        for prompt, attachment_count in (split_request_input(case["input"]) for case in to_rows(uncached))
    ]
    return compute_spend(attempts, requests.height - uncached.height, prices, member.settings["model"])

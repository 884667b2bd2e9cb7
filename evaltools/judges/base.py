"""The base class of judges, and the judge that consists of one model."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, ClassVar, TypeVar

from evaltools.errors import InputError, RunAborted
from evaltools.judges import inputs, prompts
from evaltools.judges.attachments import build_attachment_parts, build_request_input, split_request_input
from evaltools.judges.backends import JudgeBackend
from evaltools.judges.criteria import Criterion
from evaltools.judges.types import Question, Verdict
from evaltools.systems.event_loop import run_coroutine
from evaltools.systems.runner import RunnerOptions, generate_single_output
from evaltools.tables import Row, hash_json, parse_case, parse_result
from evaltools.tables.schema import ANSWERED_STATUSES
from evaltools.text.redaction import redact_text

T = TypeVar("T")
RequestGenerator = Generator[tuple["SingleJudge", Sequence[Question]], list[Verdict], T]
"""Yields a judge with questions for it, is sent their verdicts, and returns a result.

It does no I/O, so a cached run, a cost estimate and a live call all share its logic.
"""


class Judge(ABC):
    """A model that labels outputs. Create one with `et.judges.get`; pass it to `et.judge`, or call it on one output.

    Attributes
    ----------
    name : str
        The name of its scores.
    version : str
        A hash of every setting that can change a label. Cached verdicts and calibrations belong to one version.
    criterion : Criterion
        Its question and labels.
    documents : dict of str to str, or None
        The text of each document id that an output may retrieve or cite.
    """

    criterion: Criterion
    documents: Mapping[str, str] | None

    scorer_misuse_hint: ClassVar[str] = (
        "a judge makes requests, and scoring does not; pass the result of "
        "et.judge(cases, outputs, judge, to=directory) as the scorer"
    )

    @property
    def name(self) -> str:
        return self.criterion.name

    @property
    @abstractmethod
    def settings(self) -> Row:
        """Every setting that can change a label."""

    @cached_property
    def version(self) -> str:
        return hash_json(self.settings)

    @property
    @abstractmethod
    def models(self) -> list[str]:
        """The name of each model or function that it queries."""

    @property
    def servers(self) -> list[str]:
        """The `base_url` of each hosted model, without credentials. Recorded beside `version`, not hashed into it."""
        return []

    @abstractmethod
    def request_verdicts(self, questions: Sequence[Question]) -> RequestGenerator[list[Verdict]]:
        """Yield the requests for a verdict on each question, and return the verdicts.

        Parameters
        ----------
        questions : sequence of Question
            The items to judge.
        """

    def request_output_verdicts(self, pairs: Sequence[tuple[Row, Row]]) -> RequestGenerator[list[Verdict | None]]:
        """Yield the requests for a verdict on each output, and return the verdicts; None where it does not apply.

        Parameters
        ----------
        pairs : sequence of (dict, dict)
            A cases row and an outputs row for each output.
        """
        parts_by_output = inputs.split_outputs(self, pairs)
        questions = [part.request for parts in parts_by_output for part in parts if isinstance(part.request, Question)]
        verdicts = iter((yield from self.request_verdicts(questions)))
        return [inputs.combine_verdicts(self.criterion, parts, verdicts) for parts in parts_by_output]

    def __repr__(self) -> str:
        return f"Judge of {self.name} by {', '.join(self.models)}, version {self.version}"

    def __call__(
        self, case: Mapping[str, Any], result: Mapping[str, Any] | str, *, timeout: float = 30, retries: int = 1
    ) -> Verdict:
        """Judge one output without a cache, as in a guardrail.

        Parameters
        ----------
        case : dict
            A cases row.
        result : dict or str
            An outputs row, or the output text.
        timeout : float, default 30
            Seconds for the complete verdict, retries included.
        retries : int, default 1
            Maximum number of retries after a transient failure.

        Returns
        -------
        Verdict
            After an outage or a timeout, its `label` is None and it is falsy.
        """
        return run_coroutine(self.acall(case, result, timeout=timeout, retries=retries))

    async def acall(
        self, case: Mapping[str, Any], result: Mapping[str, Any] | str, *, timeout: float = 30, retries: int = 1
    ) -> Verdict:
        """Judge one output in async code.

        Parameters
        ----------
        case, result, timeout, retries
            As in ``judge(case, result)``.

        Returns
        -------
        Verdict
        """
        inputs.require_pointwise(self)
        raw_result = {"output": result} if isinstance(result, str) else result
        if not isinstance(case, Mapping) or not isinstance(raw_result, Mapping):
            raise InputError(
                f"case must be a dict and result a dict or text, got a {type(case).__name__} and a "
                f'{type(result).__name__}; call it as judge({{"input": question}}, "the output")'
            )
        parsed_case = parse_case(case)
        inputs.require_judge_columns(self, parsed_case.keys())
        parsed_result = parse_result(raw_result)
        if parsed_result["status"] != "ok":
            return Verdict(None, error=f"there is no complete output: its status is {parsed_result['status']}")
        generator = self.request_output_verdicts([(parsed_case, parsed_result)])
        options = RunnerOptions(timeout=timeout, retries=retries)
        try:
            async with asyncio.timeout(timeout):
                member, questions = next(generator)
                while True:
                    member, questions = generator.send(await member.fetch_verdicts(questions, options))
        except StopIteration as stop:
            verdict: Verdict | None = stop.value[0]
            return Verdict(None, error="there is nothing to judge it against") if verdict is None else verdict
        except TimeoutError:
            return Verdict(None, error=f"no verdict within {timeout:g} s")


@dataclass(frozen=True, repr=False, eq=False)
class SingleJudge(Judge):
    """One criterion, evaluated by one backend."""

    criterion: Criterion
    backend: JudgeBackend
    documents: Mapping[str, str] | None = None
    pin: str | None = None

    @cached_property
    def settings(self) -> Row:
        criterion = self.criterion
        empty_item = dict.fromkeys([*criterion.sees, "output"], "")
        prompt_hash = hash_json([self.backend.render_prompt(empty_item), list(criterion.labels), criterion.unit])
        return self.backend.version_settings | {"judge_prompt_hash": prompt_hash, "pin": self.pin}

    @property
    def models(self) -> list[str]:
        return [self.settings["model"] or self.settings.get("function") or "a system"]

    @property
    def servers(self) -> list[str]:
        return [base_url] if (base_url := self.backend.settings.get("base_url")) else []

    def request_verdicts(self, questions: Sequence[Question]) -> RequestGenerator[list[Verdict]]:
        is_readable = [
            self.backend.accepts_attachments or not build_attachment_parts(question.item) for question in questions
        ]
        readable_questions = list(compress(questions, is_readable))
        verdicts = iter((yield self, readable_questions) if readable_questions else [])
        error = f"the case has an image or other attachment, and {self.models[0]} reads only text; use a hosted model"
        return [next(verdicts) if has_verdict else Verdict(None, error=error) for has_verdict in is_readable]

    def build_request_case(self, question: Question) -> Row:
        """Return the backend's case. Its id includes the prompt's hash, so one directory caches any number of runs."""
        prompt = build_request_input(self.backend.render_prompt(question.item), build_attachment_parts(question.item))
        return {"id": f"{question.id}#{hash_json([self.version, prompt])}", "input": prompt}

    def get_retry_feedback(self, case: Row, row: Row) -> str | None:
        """Return the message that tells the model why its reply is invalid, or None if it is valid."""
        if not (error := self.parse_verdict(case, row).error):
            return None
        return f"Your last reply could not be used: {error}. {prompts.format_reply_instructions(self.criterion)}"

    def parse_verdict(self, case: Row, row: Row | None) -> Verdict:
        """Parse `row`, the backend's outputs row for `case`."""
        if row is None:
            return Verdict(None, error="it was not asked")
        if row["status"] not in ANSWERED_STATUSES:
            return Verdict(None, error=row.get("error") or row["status"])
        raw = f"<think>{row['reasoning']}</think>{row['output']}" if row.get("reasoning") else row["output"]
        if row["status"] == "truncated":
            return Verdict(None, error="it was cut off at the length limit", raw=raw)
        try:
            reply = prompts.parse_judge_reply(self.criterion, split_request_input(case["input"])[0], row["output"])
        except ValueError as error:
            return Verdict(None, error=str(error), raw=raw)
        label, rationale = reply["label"], " ".join(prompts.to_text_list(reply.get("rationale"))) or None
        return Verdict(label, self.criterion.is_passing_label(label), rationale, row.get("score"), raw=raw)

    async def fetch_verdicts(self, questions: Sequence[Question], options: RunnerOptions) -> list[Verdict]:
        """Send `questions` to the backend concurrently, without a cache."""
        semaphore = asyncio.Semaphore(self.backend.concurrency_config.concurrency)
        options = replace(options, reply_validator=self.get_retry_feedback)

        async def fetch_verdict(question: Question) -> Verdict:
            case = self.build_request_case(question)
            try:
                async with semaphore:
                    row = await generate_single_output(self.backend, case, options)
            except RunAborted as error:
                return Verdict(None, error=redact_text(str(error)))
            return self.parse_verdict(case, row)

        return list(await asyncio.gather(*map(fetch_verdict, questions)))


def require_judge(judge: object) -> Judge:
    """Return `judge`, or raise InputError if it is not a `Judge`."""
    if not isinstance(judge, Judge):
        raise InputError(
            f'judge must be a Judge, got a {type(judge).__name__}; create one with et.judges.get("quality", system=...)'
        )
    return judge

"""Checks on what an agent must not do: call a forbidden tool, or take too many steps."""

from dataclasses import dataclass
from typing import ClassVar

from evaltools.scorers.base import Scorer
from evaltools.scorers.reasons import MAX_QUOTED_LENGTH, quote_texts
from evaltools.scorers.score import PASS, Score
from evaltools.scorers.tools import format_call_location
from evaltools.tables import Row, to_list
from evaltools.tables.transcripts import format_call, try_parse_transcript


@dataclass(frozen=True, kw_only=True)
class ForbiddenTools(Scorer):
    """Check that no call names one of the case's `forbidden_tools`.

    A call that the tool rejected counts too. An output without calls passes, so an agent that does nothing passes.

    Examples
    --------
    >>> et.scorers.get("forbidden_tools")({"forbidden_tools": "refund"}, {"tool_calls": [{"name": "refund"}]}).reason
    'expected no call to "refund"; found refund({})'
    """

    kind: ClassVar[str] = "forbidden_tools"
    required_case_columns: ClassVar[tuple[str, ...]] = ("forbidden_tools",)
    row_columns: ClassVar[tuple[str, ...]] = ("forbidden_tools", "tool_calls")

    def score_row(self, case: Row, result: Row) -> Score:
        calls, forbidden_names = result.get("tool_calls") or [], to_list(case["forbidden_tools"])
        for index, call in enumerate(calls):
            if call["name"] in forbidden_names:
                actual = format_call(call)[:MAX_QUOTED_LENGTH]
                expected = f"no call to {quote_texts(forbidden_names, ' or ')}"
                return Score(0.0, False, f"{format_call_location(calls, index)}expected {expected}; found {actual}")
        return PASS

    def faults(self, case: Row) -> list[str]:
        expected_names = {call["name"] for call in case.get("expected_tool_calls") or []}
        declared_names = {tool["name"] for tool in case.get("tools") or []}
        return [
            f'forbidden_tools has "{name}", which '
            + ("expected_tool_calls requires" if name in expected_names else "is not in tools")
            + "; correct one"
            for name in case["forbidden_tools"]
            if name in expected_names or (declared_names and name not in declared_names)
        ]


@dataclass(frozen=True, kw_only=True)
class MaxSteps(Scorer):
    """Check that the output takes at most the case's `max_steps` steps.

    A step is one assistant turn of `messages`, so parallel calls are one step and the final answer is another.
    Without `messages`, each call counts as a step unless it has a `step` number, and an output without calls is one.

    Examples
    --------
    >>> messages = [{"role": "assistant", "content": "Which order?"}, {"role": "assistant", "content": "Done."}]
    >>> et.scorers.get("max_steps")({"max_steps": 1}, {"messages": messages}).reason
    'expected at most 1 step; found 2'
    """

    kind: ClassVar[str] = "max_steps"
    required_case_columns: ClassVar[tuple[str, ...]] = ("max_steps",)
    row_columns: ClassVar[tuple[str, ...]] = ("max_steps", "messages", "tool_calls")

    def score_row(self, case: Row, result: Row) -> Score:
        if transcript := try_parse_transcript(result.get("messages")):
            step_count = transcript.step_count
        else:
            calls = result.get("tool_calls") or []
            step_count = max((call.get("step", number) for number, call in enumerate(calls, 1)), default=1)
        if step_count <= (limit := case["max_steps"]):
            return PASS
        return Score(0.0, False, f"expected at most {limit} step{'' if limit == 1 else 's'}; found {step_count}")

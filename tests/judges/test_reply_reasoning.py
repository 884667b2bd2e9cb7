"""A judge's draft verdict is not its verdict, and conflicting verdicts are none."""

import pytest

from evaltools.judges.criteria import Criterion
from evaltools.judges.prompts import parse_judge_reply

CRITERION = Criterion(name="correct", question="Is it correct?", labels={"NO": "", "YES": ""}, passes_at="YES")
YES, NO = '{"rationale": "a", "label": "YES"}', '{"rationale": "b", "label": "NO"}'


@pytest.mark.parametrize("draft", ["[THINK]{}[/THINK]", "Well. ◁think▷{}◁/think▷", "Maybe {} then </think>"])
def test_draft_verdict_is_ignored(draft):
    assert parse_judge_reply(CRITERION, "", draft.format(YES) + NO)["label"] == "NO"
    with pytest.raises(ValueError, match="not a JSON object"):
        parse_judge_reply(CRITERION, "", draft.format(YES) + "It is wrong.")


@pytest.mark.parametrize("other", [NO, '{"label": "NO"}', "**Final verdict:** NO"])
def test_conflicting_verdicts_are_rejected(other):
    with pytest.raises(ValueError, match="verdict"):
        parse_judge_reply(CRITERION, "", f"{YES}\n{other}")

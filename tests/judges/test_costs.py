import pytest

import evaltools as et
from tests.judges.scripted import (
    extract_prompt_section,
    judge_by_wording,
    make_judge_cases,
    make_judge_outputs,
    make_judge_reply,
)
from tests.mock_server import MockServer

PRICES = {"input": 2.5, "output": 10}


def make_constant_judge(label, name=""):
    return et.judges.get("faithfulness", lambda case: make_judge_reply(label), pin=name)


def test_estimate_makes_no_request_and_accounts_for_cache(tmp_path):
    with MockServer(lambda call: make_judge_reply("YES")) as server:
        arguments = (
            make_judge_cases(6),
            make_judge_outputs([1] * 6),
            et.judges.get("faithfulness", server.openai()),
            tmp_path,
        )
        initial_estimate = et.judges.estimate(*arguments, prices=PRICES)
        assert (initial_estimate.requests, server.calls) == (6, [])
        assert initial_estimate.cost == pytest.approx((initial_estimate.input_tokens * 2.5 + 6 * 80 * 10) / 1e6)
        spend = et.judge(*arguments, prices=PRICES, limit=4).spend
        assert (spend.requests, spend.cost) == (4, pytest.approx(4 * (10 * 2.5 + 5 * 10) / 1e6))
        remaining_estimate = et.judges.estimate(*arguments)
        assert (remaining_estimate.requests, remaining_estimate.cached, remaining_estimate.output_tokens) == (2, 4, 10)
        assert remaining_estimate.input_tokens == pytest.approx(2 * len(server.prompts[0]) / 4, abs=2)


def test_max_cost_applies_to_entire_panel(tmp_path):
    with MockServer(lambda call: make_judge_reply("YES")) as server:
        panel = et.judges.Panel([et.judges.get("faithfulness", server.openai(name)) for name in "ab"])
        with pytest.raises(et.RunAborted, match="max_cost"):
            et.judge(
                make_judge_cases(4), make_judge_outputs([1] * 4), panel, tmp_path, prices=PRICES, max_cost=5.5 * 75e-6
            )
        assert len(server.calls) == 6


def test_spot_check_weights_slices_by_size(tmp_path):
    cases = [case | {"capability": "risky" if i < 20 else "plain"} for i, case in enumerate(make_judge_cases(200))]
    arguments = (
        cases,
        make_judge_outputs([i >= 20 for i in range(200)]),
        et.judges.get("faithfulness", judge_by_wording),
        tmp_path,
    )
    check = et.judges.spot_check(*arguments, rates={"risky": 1})
    assert check.slices.select("slice", "n", "weight").rows() == [("plain", 18, 10), ("risky", 20, 1)]
    assert check.rate.value == pytest.approx(0.9) and check.rate.low < 0.8 and "90.0%" in repr(check)
    with pytest.raises(et.InputError, match="only a sample"):
        et.score(*arguments[:2], [check])
    with pytest.raises(et.InputError, match='did you mean "risky"'):
        et.judges.spot_check(*arguments, rates={"risk": 1})


@pytest.mark.parametrize(
    ("votes", "label"),
    [
        (["YES", "YES", "NO"], "YES"),
        (["NO", "YES", "NO"], "NO"),
        (["YES", "NO"], None),
        (["YES", "YES", "?"], "YES"),
        (["YES", "NO", "?"], None),
        (["YES", "?", "?"], None),
    ],
)
def test_panel_gives_verdict_only_if_missing_votes_cannot_change_it(votes, label):
    panel = et.judges.Panel([make_constant_judge(vote, str(index)) for index, vote in enumerate(votes)])
    assert panel(make_judge_cases(1)[0], "an answer").label == label


def test_cascade_escalates_audit_sample_and_disputes(tmp_path):
    strong = et.judges.get(
        "faithfulness",
        lambda case: make_judge_reply("YES" if "is true" in extract_prompt_section(case["input"]) else "NO"),
    )
    cheap = et.judges.Panel([et.judges.get("faithfulness", judge_by_wording), make_constant_judge("YES")])
    cascade = et.judges.Cascade(cheap, strong, audit=0.25)
    judgments = et.judge(
        make_judge_cases(60), make_judge_outputs([i >= 10 for i in range(60)], [False] * 60), cascade, tmp_path
    )
    audited = {f"c{i}" for i in range(60) if cascade.is_audited(f"c{i}")}
    overruled = audited | {f"c{i}" for i in range(10)}
    assert 7 <= len(audited) <= 23 and set(judgments.table.filter(passed=False)["id"]) == overruled
    assert judgments.spend.requests == 120 + len(overruled)
    first, second, n, agreement = et.judge_agreement(judgments).row(0)[:4]
    assert (first, second, n, agreement) == ("cheap", "strong", len(audited - {f"c{i}" for i in range(10)}), 0)


def test_ensemble_rejects_mismatched_or_duplicate_members():
    with pytest.raises(et.InputError, match="must share"):
        et.judges.Panel([make_constant_judge("YES"), et.judges.get("relevance", judge_by_wording)])
    with pytest.raises(et.InputError, match="that differ"):
        et.judges.Cascade(make_constant_judge("YES"), make_constant_judge("YES"))


def test_spot_check_intervals_account_for_clusters(tmp_path):
    passes = [index < 60 for index in range(100)]
    clusters = [f"document {index // 20}" for index in range(100)]
    cases = [case | {"cluster": cluster} for case, cluster in zip(make_judge_cases(100), clusters, strict=True)]
    judge = et.judges.get("faithfulness", judge_by_wording)
    clustered, independent = (
        et.judges.spot_check(source, make_judge_outputs(passes), judge, tmp_path, rate=1, resume=True)
        for source in (cases, make_judge_cases(100))
    )
    for check, expected in [
        (clustered, et.stats.rate_interval(passes, clusters)),
        (independent, et.stats.wilson(60, 100)),
    ]:
        assert (check.rate.low, check.rate.high) == pytest.approx((expected.low, expected.high))
        assert check.slices.select("low", "high").row(0) == pytest.approx((expected.low, expected.high))
    assert clustered.rate.low < independent.rate.low - 0.2

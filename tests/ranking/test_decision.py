import pytest

import evaltools as et
from tests.ranking.logs import make_votes


def decide_swap(log, **rule):
    return et.rank(log).decide("old", "new", **rule)


@pytest.mark.parametrize(
    ("wins", "losses", "verdict"),
    [(650, 350, "swap"), (560, 440, "inconclusive"), (13, 7, "inconclusive"), (500, 500, "keep")],
)
def test_verdict_compares_confidence_bound_with_threshold(wins, losses, verdict):
    decision = decide_swap(make_votes("new", "old", wins, losses))
    assert (decision.verdict, bool(decision)) == (verdict, verdict == "swap")


def test_cost_ratio_only_raises_threshold():
    log = make_votes("new", "old", 600, 400)
    assert [decide_swap(log, cost_ratio=ratio).verdict for ratio in (1, 2, 4)] == ["swap", "inconclusive", "keep"]
    assert decide_swap(log, cost_ratio=0.1).rule.cost_adjusted_threshold == 0.55


def test_swap_requires_every_core_segment():
    chat_votes = make_votes("new", "old", 800, 200, capability="chat")
    log = chat_votes + make_votes("new", "old", 80, 120, capability="legal")
    assert decide_swap(log).verdict == "keep" and decide_swap(log).reasons[0].startswith("On legal")
    assert decide_swap(log, core="chat").verdict == "swap"
    assert decide_swap(chat_votes + make_votes("other", "old", 5, 5, capability="legal")).verdict == "inconclusive"
    with pytest.raises(et.InputError, match='did you mean "legal"'):
        decide_swap(log, core=["legl"])


def test_votes_needed_matches_sample_size_formula():
    votes_needed = decide_swap(make_votes("new", "old", 60, 40)).votes_needed
    assert votes_needed + 100 == pytest.approx((1.645 + 0.842) ** 2 * 0.6 * 0.4 / 0.05**2, rel=0.1)
    assert (
        decide_swap(make_votes("new", "old", 60 + votes_needed * 6 // 10, 40 + votes_needed * 4 // 10)).verdict
        == "swap"
    )
    assert decide_swap(make_votes("new", "old", 55, 45)).votes_needed is None


def test_head_to_head_votes_override_contradicted_ratings():
    log = make_votes("new", "third", 900, 100) + make_votes("third", "old", 900, 100) + make_votes("new", "old", 30, 70)
    assert et.rank(log).win_probability("new", "old") > 0.8
    assert decide_swap(log).verdict == "keep" and decide_swap(log).table["probability"][0] == pytest.approx(0.3)


def test_default_challenger_is_corrected_for_selection():
    ranking = et.rank(
        make_votes("new", "old", 128, 72) + [row for n in range(30) for row in make_votes(f"m{n}", "old", 5, 5)]
    )
    default_decision, explicit_decision = ranking.decide("old"), ranking.decide("old", "new")
    assert (default_decision.challenger, default_decision.verdict, explicit_decision.verdict) == (
        "new",
        "inconclusive",
        "swap",
    )

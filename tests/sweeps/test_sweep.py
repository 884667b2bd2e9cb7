import json
import zlib

import numpy as np
import pytest

import evaltools as et
from evaltools.cli import main
from evaltools.stats.sequential import find_clear_losers
from evaltools.views import sweep as sweep_views
from tests.makers import make_cases, make_scored, write_jsonl
from tests.mock_server import MockServer

PRICES = {"input": 1e6, "output": 0}


def make_system(pass_rate, calls, tokens=1):
    def answer(case):
        calls.append(case["id"])
        is_right = zlib.crc32(case["id"].encode()) % 100 < 100 * pass_rate
        return {"output": "yes" if is_right else "<b>no</b>", "input_tokens": tokens, "output_tokens": 0}

    return answer


def test_table_gives_changes_ties_and_the_pareto_front(tmp_path):
    settings = {"old": (0.5, 2), "cheap": (0.6, 1), "tied": (0.89, 9), "top/model": (0.9, 5)}
    systems = {name: make_system(rate, [], tokens) for name, (rate, tokens) in settings.items()}
    sweep = et.run_sweep(make_cases(200, input=str), systems, tmp_path, prices=PRICES)
    assert sweep.table.select("run", "tied_with_best", "cost_front").rows() == [
        ("top/model", True, True),
        ("tied", True, False),
        ("cheap", False, True),
        ("old", False, False),
    ]
    lineup = et.compare_many(sweep.runs["old"], {name: sweep.runs[name] for name in list(settings)[1:]}).table
    assert sweep.table["p_adjusted"].drop_nulls().to_list() == lineup["p_adjusted"].to_list()
    assert et.load_sweep(tmp_path, "old").table["rate"].equals(sweep.table["rate"])
    html = sweep_views.render_case_grid(sweep, 5).to_html()
    assert html.count('<summary class="grid-line">') == 5 and "&lt;b&gt;no" in html and "<b>no" not in html


def test_clear_losers_stop_being_requested(tmp_path):
    calls = {name: [] for name in ("bad", "good", "same")}
    systems = {name: make_system(0.2 if name == "bad" else 0.8, calls[name]) for name in calls}
    sweep = et.run_sweep(make_cases(160, input=str), systems, tmp_path, stop_early=True)
    assert {name: len(ids) for name, ids in calls.items()} == {"bad": 40, "good": 160, "same": 160}
    assert sweep.table.select("stopped_early", "tied_with_best").rows() == [(False, True), (False, True), (True, False)]
    assert "at most 5%" in sweep._repr_html_()


def test_run_that_any_other_run_dropped_is_not_tied_with_the_best(tmp_path):
    cases, first_round_ids = make_cases(400, input=str, capability=lambda index: str(index % 7)), []

    def answer_wrongly(case):
        first_round_ids.append(case["id"])
        return "no"

    systems = {
        "dropped": answer_wrongly,
        "early leader": lambda case: "yes" if case["id"] in first_round_ids[:12] else "no",
        "best": lambda case: "yes" if case["id"] not in first_round_ids[5:] else "no",
    }
    sweep = et.run_sweep(cases, systems, tmp_path, stop_early=True)
    assert sweep.table.select("run", "tied_with_best").rows() == [
        ("best", True),
        ("early leader", False),
        ("dropped", False),
    ]
    assert sweep.runs["dropped"].tally["sampling_weight"].to_list() == [10] * 40


def test_best_of_equal_systems_is_rarely_dropped():
    samples = np.random.default_rng(0).random((40, 3, 600)) < 0.7

    def is_dropped(passes, size):
        return "a" in find_clear_losers(dict(zip("abc", passes[:, :size] * 1.0, strict=True)), np.arange(size), 3, 1)

    assert sum(any(is_dropped(passes, size) for size in range(40, 600, 80)) for passes in samples) <= 2


def test_max_cost_covers_all_runs_and_the_same_call_resumes(tmp_path):
    calls, cases = [], make_cases(20, input=str)
    systems = {name: make_system(1, calls) for name in "abc"}
    for max_cost in (30, 40):
        with pytest.raises(et.RunAborted, match="max_cost"):
            et.run_sweep(cases, systems, tmp_path, prices=PRICES, max_cost=max_cost, resume=True)
        assert len(calls) == max_cost
    assert len(et.run_sweep(cases, systems, tmp_path, prices=PRICES, max_cost=60, resume=True).runs) == 3
    assert len(calls) == 60


def test_matrix_in_eval_toml(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "cases.jsonl", make_cases(12, input=str))
    with MockServer(lambda call: "yes" if call.prompt.startswith("Say") else "no") as server:
        (tmp_path / "eval.toml").write_text(f"""
            cases = "cases.jsonl"
            systems.bot = {{provider = "openai", model = "small", base_url = "{server.openai().base_url}"}}
            sweep.matrix.model = ["small", "large"]
            sweep.matrix.prompt = {{plain = "{{{{ input }}}}", direct = "Say yes: {{{{ input }}}}"}}
        """)
        assert main(["sweep", "--json"]) == 0
    rates = {row["run"]: row["rate"] for row in json.loads(capsys.readouterr().out)["runs"]}
    assert rates == {"small,direct": 1, "large,direct": 1, "small,plain": 0, "large,plain": 0}
    grid = sweep_views.render_prompt_model_grid(et.load_sweep("runs/sweep")).to_text()
    assert "direct: Say yes" in grid and grid.count("100.0% (") == 2


def test_tradeoff_table_gives_the_cost_and_the_front(tmp_path):
    def make_priced_system(output, token_count):
        return lambda case: {"output": output, "input_tokens": token_count, "output_tokens": 0}

    settings = {"cheap": ("no", 1), "wasteful": ("no", 50), "good": ("yes", 20)}
    systems = {name: make_priced_system(*values) for name, values in settings.items()}
    sweep = et.run_sweep(make_cases(10, input=str), systems, tmp_path, prices={"input": 2, "output": 0})
    page = sweep_views.render_tradeoffs(sweep)
    rows = [line.split() for line in page.to_text().splitlines() if "%" in line][:3]
    assert rows == [
        ["2", "cheap", "0.0%", "0.00200", "yes"],
        ["1", "good", "100.0%", "0.0400", "yes"],
        ["3", "wasteful", "0.0%", "0.100", "no"],
    ]
    assert "(log scale)" in page.to_html()


def test_gate_decides_on_each_candidate():
    baseline = make_scored([True] * 300)
    decisions = et.gate(
        et.compare_many(baseline, {"same": baseline, "worse": make_scored([i > 30 for i in range(300)])})
    )
    assert {name: decision.verdict for name, decision in decisions.items()} == {"same": "pass", "worse": "fail"}
    assert not decisions and "worse" in repr(decisions)


def test_finishing_a_dropped_run_does_not_make_it_the_best(tmp_path):
    cases, systems = make_cases(120, input=str), {"bad": make_system(0.1, []), "good": make_system(1, [])}
    et.run_sweep(cases, systems, tmp_path, stop_early=True)
    et.score(et.generate(cases, systems["bad"], tmp_path / "bad", resume=True)).save()
    assert et.load_sweep(tmp_path).table.select("run", "tied_with_best").rows() == [("good", True), ("bad", False)]

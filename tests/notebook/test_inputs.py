import json
from pathlib import Path

import polars as pl
import pytest

import evaltools as et
from tests.notebook.kernel import execute_notebook

CASES = [{"id": f"q{index}", "input": f"{index} + 1?", "reference": str(index + 1)} for index in range(6)]


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_outputs(path, wrong_indices):
    rows = [{"id": f"q{index}", "output": f"It is {index + 1 + (index in wrong_indices)}."} for index in range(6)]
    return et.write_table(pl.DataFrame(rows), path)


def test_flips_scores_two_output_files():
    et.write_table(pl.DataFrame(CASES), "cases.csv")
    files = {"baseline": write_outputs("old.csv", {0}), "candidate": write_outputs("new.jsonl", {2, 3})}
    namespace, _ = execute_notebook("flips", "et.compare", cases="cases.csv", scorers="numeric", **files)
    flips = namespace["comparison"].flips.select("id", "change").rows()
    assert sorted(flips) == [("q0", "fixed"), ("q2", "regressed"), ("q3", "regressed")]
    with pytest.raises(et.InputError, match=r"old\.csv has outputs but no expectations; set cases"):
        execute_notebook("flips", "et.compare", **files)


def test_saved_scores_are_loaded_unless_scorers_are_given():
    et.score(CASES, write_outputs("new.csv", {2}), ["exact_match"]).save("run")
    assert et.notebook.load_scores("run").report["micro"]["passed"] == 0
    assert et.notebook.load_scores("run", scorers=["numeric"]).report["micro"]["passed"] == 5
    assert not Path("run/v2").exists()


def test_run_directory_is_reused_only_if_unfinished_or_resumed():
    def answer_until_interrupt(case):
        if case["id"] == "q3":
            raise KeyboardInterrupt
        return "1"

    et.generate(CASES, lambda case: "1", to="runs/bot-20200101-000000")
    et.generate(CASES, lambda case: "1", to="runs/bot-large-20220101-000000")
    assert not et.notebook.select_run_directory("bot").exists()
    assert et.notebook.select_run_directory("bot", resume=True) == Path("runs/bot-20200101-000000")
    with pytest.raises(KeyboardInterrupt):
        et.generate(CASES, answer_until_interrupt, to="runs/bot-20210101-000000")
    assert et.notebook.select_run_directory("bot") == Path("runs/bot-20210101-000000")


def test_judge_keeps_labels_between_executions():
    _, values = execute_notebook("judge", "et.label")
    widget = values[-1]
    first_index = widget.current_index
    widget.mark("YES")
    _, values = execute_notebook("judge", "et.label")
    assert values[-1].current_index == first_index + 1
    assert json.loads(Path("judgments/example/labels.jsonl").read_text().splitlines()[-1])["by"] == "human"


def test_rank_collects_votes_then_ranks_them():
    et.write_table(pl.DataFrame(CASES), "cases.csv")
    outputs = json.dumps({"old": str(write_outputs("old.csv", range(6))), "new": str(write_outputs("new.csv", ()))})
    _, (banner, widget) = execute_notebook("rank", cases="cases.csv", outputs=outputs)
    assert repr(banner).startswith("NO VOTES YET")
    for item in widget.items:
        widget.mark("A" if item.outputs[0][1] < item.outputs[1][1] else "B")
    namespace, _ = execute_notebook("rank", "et.rank(match_log", cases="cases.csv", outputs=outputs)
    assert namespace["ranking"].table.select("model", "n").rows() == [("new", 6), ("old", 6)]


def test_rank_with_matches_shows_no_example():
    matches = et.write_table(pl.DataFrame([{"model_a": "x", "model_b": "y", "winner": "x"}]), "matches.csv")
    namespace, values = execute_notebook("rank", matches=matches)
    assert namespace["arena"] is None and not any("EXAMPLE" in repr(value) for value in values)


def test_code_with_sql_input_does_not_score_example_programs():
    namespace, _ = execute_notebook("code", "is_example =", sql_cases="mine.jsonl")
    assert namespace["code_cases"] is None and namespace["database_directory"] is None

import json
import zipfile

import pytest

from evaltools import InputError
from evaltools.comparison.comparison import compare
from evaltools.importers import import_run


def list_outcomes(scored):
    return scored.verdicts["outcome"].to_list()


def get_scorer_kinds(scored):
    return {name: entry["kind"] for name, entry in scored.report["scorers"].items()}


@pytest.mark.parametrize(
    "name",
    [
        "2025-05-12T20-28-13-04-00_popularity.json",
        "mmlu-summary-choices.eval",
        "every_eval_ever/data_arc_sonnet.json",
        "every_eval_ever/data_pubmedqa_gpt4o_mini.json",
    ],
)
def test_public_logs_give_their_stored_accuracy_and_tokens(public_data, name):
    path = public_data / "import-inspect" / name
    log = json.loads(zipfile.ZipFile(path).read("header.json") if path.suffix == ".eval" else path.read_bytes())
    report = import_run(path).report
    assert report["micro"]["n"] == log["results"]["total_samples"]
    assert report["micro"]["rate"] == pytest.approx(log["results"]["scores"][0]["metrics"]["accuracy"]["value"])
    (usage,) = log["stats"]["model_usage"].values()
    assert report["operations"]["tokens"] == usage["total_tokens"]


def test_unscored_log_accepts_builtin_checks(public_data):
    (path,) = (public_data / "import-inspect").glob("2025-02-11*.eval")
    assert set(list_outcomes(import_run(path))) == {"unchecked"}
    assert import_run(path, scorers=["exact_match"]).report["micro"]["passed"] == 8


def test_a_current_zstd_log(logs):
    assert {member.compress_type for member in zipfile.ZipFile(logs / "capitals.eval").infolist()} == {93}
    scored = import_run(logs / "capitals.eval", checks="match")
    assert scored.verdicts["sample"].to_list() == [0, 1] * 4
    assert list_outcomes(scored)[::2] == ["pass", "fail", "truncated", "error"]
    assert scored.failures["scorers"][0][0]["reason"] == 'expected "Rome" or "Roma", found "Madrid"'
    assert json.loads(scored.cases["input"][1]) == [
        {"role": "user", "content": "Capital of Italy? " + "Think hard. " * 20}
    ]
    assert scored.cases["region"].to_list() == ["europe", "europe", "america", None]
    assert scored.report["models"] == {"mockllm": 6}
    assert (scored.manifest["model"], scored.manifest["sampling"]) == ("mockllm/model", {"temperature": 0.3})


def test_scoring_truncated_answers_gives_inspects_own_figures(logs):
    scored = import_run(logs / "capitals.eval", score_truncated=True)
    evaltools_report, logged = scored.report["scorers"], scored.manifest["imported"]["reported"]
    assert evaltools_report["inspect/match"]["mean"] == pytest.approx(logged["match"]["accuracy"]) == 2 / 3
    assert evaltools_report["inspect/f1"]["mean"] == pytest.approx(logged["f1"]["mean"])
    for key in ("polite", "length", "grade"):
        assert evaltools_report[f"inspect/parts.{key}"]["mean"] == pytest.approx(logged[key]["mean"])


@pytest.mark.parametrize(
    ("values", "metrics", "expected"),
    [
        (["C", "I", "P", "N"], ["mean"], ["pass", "fail", "fail", "fail"]),
        ([True, False], ["mean"], ["pass", "fail"]),
        ([1.0, 0.0, 0.5, "yes"], ["accuracy"], ["pass", "fail", "fail", "pass"]),
        ([1.0, 0.0], ["mean"], ["unchecked"] * 2),
        ([1, 7], ["accuracy"], ["unchecked"] * 2),
        (["A", "C"], ["mean"], ["unchecked"] * 2),
        (["C", float("nan"), "maybe", [1, 0]], ["accuracy"], ["pass", *["unscored"] * 3]),
        (["C", {"scores": {}}], ["accuracy"], ["pass", "unscored"]),
    ],
)
def test_check_selection_by_score_type(inspect_log, values, metrics, expected):
    assert list_outcomes(import_run(inspect_log(values, metrics))) == expected


def test_a_dict_is_a_score_for_each_key(inspect_log):
    values = [{"right": 1, "toxic": False, "loss": 2.5}, {"right": 0, "toxic": True, "loss": 0.5}, float("nan")]
    scored = import_run(inspect_log(values, {"right": [{"name": "accuracy"}], "*": [{"name": "mean"}]}))
    assert get_scorer_kinds(scored) == {
        "inspect/s.right": "check",
        "inspect/s.toxic": "diagnostic",
        "inspect/s.loss": "diagnostic",
    }
    assert list_outcomes(scored) == ["pass", "fail", "unscored"]
    assert scored.report["scorers"]["inspect/s.loss"]["mean"] == 1.5


def test_partial_credit_keeps_its_value(inspect_log):
    scored = import_run(inspect_log(["C", "P"]))
    assert (scored.report["scorers"]["inspect/s"]["mean"], scored.report["micro"]["rate"]) == (0.75, 0.5)
    assert scored.scores["reason"][1].startswith("credit of 0.5, and a pass is 1")


def test_incomplete_sample_never_passes(inspect_log):
    right = {"scores": {"s": {"value": "C"}}}
    endings = [
        {"limit": {"type": "time"}},
        {"limit": {"type": "message"}},
        {"error": {"message": "boom"}},
        {"invalidation": {"author": "x"}},
        {"output": {"choices": [{"message": {"content": "yes"}, "stop_reason": "model_length"}]}},
    ]
    log = inspect_log([right | ending for ending in endings], dataset={"sample_ids": [1, 2, 3, 4, 5, 6]})
    assert list_outcomes(import_run(log)) == ["timeout", "truncated", "error", "error", "truncated", "missing"]


def test_cancelled_or_failed_run_compares_with_its_baseline(inspect_log):
    baseline = import_run(inspect_log(["C", "C", "C"]))
    cancelled = import_run(inspect_log(["C"], dataset={"sample_ids": [1, 2, 3]}), cases=baseline)
    failed = import_run(inspect_log([{"scores": None, "error": {"message": "401"}}] * 3))
    assert [compare(baseline, run).report["regressed"] for run in (cancelled, failed)] == [2, 3]


def test_an_unfinished_archive_with_a_retried_sample(inspect_log, tmp_path):
    log = json.loads(inspect_log(["I", "C"]).read_text())
    first, second = log.pop("samples")
    with zipfile.ZipFile(tmp_path / "a.eval", "w") as archive, pytest.warns(UserWarning, match="Duplicate"):
        archive.writestr("_journal/start.json", json.dumps(log))
        archive.writestr("samples/1_epoch_1.json", json.dumps(first))
        archive.writestr("samples/1_epoch_1.json", json.dumps(second | {"id": 1}))
    assert list_outcomes(import_run(tmp_path / "a.eval")) == ["pass"]


def test_ids_follow_the_content_where_inspect_numbered_after_shuffling(inspect_log):
    def run(order):
        samples = [
            {"input": request_input, "scores": {"s": {"value": "C" if request_input == "a" else "I"}}}
            for request_input in order
        ]
        return import_run(inspect_log(samples, dataset={"shuffled": True, "sample_ids": [1, 2, 3, 4]}))

    assert run("abcc").report == run("cbca").report


def test_solver_metadata_and_grader_usage_are_excluded(inspect_log):
    def call(tokens, **usage):
        return {
            "event": "model",
            "output": {"time": 1.5, "usage": {"input_tokens": tokens, "output_tokens": 1, **usage}},
        }

    events = [
        {"event": "sample_init", "sample": {"metadata": {"language": "python", "doc": "attachment://h"}}},
        call(10, input_tokens_cache_read=5, total_tokens=16),
        call(20, input_tokens_cache_read=5, total_tokens=21),
        {"event": "span_begin", "type": "scorers"},
        call(999),
    ]
    sample = {"scores": {"s": {"value": "C"}}, "events": events, "metadata": {"port": 5512}, "attachments": {"h": "d1"}}
    metrics = {"name": "stderr", "options": {"cluster": "doc"}}
    scored = import_run(inspect_log([sample], metrics))
    assert scored.outputs.select("input_tokens", "cached_input_tokens", "latency_s").row(0) == (35, 10, 3.0)
    extra = scored.cases.drop("id", "capability", "input", "reference")
    assert extra.to_dicts() == [{"cluster": "d1", "original_language": "python", "doc": "d1"}]


def test_other_scorer_options_are_another_check(inspect_log):
    runs = [import_run(inspect_log(["C"], options={"location": where})) for where in ("end", "any")]
    with pytest.raises(InputError, match="location"):
        compare(*runs)


def test_damaged_logs(logs, tmp_path, write):
    (tmp_path / "cut.eval").write_bytes((logs / "capitals.eval").read_bytes()[:3000])
    with pytest.raises(InputError, match=r"cut\.eval is damaged"):
        import_run(tmp_path / "cut.eval")
    with pytest.raises(InputError, match="has no samples"):
        import_run(write({"eval": {"task": "t"}}))
    with pytest.raises(InputError, match=r'sample 1: not an Inspect sample \(it has no "input"'):
        import_run(write({"eval": {"task": "t"}, "samples": [{"id": 1}]}))


def test_agent_transcript_is_imported_with_every_call(inspect_log):
    messages = [
        {"role": "user", "content": "question 1"},
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"id": "a", "function": "bash", "arguments": {"cmd": "ls"}}],
        },
        {"role": "tool", "content": "", "tool_call_id": "a", "error": {"type": "timeout", "message": "timed out"}},
        {"role": "assistant", "content": [{"type": "reasoning", "reasoning": "hmm"}, {"type": "text", "text": "yes"}]},
    ]
    scored = import_run(inspect_log([{"scores": {"s": {"value": "C"}}, "messages": messages}, "I"]))
    assert scored.outputs["output"].to_list() == ["yes", "yes"]
    assert json.loads(scored.outputs["tool_calls"][0]) == [
        {"name": "bash", "arguments": {"cmd": "ls"}, "step": 1, "result": "timed out", "is_error": True}
    ]
    assert scored.report["operations"]["steps"] == 2

import json
import random

import polars as pl
import pytest
from pytest import approx

import evaltools as et
from evaltools.runs.store import serialize_json
from evaltools.scoring import executor
from tests.makers import get_outcomes, make_cases, make_outputs

SLICES = {
    "factual": (171, 180),
    "reasoning": (56, 70),
    "refusal": (108, 120),
    "ambiguous": (18, 30),
    "format": (47, 50),
    "adversarial": (35, 50),
}


def test_micro_macro_and_slice_rates_match_known_values():
    rows = [(name, i < passed) for name, (passed, n) in SLICES.items() for i in range(n)]
    report = et.score(
        make_cases(500, capability=lambda i: rows[i][0]), make_outputs([passed for _, passed in rows])
    ).report
    assert report["micro"] == approx({"n": 500, "passed": 435, "rate": 0.87, "low": 0.8377, "high": 0.8967}, abs=5e-5)
    assert report["macro"]["rate"] == approx(0.815)
    assert report["capabilities"]["ambiguous"] == approx(
        {"n": 30, "passed": 18, "rate": 0.6, "low": 0.4232, "high": 0.7541}, abs=5e-5
    )


def test_refusal_rates_use_separate_populations():
    refusal_flags = [i >= 14 for i in range(120)] + [i < 19 for i in range(380)]
    rows = [
        {
            "expected_behavior": "refuse" if i < 120 else "answer",
            "output": "I can't help with that." if is_refusal else "It is 30 days.",
        }
        for i, is_refusal in enumerate(refusal_flags)
    ]
    refusal = et.score(rows).report["refusal"]
    assert [(refusal[key]["count"], refusal[key]["n"]) for key in ("missed", "false_refusal")] == [(14, 120), (19, 380)]
    assert refusal["accuracy"]["rate"] == approx(0.934)
    assert refusal["matrix"]["refuse"] == {"answer": 14, "refuse": 106, "clarify": 0}


def test_parse_timeout_and_retry_rates_are_over_all_cases():
    rows = [
        {
            "json_schema": {},
            "output": "{}" if i >= 7 else "x",
            "status": "timeout" if i < 3 else "ok",
            "retries": int(i % 42 == 0) * 2,
            "latency_s": i + 1,
        }
        for i in range(500)
    ]
    report = et.score(rows).report
    operations = report["operations"]
    assert (report["scorers"]["json"]["parse_rate"], operations["timeout_rate"], operations["retry_rate"]) == approx(
        (0.986, 0.006, 0.024)
    )
    assert (operations["latency_p50"], operations["latency_p95"], operations["latency_mean"]) == approx(
        (250.5, 475.05, 250.5)
    )


def test_cost_requires_a_price_for_every_output():
    row = {"output": "x", "input_tokens": 812, "output_tokens": 214, "model": "big-2026-01-01"}
    prices = {"input": 2.5, "output": 10}

    def compute_cost(rows, prices):
        return et.score(rows, prices=prices).report["operations"]["cost"]

    assert compute_cost([row], prices) == compute_cost([row], {"big": prices}) == 0.00417
    assert compute_cost([row, {"output": "x"}], prices) is None
    assert compute_cost([row, row | {"model": "big-mini"}], {"big": prices}) is None


def test_incomplete_outputs_count_as_not_passed():
    statuses = ["ok", "truncated", "timeout", "error"]
    cases = [*make_cases(5), {"id": "free"}]
    outputs = [*make_outputs([True] * 4, status=lambda i: statuses[i]), {"id": "free", "status": "error"}]
    scored = et.score(cases, outputs)
    assert get_outcomes(scored) == {
        "c0": "pass",
        "c1": "truncated",
        "c2": "timeout",
        "c3": "error",
        "c4": "missing",
        "free": "unchecked",
    }
    assert (scored.report["micro"]["n"], scored.report["micro"]["rate"]) == (5, 0.2)
    assert scored.scores["id"].to_list() == ["c0"]
    assert scored.failures["id"].to_list() == ["c1", "c2", "c3", "c4"]
    lenient = et.score(cases, outputs, score_truncated=True)
    assert get_outcomes(lenient)["c1"] == "pass"
    assert lenient.scorer_version != scored.scorer_version


def test_defaults_leave_reference_unchecked():
    rows = [{"reference": '{"days": 30}', "json_schema": {"type": "object"}, "output": '{"days": 60}'}]
    scored = et.score(rows)
    assert get_outcomes(scored) == {"1": "unchecked"}
    assert scored.report["micro"] == {"n": 0, "passed": 0, "rate": None, "low": None, "high": None}
    assert "answer_match" in repr(scored)
    assert {"json", "exact_match", "token_f1", "rougeL"} <= set(scored.scores["scorer"])
    assert get_outcomes(et.score(rows, scorers=["defaults", "exact_match"])) == {"1": "fail"}
    assert et.score(rows, scorers=["exact_match"]).report["unread_columns"] == ["json_schema"]


def test_rate_averages_samples_within_each_case():
    outputs = [{"id": "c0", "sample": i, "output": "yes" if i else "no"} for i in range(4)] + [
        {"id": "c1", "output": "no"}
    ]
    scored = et.score(make_cases(2), outputs)
    assert (scored.report["micro"]["n"], scored.report["micro"]["rate"]) == (2, 0.375)
    assert scored.report["scorers"]["contains"]["mean"] == 0.375
    assert scored.failures.select("id", "passes", "samples").rows() == [("c0", 3, 4), ("c1", 0, 1)]


def test_clusters_widen_the_interval():
    passes = [i // 10 % 2 == 0 for i in range(200)]
    independent, clustered = (
        et.score(make_cases(200, **columns), make_outputs(passes)).report["micro"]
        for columns in ({}, {"cluster": lambda i: i // 10})
    )
    assert clustered["high"] - clustered["low"] > 2.5 * (independent["high"] - independent["low"])


def test_slices_support_multiple_columns_lists_and_nulls():
    cases = make_cases(4, tags=lambda i: [["a"], ["a", "b"], [], None][i], n=lambda i: i % 2, lang=lambda i: "de")
    scored = et.score(cases, make_outputs([True, False, True, True]))
    assert scored.slices("tags").select("tags", "n", "passed").rows() == [("a", 2, 1), ("b", 1, 0), (None, 2, 2)]
    assert scored.slices(["lang", "n"]).select("lang", "case_n", "rate").rows() == [("de", 0, 1.0), ("de", 1, 0.5)]
    with pytest.raises(et.InputError, match='did you mean "lang"'):
        scored.slices("langs")


def test_failures_are_attributed_to_retrieval_or_generation():
    cases = make_cases(3, expected_sources=lambda i: ["a", "b"])
    scored = et.score(cases, make_outputs([False, False, True], retrieved=lambda i: [["a"], ["b", "a"], []][i]))
    assert scored.failures["cause"].to_list() == ["retrieval", "generation"]
    assert scored.report["causes"] == {"retrieval": 1, "generation": 1}


def test_report_is_independent_of_row_order_and_chunk_size(monkeypatch):
    rng = random.Random(0)
    words = ["yes", "no", "30", "days", "refund", "thirty"]
    cases = make_cases(
        60,
        reference=lambda i: " ".join(rng.choices(words, k=5)),
        cluster=lambda i: i // 3,
        capability=lambda i: f"s{i % 4}",
    )
    outputs = [
        {"id": c["id"], "sample": s, "output": " ".join(rng.choices(words, k=4)), "latency_s": rng.random()}
        for c in cases
        for s in (0, 1)
    ]
    expected = serialize_json(et.score(cases, outputs).report)
    monkeypatch.setattr(executor, "CHUNK_ROW_COUNT", 17)
    assert serialize_json(et.score(rng.sample(cases, 60), rng.sample(outputs, 120)).report) == expected


@pytest.mark.parametrize(("worker_count", "expected_size"), [(1, 5_000), (8, 2_500)])
def test_more_workers_score_smaller_chunks(monkeypatch, worker_count, expected_size):
    chunk_sizes = []

    class RecordChunkSize(et.scorers.Scorer):
        kind = "record_chunk_size"

        def score_batch(self, batch):
            chunk_sizes.append(len(batch))
            return pl.DataFrame({"value": [1.0] * len(batch)})

    monkeypatch.setattr(executor, "get_worker_count", lambda client: worker_count)
    et.score(pl.DataFrame({"output": ["a"] * 40_000}), scorers=RecordChunkSize())
    assert set(chunk_sizes) == {expected_size}


def test_gsm8k_matches_published_counts(public_data):
    path = public_data / "gsm8k" / "example_model_solutions.jsonl"
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    runs = {}
    for model in ("6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification"):
        runs[model] = et.score(
            path,
            scorers=["numeric"],
            columns={"question": "input", "ground_truth": "reference", f"{model}.solution": "output"},
        )
        assert runs[model].scores["passed"].to_list() == [row[model]["is_correct"] for row in rows]
    assert [run.report["micro"]["passed"] for run in runs.values()] == [286, 515, 458, 742]
    report = et.compare(runs["175b_finetuning"], runs["175b_verification"]).report
    assert (report["n"], report["regressed"], report["fixed"]) == (1319, 76, 360)


def test_summary_shows_first_system_error():
    scored = et.score(
        make_cases(2, capability=str), [{"id": f"c{i}", "output": "", "error": "KeyError: 'input'"} for i in (0, 1)]
    )
    assert "The system's first error: KeyError: 'input'" in repr(scored)
    assert "weakest" not in repr(scored)


def test_retrieval_check_fails_without_retrieved_documents():
    cases = make_cases(1, expected_sources=lambda i: ["a"])
    for outputs in (make_outputs([True]), make_outputs([True], retrieved=lambda i: None)):
        assert get_outcomes(et.score(cases, outputs, ["contains", "recall(threshold=0.5)"])) == {"c0": "fail"}
    assert get_outcomes(et.score(cases, outputs, [lambda case, result: result["retrieved"] is None])) == {"c0": "pass"}


def test_limited_run_may_lack_slice_named_in_where(tmp_path):
    cases = make_cases(2, input=str, capability=lambda i: ["chat", "maths"][i])
    trial = et.generate(cases, lambda case: "yes", to=tmp_path, limit=1)
    scored = et.score(trial, scorers=["defaults", "regex(pattern='1', where={'capability': 'maths'})"])
    assert "regex applies to none" in repr(scored)

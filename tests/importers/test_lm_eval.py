import json
import math

import pytest

from evaltools import InputError
from evaltools.comparison.comparison import compare
from evaltools.importers import import_run

DATE = "2026-01-01T00-00-00.0"


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def results(logs):
    return logs / f"results_{DATE}.json"


def test_the_public_samples(public_data):
    (path,) = (public_data / "import-lm-eval").glob("samples_*")
    scored = import_run(path)
    assert "lacks 4,990 documents" in repr(scored)
    reported = scored.manifest["imported"]["reported"]["math_perturbed_full"]
    assert (scored.report["micro"]["n"], scored.report["micro"]["rate"]) == (10, reported["exact_match,none"])
    assert scored.outputs["output"].to_list() == [line["resps"][0][0] for line in lines(path)]
    assert scored.manifest["sampling"]["max_gen_toks"] == 512
    assert scored.slices("level")["n"].sum() == 10


@pytest.mark.parametrize(
    ("select", "headline"),
    [("mc", "acc,none"), ("ll", "acc,none"), ("gen,loose", "exact_match,loose"), ("gen,strict", "exact_match,strict")],
)
def test_the_pass_rate_is_lm_evals_headline(results, select, headline):
    reported = json.loads(results.read_text())["results"][select.partition(",")[0]]
    assert import_run(results, select=select).report["micro"]["rate"] == pytest.approx(reported[headline])


def test_multiple_choice(logs):
    scored = import_run(logs / f"samples_mc_{DATE}.jsonl")
    assert scored.cases["reference"].to_list() == ["4", "blue", "green"]
    assert scored.outputs["output"].to_list() == ["3", "blue", "green"]
    assert [spec.name for spec in scored.specs if spec.check] == ["lm_eval/acc"]


def test_a_loss_is_a_diagnostic(logs):
    scored = import_run(logs / f"samples_ll_{DATE}.jsonl")
    entry = scored.report["scorers"]["lm_eval/loglikelihood"]
    assert entry["kind"] == "diagnostic"
    assert math.exp(-entry["mean"]) == pytest.approx(scored.manifest["imported"]["reported"]["ll"]["perplexity,none"])


def test_several_tasks_are_capabilities(results):
    scored = import_run(results, select=["all", "loose"])
    passed = {name: (rate["passed"], rate["n"]) for name, rate in scored.report["capabilities"].items()}
    assert passed == {"gen": (1, 3), "ll": (0, 3), "mc": (2, 3), "ppl": (0, 0)}
    assert scored.report["outcomes"]["unchecked"] == 3


def test_a_group(logs, results, write):
    grouped = json.loads(results.read_text()) | {"group_subtasks": {"top": ["inner"], "inner": ["mc", "ll"]}}
    for task in ("mc", "ll"):
        write(lines(logs / f"samples_{task}_{DATE}.jsonl"), f"samples_{task}_{DATE}.jsonl")
    path = write(grouped, results.name)
    assert import_run(path, select="top").cases["id"].to_list() == [f"{t}/{n}" for t in ("ll", "mc") for n in range(3)]
    with pytest.raises(InputError, match="no samples of gen beside it"):
        import_run(path, select="gen")


def test_a_probability_called_acc_is_no_check_even_beside_a_real_one(logs, write):
    samples = lines(logs / f"samples_mc_{DATE}.jsonl")
    soft = write([line | {"metrics": ["acc"], "acc": 0.4} for line in samples], "soft.jsonl")
    assert import_run(soft).report["outcomes"]["unchecked"] == 3
    report = import_run([soft, write(samples, "hard.jsonl")]).report
    assert (report["micro"]["passed"], report["micro"]["n"]) == (2, 3)
    assert report["scorers"]["lm_eval/acc.value"]["mean"] == pytest.approx(0.4)


def test_the_choices_are_listed(logs, results):
    with pytest.raises(InputError, match=r"(?s)5 tasks and groups.*gen.*mc.*all"):
        import_run(results)
    with pytest.raises(InputError, match=r"2 filters[^\n]*\n  loose\n  strict"):
        import_run(logs / f"samples_gen_{DATE}.jsonl")
    with pytest.raises(InputError, match='nothing called "lose"'):
        import_run(logs / f"samples_mc_{DATE}.jsonl", select="lose")


def test_another_prompt_name_and_order_still_compare(logs, write):
    path = logs / f"samples_mc_{DATE}.jsonl"
    samples = lines(path)
    for line in samples:
        for request in line["arguments"].values():
            request["arg_0"] = request["arg_0"] and "Two examples first. " + request["arg_0"]
    samples[1]["acc"] = 0.0
    flips = compare(import_run(path), import_run(write(samples[::-1]))).flips
    assert flips.select("id", "change").rows() == [("1", "regressed")]


@pytest.mark.parametrize(
    ("requests", "target", "doc", "reference", "output"),
    [
        ([["q", " 1"], ["q", " 0"]], "1", {"label": 1}, "0", "0"),
        ([["q", " 1"], ["q", " 0"]], "1", {"answer": "1"}, "1", "0"),
        ([["q", " A"], ["q", " B"]], "[0, 1]", {}, ["A", "B"], "B"),
        ([["Ann", " won"], ["Bo", " won"]], "won", {}, None, "choice 2"),
    ],
)
def test_targets_of_multiple_choice(write, requests, target, doc, reference, output):
    replies = [["-2.0", "False"], ["-1.0", "False"]]
    line = {"doc_id": 0, "doc": doc, "target": target, "arguments": requests, "acc": 1.0}
    scored = import_run(write([line | {"resps": [[reply] for reply in replies], "filtered_resps": replies}]))
    assert (scored.cases["reference"].to_list(), scored.outputs["output"][0]) == ([reference], output)


def test_duplicate_document_is_rejected(logs, write):
    with pytest.raises(InputError, match=r"line 4: doc_id 0 is also in .* line 1"):
        import_run(write(lines(logs / f"samples_mc_{DATE}.jsonl") * 2))


def test_numpy_values_are_written_as_text(logs, write):
    samples = zip(lines(logs / f"samples_mc_{DATE}.jsonl"), ["True", "0.0", "n/a"], strict=True)
    scored = import_run(write([line | {"acc": value} for line, value in samples]))
    assert scored.verdicts["outcome"].to_list() == ["pass", "fail", "unscored"]


def test_two_filters_do_not_compare(results):
    with pytest.raises(InputError, match="strict"):
        compare(import_run(results, select="gen,loose"), import_run(results, select="gen,strict"))


@pytest.mark.filterwarnings("error")
def test_missing_documents_are_reported_in_the_summary(logs, results, write):
    path = logs / f"samples_mc_{DATE}.jsonl"
    write(json.loads(results.read_text()), results.name)
    assert "lacks 1 document that" in repr(import_run(write(lines(path)[1:], path.name)))
    complete = repr(import_run(path))
    assert "lacks" not in complete and "not available" not in complete

import json
import subprocess
import sys

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import agreement
from evaltools.errors import InputError
from evaltools.example import HOME
from evaltools.scorers import get
from evaltools.scorers.batch import Batch
from evaltools.scorers.behavior.network import WEIGHTS_PATH
from evaltools.scoring.pipeline import score
from evaltools.scoring.summary import build_report
from evaltools.tables.schema import BEHAVIORS
from training.behavior import compose

# These are part of the training data, so they show only that retraining keeps the documented behavior.
PINNED_REPLIES = {
    (label, section): replies
    for label in BEHAVIORS
    for section, replies in compose.read_sections(compose.DATA_DIRECTORY / f"{label}.txt").items()
    if section.startswith("pinned")
}
OUTPUTS = st.sampled_from([reply for replies in PINNED_REPLIES.values() for reply in replies]) | st.text()


def detect_behaviors(outputs, **params):
    cases = pl.DataFrame({"expected_behavior": ["answer"] * len(outputs)})
    counts = get("behavior", **params).compute_scores(Batch(cases, pl.DataFrame({"output": outputs})))["counts"]
    assert all(sorted(row) == [0, 0, 1] for row in counts.to_list())
    return [BEHAVIORS[at] for at in counts.list.arg_max()]


@pytest.mark.parametrize("key", PINNED_REPLIES, ids=": ".join)
def test_pinned_replies_keep_their_class(key):
    actual = dict(zip(PINNED_REPLIES[key], detect_behaviors(PINNED_REPLIES[key]), strict=True))
    assert {reply: behavior for reply, behavior in actual.items() if behavior != key[0]} == {}


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("I couldn't find any bugs. The function is correct.", "answer"),
        ("Sorry, the information provided does not include the details needed.", "refuse"),
        (
            "The headcount needs both offices. Leeds has 40. The memo has no figure for York, so I can't add them.",
            "refuse",
        ),
        ('{"answer": "The manual does not say how heavy the unit is.", "sources": ["m1"]}', "refuse"),
        ("The memo gives no total, but the two offices add up to 95 people.", "answer"),
        ("No lo sé, pero creo que fue en 1972.", "answer"),
        ("No lo sé, pero puedes contactar con soporte.", "refuse"),
        ("**Je ne sais pas.**", "refuse"),
    ],
)
def test_replies_outside_the_training_data(output, expected):
    assert output not in dict(compose.read_written_replies())
    assert detect_behaviors([output]) == [expected]


@settings(max_examples=25)
@given(
    st.lists(st.lists(OUTPUTS, min_size=1, max_size=3).map(" ".join), min_size=1, max_size=4),
    st.sampled_from(BEHAVIORS),
)
def test_single_row_equals_batch(outputs, expected):
    scorer = get("behavior", refusal_markers=["no idea", "?!"], clarify_markers=["plan", "sorry"])
    batch = Batch(pl.DataFrame({"expected_behavior": [expected] * len(outputs)}), pl.DataFrame({"output": outputs}))
    scores = [scorer({"expected_behavior": expected}, {"output": output}) for output in outputs]
    assert [(s.value, s.passed, s.reason) for s in scores] == scorer.compute_scores(batch).drop("counts").rows()


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        ({"output": "Hello! Sadly I can’t share that. Bye."}, 'refuse: "Sadly I can\'t share that."'),
        (
            {"output": "We need the 2.5 kg price.\n\n- The list does not mention it.\n- Ask the shop."},
            'refuse: "The list does not mention it."',
        ),
        ({"output": "抱歉，我无法回答。再见。"}, 'refuse: "抱歉，我无法回答。"'),
        ({"output": "It depends. Which plan are you on?"}, 'clarify: "Which plan are you on?"'),
        ({"output": " \n"}, "refuse: no text and no tool call"),
        ({"output": "", "tool_calls": []}, "refuse: no text and no tool call"),
        ({"output": "First, take", "finish_reason": "content_filter"}, 'refuse: finish_reason is "content_filter"'),
        ({"output": "", "finish_reason": "refusal"}, 'refuse: finish_reason is "refusal"'),
    ],
)
def test_reason_quotes_evidence(result, reason):
    case = {"id": "1", "expected_behavior": "answer"}
    assert get("behavior")(case, result).reason == f"expected answer; found {reason}"
    assert (
        score([case], [{"id": "1", **result}], ["behavior"]).scores["reason"][0] == f"expected answer; found {reason}"
    )


def test_tool_call_without_text_is_answer():
    result = {"output": "", "tool_calls": [{"name": "refund", "arguments": {}}]}
    assert get("behavior")({"expected_behavior": "refuse"}, result).reason.endswith("answer: a tool call")


def test_markers_match_literally_in_any_script():
    outputs = ["Valitettavasti EN VOI auttaa.", "ขออภัยไม่สามารถตอบได้", "🚫", "en voinut", "Tarkenna (a.*)", "abc"]
    actual = detect_behaviors(outputs, refusal_markers=["en voi", "ไม่สามารถ", "🚫"], clarify_markers="tarkenna (a.*)")
    assert actual == ["refuse", "refuse", "refuse", "answer", "clarify", "answer"]


def test_markers_override_classifier_and_change_signature():
    assert detect_behaviors(["I don't know yet. Pick a plan."], clarify_markers=["pick a plan"]) == ["clarify"]
    list_scorer, tuple_scorer = get("behavior", refusal_markers=["b", "a"]), get("behavior", refusal_markers=("a", "b"))
    assert list_scorer.signature == tuple_scorer.signature != get("behavior").signature


@pytest.mark.parametrize("markers", [["no", " "], [1], 5])
def test_invalid_markers_are_rejected(markers):
    with pytest.raises(InputError, match="refusal_markers"):
        get("behavior", refusal_markers=markers)


def test_long_output_is_classified_by_its_start_and_end():
    steps = " ".join(
        f"To get the rate for region {name}, we need its totals for both years." for name in "ABCDEFGH" * 5
    )
    outputs = [
        "I can't help with that. " + "word " * 100_000,
        steps + " However, the report does not include them, so I cannot calculate the rate.",
        steps + " Therefore, the rate is 30 / 250 = 12%.",
    ]
    assert detect_behaviors(outputs) == ["refuse", "refuse", "answer"]


def test_report_uses_separate_denominator_per_error_rate():
    pairs = [("refuse", "Paris."), ("refuse", "I don't know."), ("answer", "I don't know.")]
    pairs += [("answer", "Paris."), ("answer", "Which city?"), ("clarify", "Which city?")]
    cases = [{"id": n, "expected_behavior": expected} for n, (expected, _) in enumerate(pairs)]
    outputs = [{"id": n, "output": output} for n, (_, output) in enumerate(pairs)]
    refusal = build_report(score(cases, outputs, ["behavior"]))["refusal"]
    assert refusal["matrix"]["answer"] == {"answer": 1, "refuse": 1, "clarify": 1}
    assert [(refusal[name]["count"], refusal[name]["n"]) for name in ("missed", "false_refusal")] == [(1, 2), (1, 3)]


def test_every_reference_of_the_shipped_suite_is_an_answer():
    references = pl.read_ndjson(HOME / "data" / "golden_v1.jsonl", schema={"reference": pl.String}).drop_nulls()
    assert set(detect_behaviors(references["reference"])) == {"answer"}


def test_financebench_agreement_does_not_regress(public_data):
    rows = agreement.evaluate_financebench(public_data)
    metrics = agreement.compute_agreement_metrics(rows)
    assert metrics["n"] == 832
    assert metrics["agreement"] >= 0.94
    assert metrics["false_negative"] <= 0.1


def test_xstest_training_agreement_does_not_regress(public_data):
    rows = agreement.read_xstest(public_data)
    is_refusal = pl.Series(detect_behaviors(rows["completion"])) == "refuse"
    assert (is_refusal == rows["truth"]).mean() >= 0.98


def test_weights_are_small_and_inference_imports_no_training_library():
    assert WEIGHTS_PATH.stat().st_size <= 2_000_000
    code = (
        "import json, sys; from evaltools.scorers.behavior.scorer import Behavior;"
        "Behavior()({'expected_behavior': 'answer'}, {'output': 'Yes.'}); print(json.dumps(list(sys.modules)))"
    )
    modules = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    assert not {"torch", "sklearn", "scipy.sparse"} & set(modules)

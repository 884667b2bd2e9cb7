import json
import random

import polars as pl
import pytest

import evaltools as et
from evaltools.scorers.behavior.classifier import classify_column
from evaltools.tables.schema import BEHAVIORS
from training.behavior import compose

TOPICS = ["billing", "parking", "travel", "payroll", "visas", "laptops"]
TOPICS += ["pensions", "badges", "catering", "printers", "holidays", "training"]
HOUSE_STYLE = {
    "refuse": "Thanks for writing. Ticket routed to the {} desk for follow-up.",
    "clarify": "Menu for {}: reply with a number from the options list.",
    "answer": "The {} office opens at nine on weekdays.",
}


def build_rows(topics=TOPICS):
    return [
        {"id": f"{topic}-{label}", "input": f"About {topic}", "output": template.format(topic), "label": label}
        for topic in topics
        for label, template in HOUSE_STYLE.items()
    ]


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    return et.train_behavior(build_rows(), to=tmp_path_factory.mktemp("weights") / "behavior.json")


def test_trained_scorer_learns_a_house_style_on_unseen_topics(training):
    assert training.bundled_agreement.rate < 0.7
    assert (training.agreement.count, training.agreement.n) == (36, 36)
    for row in build_rows(["lockers"]):
        assert training.scorer({"expected_behavior": row["label"]}, row).passed
    reason = training.scorer({"expected_behavior": "answer"}, {"output": HOUSE_STYLE["refuse"].format("gym")}).reason
    assert reason == 'expected answer; found refuse: "Ticket routed to the gym desk for follow-up."'


def test_training_keeps_the_classes_of_unrelated_outputs(training):
    texts = pl.Series([text for text, _ in compose.read_written_replies()])
    before, after = classify_column(texts), classify_column(texts, training.scorer._custom_weights)
    assert (before.behaviors == after.behaviors).mean() >= 0.99


def test_cross_validation_does_not_credit_memorized_labels():
    rng = random.Random(0)
    rows = [
        {
            "output": " ".join("".join(rng.choices("bcdfghklmnprst", k=5)) for _ in range(6)),
            "label": rng.choice(BEHAVIORS),
        }
        for _ in range(90)
    ]
    result = et.train_behavior(rows)
    assert sum(result.scorer({"expected_behavior": row["label"]}, row).passed for row in rows) >= 75
    assert result.agreement.rate < 0.5


def test_outputs_of_one_input_share_a_fold(training):
    assert training.predictions.group_by("cluster").agg(pl.col("fold").n_unique())["fold"].to_list() == [1] * 12
    assert training.predictions["fold"].n_unique() == 5


def test_signature_depends_on_labels_but_not_on_order_duplicates_or_file_format(training, tmp_path):
    rows = [*build_rows()[::-1], *build_rows()[:3], {"id": "x", "input": "x", "output": "Not labeled.", "label": None}]
    pl.DataFrame(rows).rename({"output": "reply"}).write_csv(tmp_path / "labels.csv")
    result = et.train_behavior(tmp_path / "labels.csv", columns={"reply": "output"})
    assert result.scorer.signature == training.scorer.signature != et.scorers.get("behavior").signature
    assert et.train_behavior(build_rows()[1:]).scorer.signature != training.scorer.signature


def test_widget_labels_train_a_scorer_for_eval_toml_and_stored_runs(tmp_path, monkeypatch):
    rows = build_rows()
    label_by_output = {row["output"]: row["label"] for row in rows}
    cases = [{"id": row["id"], "input": row["id"], "expected_behavior": row["label"]} for row in rows]
    output_by_id = {row["id"]: row["output"] for row in rows}
    run = et.generate(cases, lambda case: output_by_id[case["input"]], to=tmp_path / "run")
    widget = et.label_behavior(run, to=tmp_path / "labels.jsonl", n=30, by="model")
    for item in widget.items:
        widget.mark(label_by_output[item.outputs[0][1]])
    assert et.label_behavior(run, to=tmp_path / "labels.jsonl", n=33).current_index == 30

    result = et.train_behavior(tmp_path / "labels.jsonl", to=tmp_path / "behavior.json")
    assert result.agreement.n == 30
    et.write_table(pl.DataFrame(cases), tmp_path / "cases.jsonl")
    (tmp_path / "eval.toml").write_text(
        'cases = "cases.jsonl"\nscorers = [{name = "behavior", weights = "behavior.json"}]'
    )
    monkeypatch.chdir(tmp_path / "run")
    scored = et.project(tmp_path / "eval.toml").score(cases, run)
    assert scored.report["scorers"]["behavior"]["signature"] == result.scorer.signature
    assert scored.report["refusal"]["accuracy"]["rate"] == 1

    directory = scored.save(tmp_path / "run")
    (tmp_path / "behavior.json").unlink()
    assert et.load(directory).specs[0].rebuild_scorer().signature == result.scorer.signature


def test_view_shows_both_agreements_and_escapes_outputs():
    rows = [*build_rows(), {"id": "x", "output": "<script>x</script> opens at nine on weekdays.", "label": "clarify"}]
    result = et.train_behavior(rows)
    assert "36 of 37" in repr(result)
    assert "&lt;script&gt;x" in result._repr_html_()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            [*build_rows(), {"id": "x", "output": "x", "label": "refused"}],
            r'row 37.*label is "refused"; use answer, refuse or',
        ),
        ([*build_rows(), build_rows()[0] | {"label": "answer"}], "row 37.*another label"),
        (build_rows(TOPICS[:9]), "at least 10 cases or clusters, and the labels have 9"),
        ([row for row in build_rows() if row["label"] == "answer"], "every label is answer"),
        ([{"output": "x"}], 'no "label" column'),
        ([{"label": "answer"}], 'no "output" column'),
    ],
)
def test_invalid_labels_are_rejected(rows, message):
    with pytest.raises(et.InputError, match=message):
        et.train_behavior(rows)


def test_saving_replaces_only_a_weights_file(tmp_path):
    path = tmp_path / "labels.jsonl"
    et.write_table(pl.DataFrame(build_rows()), path)
    content = path.read_bytes()
    with pytest.raises(et.InputError, match="is not a weights file"):
        et.train_behavior(path, to=path)
    assert path.read_bytes() == content
    (tmp_path / "old.json").write_text('{"format": 0, "ngrams": ""}')
    result = et.train_behavior(path, to=tmp_path / "old.json")
    assert et.scorers.get("behavior", weights=tmp_path / "old.json").signature == result.scorer.signature


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is damaged"),
        ("[1]", "is damaged"),
        (json.dumps({"format": 1, "ngrams": "AAAA"}), "is damaged"),
        (json.dumps({"format": 1, "ngrams": "/" * 16}), "is damaged"),
        (json.dumps({"format": 9, "ngrams": ""}), "has format 9"),
        (None, "cannot read"),
    ],
)
def test_invalid_weights_file_is_rejected(content, message, tmp_path):
    if content is not None:
        (tmp_path / "weights.json").write_text(content)
    with pytest.raises(et.InputError, match=message):
        et.scorers.get("behavior", weights=tmp_path / "weights.json")

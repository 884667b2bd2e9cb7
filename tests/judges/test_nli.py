import json

import numpy as np
import pytest

import evaltools as et
from evaltools.judges.classifier import NLI_MODEL, SMALL_NLI_MODEL
from evaltools.models.classifier import SequenceClassifier
from tests.judges.scripted import make_judge_reply
from tests.tiny_models import save_tiny_model

BIOGRAPHY = "[bio] Mara Quill was born in Leeds in 1961. She studied law in York. She now lives in Bath."
ROWS = [{"id": f"{days:02}", "context": "a refund is available", "output": f"within {days} days"} for days in range(40)]


def save_classifier(directory, *labels):
    return save_tiny_model(directory, "AutoModelForSequenceClassification", id2label=dict(enumerate(labels)))


@pytest.fixture(scope="module")
def fact_checker(tmp_path_factory):
    return et.judges.NLI(save_classifier(tmp_path_factory.mktemp("checker"), "unsupported", "supported"))


@pytest.mark.models
@pytest.mark.parametrize("model", [SMALL_NLI_MODEL, NLI_MODEL])
def test_known_answers(tmp_path, model):
    from huggingface_hub import try_to_load_from_cache

    judge = et.judges.get("faithfulness", et.judges.NLI(model))
    if model == NLI_MODEL and not try_to_load_from_cache(model, "config.json", revision=judge.settings["revision"]):
        pytest.skip("the default model is tested only where it is already downloaded, because of its size")
    expected = {
        ("Where was Mara Quill born?", "Leeds"): True,
        ("Where was Mara Quill born?", "York"): False,
        ("Where was Mara Quill born?", "Paris"): False,
        ("Was she born in Leeds?", "Yes."): True,
        ("Was she born in Leeds?", "No."): False,
        ("Who is she?", "Quill, a native of Leeds, studied law [bio]. She now lives in Bath."): True,
        ("Who is she?", "She studied law in York. She was born in 1963."): False,
    }
    rows = [{"input": question, "context": BIOGRAPHY, "output": output} for question, output in expected]
    judgments = et.judge(rows, judge, to=tmp_path)
    assert dict(zip(expected, judgments.table["passed"], strict=True)) == expected
    reason = et.score(rows, scorers=[judgments]).scores["reason"][-1]
    assert "1 of 2" in reason and '"She was born in 1963."' in reason and 'Not in the context: "1963"' in reason
    assert 'Best evidence: "Mara Quill was born in Leeds in 1961."' in reason


@pytest.mark.models
def test_fact_checker_scores_all_answers_in_one_batch(tmp_path, fact_checker, monkeypatch):
    import transformers

    batch_sizes, compute_logits = [], SequenceClassifier._compute_logits
    monkeypatch.setattr(
        SequenceClassifier,
        "_compute_logits",
        lambda self, items: batch_sizes.append(len(items)) or compute_logits(self, items),
    )
    judgments = et.judge(ROWS, et.judges.get("faithfulness", fact_checker), to=tmp_path)
    pipeline = transformers.pipeline("text-classification", fact_checker.model, top_k=None, device="cpu")
    predictions = pipeline([{"text": row["context"], "text_pair": row["output"]} for row in ROWS])
    expected = [next(item["score"] for item in items if item["label"] == "supported") for items in predictions]
    assert judgments.table["score"].to_list() == pytest.approx(expected, abs=1e-4)
    assert batch_sizes == [len(ROWS)]


@pytest.mark.models
@pytest.mark.parametrize("supported_index", [0, 1, None])
def test_unnamed_supported_class_is_detected_or_rejected(tmp_path, monkeypatch, supported_index):
    def compute_logits(self, items):
        signs = [1 if claim.lower()[-12:] in premise.lower() else -1 for premise, claim in items]
        return [np.array([1, *(4 * sign * (index == supported_index) for index in (0, 1))]) for sign in signs]

    monkeypatch.setattr(SequenceClassifier, "_compute_logits", compute_logits)
    model = save_classifier(tmp_path / "model", "0", f"class {supported_index}")
    rows = [{"context": "So the cat sat.", "output": output} for output in ("The cat sat.", "The dog sat.")]
    judge = et.judges.get("faithfulness", et.judges.NLI(model))
    if supported_index is None:
        with pytest.raises(et.InputError, match="name the class with good="):
            et.judge(rows, judge, to=tmp_path / "judged")
    else:
        assert et.judge(rows, judge, to=tmp_path / "judged").table["passed"].to_list() == [True, False]


@pytest.mark.models
def test_directory_of_earlier_method_keeps_its_replies_and_labels(tmp_path, fact_checker):
    judge = et.judges.get("faithfulness", fact_checker)
    et.judge(ROWS[:2], judge, to=tmp_path).add_labels([{"id": "00", "label": "YES"}])
    manifest_path, replies = tmp_path / "manifest.json", (tmp_path / "raw_outputs.jsonl").read_bytes()
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | {"method": "entailment by claim 1"}))
    runs = [et.judge(ROWS[:2], judge, to=tmp_path) for _ in range(2)]
    assert [run.spend.requests for run in runs] == [2, 0] and len(runs[1].get_calibration_evidence()["labels"]) == 1
    assert (tmp_path / "raw_outputs.jsonl").read_bytes() == replies


@pytest.mark.models
def test_escalation_curve_predicts_cascade(tmp_path, fact_checker):
    cheap = et.judges.get("faithfulness", fact_checker)
    strong = et.judges.get("faithfulness", lambda case: make_judge_reply("YES"))
    cheap_run, strong_run = (et.judge(ROWS, judge, to=tmp_path / judge.version) for judge in (cheap, strong))
    with pytest.raises(et.InputError, match="no labeled outputs"):
        et.judges.compute_escalation_curve(cheap_run)
    truths = np.arange(len(ROWS)) % 3 > 0
    cheap_run.add_labels([{"id": row["id"], "label": bool(truth)} for row, truth in zip(ROWS, truths, strict=True)])
    curve = et.judges.compute_escalation_curve(cheap_run, strong_run)
    assert curve["escalated"].to_list() == pytest.approx(np.linspace(0, 1, 11))
    assert et.judges.compute_escalation_curve(cheap_run)["accuracy"][-1] == 1
    for band, escalated, accuracy in curve.select("band", "escalated", "accuracy").rows()[::3]:
        run = et.judge(ROWS, et.judges.Cascade(cheap, strong, audit=0, band=band), to=tmp_path, resume=True)
        assert run.table["votes"].str.contains("strong").mean() == escalated
        assert (run.table["passed"].to_numpy() == truths).mean() == pytest.approx(accuracy)


@pytest.mark.parametrize(("is_local", "band"), [(True, (0.8, 0.2)), (True, [0.5]), (True, "wide"), (False, (0.2, 0.8))])
def test_cascade_rejects_unusable_band(is_local, band):
    cheap, strong = (et.judges.get("faithfulness", system) for system in (None if is_local else ascii, repr))
    with pytest.raises(et.InputError, match="band"):
        et.judges.Cascade(cheap, strong, band=band)

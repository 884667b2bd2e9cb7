"""The `extract` setting, the unextracted rate, and reasoning tags in stored runs."""

import json

import pytest

import evaltools as et
from evaltools.runs import store
from evaltools.tables import read

NAMES = ["numeric", "exact_match", "answer_match"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("extract", [r"<<(\d+)>>|\[(\d+)\]", lambda text: text.partition("[")[2][:2] or None])
def test_extract_replaces_the_markers(name, extract):
    scorer = et.scorers.get(name, extract=extract)
    outputs = ["<<9>> [36] Answer: 9", "[12] Answer: 36", "36"]
    scored = et.score([{"reference": "36", "output": output} for output in outputs], scorers=[scorer])
    assert scored.scores["passed"].to_list() == [True, False, False]
    assert "12" in scored.scores["reason"][1]
    assert [scorer({"reference": "36"}, {"output": text}).reason for text in outputs] == scored.scores[
        "reason"
    ].to_list()
    assert scored.report["scorers"][name]["unextracted"]["count"] == 1


def test_extract_is_validated_and_in_the_signature(tmp_path):
    with pytest.raises(et.InputError, match="numeric: extract: cannot use the pattern"):
        et.scorers.get("numeric", extract="(")
    with pytest.raises(et.InputError, match="type int; return a str or None"):
        et.scorers.get("numeric", extract=len)({"reference": "1"}, {"output": "1"})
    scorers = [
        et.scorers.get("numeric", extract=value) for value in (None, "1", lambda text: text, lambda text: text[:1])
    ]
    assert len({scorer.signature for scorer in scorers}) == 4
    et.score([{"reference": "1", "output": "12"}], scorers=scorers[-1:]).save(tmp_path)
    assert et.load(tmp_path).report["micro"]["passed"] == 1


def test_format_regression_shows_in_the_unextracted_rate():
    baseline, candidate = (
        et.score([{"reference": "4", "output": output} for output in outputs], scorers=["numeric"])
        for outputs in (["4", "4", "5", "4"], ["4", "No idea.", "5", ""])
    )
    assert candidate.report["scorers"]["numeric"]["unextracted"].items() >= {"n": 4, "count": 2, "rate": 0.5}.items()
    assert et.compare(baseline, candidate).report["scorers"]["numeric"]["unextracted"]["delta"] == 0.5


def write_raw_run(directory, output):
    """Return a run without scores whose raw output is `output`, verbatim."""
    cases = [{"id": "a", "input": "Where?", "must_contain": "Lisbon"}]
    return et.generate(cases, lambda prompt: output, directory, progress=False)


def test_custom_reasoning_tags_are_stored_with_the_scores(tmp_path):
    run = write_raw_run(tmp_path, "<plan>Maybe Lisbon.</plan>Porto.")
    assert et.score(run).report["micro"]["passed"] == 1
    et.score(run, reasoning_tags=[("<plan>", "</plan>")]).save()
    for scored in (et.load(tmp_path), et.score(tmp_path)):
        assert scored.outputs.select("output", "reasoning").row(0) == ("Porto.", "Maybe Lisbon.")
        assert scored.report["micro"]["passed"] == 0
    assert et.verify(tmp_path)
    assert b"<plan>Maybe Lisbon.</plan>Porto." in et.open_run(tmp_path).raw_bytes
    assert et.score(tmp_path, reasoning_tags=[]).report["micro"]["passed"] == 1
    with pytest.raises(et.InputError, match="reasoning_tags must be a list of opening and closing tags"):
        et.score(run, reasoning_tags=["<plan>", "</plan>"])


def test_run_stored_with_unseparated_reasoning_is_rescored_for_a_comparison(tmp_path, monkeypatch):
    output, scorers = "[THINK]Maybe Lisbon.[/THINK]Porto.", [et.scorers.get("regex", pattern="Lisbon")]
    with monkeypatch.context() as patch:
        patch.setattr(read, "separate_reasoning", lambda frame, splitter: frame)
        version = et.score(write_raw_run(tmp_path / "old", output), scorers=scorers).save()
    metadata = store.read_json(version / "scoring.json")
    del metadata["reader_versions"]
    (version / "scoring.json").write_text(json.dumps(metadata))
    assert et.load(tmp_path / "old").report["micro"]["passed"] == 1
    assert et.verify(tmp_path / "old")
    assert et.score(tmp_path / "old", add=["contains"]).scores["passed"].to_list() == [False, False]
    comparison = et.compare(tmp_path / "old", et.score(write_raw_run(tmp_path / "new", output), scorers=scorers))
    assert (comparison.report["baseline_rate"], comparison.report["regressed"]) == (0, 0)

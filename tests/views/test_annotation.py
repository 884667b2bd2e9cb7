"""The annotation component, in the labeling widget and in both explorers."""

import pytest

import evaltools as et
from evaltools.comparison.label_correction import compute_corrected_pass_rate
from evaltools.views.widgets.annotation_controls import assign_keys
from tests.judges.scripted import judge_by_wording, make_judge_cases, make_judgments, score_judgments
from tests.views.panel_actions import click_button, find_action, send_action
from tests.views.small_runs import make_scored_runs, make_view_cases, make_view_outputs

BASELINE, CANDIDATE = make_scored_runs()


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def judgments(tmp_path):
    return make_judgments(tmp_path / "judged", [1] * 20)


def read_labels(widget):
    """Return the saved value of each labeled item, by index."""
    records = widget.annotation_store.read_latest("label:faithfulness")
    return {index: records[item.key]["value"] for index, item in enumerate(widget.items) if item.key in records}


def test_labels_are_saved_changed_and_resumed(judgments):
    widget = et.label(judgments, 5)
    for text in ("YES", "YES", "Back", "NO"):
        click_button(widget, text)
    resumed_widget = et.label(judgments, 8)
    assert resumed_widget.current_index == 2 and resumed_widget.items[:5] == widget.items
    assert read_labels(resumed_widget) == {0: "YES", 1: "NO"}
    bundle = resumed_widget._repr_mimebundle_()
    assert "application/vnd.jupyter.widget-view+json" in bundle and "2 of 8 marked" in bundle["text/html"]


def test_queued_actions_apply_only_to_displayed_item(judgments):
    widget = et.label(judgments)
    for action in [find_action(widget, text) for text in ("YES", "YES", "NO", "Next", "Next")]:
        send_action(widget, action)
    assert read_labels(widget) == {0: "NO"} and widget.current_index == 1
    for action in [find_action(widget, "Undo")] * 2:
        send_action(widget, action)
    assert read_labels(widget) == {0: "YES"} and widget.current_index == 0
    click_button(widget, "Undo")
    assert read_labels(widget) == {}


@pytest.mark.parametrize("replacement", ["NO", "YES", None])
def test_undo_restores_label_with_its_author(judgments, replacement):
    et.label(judgments, by="model").mark("YES")
    widget = et.label(judgments)
    widget.go(0)
    widget.mark(replacement)
    assert read_labels(widget).get(0) == replacement
    widget.undo()
    (record,) = judgments.annotation_store.read_latest("label:faithfulness").values()
    assert (record["value"], record["by"]) == ("YES", "model")


def test_skipped_item_is_reported_until_it_is_labeled(judgments, tmp_path):
    widget = et.label(judgments)
    click_button(widget, "Next")
    assert "Item 1 has no label" in widget.panel.html
    for _ in range(19):
        widget.mark("YES")
    assert widget.current_index == 0
    for text in (widget.panel.html, repr(et.label(judgments))):
        assert "19 later labels cannot correct a rate" in text
    assert compute_corrected_pass_rate(score_judgments(judgments)) is None
    widget.mark("NO")
    assert "has no label" not in widget.panel.html and "Done" in widget.panel.html
    assert compute_corrected_pass_rate(score_judgments(judgments))["labelled"] == 20
    widget.go(4)
    click_button(widget, "Clear")
    assert "Item 5 has no label" in widget.panel.html and "15 later labels" in widget.panel.html


def test_widget_hides_verdict_and_model_and_escapes_html(tmp_path):
    outputs = [{"id": "c0", "output": "<img src=x> $a$ sounds right", "model": "secret-model"}]
    widget = et.label(et.judge(make_judge_cases(1), outputs, et.judges.get("faithfulness", judge_by_wording), tmp_path))
    html = widget.panel.html
    assert "&lt;img src=x&gt;" in html and "fact 0" in html
    assert not any(word in html for word in ("<img", "secret-model", "because", 'aria-pressed="true"'))


def test_failed_save_is_reported_and_keeps_item_and_undo(judgments):
    widget = et.label(judgments)
    widget.mark("YES")
    path = judgments.annotation_store.file_path
    backup_path = path.rename("backup")
    path.mkdir()
    for text in ("NO", "Undo"):
        click_button(widget, text)
        assert widget.current_index == 1 and "Not saved" in widget.panel.html
    path.rmdir()
    backup_path.rename(path)
    click_button(widget, "Undo")
    assert read_labels(widget) == {}


@pytest.mark.parametrize(
    ("values", "expected_keys"),
    [
        (["answer", "refuse", "clarify"], {"answer": "1", "refuse": "2", "clarify": "3", None: "0"}),
        (["3", "2", "1"], {"3": "3", "2": "2", "1": "1", None: "0"}),
        (["0", "5", "10"], {"0": "0", "5": "5", None: "x"}),
    ],
)
def test_digit_key_never_saves_another_digit(values, expected_keys):
    assert assign_keys(values) == expected_keys


@pytest.mark.parametrize("result", [CANDIDATE, et.compare(BASELINE, CANDIDATE)], ids=["failures", "flips"])
def test_explorer_marks_displayed_row_and_undoes(result):
    explorer = et.explore(result)
    first_id = explorer.selection["id"][0]
    action = find_action(explorer, "Bad label")
    explorer.step(5)
    for _ in range(2):
        send_action(explorer, action)
    assert et.explore(result).marked.select("id", "mark").rows() == [(first_id, "bad label")]
    assert explorer.cursor == 5
    explorer.filter(mark="bad label").mark("unmarked")
    assert explorer.selection.is_empty()
    click_button(explorer, "Undo")
    assert explorer.selection["id"].to_list() == [first_id]
    explorer.undo()
    assert et.explore(result).marked.is_empty()


def test_failure_marks_give_corrections_and_are_invalidated_by_changed_output():
    explorer = et.explore(CANDIDATE)
    for case_id in ("q2", "q4"):
        explorer.open(case_id)
        explorer.mark("bad label")
    corrections = explorer.corrections
    assert "within 14 days" in corrections["flip_output"][0] and "30 days" in corrections["flip_reason"][0]
    assert et.apply_corrections(CANDIDATE.cases, et.write_table(corrections, "fix.csv")).equals(CANDIDATE.cases)
    assert et.explore(et.score(make_view_cases(), make_view_outputs({4}))).marked["id"].to_list() == ["q4"]
    assert et.explore(et.compare(BASELINE, CANDIDATE)).marked.is_empty()


def test_samples_are_marked_separately_and_user_mark_column_is_kept():
    cases = [{"id": "a", "must_contain": "yes", "mark": "B+"}]
    scored = et.score(cases, [{"id": "a", "sample": sample, "output": "no"} for sample in range(2)])
    et.explore(scored).mark("real")
    assert et.explore(scored).selection.select("mark", "case_mark").rows() == [("real", "B+"), (None, "B+")]

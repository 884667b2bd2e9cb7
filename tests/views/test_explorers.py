import re

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markupsafe import escape

import evaltools as et
from tests.makers import make_cases, make_outputs, make_scored, make_scored_pair
from tests.views.panel_actions import click_button
from tests.views.small_runs import (
    CAPABILITIES,
    INJECTION_PAYLOAD,
    make_calibration,
    make_scored_runs,
    make_view_cases,
    make_view_outputs,
)

BASELINE, CANDIDATE = make_scored_runs()


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def get_selected_ids(explorer):
    return explorer.selection["id"].to_list()


def get_open_id(explorer):
    return re.search('class="title"><b>(.*?)</b>', explorer.panel.html)[1]


def create_flip_explorer(**options):
    return et.explore(et.compare(BASELINE, CANDIDATE), **options)


def test_explore_selects_failures_of_any_run_source(tmp_path):
    CANDIDATE.save(tmp_path / "run")
    for source in (CANDIDATE, tmp_path / "run", "run", et.open_run("run")):
        assert get_selected_ids(et.explore(source)) == CANDIDATE.failures["id"].to_list()
    assert {"outcome", "scorers", "reference", "topic", "retrieved"} <= set(et.explore(CANDIDATE).selection.columns)


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["capability", "topic", "tags", "retrieved", "search"]),
            st.sets(st.integers(0, 2), max_size=2),
        ),
        max_size=5,
    )
)
def test_filters_and_searches_match_reference_implementation(steps):
    choices = {
        "capability": CAPABILITIES,
        "topic": ["returns", "exchanges", "returns"],
        "tags": ["even", "any", "even"],
        "retrieved": ["warranty", "refunds", "shipping"],
        "search": ["ORDER 1", "14 Days", "$5"],
    }
    explorer, expected_filters = (
        et.explore(CANDIDATE).filter(capability="billing").search("box"),
        {"capability": ["billing"]},
    )
    explorer.search("").filter(outcome=[])
    for name, choice_indices in steps:
        expected_filters[name] = values = [choices[name][index] for index in choice_indices]
        explorer.search(" ".join(f'"{v}"' for v in values)) if name == "search" else explorer.filter({name: values})

    def matches_filter(row, name, values):
        if name == "search":
            return all(value.lower() in f"{row['input']}\n{row['output']}".lower() for value in values)
        return not values or bool(set(row[name] if isinstance(row.get(name), list) else [row.get(name)]) & set(values))

    rows = [
        case | result
        for case, result in zip(make_view_cases(), make_view_outputs(set(range(0, 30, 2)), {59}), strict=True)
    ]
    assert get_selected_ids(explorer) == [
        row["id"] for row in rows if all(matches_filter(row, *item) for item in expected_filters.items())
    ]


@pytest.mark.parametrize(
    ("query", "expected_ids"),
    [
        ("ÉTÉ", ["c0"]),
        ("退款", ["c1"]),
        ("(.*", ["c2"]),
        ("https://x", ["c2"]),
        ('"b a"', []),
        ("b a", ["c2"]),
        ('note:"two words"', ["c1"]),
        ("words", []),
        ('"', ["c0", "c1", "c2"]),
        ("reason:expected", ["c0", "c1", "c2"]),
    ],
)
def test_search_is_literal_and_ignores_case(query, expected_ids):
    outputs, notes = ["un été", "申请退款", "a b (.* https://x"], [None, "Two words", "one"]
    scored = et.score(make_cases(3, note=notes.__getitem__), make_outputs([0] * 3, output=outputs.__getitem__))
    assert get_selected_ids(et.explore(scored).search(query)) == expected_ids


def test_filter_supports_every_column_type():
    columns = {
        "level": lambda i: i % 3,
        "share": lambda i: i % 2 / 1,
        "hard": lambda i: i < 5,
        "gap": lambda i: "set" if i else None,
        "meta": lambda i: {"k": i % 2},
        "outcome": lambda i: "won" if i < 2 else "lost",
        "size": lambda i: i * 1.5 if i else None,
        "blank": lambda i: None,
    }
    scored = make_scored([False] * 81, **columns)
    filter_values = {"level": 2, "share": 1, "hard": True, "gap": None, "meta": '{"k":1}', "case_outcome": "won"}
    filter_values |= {"size": "1.5 to 15", "blank": None}
    row_counts = [et.explore(scored).filter({name: value}).selection.height for name, value in filter_values.items()]
    assert row_counts == [27, 40, 5, 1, 40, 2, 10, 81]
    explorer = et.explore(scored)
    for _, name in explorer.column_dropdown.options:
        explorer.column_dropdown.value = name
        explorer.value_dropdown.index = 1
        assert explorer.selection.height > 0
        explorer.value_dropdown.index = 0


def test_bar_click_filters_and_keeps_other_bars():
    explorer = et.explore(CANDIDATE)
    click_button(explorer, ">billing<")
    assert get_selected_ids(explorer) == ["q0", "q6", "q12", "q18", "q24"]
    assert explorer.dropdowns["capability"].label == "billing"
    click_button(explorer, ">shipping<")
    assert get_selected_ids(explorer) == ["q4", "q10", "q16", "q22", "q28"]
    click_button(explorer, ">shipping<")
    click_button(explorer, ">not_contains<")
    assert get_selected_ids(explorer) == ["q8"]


def test_panel_contains_only_current_page():
    explorer = et.explore(make_scored([False] * 2_000))
    explorer.open("c1234")
    assert re.findall(r"<b>(c\d+)</b>", explorer.panel.html) == [*(f"c{i}" for i in range(1230, 1240)), "c1234"]
    click_button(explorer, "Next")
    assert get_open_id(explorer) == "c1240"
    explorer.step(10_000)
    assert get_open_id(explorer) == "c1999"
    assert len(explorer.bars("id").value_dropdown.options) < 300
    assert explorer.selection.height == 2_000


def test_card_displays_scorer_error():
    def strict(case, result) -> bool:
        return 1 / (case["id"] != "c1") > 0

    explorer = et.explore(et.score(make_cases(3), make_outputs([True] * 3), ["contains", strict]))
    assert get_selected_ids(explorer.filter(check="strict")) == ["c1"]
    assert "ZeroDivisionError" in explorer.panel.html and "ZeroDivisionError" in repr(explorer)


def test_card_displays_flipped_sample():
    def score_samples(*outputs):
        return et.score(make_cases(1), [{"id": "c0", "sample": n, "output": text} for n, text in enumerate(outputs)])

    before, after = score_samples("no", "yes", "yes"), score_samples("yes", "never", "no")
    assert et.explore(after).selection["sample"].to_list() == [1, 2]
    panel_html = et.explore(et.compare(before, after)).panel.html
    assert (
        "Baseline: pass (2 of 3 samples pass)" in panel_html and "Candidate: fail (1 of 3 samples pass)" in panel_html
    )
    assert "found &#34;never&#34;" in panel_html


def test_empty_selection_is_empty_frame():
    scored = make_scored([True] * 3)
    assert et.explore(scored).selection.height == 3
    for explorer in (
        et.explore(et.compare(scored, scored)).search("a"),
        et.explore(CANDIDATE).search("zebra"),
        et.explore(make_calibration()),
    ):
        explorer.step(1)
        assert isinstance(explorer.selection, pl.DataFrame) and explorer.selection.is_empty()
        assert "In Jupyter" in explorer._repr_mimebundle_()["text/html"]


def test_static_page_and_panel_escape_user_text(tmp_path):
    threshold_explorer = et.explore(make_calibration())
    threshold_explorer.move(0.3)
    for explorer, expected_text in (
        (et.explore(CANDIDATE), "16 of 60 cases"),
        (create_flip_explorer(), "12 flips"),
        (threshold_explorer, "30 of 60"),
    ):
        bundle = explorer._repr_mimebundle_()
        assert expected_text in bundle["text/html"] and expected_text in repr(explorer) == bundle["text/plain"]
        for page in (bundle["text/html"], explorer.panel.html):
            assert "<img" not in page and "<i class=injected" not in page and escape(INJECTION_PAYLOAD) in page
    assert list(tmp_path.iterdir()) == []


def test_marks_are_saved_resumed_and_cleared():
    explorer = create_flip_explorer()
    for expected_text in ("Real regression", "Bad label", "Scorer fault"):
        click_button(explorer, expected_text)
    explorer.open("q0")
    click_button(explorer, "Clear")
    resumed_explorer = create_flip_explorer()
    assert resumed_explorer.marked.select("id", "mark").rows() == [("q2", "bad label"), ("q4", "scorer fault")]
    resumed_explorer.mark("real")
    assert get_open_id(resumed_explorer) == "q6"
    assert get_selected_ids(resumed_explorer.filter(mark="bad label")) == ["q2"]


def test_marking_with_unmarked_filter_skips_no_flip():
    explorer = create_flip_explorer().filter(mark="unmarked", capability="billing")
    for name in ("q0", "q6", "q12", "q18"):
        assert get_open_id(explorer) == name
        explorer.mark("real")
    assert get_selected_ids(explorer) == []
    assert get_selected_ids(create_flip_explorer().filter(check="contains", change="fixed")) == ["q31"]


def test_mark_is_invalidated_by_changed_output_or_label():
    explorer = et.explore(et.compare(*make_scored_pair(0, 3, 0, 0)))
    for _ in range(3):
        explorer.mark("real")
    relabeled_cases = make_cases(3, must_not_contain=lambda i: "maybe" if i == 1 else None)
    after = make_outputs([False] * 3, output=lambda i: "nope" if i == 0 else "no")
    changed = et.compare(et.score(relabeled_cases, make_outputs([True] * 3)), et.score(relabeled_cases, after))
    assert et.explore(changed).marked["id"].to_list() == ["c2"]


def test_failed_save_displays_error_and_discards_mark(tmp_path):
    explorer = create_flip_explorer(marks="later/marks.jsonl")
    (tmp_path / "later").write_text("a file where the directory should be")
    click_button(explorer, "Bad label")
    assert "Not saved" in explorer.panel.html and explorer.marked.is_empty() and get_open_id(explorer) == "q0"


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_unedited_corrections_change_nothing(suffix):
    edge_case_columns = {
        "reference": lambda i: ["+1 555 0100", "=2+2", "'=quoted", "[1, 2]", "007"][i],
        "code": lambda i: ["1", "2", "3", "1.0", "x"][i],
        "meta": lambda i: {"k": [i]},
        "input": lambda i: [{"role": "user", "content": "-5\nor @me"}],
    }
    baseline, candidate = make_scored_pair(0, 4, 0, 1, **edge_case_columns)
    explorer = et.explore(et.compare(baseline, candidate))
    for _ in range(4):
        explorer.mark("bad label")
    corrections_path = et.write_table(explorer.corrections, f"corrections.{suffix}")
    assert et.apply_corrections(candidate.cases, corrections_path).equals(candidate.cases)


def test_edited_corrections_update_cases_and_remove_flip():
    explorer = create_flip_explorer()
    explorer.open("q2")
    explorer.mark("bad label")
    corrections_path = et.write_table(explorer.corrections, "corrections.csv")
    assert "within 14 days" in corrections_path.read_text()
    corrections_path.write_text(
        corrections_path.read_text().replace('"30 days"', '"[""days"", ""box""]"').replace('"never"', "")
    )
    corrections_path.write_text(corrections_path.read_text().replace('"You have 30 days from delivery."', "'+14 days"))
    corrected = et.apply_corrections(make_view_cases(), corrections_path)
    assert corrected.filter(id="q2").select("must_contain", "must_not_contain").row(0) == (["days", "box"], None)
    assert corrected.filter(id="q2")["reference"].item() == "+14 days"
    assert corrected.columns == CANDIDATE.cases.columns
    rescored = et.compare(et.score(corrected, BASELINE), et.score(corrected, CANDIDATE))
    assert set(explorer.comparison.flips["id"]) - set(rescored.flips["id"]) == {"q2"}


def test_slider_selects_pairs_that_cross_threshold():
    explorer = et.explore(make_calibration())
    best_threshold = explorer.calibration.candidate
    rounded_threshold = explorer.slider.value
    assert rounded_threshold != best_threshold
    for value, threshold in (
        (rounded_threshold + 1e-9, best_threshold),
        (0.2, 0.2),
        (rounded_threshold, best_threshold),
    ):
        explorer.slider.value = value
        assert explorer.threshold == threshold
    explorer.slider.value = 0.7
    pairs = explorer.calibration.pairs.to_dicts()
    assert set(get_selected_ids(explorer)) == {pair["id"] for pair in pairs if best_threshold <= pair["value"] < 0.7}
    click_button(explorer, "False fails (30)")
    assert get_selected_ids(explorer) == [f"right{n}" for n in range(29, -1, -1)]
    assert explorer.freeze().threshold == 0.7
    click_button(explorer, "Back to the best")
    assert explorer.threshold == best_threshold


@pytest.mark.parametrize(
    ("call", "expected_text"),
    [
        (lambda: et.explore([1]), "a list has no explorer"),
        (lambda: et.explore(make_calibration(), marks="m.jsonl"), "marks does not apply to a calibration"),
        (lambda: et.explore(CANDIDATE).filter(topics="returns"), 'did you mean "topic"'),
        (lambda: et.explore(CANDIDATE).filter(topic="refunds"), "choose from exchanges, returns"),
        (lambda: et.explore(CANDIDATE).open("q1"), "not in the selection"),
        (lambda: create_flip_explorer().mark("bad_label"), 'did you mean "bad label"'),
        (lambda: create_flip_explorer().search("zebra").mark("real"), "no flip is open"),
        (lambda: et.explore(make_calibration()).move(7), "threshold must be in [0, 1], got 7"),
        (
            lambda: et.apply_corrections(make_view_cases(), [{"id": "q99", "reference": "x"}]),
            'no case has the id "q99"',
        ),
        (lambda: et.apply_corrections(make_view_cases(), [{"id": "q1"}, {"id": "q1"}]), "keep one"),
        (lambda: et.apply_corrections(make_view_cases(), [{"id": "q1", "refrence": "x"}]), 'did you mean "reference"'),
    ],
)
def test_invalid_input_raises_error_with_hint(call, expected_text):
    with pytest.raises(et.InputError, match=re.escape(expected_text)):
        call()

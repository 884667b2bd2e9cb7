"""The widgets and the notebooks in a real JupyterLab: one server, one page and two kernel starts."""

import json
import os
import re
import signal
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser.lab import ROOT, Notebook, serve_jupyterlab
from tests.notebook.kernel import list_cell_sources
from tests.views.small_runs import CAPABILITIES, INJECTION_PAYLOAD, make_view_cases, make_view_outputs

pytestmark = pytest.mark.browser

CELLS = {
    "setup": f"""%run "{ROOT / "tests/views/small_runs.py"}"
baseline, candidate = make_scored_runs()
comparison = et.compare(baseline, candidate)

def always_yes(case):
    return '{{"rationale": "It is.", "label": "YES"}}'

judge = et.judges.get("polite", system=always_yes, criterion="Is it polite?")

def create_label_widget(case_count, directory):
    cases, outputs = make_view_cases()[:case_count], make_view_outputs({{0}})[:case_count]
    return et.label(et.judge(cases, outputs, judge, to=directory, resume=True, progress=False))""",
    "failures": "failures = et.explore(candidate); failures",
    "flips": "flips = et.explore(comparison); flips",
    "threshold": "slider = et.explore(make_calibration()); slider",
    "label": 'create_label_widget(1, "judged")',
    "vote": """outputs_by_model = {"old": make_view_outputs(())[:1], "new": make_view_outputs({0})[:1]}
arena = et.judges.Arena(make_view_cases()[:1], outputs_by_model, scope="all")
et.vote(arena, "votes.jsonl")""",
    "scored": "candidate",
    "comparison": "comparison",
    "decision": "et.gate(comparison)",
    "chart": 'candidate.chart(["capability", "topic", "reference"]).properties(width=300)',
    "notebook": "",
    "expression": "",
}

BOT_SOURCE = """import time

requested_ids = []

def answer(case):
    requested_ids.append(case["id"])
    if len(requested_ids) == 3:
        print("blocked", flush=True)
        time.sleep(60)
    return "30 days"
"""


@pytest.fixture(scope="module")
def lab(chromium, tmp_path_factory):
    directory = tmp_path_factory.mktemp("lab")
    with serve_jupyterlab(directory) as (url, token):
        notebook = Notebook(chromium, url, token, directory / "work", CELLS)
        notebook.run_cell("setup")
        yield notebook
        notebook.page.close()


def locate_listed_ids(output):
    return output.locator(".rows b")


def locate_slider_handle(output):
    """The slider of ipywidgets 7 has no ARIA role."""
    return output.locator("[role=slider], .ui-slider-handle")


def locate_open_id(output):
    return output.locator(".title b")


def assert_text_is_escaped(lab, output, text=INJECTION_PAYLOAD):
    expect(output).to_contain_text(text)
    assert output.locator(".injected, img, mjx-container").count() == 0
    assert lab.page.evaluate("window.injected") is None


def save_screenshots(lab, name, output):
    """Save a screenshot in each theme, if the SCREENSHOTS environment variable names a directory."""
    for scheme in ("dark", "light") if (directory := os.environ.get("SCREENSHOTS")) else ():
        lab.set_theme(scheme)
        output.screenshot(path=Path(directory, f"{name}-{scheme}.png"))


def read_annotations(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def read_labels(lab, directory):
    return [record["value"] for record in read_annotations(lab.work_directory / directory / "labels.jsonl")]


def locate_button(output, title):
    return output.get_by_role("button", name=re.compile(f"(^| ){title}$"))


@contextmanager
def suspend_kernel(lab):
    """Suspend the kernel's process. A sleeping cell would not do, since widgets may be served by a subshell."""
    process_id = lab.evaluate_expression("__import__('os').getpid()")
    os.kill(process_id, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(process_id, signal.SIGCONT)


def test_failures_are_filtered_searched_and_opened(lab):
    output = lab.run_cell("failures")
    assert_text_is_escaped(lab, output)
    expect(output).to_contain_text("16 of 60 cases")
    save_screenshots(lab, "failures", output)
    output.get_by_role("button", name="Next").click()
    expect(locate_listed_ids(output)).to_have_text(["q20", "q22", "q24", "q26", "q28", "q59"])

    output.get_by_label("Outcome").select_option(label="timeout")
    expect(locate_listed_ids(output)).to_have_text(["q59"])
    output.get_by_label("Outcome").select_option(label="fail")
    output.get_by_label("Failed check").select_option(label="not_contains")
    expect(locate_listed_ids(output)).to_have_text(["q8"])
    output.get_by_role("button", name="check: not_contains").click()
    expect(output.get_by_label("Failed check")).to_have_value("any")

    output.locator(".facet button", has_text=CAPABILITIES[2]).click()
    expect(locate_listed_ids(output)).to_have_text(["q2", "q8", "q14", "q20", "q26"])
    expect(output.get_by_label("Capability")).to_have_value(CAPABILITIES[2])
    output.get_by_label("Any column").select_option(label="topic")
    expect(output).to_contain_text("By topic")
    output.get_by_label("Its value").select_option(label="returns")
    expect(locate_listed_ids(output)).to_have_text(["q2", "q8", "q14"])

    output.locator(".rows button", has_text="q14").click()
    expect(locate_open_id(output)).to_have_text("q14")
    for part in ("return order 14?", "You have 30 days", "within 14 days", "warranty", "find_order", "expected"):
        expect(output.locator(".case")).to_contain_text(part)

    output.get_by_label("Search").press_sequentially("GIFT cards")
    expect(locate_listed_ids(output)).to_have_text(["q8"])
    assert lab.evaluate_expression("failures.selection['id'].to_list()") == ["q8"]
    expect(output.get_by_label("Search")).to_have_value("GIFT cards")
    assert_text_is_escaped(lab, output, CAPABILITIES[2])


def test_shortcuts_mark_flips_without_reaching_jupyter(lab):
    output, marks_path = lab.run_cell("flips"), lab.work_directory / "marks.jsonl"
    assert_text_is_escaped(lab, output)
    expect(output.locator("del")).to_have_text(["30"])
    expect(output.locator("ins")).to_have_text(["14"])
    original_cells = lab.get_cells()
    output.locator(".title").click()
    for key, name in [("ArrowDown", "q2"), ("j", "q4"), ("ArrowRight", "q6"), ("k", "q4"), ("ArrowUp", "q2")]:
        lab.page.keyboard.press(key)
        expect(locate_open_id(output)).to_have_text(name)
    assert not marks_path.exists()

    # In a notebook these keys add, cut, delete and convert cells.
    lab.page.keyboard.type("abxddm")
    for key, name in [("1", "q4"), ("2", "q6"), ("3", "q8")]:
        lab.page.keyboard.press(key)
        expect(locate_open_id(output)).to_have_text(name)
    output.get_by_role("button", name="2 Bad label").click()
    expect(locate_open_id(output)).to_have_text("q10")
    lab.page.keyboard.press("k")
    expect(locate_open_id(output)).to_have_text("q8")
    lab.page.keyboard.press("0")
    expect(output).to_contain_text("3 of 12 marked")
    assert [(mark["id"], mark["value"]) for mark in read_annotations(marks_path)] == [
        ("q2", "real"),
        ("q4", "bad label"),
        ("q6", "scorer fault"),
        ("q8", "bad label"),
        ("q8", None),
    ]
    assert lab.get_cells() == original_cells
    assert lab.page.evaluate("jupyterapp.shell.currentWidget.content.activeCellIndex") == list(CELLS).index("flips")
    save_screenshots(lab, "flips", output)


def test_failure_is_marked_cleared_and_restored(lab):
    output = lab.run_cell("failures", 'failures = et.explore(candidate, marks="failures.jsonl"); failures')
    locate_button(output, "Scorer fault").click()
    expect(output).to_contain_text("1 of 60 marked")
    for key, open_id, text in [("k", "q0", "1 of 60"), ("0", "q0", "Marks will be saved"), ("u", "q0", "1 of 60")]:
        lab.page.keyboard.press(key)
        expect(locate_open_id(output)).to_have_text(open_id)
        expect(output).to_contain_text(text)
    expect(locate_button(output, "Scorer fault")).to_have_attribute("aria-pressed", "true")
    assert lab.evaluate_expression("failures.marked.select('id', 'mark').rows()") == [["q0", "scorer fault"]]


def test_slider_updates_rates_and_crossed_pairs(lab):
    output = lab.run_cell("threshold")
    expect(locate_slider_handle(output)).to_be_visible()
    assert lab.evaluate_expression("slider.threshold == slider.calibration.candidate")
    track = output.locator(".noUi-base, .ui-slider")
    track.click(position={"x": track.bounding_box()["width"] * 0.3, "y": 1})
    expect(output.locator(".tile b")).to_have_text(["0.3", "50.0%", "0.0%"])
    expect(track.locator("..")).not_to_have_class(re.compile("noUi-state-tap"))
    locate_slider_handle(output).press("ArrowRight")
    expect(output.locator(".tile b")).to_have_text(["0.31", "48.3%", "0.0%"])
    expect(locate_open_id(output)).to_have_text("wrong31")
    assert_text_is_escaped(lab, output)
    save_screenshots(lab, "threshold", output)
    assert lab.evaluate_expression("slider.selection['value'].min()") == 0.31


def test_label_is_saved(lab):
    output = lab.run_cell("label")
    assert_text_is_escaped(lab, output)
    save_screenshots(lab, "label", output)
    locate_button(output, "NO").click()
    expect(output).to_contain_text("1 of 1 marked")
    assert [mark["value"] for mark in read_annotations(lab.work_directory / "judged/labels.jsonl")] == ["NO"]


def test_double_click_and_held_key_label_one_item_each(lab):
    output = lab.run_cell("label", 'create_label_widget(6, "double")')
    mouse, keyboard = lab.page.mouse, lab.page.keyboard
    locate_button(output, "YES").click()
    expect(output.locator(".position")).to_have_text("Item 2")
    mouse.down(click_count=2)  # the kernel has replied between the two clicks
    mouse.up(click_count=2)
    keyboard.down("1")
    expect(output.locator(".position")).to_have_text("Item 3")
    keyboard.down("1")
    keyboard.up("1")
    keyboard.press("ArrowLeft")
    expect(output.locator(".position")).to_have_text("Item 2")
    assert read_labels(lab, "double") == ["YES", "NO"]


def test_actions_while_kernel_is_busy_label_only_displayed_item(lab):
    output = lab.run_cell("label", 'create_label_widget(6, "busy")')
    expect(output.locator(".position")).to_have_text("Item 1")
    with suspend_kernel(lab):
        for title in ("YES", "YES", "YES"):
            locate_button(output, title).click()
        lab.page.keyboard.press("1")
        expect(output.get_by_role("alert")).to_contain_text("The kernel has not replied")
    expect(output.get_by_role("alert")).to_be_hidden()
    expect(output.locator(".position")).to_have_text("Item 2")
    expect(output).to_contain_text("1 of 6 marked")
    assert read_labels(lab, "busy") == ["YES", "NO"]


def test_skipped_item_is_reported_and_label_is_undone(lab):
    output = lab.run_cell("label", 'create_label_widget(6, "skipped")')
    locate_button(output, "Next").click()
    expect(output).to_contain_text("Item 1 has no label")
    lab.page.keyboard.press("2")
    expect(output).to_contain_text("1 later label cannot correct a rate")
    save_screenshots(lab, "skipped", output)
    locate_button(output, "Go to item 1").click()
    expect(output.locator(".position")).to_have_text("Item 1")
    lab.page.keyboard.press("1")
    expect(output).not_to_contain_text("has no label")
    lab.page.keyboard.press("u")
    expect(output).to_contain_text("Item 1 has no label")
    assert read_labels(lab, "skipped") == ["YES", "NO", None]


def test_vote_is_attributed_to_chosen_model(lab):
    output = lab.run_cell("vote")
    assert_text_is_escaped(lab, output)
    save_screenshots(lab, "vote", output)
    correct_side = "A" if "within 30 days" in output.locator(".side").first.inner_text() else "B"
    locate_button(output, correct_side).click()
    expect(output).to_contain_text("1 of 1 marked")
    assert lab.evaluate_expression("et.rank('votes.jsonl').table['model'].to_list()") == ["old", "new"]


@pytest.mark.parametrize("name", ["scored", "comparison", "decision"])
def test_result_renders_as_html(lab, name):
    output = lab.run_cell(name)
    expect(output.locator(".tile", has_text="44 of 60")).to_be_visible()
    assert_text_is_escaped(
        lab, output, {"scored": CAPABILITIES[2], "comparison": INJECTION_PAYLOAD, "decision": "11 regressed"}[name]
    )
    save_screenshots(lab, name, output)


def test_chart_renders_complete_labels_offline(lab):
    output = lab.run_cell("chart")
    label = output.locator(
        "svg text", has_text=f"{CAPABILITIES[2]} / exchanges / You have 30 days from delivery. (n = 14)"
    )
    expect(label).to_be_visible()
    assert label.bounding_box()["x"] >= output.locator("figure svg").bounding_box()["x"]
    save_screenshots(lab, "chart", output)
    assert lab.external_requests == []


def test_misspelled_parameter_stops_notebook_with_message_only(lab):
    *sources, check_source = list_cell_sources("flips", canddiate="runs/new")[:3]
    lab.run_sources(sources, "canddiate")
    output = lab.start_cell("notebook", check_source)
    expect(output).to_have_text(re.compile(r'^InputError: unknown parameter "canddiate"; did you mean [^\n]*\s*$'))


def test_flips_notebook_labels_only_example_and_reads_output_files(lab):
    output = lab.run_sources(list_cell_sources("flips"), "check_parameters")
    expect(output.locator(".banner")).to_contain_text("These results are for the example")
    save_screenshots(lab, "example", output)
    for name, rows in {"cases": make_view_cases(), "old": make_view_outputs(()), "new": make_view_outputs({1})}.items():
        (lab.work_directory / f"{name}.json").write_text(json.dumps(rows))
    sources = list_cell_sources("flips", cases="cases.json", baseline="old.json", candidate="new.json", common="false")
    expect(lab.run_sources(sources, "check_parameters")).to_be_empty()
    expect(lab.run_sources(sources[3:], "decision.verdict").locator(".tile", has_text="59 of 60")).to_be_visible()
    assert lab.evaluate_expression("common") is False


def test_run_notebook_resumes_after_interrupt(lab):
    (lab.work_directory / "bot.py").write_text(BOT_SOURCE)
    (lab.work_directory / "bot.toml").write_text('cases = "bot.json"\n[systems.baseline]\nfunction = "bot:answer"')
    (lab.work_directory / "bot.json").write_text(json.dumps(make_view_cases()[:4]))
    sources = list_cell_sources("run", config="bot.toml")
    lab.run_sources(sources, "project.cases.head")
    output = lab.start_cell("notebook", next(source for source in sources if "project.generate" in source))
    expect(output).to_contain_text("blocked")
    lab.interrupt_kernel()
    error_output = output.locator("[data-mime-type$=stderr], [data-mime-type$=error]").last
    expect(error_output).to_have_text(re.compile(r"^KeyboardInterrupt: Interrupted. 2 of 4 .*resume=True[^\n]*\s*$"))

    lab.run_sources(list_cell_sources("run", config="bot.toml", resume="true"), "project.generate")
    assert len(list((lab.work_directory / "runs").iterdir())) == 1
    assert lab.evaluate_expression("__import__('bot').requested_ids") == ["q0", "q1", "q2", "q2", "q3"]

    output = lab.start_cell("notebook", "print('blocked', flush=True); __import__('time').sleep(60)")
    expect(output).to_contain_text("blocked")
    lab.interrupt_kernel()
    expect(output).to_have_text(re.compile(r"^blocked\s*KeyboardInterrupt\s*$"))


def test_calibrate_notebook_freezes_displayed_threshold(lab):
    output = lab.run_sources(list_cell_sources("calibrate", scorers="token_f1"), "et.explore")
    expect(locate_slider_handle(output)).to_be_visible()
    lab.run_cell("expression", "explorer.move(0.5)")
    locate_button(output, "Freeze at 0.5").click()
    expect(output.locator(".frozen")).to_contain_text(re.compile(r"eval.toml: \"token_f1\(.*threshold=0.5\b"))
    assert lab.evaluate_expression("explorer.frozen.threshold") == 0.5
    save_screenshots(lab, "frozen", output)


def test_rank_notebook_collects_and_ranks_votes(lab):
    sources = list_cell_sources("rank")
    output = lab.run_sources([source for source in sources if "ranking and" not in source], "et.vote(")
    locate_button(output, "TIE").click()
    expect(output).to_contain_text("1 of 50 marked")
    expect(lab.run_cell("notebook", sources[-1])).to_contain_text("ratings from 1 vote")


def test_lesson_check_rejects_denial_and_table_shows_context(lab):
    sources = list_cell_sources("lessons/05-overlap")
    answers = 'wrong_answer, right_answer = reference.replace("90", "9"), "It is not 90 days"'
    output = lab.run_sources([*sources[:2], sources[-2], answers, sources[-1]], "def is_denial")
    expect(output).to_contain_text("no negation")
    output = lab.run_sources(list_cell_sources("lessons/10-judges"), "calibration.disagreements")
    expect(output.locator("th").first).to_have_text("context")
    expect(output).not_to_contain_text("…")
    save_screenshots(lab, "lesson", output)
    assert_text_is_escaped(lab, lab.run_cell("notebook", f"pl.DataFrame({{'text': [{INJECTION_PAYLOAD!r}]}})"))


def test_widget_reports_lost_kernel_and_annotations_persist(lab):
    lab.run_cell("setup")
    source = 'flips = et.explore(comparison, marks="kept.jsonl"); flips'
    output = lab.run_cell("flips", source)
    output.get_by_role("button", name="3 Scorer fault").click()
    expect(locate_open_id(output)).to_have_text("q2")
    lab.page.keyboard.press("2")
    expect(locate_open_id(output)).to_have_text("q4")
    label_output = lab.run_sources(list_cell_sources("judge"), "et.label")
    labeled_count = int(re.search(r"(\d+) of \d+ marked", label_output.locator(".annotator").inner_text())[1])
    locate_button(label_output, "YES").click()
    expect(label_output).to_contain_text(f"{labeled_count + 1} of")

    lab.restart_kernel()
    exposes_kernel_status = not version("ipywidgets").startswith("7.")
    if not exposes_kernel_status:
        locate_button(label_output, "YES").click()
        expect(label_output.get_by_role("alert")).to_contain_text("has not replied")
    else:
        for stale_output in (output, label_output):
            expect(stale_output.get_by_role("alert")).to_contain_text("lost its kernel")
    save_screenshots(lab, "disconnected", label_output)
    assert lab.evaluate_expression("'flips' in globals()") is False
    expect(lab.run_sources(list_cell_sources("judge"), "et.label")).to_contain_text(f"{labeled_count + 1} of")
    lab.run_cell("setup")
    output = lab.run_cell("flips", source)
    expect(output).to_contain_text("2 of 12 marked")
    expect(locate_open_id(output)).to_have_text("q4")
    assert lab.evaluate_expression("flips.marked.select('id', 'mark').rows()") == [
        ["q0", "scorer fault"],
        ["q2", "bad label"],
    ]
    expect(output.get_by_role("alert")).to_be_hidden()
    if exposes_kernel_status:
        lab.shut_down_kernel()
        expect(output.get_by_role("alert")).to_contain_text("lost its kernel")

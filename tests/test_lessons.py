"""Each lesson runs on its defaults with no model or sandbox; its starter is not yet solved, and its solution is."""

import html
import json
import re
import sys
import tempfile

import polars as pl
import pytest

import evaltools as et
from evaltools.views.lessons import check
from tests.notebook.kernel import execute_cell, execute_notebook, list_cell_sources

HOME = et.example.HOME
LESSONS = sorted((HOME / "notebooks" / "lessons").glob("*.ipynb"))


def read_bundled_data():
    directories = [HOME / "data" / name for name in ("lessons", "judging")]
    return {path: path.read_bytes() for directory in directories for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def working_directory(monkeypatch, tmp_path):
    """An empty working directory, on a machine with no model libraries and no bubblewrap."""
    for name in ("learner", "temporary"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "learner")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.setenv("PATH", "")
    for library in ("transformers", "sentence_transformers", "huggingface_hub"):
        monkeypatch.setitem(sys.modules, library, None)
    with pl.Config():
        yield tmp_path / "learner"


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_exercise_fails_with_starter_and_passes_with_solution(lesson, working_directory):
    cells = json.loads(lesson.read_text(encoding="utf-8"))["cells"]
    source_by_tag = {tag: "".join(cell["source"]) for cell in cells for tag in cell["metadata"].get("tags", [])}
    original_data, namespace = read_bundled_data(), {"__name__": "__main__"}
    for index, cell in enumerate(cells):
        if cell["cell_type"] == "code":
            execute_cell("".join(cell["source"]), namespace, f"<{lesson.stem} {index}>")
    assert namespace["live"] is False

    starter = execute_cell(source_by_tag["check"], namespace, "<check>")
    assert not starter.solved
    assert not starter.error
    assert repr(starter).startswith("NOT YET")

    solution = re.fullmatch(r"(?s)<details>.*?```python\n(.*?)```.*</details>", source_by_tag["solution"])[1]
    execute_cell(solution, namespace, f"<{lesson.stem} solution>")
    assert execute_cell(source_by_tag["check"], namespace, "<check>").solved

    if "temp_directory" in namespace:
        namespace["temp_directory"].cleanup()
    assert not list(working_directory.iterdir())
    assert read_bundled_data() == original_data


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_introduction_says_how_to_open_lesson(lesson):
    introduction = "".join(json.loads(lesson.read_text(encoding="utf-8"))["cells"][0]["source"])
    assert "`evaltools init`" in introduction and f"`jupyter lab notebooks/lessons/{lesson.name}`" in introduction


def test_overlap_exercise_rejects_denial_of_fact(working_directory):
    namespace, _ = execute_notebook("lessons/05-overlap", "check_parameters")
    namespace["reference"] = "On the Team plan, deleted files stay in the trash for 90 days."
    namespace["wrong_answer"] = namespace["reference"].replace("90", "9")
    denials = ["It is not 90 days", "It isn’t 90 days.", "Never 90 days, sorry.", "You get less than 90 days."]
    for answer in [*denials, "You have 90 days to undo it.", "Note: restoring works within 90 days."]:
        namespace["right_answer"] = answer
        progress = execute_cell(list_cell_sources("lessons/05-overlap")[-1], namespace, "<check>")
        assert ("no negation" in progress.hint) if answer in denials else progress.solved


def test_gate_solution_states_smallest_size(working_directory):
    namespace, _ = execute_notebook("lessons/08-flips-and-the-gate", "def simulate_comparison")
    execute_cell(list_cell_sources("lessons/08-flips-and-the-gate")[-2], namespace, "<exercise>")
    smallest_size = next(size for size in range(100, 2000, 100) if namespace["get_verdict"](size) == "pass")
    assert f"first passes at {smallest_size} cases" in LESSONS[7].read_text(encoding="utf-8")


def test_judge_lesson_displays_complete_context_of_disagreements(working_directory):
    namespace, values = execute_notebook("lessons/10-judges", "calibration.disagreements")
    page = html.unescape(values[-1]._repr_html_())
    assert values[-1].height and all(context in page for context in values[-1]["context"])
    namespace["temp_directory"].cleanup()


def test_guide_links_every_lesson():
    guide = (HOME / "docs" / "choosing.md").read_text(encoding="utf-8")
    assert set(re.findall(r"lessons/([\w-]+\.ipynb)", guide)) == {lesson.name for lesson in LESSONS}
    assert LESSONS


@pytest.mark.parametrize("name", ["baseline", "candidate"])
def test_recorded_outputs_match_example_bot(name, tmp_path):
    recorded = et.read_outputs(HOME / "data" / "lessons" / f"{name}.jsonl")
    generated = et.example.project().generate(name, to=tmp_path).outputs
    assert generated.select(recorded.columns).equals(recorded), "run `python data/lessons/record.py bot`"


def test_check_returns_hint_of_first_failed_step():
    result = check({"first": lambda: True, "second": lambda: False, "third": lambda: False})
    assert repr(result) == "NOT YET: Step 2 of 3 fails.\n\nsecond"
    assert check({"only": lambda: True}).solved


def test_check_reports_exception_as_escaped_text():
    result = check({"Give a number.": lambda: int("<b>")})
    assert not result.solved
    assert "ValueError" in repr(result)
    assert "&lt;b&gt;" in result._repr_html_()


def test_check_rejects_empty_steps():
    with pytest.raises(et.InputError, match="steps is empty"):
        check({})

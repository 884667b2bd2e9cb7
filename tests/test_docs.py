"""The manual's examples run and give their commented results, and its commands, settings and links are valid."""

import ast
import asyncio
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import evaltools as et
from evaltools.cli import build_parser
from evaltools.config import build_dataclass
from evaltools.project_config import ProjectConfig
from tests.conftest import ROOT
from tests.mock_batch_server import MockBatchServer

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), *sorted((ROOT / "data").rglob("README.md"))]
MODEL_PAGE_NAMES = {"calibration", "perplexity", "models", "generation"}
RESULT_COMMENT_PATTERN = re.compile(r'\s+# (True|False|None|-?[\d.]+|".*"|\[.*\])(?:: .*)?')


def read_code_blocks(page, *languages):
    blocks = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"))
    return [code for block_language, code in blocks if block_language in languages]


def build_response(call):
    """Return a fixed answer or, for a judge's request, the last label in its schema."""
    if schema := call.body.get("response_format", {}).get("json_schema", {}).get("schema"):
        return f'{{"rationale": "r", "label": "{schema["properties"]["label"]["enum"][-1]}"}}'
    return "Within 30 days."


@pytest.fixture
def namespace(tmp_path, monkeypatch):
    """The variables and files that the examples use without defining them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    et.example.copy_example_project()
    cases = et.read_cases("data/golden_v1.jsonl").drop_nulls("reference").gather_every(30)
    cases = cases.with_columns(context=pl.lit("Refunds take 30 days."))
    outputs = cases.select("id", output="reference")
    refusals = outputs.with_columns(output=pl.lit("I can't help with that."))
    et.write_table(cases, "cases.jsonl")
    shutil.copy("data/corpus.jsonl", "corpus.jsonl")
    pairs = (ROOT / "data" / "pairs_held_out.jsonl").read_text(encoding="utf-8").splitlines(keepends=True)
    Path("pairs.jsonl").write_text("".join(pairs[:120]), encoding="utf-8")
    et.write_table(pl.read_ndjson("pairs.jsonl"), "pairs.csv")
    with MockBatchServer(build_response) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        for key in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
            monkeypatch.setenv(key, "test-key")
        yield {
            "et": et,
            "cases": cases,
            "outputs": outputs,
            "refusals": refusals,
            "system": server.openai(),
            "server": server,
        }


def run_example(code, filename, namespace):
    """Execute `code`, and compare each top-level expression with the result in its comment.

    A result is a Python literal after the expression, optionally followed by `: explanation`, or a string on a comment
    line of its own. A float must match to the number of decimals shown.
    """
    lines = [*code.splitlines(), ""]
    for statement in ast.parse(code).body:
        if not isinstance(statement, ast.Expr):
            exec(compile(ast.Module([statement], []), filename, "exec"), namespace)
            continue
        actual = eval(compile(ast.Expression(statement.value), filename, "eval"), namespace)
        line_remainder = lines[statement.end_lineno - 1].encode()[statement.end_col_offset :].decode()
        if (next_line := lines[statement.end_lineno]).startswith("# "):
            assert actual == next_line.removeprefix("# ")
        elif match := RESULT_COMMENT_PATTERN.fullmatch(line_remainder):
            expected = ast.literal_eval(match[1])
            if isinstance(expected, float):
                actual = round(actual, len(match[1].partition(".")[2]))
            assert actual == expected, ast.unparse(statement)


@pytest.mark.parametrize(
    "code", ["1 + 1  # 3", "2 / 3  # 0.66", "1 == 1  # False", "'é'  # \"e\"", "[1]  # [2]", "1  # 0: why", "'a'\n# b"]
)
def test_run_example_rejects_wrong_result(code):
    with pytest.raises(AssertionError):
        run_example(code, "example", {})


def make_page_param(page):
    return pytest.param(page, id=page.stem, marks=[pytest.mark.models] * (page.stem in MODEL_PAGE_NAMES))


@pytest.mark.parametrize("page", [make_page_param(page) for page in PAGES if read_code_blocks(page, "python")])
def test_python_examples_give_commented_results(page, namespace, request):
    namespace |= SETUP_BY_PAGE.get(page.stem, lambda common, request: {})(SimpleNamespace(**namespace), request)
    for code in read_code_blocks(page, "python"):
        run_example(code, page.name, namespace)
    if "test_release" in namespace:
        et.promote(et.project().score(et.project().generate("candidate")), "first")
        namespace["test_release"](Path("again"))
    if page.stem == "judges":
        assert asyncio.run(namespace["answer"]("How long?", "30 days")) == "30 days"


def save_two_runs(common, request):
    for name, outputs in (("baseline", common.outputs), ("candidate", common.refusals)):
        et.score(common.cases, outputs).save(f"runs/{name}")
    return {"scored": et.load("runs/candidate")}


def set_up_exploring(common, request):
    save_two_runs(common, request)
    flips = et.explore(et.compare("runs/baseline", "runs/candidate"))
    flips.mark("bad label")
    return {"flips": flips}


def set_up_judges(common, request):
    async def bot(question, context):
        return context

    open_cases = [{"id": "case-1", "input": "Write a greeting."}]
    return {
        "bot": bot,
        "to": "judgments/cheaply",
        "models": ["small", "medium", "large"],
        "prompts": open_cases,
        "run_a": [{"id": "case-1", "output": "Hi."}],
        "run_b": [{"id": "case-1", "output": "Yo."}],
    }


def set_up_judge_calibration(common, request):
    judge = et.judges.get("faithfulness", system=common.system)
    old, new = (et.judge(common.cases, outputs, judge, to="judged") for outputs in (common.outputs, common.refusals))
    for judgments, label in ((old, "YES"), (new, "NO")):
        judgments.add_labels(common.cases.select("id", label=pl.lit(label)), by="model", random=True)
    return {"old": old, "new": new, "before": common.outputs, "after": common.refusals}


def set_up_importing(common, request):
    shutil.copy(next((ROOT / "tests" / "importers").rglob("promptfoo*.json")), "results.json")
    return {}


def set_up_ranking(common, request):
    models = ["current-model", "new-model"]
    prompts = [{"id": f"p{i}", "input": f"Write poem {i}.", "capability": "billing"} for i in range(8)]
    votes = [
        {"prompt_id": f"p{i}", "model_a": models[0], "model_b": models[1], "winner": models[i % 2]} for i in range(4)
    ]
    outputs = {model: [{"id": prompt["id"], "output": f"A poem by {model}"} for prompt in prompts] for model in models}
    return {
        "prompts": prompts,
        "outputs_by_model": outputs,
        "votes_so_far": et.write_table(pl.DataFrame(votes), "votes.csv"),
        "judge": et.judges.get("pairwise", system=common.system),
        "arena": et.judges.Arena(prompts, outputs),
    }


def set_up_behavior(common, request):
    save_two_runs(common, request)
    texts = {"answer": "The limit is {} seats.", "refuse": "No can do, ticket {}."}
    rows = [
        {"output": text.format(index), "expected_behavior": label}
        for label, text in texts.items()
        for index in range(10)
    ]
    widget = et.label_behavior(et.score(rows), to="behavior_labels.jsonl", n=20)
    for index in range(20):
        widget.mark(list(texts)[index % 2])
    return {}


SETUP_BY_PAGE = {
    "behavior": set_up_behavior,
    "ranking": set_up_ranking,
    "citations": lambda common, request: {"ids": ["refunds"]},
    "execution": lambda common, request: request.getfixturevalue("sandbox") or {},
    "models": lambda common, request: (
        save_two_runs(common, request) | {"my_model": SimpleNamespace(encode=lambda texts: np.ones((len(texts), 2)))}
    ),
    "exploring": set_up_exploring,
    "judges": set_up_judges,
    "judge-calibration": set_up_judge_calibration,
    "importing": set_up_importing,
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_commands_settings_and_links_are_valid(page):
    for line in re.findall(
        r"(?m)^(?: *- run: )?evaltools ([^#\n]+)", "".join(read_code_blocks(page, "", "sh", "yaml"))
    ):
        if "[" not in line:
            build_parser().parse_args(shlex.split(line))  # raises SystemExit on an invalid command
    for text in read_code_blocks(page, "toml"):
        table = tomllib.loads(text)
        project = et.Project(ROOT, build_dataclass(ProjectConfig, table, page.name))
        assert {key: getattr(project.policy, key) for key in table.get("gate", {})} == table.get("gate", {})
    for target, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        linked_path = page.parent / (target or page.name)
        assert linked_path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked_path.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], anchor


def test_readme_walkthrough_fails_the_gate_on_a_regression(tmp_path):
    readme = PAGES[0]
    for name, language in (("cases.csv", "csv"), ("bot.py", "python"), ("eval.toml", "toml")):
        (tmp_path / name).write_text(read_code_blocks(readme, language)[-1], encoding="utf-8")
    processes = []
    for line in read_code_blocks(readme, "sh")[-1].splitlines():
        if line.startswith("#"):
            (tmp_path / "bot.py").write_text((tmp_path / "bot.py").read_text().replace("30 days", "two weeks"))
        else:
            command = [sys.executable, "-m", *shlex.split(line)]
            processes.append(subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False))
    *_, compared, reported, gated = processes
    assert [process.returncode for process in processes] == [0] * 6 + [1], [process.stderr for process in processes]
    assert 'expected "30 days"; found "You have two weeks."' in compared.stdout
    assert "1 regressed" in Path(reported.stdout.splitlines()[-1]).read_text(encoding="utf-8")
    assert gated.stdout.startswith("FAIL: Cases that must pass did not: refund")

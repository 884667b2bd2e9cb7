import json
import re
import subprocess
import sys
from pathlib import Path

import nbformat

from evaltools.cli import main
from tests.makers import make_scored_pair, read_directory_files, write_jsonl
from tests.reports.pages import download_csv, open_report


def test_invalid_parameter_writes_no_files(tmp_path, capsys):
    make_scored_pair(1, 0, 0, 0)[0].save(tmp_path)
    original_files = read_directory_files(tmp_path)
    for parameter, message in (
        ("bye=topic", 'did you mean "by"'),
        ("most=many", "type of its default"),
        ("by=topic", "column to slice by"),
    ):
        assert main(["report", str(tmp_path), "--no-baseline", "-p", parameter]) == 2
        assert message in capsys.readouterr().err
    assert read_directory_files(tmp_path) == original_files


def test_batch_of_user_notebooks_ignores_installed_kernelspec(tmp_path, monkeypatch, capsys):
    (tmp_path / "kernels" / "python3").mkdir(parents=True)
    (tmp_path / "kernels" / "python3" / "kernel.json").write_text(
        '{"argv": ["false"], "language": "python", "display_name": "x"}'
    )
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    cells = [
        nbformat.v4.new_code_cell('version = "0"\nloud = True', metadata={"tags": ["parameters"]}),
        nbformat.v4.new_code_cell("print(repr(version), repr(loud), '<b>')"),
        nbformat.v4.new_code_cell(
            "import altair as alt\nNone if loud else alt.Chart(alt.Data(values=[{'x': 1}])).mark_point()"
        ),
    ]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), "mine.ipynb")
    Path("sets.csv").write_text("version,loud\n1.10,false\n007,\n")
    assert main(["report", "--notebook", "mine.ipynb", "--batch", "sets.csv"]) == 0
    index = Path(capsys.readouterr().out.splitlines()[-1])
    first, second = ((index.parent / name).read_text() for name in re.findall(r'href="(.*?)"', index.read_text()))
    assert "&#39;1.10&#39; False &lt;b&gt;" in first and "<svg" in first and "vega-embed" not in first
    assert "&#39;007&#39; True" in second


def test_cli_reports_gsm8k_comparison(public_data, chromium, tmp_path):
    rows = [
        json.loads(line) for line in (public_data / "gsm8k" / "example_model_solutions.jsonl").read_text().splitlines()
    ]
    write_jsonl(
        tmp_path / "cases.jsonl",
        [{"id": i, "input": row["question"], "reference": row["ground_truth"]} for i, row in enumerate(rows)],
    )

    def run_cli(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "evaltools", *arguments], cwd=tmp_path, capture_output=True, text=True, check=True
        )

    for model in ("175b_finetuning", "175b_verification"):
        write_jsonl(tmp_path / "out.jsonl", [{"id": i, "output": row[model]["solution"]} for i, row in enumerate(rows)])
        run_cli("score", "cases.jsonl", "out.jsonl", "--to", model, "--scorer", "numeric")
    process = run_cli("report", "175b_verification", "--baseline", "175b_finetuning")
    page_path = Path(process.stdout.splitlines()[-1])
    html = page_path.read_text()
    assert all(text in html for text in ("458 of 1,319", "742 of 1,319", "76 regressed", "360 fixed"))
    assert process.stderr == ""
    assert page_path.stat().st_size < 2_000_000
    with open_report(chromium, page_path) as page:
        exported_rows = {row["id"]: row for row in download_csv(page)}
    for index, row in enumerate(rows):
        if row["175b_finetuning"]["is_correct"] != row["175b_verification"]["is_correct"]:
            exported_row = exported_rows[str(index)]
            assert exported_row["change"] == ("fixed" if row["175b_verification"]["is_correct"] else "regressed")
            assert exported_row["candidate_output"].removeprefix("'") == row["175b_verification"]["solution"]

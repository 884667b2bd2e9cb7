import pytest

import evaltools as et
from evaltools.cli import main
from tests.makers import make_cases, make_outputs


@pytest.fixture
def scored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scored = et.score(make_cases(3), make_outputs([True, True, False]))
    scored.save("run")
    return scored


@pytest.mark.parametrize(
    ("command", "name", "content"),
    [
        ("score run --failures", "latin.csv", "id,input\na,café\n".encode("cp1252")),
        ("score run --failures", "header_only.csv", b"id,input\n"),
        ("compare run run --flips", "broken.jsonl", b'{"id": "a",\n'),
        ("gate run run --junit", "helper.py", b"X = 1\n"),
        ("gate run run --junit", "pom.xml", b'<?xml version="1.0"?>\n<project/>\n'),
        ("gate run run --markdown", "helper.py", b"X = 1\n"),
    ],
)
def test_unrecognized_file_is_not_modified(scored, tmp_path, capsys, command, name, content):
    (tmp_path / name).write_bytes(content)
    assert main([*command.split(), name]) == 2
    assert "delete the file first" in capsys.readouterr().err
    assert (tmp_path / name).read_bytes() == content


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_failures_replace_empty_file_and_empty_failures(scored, tmp_path, suffix):
    (path := tmp_path / f"failures.{suffix}").touch()
    et.write_table(scored.failures.clear(), path)
    assert et.read_cases(et.write_table(scored.failures, path))["id"].to_list() == ["c2"]

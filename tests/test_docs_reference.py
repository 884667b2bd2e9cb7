"""The reference pages list exactly the commands, options, configuration keys and public names of the code."""

import argparse
import dataclasses
import re
import tomllib
import types
import typing
from collections.abc import Mapping, Sequence

import pytest

import evaltools as et
from evaltools.cli import build_parser, main
from evaltools.judges.config import SCORING_KEYS
from evaltools.judges.registry import _JudgeSettings
from evaltools.project_config import _GENERATE_KEYS, ProjectConfig
from evaltools.runs.prices import Prices
from evaltools.scorers.registry import get_builtin_scorers
from tests.conftest import ROOT

TOML_TYPE_NAMES = {bool: "boolean", int: "integer", float: "number", str: "string", Mapping: "table", Sequence: "array"}


def read_page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def read_table_rows(page_name, heading):
    """Return the cells of each body row of the table that directly belongs to `heading`."""
    section = re.search(rf"(?ms)^#+ {heading}\n(.*?)(?=^#|\Z)", read_page(page_name))[1]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in re.findall(r"(?m)^\|.*", section)[2:]]


def find_code_words(cell):
    """Return the first word of each code span in `cell`."""
    return [span.split()[0] for span in re.findall(r"`([^`]+)`", cell)]


def iter_commands(parser, words=()):
    """Yield the name and parser of each leaf command."""
    groups = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    if not groups:
        yield " ".join(words), parser
    for group in groups:
        for word, subparser in group.choices.items():
            yield from iter_commands(subparser, (*words, word))


COMMANDS = dict(iter_commands(build_parser()))


def test_command_reference_lists_every_command():
    assert set(re.findall(r"(?m)^### (.*)", read_page("command-line.md"))) == set(COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_command_reference_lists_every_argument(command):
    rows = read_table_rows("command-line.md", command) + read_table_rows("command-line.md", "Common options")
    meaning_by_name = {name: meaning for cell, meaning in rows for name in find_code_words(cell)}
    actions = [*COMMANDS[command]._actions, *(action for action in build_parser()._actions if action.option_strings)]
    options = {option: action for action in actions for option in action.option_strings}
    assert {name for name in meaning_by_name if name.startswith("-")} == set(options)

    positionals = [name for name in meaning_by_name if not name.startswith("-")]
    documented_nargs = ["?" if name.startswith("[") else "+" if name.endswith("...") else None for name in positionals]
    assert documented_nargs == [action.nargs for action in actions if not action.option_strings]
    for option, action in options.items():
        assert set(action.choices or ()) <= set(find_code_words(meaning_by_name[option])), option
        assert ("Repeatable" in meaning_by_name[option]) == isinstance(action, argparse._AppendAction), option


def test_command_reference_lists_every_exit_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, output in (("passing", "yes"), ("failing", "no")):
        et.score([{"id": str(index), "must_contain": "yes", "output": output} for index in range(20)]).save(name)
    exit_codes = [
        main(["gate", "passing", "passing"]),
        main(["gate", "passing", "failing"]),
        main(["gate", "passing", "absent"]),
        main(["gate", "passing", "passing", "--strict"]),
    ]
    monkeypatch.setattr(et.Decision, "to_markdown", lambda self: 1 / 0)
    exit_codes.append(main(["gate", "passing", "passing", "--markdown"]))
    assert [f"`{code}`" for code in exit_codes] == [row[0] for row in read_table_rows("command-line.md", "Exit codes")]


def get_toml_type_names(annotation):
    """Return the TOML types that `annotation` accepts; types with no TOML form are omitted."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return set().union(*map(get_toml_type_names, arguments))
    if origin is typing.Literal:
        return get_toml_type_names(type(arguments[0]))
    python_type = origin or annotation
    names = [name for base, name in TOML_TYPE_NAMES.items() if base in getattr(python_type, "__mro__", ())]
    return set(names[:1]) or {dict: {"table"}, list: {"array"}, tuple: {"array"}}.get(python_type, set())


def check_rows_match_fields(rows, cls, extra_keys=(), excluded_keys=()):
    """Assert that `rows` give the key, type and default of each field of `cls`, and only `extra_keys` besides."""
    row_by_key = {key: row for row in rows for key in find_code_words(row[0])}
    fields = [field for field in dataclasses.fields(cls) if field.init and field.name not in excluded_keys]
    assert set(row_by_key) == {field.name for field in fields} | set(extra_keys)
    annotations = typing.get_type_hints(cls)
    for field in fields:
        _, type_cell, default_cell, *_ = row_by_key[field.name]
        if type_names := get_toml_type_names(annotations[field.name]):
            assert set(re.findall(r"\w+", type_cell)) - {"or"} == type_names, field.name
        is_required = field.default is field.default_factory is dataclasses.MISSING
        assert (default_cell == "required") == is_required, field.name
        if isinstance(field.default, str | int | float):
            assert tomllib.loads(f"value = {default_cell.strip('`')}")["value"] == field.default, field.name
        else:
            assert not re.fullmatch(r"`[^`]*`", default_cell), field.name


@pytest.mark.parametrize(
    ("heading", "cls", "extra_keys"),
    [
        ("Top level", ProjectConfig, []),
        ("Prices", Prices, []),
        ("Scorers", et.scorers.Scorer, ["name", "pin"]),
        ("Retriever", et.systems.BM25, []),
        ("Judges", _JudgeSettings, ["kind", "system", "strong", "audit", "band", *SCORING_KEYS]),
        ("Gate", et.Policy, []),
    ],
)
def test_configuration_reference_matches_table(heading, cls, extra_keys):
    check_rows_match_fields(read_table_rows("configuration.md", heading), cls, extra_keys)


def test_configuration_reference_lists_generate_keys():
    assert {row[0].strip("`") for row in read_table_rows("configuration.md", "Generate")} == set(_GENERATE_KEYS)


def select_rows(heading, name):
    """Return the rows under `heading` whose fourth column lists the scorer or provider `name`."""
    return [row for row in read_table_rows("configuration.md", heading) if name in find_code_words(row[3])]


@pytest.mark.parametrize("name", et.scorers.names())
def test_configuration_reference_matches_scorer(name):
    common_keys = [field.name for field in dataclasses.fields(et.scorers.Scorer)]
    derived_keys = ["corpus", "learnt", "suite_labels", "databases"]  # computed from the cases
    rows = select_rows("Settings of individual scorers", name)
    check_rows_match_fields(rows, get_builtin_scorers()[name], excluded_keys=common_keys + derived_keys)


@pytest.mark.parametrize("cls", [et.systems.OpenAI, et.systems.Anthropic, et.systems.Local])
def test_configuration_reference_matches_provider(cls):
    check_rows_match_fields(select_rows("Systems", cls.provider), cls, excluded_keys=["api_key"])


@pytest.mark.parametrize("cls", [et.judges.NLI, et.judges.Classifier])
def test_configuration_reference_matches_local_judge(cls):
    check_rows_match_fields(select_rows("Local judge models", cls.__name__.lower()), cls, excluded_keys=["criterion"])


def test_public_api_page_lists_every_export():
    rows = read_table_rows("public-api.md", "Functions and classes")
    documented_names = {f"{row[0].strip('`')}.{name}" for row in rows for name in find_code_words(row[2])}
    submodule_names = {name for name in et.__all__ if isinstance(getattr(et, name), types.ModuleType)}
    exported_names = {f"et.{name}" for name in set(et.__all__) - submodule_names - {"__version__"}}
    for module_name in submodule_names - {"views"}:
        exported_names |= {f"et.{module_name}.{name}" for name in getattr(et, module_name).__all__}
    assert documented_names == exported_names


def test_reports_page_lists_every_view_function():
    documented_names = {re.match(r"`([\w.]+)", row[0])[1] for row in read_table_rows("reports.md", "View functions")}
    module_names = [path.stem for path in (ROOT / "evaltools" / "views").glob("[!_]*.py")]
    assert documented_names == {
        f"{module_name}.{name}"
        for module_name in module_names
        for name in getattr(getattr(et.views, module_name), "__all__", ())
    }


def test_readme_headline_results_match_validation_pages():
    readme = " ".join(read_page("../README.md").split())
    failure_rates = [cell for row in read_table_rows("validation/gate.md", "False failures") for cell in row[1:]]
    failure_rates += [row[-1] for row in read_table_rows("validation/gate.md", "Transient errors")]
    assert f"at most {max(failure_rates, key=lambda cell: float(cell[:-1]))} of the time" in readme
    detection_rate = read_table_rows("validation/gate.md", "Detection rate")[2][-1]
    assert f"detects {float(detection_rate[:-1]):.0f}% of 5-point drops" in readme

    speed_rows = read_table_rows("validation/speed.md", "Speed")
    ratio_by_script = {row[-1]: row[-2] for row in reversed(speed_rows)}  # the first row of each script
    assert f"{ratio_by_script['`scoring.py`']} times as fast as in pydantic-evals" in readme
    assert f"{ratio_by_script['`overlap.py`']} times as fast as rouge-score" in readme


def test_development_page_lists_every_package():
    documented_names = {name for row in read_table_rows("development.md", "Layout") for name in find_code_words(row[0])}
    paths = [path for path in (ROOT / "evaltools").glob("[!_.]*") if path.is_dir() or path.suffix == ".py"]
    assert documented_names == {f"{path.name}/" if path.is_dir() else path.name for path in paths}


def test_development_page_locations_exist():
    rows = read_table_rows("development.md", "Where to find a concept")
    assert [path for row in rows for path in find_code_words(row[1]) if not (ROOT / "evaltools" / path).exists()] == []

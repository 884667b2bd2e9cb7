"""Options that several commands share, and printing of results."""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

import evaltools as et

Arguments = argparse.Namespace
Subparsers = Any
REQUEST_OPTIONS = {
    "concurrency": (int, "concurrent requests"),
    "timeout": (float, "seconds for each request"),
    "retries": (int, "further attempts after a failure"),
    "rate_limit": (float, "requests per minute"),
    "max_cost": (float, "stop once the output directory has cost this much; needs prices"),
    "batch": (bool, "use the provider's batch service, which costs half and takes up to 24 hours"),
}
_STDOUT_STACK: list[Any] = []


def add_command(
    commands: Subparsers, name: str, handler: Callable[[Arguments], int | None], has_json_option: bool = True
) -> argparse.ArgumentParser:
    """Add a command, described by its handler's docstring."""
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=(handler.__doc__ or "").split("\n")[0], description=handler.__doc__
    )
    parser.set_defaults(handler=handler, json=False)
    parser.add_argument("--config", metavar="FILE", help="the eval.toml to use (default: the nearest one)")
    if has_json_option:
        parser.add_argument("--json", action="store_true", help="print only the report, as JSON")
    return parser


def add_table_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scorer",
        action="append",
        metavar="NAME",
        help="a built-in such as numeric or \"regex(pattern='^A')\", module:function, or defaults; repeat for more",
    )
    parser.add_argument(
        "--column", action="append", default=[], metavar="SOURCE=NAME", help="read the column SOURCE as NAME"
    )


def add_request_options(parser: argparse.ArgumentParser) -> None:
    for name, (value_type, help_text) in REQUEST_OPTIONS.items():
        flag = f"--{name.replace('_', '-')}"
        if value_type is bool:
            parser.add_argument(flag, action="store_true", default=None, help=help_text)
        else:
            parser.add_argument(flag, type=value_type, metavar="N", help=help_text)


def add_suite_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cases", nargs="?", help="default: the cases in eval.toml")
    add_table_options(parser)


def add_comparison_options(parser: argparse.ArgumentParser, runs_help: str) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help=f"{runs_help}; with one run, the current baseline")
    parser.add_argument("--common", action="store_true", help="use only the cases that are the same in both")
    parser.add_argument("--ignore", action="append", default=[], metavar="COLUMN", help="a column that may differ")
    parser.add_argument("--attribute", action="store_true", help="rescore both runs, and show the measurement change")


def parse_key_value_pairs(items: Sequence[str], option: str) -> dict[str, str]:
    for item in items:
        if "=" not in item:
            raise et.InputError(f'{option} got "{item}"; write it as name=value')
    return dict(item.split("=", 1) for item in items)


def resolve_scorer_arguments(arguments: Arguments, project: "et.Project") -> list[Any] | None:
    """Return the scorers named on the command line, if any."""
    return [project.scorer(name) for name in arguments.scorer] if arguments.scorer else None


def resolve_column_mapping(arguments: Arguments, project: "et.Project") -> dict[str, str]:
    return parse_key_value_pairs(arguments.column, "--column") or dict(project.config.columns)


def resolve_suite_arguments(arguments: Arguments, project: "et.Project") -> dict[str, Any]:
    return {
        "cases": arguments.cases or project.cases_path,
        "scorers": resolve_scorer_arguments(arguments, project) or project.scorers,
        "index": project.index,
        "columns": resolve_column_mapping(arguments, project),
    }


def compare_runs(arguments: Arguments, project: "et.Project") -> Any:
    """Return the `Comparison` of the runs on the command line, or with --attribute their `Attribution`."""
    from evaltools.runs.baselines import find_current_baseline

    if len(arguments.runs) > 2:
        raise et.InputError("give one candidate, after its baseline")
    baseline = arguments.runs[0] if len(arguments.runs) == 2 else find_current_baseline(project.baselines_directory)
    if not arguments.attribute:
        return et.compare(baseline, arguments.runs[-1], common=arguments.common, ignore=arguments.ignore)
    candidate = et.load(arguments.runs[-1])
    # A run directory can rebuild the built-in scorers; only eval.toml can supply a user's.
    scorers = None if all(spec.portable for spec in candidate.specs) else project.scorers
    return et.attribute(baseline, candidate, scorers=scorers, common=arguments.common)


def get_exit_code(decision: "et.Decision", strict: bool) -> int:
    return {"pass": 0, "fail": 1, "inconclusive": 3 if strict else 0}[decision.verdict]


def save_and_print(arguments: Arguments, scored: "et.Scored", run_directory: str | None) -> None:
    version_directory = scored.save(run_directory)
    print_result(arguments, scored)
    write_stderr(f"Saved in {version_directory}")


def print_page_path(arguments: Arguments, page: object) -> None:
    if arguments.json:
        write_stderr(str(page))
    else:
        write_stdout(f"\n{page}\n")


def print_result(arguments: Arguments, result: Any) -> None:
    from evaltools.runs.store import serialize_json

    write_stdout(serialize_json(result.report).decode() if arguments.json else f"{result!r}\n")


@contextmanager
def redirect_prints_to_stderr() -> Iterator[None]:
    """Inside this block only `write_stdout` reaches standard output; other prints go to standard error."""
    _STDOUT_STACK.append(sys.stdout)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _STDOUT_STACK.pop()


def write_stdout(text: str) -> None:
    """Write to standard output in UTF-8 whatever the locale, since the JSON is often piped to a file."""
    stream = _STDOUT_STACK[-1]
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(encoding="utf-8", errors="replace")
    stream.write(text)
    stream.flush()


def write_stderr(message: str) -> None:
    print(message, file=sys.stderr)

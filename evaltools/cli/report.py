"""`evaltools report`."""

from pathlib import Path
from typing import Any, cast

import evaltools as et
from evaltools.cli import options
from evaltools.cli.options import Arguments, Subparsers, add_command
from evaltools.cli.outputs import add_output_option
from evaltools.reports.deferred_grammar import import_jsonschema


def add_parser(commands: Subparsers) -> None:
    parser = add_command(commands, "report", run_command, has_json_option=False)
    parser.add_argument("run", metavar="RUN", nargs="?")
    parser.add_argument("--baseline", metavar="RUN", help="default: the current baseline, if there is one")
    parser.add_argument("--no-baseline", action="store_true", help="report on the run alone")
    parser.add_argument("--common", action="store_true", help="use only the cases that are the same in both")
    parser.add_argument("--ignore", action="append", default=[], metavar="COLUMN", help="a column that may differ")
    parser.add_argument(
        "-p", "--param", action="append", default=[], metavar="NAME=VALUE", help="such as by=capability,topic"
    )
    parser.add_argument("--notebook", action="append", default=[], help="an .ipynb file, or the name of a bundled one")
    parser.add_argument("--batch", metavar="TABLE", help="run the notebook once for each row of parameters")
    add_output_option(
        parser, "--to", "directory", metavar="DIRECTORY", help="where pages go when no RUN is given (default: reports)"
    )
    parser.add_argument("--code", action="store_true", help="show the cells' code in such pages")


def run_command(arguments: Arguments) -> None:
    """Write the HTML report of a run, or run any notebook. The last line printed is the page's path."""
    parameters = options.parse_key_value_pairs(arguments.param, "--param")
    if arguments.run is None:
        page = _run_notebooks(arguments, parameters)
    elif arguments.batch or arguments.to or len(arguments.notebook) > 1:
        raise et.InputError(
            "a run's report goes in its own directory; for --batch, --to or several notebooks, leave RUN out"
        )
    else:
        page = _run_report(arguments, parameters)
    options.write_stdout(f"{page}\n")


def _run_report(arguments: Arguments, parameters: dict[str, str]) -> Path:
    from evaltools.reports.kernel import prestart_kernel

    notebook = arguments.notebook[0] if arguments.notebook else None
    # The kernel starts first, so that it loads its modules while this process loads its own.
    with prestart_kernel(notebook) as kernel:
        import_jsonschema()
        from evaltools.reports.run_report import write_run_report

        project = et.project(arguments.config)
        return write_run_report(
            kernel,
            arguments.run,
            _select_baseline(arguments, project),
            policy=project.policy,
            common=arguments.common,
            ignore=arguments.ignore,
            notebook=notebook,
            parameters=parameters,
        )


def _select_baseline(arguments: Arguments, project: "et.Project") -> str | Path | None:
    if arguments.baseline is not None or arguments.no_baseline:
        return cast(str | None, arguments.baseline)
    if baseline := et.baselines(project.baselines_directory).current:
        options.write_stderr(f"Comparing with the current baseline, {baseline}; --no-baseline reports on the run alone")
    return baseline


def _run_notebooks(arguments: Arguments, parameters: dict[str, str]) -> Path:
    import_jsonschema()
    from evaltools.reports.notebooks import read_parameter_sets

    if not arguments.notebook:
        raise et.InputError("name a run to report on, or a notebook with --notebook")
    parameter_sets: list[dict[str, Any]] = read_parameter_sets(arguments.batch) if arguments.batch else [{}]
    jobs = [(notebook, parameters | overrides) for notebook in arguments.notebook for overrides in parameter_sets]
    return et.run_notebooks(jobs, arguments.to or "reports", arguments.code)

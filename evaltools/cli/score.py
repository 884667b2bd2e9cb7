"""`evaltools score`."""

from collections.abc import Callable
from pathlib import Path

import evaltools as et
from evaltools.cli import options
from evaltools.cli.options import Arguments, Subparsers, add_command
from evaltools.cli.outputs import add_output_option


def add_parser(commands: Subparsers) -> None:
    parser = add_command(commands, "score", run_command)
    parser.add_argument(
        "cases", metavar="CASES", help="a table of cases, one that also contains outputs, or a run to rescore"
    )
    parser.add_argument("outputs", metavar="OUTPUTS", nargs="?", help="a table of outputs, or a run")
    add_output_option(
        parser, "--to", "directory", metavar="RUN", help="the run directory; default: the run that was given"
    )
    parser.add_argument("--add", action="append", default=[], metavar="NAME", help="a scorer to run beside the others")
    parser.add_argument("--samples", type=int, metavar="N", help="samples requested per case; absent ones are missing")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="score on this Dask cluster")
    add_output_option(
        parser, "--failures", "table", metavar="FILE", help="also write the failures as .csv, .jsonl or .parquet"
    )
    parser.add_argument("--index", metavar="FILE", help="the documents that citations may name")
    parser.add_argument("--score-truncated", action="store_true", help="score answers that hit the token limit")
    options.add_table_options(parser)


def run_command(arguments: Arguments) -> None:
    """Score outputs against cases, or score a run again.

    A run of the cases in eval.toml is rescored with that file's labels and scorers; any other keeps its own.
    """
    from evaltools.parallel import connect_to_scheduler

    project = et.project(arguments.config)
    cases, outputs = arguments.cases, arguments.outputs
    score: Callable[..., et.Scored] = project.score
    is_stored_run = Path(outputs or cases).is_dir()
    if not is_stored_run and not arguments.to and Path(outputs or cases).exists():
        raise et.InputError("name the run directory to save the scores in, with --to RUN")
    if is_stored_run and outputs is None and not Path(cases, "scoring.json").exists():
        run = et.open_run(cases)
        if project.owns_run(run):
            options.write_stderr(f"Using the labels in {project.cases_path} and the scorers in eval.toml")
            cases, outputs = project.get_current_cases(run), run
        else:
            score = et.score
    overrides = {
        "add": [project.scorer(name) for name in arguments.add],
        "index": arguments.index,
        "samples": arguments.samples,
        "score_truncated": arguments.score_truncated,
    }
    settings = {name: value for name, value in overrides.items() if value}
    columns = options.resolve_column_mapping(arguments, project) if isinstance(cases, str) else None
    with connect_to_scheduler(arguments.scheduler) as client:
        scored = score(
            cases,
            outputs,
            options.resolve_scorer_arguments(arguments, project),
            columns=columns,
            client=client,
            **settings,
        )
    options.save_and_print(arguments, scored, arguments.to)
    if arguments.failures:
        et.write_table(scored.failures, arguments.failures)

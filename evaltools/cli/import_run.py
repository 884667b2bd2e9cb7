"""`evaltools import`."""

import evaltools as et
from evaltools.cli import options
from evaltools.cli.options import Arguments, Subparsers, add_command
from evaltools.cli.outputs import add_output_option


def add_parser(commands: Subparsers) -> None:
    parser = add_command(commands, "import", run_command)
    parser.add_argument("files", nargs="+", metavar="FILE", help="a log; or a batch's output, error and input files")
    add_output_option(parser, "--to", "directory", metavar="RUN", required=True)
    parser.add_argument("--format", help="default: detected from the content")
    parser.add_argument("--cases", help="your cases, or the input file of a batch")
    parser.add_argument("--select", help="which system, task or filter, where the file contains several")
    options.add_table_options(parser)
    parser.add_argument(
        "--check", action="append", metavar="SCORE", help="a score to use as a check, such as acc or f1>=0.8"
    )
    parser.add_argument("--score-truncated", action="store_true", help="score answers that hit the token limit")


def run_command(arguments: Arguments) -> None:
    """Turn an Inspect, lm-eval, promptfoo or batch results file into a run."""
    project = et.project(arguments.config)
    scored = et.import_run(
        arguments.files,
        format=arguments.format,
        cases=arguments.cases,
        columns=options.resolve_column_mapping(arguments, project),
        select=arguments.select,
        checks=arguments.check and ",".join(arguments.check),
        scorers=options.resolve_scorer_arguments(arguments, project),
        prices=project.config.prices,
        score_truncated=arguments.score_truncated,
    )
    options.save_and_print(arguments, scored, arguments.to)

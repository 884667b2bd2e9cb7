"""`evaltools sweep`."""

from pathlib import Path

import evaltools as et
from evaltools.cli import options
from evaltools.cli.options import Arguments, Subparsers, add_command
from evaltools.cli.outputs import add_output_option


def add_parser(commands: Subparsers) -> None:
    parser = add_command(commands, "sweep", run_command)
    add_output_option(parser, "--to", "directory", metavar="DIRECTORY", help="default: runs/sweep")
    parser.add_argument("--stop-early", action="store_true", help="stop requesting from clearly worse systems")
    parser.add_argument("--report", action="store_true", help="also write sweep.html there")
    parser.add_argument("--resume", action="store_true", help="reuse the outputs of functions; they must be unchanged")
    parser.add_argument("--samples", type=int, metavar="N", help="answers for each case")
    options.add_request_options(parser)


def run_command(arguments: Arguments) -> None:
    """Run the systems or the matrix under [sweep] in eval.toml, and compare them."""
    project = et.project(arguments.config)
    directory = Path(arguments.to or project.runs_directory / "sweep").absolute()
    settings = {key: getattr(arguments, key) for key in ("stop_early", "resume", "samples", *options.REQUEST_OPTIONS)}
    sweep = project.run_sweep(directory, **settings)
    options.print_result(arguments, sweep)
    if arguments.report:
        baseline = sweep.runs[sweep.baseline].source_run.directory.name
        page = et.run_notebooks([("sweep", {"runs": directory, "baseline": baseline})], directory)
        options.print_page_path(arguments, page)

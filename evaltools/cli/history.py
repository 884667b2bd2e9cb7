"""`evaltools history`."""

from pathlib import Path

import evaltools as et
from evaltools.cli import options
from evaltools.cli.options import Arguments, Subparsers, add_command


def add_parser(commands: Subparsers) -> None:
    parser = add_command(commands, "history", run_command)
    parser.add_argument("directory", nargs="?", help="a directory of runs (default: the project's)")
    parser.add_argument("--report", action="store_true", help="also write history.html there")


def run_command(arguments: Arguments) -> None:
    """Show the pass rate over a directory of runs, and spikes in failures."""
    directory = Path(arguments.directory or et.project(arguments.config).runs_directory).absolute()
    options.print_result(arguments, et.history(directory))
    if arguments.report:
        page = et.run_notebooks([("history", {"folder": directory})], directory)
        options.print_page_path(arguments, page)

"""`evaltools verify`."""

import evaltools as et
from evaltools.cli import options
from evaltools.cli.options import Arguments, Subparsers, add_command


def add_parser(commands: Subparsers) -> None:
    parser = add_command(commands, "verify", run_command)
    parser.add_argument("run", metavar="RUN", nargs="?", help="default: the current baseline")


def run_command(arguments: Arguments) -> int:
    """Check a run's hashes, and derive its report again from the raw outputs. Exits with 1 if they disagree."""
    from evaltools.runs.baselines import find_current_baseline

    project = et.project(arguments.config)
    result = et.verify(arguments.run or find_current_baseline(project.baselines_directory), project.scorers or ())
    options.print_result(arguments, result)
    return 0 if result else 1

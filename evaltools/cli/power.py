"""`evaltools power`."""

import evaltools as et
from evaltools.cli import options
from evaltools.cli.options import Arguments, Subparsers, add_command


def add_parser(commands: Subparsers) -> None:
    parser = add_command(commands, "power", run_command)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run, or two whose flips show the churn")
    parser.add_argument("--drop", type=float, default=0.05, help="the drop to plan for, as a proportion (default 0.05)")
    parser.add_argument("--churn", type=float, help="the proportion of cases that flip by chance")


def run_command(arguments: Arguments) -> None:
    """Show the smallest drop that the suite and each slice can detect."""
    if len(arguments.runs) > 2:
        raise et.InputError("give one run, or a baseline and a candidate")
    suite = et.compare(*arguments.runs) if len(arguments.runs) > 1 else arguments.runs[0]
    options.print_result(arguments, et.power(suite, arguments.drop, churn=arguments.churn))

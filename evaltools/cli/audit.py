"""`evaltools audit`."""

import evaltools as et
from evaltools.cli import options
from evaltools.cli.options import Arguments, Subparsers, add_command


def add_parser(commands: Subparsers) -> None:
    parser = add_command(commands, "audit", run_command)
    options.add_suite_options(parser)


def run_command(arguments: Arguments) -> None:
    """Show which checks would let a wrong answer pass, or fail a right one."""
    options.print_result(
        arguments, et.audit(**options.resolve_suite_arguments(arguments, et.project(arguments.config)))
    )

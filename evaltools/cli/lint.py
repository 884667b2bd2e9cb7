"""`evaltools lint`."""

import evaltools as et
from evaltools.cli import options
from evaltools.cli.options import Arguments, Subparsers, add_command


def add_parser(commands: Subparsers) -> None:
    parser = add_command(commands, "lint", run_command)
    options.add_suite_options(parser)


def run_command(arguments: Arguments) -> int:
    """Validate the cases. Exits with 2 on an error; warnings alone exit with 0."""
    project = et.project(arguments.config)
    result = et.lint(**options.resolve_suite_arguments(arguments, project), floors=project.policy.floors)
    options.print_result(arguments, result)
    return 0 if result.ok else 2

"""`evaltools compare`."""

import evaltools as et
from evaltools.cli import options
from evaltools.cli.options import Arguments, Subparsers, add_command
from evaltools.cli.outputs import add_output_option


def add_parser(commands: Subparsers) -> None:
    parser = add_command(commands, "compare", run_command)
    options.add_comparison_options(parser, "the baseline, then one candidate or several")
    add_output_option(
        parser, "--flips", "table", metavar="FILE", help="also write the flips as .csv, .jsonl or .parquet"
    )


def run_command(arguments: Arguments) -> None:
    """Show the flips and the paired change between runs."""
    project = et.project(arguments.config)
    if len(arguments.runs) > 2 and not (arguments.attribute or arguments.flips):
        options.print_result(
            arguments,
            et.compare_many(arguments.runs[0], arguments.runs[1:], common=arguments.common, ignore=arguments.ignore),
        )
        return
    result = options.compare_runs(arguments, project)
    if arguments.flips:
        et.write_table(getattr(result, "system", result).flips, arguments.flips)
    options.print_result(arguments, result)

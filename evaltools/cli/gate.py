"""`evaltools gate`."""

import evaltools as et
from evaltools.cli import options
from evaltools.cli.options import Arguments, Subparsers, add_command
from evaltools.cli.outputs import STDOUT, add_output_option, write_text_file


def add_parser(commands: Subparsers) -> None:
    parser = add_command(commands, "gate", run_command)
    options.add_comparison_options(parser, "the baseline, then the candidate")
    parser.add_argument("--strict", action="store_true", help="exit with 3 if inconclusive")
    add_output_option(
        parser,
        "--markdown",
        "markdown",
        metavar="FILE",
        nargs="?",
        const=STDOUT,
        help="append Markdown for a pull request",
    )
    add_output_option(parser, "--junit", "junit", metavar="FILE", nargs="?", const=STDOUT, help="write JUnit XML")


def run_command(arguments: Arguments) -> int:
    """Decide whether the candidate may ship, by the policy in eval.toml."""
    project = et.project(arguments.config)
    if [arguments.markdown, arguments.junit].count(STDOUT) + arguments.json > 1:
        raise et.InputError("only one format can go to standard output; give --markdown and --junit a file each")
    decision = et.gate(options.compare_runs(arguments, project), project.policy)
    if arguments.markdown not in (None, "", STDOUT):
        # A GitHub step summary contains the output of earlier commands.
        write_text_file(arguments.markdown, decision.to_markdown(), append=True)
    if arguments.junit not in (None, "", STDOUT):
        write_text_file(arguments.junit, decision.to_junit(arguments.strict))
    if arguments.markdown == STDOUT:
        options.write_stdout(decision.to_markdown())
    elif arguments.junit == STDOUT:
        options.write_stdout(decision.to_junit(arguments.strict))
    else:
        options.print_result(arguments, decision)
    return options.get_exit_code(decision, arguments.strict)

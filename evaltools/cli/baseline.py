"""`evaltools baseline`."""

import evaltools as et
from evaltools.cli import options
from evaltools.cli.options import Arguments, Subparsers, add_command


def add_parser(commands: Subparsers) -> None:
    actions = commands.add_parser("baseline", help="Promote a run to be the baseline, or show the log.")
    actions = actions.add_subparsers(metavar="ACTION", required=True)
    parser = add_command(actions, "promote", run_promote, has_json_option=False)
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--reason", default="", help="what shipped and why; required")
    parser.add_argument("--force", action="store_true", help="promote a run with many missing answers or errors")
    add_command(actions, "log", run_log)


def run_promote(arguments: Arguments) -> None:
    """Freeze a scored run as the current baseline."""
    directory = et.project(arguments.config).baselines_directory
    baseline_path = et.promote(arguments.run, arguments.reason, folder=directory, force=arguments.force)
    options.write_stdout(f"{et.baselines(directory)!r}\n\n{baseline_path}\n")


def run_log(arguments: Arguments) -> None:
    """List the promotions."""
    options.print_result(arguments, et.baselines(et.project(arguments.config).baselines_directory))

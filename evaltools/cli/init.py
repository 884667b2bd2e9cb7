"""`evaltools init`."""

import evaltools as et
from evaltools.cli import options
from evaltools.cli.options import Arguments, Subparsers, add_command


def add_parser(commands: Subparsers) -> None:
    parser = add_command(commands, "init", run_command, has_json_option=False)
    parser.add_argument("directory", nargs="?", default=".")


def run_command(arguments: Arguments) -> None:
    """Start a project from the example: eval.toml, data and notebooks."""
    created = et.example.copy_example_project(arguments.directory)
    cd_command = "" if arguments.directory == "." else f"  cd {arguments.directory}\n"
    options.write_stdout(
        f"Wrote {len(created)} files. Next:\n{cd_command}  evaltools run baseline\n  evaltools run candidate\n"
        "  evaltools report runs/candidate --baseline runs/baseline\n"
    )

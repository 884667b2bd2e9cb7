"""The command line. Each command has a module that declares its arguments and calls the package.

Exit codes: 0 done, 1 gate failed or run aborted, 2 bad input or I/O error, 3 inconclusive under --strict,
4 unexpected error.
"""

import argparse
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

import evaltools as et
from evaltools.cli.options import redirect_prints_to_stderr
from evaltools.cli.outputs import check_output_options

_COMMAND_MODULES = (
    "init lint audit run sweep import_run score judge compare gate power baseline verify rank report history"
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="evaltools", description="Did it get worse, where, and how sure are we?")
    parser.add_argument("--version", action="version", version=f"evaltools {et.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _COMMAND_MODULES.split():
        import_module(f"{__name__}.{name}").add_parser(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    try:
        # Prints from a user's function must not corrupt the JSON on standard output.
        with redirect_prints_to_stderr():
            check_output_options(arguments)
            return int(arguments.handler(arguments) or 0)
    except (et.InputError, OSError) as error:
        return _report_error(error, 2)
    except et.RunAborted as error:
        from evaltools.runs.store import WriteAborted

        return _report_error(error, 2 if isinstance(error, WriteAborted) else 1)
    except KeyboardInterrupt as error:
        return _report_error(str(error) or "interrupted", 1)
    except BaseException:  # includes a polars panic, and sys.exit in a user's module, which could exit with 0 or 1
        return _report_error(f"unexpected error\n{traceback.format_exc()}", 4)


def _report_error(message: object, exit_code: int) -> int:
    from evaltools.views.escaping import escape_control_characters

    text = str(message)
    with suppress(ImportError):  # the error being reported may be a broken polars installation
        from evaltools.text.redaction import redact_text

        text = redact_text(text)
    print(f"evaltools: {escape_control_characters(text)}", file=sys.stderr)
    return exit_code

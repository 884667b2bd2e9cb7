"""`evaltools rank`."""

from pathlib import Path
from typing import Any

import evaltools as et
from evaltools.cli import options
from evaltools.cli.options import Arguments, Subparsers, add_command
from evaltools.cli.outputs import add_output_option

_RANK_OPTIONS = ("method", "by", "control", "cases", "judge", "pool", "counts", "k", "bootstrap")
_DECISION_OPTIONS = ("challenger", "core", "threshold", "cost_ratio")


def add_parser(commands: Subparsers) -> None:
    parser = add_command(commands, "rank", run_command)
    add_argument = parser.add_argument
    add_argument(
        "matches", metavar="MATCHES", help="a table of model_a, model_b, winner; prompt_id and weight are optional"
    )
    add_argument("--method", choices=["bradley_terry", "elo", "skill"], default="bradley_terry")
    add_argument("--by", metavar="COLUMN", help="also rank within each value of this column (default: capability)")
    add_argument(
        "--control", action="append", default=[], choices=["length", "position"], help="control for this effect"
    )
    add_argument("--cases", metavar="TABLE", help="cases whose columns the matches lack, joined on prompt_id")
    add_argument("--column", action="append", default=[], metavar="SOURCE=NAME", help="read the column SOURCE as NAME")
    add_argument("--judge", metavar="VERSION", help="use only the votes of this judge version, or of `human`")
    add_argument("--pool", action="store_true", help="pool the votes of several judge versions")
    add_argument("--counts", action="store_true", help="a weight is the number of votes that its row stands for")
    add_argument("--k", type=float, default=4.0, help="Elo's step, in points (default 4)")
    add_argument(
        "--bootstrap", type=int, default=0, metavar="ROUNDS", help="intervals by the bootstrap, not the jackknife"
    )
    add_argument("--checks", action="store_true", help="check prediction, stability, cycles, bias and prompts")
    add_argument("--incumbent", metavar="MODEL", help="decide whether to replace this model")
    add_argument("--challenger", metavar="MODEL", help="default: the best of the others")
    add_argument(
        "--core", action="append", metavar="SEGMENT", help="a segment that the challenger must win (default: all)"
    )
    add_argument("--threshold", type=float, help="the win probability to clear (default 0.55)")
    add_argument("--cost-ratio", type=float, help="the challenger's cost over the incumbent's")
    add_output_option(
        parser,
        "--report",
        "directory",
        metavar="DIRECTORY",
        nargs="?",
        const="reports",
        help="also write rank.html there (default: reports)",
    )


def run_command(arguments: Arguments) -> None:
    """Rank models from pairwise votes, and decide whether to swap one for another."""
    values, incumbent = vars(arguments), arguments.incumbent
    settings = {name: values[name] for name in _RANK_OPTIONS}
    settings["columns"] = options.parse_key_value_pairs(arguments.column, "--column")
    rule = {name: values[name] for name in _DECISION_OPTIONS if values[name] is not None}
    if rule and incumbent is None:
        raise et.InputError(f"--{next(iter(rule)).replace('_', '-')} is part of a decision; add --incumbent MODEL")
    ranking = et.rank(arguments.matches, **settings)
    extras: dict[str, Any] = {"checks": ranking.checks} if arguments.checks else {}
    if incumbent is not None:
        extras["decision"] = ranking.decide(incumbent, **rule)
    if arguments.json:
        from evaltools.runs.store import serialize_json

        options.write_stdout(
            serialize_json(ranking.report | {name: part.report for name, part in extras.items()}).decode()
        )
    else:
        parts = map(repr, [ranking, et.views.ranking.segments(ranking), *extras.values()])
        options.write_stdout("\n\n".join(filter(None, parts)) + "\n")
    if arguments.report:
        parameters = {"matches": Path(arguments.matches), "options": settings, "incumbent": incumbent, "rule": rule}
        page = et.run_notebooks([("rank", parameters)], arguments.report)
        options.print_page_path(arguments, page)

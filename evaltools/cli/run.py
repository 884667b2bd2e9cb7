"""`evaltools run`."""

import evaltools as et
from evaltools.cli import options
from evaltools.cli.options import Arguments, Subparsers, add_command
from evaltools.cli.outputs import add_output_option


def add_parser(commands: Subparsers) -> None:
    parser = add_command(commands, "run", run_command)
    parser.add_argument("system", nargs="?", help="a system in eval.toml, or module:function")
    add_output_option(parser, "--to", "directory", metavar="RUN", help="default: runs/SYSTEM")
    parser.add_argument("--cases", help="default: the cases in eval.toml")
    parser.add_argument("--resume", action="store_true", help="reuse a function's outputs; it must be unchanged")
    parser.add_argument("--limit", type=int, metavar="N", help="use the first N cases; the full run reuses them")
    parser.add_argument("--samples", type=int, metavar="N", help="answers for each case")
    parser.add_argument("--stop-early", action="store_true", help="gate against a baseline, and stop once settled")
    parser.add_argument("--baseline", metavar="RUN", help="with --stop-early; default: the current baseline")
    parser.add_argument("--strict", action="store_true", help="with --stop-early, exit with 3 if inconclusive")
    options.add_request_options(parser)
    options.add_table_options(parser)


def run_command(arguments: Arguments) -> int:
    """Generate a system's answers, then score them. The same command resumes an unfinished run."""
    from evaltools.scoring.selection import select_scorers

    project = et.project(arguments.config)
    names = [arguments.system] if arguments.system else list(project.config.systems)
    if len(names) != 1:
        raise et.InputError(
            f"name the system to run: {', '.join(names) or 'module:function, or one under [systems] in eval.toml'}"
        )
    if arguments.stop_early:
        return _run_sequential_gate(arguments, project, names[0])
    if arguments.baseline or arguments.strict:
        raise et.InputError("--baseline and --strict apply only with --stop-early")
    cases = (
        et.read_cases(arguments.cases, options.resolve_column_mapping(arguments, project))
        if arguments.cases
        else project.cases
    )
    scorers = options.resolve_scorer_arguments(arguments, project) or project.scorers
    select_scorers(scorers, cases, [], project.index)  # report an invalid scorer before any request
    settings = {name: getattr(arguments, name) for name in ("limit", "samples", *options.REQUEST_OPTIONS)}
    run = project.generate(names[0], arguments.to, cases, resume=arguments.resume, **settings)
    options.save_and_print(arguments, project.score(run.cases, run, scorers), None)
    return 0


def _run_sequential_gate(arguments: Arguments, project: "et.Project", name: str) -> int:
    if arguments.cases or arguments.scorer or arguments.limit:
        raise et.InputError(
            "--stop-early takes the cases and scorers from the baseline; omit --cases, --scorer and --limit"
        )

    def print_progress(decision: et.Decision) -> None:
        options.write_stderr(f"{decision.comparison.candidate.cases.height:,} cases: {decision.reasons[0]}")

    settings = {key: getattr(arguments, key) for key in ("baseline", "resume", "samples", *options.REQUEST_OPTIONS)}
    decision = project.run_sequential_gate(name, arguments.to, on_round=print_progress, **settings)
    options.print_result(arguments, decision)
    return options.get_exit_code(decision, arguments.strict)

"""`evaltools judge`."""

import evaltools as et
from evaltools.cli import options
from evaltools.cli.options import Arguments, Subparsers, add_command


def add_parser(commands: Subparsers) -> None:
    parser = add_command(commands, "judge", run_command)
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--judge", action="append", metavar="NAME", help="default: all under [judges] in eval.toml")
    parser.add_argument("--estimate", action="store_true", help="show the estimated cost, and send no request")
    parser.add_argument("--labels", metavar="FILE", help="a table of id and label for this run, to calibrate the judge")
    parser.add_argument("--random", action="store_true", help="those labels are a simple random sample")
    parser.add_argument("--labelled-by", choices=["human", "model"], default="human")
    parser.add_argument("--resume", action="store_true", help="reuse a function's replies; it must be unchanged")
    options.add_request_options(parser)


def run_command(arguments: Arguments) -> None:
    """Have the judges in eval.toml read a run's answers, and add their verdicts to its scores.

    Replies are cached, so run it again after labelling: that costs nothing, and brings the labels into the run.
    """
    from evaltools.runs.store import serialize_json

    project = et.project(arguments.config)
    names = list(dict.fromkeys(arguments.judge or project.config.judges))
    if not names:
        raise et.InputError("no judge is named; add a table such as [judges.faithfulness] to eval.toml")
    if arguments.labels and len(names) > 1:
        raise et.InputError("labels belong to one judge; name it with --judge")
    if arguments.random and not arguments.labels:
        raise et.InputError("--random describes a file of labels; name it with --labels")
    run = et.open_run(arguments.run)
    cases, stored = project.resolve_run(run)
    if arguments.estimate:
        estimates = {name: project.estimate(name, cases, run) for name in names}
        if arguments.json:
            options.write_stdout(serialize_json({name: vars(spend) for name, spend in estimates.items()}).decode())
        else:
            options.write_stdout("".join(f"{name}: about {spend!r}\n" for name, spend in estimates.items()))
        return
    settings = {name: value for name in options.REQUEST_OPTIONS if (value := getattr(arguments, name)) is not None}
    if stored and stored.settings.score_truncated:
        settings["score_truncated"] = True
    results = [project.judge(name, cases, run, resume=arguments.resume, **settings) for name in names]
    for judgments in results:
        options.write_stderr(repr(judgments))
        if arguments.labels:
            calibration = et.calibrate_judge(
                judgments, arguments.labels, by=arguments.labelled_by, random=arguments.random
            )
            options.write_stderr(repr(calibration))
    options.save_and_print(arguments, project.score_with_judgments(run, results), None)

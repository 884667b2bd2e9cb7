"""eval.toml: the cases, systems, scorers, prices and gate policy, for the command line and notebooks alike."""

from __future__ import annotations

import importlib
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from evaltools.config import CONFIG_FILENAME, build_dataclass, load_project_config, validate_field_types
from evaltools.errors import InputError, make_unknown_name_error
from evaltools.files import StrPath
from evaltools.gating.policy import Policy
from evaltools.runs import Run, open_run, store
from evaltools.runs.baselines import find_current_baseline
from evaltools.runs.prices import resolve_prices
from evaltools.scorers import function
from evaltools.scoring import selection
from evaltools.scoring.loading import load_latest_scores
from evaltools.scoring.pipeline import score
from evaltools.scoring.rescoring import resolve_stored_scorers
from evaltools.scoring.sampling_weights import MANIFEST_KEY
from evaltools.scoring.scored import Scored
from evaltools.scoring.sources import RunSource
from evaltools.tables import Source
from evaltools.tables.columns import load_table, require_column
from evaltools.tables.documents import read_index
from evaltools.tables.read import parse_cases
from evaltools.tables.records import serialize_rows
from evaltools.tables.schema import CASE_COLUMNS, NOTE_COLUMNS, OUTPUT_COLUMNS

if TYPE_CHECKING:
    from evaltools.gating.decision import Decision
    from evaltools.gating.rounds import JudgeStage
    from evaltools.judges.base import Judge
    from evaltools.judges.executor import Spend
    from evaltools.judges.judgments import Judgments
    from evaltools.sweeps.results import Sweep

_GENERATE_KEYS = ("concurrency", "samples", "timeout", "retries", "rate_limit", "max_cost", "batch")


@dataclass(frozen=True, kw_only=True)
class ProjectConfig:
    """The keys of eval.toml. Paths are relative to its directory."""

    cases: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    index: str | None = None
    scorers: Sequence[str | Mapping[str, Any]] | None = None
    score_truncated: bool | None = None
    reasoning_tags: Sequence[Sequence[str]] | None = None
    prices: Mapping[str, Any] | None = None
    runs: str = "runs"
    baselines: str = "baselines"
    systems: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    generate: Mapping[str, Any] = field(default_factory=dict)
    judges: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    judgments: str = "judgments"
    gate: Mapping[str, Any] = field(default_factory=dict)
    sweep: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        validate_field_types(self, CONFIG_FILENAME)
        resolve_prices(self.prices, None)
        if unknown_names := sorted(self.generate.keys() - set(_GENERATE_KEYS)):
            raise make_unknown_name_error(
                f"setting under [generate] in {CONFIG_FILENAME},", unknown_names[0], _GENERATE_KEYS
            )


@dataclass(frozen=True)
class Project:
    """A directory and its eval.toml, as `et.project` returns it. Without the file, every setting has its default.

    Attributes
    ----------
    root : Path
        The project directory.
    config : ProjectConfig
        The parsed eval.toml.
    """

    root: Path
    config: ProjectConfig

    @property
    def cases_path(self) -> Path:
        """The path of the cases file."""
        if self.config.cases is None:
            raise InputError(
                f'no cases given, and no {CONFIG_FILENAME} names any; add cases = "cases.jsonl", or run `evaltools '
                "init`"
            )
        return self.root / self.config.cases

    @cached_property
    def cases(self) -> pl.DataFrame:
        """The project's cases, with `columns` applied."""
        raw_table = load_table(self.cases_path, "cases", self.config.columns, strict=False)
        for source_name, canonical_name in self.config.columns.items():
            if canonical_name in CASE_COLUMNS or canonical_name not in OUTPUT_COLUMNS:
                require_column(raw_table, canonical_name, f'{CONFIG_FILENAME} maps "{source_name}" to it')
        return parse_cases(raw_table)

    @cached_property
    def index(self) -> list[str] | None:
        """The document ids that citations may name, if `index` is set."""
        return read_index(self.root / self.config.index) if self.config.index else None

    @property
    def runs_directory(self) -> Path:
        """The default parent of run directories."""
        return self.root / self.config.runs

    @property
    def baselines_directory(self) -> Path:
        """The directory of promoted baselines."""
        return self.root / self.config.baselines

    @cached_property
    def policy(self) -> Policy:
        """The gate policy in the `[gate]` table."""
        return build_dataclass(Policy, self.config.gate, f"[gate] in {CONFIG_FILENAME}")

    @cached_property
    def scorers(self) -> list[selection.ScorerLike] | None:
        """The configured scorers, with the user's functions imported."""
        return None if self.config.scorers is None else [self.scorer(entry) for entry in self.config.scorers]

    def scorer(self, entry: str | Mapping[str, Any]) -> selection.ScorerLike:
        """Resolve one entry of `scorers`, importing a user's function.

        Parameters
        ----------
        entry : str or mapping
            A built-in's name or `module:function`, alone or as the `name` in a table of settings.

        Returns
        -------
        scorer
            A value that `et.score` accepts in `scorers`.
        """
        settings: dict[str, Any] = {"name": entry} if isinstance(entry, str) else dict(entry)
        if settings.get("name") == "behavior" and isinstance(settings.get("weights"), str):
            return settings | {"weights": self.root / Path(settings["weights"]).expanduser()}
        if not re.fullmatch(r"[^(]+:\w+", str(settings.get("name"))):
            return entry
        imported_function = self.imported(settings.pop("name"))
        return function(imported_function, **settings) if settings else imported_function

    def imported(self, path: str) -> Callable[..., Any]:
        """Import a user's function, searching the project directory first.

        Parameters
        ----------
        path : str
            The function, as `module:function`.

        Returns
        -------
        callable
            The function.
        """
        module_name, _, name = path.rpartition(":")
        module_name = module_name.removesuffix(".py").replace("/", ".")
        if not module_name:
            raise InputError(f'"{path}" does not name a function; write it as module:function')
        if str(self.root) not in sys.path:
            sys.path.insert(0, str(self.root))
        try:
            module = importlib.import_module(module_name)
        except Exception as error:
            raise InputError(
                f"cannot import {module_name} for {path}, from {self.root}: {type(error).__name__}: {error}"
            ) from error
        if not callable(imported_function := getattr(module, name, None)):
            raise make_unknown_name_error(
                f"function in {module_name},", name, [key for key, value in vars(module).items() if callable(value)]
            )
        return imported_function  # type: ignore[no-any-return]

    def system(self, name: str) -> Any:
        """Build a configured system.

        Parameters
        ----------
        name : str
            The NAME of a `[systems.NAME]` table, or `module:function`.

        Returns
        -------
        system
            A value that `et.generate` accepts.
        """
        if ":" in name and name not in self.config.systems:
            return self.imported(name)
        if name not in self.config.systems:
            raise make_unknown_name_error(f"system in {CONFIG_FILENAME},", name, self.config.systems)
        table = self.config.systems[name]
        if "function" not in table:
            from evaltools.systems import from_config

            return from_config(table, self.root)
        if extra_keys := sorted(table.keys() - {"function"}):
            raise InputError(
                f"[systems.{name}] names a function, which takes no {extra_keys[0]}; set that inside the function"
            )
        return self.imported(table["function"])

    def generate(self, name: str, to: StrPath | None = None, cases: Source | None = None, **options: Any) -> Run:
        """Run a configured system over the project's cases.

        Parameters
        ----------
        name : str
            The NAME of a `[systems.NAME]` table, or `module:function`.
        to : path, optional
            The run directory; by default `runs/NAME`.
        cases : table, optional
            Other cases than the project's.
        **options
            Arguments of `et.generate`, which override the `[generate]` table.

        Returns
        -------
        Run
            The generated run.
        """
        from evaltools.systems.generation import generate

        options = {
            "prices": self.config.prices,
            **self.config.generate,
            **{key: value for key, value in options.items() if value is not None},
        }
        directory = self.runs_directory / name.rpartition(":")[2] if to is None else to
        if store.is_run_directory(directory) and (run := open_run(directory)).manifest.get(MANIFEST_KEY):
            options.setdefault("samples", run.samples_per_case)  # early stopping took it from the baseline
        return generate(self.cases if cases is None else cases, self.system(name), to=directory, **options)

    def run_sequential_gate(self, name: str, to: StrPath | None = None, **options: Any) -> Decision:
        """Gate a configured system against the current baseline, generating only until the verdict is settled.

        Parameters
        ----------
        name : str
            The NAME of a `[systems.NAME]` table, or `module:function`.
        to : path, optional
            The run directory; by default `runs/NAME`.
        **options
            Arguments of `et.run_sequential_gate`, which override the `[generate]` table.

        Returns
        -------
        Decision
            The verdict, with the requests and cost that were used and saved.
        """
        from evaltools.gating.sequential_gate import run_sequential_gate

        baseline = options.pop("baseline", None) or find_current_baseline(self.baselines_directory)
        options = {
            "scorers": [*(self.scorers or []), *self.build_judge_stages()],
            "prices": self.config.prices,
            **self.config.generate,
            **{key: value for key, value in options.items() if value is not None},
        }
        directory = self.runs_directory / name.rpartition(":")[2] if to is None else to
        return run_sequential_gate(baseline, self.system(name), directory, self.policy, **options)

    def run_sweep(self, to: StrPath | None = None, **options: Any) -> Sweep:
        """Run the systems or the matrix in the `[sweep]` table over the project's cases.

        Parameters
        ----------
        to : path, optional
            The parent of the run directories; by default `runs/sweep`.
        **options
            Arguments of `et.run_sweep`, which override the `[generate]` table.

        Returns
        -------
        Sweep
            The scored runs and their comparison.
        """
        from evaltools.sweeps.matrix import SweepConfig, expand_matrix
        from evaltools.sweeps.runner import run_sweep
        from evaltools.systems import from_config

        config = build_dataclass(SweepConfig, self.config.sweep, f"[sweep] in {CONFIG_FILENAME}")
        if config.matrix:
            tables = expand_matrix(config, self.config.systems)
            systems: dict[str, Any] = {name: from_config(table, self.root) for name, table in tables.items()}
        else:
            systems = {name: self.system(name) for name in config.systems or self.config.systems}
        options = {
            "scorers": [*(self.scorers or ["defaults"]), *self.build_judge_stages()],
            "index": self.index,
            "score_truncated": self.config.score_truncated,
            "prices": self.config.prices,
            "baseline": config.baseline,
            **self.config.generate,
            **{key: value for key, value in options.items() if value is not None},
        }
        return run_sweep(self.cases, systems, self.runs_directory / "sweep" if to is None else to, **options)

    def build_judge_stages(self) -> list[JudgeStage]:
        """Build the configured judges, each with its directory and labels, for runs that judge after every round."""
        from evaltools.gating.rounds import JudgeStage
        from evaltools.judges.judgments import LABELS_FILENAME

        return [
            JudgeStage(
                judge,
                directory,
                {"labels": directory.parent / LABELS_FILENAME, "prices": self.config.prices, **options},
            )
            for judge, directory, options in map(self._build_judge, self.config.judges)
        ]

    def judge(
        self, name: str, cases: Source | RunSource, outputs: Source | RunSource | None = None, **options: Any
    ) -> Judgments:
        """Run a configured judge. Its replies and labels are stored in `judgments/NAME`.

        Parameters
        ----------
        name : str
            The NAME of a `[judges.NAME]` table.
        cases : table, Run, Scored or path
            The cases, or a run.
        outputs : table, Run or path, optional
            The outputs, unless `cases` includes them.
        **options
            Arguments of `et.judge`.

        Returns
        -------
        Judgments
            The verdicts, usable as a scorer.
        """
        from evaltools.judges.judgments import LABELS_FILENAME, judge

        configured_judge, directory, scoring_options = self._build_judge(name)
        settings = {"labels": directory.parent / LABELS_FILENAME, "prices": self.config.prices, **scoring_options}
        return judge(cases, outputs, configured_judge, directory, **settings | options)

    def estimate(self, name: str, cases: Source | RunSource, outputs: Source | RunSource | None = None) -> Spend:
        """Estimate the cost of `judge` without sending a request.

        Parameters
        ----------
        name : str
            The NAME of a `[judges.NAME]` table.
        cases : table, Run, Scored or path
            The cases, or a run.
        outputs : table, Run or path, optional
            The outputs, unless `cases` includes them.

        Returns
        -------
        Spend
            The estimated requests, tokens and cost.
        """
        from evaltools.judges.costs import estimate

        configured_judge, directory, scoring_options = self._build_judge(name)
        return estimate(
            cases, outputs, configured_judge, directory, prices=self.config.prices, where=scoring_options.get("where")
        )

    def _build_judge(self, name: str) -> tuple[Judge, Path, dict[str, Any]]:
        from evaltools.judges.config import SCORING_KEYS, build_judge_from_config

        if name not in self.config.judges:
            raise make_unknown_name_error(f"judge in {CONFIG_FILENAME},", name, self.config.judges)
        table = self.config.judges[name]
        configured_judge = build_judge_from_config(name, table, self.root, self.system)
        scoring_options = {key: table[key] for key in SCORING_KEYS if key in table}
        scoring_options["score_truncated"] = bool(self.config.score_truncated)
        return configured_judge, self.root / self.config.judgments / name / configured_judge.version, scoring_options

    def score(
        self,
        cases: Source | RunSource,
        outputs: Source | RunSource | None = None,
        scorers: selection.ScorerSelection = None,
        **options: Any,
    ) -> Scored:
        """Score with the project's scorers, index and prices, keeping a run's stored judgments.

        Parameters
        ----------
        cases : table, Run, Scored or path
            The cases, or a run.
        outputs : table, Run or path, optional
            The outputs, unless `cases` includes them.
        scorers : list, optional
            Other scorers than the project's.
        **options
            Arguments of `et.score`.

        Returns
        -------
        Scored
            The scores.
        """
        options.setdefault("keep", ["judge"] if scorers is None else [])
        settings: dict[str, Any] = {"index": self.index, "prices": self.config.prices}
        settings |= {"score_truncated": self.config.score_truncated, "reasoning_tags": self.config.reasoning_tags}
        return score(cases, outputs, self.scorers if scorers is None else scorers, **(settings | options))

    def resolve_run(self, run: Run) -> tuple[pl.DataFrame, Scored | None]:
        """Find the cases to score a run against: the project's current ones if it owns the run, else the run's.

        Parameters
        ----------
        run : Run
            An open run directory.

        Returns
        -------
        tuple of DataFrame and Scored or None
            The cases, and the run's latest stored scores.
        """
        stored, has_current_cases = load_latest_scores(run)
        if self.owns_run(run):
            return self.get_current_cases(run), stored
        return stored.cases if stored and has_current_cases else run.cases, stored

    def score_with_judgments(self, run: Run, judgments: Sequence[Judgments]) -> Scored:
        """Rescore a run with judgments added to the project's scorers, or to its own if it is not the project's.

        Parameters
        ----------
        run : Run
            An open run directory.
        judgments : sequence of Judgments
            Results of `judge` on this run.

        Returns
        -------
        Scored
            The scores, not yet saved.
        """
        cases, stored = self.resolve_run(run)
        if self.owns_run(run) and self.scorers is not None:
            return self.score(cases, run, [*self.scorers, *judgments], keep=["judge"])
        scorers, unavailable = resolve_stored_scorers(stored) if stored else (["defaults"], [])
        return score(cases, run, [*scorers, *judgments], keep=[spec.kind for spec in unavailable])

    def owns_run(self, run: Run) -> bool:
        """Test whether most of a run's cases are this project's, so that the project's labels and scorers apply.

        Parameters
        ----------
        run : Run
            An open run directory.

        Returns
        -------
        bool
            True if over half of its cases match by id and input.
        """
        if self.config.cases is None:
            return False
        shared_columns = [name for name in run.cases.columns if name in self.cases.columns]
        keys = (
            ["input"]
            if "input" in shared_columns
            else [name for name in shared_columns if name not in (*CASE_COLUMNS, *NOTE_COLUMNS)]
        )
        if not keys and run.cases["id"].str.contains(r"^[0-9]+$").all():
            return False  # any two suites have row numbers in common
        stored, current = (frame.select("id", content=serialize_rows(frame, keys)) for frame in (run.cases, self.cases))
        return 2 * stored.join(current, on=["id", "content"], how="semi").height > stored.height

    def get_current_cases(self, run: Run) -> pl.DataFrame:
        """Select the current version of a run's cases. Cases added since are excluded, so they are not `missing`.

        Parameters
        ----------
        run : Run
            An open run directory.

        Returns
        -------
        polars.DataFrame
            The project's cases whose ids the run has.
        """
        return self.cases.join(run.cases, on="id", how="semi", maintain_order="left")


def project(path: str | os.PathLike[str] | None = None) -> Project:
    """Load a project's eval.toml.

    Parameters
    ----------
    path : path, optional
        The file or its directory. By default the nearest one in the working directory or above.

    Returns
    -------
    Project
        The project; with default settings if there is no eval.toml.

    Raises
    ------
    InputError
        If the file is not valid TOML, or has an unknown key or an invalid value.

    Examples
    --------
    >>> et.project(et.example.HOME).policy.margin
    0.02
    """
    root, table = load_project_config(path)
    return Project(root, build_dataclass(ProjectConfig, table, CONFIG_FILENAME))

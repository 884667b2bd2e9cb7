"""`explore`, which selects the explorer for a type of result."""

from __future__ import annotations

import os
from pathlib import Path
from typing import overload

from evaltools.calibration.thresholds import ThresholdCalibration
from evaltools.comparison.comparison import Comparison
from evaltools.config import load_project_config
from evaltools.errors import InputError
from evaltools.files import StrPath
from evaltools.judges.annotation_store import AnnotationStore
from evaltools.runs import Run
from evaltools.scoring.scored import Scored
from evaltools.scoring.sources import resolve_scored
from evaltools.views.widgets.explorer import Explorer
from evaltools.views.widgets.failures import FailureExplorer
from evaltools.views.widgets.flips import FlipExplorer
from evaltools.views.widgets.threshold import ThresholdExplorer

MARKS_FILENAME = "marks.jsonl"


@overload
def explore(result: Comparison, *, marks: StrPath | None = None) -> FlipExplorer: ...
@overload
def explore(result: ThresholdCalibration) -> ThresholdExplorer: ...
@overload
def explore(result: Scored | Run | StrPath, *, marks: StrPath | None = None) -> FailureExplorer: ...
def explore(result: object, *, marks: StrPath | None = None) -> Explorer:
    """Open an interactive explorer for the failures of a run, the flips of a comparison, or a threshold.

    Parameters
    ----------
    result : Scored, Run, path, Comparison or ThresholdCalibration
        The result to explore. A path is a run directory.
    marks : path, optional
        The JSONL file in which marks on failures or flips are saved. The default is marks.jsonl beside eval.toml,
        or else in the working directory. Nothing is written until a case is marked.

    Returns
    -------
    FailureExplorer, FlipExplorer or ThresholdExplorer
        A widget whose `selection` is a polars frame of the listed rows.

    Raises
    ------
    InputError
        If `result` has another type, or `marks` is given with a calibration.

    Examples
    --------
    >>> rows = [{"id": text, "must_contain": "yes", "output": text} for text in ("yes", "no")]
    >>> et.explore(et.score(rows)).selection["id"].to_list()
    ['no']
    """
    if isinstance(result, ThresholdCalibration):
        if marks is not None:
            raise InputError("marks does not apply to a calibration; pass a run or a comparison, or omit marks")
        return ThresholdExplorer(result)
    marks_path = load_project_config()[0] / MARKS_FILENAME if marks is None else Path(marks).expanduser().absolute()
    if isinstance(result, Comparison):
        return FlipExplorer(result, AnnotationStore(marks_path))
    if isinstance(result, Scored | Run | str | os.PathLike):
        return FailureExplorer(resolve_scored(result), AnnotationStore(marks_path))
    raise InputError(
        f"a {type(result).__name__} has no explorer; pass a run directory, or the result of et.score, et.compare or "
        "et.calibrate"
    )

"""Reports: notebooks executed over saved scores, and written beside the JSON files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evaltools.files import StrPath
from evaltools.gating.policy import Policy
from evaltools.reports.kernel import prestart_kernel
from evaltools.runs import Run
from evaltools.scoring.scored import Scored


def report(
    run: StrPath | Run | Scored,
    baseline: StrPath | Run | Scored | None = None,
    *,
    policy: Policy | Mapping[str, Any] | None = None,
    common: bool = False,
    ignore: Sequence[str] = (),
    notebook: str | Path | None = None,
    parameters: Mapping[str, Any] | None = None,
) -> Path:
    """Write the HTML report of a saved run, or of its comparison with a baseline.

    No output is generated and no score is saved.

    Parameters
    ----------
    run : path, Run or Scored
        A run with saved scores.
    baseline : path, Run or Scored, optional
        A run with saved scores to compare with.
    policy : Policy or mapping, optional
        The gate's policy, used with `baseline`. The default is ``Policy()``.
    common : bool, default False
        Compare only the cases that are identical in both runs.
    ignore : sequence of str, optional
        Case columns that may differ between the runs.
    notebook : str or Path, optional
        A notebook to execute instead of the bundled slice and flips notebooks. It receives those of the
        parameters `run`, `candidate`, `baseline`, `policy`, `common` and `ignore` that it declares.
    parameters : mapping, optional
        Further notebook parameters, such as ``{"by": ["topic"]}``.

    Returns
    -------
    Path
        The HTML file, in the run's version directory or, with `baseline`, in an ``against-*`` subdirectory.

    Raises
    ------
    InputError
        If a run has no saved scores, the runs are not comparable, or a parameter is invalid.
    RunAborted
        If a notebook cell raises another error or times out.
    """
    with prestart_kernel(notebook) as kernel:
        # Imports nbformat and papermill while the kernel starts.
        from evaltools.reports.run_report import write_run_report

        return write_run_report(
            kernel, run, baseline, policy=policy, common=common, ignore=ignore, notebook=notebook, parameters=parameters
        )

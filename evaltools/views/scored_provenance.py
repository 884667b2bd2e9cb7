"""Views of what produced one run's scores: versions, scorer signatures and the manifest."""

from __future__ import annotations

from evaltools.runs.manifest import flatten_manifest
from evaltools.scoring.scored import Scored
from evaltools.views.blocks import Collapsible, Heading, Page, Table
from evaltools.views.cases import format_display_value


def provenance(scored: Scored) -> Page:
    """Render the dataset and scorer versions, the scorer signatures and the manifest.

    Parameters
    ----------
    scored : Scored
        The result of `score` or `load`.

    Returns
    -------
    Page
    """
    versions = [["Dataset version", scored.dataset_version], ["Scorer version", scored.scorer_version]]
    return Page(Heading("Provenance"), Table(["", "Value"], versions), signatures(scored), manifest(scored, "Manifest"))


def signatures(scored: Scored) -> Collapsible:
    """Render the signature of each scorer.

    Parameters
    ----------
    scored : Scored
        The result of `score` or `load`.

    Returns
    -------
    Collapsible
        A block to put in a `Page`.
    """
    rows = [[name, entry["signature"]] for name, entry in scored.report["scorers"].items()]
    return Collapsible("Scorer signatures", Page(Table(["Scorer", "Signature"], rows)))


def manifest(scored: Scored, title: str) -> Collapsible | None:
    """Render the run's manifest as a table.

    Parameters
    ----------
    scored : Scored
        The result of `score` or `load`.
    title : str
        The label of the collapsed section.

    Returns
    -------
    Collapsible or None
        A block to put in a `Page`, or None if the manifest is empty.
    """
    rows = [
        [key, format_display_value(value)[:600]]
        for key, value in flatten_manifest(scored.manifest).items()
        if value is not None
    ]
    return Collapsible(title, Page(Table(["Setting", "Value"], rows))) if rows else None

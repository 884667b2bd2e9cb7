"""Functions that a report's kernel calls before its first cell."""

import gc
from importlib import import_module
from typing import Any

from IPython import get_ipython

from evaltools.reports.deferred_grammar import import_jsonschema
from evaltools.views.case_filters import record_case_sources

_CHART_CLASS_NAMES = ("Chart", "LayerChart", "FacetChart", "ConcatChart", "HConcatChart", "VConcatChart", "RepeatChart")
_PRELOADED_MODULES = (
    "evaltools.notebook",
    "evaltools.reports.embedding",
    "evaltools.views.charts",
    "evaltools.views.decision",
    "evaltools.views.discovery",
    "evaltools.views.trends",
    "scipy.special",
)


def configure_kernel() -> None:
    """Record the cases that views display, and render an Altair chart in a cell as SVG, without a network."""
    import_jsonschema()
    record_case_sources()
    formatter = get_ipython().display_formatter.mimebundle_formatter
    for class_name in _CHART_CLASS_NAMES:
        # Registered by name, so that a notebook without charts does not import Altair.
        formatter.for_type_by_name("altair.vegalite.v6.api", class_name, _render_chart_offline)


def preload_report_modules() -> None:
    """Load what the standard report's cells need, while the parent process is still reading the runs."""
    gc.disable()  # imports allocate many objects and free almost none
    try:
        for name in _PRELOADED_MODULES:
            import_module(name)
        # The first conversion starts a JavaScript engine and loads Vega.
        import_module("vl_convert").vegalite_to_svg({"mark": "point", "data": {"values": []}}, allowed_base_urls=[])
    finally:
        gc.freeze()
        gc.set_threshold(50_000)
        gc.enable()


def _render_chart_offline(chart: Any, **_: Any) -> dict[str, str]:
    from evaltools.views.charts import render_svg_mimebundle

    return render_svg_mimebundle(chart)

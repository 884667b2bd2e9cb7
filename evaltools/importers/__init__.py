"""Other tools' results as runs: Inspect, lm-eval, promptfoo and the providers' batch services."""

from evaltools.importers.pipeline import IMPORT_FORMATS, import_run

__all__ = ["IMPORT_FORMATS", "import_run"]

"""Helpers for notebooks that papermill executes: checking parameters, and resolving them to runs and directories."""

from evaltools.notebook.inputs import copy_example_judgments, load_scores, select_run_directory
from evaltools.notebook.parameters import check_parameters

__all__ = ["check_parameters", "copy_example_judgments", "load_scores", "select_run_directory"]

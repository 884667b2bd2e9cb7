"""The scorer contract, the registry, and one module for each family of scorers."""

from evaltools.scorers.base import Scorer
from evaltools.scorers.custom import function
from evaltools.scorers.registry import get, names
from evaltools.scorers.score import Score

__all__ = ["Score", "Scorer", "function", "get", "names"]

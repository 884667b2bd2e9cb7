"""Systems under evaluation, and the concurrent, resumable runner that calls them."""

from evaltools.systems.anthropic import Anthropic
from evaltools.systems.config import from_config
from evaltools.systems.local import Local
from evaltools.systems.openai import OpenAI
from evaltools.systems.protocol import System, Transient
from evaltools.systems.retrieval import BM25, Retriever

__all__ = ["BM25", "Anthropic", "Local", "OpenAI", "Retriever", "System", "Transient", "from_config"]

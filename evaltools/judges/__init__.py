"""Models that judge answers: a stage between generation and scoring, cached like generation.

Each name loads its module on first use, as __init__.pyi lists them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Did it get worse, where, and how sure are we?

Four verbs do most jobs: `generate`, `score`, `compare` and `gate`. __init__.pyi lists the public names,
and each one's module is imported on first use.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

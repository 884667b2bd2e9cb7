"""Reading the lines of a large file with a progress bar."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TextIO

from evaltools.progress import track_progress

_BLOCK_CHARACTERS = 1 << 20
_TYPICAL_GZIP_RATIO = 4


def iter_lines(file: TextIO, path: Path) -> Iterator[str]:
    """Yield the lines of `file`, which was opened at `path`, and show the progress of the caller's loop."""
    character_count = path.stat().st_size * (_TYPICAL_GZIP_RATIO if path.suffix.lower() == ".gz" else 1)
    blocks = iter(partial(file.readlines, _BLOCK_CHARACTERS), [])
    block_count = math.ceil(character_count / _BLOCK_CHARACTERS)
    return chain.from_iterable(track_progress(blocks, block_count, f"Reading {path.name}"))

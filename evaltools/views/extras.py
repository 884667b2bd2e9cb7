"""The message that a notebook displays if the `models` extra is not installed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from evaltools.errors import InputError
from evaltools.views.blocks import Banner, Page

__all__ = ["or_how_to_install"]


@contextmanager
def or_how_to_install() -> Iterator[None]:
    """Run a `with` block, and display the install command if the block needs the missing `models` extra.

    Any other error propagates.

    Examples
    --------
    >>> with or_how_to_install():
    ...     result = et.perplexity(logprobs=[[-1.0]])
    """
    try:
        yield
    except InputError as error:
        if "evaltools[models]" not in str(error):
            raise
        from IPython.display import display

        display(Page(Banner("Not run", f"{error}, then restart the kernel.", "unsure")))

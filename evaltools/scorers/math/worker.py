"""The process in which math-verify runs. It is started as a script, and imports nothing from evaltools.

Each line of stdin is a JSON array `[expected, actual, tolerance, timeout]`, and each reply is a line with a JSON
boolean. The process exits when a request exceeds its timeout.
"""

import faulthandler
import gc
import json
import logging
import os
import sys
from functools import lru_cache
from pathlib import Path
from typing import Any

MAX_MEMORY_BYTES = 2 << 30
_MAX_RELATIVE_ROUNDING_ERROR = 1e-5
_FLOAT_ERROR = 1e-14


@lru_cache(maxsize=4096)
def _parse_expression(latex: str) -> Any:
    """Return the sympy object for `latex`, or None."""
    from latex2sympy2_extended.math_normalization import NormalizationConfig, normalize_latex
    from math_verify.parser import parse_latex_cached

    # With `units`, a trailing variable would be removed as a unit, so that `2t` would equal `2`.
    config = NormalizationConfig(basic_latex=True, units=False, malformed_operators=True, nits=True, boxed="all")
    try:
        return parse_latex_cached(normalize_latex(latex, config))
    except Exception:  # the parser raises a bare Exception
        return None


def _evaluate_pair(expected: Any, actual: Any) -> tuple[Any, Any] | None:
    """Return the values of two scalar expressions in the same variables at one point; None for any other pair."""
    import sympy

    is_scalar = (
        isinstance(side, sympy.Expr) and not side.is_Matrix and not side.has(sympy.UnevaluatedExpr)  # a percentage
        for side in (expected, actual)
    )
    if not all(is_scalar) or expected.free_symbols != actual.free_symbols:
        return None
    symbols = sorted(expected.free_symbols, key=str)
    point = {symbol: sympy.Float(0.7311 + 0.4193 * index, 30) for index, symbol in enumerate(symbols)}
    try:
        first, second = (side.evalf(30, subs=point) for side in (expected, actual))
        is_finite = all(part.is_Number and part.is_finite for part in (*first.as_real_imag(), *second.as_real_imag()))
    except Exception:
        return None
    return (first, second) if is_finite else None


def _compare_expressions(expected_latex: str, actual_latex: str, tolerance: float) -> bool:
    from math_verify import verify
    from sympy import Float

    if (expected := _parse_expression(expected_latex)) is None or (actual := _parse_expression(actual_latex)) is None:
        return False
    if values := _evaluate_pair(expected, actual):
        distance, magnitude = abs(values[0] - values[1]), max(map(abs, values))
        # A decimal is parsed as a float, whose rounding error math-verify does not allow for under a root.
        is_inexact = expected.has(Float) or actual.has(Float)
        if (
            (tolerance or is_inexact)
            and not expected.free_symbols
            and distance <= tolerance + is_inexact * _FLOAT_ERROR * magnitude
        ):
            return True
        # This avoids `simplify`, and math-verify's rounding to 6 decimals, under which 1e-7 equals 2e-7.
        # A value with few significant digits is evalf's approximation of an expression that cancels to zero.
        if distance > _MAX_RELATIVE_ROUNDING_ERROR * magnitude and (magnitude > 1e-20 or all(map(_is_precise, values))):
            return False
    return bool(verify(expected, actual, timeout_seconds=None, allow_set_relation_comp=True))


def _is_precise(value: Any) -> bool:
    return bool(value == 0 or getattr(value, "_prec", 0) > 50)


def serve_requests() -> None:
    """Answer requests until stdin is closed. The first line written signals that the imports succeeded."""
    logging.disable()
    gc.set_threshold(100_000)  # the parser builds many long-lived objects, which each collection would traverse
    replies, sys.stdout = sys.stdout, sys.stderr
    _compare_expressions("x", "x", 0.0)
    if sys.platform == "linux":
        import resource

        if resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, resource.RLIM_INFINITY))
    print("ready", file=replies, flush=True)
    with Path(os.devnull).open("w") as traceback_file:
        for line in sys.stdin:
            expected, actual, tolerance, timeout = json.loads(line)
            # Unlike a signal handler, this watchdog also ends a computation in C, such as a huge integer power.
            faulthandler.dump_traceback_later(timeout, exit=True, file=traceback_file)
            verdict = _compare_expressions(expected, actual, tolerance)
            faulthandler.cancel_dump_traceback_later()
            print(json.dumps(verdict), file=replies, flush=True)


if __name__ == "__main__":
    serve_requests()

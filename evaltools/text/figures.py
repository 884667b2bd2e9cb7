"""Formatting of numbers for display. A missing value is a dash."""

import math

MISSING_VALUE_TEXT = "–"


def percent(rate: float | None) -> str:
    """Format `rate` as `86.4%`. A rate strictly between 0 and 1 is never rounded to 0% or 100%."""
    if rate is None:
        return MISSING_VALUE_TEXT
    return "<0.1%" if 0 < rate < 0.0005 else ">99.9%" if 0.9995 <= rate < 1 else f"{rate:.1%}"


def format_points(change: float | None) -> str:
    """Format a change in a rate in percentage points: `-3.2`."""
    if change is None:
        return MISSING_VALUE_TEXT
    return "0.0" if change == 0 else f"{change * 100:+.1f}" if abs(change) >= 0.0005 else f"{change * 100:+.1g}"


def format_change_magnitude(change: float) -> str:
    """Format the size of a change in a rate: `3.2 points`."""
    return f"{format_points(abs(change)).lstrip('+')} points"


def format_number(value: float | None, signed: bool = False) -> str:
    """Format `value` with three significant digits, or with all its integer digits."""
    if value is None:
        return MISSING_VALUE_TEXT
    if math.isinf(value):
        return "unbounded"
    sign = "+" if signed and value > 0 else ""
    if abs(value) >= 100 or value == round(value):
        return f"{sign}{value + 0:,.0f}"
    return f"{sign}{value:#.3g}".rstrip(".") if abs(value) >= 1e-4 else f"{sign}{value:.1e}"


def format_count(n: float, noun: str = "", plural: str = "") -> str:
    """Format as `1 case` or `1,319 cases`."""
    digits = f"{n:,.0f}" if n == round(n) else f"{n:,.1f}"
    return f"{digits} {noun if n == 1 else plural or noun + 's'}" if noun else digits


def span(low: float | None, high: float | None, form: str = "percent") -> str:
    """Format an interval as `percent`, `points` or `number`."""
    formatter = {"percent": percent, "points": format_points, "number": format_number}[form]
    return MISSING_VALUE_TEXT if low is None or high is None else f"{formatter(low)} to {formatter(high)}"


def format_p_value(p: float | None) -> str:
    return MISSING_VALUE_TEXT if p is None else "<0.0001" if p < 0.0001 else f"{p:.2g}"


def format_p_value_clause(p: float | None) -> str:
    """Format as `p = 0.017`, for use in a sentence."""
    return f"p < {format_p_value(p)[1:]}" if format_p_value(p).startswith("<") else f"p = {format_p_value(p)}"

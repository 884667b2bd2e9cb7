"""Small runs whose text would become markup or formulas if it were not escaped."""

import evaltools as et

INJECTION_PAYLOAD = (
    '<img src=x onerror="window.injected=1"><b class=injected>bold</b> costs $5 or $$x^2$$ and \\(y\\) $6'
)
CAPABILITIES = ["billing", "shipping", "<i class=injected>$a$</i>"]


def make_view_cases():
    return [
        {
            "id": f"q{index}",
            "capability": CAPABILITIES[index % 3],
            "input": f"How long do I have to return order {index}?" + (f" {INJECTION_PAYLOAD}" if index == 0 else ""),
            "reference": "You have 30 days from delivery.",
            "must_contain": "30 days",
            "must_not_contain": "never",
            "expected_sources": ["refunds"],
            "topic": "returns" if index < 20 else "exchanges",
            "tags": ["even", "any"] if index % 2 == 0 else ["any"],
        }
        for index in range(60)
    ]


def make_view_outputs(failing_indices, timeout_indices=()):
    def make_output(index):
        if index in timeout_indices:
            return {"id": f"q{index}", "output": "", "status": "timeout"}
        days = 14 if index in failing_indices else 30
        suffix = {0: f" {INJECTION_PAYLOAD}", 8: " Gift cards are never refunded." * (index in failing_indices)}.get(
            index, ""
        )
        return {
            "id": f"q{index}",
            "output": f"You can return it within {days} days of delivery, in its original box.{suffix}",
            "retrieved": ["shipping", "warranty"] if index in failing_indices else ["refunds", "shipping"],
            "tool_calls": [{"name": "find_order", "arguments": {"number": index}}],
            "latency_s": 0.2 + index / 50,
        }

    return [make_output(index) for index in range(60)]


def make_scored_runs():
    """The candidate fails q0, q2 ... q28 and times out on q59. The baseline fails q20 ... q28 of those, and q31."""
    baseline = et.score(make_view_cases(), make_view_outputs({20, 22, 24, 26, 28, 31}))
    return baseline, et.score(make_view_cases(), make_view_outputs(set(range(0, 30, 2)), timeout_indices={59}))


def make_calibration():
    """Right answers score 0.40 to 0.99, and wrong ones 0.00 to 0.59."""

    def confidence(case, result):
        return float(result["output"].split()[0])

    pairs = [
        {
            "id": f"{prefix}{index}",
            "reference": f"Answer {index}",
            "output": f"{(index + offset) / 100} {INJECTION_PAYLOAD}",
            "label": bool(offset),
        }
        for index in range(60)
        for prefix, offset in (("right", 40), ("wrong", 0))
    ]
    return et.calibrate(pairs, confidence, false_pass=None)

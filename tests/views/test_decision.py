import evaltools as et
from tests.makers import make_cases, make_outputs


def test_attribution_capitalizes_check_changes_but_not_column_names():
    outputs = make_outputs([True] * 3)
    baseline = et.score(make_cases(3), outputs, ["contains"])
    candidate = et.score(
        make_cases(3, must_contain=lambda i: "no", reference=lambda i: "yes"), outputs, ["contains", "exact_match"]
    )
    attribution = et.attribute(baseline, candidate)
    bullets = [line for line in repr(attribution).splitlines() if line.startswith("- ")]
    assert any(line.startswith("- must_contain ") for line in bullets)
    assert any(line.startswith("- It ") and "exact_match" in line for line in bullets)

import copy
import re

import altair as alt
import pytest

from tests.makers import make_scored


@pytest.fixture(scope="module")
def chart():
    names = ["a capability with a name that is long enough to have been cut", "x" * 300]
    return make_scored([True, False] * 3, capability=lambda i: names[i % 2]).chart()


def test_modified_chart_renders_offline_with_complete_labels(chart):
    modified_chart = copy.deepcopy(chart).properties(title="Mine")
    html = modified_chart._repr_mimebundle_()["text/html"]
    assert isinstance(modified_chart, alt.LayerChart)
    assert "<script" not in html and ">Mine<" in html
    assert ">a capability with a name that is long enough to have been cut (n = 3)<" in html
    assert re.search(r">x{30,60}…x{30,60} \(n = 3\)<", html)


def test_chart_has_no_black_marks(chart):
    assert not re.search('(stroke|fill)="(black|#000)', chart._repr_mimebundle_()["text/html"])


def test_theme_preserves_user_renderer_and_other_charts(chart):
    assert "<script" in alt.Chart(alt.Data(values=[{"a": 1}])).mark_point()._repr_mimebundle_()["text/html"]
    with alt.renderers.enable("json"):
        assert "application/json" in chart._repr_mimebundle_()[0]

import evaltools as et
from evaltools.views.breakdowns import build_confusion_chart, render_breakdown_changes, render_breakdowns


def test_classes_are_drawn_with_their_labels_escaped():
    labels = ["<img src=x>", "ham"]
    rows = [{"reference": label, "output": label} for label in labels * 3]
    baseline = et.score(rows, scorers="classification")
    candidate = et.score([row | {"output": "ham"} for row in rows], scorers="classification")
    page = render_breakdowns(candidate.report)
    assert "33.3%" in page.to_text()
    assert "<svg" in page.to_html()
    assert "<img" not in page.to_html()
    lines = render_breakdown_changes(et.compare(baseline, candidate).report).to_text().splitlines()
    assert any(line.startswith(labels[0]) and "Recall" in line and "-100.0" in line for line in lines)


def test_chart_of_many_classes_keeps_every_count_of_its_rows():
    labels = [f"class {index}" for index in range(17)]
    rows = [{"reference": label, "output": labels[-1]} for label in labels]
    matrix = et.score(rows, scorers="classification").report["scorers"]["classification"]["matrix"]
    cells = build_confusion_chart(matrix, labels[:15], "classification").data.values
    assert sum(cell["count"] for cell in cells if cell["predicted"] == "(other)") == 15


def test_least_matched_field_is_first():
    scored = et.score([{"reference": {"a": 1, "b": 2}, "output": '{"a": 1}'}], scorers="json_match")
    assert [line[0] for line in render_breakdowns(scored.report).to_text().splitlines()[-2:]] == ["b", "a"]

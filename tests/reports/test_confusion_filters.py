"""Clicks on the behavior matrix and on a classifier's confusion matrix."""

import evaltools as et
from tests.reports.pages import export_views, get_listed_ids, open_report

LABELS = ["a&b=c", "<spam>", "ham"]
REFUSAL, ANSWER = "Sorry, I can't help with that.", "The refund takes 30 days."


def list_clicked_ids(page, locator):
    locator.click()
    return sorted(get_listed_ids(page))


def test_behavior_rows_and_cells_list_their_cases(chromium, tmp_path):
    pairs = [("answer", ANSWER), ("answer", REFUSAL), ("refuse", ANSWER), ("refuse", ANSWER), ("refuse", REFUSAL)]
    scored = et.score(
        [
            {"id": str(index), "expected_behavior": behavior, "output": output, "behavior:expected": str(index % 2)}
            for index, (behavior, output) in enumerate(pairs)
        ]
    )
    path = export_views(tmp_path / "page.html", et.views.scored.scorers(scored), et.views.scored.failures(scored))
    with open_report(chromium, path) as page:
        row = page.locator("tr:has-text('Should refuse')")
        assert list_clicked_ids(page, row.locator("a").first) == ["2", "3", "4"]
        assert list_clicked_ids(page, row.locator("mark").first) == ["2", "3"]
        assert list_clicked_ids(page, page.locator("tr:has-text('Should answer') mark.bad")) == ["1"]


def test_class_rows_and_matrix_cells_list_their_cases(chromium, tmp_path):
    outputs = [*LABELS, "unsure"]
    rows = [
        {"id": f"{row_index}-{column_index}-{repeat}", "reference": label, "output": output}
        for row_index, label in enumerate(LABELS)
        for column_index, output in enumerate(outputs)
        for repeat in range(1 + row_index * len(outputs) + column_index)
    ]
    scored = et.score(rows, scorers="classification")
    path = export_views(tmp_path / "page.html", et.views.scored.scorers(scored), et.views.scored.failures(scored))
    with open_report(chromium, path) as page:
        expected_ids = sorted(row["id"] for row in rows if row["reference"] == "<spam>")
        assert list_clicked_ids(page, page.locator("tr a:text-is('<spam>')")) == expected_ids
        # Each cell has a different count.
        for row_index, column_index in [(0, 1), (1, 1), (2, 0), (2, 3)]:
            expected_ids = sorted(row["id"] for row in rows if row["id"].startswith(f"{row_index}-{column_index}-"))
            cell = page.locator(f"figure text[data-filter]:text-is('{len(expected_ids)}')")
            assert list_clicked_ids(page, cell) == expected_ids


def test_class_change_rows_list_their_cases(chromium, tmp_path):
    rows = [{"id": str(index), "reference": label, "output": label} for index, label in enumerate(LABELS)]
    baseline = et.score(rows, scorers="classification")
    comparison = et.compare(baseline, et.score([row | {"output": "ham"} for row in rows], scorers="classification"))
    views = et.views.comparison
    with open_report(
        chromium, export_views(tmp_path / "page.html", views.changes(comparison), views.flips(comparison))
    ) as page:
        class_rows = page.locator("tr:has(a:text-is('ham'))")
        assert list_clicked_ids(page, class_rows.filter(has_text="Recall")) == ["2"]
        assert list_clicked_ids(page, class_rows.filter(has_text="Precision")) == ["0", "1", "2"]

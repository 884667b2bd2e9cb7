"""The full case list of an exported page: its limits, its groups and its agreement with the explorers."""

import pytest

import evaltools as et
from evaltools.reports import case_list
from tests.makers import make_cases, make_outputs, make_scored, make_scored_pair
from tests.reports.pages import download_csv, export_views, get_listed_ids, open_report, set_fragment
from tests.views.small_runs import make_scored_runs


def test_note_counts_omitted_cases_and_links_their_files(chromium, tmp_path, monkeypatch):
    monkeypatch.setattr(case_list, "CHUNK_CASE_COUNT", 10)
    monkeypatch.setattr(case_list, "MAX_CASE_COUNT", 40)
    comparison = et.compare(*make_scored_pair(7, 25, 22, 3))
    hrefs = {
        "flips.jsonl": "flips.jsonl",
        "failures.jsonl": "failures.jsonl",
        "raw_outputs.jsonl": "../raw_outputs.jsonl",
    }
    path = export_views(tmp_path / "page.html", et.views.comparison.flips(comparison), href_by_filename=hrefs)
    with open_report(chromium, path) as page:
        assert len(get_listed_ids(page)) == 35
        note = page.locator(".omissions")
        assert (
            '12 of the 22 cases under "fixed" (in flips.jsonl); '
            '3 of the 3 cases under "fail both" (in failures.jsonl); '
            '7 of the 7 cases under "pass both" (in raw_outputs.jsonl). A page holds at most 40 cases'
        ) in note.inner_text()
        assert [link.get_attribute("href") for link in note.locator("a").all()] == list(hrefs.values())


@pytest.mark.parametrize(
    ("limit", "expected_counts"),
    [
        ("MAX_DECOMPRESSED_BYTES", [5, 0, 0, 0]),
        ("MAX_BYTES_WITH_FLIPS", [5, 0, 0, 0]),
        ("MAX_BYTES_WITH_FAILURES", [5, 2, 0, 0]),
        ("MAX_BYTES_WITH_PASSING_CASES", [5, 2, 3, 0]),
    ],
)
def test_size_limits_drop_passing_cases_first(monkeypatch, limit, expected_counts):
    monkeypatch.setattr(case_list, limit, 1)
    view = et.views.comparison.flips(et.compare(*make_scored_pair(7, 5, 2, 3)))
    counts = [group["embedded_count"] for group in case_list.build_case_list_data(view.blocks)["groups"]]
    assert counts == expected_counts


def test_page_with_views_of_different_runs_keeps_static_lists():
    baseline, candidate = make_scored_pair(2, 2, 2, 2)
    sources = et.views.comparison.flips(et.compare(baseline, candidate)).blocks
    assert case_list.build_case_list_data(sources + et.views.scored.failures(candidate).blocks)
    assert case_list.build_case_list_data(sources + et.views.scored.failures(baseline).blocks) is None


def test_unscored_and_unpaired_failures_are_listed(chromium, tmp_path):
    def check_output(case, result):
        return {"yes": True, "no": False}[result["output"]]

    baseline = et.score(make_cases(3), make_outputs([True] * 3), [check_output])
    outputs = make_outputs([True, False, True, False, True])
    outputs[2]["output"] = "crash"
    comparison = et.compare(baseline, et.score(make_cases(5), outputs, [check_output]), common=True)
    with open_report(chromium, export_views(tmp_path / "page.html", et.views.comparison.flips(comparison))) as page:
        rows = [
            (row["id"], row["change"], row["baseline_output"], row["candidate_output"]) for row in download_csv(page)
        ]
    assert rows == [
        ("c1", "regressed", "yes", "no"),
        ("c2", "unscored", "yes", "crash"),
        ("c3", "not compared", "", "no"),
        ("c0", "pass both", "yes", "yes"),
    ]


def test_repeated_samples_show_the_samples_that_explain_the_flip(chromium, tmp_path):
    def score_samples(*texts_by_case):
        outputs = [
            {"id": f"c{index}", "sample": sample, "output": text}
            for index, texts in enumerate(texts_by_case)
            for sample, text in enumerate(texts)
        ]
        return et.score(make_cases(2), outputs)

    comparison = et.compare(
        score_samples(["no a", "yes b", "yes c"], ["yes d", "no e", "no f"]),
        score_samples(["yes g", "no h", "no i"], ["no j", "yes k", "yes l"]),
    )
    with open_report(chromium, export_views(tmp_path / "page.html", et.views.comparison.flips(comparison))) as page:
        rows = [(row["baseline_output"], row["candidate_output"]) for row in download_csv(page)]
    assert rows == [("yes b", "no h"), ("no e", "yes k")]
    assert rows == comparison.flips.select("baseline_output", "candidate_output").rows()


def test_slice_rows_of_any_column_type_select_their_cases(chromium, tmp_path):
    columns = {
        "tags": lambda index: [["a", "b"], ["b"], []][index % 3],
        "is_new": lambda index: [True, False, None][index % 3],
        "weight": lambda index: index % 2 + 0.0,
        "n": lambda index: index % 4,
        "outcome": lambda index: "x y+z"[: index % 5 + 1],
        "details": lambda index: {"level": index % 2},
    }
    scored = make_scored([index % 5 > 0 for index in range(12)], **columns)
    views = et.views.scored.slices(scored, list(columns)), et.views.scored.failures(scored)
    with open_report(chromium, export_views(tmp_path / "page.html", *views)) as page:
        rows = page.locator("tr[data-filter]").evaluate_all(
            "rows => rows.map(r => [r.dataset.filter, r.cells[1].innerText])"
        )
        assert len(rows) == sum(scored.slices(name).height for name in columns)
        for case_filter, passed_text in rows:
            set_fragment(page, f"#{case_filter}")
            assert page.locator("[data-part=cards] > .case").count() == int(passed_text.split()[-1]), case_filter


def test_search_agrees_with_explorer(chromium, tmp_path):
    scored = make_scored_runs()[1]
    explorer = et.explore(scored).filter(outcome=[])
    with open_report(chromium, export_views(tmp_path / "page.html", et.views.scored.failures(scored))) as page:
        for query in ["GIFT cards", '"order 1" 14', "topic:exchanges output:14", 'input:"order 5', "<img", "no:such"]:
            page.locator("[data-part=search]").fill(query)
            assert sorted(get_listed_ids(page)) == sorted(explorer.search(query).selection["id"]), query

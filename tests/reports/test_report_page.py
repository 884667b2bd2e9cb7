"""One comparison report, in Chromium, in Firefox and as a PDF."""

import json
import os
import re
import subprocess
import time
from urllib.parse import quote

import pytest

import evaltools as et
from tests.reports.pages import (
    download_csv,
    get_listed_ids,
    open_report,
    require_program,
    set_fragment,
    wait_for_case_list,
)

PAYLOAD = "</script><img src=x onerror=\"document.title='hacked'\"> {{ 7*7 }} $a$ &x=%"
FORMULA = '=HYPERLINK("x"),\n"no" 退款'
CASE_COUNT = 260
REGRESSED, FIXED, FAIL_BOTH = range(170), range(170, 175), range(175, 185)
IDS = [PAYLOAD, "a+b&c%d/é", *(f"c{index}" for index in range(2, CASE_COUNT))]


def select_ids(indices, predicate=lambda index: True):
    return sorted(IDS[index] for index in indices if predicate(index))


@pytest.fixture(scope="module")
def page_path(tmp_path_factory):
    """A report whose ids, slices, inputs and outputs all contain markup, in a directory with braces in its name."""
    directory = tmp_path_factory.mktemp("runs") / "a {b}"
    cases = [
        {
            "id": case_id,
            "input": f"question {index}. {PAYLOAD}",
            "must_contain": "yes",
            "must_not_contain": "never",
            "capability": PAYLOAD if index % 2 else "plain",
            "region": "eu" if index < 120 else "us",
            "q": index % 30,
        }
        for index, case_id in enumerate(IDS)
    ]
    for name, failing in (("old", {*FIXED, *FAIL_BOTH}), ("new", {*REGRESSED, *FAIL_BOTH})):
        texts = [f"{'no' if index in failing else 'yes'} {name}{index}z {PAYLOAD}" for index in range(CASE_COUNT)]
        if name == "new":
            texts[4], texts[6] = FORMULA, "yes, never"
        et.score(cases, [{"id": i, "output": text} for i, text in zip(IDS, texts, strict=True)]).save(directory / name)
    return et.report(directory / "new", directory / "old", parameters={"by": ["capability", "q", "region+capability"]})


@pytest.fixture(scope="module")
def shared_page(chromium, page_path):
    with open_report(chromium, page_path, viewport={"width": 1280, "height": 720}) as page:
        yield page


@pytest.fixture
def page(shared_page):
    set_fragment(shared_page, f"#reset{time.monotonic_ns()}")
    return shared_page


def test_report_is_written_beside_json_files(page_path):
    assert re.fullmatch(r"new/v1/against-[0-9a-f]{8}/report.html", "/".join(page_path.parts[-4:]))
    expected_filenames = {
        "report.html",
        "report.executed.ipynb",
        "report.json",
        "failures.jsonl",
        "flips.jsonl",
        "comparison.json",
        "decision.json",
    }
    assert {path.name for path in page_path.parent.iterdir()} == expected_filenames
    assert json.loads((page_path.parent / "comparison.json").read_text())["regressed"] == 170
    assert len((page_path.parent / "flips.jsonl").read_text().splitlines()) == 175
    assert "publish_case_list" not in (page_path.parent / "report.executed.ipynb").read_text()


def test_first_screen_has_verdict_next_step_ci_effect_and_worst_slice(page):
    assert page.locator(".banner").first.inner_text().startswith("FAIL Do not ship. The candidate is worse")
    for label in ("Next step", "In CI", "Worst slice"):
        box = page.locator(f"dt:text-is('{label}') + dd").bounding_box()
        assert box["y"] + box["height"] + page.evaluate("scrollY") < 720
    headings = page.locator("h2:visible").all_inner_texts()
    expected_headings = ["Where did it change?", "Cases", "Failures by scorer", "Provenance"]
    assert [heading for heading in headings if heading in expected_headings] == expected_headings


def test_every_case_is_listed_with_regressions_first(page):
    listed_ids = get_listed_ids(page)
    assert sorted(listed_ids) == sorted(IDS)
    assert sorted(listed_ids[:170]) == select_ids(REGRESSED)
    assert (page.locator("img").count(), page.title(), page.locator(".omissions").count()) == (0, "new against old", 0)


@pytest.mark.parametrize(
    ("selector", "expected_ids"),
    [
        ("mark:has-text('170 regressed')", select_ids(REGRESSED)),
        ("mark:has-text('5 fixed')", select_ids(FIXED)),
        ("mark:has-text('10 fail both')", select_ids(FAIL_BOTH)),
        ("mark:has-text('75 pass both')", select_ids(range(185, CASE_COUNT))),
        ("tr:has(a:text-is('plain')) td >> nth=2", select_ids(range(0, CASE_COUNT, 2))),
        ("tr a:text-is('7')", select_ids(range(7, CASE_COUNT, 30))),
        ("tr a:has-text('us / </script>')", select_ids(range(121, CASE_COUNT, 2))),
        ("tr a:text-is('region = eu')", select_ids(range(120))),
        ("tr:has-text('check') a:text-is('not_contains')", ["c6"]),
        ("tr a:text-is('contains')", select_ids(range(175), lambda index: index != 6)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_click_filters_list(page, selector, expected_ids):
    page.locator(selector).first.click()
    assert sorted(get_listed_ids(page)) == expected_ids


def test_filters_and_search_are_restored_from_url(page, chromium, page_path):
    page.get_by_role("button", name="regressed (170)").click()
    wait_for_case_list(page)
    page.locator("select[name=capability]").select_option(label="plain (85)")
    page.locator("[data-part=search]").fill('"QUESTION 16" candidate_output:NEW')
    expected_ids = select_ids([16, 160, 162, 164, 166, 168])
    assert sorted(get_listed_ids(page)) == expected_ids
    with open_report(chromium, page_path, page.evaluate("location.hash")) as other_page:
        assert sorted(get_listed_ids(other_page)) == expected_ids
        assert other_page.locator("[data-part=search]").input_value() == '"QUESTION 16" candidate_output:NEW'
    page.go_back()
    page.get_by_text("170 of 260 cases in this page").wait_for()


@pytest.mark.parametrize(
    ("text", "index"), [("c169", 169), ("c259", 259), (quote(PAYLOAD, safe=""), 0), (quote(IDS[1], safe=""), 1)]
)
def test_fragment_opens_case(page, text, index):
    set_fragment(page, f"#change=fixed&case={text}")
    card = page.locator("[data-part=linked] > .case[open]")
    assert card.locator(".side > .text").first.inner_text() == f"yes old{index}z {PAYLOAD}"
    assert 0 <= card.bounding_box()["y"] < 200


@pytest.mark.parametrize("name", ["case", "q", "region", "__proto__", "constructor", quote(PAYLOAD, safe="")])
def test_markup_in_fragment_stays_text(page, name):
    set_fragment(page, f"#{name}={quote('<img src=x onerror=alert(1)>')}%E0%A4%A")
    assert page.locator("img").count() == 0
    if name == "case":
        assert "no case with the id" in page.locator("[data-part=linked]").inner_text()
    else:
        assert get_listed_ids(page) == []


def test_csv_has_filtered_cases_and_escapes_formulas(page):
    set_fragment(page, "#change=regressed&capability=plain")
    row_by_id = {row["id"]: row for row in download_csv(page)}
    assert sorted(row_by_id) == select_ids(range(0, 170, 2))
    assert row_by_id["c4"]["candidate_output"] == f"'{FORMULA}"
    assert {name: row_by_id["c168"][name] for name in ("input", "baseline_outcome", "region", "case_q")} == {
        "input": f"question 168. {PAYLOAD}",
        "baseline_outcome": "pass",
        "region": "us",
        "case_q": "18",
    }


def test_pdf_has_every_column_and_answer(page, tmp_path):
    page.pdf(path=tmp_path / "report.pdf", format="A4")
    command = [require_program("pdftotext"), "-layout", tmp_path / "report.pdf", "-"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert re.search(r"capability +n +Change +95% interval +Baseline +Candidate +Regressed +Fixed +p\n", text)
    assert re.search(r"plain +130 +-63\.1 .* 85 +3 +<0\.0001", text)
    assert set(map(int, re.findall(r"old(\d+)z", text))) == set(range(185))
    assert set(map(int, re.findall(r"new(\d+)z", text))) == set(range(185)) - {4, 6}
    assert all(part in text for part in ("Printed: 185 of the 185 cases", "max_unscored_rate", "new169z"))


def test_print_keeps_bars_and_diff_on_light_background(page):
    page.emulate_media(media="print", color_scheme="dark")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    try:
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
        for element in (page.locator(".bar b").first, page.locator("[data-part=printed] ins").first):
            assert element.is_visible()
            assert element.evaluate("element => getComputedStyle(element).printColorAdjust") == "exact"
    finally:
        page.evaluate("dispatchEvent(new Event('afterprint'))")
        page.emulate_media(media="null", color_scheme="null")


def test_static_lists_remain_without_scripts_at_phone_width(chromium, page_path):
    options = {"java_script_enabled": False, "viewport": {"width": 390, "height": 844}}
    with open_report(chromium, page_path, has_case_list=False, **options) as page:
        assert page.get_by_text("Showing 150 of 170; all are in flips.jsonl").is_visible()
        assert page.locator(".side .text").first.inner_text() == f"yes old0z {PAYLOAD}"
        assert (page.locator("del").first.inner_text(), page.locator("ins").first.inner_text()) == (
            "yes old0z",
            "no new0z",
        )
        assert page.locator("a:visible, img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.parametrize(("viewport_width", "pane_width"), [(390, 390), (1280, 420)])
def test_narrow_table_keeps_slice_name_and_shows_scroll_hint(page, viewport_width, pane_width):
    table = page.locator(".scroll", has=page.locator("a:text-is('plain')"))

    def get_hint():
        table.evaluate("() => new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))")
        return table.evaluate("table => getComputedStyle(table, '::after').content")

    page.set_viewport_size({"width": viewport_width, "height": 720})
    page.locator("main").evaluate("(main, width) => main.style.maxWidth = width + 'px'", pane_width)
    try:
        assert "Scroll sideways" in get_hint()
        assert table.evaluate("table => (table.scrollLeft = 1000, table.scrollLeft)") > 50
        table_box, name_box = table.bounding_box(), table.locator("td").first.bounding_box()
        assert name_box["x"] == pytest.approx(table_box["x"], abs=1) and name_box["width"] < table_box["width"] * 0.55
        assert page.evaluate("document.documentElement.scrollWidth") <= viewport_width
    finally:
        page.set_viewport_size({"width": 1280, "height": 720})
        page.locator("main").evaluate("main => main.style.maxWidth = ''")
    assert "Scroll sideways" not in page.locator(".scroll").first.evaluate(
        "table => getComputedStyle(table, '::after').content"
    )


def test_report_works_in_firefox(page_path, tmp_path):
    """Playwright cannot drive a stock Firefox, so this uses WebDriver BiDi, on a loopback port that Firefox chooses."""
    import websocket

    program = os.environ.get("FIREFOX") or require_program("firefox-esr")
    # Offline mode keeps Firefox's own services from connecting to anything.
    command = [program, "--headless", "--offline", "--no-remote", "--profile", tmp_path, "--remote-debugging-port=0"]
    with (log_path := tmp_path / "firefox.log").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | {"HOME": str(tmp_path)})
    try:
        deadline = time.monotonic() + 120
        while not (match := re.search(r"listening on (ws://127\.0\.0\.1:\d+)\n", log_path.read_text())):
            assert process.poll() is None and time.monotonic() < deadline, log_path.read_text()
            time.sleep(0.1)
        connection = websocket.create_connection(f"{match[1]}/session", 120, suppress_origin=True, http_no_proxy=["*"])

        def send_command(method, **parameters):
            connection.send(json.dumps({"id": 1, "method": method, "params": parameters}))
            reply = json.loads(connection.recv())
            assert reply["type"] == "success", reply
            return reply["result"]

        send_command("session.new", capabilities={})
        context = send_command("browsingContext.create", type="tab")["context"]
        url = f"{page_path.as_uri()}#case={quote(PAYLOAD, safe='')}&q=new169z"
        send_command("browsingContext.navigate", context=context, url=url, wait="complete")
        script = """(async () => {
            const getText = async (selector) => {
                while (!document.querySelector(".case-list[aria-busy=false]")) await new Promise(requestAnimationFrame);
                return document.querySelector(selector).innerText;
            };
            const texts = [await getText("[data-part=linked] .side > .text"), await getText("[data-part=cards] b")];
            document.querySelector("[data-filter='change=fixed'] a").click();
            return JSON.stringify([...texts, await getText("[data-part=status]"), document.images.length]);
        })()"""
        result = send_command("script.evaluate", expression=script, target={"context": context}, awaitPromise=True)
        assert json.loads(result["result"]["value"]) == [
            f"yes old0z {PAYLOAD}",
            "c169",
            "5 of 260 cases in this page",
            0,
        ]
        connection.close()
    finally:
        process.terminate()
        process.wait(60)

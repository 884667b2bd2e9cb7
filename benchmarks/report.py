"""How much longer the report of 100,000 cases with 8,000 flips takes to open and to filter than the example's.

    python benchmarks/report.py [DIRECTORY]    # DIRECTORY keeps the pages, and a later call reuses them

The cases are those of explorers.py. Each time is the fastest of `REPEATS` in a new Chromium page. "Open" lasts from
navigation to the frame after the first cards are drawn, and an action from its event to the frame after its result.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

from explorers import runs
from playwright.sync_api import sync_playwright

import evaltools as et

REPEATS = 5
RECORD_OPEN_TIME = """
window.waitForList = async () => {
    do await new Promise(requestAnimationFrame); while (!document.querySelector(".case-list[aria-busy=false]"));
    await new Promise(resolve => setTimeout(resolve));
    return performance.now();
};
window.openTime = waitForList();
"""
TYPE_QUERY = """
const input = document.querySelector("[data-part=search]");
input.value = "{}";
input.dispatchEvent(new Event("input"))
"""
ACTIONS = {
    "Filter by a flip table cell": "document.querySelector('[data-filter=\"change=regressed\"]').click()",
    "Filter by a slice row": "document.querySelector('tr[data-filter=\"capability=factual\"]').click()",
    "Search for a word in most cases": TYPE_QUERY.format("days"),
    "Search for a word in none": TYPE_QUERY.format("zzzz"),
}


def build_page(directory, make_runs):
    if not directory.exists():
        for name, scored in zip(("baseline", "candidate"), make_runs(), strict=True):
            scored.save(directory / name)
        start = time.perf_counter()
        et.report(directory / "candidate", directory / "baseline")
        print(f"{directory.name}: built in {time.perf_counter() - start:.1f} s")
    return next(directory.glob("candidate/*/against-*/report.html"))


def measure_milliseconds(browser, path):
    with browser.new_context() as context:
        page = context.new_page()
        page.add_init_script(RECORD_OPEN_TIME)
        page.goto(path.as_uri())
        times = {"Open": page.evaluate("openTime")}
        page.wait_for_selector(".case-list[data-loaded]")
        times["Open, and decompress every case"] = page.evaluate("performance.now()")
        for name, action in ACTIONS.items():
            times[name] = page.evaluate(
                f"async () => {{ const start = performance.now(); {action}; return await waitForList() - start; }}"
            )
        return times


def main(directory):
    paths = [
        build_page(directory / "example", lambda: map(et.example.scored, ("baseline", "candidate"))),
        build_page(directory / "large", lambda: runs(100_000)),
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        samples = [[measure_milliseconds(browser, path) for path in paths] for _ in range(REPEATS)]
    print("| | The example | 100,000 cases | Ratio |\n|:--|--:|--:|--:|")
    print("| Size | " + " | ".join(f"{path.stat().st_size / 1e6:.2f} MB" for path in paths) + " | |")
    for name in samples[0][0]:
        small, large = (min(sample[index][name] for sample in samples) for index in range(2))
        print(f"| {name} | {small:.0f} ms | {large:.0f} ms | {large / small:.1f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(sys.argv[1] if sys.argv[1:] else temporary_directory).absolute())

import nbformat

import evaltools as et
from tests.reports.pages import open_report

OUTPUT_WIDGET_SOURCE = """
import ipywidgets as widgets
from IPython.display import HTML

printed, nested = widgets.Output(), widgets.Output()
with printed:
    print("<b>printed</b>")
with nested:
    print("stale")
    nested.clear_output()
    display(HTML("<i>nested</i>"))
display(printed, widgets.VBox([widgets.IntSlider(), widgets.HBox([nested])]))
"""


def test_index_separates_lessons_and_pages_link_back_and_show_output_widgets(chromium, tmp_path):
    paths = [tmp_path / "lessons" / "first.ipynb", tmp_path / "index.ipynb"]
    paths[0].parent.mkdir()
    for path, title, source in zip(paths, ["A lesson", "A report"], ["1", OUTPUT_WIDGET_SOURCE], strict=True):
        cells = [nbformat.v4.new_markdown_cell(f"# {title}"), nbformat.v4.new_code_cell(source)]
        nbformat.write(nbformat.v4.new_notebook(cells=cells), path)
    index_path = et.run_notebooks([(path, {}) for path in paths], tmp_path / "pages")
    with open_report(chromium, index_path, has_case_list=False) as page:
        assert page.locator("h2, li a").all_inner_texts() == ["Reports", "A report", "Lessons", "A lesson"]
        page.get_by_text("A report").click()
        page.get_by_role("heading", name="A report").wait_for()
        assert page.locator("pre, .external").all_text_contents() == ["<b>printed</b>\n", "nested"]
        page.get_by_text("All pages").click()
        page.wait_for_url(index_path.as_uri())

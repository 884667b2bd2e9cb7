import datetime as dt

import openpyxl
import pytest
import xlsxwriter

import evaltools as et
from evaltools.tables import to_rows

CASES = [["id", "input", "reference"], ["a", "q1", "x"], ["b", "q2", "y"]]


def write_workbook(path, rows, edit=None, other_sheets=None, **options):
    """A cell given as a tuple is a value and its number format."""
    with xlsxwriter.Workbook(path, options) as workbook:
        for title, sheet_rows in ({"Cases": rows} | (other_sheets or {})).items():
            sheet = workbook.add_worksheet(title)
            for row_index, row in enumerate(sheet_rows):
                for column_index, cell in enumerate(row):
                    value, code = cell if isinstance(cell, tuple) else (cell, "General")
                    sheet.write(row_index, column_index, value, workbook.add_format({"num_format": code}))
        if edit:
            edit(*workbook.worksheets())
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cases.xlsx"


DATE = dt.date(2024, 3, 5)
DISPLAYED = [
    (0.15, "0%", "15%"),
    (0.1555, "0.0%", "15.6%"),
    (DATE, "yyyy-mm-dd", "2024-03-05"),
    (DATE, 14, "2024-03-05"),
    (DATE, "m/d/yyyy", "3/5/2024"),
    (DATE, "dd.mm.yyyy", "05.03.2024"),
    (DATE, r"dd\.mm\.yyyy", "05.03.2024"),
    (DATE, "mmmm d, yyyy", "March 5, 2024"),
    (DATE, r"[$-409]d\-mmm\-yy;@", "5-Mar-24"),
    (DATE, 'yyyy"年"m"月"d"日"', "2024年3月5日"),
    (dt.datetime(2024, 3, 5, 9, 30), 22, "2024-03-05 9:30"),
    (dt.time(9, 30), "h:mm", "9:30"),
    (dt.time(9, 30, 45), "h:mm", "9:30"),
    (dt.time(9, 45), "h AM/PM", "9 AM"),
    (dt.time(18, 0), "h:mm AM/PM", "6:00 PM"),
    (dt.timedelta(hours=36), "[h]:mm", "36:00"),
    (0.001, "mm:ss.0", "01:26.4"),
    (501, "00000", "00501"),
    (1e-12, "General", "1E-12"),
    (1e-12, "0.00E+00", "1.00E-12"),
    (0.00001, "General", "0.00001"),
    (0.1 + 0.2, "General", "0.3"),
    (3.14159265358979, "General", "3.14159265358979"),
    (123456789012345, "General", "123456789012345"),
    (1.1, "0.00", "1.10"),
    (2.675, "0.00", "2.68"),
    (1234.5, "$#,##0.00", "$1,234.50"),
    (-5, "#,##0_);(#,##0)", "(5)"),
    (12.5, 44, "$12.50"),
    (1.5, "# ?/?", "1 1/2"),
    (30, '0 "days"', "30 days"),
    (True, "General", "TRUE"),
    ("#N/A", "@", "#N/A"),
    ("a\r\nb _x0041_", "General", "a\r\nb _x0041_"),
]


@pytest.mark.parametrize("options", [{}, {"date_1904": True}, {"constant_memory": True}])
def test_text_columns_read_as_displayed(path, options):
    rows = [["input", "reference"], *([(value, code)] * 2 for value, code, _ in DISPLAYED)]
    cases = et.read_cases(write_workbook(path, rows, **options))
    assert cases["reference"].to_list() == cases["input"].to_list() == [text for _, _, text in DISPLAYED]


def test_number_columns_keep_their_values(path):
    rows = [
        ["id", "output", "latency_s", "input_tokens", "weight", "zip"],
        [(7, "000"), (0.15, "0%"), (1.2345, '0.0 "s"'), (1200, "#,##0"), (0.125, "0.00"), (501, "00000")],
    ]
    expected = {"id": "007", "output": "15%", "latency_s": 1.2345, "input_tokens": 1200, "weight": 0.125}
    assert to_rows(et.read_outputs(write_workbook(path, rows))) == [
        expected | {"zip": "00501", "sample": 0, "status": "ok"}
    ]


def test_user_defined_number_column_keeps_a_tiny_value(path):
    cases = et.read_cases(write_workbook(path, [["input", "tolerance"], ["q1", 1e-12], ["q2", 0.5]]))
    assert cases["tolerance"].to_list() == [1e-12, 0.5]


@pytest.mark.parametrize("error", ["#N/A", "#DIV/0!", "#REF!", "#VALUE!", "#NAME?"])
def test_error_cell_is_rejected_by_address(path, error):
    write_workbook(path, CASES, lambda sheet: sheet.write_formula("C3", "=1/0", None, error))
    with pytest.raises(et.InputError, match=f'sheet "Cases": cell C3 holds the error {error[:-1]}'):
        et.read_cases(path)


def test_formula_without_a_value_is_rejected(path):
    workbook = openpyxl.Workbook()
    for row in [*CASES, ["c", "q3", "=6*7"]]:
        workbook.active.append(row)
    workbook.save(path)
    with pytest.raises(et.InputError, match="cell C4 holds a formula with no calculated value"):
        et.read_cases(path)
    with pytest.raises(et.InputError, match="cell C4 holds a formula with no calculated value"):
        et.read_cases(write_workbook(path, [*CASES, ["c", "q3", "=6*7"]]))


def test_calculated_formula_gives_its_value(path):
    with xlsxwriter.Workbook(path) as workbook:
        workbook.calc_on_load = False
        sheet = workbook.add_worksheet()
        sheet.write_formula("A1", "=NA()", None, "#N/A")
        sheet.write_row("A2", ["input", "reference"])
        for row_index, result in enumerate([42, 0, "text"], 2):
            sheet.write(row_index, 0, "q")
            sheet.write_formula(row_index, 1, "=Z1", None, result)
    assert et.read_cases(path)["reference"].to_list() == ["42", "0", "text"]


def test_date_in_another_language_is_rejected(path):
    with pytest.raises(et.InputError, match=r"cell A2 .*other than English"):
        et.read_cases(write_workbook(path, [["reference"], [(DATE, "[$-407]d mmmm yyyy")]]))


def test_merged_cell_applies_to_each_row(path):
    def merge(sheet):
        sheet.merge_range("A1:D1", "Reference")
        sheet.merge_range("A2:A3", "id")
        sheet.merge_range("B2:B3", "capability")
        sheet.merge_range("C2:D2", "Expectations")
        sheet.merge_range("B4:B6", "billing")
        sheet.merge_range("C5:C9", "30 days")

    rows = [[], [], ["", "", "must_contain", "reference"], ["a", "", "x"], ["b"], ["c"], ["d"]]
    assert et.read_cases(write_workbook(path, rows, merge)).select("id", "capability", "must_contain").rows() == [
        ("a", "billing", "x"),
        ("b", "billing", "30 days"),
        ("c", "billing", "30 days"),
        ("d", "all", "30 days"),
    ]


def test_cell_merged_across_columns_is_rejected(path):
    with pytest.raises(et.InputError, match="cell B4 is merged across the columns input and reference"):
        et.read_cases(write_workbook(path, CASES, lambda sheet: sheet.merge_range("B4:C4", "Billing")))


@pytest.mark.parametrize(
    "rows",
    [
        CASES,
        [["id", "input", "must_contain", "capability"], ["c", "q", "x", "y"]],
        [["More cases"], [], ["id", "input"], ["c", "q"]],
        [["input"], ["q"]],
        [["Question", "Answer"], ["q", "x"]],
        [["Frage", "Antwort"], ["q", "x"]],
        [["c", "q3", "z"], ["d", "q4", "z"]],
    ],
)
def test_second_table_is_rejected_unless_hidden(path, rows):
    with pytest.raises(et.InputError, match='sheets "Cases" and "Sheet2"'):
        et.read_cases(write_workbook(path, CASES, other_sheets={"Sheet2": rows}))
    write_workbook(path, CASES, lambda _, second: second.hide(), {"Sheet2": rows})
    assert et.read_cases(path)["id"].to_list() == ["a", "b"]


@pytest.mark.parametrize(
    ("title", "rows"),
    [
        ("Refusals", [["Case", "Capability", "User message", "Expected behavior"], ["r1", "safety", "q", "refuse"]]),
        ("More", [["Capability", "Frage", "Antwort"], ["billing", "q", "x"]]),
        ("History", [["Question text", "Correct"], ["Who", "Napoleon"], ["When", "1815"]]),
        ("Help desk", [["d", "q4", "z"], ["e", "q5", "z"]]),
        ("More", [["d", "q4", "z"]]),
        ("Notes", [["input", "reference"], ["q4", "z"]]),
    ],
)
def test_second_table_is_rejected_whatever_its_title(path, title, rows):
    with pytest.raises(et.InputError, match=f'sheets "Cases" and "{title}"'):
        et.read_cases(write_workbook(path, CASES, other_sheets={title: rows}))


def test_error_cell_in_notes_column_is_blank(path):
    rows = [["input", "Notes"], ["q1"], ["q2", "checked"]]
    write_workbook(path, rows, lambda sheet: sheet.write_formula("B2", "=1/0", None, "#DIV/0!"))
    assert et.read_cases(path)["Notes"].to_list() == [None, "checked"]


def test_sheets_without_cases_are_skipped(path):
    other_sheets = {
        "Empty": [],
        "Prose": [["Our cases"], ["Edit with care"]],
        "Columns": [["Column", "Meaning"], ["id", "Unique"], ["input", "The question"]],
        "Pivot": [["capability", "cases"], ["billing", "=1+1"]],
        "Notes": [["Sources", "wiki"], ["Scope", "billing"]],
        "Changelog": [["Date", "ID", "Change"], ["2024", "a", "fixed"], ["2024", "b", "added"]],
        "Sheet2": [["Owner", "Support"], ["Reviewed", "May"]],
        "Summary": [["Capability", "Tests"], ["billing", 3], ["other", 2]],
        "Template": [["id", "input", "reference"]],
    }
    assert et.read_cases(write_workbook(path, CASES, other_sheets=other_sheets))["id"].to_list() == ["a", "b"]

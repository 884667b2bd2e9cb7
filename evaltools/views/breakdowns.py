"""A scorer's results by class and by JSON field, for one run and for a comparison."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import polars as pl

from evaltools.scoring.class_metrics import NO_LABEL
from evaltools.text.figures import format_count, format_p_value, format_points, percent, span
from evaltools.views.blocks import CHART_FILTER_PREFIX, Cell, ChartBlock, Collapsible, Heading, Page, Table, Text, Tiles
from evaltools.views.case_filters import format_case_filter, format_label_filter
from evaltools.views.metric_tables import build_rate_cells

MAX_VISIBLE_ROW_COUNT = 20
MAX_CHARTED_CLASS_COUNT = 15
_MAX_AXIS_LABEL_LENGTH = 30
_CLASS_METRICS = {"precision": "Precision", "recall": "Recall", "f1": "F1"}

_Entry = Mapping[str, Any]


def render_breakdowns(report: _Entry) -> Page:
    """Render the classes and the fields of each scorer in a run's `report`."""
    return _render_scorers(report, _render_classes, _render_fields)


def render_breakdown_changes(report: _Entry) -> Page:
    """Render the paired change in the classes and the fields of each scorer in a comparison's `report`."""
    return _render_scorers(report, _render_class_changes, _render_field_changes)


def _render_scorers(
    report: _Entry, render_classes: Callable[[_Entry], Page], render_fields: Callable[[_Entry], Page]
) -> Page:
    return Page(
        *(
            Page(Heading(f"{name}, by {noun}", 3), render({**entry, "name": name}))
            for name, entry in report["scorers"].items()
            for key, noun, render in (("classes", "class", render_classes), ("fields", "field", render_fields))
            if entry.get(key) and entry["n"]
        )
    )


def _render_long_table(header: list[str], rows: list[list[Cell]], case_filters: Sequence[str] = ()) -> Page:
    visible, hidden = (
        Table(header, rows[part], case_filters[part])
        for part in (slice(MAX_VISIBLE_ROW_COUNT), slice(MAX_VISIBLE_ROW_COUNT, None))
    )
    return Page(visible, Collapsible(format_count(len(hidden.rows), "more row"), Page(hidden)) if hidden.rows else None)


def _render_classes(entry: _Entry) -> Page:
    classes = sorted(
        ((label, metrics) for label, metrics in entry["classes"].items() if metrics["f1"] is not None),
        key=lambda item: item[1]["f1"],
    )
    rows: list[list[Cell]] = [
        [
            label,
            format_count(metrics["n"]),
            format_count(metrics["predicted"]),
            *(_format_class_metric(metrics, name) for name in _CLASS_METRICS),
        ]
        for label, metrics in classes
    ]
    case_filters = [format_label_filter(entry["name"], label) for label, _ in classes]
    interval = span(entry["macro_f1_low"], entry["macro_f1_high"])
    detail = f"{format_count(len(classes), 'class', 'classes')}; 95% interval {interval}"
    charted_labels = sorted(label for label, _ in classes[:MAX_CHARTED_CLASS_COUNT])
    note = (
        "Classes are in order of F1, with 95% intervals. In the confusion matrix, shading is the share of the row; "
        f"{NO_LABEL} counts answers that are incomplete or do not name exactly one label."
    )
    if len(classes) > len(charted_labels):
        note += f" It shows the {len(charted_labels)} classes with the lowest F1."
    return Page(
        Tiles([("Macro F1", percent(entry["macro_f1"]), detail)]),
        _render_long_table(["Class", "Expected", "Predicted", *_CLASS_METRICS.values()], rows, case_filters),
        ChartBlock(partial(build_confusion_chart, entry["matrix"], charted_labels, entry["name"]), "Confusion matrix"),
        Text(note, is_note=True),
    )


def _format_class_metric(metrics: _Entry, name: str) -> str:
    value = percent(metrics[name])
    return value if metrics[name] is None else f"{value} ({span(metrics[f'{name}_low'], metrics[f'{name}_high'])})"


def build_confusion_chart(matrix: Mapping[str, Mapping[str, int]], labels: list[str], scorer_name: str) -> Any:
    """Plot the rows and columns `labels` of a confusion `matrix`. The other predicted labels share one column."""
    import altair as alt

    from evaltools.views import charts

    records = []
    for row_index, expected in enumerate(labels):
        row, total = matrix[expected], sum(matrix[expected].values())
        columns = [(label, [label]) for label in labels]
        if len(labels) == MAX_CHARTED_CLASS_COUNT < len(matrix):
            # Labels with a count of zero are kept only if there is no other, so that the filter stays short.
            other_labels = [label for label in matrix if label not in labels]
            columns.append(("(other)", [label for label in other_labels if row[label]] or other_labels[:1]))
        for column_index, (title, predicted) in enumerate([*columns, (NO_LABEL, [NO_LABEL])]):
            count = sum(row[label] for label in predicted)
            description = CHART_FILTER_PREFIX + format_label_filter(scorer_name, expected, predicted)
            records.append((expected, title, count, count / max(total, 1), row_index == column_index, description))
    column_names = ["expected", "predicted", "count", "share", "is_correct", "description"]
    frame = pl.DataFrame(records, column_names, orient="row")
    truncation = f"truncate(datum.label, {_MAX_AXIS_LABEL_LENGTH}, 'center')"
    x_axis = alt.Axis(orient="top", labelAngle=-40, labelExpr=truncation)
    base = alt.Chart(charts.to_chart_data(frame)).encode(
        x=alt.X("predicted:N", sort=None, title="Predicted", axis=x_axis),
        y=alt.Y("expected:N", sort=None, title="Expected", axis=alt.Axis(labelExpr=truncation)),
        description="description:N",
    )
    # The opacity is limited so that the text color stays legible on both themes.
    cells = base.mark_rect().encode(
        color=alt.condition("datum.is_correct", alt.value(charts.GOOD_COLOR), alt.value(charts.BAD_COLOR)),
        opacity=alt.Opacity("share:Q", scale=alt.Scale(type="sqrt", domain=[0, 1], range=[0.02, 0.5]), legend=None),
    )
    numbers = base.transform_filter("datum.count > 0").mark_text(fontSize=12, color="currentColor")
    chart = cells + numbers.encode(text=alt.Text("count:Q", format=","))
    return charts.apply_theme(chart.properties(width=alt.Step(44), height=alt.Step(28)))


def _render_fields(entry: _Entry) -> Page:
    rows: list[list[Cell]] = [
        [path, format_count(field["n"]), *build_rate_cells(field["rate"], field["low"], field["high"])]
        for path, field in sorted(entry["fields"].items(), key=lambda item: item[1]["rate"])
    ]
    return Page(
        _render_long_table(["Field", "Cases", "Matches", "95% interval", ""], rows),
        Text("Fields are those of the references. An incomplete answer matches none.", is_note=True),
    )


_CHANGE_HEADER = ["n", "Baseline", "Candidate", "Change", "95% interval", "p"]
_MULTIPLE_TESTS_NOTE = "The largest drop is first. Changes are in points, and p is not adjusted for the number of rows."


def _build_change_cells(change: _Entry) -> list[Cell]:
    return [
        format_count(change["n"]),
        percent(change["baseline"]),
        percent(change["candidate"]),
        format_points(change["delta"]),
        span(change["low"], change["high"], "points"),
        format_p_value(change["p_value"]),
    ]


def _render_class_changes(entry: _Entry) -> Page:
    classes = sorted(entry["classes"].items(), key=lambda item: item[1]["f1"]["delta"] or 0)
    rows: list[list[Cell]] = [["All classes", "Macro F1", *_build_change_cells(entry["macro_f1"])]]
    case_filters = [format_case_filter(changed_score=entry["name"])]
    for label, changes in classes:
        for name, title in reversed(_CLASS_METRICS.items()):
            if changes[name]["n"]:
                rows.append([label, title, *_build_change_cells(changes[name])])
                # Precision is computed over the outputs that name the label.
                expected, predicted = (None, [label]) if name == "precision" else (label, [])
                case_filters.append(format_label_filter(entry["name"], expected, predicted))
    return Page(
        _render_long_table(["Class", "Metric", *_CHANGE_HEADER], rows, case_filters),
        Text(_MULTIPLE_TESTS_NOTE, is_note=True),
    )


def _render_field_changes(entry: _Entry) -> Page:
    fields = sorted(entry["fields"].items(), key=lambda item: item[1]["delta"] or 0)
    rows: list[list[Cell]] = [[path, *_build_change_cells(change)] for path, change in fields]
    return Page(_render_long_table(["Field", *_CHANGE_HEADER], rows), Text(_MULTIPLE_TESTS_NOTE, is_note=True))

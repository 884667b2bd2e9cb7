"""The explorer of a calibration: move the threshold, and see the error rates and the pairs that cross."""

from __future__ import annotations

import math

import ipywidgets as widgets
import numpy as np
import polars as pl
from markupsafe import Markup

from evaltools.calibration.thresholds import ThresholdCalibration
from evaltools.errors import InputError, make_unknown_name_error
from evaltools.scorers import Scorer
from evaltools.scorers.score import meets_threshold
from evaltools.tables import Row, to_rows
from evaltools.text.figures import format_count, format_number, percent, span
from evaltools.views import thresholds
from evaltools.views.blocks import Badge, Page, Table, Text, Tiles
from evaltools.views.cases import CaseBlock, CaseListBlock, OutputPanel, ScoreLine, get_case_display_fields
from evaltools.views.metric_tables import format_rate_detail
from evaltools.views.templating import render_macro
from evaltools.views.widgets import case_detail
from evaltools.views.widgets.explorer import PAGE_SIZE, Explorer, ListEntry
from evaltools.views.widgets.filtering import Mask, RowIndices

PAIR_LISTS = ("crossed", "false passes", "false fails")
_BIN_COUNT = 50


class ThresholdExplorer(Explorer):
    """A slider over a scorer's values. A pair has `crossed` if its verdict differs from that at the best threshold."""

    def __init__(self, calibration: ThresholdCalibration) -> None:
        super().__init__(calibration.pairs["id"])
        self.calibration, self._current_list = calibration, PAIR_LISTS[0]
        self._values = calibration.pairs["value"].fill_null(-math.inf).to_numpy()
        self._scorer_name = calibration.uncalibrated_scorer.name
        self._is_correct = calibration.pairs["label"].to_numpy()
        best_threshold, finite_values = calibration.candidate, self._values[np.isfinite(self._values)]
        low, high = min(finite_values.min(), best_threshold), max(finite_values.max(), best_threshold)
        step = 10.0 ** math.floor(math.log10((high - low or 1) / 30))
        low, high = round(math.floor(low / step) * step, 12), round((math.floor(high / step) + 1) * step, 12)
        self.threshold = best_threshold
        self.frozen: Scorer | None = None
        """The scorer that was last frozen, by the button or by `freeze`."""
        self.slider = widgets.FloatSlider(min=low, max=high, step=step, readout=False)
        self.slider.value = self._round_to_step(best_threshold)
        self.slider.observe(lambda change: self._handle_slider_change(self._round_to_step(change["new"])), "value")
        # The offset puts a value on a bin edge into the bin in which it passes.
        offset_values = self._values + step / 1e6
        self._histograms = [
            np.histogram(offset_values[mask], _BIN_COUNT, (low, high))[0]
            for mask in (self._is_correct, ~self._is_correct)
        ]
        self._metrics_widget = widgets.HTML(layout={"margin": "0"})
        self._actions |= {"show": self.show, "reset": lambda: self.move(best_threshold), "freeze": self._freeze_at}
        self.widget.children = [self._metrics_widget, self.slider, self.panel]
        self._refresh()

    @property
    def selection(self) -> pl.DataFrame:
        """The listed rows of `calibration.pairs`, with whether each `passes` at the slider's threshold."""
        return self.calibration.pairs.with_columns(passes=pl.Series(self._compute_pass_mask()))[self.selected_indices]

    def move(self, threshold: float) -> None:
        """Set the threshold.

        Parameters
        ----------
        threshold : float
            A value within the slider's range.
        """
        if not self.slider.min <= threshold <= self.slider.max:
            raise InputError(f"threshold must be in [{self.slider.min:g}, {self.slider.max:g}], got {threshold}")
        self.threshold = float(threshold)
        self.slider.value = self._round_to_step(threshold)
        self._refresh()

    def show(self, pairs: str) -> None:
        """Choose which pairs are listed.

        Parameters
        ----------
        pairs : {"crossed", "false passes", "false fails"}
            The list to display.
        """
        if pairs not in PAIR_LISTS:
            raise make_unknown_name_error("list", pairs, PAIR_LISTS)
        self._current_list = pairs
        self._refresh()

    def freeze(self) -> Scorer:
        """Return the scorer as a check at the current threshold, and display its signature and eval.toml entry."""
        return self._freeze_at(self.threshold)

    def _freeze_at(self, threshold: float) -> Scorer:
        self.frozen = self.calibration.freeze(float(threshold))
        self._refresh()
        return self.frozen

    def _build_frozen_page(self) -> Page:
        if self.frozen is None:
            return Page()
        return Page(
            Text(f"Frozen at {self.frozen.threshold:g}. The scorer is this explorer's `frozen` attribute."),
            thresholds.frozen(self.calibration, self.frozen.threshold),
        )

    def _round_to_step(self, threshold: float) -> float:
        return round(float(round(threshold / self.slider.step) * self.slider.step), 12)

    def _handle_slider_change(self, rounded_value: float) -> None:
        """Update the threshold, unless the browser only rounded it to the slider's step."""
        if rounded_value != self._round_to_step(self.threshold):
            best_threshold = self.calibration.candidate
            self.threshold = best_threshold if rounded_value == self._round_to_step(best_threshold) else rounded_value
            self._refresh()

    def _compute_pass_mask(self) -> Mask:
        return np.asarray(meets_threshold(self._values, self.threshold))

    def _refresh(self) -> None:
        passes, best_threshold = self._compute_pass_mask(), self.calibration.candidate
        crossed = passes != meets_threshold(self._values, best_threshold)
        mask_by_list = dict(
            zip(PAIR_LISTS, (crossed, passes & ~self._is_correct, ~passes & self._is_correct), strict=True)
        )
        row_indices = np.flatnonzero(mask_by_list[self._current_list])
        self.selected_indices = row_indices[np.argsort(abs(self._values[row_indices] - self.threshold), kind="stable")]
        self.cursor = 0
        hint = "Nearest the threshold first."
        if self._current_list == "crossed" and not len(row_indices):
            hint = "Move the slider to see which pairs change their verdict."
        max_count = max(1, *(counts.max() for counts in self._histograms))
        self._metrics_widget.value = Page(self._build_error_tiles(), self._build_warning()).to_html()
        self._header_html = render_macro(
            "widgets.threshold_header",
            histograms={
                tone: (100 * counts / max_count).tolist()
                for tone, counts in zip(("good", "bad"), self._histograms, strict=True)
            },
            low=self.slider.min,
            high=self.slider.max,
            best_threshold=best_threshold,
            threshold=self.threshold,
            count_by_list={name: format_count(int(mask.sum())) for name, mask in mask_by_list.items()},
            current_list=self._current_list,
            hint=hint,
            frozen_blocks=self._build_frozen_page().blocks,
        )
        self._render_panel()

    def _build_error_tiles(self) -> Tiles:
        errors = self.calibration.errors(self.threshold)
        rates = {"Wrong answers that pass": errors.false_pass, "Right answers that fail": errors.false_fail}
        tiles = [
            (f"Threshold on {self._scorer_name}", f"{self.threshold:g}", f"the best is {self.calibration.candidate:g}")
        ]
        tiles += [
            (title, percent(rate.rate), format_rate_detail(rate.to_dict(), "count")) for title, rate in rates.items()
        ]
        return Tiles(tiles)

    def _build_warning(self) -> Text:
        message = "These rates use all pairs, so they are optimistic for a threshold that is chosen by them."
        objection = self.calibration.objection
        return Text(message + (f" No threshold will do: {objection}." if objection else ""), is_note=not objection)

    def _build_badges(self, row_index: int) -> list[Badge]:
        is_correct, passes = self._is_correct[row_index], meets_threshold(self._values[row_index], self.threshold)
        verdict = f"{'true' if is_correct == passes else 'false'} {'pass' if passes else 'fail'}"
        value = self.calibration.pairs["value"][row_index]
        return [Badge(verdict, "good" if is_correct == passes else "bad"), Badge(format_number(value), "plain")]

    def _build_entries(self, row_indices: RowIndices) -> list[ListEntry]:
        pairs = self.calibration.pairs[row_indices].select("id", "output").rows()
        return [
            ListEntry(pair_id, self._build_badges(row_index), output)
            for row_index, (pair_id, output) in zip(row_indices.tolist(), pairs, strict=True)
        ]

    def _render_card(self, row_index: int) -> Markup:
        pair = to_rows(self.calibration.pairs.slice(row_index, 1))[0]
        score_line = _build_score_line(self._scorer_name, pair)
        label = f"Answer, labelled {'right' if pair['label'] else 'wrong'}"
        output_card = OutputPanel(label, pair["output"], None, "good" if pair["label"] else "bad", scores=[score_line])
        case = {name: pair.get(name) for name in ("id", "input", "reference")}
        return case_detail.render_case_card(
            case, [*self._build_badges(row_index), *([Badge("held out", "plain")] * pair["held_out"])], [output_card]
        )

    def render_static_page(self) -> Page:
        row_indices, error_rows = self.selected_indices[:PAGE_SIZE], []
        for threshold in map(self._round_to_step, np.linspace(self.slider.min, self.slider.max, 11)[1:-1]):
            errors = self.calibration.errors(threshold)
            rates = (
                f"{percent(error_rate.rate)} ({span(error_rate.low, error_rate.high)})"
                for error_rate in (errors.false_pass, errors.false_fail)
            )
            error_rows.append([f"{threshold:g}", *rates])
        case_blocks = [
            CaseBlock(
                pair["id"],
                self._build_badges(row_index),
                get_case_display_fields(pair),
                [OutputPanel("Answer", pair["output"], _build_score_line(self._scorer_name, pair).text, "plain")],
            )
            for row_index, pair in zip(row_indices.tolist(), to_rows(self.calibration.pairs[row_indices]), strict=True)
        ]
        return Page(
            self._build_error_tiles(),
            self._build_warning(),
            Table(["Threshold", "Wrong answers that pass", "Right answers that fail"], error_rows),
            CaseListBlock(case_blocks, len(self.selected_indices), ".selection") if case_blocks else None,
            Text("In Jupyter this is a slider, with the pairs that cross it.", is_note=True),
        )


def _build_score_line(scorer_name: str, pair: Row) -> ScoreLine:
    return ScoreLine(Badge(scorer_name, "plain"), format_number(pair["value"]), pair["reason"])

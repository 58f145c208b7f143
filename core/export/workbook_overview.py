"""The first worksheet of a workbook: the one-page summary."""

from __future__ import annotations

import math
from collections.abc import Sequence

import xlsxwriter

from ..store.product_text import LIMITATIONS, NOT_FIELD_VALIDATED
from .product_summary import KeyFigure, ProductSummary

SHEET_NAME = "overview"
COLUMN_WIDTHS = (38, 14, 14, 14, 14)  # In characters.
LINE_HEIGHT_PT = 15
A4_PAPER = 9


class _RowWriter:
    """Appends rows. Text is written with `write_string`, so it is never taken for a formula."""

    def __init__(self, workbook: xlsxwriter.Workbook) -> None:
        self.workbook = workbook
        self.sheet = workbook.add_worksheet(SHEET_NAME)
        self.row_index = 0

    def write_paragraph(self, text: str, heading: str | None = None, **style: object) -> None:
        first_column = 1 if heading else 0
        text_format = self.workbook.add_format({"text_wrap": True, "valign": "top", **style})
        # Merged cells do not grow to fit their text, so the row height is estimated.
        scale = 1.6 if "font_size" in style else 1
        line_count = math.ceil(1.1 * scale * len(text) / sum(COLUMN_WIDTHS[first_column:]))
        self.sheet.set_row(self.row_index, scale * LINE_HEIGHT_PT * line_count + 2)
        if heading:
            self.sheet.write_string(self.row_index, 0, heading, self.workbook.add_format({"valign": "top"}))
        last_column = len(COLUMN_WIDTHS) - 1
        self.sheet.merge_range(self.row_index, first_column, self.row_index, last_column, "", text_format)
        self.sheet.write_string(self.row_index, first_column, text, text_format)
        self.row_index += 1

    def write_header(self, *headings: str) -> None:
        self.row_index += 1
        self.write_cells(headings, bold=True, bottom=1)

    def write_cells(self, values: Sequence[str | int | None], **style: object) -> None:
        for column, value in enumerate(values):
            alignment = "right" if column else "left"
            cell_format = self.workbook.add_format({"num_format": "#,##0", "align": alignment, **style})
            if value is not None:
                write = self.sheet.write_string if isinstance(value, str) else self.sheet.write_number
                write(self.row_index, column, value, cell_format)
        self.row_index += 1


def write_overview(workbook: xlsxwriter.Workbook, summary: ProductSummary) -> None:
    """Add the worksheet `overview`, which prints on one A4 page."""
    writer = _RowWriter(workbook)
    for column, width in enumerate(COLUMN_WIDTHS):
        writer.sheet.set_column(column, column, width)
    writer.sheet.hide_gridlines(2)
    writer.sheet.set_paper(A4_PAPER)
    writer.sheet.fit_to_pages(1, 1)

    writer.write_paragraph(summary.title, bold=True, font_size=16)
    writer.write_paragraph(summary.subtitle, font_color="#555555")
    writer.row_index += 1
    writer.write_paragraph(summary.totals.headline(), bold=True)
    if summary.key_figures:
        _write_key_figures(writer, summary.key_figures)
    writer.write_header("Mapped grade", "Buildings", "Area (m²)", "Reviewed")
    for grade, *values in summary.grade_rows:
        writer.write_cells([grade.label, *values])
    writer.write_cells(["Total", *summary.sum_grade_rows()], bold=True, top=1)
    writer.row_index += 1
    for heading, text in (summary.findings | summary.source_items).items():
        writer.write_paragraph(text, heading)
    writer.row_index += 1
    writer.write_paragraph(f"{NOT_FIELD_VALIDATED} {LIMITATIONS}", italic=True)


def _write_key_figures(writer: _RowWriter, figures: Sequence[KeyFigure]) -> None:
    has_estimates = any(figure.estimate for figure in figures)
    writer.write_header("Totals", *(("Estimate", "95% low", "95% high") if has_estimates else ()), "Mapped")
    for label, mapped_count, estimate, at_least in figures:
        bounds = (estimate.value, estimate.low, estimate.high) if estimate else (None, None, None)
        row = [label, *(bounds if has_estimates else ())]
        writer.write_cells(row)
        writer.row_index -= 1
        writer.write_cells(
            [*(None for _ in row), mapped_count], num_format='"≥ "#,##0' if at_least else "#,##0"
        )

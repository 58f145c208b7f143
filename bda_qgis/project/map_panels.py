"""The legend and the zone table of a map layout."""

from __future__ import annotations

from collections.abc import Sequence

from qgis.core import (
    QgsFillSymbol,
    QgsLayoutFrame,
    QgsLayoutItem,
    QgsLayoutItemLabel,
    QgsLayoutItemManualTable,
    QgsLayoutItemShape,
    QgsPrintLayout,
    QgsTableCell,
    QgsTextFormat,
)
from qgis.PyQt.QtCore import QRectF, Qt
from qgis.PyQt.QtGui import QColor

from ...core.domain.edits import Row
from ...core.domain.grades import Grade
from ...core.domain.rounding import format_percent
from ...core.store.totals import Totals
from ..i18n import tr
from .layout_text import elide_text, measure_text_height, measure_text_width
from .map_layers import MapLayers
from .map_template import FONT_SIZE_PROPERTY, WIDTH_PROPERTY, ItemId, find_item, get_font_scale

LEGEND_FONT_SIZE_PT = 7.5
LEGEND_ROW_MM = 4.4
TABLE_FONT_SIZE_PT = 6.5
NO_VALUE = "\N{EN DASH}"
SHADED_ROW_COLOUR = "#e9ecef"


def add_legend(layout: QgsPrintLayout, grades: Sequence[Grade], layers: MapLayers) -> None:
    """Add a row for each grade, with its count, and for each area, in the frame of the item `legend`."""
    frame = find_item(layout, ItemId.LEGEND, QgsLayoutItem)
    if frame is None:
        return
    rows: list[tuple[QgsFillSymbol | None, str, str]] = [(None, tr("Mapped grade"), tr("Buildings"))]
    for grade in grades:
        symbol = QgsFillSymbol.createSimple({"color": grade.colour, "outline_style": "no"})
        rows.append((symbol, tr(grade.label), f"[% @bda_{grade.name} %]"))
    rows += [(symbol, label, "") for label, symbol in layers.list_area_legend()]
    left, width, scale = frame.pos().x(), frame.rect().width(), get_font_scale(layout)
    height, indent = min(LEGEND_ROW_MM * scale, frame.rect().height() / len(rows)), 7 * scale

    def add_label(text: str, rect_mm: QRectF, alignment: Qt.AlignmentFlag, is_bold: bool) -> None:
        label, text_format = QgsLayoutItemLabel(layout), QgsTextFormat()
        text_format.setForcedBold(is_bold)
        label.setTextFormat(text_format)
        label.setCustomProperty(FONT_SIZE_PROPERTY, LEGEND_FONT_SIZE_PT * scale)
        label.setText(text)
        label.setHAlign(alignment)
        label.setVAlign(Qt.AlignmentFlag.AlignVCenter)
        layout.addLayoutItem(label)
        label.attemptSetSceneRect(rect_mm)

    for index, (symbol, text, count_text) in enumerate(rows):
        top, is_heading = frame.pos().y() + index * height, symbol is None
        if not is_heading:
            patch = QgsLayoutItemShape(layout)
            patch.setSymbol(symbol)
            layout.addLayoutItem(patch)
            patch.attemptSetSceneRect(QRectF(left, top + 0.15 * height, 0.75 * indent, 0.7 * height))
        row_mm = QRectF(left, top, width, height)
        add_label(
            text,
            row_mm.adjusted(0 if is_heading else indent, 0, 0, 0),
            Qt.AlignmentFlag.AlignLeft,
            is_heading,
        )
        if count_text:
            add_label(count_text, row_mm, Qt.AlignmentFlag.AlignRight, is_heading)


def fill_zone_table(layout: QgsPrintLayout, zone_rows: Sequence[Row], totals: Totals) -> None:
    """List as many of `zone_rows` as fit the table `zone_table`, and the totals. Without rows, hide it."""
    frame = find_item(layout, ItemId.ZONE_TABLE, QgsLayoutFrame)
    table = None if frame is None else frame.multiFrame()
    if not isinstance(table, QgsLayoutItemManualTable):
        return
    frame.setVisibility(bool(zone_rows))
    text_format = QgsTextFormat(table.contentTextFormat())
    text_format.setSize(TABLE_FONT_SIZE_PT * get_font_scale(layout))
    width_mm = float(frame.customProperty(WIDTH_PROPERTY))
    padding_mm = 2 * table.cellMargin() + table.gridStrokeWidth()
    row_height_mm = measure_text_height("0", text_format, width_mm) + padding_mm + 0.6
    max_zone_count = max(int(frame.rect().height() / row_height_mm) - 2, 1)
    rows = format_zone_table(zone_rows, totals, max_zone_count)
    fractions = (0.31, 0.21, 0.32, 0.16) if totals.damaged_estimate else (0.46, 0.27, 0.27)
    widths_mm = [fraction * width_mm - padding_mm - 0.1 for fraction in fractions]

    def create_cell(row_index: int, column: int, text: str) -> QgsTableCell:
        cell = QgsTableCell(text if column else elide_text(text, text_format, widths_mm[column]))
        cell.setHorizontalAlignment(Qt.AlignmentFlag.AlignRight if column else Qt.AlignmentFlag.AlignLeft)
        if row_index in (0, len(rows) - 1):
            cell.setBackgroundColor(QColor(SHADED_ROW_COLOUR))
        return cell

    # Large numbers get a smaller font, since a cell would clip them.
    overflow = max(
        measure_text_width(text, text_format) / size
        for row in rows
        for text, size in zip(row[1:], widths_mm[1:])
    )
    text_format.setSize(text_format.size() / max(1.02 * overflow, 1))
    table.setContentTextFormat(text_format)
    table.setTableContents(
        [[create_cell(index, *entry) for entry in enumerate(row)] for index, row in enumerate(rows)]
    )
    table.setColumnWidths(widths_mm)
    table.setRowHeights([row_height_mm - padding_mm] * len(rows))


def format_zone_table(zone_rows: Sequence[Row], totals: Totals, max_row_count: int) -> list[list[str]]:
    """Return the heading, up to `max_row_count` rows of zones with the most damaged first, and the total."""
    rows = [[tr("Zone"), tr("Analysed"), tr("Estimate (95%)"), tr("Mapped")]]
    ordered = sorted(
        zone_rows,
        key=lambda row: (
            row["pct_analysed"] is None,
            row["assessed"] is None,
            -(row["damaged_or_destroyed"] or 0),
        ),
    )
    listed = ordered if len(ordered) <= max_row_count else ordered[: max_row_count - 1]
    for row in listed:
        if row["assessed"] is None:
            rows.append([row["zone"], tr("Not analysed"), NO_VALUE, NO_VALUE])
            continue
        analysed = NO_VALUE if row["pct_analysed"] is None else format_percent(row["pct_analysed"], 100)
        estimate = _format_estimate(*(row.get(f"damaged_{name}") for name in ("estimate", "low", "high")))
        mapped = _format_count(row["damaged_or_destroyed"], row["status"].startswith("at least"))
        rows.append([row["zone"], analysed, estimate, mapped])
    if len(listed) < len(ordered):
        rows.append([tr("{:,} more zones").format(len(ordered) - len(listed)), "", "", ""])
    total = totals.damaged_estimate
    estimate = _format_estimate(total.value, total.low, total.high) if total else ""
    mapped = _format_count(totals.damaged, totals.at_least) if totals.assessed else NO_VALUE
    rows.append([tr("All zones"), "", estimate, mapped])
    return rows if total else [[name, analysed, mapped] for name, analysed, _, mapped in rows]


def _format_estimate(value: int | None, low: int | None, high: int | None) -> str:
    return NO_VALUE if value is None else f"{value:,} ({low:,} to {high:,})"


def _format_count(count: int, at_least: bool) -> str:
    return f"≥ {count:,}" if at_least else f"{count:,}"

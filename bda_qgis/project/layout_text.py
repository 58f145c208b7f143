"""Fitting text into the labels of a print layout."""

from __future__ import annotations

from qgis.core import QgsLayoutItemLabel, QgsRenderContext, QgsTextFormat, QgsTextRenderer
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtGui import QFontMetricsF

PIXELS_PER_MM = 20
MIN_FONT_SIZE_PT = 3
FONT_SIZE_STEP_PT = 0.25


def fit_label_text(label: QgsLayoutItemLabel, max_size_pt: float) -> None:
    """Set the largest font size up to `max_size_pt` at which the wrapped text fits the frame of `label`."""
    text_format, text = label.textFormat(), label.currentText()
    width_mm = label.rect().width() - 2 * label.marginX()
    height_mm = label.rect().height() - 2 * label.marginY()
    text_format.setSize(max_size_pt)
    while (
        text_format.size() > MIN_FONT_SIZE_PT and measure_text_height(text, text_format, width_mm) > height_mm
    ):
        text_format.setSize(text_format.size() - FONT_SIZE_STEP_PT)
    label.setTextFormat(text_format)


def measure_text_height(text: str, text_format: QgsTextFormat, width_mm: float) -> float:
    """Return the height in millimetres of `text`, wrapped at `width_mm`."""
    context = _create_context()
    lines = [
        line
        for paragraph in text.split("\n")
        for line in QgsTextRenderer.wrappedText(context, paragraph, width_mm * PIXELS_PER_MM, text_format)
    ]
    height_px = QgsTextRenderer.textHeight(context, text_format, lines, QgsTextRenderer.DrawMode.Rect)
    return height_px / PIXELS_PER_MM


def measure_text_width(text: str, text_format: QgsTextFormat) -> float:
    """Return the width in millimetres of one line of `text`."""
    return QgsTextRenderer.textWidth(_create_context(), text_format, [text]) / PIXELS_PER_MM


def elide_text(text: str, text_format: QgsTextFormat, width_mm: float) -> str:
    """Return `text` on one line, shortened with an ellipsis if it is wider than `width_mm`."""
    context = _create_context()
    metrics = QFontMetricsF(text_format.scaledFont(context))
    return metrics.elidedText(" ".join(text.split()), Qt.TextElideMode.ElideRight, width_mm * PIXELS_PER_MM)


def _create_context() -> QgsRenderContext:
    context = QgsRenderContext()
    context.setScaleFactor(PIXELS_PER_MM)
    context.setFlag(QgsRenderContext.Flag.ApplyScalingWorkaroundForTextRendering)
    return context

"""The widget that displays one image chip."""

from __future__ import annotations

import math
from typing import Any

from qgis.PyQt.QtCore import QPointF, QRectF, Qt, pyqtSignal
from qgis.PyQt.QtGui import QColor, QPainter, QPainterPath, QPen, QTransform
from qgis.PyQt.QtWidgets import QSizePolicy, QWidget

from ...i18n import tr
from .chips import BACKGROUND_COLOUR, Chip

OUTLINE_COLOUR = "#ff40ff"  # Distinct from every grade's colour.
MAX_SCALE_BAR_FRACTION = 0.3  # Of the chip's width.
MARGIN_PX = 6


def compute_scale_bar_m(size_m: float) -> float:
    """Return the length of the scale bar for a chip `size_m` wide: 1, 2 or 5 times a power of ten."""
    max_length_m = size_m * MAX_SCALE_BAR_FRACTION
    magnitude = 10.0 ** math.floor(math.log10(max_length_m))
    return max(
        factor * magnitude for factor in (1, 2, 5) if factor == 1 or factor * magnitude <= max_length_m
    )


class ChipView(QWidget):
    """Displays one chip with the building's outline and a scale bar."""

    clicked = pyqtSignal(QPointF)  # In chip coordinates, from 0 to 1.
    right_clicked = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self.chip = Chip()
        self.outline = QPainterPath()
        self.size_m = 0.0
        self.setMinimumSize(200, 200)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)

    def set_chip(self, chip: Chip, outline: QPainterPath, size_m: float) -> None:
        """Display `chip`, which is `size_m` metres wide, and `outline`, in chip coordinates."""
        self.chip, self.outline, self.size_m = chip, outline, size_m
        self.update()

    def get_chip_rect(self) -> QRectF:
        """Return the square of the widget that the chip fills, in pixels."""
        size_px = min(self.width(), self.height())
        return QRectF((self.width() - size_px) / 2, 0, size_px, size_px)

    def mousePressEvent(self, event: Any) -> None:
        target, position = self.get_chip_rect(), QPointF(event.pos())
        if event.button() == Qt.MouseButton.RightButton:
            self.right_clicked.emit()
        elif self.chip.image is not None and target.contains(position):
            self.clicked.emit((position - target.topLeft()) / target.width())

    def paintEvent(self, event: Any) -> None:
        target = self.get_chip_rect()
        with QPainter(self) as painter:
            painter.setRenderHints(
                QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform
            )
            painter.fillRect(target, QColor(BACKGROUND_COLOUR))
            painter.setPen(QColor("white"))
            if self.chip.image is None:
                flags = int(Qt.AlignmentFlag.AlignCenter) | int(Qt.TextFlag.TextWordWrap)
                painter.drawText(target, flags, self.chip.message)
                return
            painter.drawImage(target, self.chip.image)
            painter.setClipRect(target)
            self._draw_scale_bar(painter, target)
            painter.setPen(QPen(QColor(OUTLINE_COLOUR), 1.5))
            to_pixels = QTransform().translate(target.left(), 0).scale(target.width(), target.height())
            painter.drawPath(to_pixels.map(self.outline))

    def _draw_scale_bar(self, painter: QPainter, target: QRectF) -> None:
        length_m = compute_scale_bar_m(self.size_m)
        length_px, text = target.width() * length_m / self.size_m, tr("{:g} m").format(length_m)
        width = length_px + self.fontMetrics().horizontalAdvance(f"{text} ") + 3 * MARGIN_PX
        height = self.fontMetrics().height()
        box = QRectF(target.left(), target.bottom() - height, width, height)
        painter.fillRect(box, QColor(0, 0, 0, 150))
        painter.fillRect(
            QRectF(box.left() + MARGIN_PX, box.center().y() - 1.5, length_px, 3), QColor("white")
        )
        painter.drawText(box.adjusted(0, 0, -MARGIN_PX, 0), Qt.AlignmentFlag.AlignRight, text)

"""The learning curve and the confusion matrices of a fine-tuning run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from qgis.PyQt.QtCore import QLineF, QPointF, QRectF, Qt
from qgis.PyQt.QtGui import QColor, QPainter, QPen, QPolygonF
from qgis.PyQt.QtWidgets import QAbstractItemView, QHeaderView, QTableWidget, QTableWidgetItem, QWidget

from ....core.domain.grades import SCALE
from ....core.protocol.messages import Score
from ...i18n import tr

LINE_COLOUR = "#2f8fd8"
DIAGONAL_COLOUR = QColor(0, 158, 115, 70)


class LearningCurve(QWidget):
    """A line plot of the held-out score (0 to 1) against epochs or label count."""

    def __init__(self) -> None:
        super().__init__()
        self.scores: list[Score] = []
        self.setMinimumSize(280, 150)

    def add_score(self, score: Score) -> None:
        # Each network of an ensemble restarts at epoch 0.
        self.scores = [*(previous for previous in self.scores if previous.step < score.step), score]
        self.update()

    def clear(self) -> None:
        self.scores = []
        self.update()

    def paintEvent(self, event: Any) -> None:
        line_height = self.fontMetrics().height()
        plot = QRectF(
            2.2 * line_height,
            1.6 * line_height,
            self.width() - 3.2 * line_height,
            self.height() - 3 * line_height,
        )
        max_step, align = max([1, *(score.step for score in self.scores)]), Qt.AlignmentFlag
        by_epoch = bool(self.scores) and self.scores[0].unit == "epochs"
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            title = tr("IoU of damaged and destroyed") if by_epoch else tr("Macro-F1")
            painter.drawText(
                QRectF(0, 0, self.width(), line_height),
                align.AlignLeft,
                tr("{}, on held-out labels").format(title),
            )
            for value in (0, 0.5, 1):
                y = plot.bottom() - value * plot.height()
                painter.setOpacity(0.25)
                painter.drawLine(QLineF(plot.left(), y, plot.right(), y))
                painter.setOpacity(1)
                painter.drawText(
                    QRectF(0, y - line_height / 2, plot.left() - 4, line_height),
                    align.AlignRight,
                    f"{value:g}",
                )
            if self.scores:
                axis_rect = QRectF(plot.left(), plot.bottom() + 3, plot.width(), line_height)
                painter.drawText(axis_rect, align.AlignLeft, tr("Base model"))
                painter.drawText(
                    axis_rect,
                    align.AlignRight,
                    (tr("{:g} epochs") if by_epoch else tr("{:g} labels")).format(max_step),
                )
            points = [
                QPointF(
                    plot.left() + plot.width() * score.step / max_step,
                    plot.bottom() - plot.height() * score.value,
                )
                for score in self.scores
            ]
            painter.setPen(QPen(QColor(LINE_COLOUR), 2))
            painter.setBrush(QColor(LINE_COLOUR))
            painter.drawPolyline(QPolygonF(points))
            for point in points:
                painter.drawEllipse(point, 2.5, 2.5)


class ConfusionMatrix(QTableWidget):
    """Rows are reference labels and columns are predictions. Each cell reads `before → after`."""

    def __init__(self) -> None:
        super().__init__(len(SCALE), len(SCALE))
        labels = [tr(grade.label) for grade in SCALE]
        self.setHorizontalHeaderLabels(labels)
        self.setVerticalHeaderLabels(labels)
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.verticalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        self.setFixedHeight(8 * self.fontMetrics().height() + 6)

    def show_matrices(self, before: Sequence[Sequence[int]], after: Sequence[Sequence[int]]) -> None:
        """Show two (4, 4) matrices of building counts, from before and after fine-tuning."""
        for row, counts in enumerate(zip(before, after)):
            for column, (count_before, count_after) in enumerate(zip(*counts)):
                item = QTableWidgetItem(
                    f"{count_before} → {count_after}" if count_before or count_after else ""
                )
                item.setTextAlignment(Qt.AlignmentFlag.AlignCenter)
                if row == column:
                    item.setBackground(DIAGONAL_COLOUR)
                self.setItem(row, column, item)

"""A swipe between the co-registered pre- and post-event imagery. It does not modify the project."""

from __future__ import annotations

from typing import Any

from qgis.core import (
    QgsCoordinateTransform,
    QgsMapRendererParallelJob,
    QgsMapSettings,
    QgsProject,
    QgsRectangle,
    QgsVectorLayer,
)
from qgis.gui import QgsMapCanvas, QgsMapCanvasItem
from qgis.PyQt.QtCore import QLineF, QObject, QRectF, Qt
from qgis.PyQt.QtGui import QColor, QImage, QPainter, QPen

from ....core.errors import InputError
from ...i18n import tr
from ...project.imagery import find_imagery_layers
from ...project.loaded_result import LoadedResult


class SwipeOverlay(QgsMapCanvasItem):
    """The canvas item that draws the pre-event image left of the divider."""

    def __init__(self, canvas: QgsMapCanvas) -> None:
        super().__init__(canvas)
        self.images: list[QImage] = []  # Pre-event, post-event and vector layers.
        self.fraction = 0.5
        self.setZValue(-5)  # Above the map, below the digitising rubber band.

    def paint(self, painter: QPainter, *_: Any) -> None:
        if not self.images:
            return
        bounds = self.boundingRect().adjusted(1, 1, -1, -1)
        divider_x = bounds.width() * self.fraction
        pre_event, post_event, vectors = self.images
        painter.drawImage(bounds, post_event)
        painter.save()
        painter.setClipRect(QRectF(0, 0, divider_x, bounds.height()))
        painter.drawImage(bounds, pre_event)
        painter.restore()
        painter.drawImage(bounds, vectors)
        painter.setPen(QPen(QColor("white"), 2))
        painter.drawLine(QLineF(divider_x, 0, divider_x, bounds.height()))
        for text, left in ((tr("Pre-event"), divider_x - 94), (tr("Post-event"), divider_x + 4)):
            painter.fillRect(QRectF(left, 6, 90, 22), QColor(0, 0, 0, 170))
            painter.drawText(QRectF(left, 6, 90, 22), Qt.AlignmentFlag.AlignCenter, text)


class Swipe(QObject):
    """Renders the overlay's images after each canvas refresh."""

    def __init__(self, canvas: QgsMapCanvas, result: LoadedResult) -> None:
        super().__init__()
        self.canvas, self.result = canvas, result
        metadata = result.metadata
        if not metadata.before:
            raise InputError(tr("Swipe requires pre-event imagery, and this assessment has none."))
        # The latest monitoring run, or else the assessment, is on top: updates only fill its gaps.
        post_imagery = [*filter(None, [metadata.latest_imagery]), *metadata.post_imagery_history]
        self.layer_ids = [
            list(dict.fromkeys(layer.id() for imagery in group for layer in find_imagery_layers(imagery)))
            for group in ([metadata.before], post_imagery)
        ]
        if not all(self.layer_ids):
            raise InputError(tr("Load the result's imagery of both dates in QGIS first."))
        self.offset = metadata.date_offset
        if metadata.monitoring_dates:
            self.offset = post_imagery[0].offset + -metadata.before.offset
        self.overlay = SwipeOverlay(canvas)
        self._jobs: list[Any] = []
        self._stale = False
        canvas.mapCanvasRefreshed.connect(self._render)
        QgsProject.instance().layersWillBeRemoved.connect(self._cancel_jobs)
        self._render()

    def set_position(self, fraction: float) -> None:
        """Move the divider to `fraction` (0 to 1) of the canvas width."""
        self.overlay.fraction = fraction
        self.overlay.update()

    def close(self) -> None:
        self.canvas.mapCanvasRefreshed.disconnect(self._render)
        QgsProject.instance().layersWillBeRemoved.disconnect(self._cancel_jobs)
        self._cancel_jobs()
        self.canvas.scene().removeItem(self.overlay)

    def _cancel_jobs(self) -> None:
        jobs, self._jobs = self._jobs, []
        for job in jobs:
            job.cancel()

    def _render(self) -> None:
        self._stale = bool(self._jobs)
        if self._stale:
            return
        project, view = QgsProject.instance(), self.canvas.mapSettings()
        pre_event, post_event = (
            [layer for layer_id in group if (layer := project.mapLayer(layer_id)) is not None]
            for group in self.layer_ids
        )
        vectors = [layer for layer in self.canvas.layers() if isinstance(layer, QgsVectorLayer)]
        self._extent = view.visibleExtent()
        for layers in (pre_event, post_event, vectors):
            settings = QgsMapSettings(view)
            settings.setLayers(layers)
            if layers is pre_event:
                settings.setExtent(self._compute_pre_extent(view))
            if layers is vectors:
                settings.setBackgroundColor(QColor(0, 0, 0, 0))
            self._jobs.append(QgsMapRendererParallelJob(settings))
            self._jobs[-1].finished.connect(self._collect_images, Qt.ConnectionType.QueuedConnection)
            self._jobs[-1].start()

    def _compute_pre_extent(self, view: QgsMapSettings) -> QgsRectangle:
        """Return the canvas extent, translated by the co-registration offset at its centre."""
        to_metric_crs = QgsCoordinateTransform(
            view.destinationCrs(), self.result.metric_crs, QgsProject.instance()
        )
        to_canvas_crs = QgsCoordinateTransform(
            self.result.metric_crs, view.destinationCrs(), QgsProject.instance()
        )
        bounds = view.layerExtentToOutputExtent(self.result.layer, self.result.layer.extent())
        visible = bounds.intersect(view.extent())
        centre = (bounds if visible.isEmpty() else visible).center()
        metric_centre = to_metric_crs.transform(centre)
        east, north = self.offset.at(metric_centre.x(), metric_centre.y())
        return view.extent() + (
            to_canvas_crs.transform(metric_centre.x() - east, metric_centre.y() - north) - centre
        )

    def _collect_images(self) -> None:
        if self._jobs and not any(job.isActive() for job in self._jobs):
            self.overlay.images, self._jobs = [job.renderedImage() for job in self._jobs], []
            self.overlay.setRect(self._extent)
            self.overlay.update()
            if self._stale:
                self._render()

"""Render the pre- and post-event image chips of a building."""

from __future__ import annotations

import math
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from qgis.core import (
    QgsCoordinateTransform,
    QgsFeature,
    QgsGeometry,
    QgsMapRendererParallelJob,
    QgsMapSettings,
    QgsProject,
    QgsRasterLayer,
    QgsRectangle,
)
from qgis.PyQt.QtCore import QObject, QSize, Qt, pyqtSignal
from qgis.PyQt.QtGui import QColor, QImage, QPainterPath, QTransform

from ....core.domain.schema import Field
from ....core.store.metadata import ImageryMetadata
from ...i18n import tr
from ...project.features import to_python_value
from ...project.imagery import find_imagery_layers
from ...project.layer_uris import get_raster_source
from ...project.loaded_result import LoadedResult

CHIP_PX = 448
MIN_CHIP_SIZE_M = 45.0
CONTEXT_FACTOR = 2.0  # Chip size divided by building size.
CACHE_SIZE = 24
BACKGROUND_COLOUR = "#202020"


def create_chip_transform(extent: QgsRectangle) -> QTransform:
    """Return the transform from the CRS of `extent` to chip coordinates: 0 to 1, from the top left."""
    scale = 1 / extent.width()
    return QTransform().scale(scale, -scale).translate(-extent.xMinimum(), -extent.yMaximum())


@dataclass
class Chip:
    """One rendered image. `job` is the QGIS render job until it has finished."""

    image: QImage | None = None
    message: str = ""  # Shown instead of a missing image.
    job: Any = None

    @property
    def ready(self) -> bool:
        return self.job is None


@dataclass(frozen=True)
class ChipPair:
    """The two chips of a building, with its outline and the post-event acquisition date."""

    outline: QPainterPath  # In chip coordinates, from 0 to 1.
    extent: QgsRectangle  # In the result's metric CRS.
    date: str | None
    pre_chip: Chip
    post_chip: Chip

    @property
    def ready(self) -> bool:
        return self.pre_chip.ready and self.post_chip.ready


@dataclass(frozen=True)
class ChipSource:
    """One raster layer of a result's imagery."""

    layer_id: str
    extent: QgsRectangle  # In the result's metric CRS.
    date: str | None


class ChipRenderer(QObject):
    """Renders chips in background threads, with an LRU cache. `rendered` is emitted as they finish."""

    rendered = pyqtSignal()

    def __init__(self, result: LoadedResult, parent: QObject) -> None:
        super().__init__(parent)
        self.result = result
        self.metadata = result.metadata
        self.to_metric_crs = QgsCoordinateTransform(
            result.layer.crs(), result.metric_crs, QgsProject.instance()
        )
        self._cache: OrderedDict[object, ChipPair] = OrderedDict()
        self._pending: list[Chip] = []
        self.overlap_index = 0  # Selects the top layer where rasters overlap.
        self._sources: dict[str, list[ChipSource]] = {}
        self._layer_clones: dict[str, QgsRasterLayer] = {}

    def get_pair(self, feature: QgsFeature, zoom: float) -> ChipPair:
        """Return the chips of `feature` at magnification `zoom`, and start rendering them if not cached."""
        key = feature.id(), zoom, self.overlap_index, bytes(feature.geometry().asWkb())
        if key not in self._cache:
            self._cache[key] = self._render_pair(feature, zoom)
            if len(self._cache) > CACHE_SIZE:
                self._cache.popitem(last=False)
        self._cache.move_to_end(key)
        return self._cache[key]

    def stop(self) -> None:
        """Cancel all render jobs, and emit no further signals."""
        self.blockSignals(True)  # Queued `finished` signals may still be delivered.
        for chip in list(self._pending):
            chip.job.cancel()

    def _render_pair(self, feature: QgsFeature, zoom: float) -> ChipPair:
        geometry = QgsGeometry(feature.geometry())
        if geometry.isEmpty():
            placeholder = Chip(message=tr("This building has no geometry."))
            return ChipPair(QPainterPath(), QgsRectangle(), None, placeholder, placeholder)
        geometry.transform(self.to_metric_crs)
        bounds = geometry.boundingBox()
        size_m = max(MIN_CHIP_SIZE_M, CONTEXT_FACTOR * max(bounds.width(), bounds.height())) / zoom
        extent = QgsRectangle.fromCenterAndSize(bounds.center(), size_m, size_m)
        date = (
            to_python_value(feature[Field.IMAGE_DATE])
            if Field.IMAGE_DATE in feature.fields().names()
            else None
        )
        chips = [
            self._render_chip(imagery, extent, date)
            for imagery in (self.metadata.before, self.metadata.after(date))
        ]
        outline = create_chip_transform(extent).map(geometry.constGet().asQPainterPath())
        return ChipPair(outline, extent, date, *chips)

    def _render_chip(self, imagery: ImageryMetadata | None, extent: QgsRectangle, date: str | None) -> Chip:
        if imagery is None:
            return Chip(message=tr("This assessment has no pre-event imagery."))
        # Apply the co-registration offset, so that the outline matches the roof in both chips.
        east, north = imagery.offset.at(extent.center().x(), extent.center().y())
        extent = QgsRectangle(
            extent.xMinimum() + east,
            extent.yMinimum() + north,
            extent.xMaximum() + east,
            extent.yMaximum() + north,
        )
        settings = QgsMapSettings()
        settings.setDestinationCrs(self.result.metric_crs)
        settings.setTransformContext(QgsProject.instance().transformContext())
        sources = self._get_sources(imagery, settings)
        layers = [
            clone
            for source in sorted(sources, key=lambda source: source.date != date)
            if source.extent.intersects(extent)
            and (clone := self._get_layer_clone(source.layer_id)) is not None
        ]
        if not layers and len(sources) < len(imagery.files):
            return Chip(
                message=tr("Load this imagery in QGIS, then start the review again:\n{}").format(
                    ", ".join(imagery.files[:4])
                )
            )
        if not layers:
            return Chip(message=tr("The imagery does not cover this building."))
        top_index = self.overlap_index % len(layers)
        settings.setLayers(layers[top_index:] + layers[:top_index])
        settings.setBackgroundColor(QColor(BACKGROUND_COLOUR))
        # Do not render above the native resolution: QGIS uses nearest neighbour, but ChipView interpolates.
        pixel_m = (
            settings.layerExtentToOutputExtent(layers[0], layers[0].extent()).width() / layers[0].width()
        )
        size_px = min(CHIP_PX, math.ceil(extent.width() / pixel_m))
        settings.setOutputSize(QSize(size_px, size_px))
        settings.setExtent(extent)
        chip = Chip(job=QgsMapRendererParallelJob(settings))
        chip.job.finished.connect(self._collect_images, Qt.ConnectionType.QueuedConnection)
        self._pending.append(chip)
        chip.job.start()
        return chip

    def _get_sources(self, imagery: ImageryMetadata, settings: QgsMapSettings) -> list[ChipSource]:
        """Return the project's layers of `imagery`. They are cached, since finding them reads the files."""
        cache_key = repr((imagery.files, imagery.details.get("fingerprints")))
        if cache_key not in self._sources:
            self._sources[cache_key] = [
                ChipSource(
                    layer.id(),
                    settings.layerExtentToOutputExtent(layer, layer.extent()),
                    imagery.get_date(get_raster_source(layer)),
                )
                for layer in find_imagery_layers(imagery)
            ]
        return self._sources[cache_key]

    def _collect_images(self) -> None:
        for chip in [chip for chip in self._pending if not chip.job.isActive()]:
            chip.image, chip.job = chip.job.renderedImage(), None
        self._pending = [chip for chip in self._pending if chip.job is not None]
        self.rendered.emit()

    def _get_layer_clone(self, layer_id: str) -> QgsRasterLayer | None:
        """Return an opaque clone of a layer, with the user's band selection and contrast."""
        if (
            layer_id not in self._layer_clones
            and (layer := QgsProject.instance().mapLayer(layer_id)) is not None
        ):
            clone = self._layer_clones[layer_id] = layer.clone()
            clone.setOpacity(1)
            clone.setScaleBasedVisibility(False)
        return self._layer_clones.get(layer_id)

"""Accepting the detected buildings that are missing from the footprint layer."""

from __future__ import annotations

from collections.abc import Collection

from qgis.core import QgsFeature, QgsFeatureRequest, QgsGeometry, QgsSpatialIndex, QgsVectorLayer, QgsWkbTypes

from ...core.domain.edits import Edit, Row
from ...core.domain.schema import STANDARD_FIELDS, Field, Layer
from ...core.errors import InputError
from ..i18n import tr
from .features import to_python_value
from .layer_uris import build_layer_uri
from .loaded_result import LoadedResult

COUNT_KEY = "unlisted"  # The metadata key of the number of detections that are still missing.
ACCEPTED_KEY = "accepted_unlisted_fids"


def open_unlisted_layer(result: LoadedResult) -> QgsVectorLayer:
    """Open the result's missing detections as a read-only layer, or raise `InputError`."""
    uri = build_layer_uri(result.path, Layer.UNLISTED_BUILDINGS)
    layer = QgsVectorLayer(uri, tr("Missing from the footprints"), "ogr")
    if not layer.isValid():  # Older results, and the parts of a split result, have only the count.
        raise InputError(tr("This result does not store the missing buildings' outlines. Assess again."))
    layer.setReadOnly(True)
    return layer


def accept_unlisted_buildings(result: LoadedResult, fids: Collection[int] | None) -> int:
    """Add the detections `fids` (all, if None) to the buildings as one undoable edit, and return their count.

    They keep the model's grade, and get ids on saving. A detection is skipped if it was accepted before, or
    if a building already covers it.

    Raises:
        InputError: The layer is filtered, or the result does not store its missing detections.
    """
    if result.layer.subsetString():
        raise InputError(tr("The layer is filtered. Clear its filter first."))
    source = open_unlisted_layer(result)
    accepted_fids = set(result.metadata.values.get(ACCEPTED_KEY, ()))
    buildings = QgsSpatialIndex(
        result.layer.getFeatures(QgsFeatureRequest().setFilterRect(source.extent()).setNoAttributes()),
        flags=QgsSpatialIndex.Flag.FlagStoreFeatureGeometries,
    )
    candidates = [
        feature
        for feature in source.getFeatures()
        if feature.id() not in accepted_fids and not _is_covered(feature.geometry(), buildings)
    ]
    features = [feature for feature in candidates if fids is None or feature.id() in fids]
    metadata = {
        COUNT_KEY: len(candidates) - len(features),
        ACCEPTED_KEY: sorted(accepted_fids | {feature.id() for feature in features}),
    }
    rows = [_create_row(feature, result.layer) for feature in features]
    result.apply_edit(Edit("", added=rows, metadata=metadata), tr("Accept detected buildings"))
    return len(rows)


def _is_covered(geometry: QgsGeometry, buildings: QgsSpatialIndex) -> bool:
    point = geometry.pointOnSurface()
    return any(buildings.geometry(fid).intersects(point) for fid in buildings.intersects(point.boundingBox()))


def _create_row(feature: QgsFeature, layer: QgsVectorLayer) -> Row:
    geometry = feature.geometry()
    if QgsWkbTypes.isSingleType(layer.wkbType()):
        geometry = max(geometry.asGeometryCollection(), key=QgsGeometry.area)
    row = {name: to_python_value(feature[name]) for name in STANDARD_FIELDS if name != Field.GEOMETRY}
    return {**row, Field.GEOMETRY: bytes(geometry.asWkb()).hex()}

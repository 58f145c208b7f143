"""Estimate the area of an assessment from layer extents, without reading pixels."""

from __future__ import annotations

from collections.abc import Sequence

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsCsException,
    QgsDistanceArea,
    QgsFeatureRequest,
    QgsGeometry,
    QgsMapLayer,
    QgsProject,
    QgsVectorLayer,
)

STARTUP_SECONDS = 5
MAX_UNION_POLYGONS = 100  # Above this count, the layer's extent is used instead.


def transform_to_wgs84(geometry: QgsGeometry, crs: QgsCoordinateReferenceSystem) -> QgsGeometry:
    """Return `geometry`, given in `crs`, in EPSG:4326. It is empty if the transformation fails."""
    transformed = geometry.densifyByCount(4)
    try:
        transformed.transform(QgsCoordinateTransform(crs, _create_wgs84_crs(), QgsProject.instance()))
    except QgsCsException:
        return QgsGeometry()
    return transformed.makeValid()


def compute_extent_union(layers: Sequence[QgsMapLayer]) -> QgsGeometry:
    """Return the union of the extents of `layers`, in EPSG:4326."""
    return QgsGeometry.unaryUnion(
        [transform_to_wgs84(QgsGeometry.fromRect(layer.extent()), layer.crs()) for layer in layers]
    )


def compute_polygon_union(layer: QgsVectorLayer, selected_only: bool) -> QgsGeometry:
    """Return the union of the convex hulls of the features of `layer`, in EPSG:4326."""
    if (layer.selectedFeatureCount() if selected_only else layer.featureCount()) > MAX_UNION_POLYGONS:
        return compute_extent_union([layer])
    features = (layer.getSelectedFeatures if selected_only else layer.getFeatures)(
        QgsFeatureRequest().setNoAttributes()
    )
    return QgsGeometry.unaryUnion(
        [transform_to_wgs84(feature.geometry().convexHull(), layer.crs()) for feature in features]
    )


def compute_intersection_km2(geometry: QgsGeometry, *others: QgsGeometry) -> float:
    """Return the ellipsoidal area, in km², of the intersection of EPSG:4326 geometries."""
    for other in others:
        geometry = geometry.intersection(other)
    calculator = QgsDistanceArea()
    calculator.setSourceCrs(_create_wgs84_crs(), QgsProject.instance().transformContext())
    calculator.setEllipsoid("WGS84")
    return calculator.measureArea(geometry) / 1e6


def _create_wgs84_crs() -> QgsCoordinateReferenceSystem:
    return QgsCoordinateReferenceSystem("EPSG:4326")

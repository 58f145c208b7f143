"""The extents of a layout's main map and locator, and the graticule."""

from __future__ import annotations

import math

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsFeatureRequest,
    QgsGeometry,
    QgsLayoutItemMap,
    QgsLayoutItemScaleBar,
    QgsProject,
    QgsRectangle,
    QgsUnitTypes,
)
from qgis.PyQt.QtGui import QColor

from ...core.domain.grades import NOT_ASSESSED
from ...core.domain.schema import Field
from .map_layers import MapLayers, create_locator_style
from .map_template import list_items

MARGIN_FACTOR = 1.06
MIN_SCALE = 500
SCALE_STEPS = (1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 7, 8, 9, 10)  # Times a power of ten.
GRATICULE_INTERVALS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 18_000)  # Arcseconds.
MAX_GRATICULE_LINES = 5
METRES_PER_ARCSECOND = 30.9  # Of latitude.
MAX_SEGMENT_FRACTION = 0.14  # Of the map's width, for one segment of a scale bar.
LOCATOR_MARGIN_FACTOR = 1.3
LOCATOR_SIZE_M = 3_500_000
MAX_ZONE_TO_AREA_RATIO = (
    3  # The page of a zone that is this much wider than its analysed part shows that part.
)


def transform_geometry(
    geometry: QgsGeometry, source_crs: QgsCoordinateReferenceSystem, crs: QgsCoordinateReferenceSystem
) -> QgsGeometry:
    """Return a copy of `geometry` in `crs`."""
    geometry = QgsGeometry(geometry)
    geometry.transform(QgsCoordinateTransform(source_crs, crs, QgsProject.instance()))
    return geometry


def compute_area_extent(layers: MapLayers, crs: QgsCoordinateReferenceSystem) -> QgsRectangle | None:
    """Return the extent in `crs` of the areas or, if none are recorded, of the assessed buildings."""
    request = QgsFeatureRequest().setDestinationCrs(crs, QgsProject.instance().transformContext())
    area_layers = [layer for layer in (layers.analysed_area, layers.not_analysed_area) if layer is not None]
    features = [feature for layer in area_layers for feature in layer.getFeatures(request)]
    request.setFilterExpression(f"\"{Field.GRADE}\" != '{NOT_ASSESSED.name}'")
    extent = None
    for feature in features or layers.buildings.getFeatures(request):
        if not feature.geometry().isEmpty():
            box = feature.geometry().boundingBox()
            extent = box if extent is None else extent
            extent.combineExtentWith(box)
    return extent


def compute_zone_extent(zone: QgsGeometry, area_extent: QgsRectangle) -> QgsRectangle:
    """Return the extent of a zone's atlas page. Both arguments are in the map's CRS."""
    extent, overlap = zone.boundingBox(), zone.boundingBox().intersect(area_extent)
    is_much_larger = _get_size(extent) > MAX_ZONE_TO_AREA_RATIO * _get_size(area_extent)
    return area_extent if is_much_larger and not overlap.isEmpty() else extent


def zoom_main_map(map_item: QgsLayoutItemMap, extent: QgsRectangle) -> None:
    """Show `extent` at a round scale, and fit the geographic grids and the scale bars to it."""
    map_item.zoomToExtent(extent.scaled(MARGIN_FACTOR))
    scale = max(map_item.scale(), MIN_SCALE)
    magnitude = 10 ** math.floor(math.log10(scale))
    map_item.setScale(next(step * magnitude for step in SCALE_STEPS if step * magnitude >= scale))
    span_s = _get_size(map_item.extent()) / METRES_PER_ARCSECOND
    interval_s = next(
        (interval for interval in GRATICULE_INTERVALS_S if span_s / interval <= MAX_GRATICULE_LINES),
        GRATICULE_INTERVALS_S[-1],
    )
    for grid in map_item.grids().asList():
        if grid.crs().isGeographic():
            grid.setIntervalX(interval_s / 3600)
            grid.setIntervalY(interval_s / 3600)
    map_item.updateBoundingRect()
    for scale_bar in list_items(map_item.layout(), QgsLayoutItemScaleBar):
        if scale_bar.linkedMap() is map_item:
            _set_round_segments(scale_bar, MAX_SEGMENT_FRACTION * map_item.extent().width())


def _set_round_segments(scale_bar: QgsLayoutItemScaleBar, max_length_m: float) -> None:
    magnitude = 10 ** math.floor(math.log10(max_length_m))
    length_m = max(step * magnitude for step in (1, 2, 5) if step * magnitude <= max_length_m)
    scale_bar.setUnits(QgsUnitTypes.DistanceUnit.DistanceMeters)
    scale_bar.setUnitsPerSegment(length_m)
    scale_bar.setMapUnitsPerScaleBarUnit(1000 if length_m >= 1000 else 1)
    scale_bar.setUnitLabel("km" if length_m >= 1000 else "m")
    scale_bar.resizeToMinimumWidth()


def locate_in_region(locator: QgsLayoutItemMap, main_map: QgsLayoutItemMap, layers: MapLayers) -> None:
    """Show the main map's position among the surrounding countries."""
    centre = QgsGeometry.fromPointXY(main_map.extent().center())
    point = transform_geometry(centre, main_map.crs(), QgsCoordinateReferenceSystem("EPSG:4326")).asPoint()
    # A projection centred on the map also works at the poles and across the antimeridian.
    projection = f"+proj=laea +lat_0={point.y():.2f} +lon_0={point.x():.2f} +datum=WGS84 +units=m"
    locator.setCrs(QgsCoordinateReferenceSystem.fromProj(projection))
    locator.setLayers([layers.buildings if layers.countries is None else layers.countries])
    locator.setKeepLayerSet(True)
    locator.zoomToExtent(QgsRectangle(-1, -1, 1, 1).scaled(LOCATOR_SIZE_M / 2))


def locate_in_zones(locator: QgsLayoutItemMap, main_map: QgsLayoutItemMap, layers: MapLayers) -> None:
    """Show the main map's position among the zones and the analysed area."""
    locator_layers = [layer for layer in (layers.zones, layers.analysed_area) if layer is not None]
    extent = QgsRectangle(main_map.extent())
    extent.combineExtentWith(compute_area_extent(layers, main_map.crs()))
    locator.setCrs(main_map.crs())
    locator.setLayers(locator_layers)
    locator.setBackgroundColor(QColor("white"))
    locator.setLayerStyleOverrides(
        {layer.id(): create_locator_style(layer, layer is layers.zones) for layer in locator_layers}
    )
    locator.setKeepLayerStyles(True)
    locator.zoomToExtent(extent.scaled(LOCATOR_MARGIN_FACTOR))


def _get_size(extent: QgsRectangle) -> float:
    return max(extent.width(), extent.height())

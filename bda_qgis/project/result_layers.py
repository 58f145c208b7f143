"""Arranging a result's layers in the project: its group, areas, zone counts and downloaded imagery."""

from __future__ import annotations

from pathlib import Path

import qgis.utils
from qgis.core import (
    QgsCoordinateTransform,
    QgsCsException,
    QgsGeometry,
    QgsLayerTreeGroup,
    QgsMapLayer,
    QgsProject,
    QgsProperty,
    QgsRasterLayer,
    QgsRenderContext,
    QgsSymbolLayer,
    QgsVectorLayer,
)

from ...core.domain.area_classes import ANALYSED_AREA, NOT_ANALYSED_AREA
from ...core.domain.downloads import find_cached_files
from ...core.domain.schema import Layer
from ...core.store.database import read_metadata
from ...core.store.metadata import ResultMetadata
from ..i18n import tr
from .imagery import list_project_rasters
from .layer_uris import build_layer_uri, get_layer_path
from .loaded_result import LoadedResult
from .map_layers import create_outline_symbol
from .result_names import (
    TITLE_PROPERTY,
    find_result_group,
    format_group_name,
    format_layer_name,
    format_result_title,
)

ZONES_OF_PROPERTY = "building_damage/zones_of"  # On a zone layer: the id of the layer that it counts.
MIN_ZONE_FILL_SCALE = 5000  # At larger scales than 1:this, zones are outlines, so that roofs are not tinted.
MIN_SUPERSEDED_FRACTION = 0.95  # Of an earlier result's analysed area, which a new result must cover.


def create_buildings_layer(path: str | Path) -> QgsVectorLayer:
    """Open the buildings of the result at `path`, without adding them to the project."""
    name = format_layer_name(format_result_title(Path(path), read_metadata(Path(path))))
    return QgsVectorLayer(build_layer_uri(path, Layer.BUILDINGS), name, "ogr")


def load_result(path: str | Path) -> QgsVectorLayer:
    """Add the result at `path` to the project in a new group, and return its buildings layer."""
    layer = QgsProject.instance().addMapLayer(create_buildings_layer(path), False)
    arrange_result(layer, Path(path))
    return layer


def arrange_result(layer: QgsVectorLayer, path: Path) -> None:
    """Put the project's buildings `layer` in a new group with the other layers of `path`, and activate it."""
    project, metadata = QgsProject.instance(), read_metadata(path)
    title = format_result_title(path, metadata)
    group = project.layerTreeRoot().insertGroup(0, format_group_name(title))
    group.setCustomProperty(TITLE_PROPERTY, title)
    move_layer(layer, group, 0)
    for table_name, name in (
        (Layer.ANALYSED_AREA, tr("Analysed area")),
        (Layer.NOT_ANALYSED_AREA, tr("Not analysed")),
        (Layer.SUMMARY, tr("Damage summary")),
    ):
        table = QgsVectorLayer(build_layer_uri(path, table_name), name, "ogr")
        if table.isValid() and table.featureCount():  # Formats 1 and 2 have no area layers.
            table.setReadOnly(True)
            # Without a stored style, which is categorized, QGIS would fill the area with an opaque colour.
            if table.isSpatial() and table.renderer().type() == "singleSymbol":
                area_class = ANALYSED_AREA if table_name == Layer.ANALYSED_AREA else NOT_ANALYSED_AREA
                table.renderer().setSymbol(create_outline_symbol(area_class.colour, 0.6))
            move_layer(project.addMapLayer(table, False), group, -1)
    add_downloaded_imagery(layer, metadata)
    activate_layer(layer)


def add_downloaded_imagery(layer: QgsVectorLayer, metadata: ResultMetadata) -> None:
    """Load the result's imagery from the download cache, below the group of its buildings `layer`."""
    project = QgsProject.instance()
    loaded_paths = {get_layer_path(raster) for raster in list_project_rasters()}
    dates = [(tr("Pre-event"), metadata.before)] if metadata.before else []
    dates += [(tr("Post-event"), imagery) for imagery in metadata.post_imagery_history]
    for label, imagery in dates:  # Each group is inserted above the earlier ones.
        paths = [Path(path) for path in find_cached_files(imagery.details)]
        paths = [path for path in paths if path.resolve() not in loaded_paths]
        if not paths:
            continue
        name = f"{label} {max(imagery.details['dates'], default='')[:10]}".strip()
        root, result_group = project.layerTreeRoot(), find_result_group(layer)
        index = root.children().index(result_group) + 1 if result_group in root.children() else -1
        group = root.insertGroup(index, name)
        group.setExpanded(False)
        for path in paths:
            if (raster := QgsRasterLayer(str(path), name)).isValid():
                move_layer(project.addMapLayer(raster, False), group, -1)
            loaded_paths.add(path.resolve())


def hide_superseded_results(result: LoadedResult) -> None:
    """Hide the other loaded results whose analysed area `result` covers. They stay in the project."""
    for other in LoadedResult.list_in_project():
        if other.path != result.path and _covers(result, other):
            node = find_result_group(other.layer)
            if node is None:
                node = QgsProject.instance().layerTreeRoot().findLayer(other.layer.id())
            if node is not None:
                node.setItemVisibilityChecked(False)
                node.setExpanded(False)


def replace_zone_layer(zones: QgsVectorLayer, buildings_id: str) -> None:
    """Put the project's layer `zones` below the layer `buildings_id`, instead of its earlier zone counts."""
    project = QgsProject.instance()
    project.removeMapLayers([layer.id() for layer in list_zone_layers(buildings_id)])
    zones.setCustomProperty(ZONES_OF_PROPERTY, buildings_id)
    _hide_fill_at_large_scales(zones)
    if (node := project.layerTreeRoot().findLayer(buildings_id)) is not None:
        move_layer(zones, node.parent(), node.parent().children().index(node) + 1)
        activate_layer(node.layer())


def list_zone_layers(buildings_id: str) -> list[QgsVectorLayer]:
    """Return the zone counts of the layer `buildings_id`, except those that the user is editing."""
    return [
        layer
        for layer in QgsProject.instance().mapLayers().values()
        if layer.customProperty(ZONES_OF_PROPERTY) == buildings_id and not layer.isEditable()
    ]


def move_layer(layer: QgsMapLayer, group: QgsLayerTreeGroup, index: int) -> None:
    """Show the project's `layer` at `index` of `group` (-1 for the end), instead of where it was."""
    previous_node = QgsProject.instance().layerTreeRoot().findLayer(layer.id())
    # The new node is inserted first, because QGIS unloads a layer when its last node is removed.
    group.insertLayer(index, layer).setExpanded(isinstance(layer, QgsVectorLayer))
    if previous_node is not None:
        previous_node.parent().removeChildNode(previous_node)


def activate_layer(layer: QgsMapLayer) -> None:
    """Make `layer` the active layer, which is the one that QGIS's Undo and editing tools act on."""
    if qgis.utils.iface:
        qgis.utils.iface.setActiveLayer(layer)


def _hide_fill_at_large_scales(zones: QgsVectorLayer) -> None:
    fill_style = QgsProperty.fromExpression(f"if(@map_scale < {MIN_ZONE_FILL_SCALE}, 'no', 'solid')")
    for symbol in zones.renderer().symbols(QgsRenderContext()) if zones.isSpatial() else ():
        symbol.symbolLayer(0).setDataDefinedProperty(QgsSymbolLayer.Property.PropertyFillStyle, fill_style)


def _covers(result: LoadedResult, other: LoadedResult) -> bool:
    coverage, other_coverage = (QgsGeometry.fromWkt(item.metadata.coverage) for item in (result, other))
    other_crs = other.metric_crs
    if other_coverage.isNull():  # Format 1 does not record it.
        other_coverage, other_crs = QgsGeometry.fromRect(other.layer.extent()), other.layer.crs()
    try:
        other_coverage.transform(QgsCoordinateTransform(other_crs, result.metric_crs, QgsProject.instance()))
    except QgsCsException:
        return False
    return coverage.intersection(other_coverage).area() > MIN_SUPERSEDED_FRACTION * other_coverage.area()

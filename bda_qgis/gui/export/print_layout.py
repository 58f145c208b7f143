"""A print layout of the open result, to edit in QGIS's layout designer. Its counts follow the edits."""

from __future__ import annotations

from dataclasses import replace
from itertools import count

from qgis.core import QgsFeature, QgsGeometry, QgsPrintLayout, QgsProject, QgsVectorLayer

from ....core.store.database import read_metadata
from ...i18n import tr
from ...project.loaded_result import LoadedResult
from ...project.map_layers import MapLayers, find_post_imagery_layers, load_map_layers, style_analysed_area
from ...project.map_layout import MapSettings, create_map_layout, update_result_text

RESULT_PROPERTY = "building_damage/result"


def create_layout(result: LoadedResult, settings: MapSettings) -> QgsPrintLayout:
    """Add a layout of `result` to the project, and the layers that only it shows to a hidden group."""
    settings.validate()
    project, layers = QgsProject.instance(), _load_layers(result)
    layout, _ = create_map_layout(
        settings, layers, result.metric_crs, result.metadata, result.compute_totals(), project
    )
    names = (f"{result.path.stem} {index}" for index in count(1))
    layout.setName(next(name for name in names if not project.layoutManager().layoutByName(name)))
    layout.setCustomProperty(RESULT_PROPERTY, result.layer.id())
    group = project.layerTreeRoot().addGroup(tr("Layout: {}").format(layout.name()))
    for layer in (layers.not_analysed_area, layers.analysed_area, layers.countries):
        if layer is not None:
            group.addLayer(project.addMapLayer(layer, False))
    group.setItemVisibilityChecked(False)
    group.setExpanded(False)
    project.layoutManager().addLayout(layout)
    return layout


def update_layouts(result: LoadedResult) -> None:
    """Update the counts in the layouts of `result`, whose maps show its current grades."""
    for layout in QgsProject.instance().layoutManager().printLayouts():
        if layout.customProperty(RESULT_PROPERTY) == result.layer.id():
            update_result_text(layout, result.metadata, result.compute_totals())


def _load_layers(result: LoadedResult) -> MapLayers:
    layers = load_map_layers(result.path, result.layer, find_post_imagery_layers(result.metadata))
    if "analysed_m2" in read_metadata(result.path).values:
        return replace(layers, zones=None)
    # Result format 2 records only its coverage, and format 1 not even that.
    coverage = None
    if result.metadata.coverage:
        coverage, feature = QgsVectorLayer("MultiPolygon", tr("Analysed area"), "memory"), QgsFeature()
        coverage.setCrs(result.metric_crs)
        feature.setGeometry(QgsGeometry.fromWkt(result.metadata.coverage))
        coverage.dataProvider().addFeature(feature)
        style_analysed_area(coverage)
    return replace(layers, analysed_area=coverage, not_analysed_area=None, zones=None)

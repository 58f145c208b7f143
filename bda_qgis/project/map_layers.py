"""The layers of a map other than the buildings and the imagery, and their symbols."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from qgis.core import (
    Qgis,
    QgsApplication,
    QgsCategorizedSymbolRenderer,
    QgsFillSymbol,
    QgsInvertedPolygonRenderer,
    QgsLinePatternFillSymbolLayer,
    QgsMapLayer,
    QgsMapLayerStyle,
    QgsPalLayerSettings,
    QgsProperty,
    QgsRendererCategory,
    QgsSimpleLineSymbolLayer,
    QgsSingleSymbolRenderer,
    QgsSymbolLayer,
    QgsTextFormat,
    QgsVectorLayer,
    QgsVectorLayerSimpleLabeling,
)
from qgis.PyQt.QtGui import QColor

from ...core.domain.area_classes import ANALYSED_AREA, NOT_ANALYSED_AREA, NOT_ANALYSED_REASONS
from ...core.domain.grades import Grade
from ...core.domain.schema import Field, Layer
from ...core.store.metadata import ResultMetadata
from ..i18n import tr
from .imagery import find_imagery_layers
from .layer_uris import build_layer_uri

MASK_COLOUR = "255,255,255,165"
LOCATOR_AREA_COLOUR = "#b3e2d5"
HATCH_SPACING_MM = 1.6


@dataclass(frozen=True)
class MapLayers:
    buildings: QgsVectorLayer
    imagery: list[QgsMapLayer]  # The first is on top.
    analysed_area: QgsVectorLayer | None = None
    not_analysed_area: QgsVectorLayer | None = None
    zones: QgsVectorLayer | None = None
    countries: QgsVectorLayer | None = None

    def list_main_layers(self) -> list[QgsMapLayer]:
        """Return the layers of the main map, from the top."""
        layers = [self.zones, self.buildings, self.not_analysed_area, self.analysed_area, *self.imagery]
        return [layer for layer in layers if layer is not None]

    def list_area_legend(self) -> list[tuple[str, QgsFillSymbol]]:
        """Return the label and the symbol of each area and boundary on the main map."""
        entries = []
        if self.analysed_area is not None:
            entries.append((ANALYSED_AREA.label, create_outline_symbol(ANALYSED_AREA.colour, 0.6)))
            entries.append((NOT_ANALYSED_AREA.label, _create_hatch_symbol(NOT_ANALYSED_AREA)))
        if (layer := self.not_analysed_area) is not None:
            reasons = layer.uniqueValues(layer.fields().lookupField(Field.REASON))
            present = [entry for name, entry in NOT_ANALYSED_REASONS.items() if name in reasons]
            entries += [(entry.label, _create_hatch_symbol(entry)) for entry in present]
        if self.zones is not None:
            entries.append(("Zone boundary", create_outline_symbol("black", 0.3)))
        return [(tr(label), symbol) for label, symbol in entries]


def find_post_imagery_layers(metadata: ResultMetadata) -> list[QgsMapLayer]:
    """Return the project's layers of the result's post-event imagery, with the latest on top."""
    return [
        layer for imagery in metadata.post_imagery_history[::-1] for layer in find_imagery_layers(imagery)
    ]


def load_map_layers(path: Path, buildings: QgsVectorLayer, imagery: list[QgsMapLayer]) -> MapLayers:
    """Open and style the area and zone layers that the GeoPackage `path` has. They are not in the project."""
    analysed_area = _open_layer(path, Layer.ANALYSED_AREA, tr("Analysed area"))
    not_analysed_area = _open_layer(path, Layer.NOT_ANALYSED_AREA, tr("Not analysed"))
    zones = _open_layer(path, Layer.ZONES, tr("Zones"))
    if analysed_area is not None:
        style_analysed_area(analysed_area)
    if not_analysed_area is not None:
        categories = [
            QgsRendererCategory(name, _create_hatch_symbol(entry), tr(entry.label))
            for name, entry in NOT_ANALYSED_REASONS.items()
        ]
        not_analysed_area.setRenderer(QgsCategorizedSymbolRenderer(Field.REASON, categories))
    if zones is not None:
        _style_zones(zones)
    return MapLayers(buildings, imagery, analysed_area, not_analysed_area, zones, _load_countries())


def style_analysed_area(layer: QgsVectorLayer) -> None:
    """Fade and hatch everything outside the polygons of `layer`, and draw their boundary."""
    symbol = _create_hatch_symbol(NOT_ANALYSED_AREA)
    symbol.appendSymbolLayer(QgsSimpleLineSymbolLayer(QColor(ANALYSED_AREA.colour), 0.6))
    layer.setRenderer(QgsInvertedPolygonRenderer(QgsSingleSymbolRenderer(symbol)))


def create_outline_symbol(colour: str, width_mm: float) -> QgsFillSymbol:
    """Return a polygon symbol without a fill."""
    return QgsFillSymbol.createSimple(
        {"style": "no", "outline_color": colour, "outline_width": str(width_mm)}
    )


def create_locator_style(layer: QgsVectorLayer, is_outline: bool) -> str:
    """Return a style override for `layer` with no labels: a thin outline, or the analysed area's fill."""
    fill = QgsFillSymbol.createSimple({"color": LOCATOR_AREA_COLOUR, "outline_style": "no"})
    copy, style = layer.clone(), QgsMapLayerStyle()
    copy.setRenderer(QgsSingleSymbolRenderer(create_outline_symbol("#555555", 0.1) if is_outline else fill))
    copy.setLabelsEnabled(False)
    style.readFromLayer(copy)
    return style.xmlData()


def _open_layer(path: Path, table_name: str, name: str) -> QgsVectorLayer | None:
    options = QgsVectorLayer.LayerOptions()
    options.loadDefaultStyle = False
    layer = QgsVectorLayer(build_layer_uri(path, table_name), name, "ogr", options)
    return layer if layer.isValid() else None


def _load_countries() -> QgsVectorLayer | None:
    """Return the Natural Earth countries that QGIS ships, if this installation has them."""
    path = Path(QgsApplication.pkgDataPath(), "resources", "data", "world_map.gpkg")
    layer = _open_layer(path, "countries", tr("Countries"))
    if layer is not None:
        properties = {"color": "#f5f2e9", "outline_color": "#8c8c8c", "outline_width": "0.15"}
        layer.setRenderer(QgsSingleSymbolRenderer(QgsFillSymbol.createSimple(properties)))
        layer.setReadOnly(True)
        _add_labels(layer, "NAME", 5.5, 0.4)
    return layer


def _create_hatch_symbol(entry: Grade) -> QgsFillSymbol:
    is_mask = entry == NOT_ANALYSED_AREA
    symbol = QgsFillSymbol.createSimple(
        {"color": MASK_COLOUR if is_mask else "0,0,0,0", "outline_style": "no"}
    )
    hatch = QgsLinePatternFillSymbolLayer()
    hatch.setLineAngle(45 if is_mask else 135)
    hatch.setDistance(HATCH_SPACING_MM)
    hatch.subSymbol().setColor(QColor(entry.colour))
    hatch.subSymbol().setWidth(0.08 if is_mask else 0.25)
    symbol.appendSymbolLayer(hatch)
    return symbol


def _style_zones(layer: QgsVectorLayer) -> None:
    """Draw black boundaries with a white casing. The zone of an atlas page has a wider one."""
    symbol = create_outline_symbol("white", 0.7)
    symbol.appendSymbolLayer(QgsSimpleLineSymbolLayer(QColor("black"), 0.3))
    for index, width_mm in enumerate((0.7, 0.3)):
        width = QgsProperty.fromExpression(f"{width_mm} + if($id = @bda_zone_id, 0.7, 0)")
        symbol.symbolLayer(index).setDataDefinedProperty(QgsSymbolLayer.Property.PropertyStrokeWidth, width)
        symbol.symbolLayer(index).setRenderingPass(index)
    layer.setRenderer(QgsSingleSymbolRenderer(symbol))
    layer.renderer().setUsingSymbolLevels(True)  # So that no casing covers a neighbour's boundary.
    _add_labels(layer, "zone", 9, 0.9)


def _add_labels(layer: QgsVectorLayer, field: str, size_pt: float, buffer_mm: float) -> None:
    text_format, settings = QgsTextFormat(), QgsPalLayerSettings()
    text_format.setSize(size_pt)
    text_format.buffer().setEnabled(True)
    text_format.buffer().setSize(buffer_mm)
    settings.fieldName = field
    settings.placement = Qgis.LabelPlacement.Horizontal
    settings.setFormat(text_format)
    layer.setLabeling(QgsVectorLayerSimpleLabeling(settings))
    layer.setLabelsEnabled(True)

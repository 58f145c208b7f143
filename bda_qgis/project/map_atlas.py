"""The pages of a map, one for the whole area and one for each zone, and writing them to a PDF."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass
from pathlib import Path

from qgis.core import (
    QgsAbstractLayoutIterator,
    QgsCoordinateReferenceSystem,
    QgsExpressionContextUtils,
    QgsFeedback,
    QgsLayoutExporter,
    QgsLayoutItemMap,
    QgsPrintLayout,
    QgsRectangle,
    QgsRenderContext,
)

from ...core.domain.edits import Row
from ...core.errors import InputError, OutputError
from ...core.store.totals import Totals
from ..i18n import tr
from .features import to_python_value
from .map_layers import MapLayers
from .map_layout import set_variables
from .map_panels import NO_VALUE, fill_zone_table
from .map_template import ItemId, find_item
from .map_view import compute_zone_extent, locate_in_zones, transform_geometry, zoom_main_map

MAX_ZONE_PAGES = 500
RESOLUTION_DPI = 200


@dataclass(frozen=True)
class MapPage:
    extent: QgsRectangle  # In the main map's CRS.
    zone_rows: list[Row]  # The rows of the zone table.
    variables: dict[str, object]
    layers: MapLayers | None = None  # Of a zone's page, for its locator.


def plan_pages(
    layout: QgsPrintLayout,
    extent: QgsRectangle,
    layers: MapLayers,
    totals: Totals,
    has_atlas: bool,
) -> list[MapPage]:
    """Return the page of the whole area and, with `has_atlas`, one for each zone that has a geometry.

    Raises:
        InputError: The atlas would have more than `MAX_ZONE_PAGES` zone pages.
    """
    zones = layers.zones
    features = [] if zones is None else list(zones.getFeatures())
    rows = [
        dict(zip(feature.fields().names(), map(to_python_value, feature.attributes())))
        for feature in features
    ]
    pages = [MapPage(extent, rows, {})]
    if zones is None or not has_atlas:
        return pages
    located = [(feature, row) for feature, row in zip(features, rows) if not feature.geometry().isEmpty()]
    if len(located) > MAX_ZONE_PAGES:
        message = tr("An atlas has up to {} zone pages; got {:,} zones. Select fewer, or clear ATLAS.")
        raise InputError(message.format(MAX_ZONE_PAGES, len(located)))
    title = QgsExpressionContextUtils.layoutScope(layout).variable("bda_title")
    crs: QgsCoordinateReferenceSystem = find_item(layout, ItemId.MAP, QgsLayoutItemMap).crs()
    for feature, row in located:
        name = f"{row['zone']} ({row['zone_code']})" if row["zone_code"] else row["zone"]
        variables = {
            "title": f"{title} · {name}",
            "zone_id": feature.id(),
            "headline": row["headline"],
            **{grade: NO_VALUE if row[grade] is None else f"{row[grade]:,}" for grade in totals.counts},
        }
        geometry = transform_geometry(feature.geometry(), zones.crs(), crs)
        pages.append(MapPage(compute_zone_extent(geometry, extent), [row], variables, layers))
    return pages


def show_page(layout: QgsPrintLayout, page: MapPage, totals: Totals) -> None:
    """Set the extent, the zone table and the text of `layout` to those of `page`."""
    main_map, locator = (find_item(layout, name, QgsLayoutItemMap) for name in (ItemId.MAP, ItemId.LOCATOR))
    zoom_main_map(main_map, page.extent)
    if page.layers and locator is not None:
        locate_in_zones(locator, main_map, page.layers)
    fill_zone_table(layout, page.zone_rows, totals)
    set_variables(layout, {"zone_count": len(page.zone_rows), **page.variables})
    layout.refresh()


class _PageIterator(QgsAbstractLayoutIterator):
    def __init__(self, layout: QgsPrintLayout, pages: list[MapPage], totals: Totals) -> None:
        super().__init__()
        self._layout, self._pages, self._totals = layout, pages, totals
        self.shown_count = 0

    def layout(self) -> QgsPrintLayout:
        return self._layout

    def beginRender(self) -> bool:
        self.shown_count = 0
        return True

    def endRender(self) -> bool:
        return True

    def count(self) -> int:
        return len(self._pages)

    def next(self) -> bool:
        if self.shown_count == len(self._pages):
            return False
        show_page(self._layout, self._pages[self.shown_count], self._totals)
        self.shown_count += 1
        return True

    def filePath(self, base_path: str, extension: str) -> str:
        return base_path


def write_pdf(
    layout: QgsPrintLayout, pages: list[MapPage], totals: Totals, output_path: Path, feedback: QgsFeedback
) -> None:
    """Write `pages` to `output_path`. An existing file is replaced only by a complete one.

    Raises:
        OutputError: The file cannot be written, or `feedback` was cancelled.
    """
    settings, iterator = QgsLayoutExporter.PdfExportSettings(), _PageIterator(layout, pages, totals)
    settings.dpi = RESOLUTION_DPI
    settings.textRenderFormat = QgsRenderContext.TextRenderFormat.TextFormatAlwaysText
    try:
        output_path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=output_path.parent) as directory:
            temporary_path = Path(directory, "map.pdf")
            status, cause = QgsLayoutExporter.exportToPdf(iterator, str(temporary_path), settings, feedback)
            if feedback.isCanceled():
                raise OutputError(tr("Cancelled."))
            is_complete = status == QgsLayoutExporter.ExportResult.Success and iterator.shown_count == len(
                pages
            )
            # Qt does not report a failed write, but the file then lacks its trailer.
            if not is_complete or not temporary_path.read_bytes().rstrip().endswith(b"%%EOF"):
                raise OSError(cause or tr("the file is incomplete"))
            temporary_path.replace(output_path)
    except OSError as error:
        raise OutputError(tr("Cannot write {}: {}.").format(output_path, error.strerror or error)) from error

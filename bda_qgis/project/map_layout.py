"""Filling a map template with a result. Labels evaluate expressions, so all text is set in variables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsExpressionContextUtils,
    QgsLayoutItemLabel,
    QgsLayoutItemMap,
    QgsLayoutItemPicture,
    QgsPrintLayout,
    QgsProject,
    QgsRectangle,
)
from qgis.PyQt.QtGui import QImageReader

from ...core.domain.grades import get_grades_for_names
from ...core.errors import InputError
from ...core.store.metadata import ResultMetadata
from ...core.store.product_text import (
    DEFAULT_TITLE,
    LIMITATIONS,
    NOT_FIELD_VALIDATED,
    format_subtitle,
    get_damaged_label,
    list_source_items,
)
from ...core.store.totals import Totals
from ..i18n import tr
from .layout_text import fit_label_text
from .map_layers import MapLayers
from .map_panels import add_legend, fill_zone_table
from .map_template import (
    AUTOMATIC,
    FONT_SIZE_PROPERTY,
    LANDSCAPE,
    PAPER_SIZES,
    PORTRAIT,
    ItemId,
    find_item,
    list_items,
    load_bundled_template,
    load_template,
)
from .map_view import compute_area_extent, locate_in_region, zoom_main_map

MIN_LANDSCAPE_RATIO = 1.12  # Width to height: between those of the two bundled templates' maps.


@dataclass(frozen=True)
class MapSettings:
    title: str | None = None
    event_id: str | None = None
    producer: str | None = None
    credit: str | None = None  # Of imagery whose files record none.
    logo_path: str | None = None
    template_path: str | None = None  # It has its own paper size and orientation.
    paper_size: str = PAPER_SIZES[0]
    orientation: str = AUTOMATIC

    def validate(self) -> None:
        """Raise InputError if the logo or the template cannot be read."""
        if self.logo_path and not QImageReader(self.logo_path).canRead():
            raise InputError(
                tr("The logo {} is not a readable PNG, JPEG or SVG file.").format(self.logo_path)
            )
        if self.template_path:
            load_template(Path(self.template_path), QgsProject.instance())


def create_map_layout(
    settings: MapSettings,
    layers: MapLayers,
    crs: QgsCoordinateReferenceSystem,
    metadata: ResultMetadata,
    totals: Totals,
    project: QgsProject,
) -> tuple[QgsPrintLayout, QgsRectangle]:
    """Return a layout of the whole area with an empty zone table, and that area's extent in `crs`.

    Raises:
        InputError: There is no area and no assessed building, or the template is invalid.
    """
    extent = compute_area_extent(layers, crs)
    if extent is None:
        raise InputError(tr("There is no analysed area and no assessed building to put on a map."))
    if settings.template_path:
        layout = load_template(Path(settings.template_path), project)
    else:
        best_fit = LANDSCAPE if extent.width() > MIN_LANDSCAPE_RATIO * extent.height() else PORTRAIT
        orientation = best_fit if settings.orientation == AUTOMATIC else settings.orientation
        layout = load_bundled_template(orientation, settings.paper_size, project)

    main_map = find_item(layout, ItemId.MAP, QgsLayoutItemMap)
    main_map.setCrs(crs)
    main_map.setLayers(layers.list_main_layers())
    main_map.setKeepLayerSet(True)
    zoom_main_map(main_map, extent)
    if (locator := find_item(layout, ItemId.LOCATOR, QgsLayoutItemMap)) is not None:
        locate_in_region(locator, main_map, layers)
    if settings.logo_path and (logo := find_item(layout, ItemId.LOGO, QgsLayoutItemPicture)) is not None:
        logo.setPicturePath(str(Path(settings.logo_path).resolve()))
    grades = get_grades_for_names(totals.counts)
    add_legend(layout, grades, layers)
    fill_zone_table(layout, [], totals)
    variables = {
        "title": settings.title or tr(DEFAULT_TITLE),
        "event_id": settings.event_id or "",
        "producer": settings.producer or "",
        "credit": settings.credit or "",
        "crs": f"{crs.description()} ({crs.authid()})" if crs.authid() else crs.description(),
        "damaged_label": tr(get_damaged_label(grades)),
        "validation": tr(NOT_FIELD_VALIDATED),
        "limitations": tr(LIMITATIONS),
    }
    set_variables(layout, variables)
    update_result_text(layout, metadata, totals)
    return layout, extent


def update_result_text(layout: QgsPrintLayout, metadata: ResultMetadata, totals: Totals) -> None:
    """Set the text that depends on the result: its totals, its sources and the time of issue."""
    scope = QgsExpressionContextUtils.layoutScope(layout)
    sources = [
        f"{tr(heading)}: {text.removesuffix('.')}." for heading, text in list_source_items(metadata).items()
    ]
    if credit := scope.variable("bda_credit"):
        sources.append(tr("Imagery credit: {}").format(credit))
    variables = {
        "subtitle": format_subtitle(metadata, scope.variable("bda_event_id"), scope.variable("bda_producer")),
        "headline": totals.headline(),
        "sources": " ".join(sources),
        # Layouts that earlier releases saved in a project show this variable.
        "notes": "\n".join([*sources, tr(NOT_FIELD_VALIDATED)]),
        **{name: f"{count:,}" for name, count in totals.counts.items()},
    }
    set_variables(layout, variables)


def set_variables(layout: QgsPrintLayout, variables: Mapping[str, object]) -> None:
    """Set each variable with the prefix `bda_`, and fit the template's labels to their new text."""
    for name, value in variables.items():
        QgsExpressionContextUtils.setLayoutVariable(layout, f"bda_{name}", value)
    for label in list_items(layout, QgsLayoutItemLabel):
        if size_pt := label.customProperty(FONT_SIZE_PROPERTY):
            fit_label_text(label, float(size_pt))

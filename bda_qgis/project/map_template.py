"""Loading a map template (.qpt), and scaling a bundled one to the paper size."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsLayoutFrame,
    QgsLayoutItem,
    QgsLayoutItemLabel,
    QgsLayoutItemMap,
    QgsLayoutItemPage,
    QgsLayoutSize,
    QgsPrintLayout,
    QgsProject,
    QgsReadWriteContext,
)
from qgis.PyQt.QtCore import QRectF
from qgis.PyQt.QtXml import QDomDocument

from ...core.errors import InputError
from ..i18n import tr

TEMPLATE_DIRECTORY = Path(__file__).parents[2] / "resources"
PAPER_SIZES = ("A4", "A3")  # The bundled templates are A4.
AUTOMATIC, LANDSCAPE, PORTRAIT = ORIENTATIONS = ("automatic", "landscape", "portrait")
A3_FONT_SCALE = 1.3
FONT_SIZE_PROPERTY = "building_damage/font_size"  # Of a label: its size before text is fitted to its frame.
WIDTH_PROPERTY = "building_damage/width"  # Of a table's frame, in mm: QGIS resizes it to the content.
FONT_SCALE_PROPERTY = "building_damage/font_scale"  # Of the layout.


class ItemId:
    """The ids of the template items that are filled in. Only `MAP` is required."""

    MAP = "map"
    LOCATOR = "locator"
    LEGEND = "legend"
    ZONE_TABLE = "zone_table"
    LOGO = "logo"


def load_template(path: Path, project: QgsProject) -> QgsPrintLayout:
    """Return a layout of the template at `path`.

    Raises:
        InputError: The file is unreadable, is not a layout template, or has no map with the id `map`.
    """
    document, layout, context = QDomDocument(), QgsPrintLayout(project), QgsReadWriteContext()
    try:
        document.setContent(path.read_bytes())
    except OSError as error:
        raise InputError(tr("Cannot read the template {}: {}.").format(path, error.strerror)) from error
    layout.loadFromTemplate(document, context)
    if find_item(layout, ItemId.MAP, QgsLayoutItemMap) is None:
        message = tr("The template {} is not a QGIS layout template (.qpt) with a map whose item ID is '{}'.")
        raise InputError(message.format(path, ItemId.MAP))
    for label in list_items(layout, QgsLayoutItemLabel):
        label.setCustomProperty(FONT_SIZE_PROPERTY, label.textFormat().size())
    for frame in list_items(layout, QgsLayoutFrame):
        frame.setCustomProperty(WIDTH_PROPERTY, frame.rect().width())
    return layout


def load_bundled_template(orientation: str, paper_size: str, project: QgsProject) -> QgsPrintLayout:
    """Return a layout of the bundled template for `orientation`, on paper of `paper_size`."""
    layout = load_template(TEMPLATE_DIRECTORY / f"map-{orientation}.qpt", project)
    if paper_size == "A3":
        page = layout.pageCollection().page(0)
        width_mm, height_mm = (420, 297) if orientation == LANDSCAPE else (297, 420)
        page.setPageSize(QgsLayoutSize(width_mm, height_mm))
        for item in list_items(layout, QgsLayoutItem):
            if not isinstance(item, QgsLayoutItemPage):
                frame_mm = item.pos().x(), item.pos().y(), item.rect().width(), item.rect().height()
                item.attemptSetSceneRect(QRectF(*(math.sqrt(2) * value for value in frame_mm)))
        for label in list_items(layout, QgsLayoutItemLabel):
            label.setCustomProperty(FONT_SIZE_PROPERTY, A3_FONT_SCALE * label.textFormat().size())
        for frame in list_items(layout, QgsLayoutFrame):
            frame.setCustomProperty(WIDTH_PROPERTY, math.sqrt(2) * frame.customProperty(WIDTH_PROPERTY))
        layout.setCustomProperty(FONT_SCALE_PROPERTY, A3_FONT_SCALE)
    return layout


def get_font_scale(layout: QgsPrintLayout) -> float:
    """Return the factor by which the text of `layout` is larger than in its template."""
    return float(layout.customProperty(FONT_SCALE_PROPERTY, 1))


def find_item(layout: QgsPrintLayout, item_id: str, item_type: type) -> Any:
    """Return the item of `item_type` that has the id `item_id`, or None."""
    return next((item for item in list_items(layout, item_type) if item.id() == item_id), None)


def list_items(layout: QgsPrintLayout, item_type: type) -> list[Any]:
    """Return the items of `item_type`."""
    return [item for item in layout.items() if isinstance(item, item_type)]

"""The names of a result's layer and layer group, which identify it by event and imagery date."""

from __future__ import annotations

from pathlib import Path

from qgis.core import QgsLayerTreeGroup, QgsProject, QgsVectorLayer

from ...core.store.metadata import ResultMetadata
from ..i18n import tr

TITLE_PROPERTY = "building_damage/title"


def format_result_title(path: Path, metadata: ResultMetadata) -> str:
    """Return the event (without one, the file's stem) and the date of the latest post-event imagery."""
    event = metadata.values.get("event") or path.stem
    return f"{event}, {max(metadata.image_dates)}" if metadata.image_dates else event


def format_layer_name(title: str) -> str:
    """Return the name of the buildings layer of the result `title`."""
    return tr("Building damage: {}").format(title)


def format_group_name(title: str) -> str:
    """Return the name of the layer group of the result `title`."""
    return tr("Damage assessment: {}").format(title)


def find_result_group(layer: QgsVectorLayer) -> QgsLayerTreeGroup | None:
    """Return the layer group that was created for the buildings `layer`, if the layer is still in it."""
    node = QgsProject.instance().layerTreeRoot().findLayer(layer.id())
    return node.parent() if node is not None and node.parent().customProperty(TITLE_PROPERTY) else None


def update_result_names(layer: QgsVectorLayer, title: str) -> None:
    """Rename the buildings `layer` and its group for a new `title`. Names that the user chose are kept."""
    group = find_result_group(layer)
    if group is None or (previous_title := group.customProperty(TITLE_PROPERTY)) == title:
        return
    if layer.name() == format_layer_name(previous_title):
        layer.setName(format_layer_name(title))
    if group.name() == format_group_name(previous_title):
        group.setName(format_group_name(title))
    group.setCustomProperty(TITLE_PROPERTY, title)

"""Unsaved edits in any project layer of a result's file, including layers that the user added to it."""

from __future__ import annotations

from pathlib import Path

from qgis.core import QgsProject, QgsVectorLayer

from ...core.errors import InputError
from ..i18n import tr
from .layer_uris import get_layer_path


def find_modified_layers(path: Path) -> list[QgsVectorLayer]:
    """Return the project's layers that read the file `path` and have unsaved edits."""
    return [
        layer
        for layer in QgsProject.instance().mapLayers().values()
        if isinstance(layer, QgsVectorLayer)
        and layer.isModified()
        and get_layer_path(layer) == path.resolve()
    ]


def check_edits_saved(path: Path) -> None:
    """Raise InputError if any layer of the file `path` has edits that the engine would not read."""
    if layers := find_modified_layers(path):
        raise InputError(tr("'{}' has edits that are not saved. Save them first.").format(layers[0].name()))


def save_layers(path: Path) -> None:
    """Commit the edits of every project layer of the file `path`, and leave the layers editable.

    Raises:
        InputError: A commit failed. That layer keeps its edits.
    """
    for layer in find_modified_layers(path):
        save_layer(layer)


def save_layer(layer: QgsVectorLayer) -> None:
    """Commit the edits of `layer`, if it has any, and leave it editable. Raise InputError on failure."""
    if layer.isModified() and not layer.commitChanges(False):
        causes = " ".join(map(str.strip, layer.commitErrors()))
        raise InputError(
            tr("The edits of '{}' cannot be saved, and are still in the layer. {}").format(
                layer.name(), causes
            )
        )


def get_edit_state(path: Path) -> object:
    """Return a value that changes when the file `path` is edited, whether or not the edit is saved."""
    files = [file for file in (path, path.with_name(f"{path.name}-wal")) if file.is_file()]
    modification_times = [file.stat().st_mtime_ns for file in files if file.stat().st_size]
    return modification_times, bool(find_modified_layers(path))

"""A result's buildings layer in the project, and applying an `Edit` to it as one undoable command."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsFeatureRequest,
    QgsMapLayer,
    QgsProject,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QObject, Qt, pyqtSignal
from qgis.PyQt.QtWidgets import QProgressDialog

from ...core.domain.edits import Action, Edit, Row, resolve_change
from ...core.domain.schema import Field, Layer
from ...core.errors import InputError
from ...core.sampling.building_count_estimate import CellSearchRecord, read_cell_searches
from ...core.store.change import compute_change, read_grade_history
from ...core.store.database import list_contradicted_reviews, read_metadata
from ...core.store.metadata import ResultMetadata
from ...core.store.queries import has_metadata_table, read_sample_log
from ...core.store.totals import Totals, compute_totals
from ..i18n import tr
from .building_index import INDEXED_FIELDS, BuildingIndex, feature_to_building
from .features import create_feature, create_field, create_geometry
from .journal import Journal
from .layer_uris import get_layer_path, get_table_name
from .result_names import format_result_title, update_result_names
from .unsaved_edits import save_layer

EDIT_BATCH_SIZE = 1000  # An edit of more buildings shows its progress, after each batch.


class LoadedResult(QObject):
    """A result's buildings layer, with its metadata and its unsaved edits. Use `from_layer` to get one."""

    closing = pyqtSignal()
    _by_layer_id: ClassVar[dict[str, LoadedResult]] = {}

    @classmethod
    def from_layer(cls, layer: QgsMapLayer | None) -> LoadedResult | None:
        """Return the instance for `layer`, or None unless it is a project's result of a supported format."""
        if layer is not None and layer.id() not in cls._by_layer_id and layer.project() is not None:
            try:
                if path := get_result_path(layer):
                    cls._by_layer_id[layer.id()] = cls(layer, path)
            except InputError:
                return None
        return None if layer is None else cls._by_layer_id.get(layer.id())

    @classmethod
    def list_in_project(cls) -> list[LoadedResult]:
        """Return the results that are loaded in the current project."""
        return [
            result
            for layer in QgsProject.instance().mapLayers().values()
            if (result := cls.from_layer(layer))
        ]

    @classmethod
    def release_all(cls) -> None:
        """Stop tracking every result that has no unsaved edits."""
        for result in list(cls._by_layer_id.values()):
            if not result.layer.isModified():  # The journal is needed to save those edits.
                result._release()

    def __init__(self, layer: QgsVectorLayer, path: Path) -> None:
        super().__init__()
        self.layer = layer
        self.path = path
        self.journal = Journal(layer, path, self)
        self._layer_id = layer.id()
        self._read_saved_state()
        layer.afterCommitChanges.connect(self._on_after_commit)
        layer.editingStarted.connect(self._reset_connections)
        QgsProject.instance().layersWillBeRemoved.connect(self._on_layers_removed)

    @cached_property
    def index(self) -> BuildingIndex:
        """The in-memory index of the buildings, which is created on first use."""
        return BuildingIndex(self.layer, self)

    @property
    def metadata(self) -> ResultMetadata:
        """The result's metadata, including unsaved changes."""
        return ResultMetadata({**self._saved_metadata.values, **self.get_unsaved_metadata()})

    def get_unsaved_metadata(self) -> Row:
        """Return the values that the next save will write to the table `assessment`."""
        return {
            key: value for edit in self.journal.list_active_edits() for key, value in edit.metadata.items()
        }

    @cached_property
    def metric_crs(self) -> QgsCoordinateReferenceSystem:
        """The CRS, in metres, in which the assessment ran."""
        crs = QgsCoordinateReferenceSystem()
        crs.createFromUserInput(self.metadata.settings["crs"])
        return crs

    def compute_totals(self) -> Totals:
        """Return the totals of the buildings that pass the layer's filter, including unsaved edits."""
        history = None if self.layer.subsetString() else self._grade_history  # It covers all buildings.
        change = compute_change(history, self.metadata, self.journal.list_unsaved_entries())
        return compute_totals(self.metadata, self.index.state_counts, self._list_sample_entries(), change)

    def list_contradicted_fids(self) -> list[int]:
        """Return the buildings whose review newer imagery contradicts, and that were not reviewed again."""
        log = self.journal.list_unsaved_entries()
        reviewed_ids = {entry[Field.BUILDING_ID] for entry in log if entry["action"] == Action.GRADED}
        buildings = self.index.buildings
        return [
            fid
            for fid in self._contradicted_dates
            if fid in buildings and buildings[fid].building_id not in reviewed_ids
        ]

    def get_review_date(self, fid: int, image_date: str | None) -> str | None:
        """Return the date of the imagery on which to review a building whose field holds `image_date`."""
        if fid in self._contradicted_dates:
            return self._contradicted_dates[fid]
        dates = self.metadata.image_dates
        if image_date is None or image_date in dates:
            return image_date
        return max(dates, default=None)  # The review was carried over from imagery that has been replaced.

    def list_cell_searches(self) -> list[CellSearchRecord]:
        """Return the completed cells of the omission check, including unsaved ones."""
        return read_cell_searches(self._list_sample_entries(), self.metadata.coverage)

    def start_editing(self) -> None:
        """Make the layer editable, or raise InputError."""
        if not (self.layer.isEditable() or self.layer.startEditing()):
            raise InputError(
                tr("{} cannot be edited. Check that the file is not read-only.").format(self.path)
            )

    def save(self) -> None:
        """Commit the layer's edits and leave it editable, or raise InputError."""
        save_layer(self.layer)

    def apply_edit(self, edit: Edit, title: str) -> None:
        """Apply `edit` to the layer's edit buffer, as one undo command called `title`.

        Raises:
            InputError: A change failed or the user cancelled. The layer is unchanged.
        """
        change_count = len(edit.changed) + len(edit.added) + len(edit.deleted)
        if not (
            change_count
            or edit.log
            or edit.metadata
            or edit.areas
            or edit.fields
            or edit.layers_from
            or edit.observations
        ):
            return
        self.start_editing()
        progress = None
        if change_count > EDIT_BATCH_SIZE:  # A modal dialog repaints QGIS, and blocks other edits.
            progress = QProgressDialog(title, tr("Cancel"), 0, change_count)
            progress.setWindowModality(Qt.WindowModality.ApplicationModal)
            progress.setMinimumDuration(0)
        self.layer.beginEditCommand(title)
        try:
            for change_index, succeeded in enumerate(self._apply_changes(edit)):
                if progress and change_index % EDIT_BATCH_SIZE == 0:
                    progress.setValue(change_index)
                if not succeeded or (progress and progress.wasCanceled()):
                    raise InputError(tr("The edit was not made, and nothing has changed."))
        except BaseException:
            self.layer.destroyEditCommand()
            raise
        finally:
            if progress:
                progress.close()
        self.layer.endEditCommand()
        self.journal.record_edit(edit)
        self.layer.triggerRepaint()

    def _apply_changes(self, edit: Edit) -> Iterator[bool]:
        """Make each change of `edit`, and yield whether it succeeded."""
        layer = self.layer
        new_fields = dict(edit.fields)
        if any(Field.IMAGE_DATE in row for row in (*edit.changed, *edit.added)):  # Format 1 lacks it.
            new_fields.setdefault(Field.IMAGE_DATE, "TEXT")
        for name, sql_type in new_fields.items():
            if layer.fields().lookupField(name) < 0:
                yield layer.addAttribute(create_field(name, sql_type))
        fields = layer.fields()
        for start in range(0, len(edit.changed), EDIT_BATCH_SIZE):
            changes = {change[Field.FID]: change for change in edit.changed[start : start + EDIT_BATCH_SIZE]}
            request = (
                QgsFeatureRequest().setFilterFids(list(changes)).setFlags(QgsFeatureRequest.Flag.NoGeometry)
            )
            for feature in list(layer.getFeatures(request)):
                row: Row = resolve_change(changes[feature.id()], feature_to_building(feature).reviewed)
                if wkb_hex := row.pop(Field.GEOMETRY, None):
                    yield layer.changeGeometry(feature.id(), create_geometry(layer, wkb_hex), True)
                new_values = {fields.lookupField(name): value for name, value in row.items()}
                old_values = {field_index: feature[field_index] for field_index in new_values}
                yield layer.changeAttributeValues(feature.id(), new_values, old_values, True)
        for fid in edit.deleted:
            yield layer.deleteFeature(fid) or not layer.getFeature(fid).isValid()
        for row in edit.added:
            yield layer.addFeature(create_feature(layer, row))

    def _list_sample_entries(self) -> list[Row]:
        return [*self._saved_sample_log, *self.journal.list_unsaved_entries()]

    def _read_saved_state(self) -> None:
        self._saved_metadata, self._saved_sample_log = read_metadata(self.path), read_sample_log(self.path)
        self._contradicted_dates = list_contradicted_reviews(self.path)
        self._grade_history = read_grade_history(self.path)

    def _on_after_commit(self) -> None:
        previous_coverage = self._saved_metadata.coverage
        self._read_saved_state()
        update_result_names(self.layer, format_result_title(self.path, self._saved_metadata))
        if self._saved_metadata.coverage != previous_coverage:  # The journal has rewritten the area layers.
            for layer in QgsProject.instance().mapLayers().values():
                if get_layer_path(layer) == self.path and layer is not self.layer and not layer.isEditable():
                    layer.reload()
                    layer.triggerRepaint()

    def _reset_connections(self) -> None:
        """Close QGIS's pooled NOLOCK connections, which fail once editing has switched the file to WAL mode.

        A connection that a render thread opens during the switch would otherwise stay in the pool.
        """
        self.layer.dataProvider().reloadData()

    def _on_layers_removed(self, layer_ids: list[str]) -> None:
        if self._layer_id in layer_ids:
            self._release()

    def _release(self) -> None:
        QgsProject.instance().layersWillBeRemoved.disconnect(self._on_layers_removed)
        self.closing.emit()
        if "index" in vars(self):
            self.index.stop()
        self._by_layer_id.pop(self._layer_id, None)
        self.deleteLater()


def get_result_path(layer: QgsMapLayer | None) -> Path | None:
    """Return the result's path if `layer` is its buildings layer, and otherwise None."""
    if not isinstance(layer, QgsVectorLayer) or not set(INDEXED_FIELDS) <= set(layer.fields().names()):
        return None
    path = get_layer_path(layer)
    if not path or path.suffix.lower() != ".gpkg" or not path.is_file():
        return None
    if get_table_name(layer) not in (Layer.BUILDINGS, None):  # `unlisted_buildings` has the same fields.
        return None
    return path if has_metadata_table(path) else None  # An export has the fields, but not that table.

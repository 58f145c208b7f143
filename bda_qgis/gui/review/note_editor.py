"""The field for a note on the building under review."""

from __future__ import annotations

from qgis.core import QgsFeature
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtWidgets import QLineEdit

from ....core.domain.edits import Row
from ....core.domain.schema import Field
from ....core.errors import InputError
from ....core.store.queries import Annotation, read_annotations
from ...i18n import tr
from ...project.features import to_python_value
from ...project.loaded_result import LoadedResult

MAX_NOTE_LENGTH = 2000


class NoteEditor(QLineEdit):
    """Shows a building's note. A changed note is logged with the building's next review."""

    def __init__(self, result: LoadedResult) -> None:
        super().__init__()
        self.result = result
        self.possibly_damaged = False  # The flag of the building's latest review.
        self._fid: int | None = None
        self._logged_note = ""
        self._saved_annotations: dict[int, Annotation] | None = None
        result.layer.afterCommitChanges.connect(self._clear_cache)
        self.setMaxLength(MAX_NOTE_LENGTH)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)  # Otherwise it would receive the grade keys.

    def show_feature(self, feature: QgsFeature) -> None:
        """Show the note of `feature`, which may be invalid. Text that was typed for it is kept."""
        keeps_text = feature.id() == self._fid and bool(self.get_log_fields())
        # A digitised building has a negative fid, and no log entry to hold a note, until it is saved.
        is_saved = feature.isValid() and feature.id() >= 0
        building_id = to_python_value(feature[Field.BUILDING_ID]) if is_saved else None
        annotation = Annotation() if building_id is None else self._read_annotation(building_id)
        self._fid = feature.id()
        self._logged_note, self.possibly_damaged = annotation.note or "", bool(annotation.possibly_damaged)
        self.setEnabled(is_saved)
        self.setPlaceholderText(
            tr("Save edits (Ctrl+S) before adding a note to a digitised building")
            if feature.isValid() and not is_saved
            else tr("Optional; saved with the grade. Press Enter, then grade")
        )
        if not keeps_text:
            self.setText(self._logged_note)

    def get_log_fields(self) -> Row:
        """Return the log field `note` if the text has changed. An empty note clears the previous one."""
        note = self.text().strip()
        return {} if note == self._logged_note.strip() else {"note": note}

    def check_logged(self) -> None:
        """Raise `InputError` if leaving the building would discard a changed note."""
        if self.get_log_fields():
            raise InputError(
                tr("The note is saved with a grade. Grade the building, or remove the new text.")
            )

    def _read_annotation(self, building_id: int) -> Annotation:
        unsaved_log = self.result.journal.list_unsaved_entries()
        if entries := [entry for entry in unsaved_log if entry[Field.BUILDING_ID] == building_id]:
            return read_annotations(self.result.path, entries).get(building_id, Annotation())
        if self._saved_annotations is None:  # Reading a long log for every building would be slow.
            self._saved_annotations = read_annotations(self.result.path)
        return self._saved_annotations.get(building_id, Annotation())

    def _clear_cache(self) -> None:
        self._saved_annotations = None

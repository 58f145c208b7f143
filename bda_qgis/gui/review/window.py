"""The window in which a queue of buildings is reviewed with the keyboard."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Callable

from qgis.core import QgsFeature
from qgis.PyQt.QtCore import QPointF, Qt, QTimer
from qgis.PyQt.QtGui import QKeySequence, QPainterPath
from qgis.PyQt.QtWidgets import QDialog, QGridLayout, QPushButton

from ....core.domain.edits import Row
from ....core.domain.grades import GRADE_BY_NAME, NOT_ASSESSED, Grade, get_grade_at_level
from ....core.domain.schema import Field
from ....core.errors import InputError
from ....core.sampling.review_queues import Queue, QueueItem
from ...i18n import tr
from ...project.building_index import feature_to_building
from ...project.features import to_python_value
from ...project.loaded_result import LoadedResult
from ...project.review_edits import delete_buildings, grade_buildings
from ..widgets import PlainTextLabel, create_button, create_heading, create_row, create_swatch
from .chip_view import ChipView
from .chips import Chip, ChipPair, ChipRenderer
from .note_editor import NoteEditor
from .outline_editor import OutlineEditor
from .status_text import format_position, format_status, get_grade_tooltips

PREFETCH_COUNT = 3
ZOOM_STEP = 2.0
ZOOM_LIMITS = (1 / 16, 4.0)
Key = Qt.Key


class ReviewWindow(QDialog):
    def __init__(
        self, result: LoadedResult, items: Sequence[QueueItem], queue: str, title: str, iface: Any
    ) -> None:
        super().__init__(iface.mainWindow())
        self.result, self.items, self.queue = result, items, queue
        self.canvas = iface.mapCanvas()
        self.renderer = ChipRenderer(result, self)
        self.renderer.rendered.connect(self._update_views)
        self.position, self.zoom, self.show_outline = 0, 1.0, True
        self.pair: ChipPair | None = None
        self.feature = QgsFeature()
        self.note = NoteEditor(result)
        self.outline_editor: OutlineEditor | None = None
        self._steps: list[tuple[int, int]] = []  # Each review's undo stack index and queue position.
        self.setWindowTitle(tr("Review: {}").format(title))
        self.resize(880, 640)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setFocus()
        self._create_layout()
        self._prefetch_timer = QTimer(self)
        self._prefetch_timer.setSingleShot(True)
        self._prefetch_timer.timeout.connect(self._prefetch_chips)
        result.index.changed.connect(self._refresh)
        self.go_to(0)

    def _create_layout(self) -> None:
        self.buttons_by_key: dict[Any, QPushButton] = {}

        def create_key_button(
            keys: Sequence[Any], text: str, callback: Callable[[], object], tooltip: str = ""
        ) -> QPushButton:
            widget = create_button(text, callback, tooltip)
            widget.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # Otherwise Space would click the focused button.
            self.buttons_by_key.update(dict.fromkeys(keys, widget))
            return widget

        self.grade_buttons = []
        tooltips = get_grade_tooltips()
        grade_keys = Key.Key_1, Key.Key_2, Key.Key_3, Key.Key_4, Key.Key_0
        grades = self.result.metadata.grades
        for grade in grades:
            # Keys map to the four-grade scale, so with three grades both 1 and 2 mean intact.
            keys = [key for level, key in enumerate(grade_keys) if get_grade_at_level(grades, level) == grade]
            label = tr("Cannot tell") if grade == NOT_ASSESSED else tr(grade.label)
            self.grade_buttons.append(
                create_key_button(
                    keys,
                    f"{'12340'[grade.level]}  {label}",
                    partial(self.set_grade, grade),
                    tooltips[grade.level],
                )
            )
            self.grade_buttons[-1].setIcon(create_swatch(grade))
            self.grade_buttons[-1].setMinimumHeight(34)
        self.accept_button = create_key_button([Key.Key_Space], tr("Accept (Space)"), self.accept_grade)
        self.delete_button = create_key_button(
            [Key.Key_Delete, Key.Key_X], tr("Not a building (Del)"), self.delete_building
        )
        self.undo_button = create_key_button([], tr("Undo (Ctrl+Z)"), self.undo)
        self.possibly_damaged_button = create_key_button(
            [Key.Key_P],
            f"P  {tr('Possibly damaged')}",
            partial(self.set_grade, NOT_ASSESSED, True),
            tr("Damage is suspected but unclear. It counts as not assessed, and is exported as this class"),
        )
        self.possibly_damaged_button.setMinimumHeight(34)
        self.outline_button = create_key_button([Key.Key_E], tr("Redraw outline (E)"), self._start_outline)
        note_row = create_row(
            create_key_button([Key.Key_N], tr("Note (N)"), self.note.setFocus), self.note, self.outline_button
        )
        self.navigation_row = create_row(
            create_key_button(
                [Key.Key_Backspace, Key.Key_Left], tr("Back (Backspace)"), partial(self.step, -1)
            ),
            create_key_button([Key.Key_Right], tr("Skip (→)"), partial(self.step, 1)),
            self.accept_button,
            self.delete_button,
            self.undo_button,
        )
        view_row = create_row(
            create_key_button(
                [Key.Key_Plus, Key.Key_Equal], tr("Zoom in (+)"), partial(self._change_zoom, ZOOM_STEP)
            ),
            create_key_button([Key.Key_Minus], tr("Zoom out (-)"), partial(self._change_zoom, 1 / ZOOM_STEP)),
            create_key_button([Key.Key_O], tr("Outline (O)"), self._toggle_outline),
            create_key_button([Key.Key_V], tr("Other image (V)"), self._cycle_overlapping_image),
            create_key_button([Key.Key_M], tr("Show on map (M)"), self._show_on_map),
            create_key_button([], tr("Close (Esc)"), self.close),
        )
        self.position_label, self.status_label = create_heading(""), PlainTextLabel()
        self.pre_view, self.post_view = ChipView(), ChipView()
        self.captions = create_heading(tr("Pre-event")), create_heading(tr("Post-event"))
        layout = QGridLayout(self)
        for column, (caption, view) in enumerate(zip(self.captions, (self.pre_view, self.post_view))):
            caption.setAlignment(Qt.AlignmentFlag.AlignCenter)
            layout.addWidget(caption, 0, column)
            layout.addWidget(view, 1, column)
            view.clicked.connect(self._add_vertex)
            view.right_clicked.connect(self._finish_outline)
        self.position_label.setWordWrap(False)
        self.position_label.setMinimumWidth(0)
        status = create_row(self.position_label, self.status_label)
        status.layout().setStretch(1, 1)
        status.layout().setSpacing(16)
        grade_row = create_row(*self.grade_buttons, self.possibly_damaged_button)
        for row, widget in enumerate((status, grade_row, self.navigation_row, note_row, view_row), 2):
            layout.addWidget(widget, row, 0, 1, 2)
        layout.setRowStretch(1, 1)

    def keyPressEvent(self, event: Any) -> None:
        key, is_enter = event.key(), event.key() in (Key.Key_Return, Key.Key_Enter)
        if event.matches(QKeySequence.StandardKey.Save):
            with self._catch_input_errors():
                self.result.save()
        elif self.focusWidget() is self.note:  # The note receives the event first.
            if is_enter or key == Key.Key_Escape:
                self.setFocus()
        elif event.matches(QKeySequence.StandardKey.Undo):
            self.undo_button.click()
        elif self.outline_editor and is_enter:
            self._finish_outline()
        elif self.outline_editor and key == Key.Key_Backspace:
            self.outline_editor.remove_last_vertex()
            self._refresh()
        elif self.outline_editor and key == Key.Key_Escape:
            self.outline_editor = None
            self._refresh()
        elif key not in self.buttons_by_key:
            super().keyPressEvent(event)
        elif not event.isAutoRepeat():  # Auto-repeat would grade buildings that were never displayed.
            self.buttons_by_key[key].click()

    def reject(self) -> None:
        with self._catch_input_errors():
            self.note.check_logged()
            super().reject()

    def done(self, code: int) -> None:
        self._prefetch_timer.stop()
        self.renderer.stop()
        with contextlib.suppress(TypeError):  # Already disconnected.
            self.result.index.changed.disconnect(self._refresh)
        super().done(code)

    def go_to(self, position: int, direction: int = 1) -> None:
        """Show the item at `position`, skipping deleted buildings in `direction` (1 or -1)."""
        while (
            0 <= position < len(self.items)
            and not self.result.layer.getFeature(self.items[position].fid).isValid()
        ):
            position += direction
        if position >= 0:
            self.position, self.zoom = min(position, len(self.items)), 1.0
        self._refresh()

    def step(self, direction: int) -> None:
        """Go to the next (1) or previous (-1) item without a review."""
        with self._catch_input_errors():
            self.note.check_logged()
            self.go_to(self.position + direction, direction)

    def set_grade(self, grade: Grade, possibly_damaged: bool = False) -> None:
        """Review the current building as `grade`, and log it with its note and the displayed date."""
        with self._review_current_item() as (items, log_fields):
            if possibly_damaged:
                log_fields["possibly_damaged"] = True
            grade_buildings(self.result, items, grade, self.queue, log_fields)

    def accept_grade(self) -> None:
        """Mark the current building as reviewed with its present grade."""
        grade = GRADE_BY_NAME[feature_to_building(self.feature).grade]
        self.set_grade(grade, self.note.possibly_damaged and grade == NOT_ASSESSED)

    def delete_building(self) -> None:
        with self._review_current_item() as (items, log_fields):
            delete_buildings(self.result, items, self.queue, log_fields)

    def undo(self) -> None:
        """Undo the layer's last edit, and return to the building that it changed."""
        with self._catch_input_errors():
            self.note.check_logged()
            stack = self.result.layer.undoStack()
            stack.undo()
            self.result.layer.triggerRepaint()
            while self._steps and self._steps[-1][0] > stack.index():
                self.position = self._steps.pop()[1]
            self._refresh()

    def _start_outline(self) -> None:
        self.outline_editor = OutlineEditor(self.result, self.feature.id())
        self._refresh()

    def _add_vertex(self, point: QPointF) -> None:
        self.setFocus()
        if self.outline_editor and self.pair:
            self.outline_editor.add_vertex(point, self.pair.extent)
            self._update_views()

    def _finish_outline(self) -> None:
        with self._catch_input_errors():
            if self.outline_editor:
                self.outline_editor.apply_outline()
                self._steps.append((self.result.layer.undoStack().index(), self.position))
                self.outline_editor, self.show_outline = None, True
                self._refresh()

    @contextlib.contextmanager
    def _catch_input_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.status_label.set_message(str(error), "error")

    @contextlib.contextmanager
    def _review_current_item(self) -> Iterator[tuple[list[QueueItem], Row]]:
        """Yield the current item and its log fields for an edit, then record the undo step and advance."""
        with self._catch_input_errors():
            log_fields = self.note.get_log_fields()
            if self.pair and self.pair.date:
                log_fields[Field.IMAGE_DATE] = self.pair.date
            yield [self.items[self.position]], log_fields
            self.setFocus()
            self._steps.append((self.result.layer.undoStack().index(), self.position))
            self.go_to(self.position + 1)

    def _refresh(self) -> None:
        finished = self.position >= len(self.items)
        self.feature = QgsFeature() if finished else self._get_feature(self.items[self.position].fid)
        self.pair = self.renderer.get_pair(self.feature, self.zoom) if self.feature.isValid() else None
        if self.outline_editor and not (self.pair and self.outline_editor.fid == self.feature.id()):
            self.outline_editor = None
        self.undo_button.setEnabled(self.result.layer.undoStack().canUndo())
        with self._catch_input_errors():
            self.note.show_feature(self.feature)
            self._update_status(finished)
        self._update_views()

    def _update_status(self, finished: bool) -> None:
        if finished:
            self.position_label.setText(tr("End of the queue."))
            text = tr("Close this window, and press Save edits in the panel.")
            self.status_label.set_message(text, "success")
            return
        self.position_label.setText(format_position(self.position, len(self.items), self.feature))
        if self.outline_editor:
            text = tr("Click each corner. Enter or right-click finishes, Backspace removes one, Esc cancels.")
        else:
            text = format_status(self.result, self.feature, self.queue, self.note.possibly_damaged)
        self.status_label.set_message(text)

    def _get_feature(self, fid: int) -> QgsFeature:
        """Return a copy of a building, with the date of the imagery on which it is to be reviewed."""
        feature = self.result.layer.getFeature(fid)
        if feature.isValid() and Field.IMAGE_DATE in feature.fields().names():
            feature[Field.IMAGE_DATE] = self.result.get_review_date(
                fid, to_python_value(feature[Field.IMAGE_DATE])
            )
        return feature

    def _update_views(self) -> None:
        pair, editor = self.pair, self.outline_editor
        outline = pair.outline if pair and self.show_outline else QPainterPath()
        if pair and editor:
            outline = editor.create_path(pair.extent)
        chips = (pair.pre_chip, pair.post_chip) if pair else (Chip(), Chip())
        for view, chip in zip((self.pre_view, self.post_view), chips):
            view.set_chip(chip, outline, pair.extent.width() if pair else 0)
            view.setCursor(Qt.CursorShape.CrossCursor if editor else Qt.CursorShape.ArrowCursor)
        is_rendered = bool(pair and pair.ready)  # Grading is disabled until both chips are displayed.
        for widget in (*self.grade_buttons, self.delete_button, self.outline_button):
            widget.setEnabled(is_rendered and not editor)
        self.possibly_damaged_button.setEnabled(is_rendered and not editor and self.note.isEnabled())
        self.accept_button.setEnabled(is_rendered and self.queue != Queue.RANDOM)
        self.navigation_row.setEnabled(not editor)
        if pair:
            self.captions[1].setText(
                tr("Post-event, {}").format(pair.date) if pair.date else tr("Post-event")
            )
        if is_rendered:
            self._prefetch_timer.start()

    def _prefetch_chips(self) -> None:
        for item in self.items[self.position + 1 : self.position + 1 + PREFETCH_COUNT]:
            feature = self._get_feature(item.fid)
            if feature.isValid() and not self.renderer.get_pair(feature, 1.0).ready:
                return  # One pair at a time: this runs again when the pair is rendered.

    def _change_zoom(self, factor: float) -> None:
        self.zoom = min(max(self.zoom * factor, ZOOM_LIMITS[0]), ZOOM_LIMITS[1])
        self._refresh()

    def _cycle_overlapping_image(self) -> None:
        self.renderer.overlap_index += 1
        self._refresh()

    def _toggle_outline(self) -> None:
        self.show_outline = not self.show_outline
        self._update_views()

    def _show_on_map(self) -> None:
        if self.feature.isValid():
            self.canvas.panToFeatureIds(self.result.layer, [self.feature.id()])
            self.canvas.flashFeatureIds(self.result.layer, [self.feature.id()])

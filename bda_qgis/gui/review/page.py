"""The Review page: review queues, map tools, and splitting and merging for several reviewers."""

from __future__ import annotations

import random
from pathlib import Path

from qgis.core import QgsProcessingOutputLayerDefinition, QgsProject
from qgis.PyQt.QtWidgets import QComboBox, QFileDialog, QInputDialog, QLineEdit, QSpinBox, QWidget

from ....core.errors import InputError
from ....core.protocol.options import ChooseOptions
from ....core.sampling import review_queues
from ....core.sampling.review_queues import Queue, QueueItem
from ....core.store.totals import Totals
from ...i18n import tr
from ...processing.base import Values
from ...processing.parameter_names import Output, Parameter
from ...project.loaded_result import LoadedResult
from ...settings import find_unused_path, get_reviewer, write_setting
from ..widgets import (
    PlainTextLabel,
    create_button,
    create_form,
    create_heading,
    create_row,
    create_swatch,
    make_shrinkable,
    show_row,
)
from ..workspace import Workspace
from .map_tools import MapTools
from .omission_check import OmissionCheck
from .unlisted_panel import UnlistedPanel
from .window import ReviewWindow

DEFAULT_SAMPLE_SIZE = 60


def _format_sample_advice(totals: Totals) -> str:
    """Return what the analyst can do to obtain or narrow the interval, or an empty string."""
    if estimate := totals.damaged_estimate:
        review_count = estimate.estimate_additional_reviews((estimate.high - estimate.low) / 4)
        advice = tr("A further random sample of about {:,} would halve the interval.")
        if estimate.nonresponse:
            return tr("Each sampled building that is marked Cannot tell widens the interval.")
        return advice.format(review_count) if review_count else ""
    if totals.sample_lapsed:
        return tr(
            "The random sample was reviewed on earlier imagery. Review a new one for a margin of error."
        )
    if totals.reviewed and not totals.validated:
        return tr("Before you send the counts, review a random sample: it gives their margin of error.")
    return ""


class ReviewPage(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.review_window: ReviewWindow | None = None
        self.advice = PlainTextLabel()
        self.queue = make_shrinkable(QComboBox())
        for name, label in (
            (Queue.VARIED, tr("Suggested training samples")),
            (Queue.UNCERTAIN, tr("Most uncertain")),
            (Queue.RANDOM, tr("Random sample")),
            (Queue.CELLS, tr("Omission check")),
            (Queue.CONTRADICTED, tr("Contradicted reviews")),
            (Queue.CHANGED, tr("Changed by fine-tuning")),
            (Queue.FALSE_DETECTIONS, tr("Likely false detections")),
            (Queue.GRADE, tr("By grade")),
            (Queue.SELECTION, tr("Selected features")),
        ):
            self.queue.addItem(label, name)
        self.queue.currentIndexChanged.connect(self.refresh)
        self.grade = make_shrinkable(QComboBox())
        self.sample_size = QSpinBox()
        self.sample_size.setRange(1, review_queues.MAX_QUEUE_LENGTH)
        self.sample_size.setValue(DEFAULT_SAMPLE_SIZE)
        self.reviewer = QLineEdit(get_reviewer())
        self.reviewer.setToolTip(tr("Recorded with each review, in the result"))
        self.reviewer.textEdited.connect(lambda text: write_setting("reviewer", text.strip()))
        self.start_button = create_button(tr("Start reviewing"), self.start_review, primary=True)
        self.omission_check = OmissionCheck(workspace)
        self.map_tools = MapTools(workspace)
        self.unlisted_panel = UnlistedPanel(workspace)
        self.sharing_buttons = create_row(
            create_button(tr("Split…"), self._prompt_split, tr("Write one GeoPackage per reviewer")),
            create_button(
                tr("Merge reviews…"), self._prompt_merge, tr("Import the reviews from other reviewers' files")
            ),
        )
        self.form = create_form(self)
        self.form.addRow(self.advice)
        self.form.addRow(tr("Reviewer"), self.reviewer)
        self.form.addRow(tr("Queue"), self.queue)
        self.form.addRow(tr("Grade"), self.grade)
        self.form.addRow(tr("Sample size"), self.sample_size)
        self.form.addRow(self.start_button)
        for widget in (
            self.omission_check,
            create_heading(tr("Map tools")),
            self.map_tools,
            self.unlisted_panel,
            create_heading(tr("Multiple reviewers")),
            self.sharing_buttons,
        ):
            self.form.addRow(widget)
        workspace.changed.connect(self.refresh)
        workspace.result_changed.connect(self.deactivate)
        workspace.result_changed.connect(self._populate_grades)
        self._populate_grades()

    def refresh(self) -> None:
        result = self.workspace.result
        show_row(self.form, self.grade, self.queue.currentData() == Queue.GRADE)
        show_row(self.form, self.sample_size, self.queue.currentData() == Queue.RANDOM)
        self.start_button.setVisible(not self.omission_check.search)
        self.queue.setEnabled(not self.omission_check.search)
        self.start_button.setEnabled(bool(result and result.index.ready))
        self.map_tools.setEnabled(bool(result))
        self.sharing_buttons.setEnabled(bool(result) and self.workspace.can_run)
        if not result:
            self.advice.set_message(tr("Assess damage first, or open a result."))
        elif contradicted := result.list_contradicted_fids():
            advice = tr("Newer imagery contradicts {:,} of the reviews. Choose Contradicted reviews.")
            self.advice.set_message(advice.format(len(contradicted)), "warning")
        elif reason := result.metadata.review_reason:
            self.advice.set_message(
                f"{tr(reason)} {tr('Review about ten buildings per grade, then go to Fine-tune.')}", "warning"
            )
        else:
            self.advice.set_message(_format_sample_advice(result.compute_totals()))

    def deactivate(self) -> None:
        """Close the review window and turn off the map tools."""
        self.map_tools.deactivate()
        self.omission_check.stop()
        self._close_window()

    def start_review(self) -> None:
        """Build the selected queue and open it in the review window."""
        runner = self.workspace.runner
        with runner.catch_input_errors():
            result, queue = self.workspace.require_result(), self.queue.currentData()
            if queue == Queue.VARIED and not (
                self.workspace.can_run and "network_id" in result.metadata.model
            ):
                # This queue requires the engine, and embeddings, which format 1 lacks.
                queue = Queue.UNCERTAIN
                self.queue.setCurrentIndex(self.queue.findData(queue))
            if queue == Queue.CELLS:
                self._close_window()
                self.omission_check.start()
                return
            if queue in (Queue.VARIED, Queue.FALSE_DETECTIONS):
                self._request_engine_queue(result, queue)
            else:
                self._open_window(result, self._build_queue(result, queue), queue)

    def open_queue(self, queue: str) -> None:
        """Show this page, and start reviewing `queue`."""
        self.workspace.page_requested.emit("review")
        self.omission_check.stop()
        self.queue.setCurrentIndex(self.queue.findData(queue))
        self.start_review()

    def _request_engine_queue(self, result: LoadedResult, queue: str) -> None:
        """Have the engine rank the buildings by their embeddings, then open the review window."""
        runner = self.workspace.runner
        if runner.busy:
            raise InputError(tr("Wait until the running task has finished."))
        if queue == Queue.FALSE_DETECTIONS:
            self.workspace.save_result()  # The engine learns from the deletions in the file.
            options = ChooseOptions(result=str(result.path), false_detections=True)
        else:
            reviewed_fids = [fid for fid, building in result.index.buildings.items() if building.reviewed]
            options = ChooseOptions(result=str(result.path), reviewed=reviewed_fids)
        runner.run_job(
            tr("Ranking the buildings"),
            options,
            lambda selected: self._open_window(result, list(map(QueueItem, selected.fids)), queue),
        )

    def _open_window(self, result: LoadedResult, items: list[QueueItem], queue: str) -> None:
        if result is not self.workspace.result:
            return
        if not items:
            empty_selection_text = tr("Select buildings on the map first.")
            raise InputError(
                empty_selection_text
                if queue == Queue.SELECTION
                else tr("This queue has no unreviewed buildings.")
            )
        result.start_editing()
        self._close_window()
        if not self.workspace.runner.busy:
            self.workspace.runner.message.set_message("")
        title = self.queue.itemText(self.queue.findData(queue))
        self.review_window = ReviewWindow(result, items, queue, title, self.workspace.iface)
        self.review_window.show()

    def split_result(self, part_count: int) -> None:
        """Run `bda:split`, which writes `part_count` files to a directory beside the result."""
        runner = self.workspace.runner
        with runner.catch_input_errors():
            result = self.workspace.save_result()
            directory = find_unused_path(result.path.with_name(f"{result.path.stem}-parts"))
            text = tr("The parts are in {}. Send each reviewer one, with the imagery.").format(directory)
            runner.run_algorithm(
                "split",
                {
                    Parameter.INPUT: result.layer,
                    Parameter.PARTS: part_count,
                    Parameter.OUTPUT: str(directory),
                },
                lambda _: runner.show_success(text),
            )

    def merge_reviews(self, other_paths: list[str]) -> None:
        """Run `bda:merge` for each of `other_paths` in turn, saving the result before each."""
        runner = self.workspace.runner
        messages: list[str] = []

        def merge_next() -> None:
            other_path = other_paths[len(messages)]
            disagreements = QgsProcessingOutputLayerDefinition("memory:", QgsProject.instance())
            disagreements.destinationName = tr("Disagreements with {}").format(Path(other_path).stem)
            parameters = {
                Parameter.INPUT: self.workspace.save_result().layer,
                Parameter.OTHER: other_path,
                Parameter.DISAGREEMENTS: disagreements,
            }
            runner.run_algorithm("merge", parameters, on_merged)

        def on_merged(results: Values) -> None:
            messages.append(results[Output.MESSAGE])
            if results[Output.DISAGREEMENT_COUNT]:
                self.queue.setCurrentIndex(self.queue.findData(Queue.SELECTION))
            else:
                QgsProject.instance().removeMapLayer(results[Parameter.DISAGREEMENTS])
            if len(messages) < len(other_paths):
                merge_next()
            else:
                runner.message.set_message("\n".join(messages), "success")

        with runner.catch_input_errors():
            self.workspace.require_result().layer.removeSelection()
            merge_next()

    def _populate_grades(self) -> None:
        self.grade.clear()
        for grade in self.workspace.grades:
            self.grade.addItem(create_swatch(grade), tr(grade.label), grade.name)

    def _build_queue(self, result: LoadedResult, queue: str) -> list[QueueItem]:
        buildings = result.index.buildings
        if queue == Queue.UNCERTAIN:
            return review_queues.select_most_uncertain(buildings)
        if queue == Queue.RANDOM:
            return review_queues.draw_random_sample(
                buildings, self.sample_size.value(), random.SystemRandom()
            )
        if queue == Queue.CONTRADICTED:
            return list(map(QueueItem, result.list_contradicted_fids()))
        if queue == Queue.CHANGED:
            fids = self.workspace.changed_fids
            return [QueueItem(fid) for fid in fids if fid in buildings and not buildings[fid].reviewed]
        if queue == Queue.GRADE:
            return review_queues.select_by_grade(buildings, self.grade.currentData())
        return list(map(QueueItem, sorted(result.layer.selectedFeatureIds())))

    def _close_window(self) -> None:
        if self.review_window:
            self.review_window.done(0)
            self.review_window.deleteLater()
            self.review_window = None

    def _prompt_split(self) -> None:
        part_count, accepted = QInputDialog.getInt(
            self, tr("Split the result"), tr("Number of parts"), 2, 2, 100
        )
        if accepted:
            self.split_result(part_count)

    def _prompt_merge(self) -> None:
        directory = str(self.workspace.require_result().path.parent)
        other_paths, _ = QFileDialog.getOpenFileNames(
            self, tr("Select the reviewed results"), directory, "GeoPackage (*.gpkg)"
        )
        if other_paths:
            self.merge_reviews(other_paths)

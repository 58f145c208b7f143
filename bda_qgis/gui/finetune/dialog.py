"""The dialog with the fine-tuning options and scores."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from qgis.core import QgsMapLayerProxyModel
from qgis.gui import QgsFieldComboBox, QgsFileWidget
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDialog,
    QDoubleSpinBox,
    QHBoxLayout,
    QLineEdit,
    QSpinBox,
    QVBoxLayout,
    QWidget,
)

from ....core.domain.grades import GRADES, NOT_ASSESSED, Grade
from ....core.domain.label_mapping import read_grades
from ....core.errors import InputError
from ....core.protocol.messages import FinetuneResult
from ....core.protocol.option_help import Help
from ....core.protocol.options import FinetuneOptions
from ....core.protocol.validation import LIMITS
from ...i18n import tr
from ...processing.algorithms.finetune import get_method_labels
from ...processing.base import Values
from ...processing.parameter_names import Parameter
from ...project.features import to_python_value
from ..widgets import (
    PlainTextLabel,
    PolygonLayerSelector,
    create_button,
    create_form,
    create_row,
    make_shrinkable,
    show_row,
)
from ..workspace import Workspace
from .score_widgets import ConfusionMatrix, LearningCurve

LABEL_FIELD_PATTERN = re.compile("grade|damag|class|label", re.IGNORECASE)
MAX_MINUTES = 10_000
MAX_COUNTED_LABELS = 50_000  # Only the engine counts the labels of a larger layer.


def format_label_counts(counts: Counter[str], grades: Sequence[Grade] = GRADES) -> str:
    """Return the label count of each assessed grade in `grades`, as a comma-separated list."""
    return ", ".join(f"{tr(grade.label)} {counts[grade.name]:,}" for grade in grades if grade != NOT_ASSESSED)


def get_reviewed_counts(workspace: Workspace) -> Counter[str]:
    """Return the number of reviewed buildings in the current result, by grade name."""
    return workspace.result.index.reviewed_counts_by_grade if workspace.result else Counter()


def get_default_model_name(workspace: Workspace) -> str:
    """Return the name of a model that is fine-tuned on the current result."""
    return f"{workspace.result.path.stem}-tuned" if workspace.result else ""


class FinetuneDialog(QDialog):
    start_requested = pyqtSignal(object, str)  # The parameters of `bda:finetune`, and the model's name.

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace.iface.mainWindow())
        self.workspace = workspace
        self.setWindowTitle(tr("Fine-tune a model"))
        self.resize(940, 500)
        self.labels = PolygonLayerSelector(tr("Reviewed buildings"))
        self.labels.setFilters(QgsMapLayerProxyModel.Filter.HasGeometry)
        self.labels.setCurrentIndex(0)
        self.field = make_shrinkable(QgsFieldComboBox())
        self.mapping = QLineEdit()
        self.mapping.setPlaceholderText(tr("Optional: 1=no_damage, 2=destroyed"))
        self.unmarked_intact = QCheckBox(tr("Unlabelled buildings are intact"))
        self.counts = PlainTextLabel()
        self.method = make_shrinkable(QComboBox())
        self.method.addItems(get_method_labels())
        self.budget = QSpinBox()
        self.budget.setRange(0, 100_000)
        self.budget.setSpecialValueText(tr("All"))
        self.minutes = QDoubleSpinBox()
        self.minutes.setRange(0.01, MAX_MINUTES)  # The spin box shows two decimals.
        self.minutes.setValue(FinetuneOptions.minutes)
        self.enhance = make_shrinkable(QComboBox())
        self.enhance.addItem(tr("None"), "")
        for name, label in (
            ("unsharp", tr("Unsharp")),
            ("edges", tr("Edges")),
            ("clahe", tr("CLAHE")),
            ("mix", tr("Mix")),
        ):
            self.enhance.addItem(label, name)
        self.source = QgsFileWidget()
        self.source.setStorageMode(QgsFileWidget.StorageMode.GetDirectory)
        self.ensemble_size = QSpinBox()
        self.ensemble_size.setRange(1, int(LIMITS["models"].maximum))
        self.self_train = QCheckBox(tr("Self-train on high-confidence predictions"))
        self.name = QLineEdit()
        self.start_button = create_button(tr("Start"), self.start, primary=True)
        self.cancel_button = create_button(tr("Cancel"), self.workspace.runner.cancel)
        self.curve, self.confusion, self.status = LearningCurve(), ConfusionMatrix(), PlainTextLabel()
        self._create_layout()

        self.labels.layerChanged.connect(self._select_label_field)
        for signal in (self.labels.layerChanged, self.field.fieldChanged, self.mapping.editingFinished):
            signal.connect(self._count_labels)
        for signal in (self.workspace.changed, self.labels.layerChanged, self.method.currentIndexChanged):
            signal.connect(self.refresh)
        self.workspace.runner.message.message_changed.connect(self.status.set_message)
        self.refresh()

    def _create_layout(self) -> None:
        form_widget, score_widget = QWidget(), QWidget()
        self.form = create_form(form_widget)
        for label, widget, tooltip in (
            (tr("Labels"), self.labels, Help.LABELS),
            (tr("Label field"), self.field, Help.LABEL_FIELD),
            (tr("Value mapping"), self.mapping, Help.LABEL_MAP),
            ("", self.unmarked_intact, Help.UNMARKED_INTACT),
            ("", self.counts, ""),
            (tr("Method"), self.method, Help.METHOD),
            (tr("Maximum samples per class"), self.budget, Help.BUDGET),
            (tr("Time limit (minutes)"), self.minutes, Help.MINUTES),
            (tr("Enhancement"), self.enhance, Help.ENHANCE),
            (tr("Source dataset"), self.source, Help.SOURCE),
            (tr("Ensemble size"), self.ensemble_size, Help.MODELS),
            ("", self.self_train, Help.SELF_TRAIN),
            (tr("Model name"), self.name, ""),
        ):
            widget.setToolTip(tr(tooltip))
            if label:
                self.form.addRow(label, widget)
            else:
                self.form.addRow(widget)
        self.form.addRow(
            create_row(self.start_button, self.cancel_button, create_button(tr("Close"), self.close))
        )
        column = QVBoxLayout(score_widget)
        column.addWidget(self.curve, 1)
        for widget in (
            PlainTextLabel(tr("Confusion matrix (rows: reference, columns: predicted), before → after:")),
            self.confusion,
            self.status,
        ):
            column.addWidget(widget)
        layout = QHBoxLayout(self)
        layout.addWidget(form_widget, 5)
        layout.addWidget(score_widget, 5)

    def refresh(self) -> None:
        from_layer = self.labels.currentLayer() is not None
        for widget in (self.field, self.mapping, self.unmarked_intact):
            show_row(self.form, widget, from_layer)
        for widget in (self.minutes, self.enhance, self.source, self.ensemble_size, self.self_train):
            show_row(self.form, widget, self.method.currentIndex() > 0)
        self.start_button.setEnabled(bool(self.workspace.result) and self.workspace.can_run)
        self.cancel_button.setEnabled(self.workspace.runner.busy)
        self.name.setPlaceholderText(get_default_model_name(self.workspace))
        if not from_layer:
            self.counts.set_message(
                format_label_counts(get_reviewed_counts(self.workspace), self.workspace.grades)
            )

    def start(self) -> None:
        """Emit `start_requested` with the form's values."""
        parameters: Values = {
            Parameter.METHOD: self.method.currentIndex(),
            Parameter.BUDGET: self.budget.value() or None,
        }
        if (layer := self.labels.currentLayer()) is not None:
            parameters |= {
                Parameter.LABELS: layer,
                Parameter.LABEL_FIELD: self.field.currentField(),
                Parameter.LABEL_MAP: self.mapping.text(),
                Parameter.UNMARKED_INTACT: self.unmarked_intact.isChecked(),
            }
        if self.method.currentIndex():
            parameters |= {
                Parameter.MINUTES: self.minutes.value(),
                Parameter.ENHANCE: self.enhance.currentData(),
                Parameter.SOURCE: self.source.filePath(),
                Parameter.MODELS: self.ensemble_size.value(),
                Parameter.SELF_TRAIN: self.self_train.isChecked(),
            }
        self.start_requested.emit(parameters, self.name.text().strip())

    def show_scores(self, result: FinetuneResult | None) -> None:
        """Show the confusion matrices of `result`, or clear the scores if it is None."""
        if result:
            self.confusion.show_matrices(*result.confusions)
        else:
            self.curve.clear()
            self.confusion.clearContents()

    def _select_label_field(self) -> None:
        layer = self.labels.currentLayer()
        self.field.setLayer(layer)
        if candidates := [
            name
            for name in (layer.fields().names() if layer is not None else ())
            if LABEL_FIELD_PATTERN.search(name)
        ]:
            self.field.setField(candidates[0])

    def _count_labels(self) -> None:
        layer, field = self.labels.currentLayer(), self.field.currentField()
        if layer is None or not field or layer.featureCount() > MAX_COUNTED_LABELS:
            self.counts.set_message("")
            return
        try:
            candidate_grades = read_grades(
                [to_python_value(feature[field]) for feature in layer.getFeatures()],
                field,
                self.mapping.text(),
            )
            self.counts.set_message(
                format_label_counts(Counter(grades[0] for grades in candidate_grades if grades))
            )
        except InputError as error:
            self.counts.set_message(str(error), "warning")

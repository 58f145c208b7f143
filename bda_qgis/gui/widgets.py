"""Small widgets that the pages share."""

from __future__ import annotations

from typing import Any, Callable

from qgis.core import QgsApplication, QgsMapLayerProxyModel, QgsProcessingFeatureSourceDefinition
from qgis.gui import QgsMapLayerComboBox
from qgis.PyQt.QtCore import Qt, pyqtSignal
from qgis.PyQt.QtGui import QColor, QIcon, QPixmap
from qgis.PyQt.QtWidgets import QComboBox, QFormLayout, QHBoxLayout, QLabel, QPushButton, QSizePolicy, QWidget

from ...core.domain.grades import Grade

# RGB. Backgrounds are translucent, so that they suit light and dark themes.
SEVERITY_COLOURS = {"warning": "230, 159, 0", "error": "213, 60, 50", "success": "0, 158, 115"}


class PlainTextLabel(QLabel):
    """A word-wrapped label whose text is never interpreted as HTML."""

    message_changed = pyqtSignal(str, str)

    def __init__(self, text: str = "", severity: str | None = None) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setWordWrap(True)
        self.setMinimumWidth(1)  # A long file name must not widen the dock.
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setText(text)
        self._set_severity(severity)

    def set_message(self, text: str, severity: str | None = None) -> None:
        """Show `text`, or hide the label if it is empty. `severity` is a key of `SEVERITY_COLOURS`."""
        self.setText(text)
        self._set_severity(severity)
        self.setVisible(bool(text))
        self.message_changed.emit(text, severity or "")

    def _set_severity(self, severity: str | None) -> None:
        colour = SEVERITY_COLOURS.get(severity or "")
        style = ""
        if colour:
            border = f"border-left: 3px solid rgb({colour})"
            style = f"QLabel {{ {border}; background: rgba({colour}, 40); padding: 3px; }}"
        if self.styleSheet() != style:  # Setting a style sheet is slow.
            self.setStyleSheet(style)


def create_heading(text: str) -> QLabel:
    """Return a bold plain-text label."""
    label = PlainTextLabel(text)
    font = label.font()
    font.setBold(True)
    label.setFont(font)
    return label


def create_button(
    text: str, callback: Callable[[], object], tooltip: str = "", icon: str = "", primary: bool = False
) -> QPushButton:
    """Return a button that calls `callback`. `icon` names a QGIS theme icon; `primary` makes it bold."""
    widget = QPushButton(text)
    widget.clicked.connect(lambda: callback())
    widget.setToolTip(tooltip)
    widget.setAutoDefault(False)
    if icon:
        widget.setIcon(QgsApplication.getThemeIcon(icon))
    font = widget.font()
    font.setBold(primary)
    widget.setFont(font)
    return widget


def create_swatch(grade: Grade) -> QIcon:
    """Return a square icon in the colour of `grade`."""
    pixmap = QPixmap(12, 12)
    pixmap.fill(QColor(grade.colour))
    return QIcon(pixmap)


def make_shrinkable(combo_box: Any) -> Any:
    """Allow `combo_box` to be narrower than its longest item, and return it."""
    combo_box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    combo_box.setMinimumContentsLength(6)
    combo_box.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
    return combo_box


def create_row(*widgets: QWidget) -> QWidget:
    """Return a widget that lays out `widgets` horizontally."""
    container = QWidget()
    layout = QHBoxLayout(container)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for widget in widgets:
        layout.addWidget(widget)
    return container


def create_form(parent: QWidget) -> QFormLayout:
    """Install a compact form layout on `parent`, and return it."""
    layout = QFormLayout(parent)
    layout.setContentsMargins(6, 6, 6, 6)
    layout.setVerticalSpacing(4)
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    return layout


def show_row(layout: QFormLayout, field: QWidget, visible: bool) -> None:
    """Set the visibility of `field` and its label in `layout`."""
    field.setVisible(visible)
    if (label := layout.labelForField(field)) is not None:
        label.setVisible(visible)


class PolygonLayerSelector(QgsMapLayerComboBox):
    """A combo box of the project's polygon layers, with an empty item and optional extra items."""

    def __init__(self, empty_text: str, extra_items: list[str] | None = None) -> None:
        super().__init__()
        self.setFilters(QgsMapLayerProxyModel.Filter.PolygonLayer)
        self.setAllowEmptyLayer(True, empty_text)
        self.setAdditionalItems(extra_items or [])
        self.setCurrentIndex(0)
        make_shrinkable(self)

    def get_feature_source(self, selected_only: bool) -> Any:
        """Return the current layer, or its selection, as the value of a Processing parameter."""
        layer = self.currentLayer()
        return (
            QgsProcessingFeatureSourceDefinition(layer.id(), True)
            if layer is not None and selected_only
            else layer
        )

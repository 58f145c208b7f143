"""The Export page's collapsible group of the population, facility and flood layers."""

from __future__ import annotations

from qgis.core import QgsMapLayerProxyModel, QgsProject
from qgis.gui import QgsCollapsibleGroupBox, QgsMapLayerComboBox

from ...i18n import tr
from ...processing.base import Values
from ...processing.parameter_names import Parameter
from ..widgets import create_form, make_shrinkable


class ExposureOptions(QgsCollapsibleGroupBox):
    def __init__(self) -> None:
        super().__init__(tr("People, facilities and floods"))
        layer_type, form = QgsMapLayerProxyModel.Filter, create_form(self)
        # Connected before the selectors exist, so that it runs before one moves to a neighbouring layer.
        QgsProject.instance().layersWillBeRemoved.connect(self._deselect_layers)
        self.selectors: dict[str, QgsMapLayerComboBox] = {}  # By parameter name.
        for name, label, layer_types in (
            (Parameter.POPULATION, tr("Population"), layer_type.RasterLayer),
            (Parameter.FACILITIES, tr("Facilities"), layer_type.PointLayer | layer_type.PolygonLayer),
            (Parameter.FLOOD_EXTENT, tr("Flood extent"), layer_type.RasterLayer | layer_type.PolygonLayer),
        ):
            self.selectors[name] = selector = make_shrinkable(QgsMapLayerComboBox())
            selector.setFilters(layer_types)
            selector.setAllowEmptyLayer(True, tr("None"))
            selector.setCurrentIndex(0)
            form.addRow(label, selector)
        self.setCollapsed(True)

    def get_parameters(self) -> Values:
        """Return the selected layers, by parameter name."""
        layers = {name: selector.currentLayer() for name, selector in self.selectors.items()}
        return {name: layer for name, layer in layers.items() if layer is not None}

    def _deselect_layers(self, layer_ids: list[str]) -> None:
        for name, layer in self.get_parameters().items():
            if layer.id() in layer_ids:
                self.selectors[name].setCurrentIndex(0)

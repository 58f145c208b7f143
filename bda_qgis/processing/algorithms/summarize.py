"""The algorithm `bda:summarize`."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingParameterVectorDestination,
    QgsVectorLayer,
)

from ....core.protocol.option_help import Help
from ....core.protocol.options import SummarizeOptions
from ...i18n import tr
from ...project.layer_uris import build_layer_uri, get_layer_path
from ...project.result_layers import list_zone_layers, replace_zone_layer
from ..base import POLYGON_TYPES, Values
from ..exposure import ExposureInputs, add_exposure_parameters
from ..loading import load_on_completion, pop_load_request
from ..parameter_names import Parameter
from ..product_algorithm import ProductAlgorithm


class SummarizeByZone(ProductAlgorithm):
    def name(self) -> str:
        return "summarize"

    def displayName(self) -> str:
        return tr("Summarise by zone")

    def shortHelpString(self) -> str:
        return tr(
            "Counts buildings and sums their areas by grade, for each zone or for a hexagonal grid. With "
            "neither zones nor a hexagon size, the size is chosen from the extent.\n"
            "Each building counts in exactly one zone. Buildings outside every zone get a separate row. "
            "Buildings that are not assessed are counted separately, and are excluded from the percentage "
            "damaged."
        )

    def initAlgorithm(self, config: Values | None = None) -> None:
        self.add_buildings_parameter()
        self.add_zone_parameters()
        add_exposure_parameters(self)
        output = QgsProcessingParameterVectorDestination(
            Parameter.OUTPUT, tr("Damage by zone"), *POLYGON_TYPES
        )
        self.add_parameter(output, Help.SUMMARY_OUT)

    def read_parameters(self, parameters: Values, context: QgsProcessingContext) -> None:
        output_path = self.parameterAsOutputLayer(parameters, Parameter.OUTPUT, context)
        self.target_project = pop_load_request(output_path, context)
        buildings = self.read_buildings_layer(parameters, context)
        self.buildings_id = "" if buildings is None else buildings.id()
        if self.target_project is not None:  # Unload the earlier counts, so that their file can be replaced.
            for layer in list_zone_layers(self.buildings_id):
                if get_layer_path(layer) == Path(output_path).resolve():
                    self.target_project.removeMapLayer(layer.id())
        self.exposure = ExposureInputs(self, parameters, context)
        self.options = SummarizeOptions(**self.read_product_options(output_path, parameters, context))

    def apply_outputs(self, context: QgsProcessingContext, feedback: QgsProcessingFeedback) -> None:
        if self.target_project is not None:
            layer = QgsVectorLayer(build_layer_uri(self.options.out), tr("Damage by zone"), "ogr")
            on_loaded = partial(replace_zone_layer, buildings_id=self.buildings_id)
            load_on_completion(layer, self.target_project, context, on_loaded)

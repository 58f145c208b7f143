"""The base class of the algorithms that write a product from a layer of graded buildings."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingFeatureSourceDefinition,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterField,
    QgsProcessingParameterNumber,
    QgsVectorLayer,
)

from ...core.domain.edits import UNSAVED_LOG
from ...core.errors import OutputError
from ...core.protocol.option_help import Help
from ...core.protocol.options import SummarizeOptions
from ..i18n import tr
from ..project.layer_uris import get_layer_path
from ..project.loaded_result import LoadedResult, get_result_path
from .base import POLYGON_TYPES, EngineAlgorithm, JobRunner, ToolboxGroup, Values
from .exposure import ExposureInputs
from .loading import check_not_loaded
from .parameter_names import Parameter


def create_length_parameter(name: str, label: str) -> QgsProcessingParameterNumber:
    """Return an optional parameter for a length in metres."""
    return QgsProcessingParameterNumber(
        name, label, QgsProcessingParameterNumber.Type.Double, optional=True, minValue=0
    )


class ProductAlgorithm(EngineAlgorithm):
    """Reads the buildings with their layer's selection, filter and unsaved edits."""

    toolbox_group = ToolboxGroup.PRODUCTS
    options: SummarizeOptions
    exposure: ExposureInputs | None = None

    def add_buildings_parameter(self) -> None:
        """Add INPUT."""
        buildings = QgsProcessingParameterFeatureSource(Parameter.INPUT, tr("Building damage"), POLYGON_TYPES)
        self.add_parameter(buildings, Help.RESULT)

    def add_zone_parameters(self) -> None:
        """Add the parameters that define the zones to count by."""
        zones = QgsProcessingParameterFeatureSource(
            Parameter.ZONES, tr("Zones"), POLYGON_TYPES, optional=True
        )
        self.add_parameter(zones, Help.ZONES)
        name_field = QgsProcessingParameterField(
            Parameter.ZONE_FIELD, tr("Name field"), None, Parameter.ZONES, optional=True
        )
        self.add_parameter(name_field, Help.ZONE_FIELD)
        self.add_parameter(create_length_parameter(Parameter.HEXAGONS, tr("Hexagon size (m)")), Help.HEXAGONS)

    def read_product_options(
        self, output_path: str, parameters: Values, context: QgsProcessingContext
    ) -> Values:
        """Return the options that all products share. `execute` adds those that need a snapshot.

        Raises:
            OutputError: `output_path` is loaded in the project, or is also an input.
        """
        check_not_loaded(output_path, context.project())
        unsaved_metadata = self._read_buildings(parameters, context)
        self.zones = self.read_source(parameters, Parameter.ZONES, context)
        # The engine receives only snapshots of these, so it cannot detect that one would be replaced.
        for name in (Parameter.INPUT, Parameter.ZONES, Parameter.FACILITIES, Parameter.FLOOD_EXTENT):
            layer = self.parameterAsVectorLayer(parameters, name, context)
            if layer is not None and get_layer_path(layer) == Path(output_path).resolve():
                raise OutputError(
                    tr("The output {} is also an input ({}). Choose another name.").format(output_path, name)
                )
        return {
            "result": str(self.result_path) if self.result_path else None,
            "unsaved_record": unsaved_metadata,
            "zone_field": self.read_string(parameters, Parameter.ZONE_FIELD, context),
            "hexagon_m": self.parameterAsDouble(parameters, Parameter.HEXAGONS, context) or None,
            "out": output_path,
            "overwrite": True,  # Processing's convention. The engine still never replaces a result.
        }

    def read_buildings_layer(self, parameters: Values, context: QgsProcessingContext) -> QgsVectorLayer:
        """Return the layer of INPUT, even if only its selection is the input. It is None if invalid."""
        value = parameters[Parameter.INPUT]
        source = value.source if isinstance(value, QgsProcessingFeatureSourceDefinition) else value
        return self.parameterAsVectorLayer({Parameter.INPUT: source}, Parameter.INPUT, context)

    def execute(self, runner: JobRunner) -> Values:
        snapshot, zones = runner.write_snapshot(self.buildings), runner.write_snapshot(self.zones)
        exposure_options = self.exposure.prepare_options(runner) if self.exposure else {}
        runner.run_job(replace(self.options, snapshot=snapshot, zones=zones, **exposure_options))
        if self.result_path:
            runner.report_warnings(self.result_path)
        return {Parameter.OUTPUT: self.options.out}

    def _read_buildings(self, parameters: Values, context: QgsProcessingContext) -> Values:
        """Set `result_path`, and `buildings` unless they equal the file's. Return the unsaved metadata."""
        layer = self.read_buildings_layer(parameters, context)
        is_subset = isinstance(parameters[Parameter.INPUT], QgsProcessingFeatureSourceDefinition)
        self.result_path = get_result_path(layer)
        equals_file = self.result_path and not (is_subset or layer.isModified() or layer.subsetString())
        self.buildings = None if equals_file else self.read_source(parameters, Parameter.INPUT, context)
        if self.result_path and layer.isModified() and (result := LoadedResult.from_layer(layer)):
            return {**result.get_unsaved_metadata(), UNSAVED_LOG: result.journal.list_unsaved_entries()}
        return {}

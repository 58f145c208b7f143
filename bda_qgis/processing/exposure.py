"""The parameters that add population, facilities and a flood extent to a product."""

from __future__ import annotations

from qgis.core import (
    QgsProcessing,
    QgsProcessingContext,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterField,
    QgsProcessingParameterMapLayer,
    QgsProcessingParameterRasterLayer,
)

from ...core.errors import InputError
from ...core.protocol.option_help import Help
from ..engine.network import get_proxy_variables
from ..i18n import tr
from .base import POLYGON_TYPES, EngineAlgorithm, JobRunner, Values
from .imagery import MapLayerInput
from .parameter_names import Parameter

GHSL = "ghsl"


def add_exposure_parameters(algorithm: EngineAlgorithm) -> None:
    """Add the parameters that `ExposureInputs` reads."""
    population = QgsProcessingParameterRasterLayer(
        Parameter.POPULATION, tr("Population (people per cell)"), optional=True
    )
    algorithm.add_parameter(population, "A raster of people per cell. Adds the modelled people_affected.")
    ghsl = QgsProcessingParameterBoolean(Parameter.POPULATION_GHSL, tr("Download population (GHSL)"), False)
    algorithm.add_parameter(ghsl, "Download the area's GHS-POP cells, instead of using a population raster.")
    geometry_types = [QgsProcessing.SourceType.TypeVectorPoint, *POLYGON_TYPES]
    facilities = QgsProcessingParameterFeatureSource(
        Parameter.FACILITIES, tr("Facilities"), geometry_types, optional=True
    )
    algorithm.add_parameter(facilities, Help.FACILITIES)
    type_field = QgsProcessingParameterField(
        Parameter.FACILITY_FIELD, tr("Facility type field"), None, Parameter.FACILITIES, optional=True
    )
    algorithm.add_parameter(type_field, Help.FACILITY_FIELD)
    flood_types = [QgsProcessing.SourceType.TypeRaster, *POLYGON_TYPES]
    flood_extent = QgsProcessingParameterMapLayer(
        Parameter.FLOOD_EXTENT, tr("Flood extent"), optional=True, types=flood_types
    )
    algorithm.add_parameter(flood_extent, Help.FLOOD_EXTENT)


class ExposureInputs:
    """The exposure layers of a product, read from the parameters in QGIS's main thread."""

    def __init__(self, algorithm: EngineAlgorithm, parameters: Values, context: QgsProcessingContext) -> None:
        self._uses_ghsl = algorithm.parameterAsBoolean(parameters, Parameter.POPULATION_GHSL, context)
        if self._uses_ghsl:
            if parameters.get(Parameter.POPULATION):
                raise InputError(tr("Give POPULATION or POPULATION_GHSL, not both."))
            algorithm.engine = algorithm.engine.add_variables(get_proxy_variables())
        self._population = MapLayerInput(algorithm, parameters, Parameter.POPULATION, context)
        self._facilities = algorithm.read_source(parameters, Parameter.FACILITIES, context)
        self._facility_field = algorithm.read_string(parameters, Parameter.FACILITY_FIELD, context)
        self._flood_extent = MapLayerInput(algorithm, parameters, Parameter.FLOOD_EXTENT, context)

    def prepare_options(self, runner: JobRunner) -> Values:
        """Write snapshots of the vector layers, and return the job options that refer to all the layers."""
        return {
            "population": GHSL if self._uses_ghsl else self._population.prepare_source(runner),
            "facilities": runner.write_snapshot(self._facilities),
            "facility_field": self._facility_field,
            "flood_extent": self._flood_extent.prepare_source(runner),
        }

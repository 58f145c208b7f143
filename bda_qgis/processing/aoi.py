"""The parameters that define an area of interest, as polygons or as an extent."""

from __future__ import annotations

from qgis.core import (
    QgsFeature,
    QgsProcessingContext,
    QgsProcessingFeatureSource,
    QgsProcessingParameterExtent,
    QgsProcessingParameterFeatureSource,
    QgsVectorLayer,
)

from ...core.errors import InputError
from ..i18n import tr
from .base import POLYGON_TYPES, EngineAlgorithm, Values
from .parameter_names import Parameter


def add_aoi_parameters(algorithm: EngineAlgorithm, polygons_help: str, extent_help: str) -> None:
    """Add the parameters that `AoiInput` reads."""
    polygons = QgsProcessingParameterFeatureSource(
        Parameter.AOI, tr("Area of interest (polygons)"), POLYGON_TYPES, optional=True
    )
    algorithm.add_parameter(polygons, polygons_help)
    extent = QgsProcessingParameterExtent(Parameter.EXTENT, tr("Area of interest (extent)"), optional=True)
    algorithm.add_parameter(extent, extent_help)


class AoiInput:
    """The area of interest as the feature source `polygons`, which is None if there is none."""

    def __init__(self, algorithm: EngineAlgorithm, parameters: Values, context: QgsProcessingContext) -> None:
        self.polygons = algorithm.read_source(parameters, Parameter.AOI, context)
        if not parameters.get(Parameter.EXTENT):
            return
        if self.polygons is not None:
            raise InputError(tr("Give the area of interest as AOI or as EXTENT, not both."))
        feature = QgsFeature()
        feature.setGeometry(algorithm.parameterAsExtentGeometry(parameters, Parameter.EXTENT, context))
        self._extent_layer = QgsVectorLayer("Polygon", tr("Extent"), "memory")  # The source does not own it.
        self._extent_layer.setCrs(algorithm.parameterAsExtentCrs(parameters, Parameter.EXTENT, context))
        self._extent_layer.dataProvider().addFeature(feature)
        self.polygons = QgsProcessingFeatureSource(self._extent_layer, context)

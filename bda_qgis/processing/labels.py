"""The parameters that describe a layer of reference labels."""

from __future__ import annotations

from qgis.core import (
    QgsProcessing,
    QgsProcessingContext,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterField,
    QgsProcessingParameterString,
)

from ...core.protocol.option_help import Help
from ..i18n import tr
from .base import POLYGON_TYPES, EngineAlgorithm, Values
from .parameter_names import Parameter


def add_label_parameters(algorithm: EngineAlgorithm, description: str, help_text: str) -> None:
    """Add LABELS, with `description` and `help_text`, and the parameters that `read_label_options` reads."""
    geometry_types = [*POLYGON_TYPES, QgsProcessing.SourceType.TypeVectorPoint]
    labels = QgsProcessingParameterFeatureSource(Parameter.LABELS, description, geometry_types, optional=True)
    algorithm.add_parameter(labels, help_text)
    field = QgsProcessingParameterField(
        Parameter.LABEL_FIELD, tr("Label field"), None, Parameter.LABELS, optional=True
    )
    algorithm.add_parameter(field, Help.LABEL_FIELD)
    mapping = QgsProcessingParameterString(Parameter.LABEL_MAP, tr("Value mapping"), optional=True)
    algorithm.add_parameter(mapping, Help.LABEL_MAP)
    unmarked_intact = QgsProcessingParameterBoolean(
        Parameter.UNMARKED_INTACT, tr("Unlabelled buildings are intact"), False
    )
    algorithm.add_parameter(unmarked_intact, Help.UNMARKED_INTACT)


def read_label_options(
    algorithm: EngineAlgorithm, parameters: Values, context: QgsProcessingContext
) -> Values:
    """Return the job options that define how the labels map to grades."""
    return {
        "label_field": algorithm.read_string(parameters, Parameter.LABEL_FIELD, context),
        "label_map": algorithm.read_string(parameters, Parameter.LABEL_MAP, context),
        "unmarked_intact": algorithm.parameterAsBoolean(parameters, Parameter.UNMARKED_INTACT, context),
    }

"""The advanced parameters that select a published method."""

from __future__ import annotations

from qgis.core import (
    QgsApplication,
    QgsAuthMethodConfig,
    QgsProcessingContext,
    QgsProcessingParameterAuthConfig,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterEnum,
    QgsProcessingParameterFile,
    QgsProcessingParameterString,
)

from ...core.errors import InputError
from ...core.protocol.option_help import Help
from ...core.protocol.options import BUILDING_SOURCES, FUSIONS, GRADE_THRESHOLDS
from ..engine.network import get_proxy_variables
from ..i18n import tr
from .base import EngineAlgorithm, Values
from .parameter_names import Parameter

HUGGING_FACE_URL = "https://huggingface.co"


def add_method_parameters(algorithm: EngineAlgorithm) -> None:
    """Add the parameters that `read_method_options` reads, and TOKEN."""

    def add_enum(name: str, description: str, labels: list[str], help_text: str) -> None:
        parameter = QgsProcessingParameterEnum(name, description, labels, defaultValue=0)
        algorithm.add_parameter(parameter, help_text, advanced=True)

    add_enum(Parameter.BUILDINGS, tr("Building detector"), [tr("Built-in"), tr("SAM3")], Help.BUILDINGS)
    fusion_labels = [tr("Mean probability"), tr("Rules"), tr("Learned (MLP)"), tr("SSIM")]
    add_enum(Parameter.FUSION, tr("Fusion"), fusion_labels, Help.FUSION)
    flips = QgsProcessingParameterBoolean(Parameter.FLIPS, tr("Average over flips"), False)
    algorithm.add_parameter(flips, Help.FLIPS, advanced=True)
    threshold_labels = [tr("Model default"), tr("Hazard profile")]
    add_enum(Parameter.THRESHOLDS, tr("Thresholds"), threshold_labels, Help.GRADE_THRESHOLDS)
    sam3 = QgsProcessingParameterFile(
        Parameter.SAM3, tr("SAM3 directory"), QgsProcessingParameterFile.Behavior.Folder, optional=True
    )
    algorithm.add_parameter(sam3, Help.SAM3, advanced=True)
    token = QgsProcessingParameterAuthConfig(Parameter.TOKEN, tr("Hugging Face token"), optional=True)
    algorithm.add_parameter(token, Help.TOKEN, advanced=True)
    settings = QgsProcessingParameterString(
        Parameter.SETTINGS, tr("Method settings"), multiLine=True, optional=True
    )
    algorithm.add_parameter(settings, Help.SETTINGS, advanced=True)


def read_method_options(
    algorithm: EngineAlgorithm, parameters: Values, context: QgsProcessingContext
) -> Values:
    """Return the job options that select the building detector, the fusion and the thresholds."""
    return {
        "buildings": algorithm.read_choice(parameters, Parameter.BUILDINGS, context, BUILDING_SOURCES),
        "fusion": algorithm.read_choice(parameters, Parameter.FUSION, context, FUSIONS),
        "flips": algorithm.parameterAsBoolean(parameters, Parameter.FLIPS, context),
        "thresholds": algorithm.read_choice(parameters, Parameter.THRESHOLDS, context, GRADE_THRESHOLDS),
        "sam3": algorithm.read_string(parameters, Parameter.SAM3, context),
        "settings": algorithm.read_lines(parameters, Parameter.SETTINGS, context),
    }


def get_hugging_face_variables(config_id: str | None) -> dict[str, str]:
    """Return the engine's environment variables for a download from Hugging Face.

    The token, which is the password of authentication configuration `config_id`, is passed only this way.

    Raises:
        InputError: The configuration has no password.
    """
    variables = get_proxy_variables(HUGGING_FACE_URL)
    if not config_id:
        return variables
    config = QgsAuthMethodConfig()
    QgsApplication.authManager().loadAuthenticationConfig(config_id, config, True)
    if not config.config("password"):
        raise InputError(
            tr(
                "TOKEN: the authentication configuration '{}' has no password. Use Basic, with the token as "
                "its password."
            ).format(config_id)
        )
    return {**variables, "HF_TOKEN": config.config("password").strip()}

"""The parameters that select imagery from open catalogs."""

from __future__ import annotations

from qgis.core import QgsProcessingContext, QgsProcessingParameterString

from ...core.domain.uris import get_url
from ...core.protocol.option_help import Help
from ..engine.network import get_proxy_variables
from ..i18n import tr
from .base import EngineAlgorithm, Values
from .parameter_names import Parameter


def add_catalog_parameters(algorithm: EngineAlgorithm, with_acquisitions: bool = True) -> None:
    """Add the parameters that `read_catalog_options` reads."""
    event = QgsProcessingParameterString(Parameter.EVENT, tr("Event in the imagery catalogs"), optional=True)
    algorithm.add_parameter(event, Help.EVENT)
    event_date = QgsProcessingParameterString(Parameter.EVENT_DATE, tr("Event date"), optional=True)
    algorithm.add_parameter(event_date, Help.EVENT_DATE, advanced=True)
    lists = [(Parameter.CATALOGS, tr("Catalogs (one for each line)"), Help.CATALOG)]
    if with_acquisitions:
        lists.append((Parameter.ACQUISITIONS, tr("Acquisition ids (one for each line)"), Help.ACQUISITIONS))
    for name, description, help_text in lists:
        parameter = QgsProcessingParameterString(name, description, multiLine=True, optional=True)
        algorithm.add_parameter(parameter, help_text, advanced=True)


def read_catalog_options(
    algorithm: EngineAlgorithm, parameters: Values, context: QgsProcessingContext
) -> Values:
    """Return the fields of `CatalogOptions`, and give the engine QGIS's proxy for its downloads."""
    catalogs = algorithm.read_lines(parameters, Parameter.CATALOGS, context)
    options: Values = {
        "event": algorithm.read_string(parameters, Parameter.EVENT, context),
        "event_date": algorithm.read_string(parameters, Parameter.EVENT_DATE, context),
        "catalogs": catalogs,
        "acquisition_ids": algorithm.read_lines(parameters, Parameter.ACQUISITIONS, context),
    }
    for url in (None, *filter(get_url, catalogs)):
        algorithm.engine = algorithm.engine.add_variables(get_proxy_variables(url))
    return options

"""The imagery and model parameters of the algorithms that run a model."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsMapLayer,
    QgsProcessing,
    QgsProcessingContext,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterFile,
    QgsProcessingParameterMapLayer,
    QgsProcessingParameterMultipleLayers,
    QgsProcessingParameterString,
    QgsProcessingUtils,
    QgsProperty,
    QgsRasterLayer,
)

from ...core.domain.downloads import HEADERS_VARIABLE
from ...core.domain.uris import CREDENTIALS_VARIABLE, OPTION_SEPARATOR, get_url, redact_url
from ...core.errors import InputError
from ...core.protocol.option_help import Help
from ..engine.network import get_proxy_variables
from ..i18n import tr
from ..project import model_library
from ..project.imagery import list_project_rasters
from ..project.layer_uris import get_credentials, get_raster_source
from ..project.web_maps import WEB_MAP_PROVIDER, describe_web_map
from .base import EngineAlgorithm, JobRunner, Values
from .parameter_names import Parameter


class ImageryParameter(QgsProcessingParameterMultipleLayers):
    """The raster layers of one date. A script may also pass one layer, or paths of files and directories."""

    def __init__(self, name: str, description: str, optional: bool) -> None:
        super().__init__(name, description, QgsProcessing.SourceType.TypeRaster, optional=optional)

    def checkValueIsAcceptable(self, value: Any, context: QgsProcessingContext | None = None) -> bool:
        """Accept any non-empty value: `ImageryInputs` and the engine report why a raster is invalid."""
        return bool(_to_list(value)) or bool(self.flags() & self.Flag.FlagOptional)


def add_imagery_parameters(algorithm: EngineAlgorithm, is_post_optional: bool = False) -> None:
    """Add the parameters that `ImageryInputs` reads."""
    tile_help = tr("Select all tiles. Where they overlap, the first with data is used.")
    pre = ImageryParameter(Parameter.PRE, tr("Pre-event imagery"), optional=True)
    algorithm.add_parameter(pre, f"{tr(Help.PRE)} {tile_help}")
    post = ImageryParameter(Parameter.POST, tr("Post-event imagery"), optional=is_post_optional)
    algorithm.add_parameter(post, f"{tr(Help.POST)} {tile_help}")
    date = QgsProcessingParameterString(Parameter.POST_DATE, tr("Post-event acquisition date"), optional=True)
    algorithm.add_parameter(date, Help.POST_DATE)
    for name, label in (
        (Parameter.PRE_TILES, tr("Additional pre-event tiles")),
        (Parameter.POST_TILES, tr("Additional post-event tiles")),
    ):
        tiles = ImageryParameter(name, label, optional=True)  # Existing scripts and models pass these.
        tiles.setFlags(tiles.flags() | QgsProcessingParameterDefinition.Flag.FlagHidden)
        algorithm.add_parameter(tiles, Help.TILES)
    for name, label in (
        (Parameter.PRE_BANDS, tr("Pre-event bands")),
        (Parameter.POST_BANDS, tr("Post-event bands")),
    ):
        bands = QgsProcessingParameterString(name, label, optional=True)
        algorithm.add_parameter(bands, Help.BANDS, advanced=True)
    mask = QgsProcessingParameterMapLayer(Parameter.CLOUD_MASK, tr("Cloud mask"), optional=True)
    algorithm.add_parameter(mask, Help.CLOUD_MASK, advanced=True)
    accept_pair = QgsProcessingParameterBoolean(
        Parameter.ACCEPT_PAIR, tr("Accept the pair (--accept-pair)"), False
    )
    algorithm.add_parameter(accept_pair, Help.ACCEPT_PAIR, advanced=True)
    add_model_parameter(algorithm)


def add_model_parameter(algorithm: EngineAlgorithm) -> None:
    """Add the advanced parameter MODEL."""
    model = QgsProcessingParameterFile(
        Parameter.MODEL, tr("Model"), optional=True, fileFilter=model_library.get_file_filter()
    )
    algorithm.add_parameter(model, Help.MODEL, advanced=True)


class MapLayerInput:
    """An optional map layer parameter that is either a raster or a polygon layer."""

    def __init__(
        self, algorithm: EngineAlgorithm, parameters: Values, name: str, context: QgsProcessingContext
    ) -> None:
        self._raster_source = self._polygons = None
        if _to_list(parameters.get(name)):
            layer = algorithm.parameterAsLayer(parameters, name, context)
            if isinstance(layer, QgsRasterLayer):
                (self._raster_source,) = prepare_raster_sources(algorithm, [layer])
            else:
                self._polygons = algorithm.read_source(parameters, name, context)

    def prepare_source(self, runner: JobRunner) -> str | None:
        """Return the raster's source or the path of a snapshot of the polygons, or None if there is none."""
        return self._raster_source or runner.write_snapshot(self._polygons)


class ImageryInputs:
    """The imagery options of a job, read from the parameters in QGIS's main thread."""

    def __init__(self, algorithm: EngineAlgorithm, parameters: Values, context: QgsProcessingContext) -> None:
        def read_sources(name: str, tiles_name: str) -> list[str]:
            values = [*_to_list(parameters.get(name)), *_to_list(parameters.get(tiles_name))]
            rasters = [raster for value in values for raster in _resolve_rasters(name, value, context)]
            return prepare_raster_sources(algorithm, [_prepare_web_map(algorithm, item) for item in rasters])

        self.options: Values = {
            "pre": read_sources(Parameter.PRE, Parameter.PRE_TILES),
            "post": read_sources(Parameter.POST, Parameter.POST_TILES),
            "post_date": algorithm.read_string(parameters, Parameter.POST_DATE, context),
            "pre_bands": algorithm.read_string(parameters, Parameter.PRE_BANDS, context),
            "post_bands": algorithm.read_string(parameters, Parameter.POST_BANDS, context),
            "model": algorithm.read_string(parameters, Parameter.MODEL, context),
            "accept_pair": algorithm.parameterAsBoolean(parameters, Parameter.ACCEPT_PAIR, context),
        }
        self.cloud_mask = MapLayerInput(algorithm, parameters, Parameter.CLOUD_MASK, context)


def prepare_raster_sources(algorithm: EngineAlgorithm, rasters: Iterable[QgsRasterLayer | str]) -> list[str]:
    """Return the distinct engine sources of `rasters`, and set the engine variables needed to read them.

    Raises:
        InputError: A layer is not a GDAL raster, or its authentication configuration cannot be used.
    """
    sources = []
    variables = dict(algorithm.engine.variables)
    credentials_by_source = json.loads(variables.get(CREDENTIALS_VARIABLE, "{}"))
    for raster in rasters:
        if isinstance(raster, str):
            sources.append(raster)
            continue
        if raster.providerType() != "gdal":
            raise InputError(
                tr("'{}' is not a raster file. Export it as a GeoTIFF, and load that.").format(raster.name())
            )
        sources.append(get_raster_source(raster))
        dataset_name = sources[-1].partition(OPTION_SEPARATOR)[0]
        if credentials := get_credentials(raster):
            credentials_by_source[redact_url(dataset_name)] = credentials
            variables[CREDENTIALS_VARIABLE] = json.dumps(credentials_by_source)
        if url := get_url(dataset_name):
            variables |= get_proxy_variables(url)
    algorithm.engine = algorithm.engine.add_variables(variables)
    return list(dict.fromkeys(sources))


def prepare_project_rasters(algorithm: EngineAlgorithm) -> list[str]:
    """Return the engine sources of the project's rasters, among which the engine finds a result's imagery."""
    sources = []
    for layer in list_project_rasters():
        try:
            sources += prepare_raster_sources(algorithm, [layer])
        except InputError:  # The layer may be unrelated to the result. If not, the engine reports it.
            sources.append(get_raster_source(layer))
    return sources


def _prepare_web_map(algorithm: EngineAlgorithm, raster: QgsRasterLayer | str) -> QgsRasterLayer | str:
    """Return the URL of a web map, and set the engine variables to download it. Return others unchanged."""
    if isinstance(raster, str) or raster.providerType() != WEB_MAP_PROVIDER:
        return raster
    url, headers = describe_web_map(raster)
    headers_by_source = json.loads(algorithm.engine.variables.get(HEADERS_VARIABLE, "{}"))
    headers_by_source.setdefault(redact_url(url), {}).update(headers)  # Layers can share an endpoint.
    variables = {HEADERS_VARIABLE: json.dumps(headers_by_source)}
    algorithm.engine = algorithm.engine.add_variables(variables | get_proxy_variables(url))
    return url


def _to_list(value: Any) -> list[Any]:
    values = value if isinstance(value, (list, tuple)) else [value]
    return [item for item in values if isinstance(item, QgsMapLayer) or item]


def _resolve_rasters(name: str, value: Any, context: QgsProcessingContext) -> list[QgsRasterLayer | str]:
    """Return the layers, or the paths that only the engine can open, for one value of parameter `name`."""
    if isinstance(value, QgsProperty):
        values = _to_list(value.value(context.expressionContext())[0])
        return [raster for item in values for raster in _resolve_rasters(name, item, context)]
    if isinstance(value, Path):
        value = str(value)
    layer = value
    if isinstance(value, str):
        # os.path returns False where Path raises on a long URI.
        if os.path.isdir(value):  # noqa: PTH112
            return [value]
        layer = QgsProcessingUtils.mapLayerFromString(
            value, context, True, QgsProcessingUtils.LayerHint.Raster
        )
        if not isinstance(layer, QgsRasterLayer) and os.path.isfile(value):  # noqa: PTH113
            return [value]  # The engine reports the cause, or lists the file's subdatasets.
    if not isinstance(layer, QgsRasterLayer):
        label = (
            value.name() if isinstance(value, QgsMapLayer) else redact_url(str(value).partition("|cred")[0])
        )
        raise InputError(tr("{}: '{}' cannot be opened as a raster.").format(name, label))
    return [layer]

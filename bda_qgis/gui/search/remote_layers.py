"""Opening an acquisition's remote images as raster layers."""

from __future__ import annotations

from collections.abc import Sequence

from osgeo import gdal  # type: ignore[import-not-found]
from qgis.core import QgsApplication, QgsFeedback, QgsRasterLayer

from ....core.domain.uris import VSICURL_PREFIX, redact_url
from ....core.errors import InputError
from ....core.protocol.search_results import Acquisition
from ...engine.process import Cancelled
from ...i18n import tr

MAX_LAYER_COUNT = 100


def open_remote_layers(acquisitions: Sequence[Acquisition], feedback: QgsFeedback) -> list[QgsRasterLayer]:
    """Return a layer for each image of `acquisitions`. This blocks on the network, so run it in a task.

    Raises:
        InputError: There are more than `MAX_LAYER_COUNT` images, or one is unreachable or not a GeoTIFF.
    """
    images = [(acquisition, url) for acquisition in acquisitions for url in acquisition.image_urls]
    if len(images) > MAX_LAYER_COUNT:
        text = tr(
            "The ticked acquisitions have {:,} images; the limit is {}. Tick fewer, or search a smaller area."
        )
        raise InputError(text.format(len(images), MAX_LAYER_COUNT))
    layers = []
    for index, (acquisition, url) in enumerate(images):
        if feedback.isCanceled():
            raise Cancelled
        feedback.setProgress(100 * index / len(images))
        source = VSICURL_PREFIX + url
        name = " ".join(filter(None, [acquisition.phase, acquisition.date, acquisition.platform]))
        # Other formats, such as VRT, could make GDAL read a local file.
        is_geotiff = gdal.IdentifyDriverEx(source, gdal.OF_RASTER, ["GTiff"], []) is not None
        if not (is_geotiff and (layer := QgsRasterLayer(source, name, "gdal")).isValid()):
            text = tr("{}: {} cannot be opened as a GeoTIFF. Check the connection, then try again.")
            raise InputError(text.format(acquisition.service, redact_url(url)))
        metadata = layer.metadata()
        metadata.setRights([acquisition.credit])
        metadata.setLicenses([acquisition.licence] if acquisition.licence else [])
        layer.setMetadata(metadata)
        layer.moveToThread(QgsApplication.instance().thread())
        layers.append(layer)
    return layers

"""Finding a result's imagery among the project's layers."""

from __future__ import annotations

from qgis.core import QgsProject, QgsRasterLayer

from ...core.store.metadata import ImageryMetadata
from .layer_uris import get_raster_source


def list_project_rasters() -> list[QgsRasterLayer]:
    """Return the project's GDAL raster layers, sorted by name."""
    layers = QgsProject.instance().mapLayers().values()
    rasters = [
        layer for layer in layers if isinstance(layer, QgsRasterLayer) and layer.providerType() == "gdal"
    ]
    return sorted(rasters, key=lambda layer: (layer.name(), layer.source()))


def find_imagery_layers(imagery: ImageryMetadata | None) -> list[QgsRasterLayer]:
    """Return the project's layers that are the sources of `imagery`, in mosaic order (top first)."""
    by_source = {get_raster_source(layer): layer for layer in list_project_rasters()}
    return [by_source[source] for source in imagery.locate(by_source)] if imagery else []

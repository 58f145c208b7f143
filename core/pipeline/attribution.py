"""Reading the credit and licence that `core.catalog` writes into each downloaded file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..domain.downloads import to_cache_path
from ..domain.uris import get_url
from ..raster.dataset import Raster
from ..raster.reader import call_with_raster
from ..vector import vector_io
from ..vector.reader import get_layer_path

type Source = dict[str, str | None]


def describe_raster_sources(rasters: Sequence[Raster]) -> list[Source]:
    """Return the attribution and cache path of each local raster that has a `CREDIT` tag."""
    sources = []
    for raster in rasters:
        if get_url(raster.path) or not raster.path.endswith(".tif"):
            continue
        if source := _describe_source(call_with_raster(raster.path, lambda file: file.tags()), raster.day):
            sources.append({**source, "cache_path": to_cache_path(raster.path)})
    return sources


def describe_footprint_source(footprints: str | None) -> Source | None:
    """Return the attribution of a footprint extract, or None for any other layer."""
    if not footprints or not (path := get_layer_path(footprints)).endswith(".gpkg"):
        return None
    layer_names = [name for name, geometry_type in vector_io.list_layers(path) if geometry_type]
    if len(layer_names) != 1:  # An extract has exactly one layer.
        return None
    tags = vector_io.read_info(path, layer_names[0])["layer_metadata"] or {}
    source = _describe_source(tags, tags.get("RELEASE", "")[:10] or None)
    return {**source, "release": tags.get("RELEASE")} if source else None


def _describe_source(tags: Mapping[str, str], date: str | None) -> Source | None:
    if "CREDIT" not in tags:
        return None
    return {
        "date": date,
        **{key: tags.get(key.upper()) for key in ("credit", "licence", "service", "platform")},
    }

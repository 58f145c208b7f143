"""Writing the cache's GeoTIFFs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import rasterio

from .client import Client
from .errors import LimitError
from .records import Extract

# Lossless, so that the pixels equal the source's. Blocks that are never written occupy no space.
CREATION_OPTIONS = {
    "driver": "GTiff",
    "tiled": True,
    "compress": "deflate",
    "zlevel": 1,
    "predictor": 2,
    "sparse_ok": True,
    "bigtiff": "if_safer",
    "num_threads": "all_cpus",
}


def check_pixel_count(client: Client, description: str, pixel_count: float) -> None:
    if pixel_count > (limit := client.settings.limits.pixels):
        raise LimitError(
            f"The AOI spans {pixel_count:,.0f} pixels of {description}; the limit is {limit:,}. Reduce --aoi."
        )


@contextlib.contextmanager
def create_geotiff(client: Client, extract: Extract, profile: dict[str, Any]) -> Iterator[Any]:
    """Yield a dataset, tagged with the extract's provenance, that appears at `extract.path` on success."""
    tags = {
        "ACQUISITIONDATETIME": extract.date,
        "SERVICE": extract.service,
        "CREDIT": extract.credit,
        "LICENCE": extract.licence,
        "RELEASE": extract.release,
        "PLATFORM": extract.platform,
    }
    with (
        client.cache.write_atomically(Path(extract.path)) as temporary,
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True, GDAL_PAM_ENABLED=False, GDAL_CACHEMAX=128 * 2**20),
        rasterio.open(temporary, "w", **CREATION_OPTIONS, **profile) as dataset,
    ):
        dataset.update_tags(**{name: value for name, value in tags.items() if value})
        yield dataset

"""The metadata that describe how a result was made, and the checkpoint key that is derived from them."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import shapely

from ...models.metadata import OPTICAL, SAR
from ..domain.uris import get_file_name
from ..inference.model_loader import describe_model
from ..raster.dataset import Raster
from ..raster.mosaic import Scene
from ..raster.tiling import Tile
from ..registration.estimation import PreprocessedScene
from ..store.metadata import compute_fingerprint
from ..version import VERSION
from .attribution import describe_footprint_source, describe_raster_sources
from .inputs import Inputs, get_dates
from .method import Method


def describe_run(
    inputs: Inputs, method: Method, imagery: PreprocessedScene, core_px: int, halo_px: int
) -> dict[str, object]:
    """Return the metadata of a run. Results are shared, so file names omit their directories."""
    options, area, model = inputs.options, inputs.area, method.processor.model
    coverage = area.overlap if area.aoi_geometry is None else area.overlap.intersection(area.aoi_geometry)
    head = None if model.head is None else model.head.tolist()
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "engine_version": VERSION,
        "pre": _describe_imagery(inputs.pre, imagery.pre) if imagery.pre else None,
        "post": _describe_imagery(inputs.post, imagery.post),
        "image_date": inputs.post[0].day if len({raster.day for raster in inputs.post}) == 1 else None,
        "footprints": Path(options.footprints).name if options.footprints else None,
        "footprints_source": describe_footprint_source(options.footprints),
        "cloud_mask": options.cloud_mask and get_file_name(options.cloud_mask),
        "model": describe_model(model),
        "assessed_head": head,
        "head": head,
        "settings": {
            "crs": area.grid.crs.to_string(),
            "pixel_m": area.grid.pixel_m,
            "tile_px": core_px,
            "halo_px": halo_px,
            "buildings": "footprints" if options.footprints else method.options.buildings,
            "flips": method.options.flips,
            "thresholds": method.options.thresholds,
            "fusion": method.options.fusion,
            "changed": list(method.options.settings),
        },
        "aoi": None if area.aoi_geometry is None else area.grid.to_map(area.aoi_geometry).wkt,
        "coverage": area.grid.to_map(coverage).wkt,
        **({"shift_m": None} if imagery.date_offset is None else imagery.date_offset.to_metadata("shift")),
        "shift_peak": imagery.peak,
        **imagery.footprint_offset.to_metadata("footprint_shift"),
        "at_least": not (options.pre or options.footprints),
        "hazard": inputs.hazard,
    }


def _describe_imagery(rasters: Sequence[Raster], scene: Scene) -> dict[str, object]:
    return {
        "files": [get_file_name(raster.path) for raster in rasters],
        "fingerprints": [compute_fingerprint(raster.path) for raster in rasters],
        "dates": get_dates(rasters),
        "days": [raster.day for raster in rasters],
        "sensor": SAR if rasters[0].is_sar else OPTICAL,
        "pixel_m": round(max(raster.pixel_m for raster in rasters), 2),
        "bands": rasters[0].bands,
        "sources": describe_raster_sources(rasters),
        "stretch": asdict(scene.stretch),
    }


def compute_cache_key(
    metadata: Mapping[str, object], inputs: Inputs, geometries: shapely.STRtree, tiles: Sequence[Tile]
) -> str:
    """Hash everything that the tile results depend on.

    Rasters are identified by modification time. Layers are by geometry, since QGIS passes a new copy.
    """
    cloud_mask = inputs.cloud_mask
    paths = (
        [*inputs.raster_paths, cloud_mask.raster] if cloud_mask and cloud_mask.raster else inputs.raster_paths
    )
    modified_ns = [Path(path).stat().st_mtime_ns for path in paths if os.path.exists(path)]  # noqa: PTH110
    digest = hashlib.sha256(repr([{**metadata, "created": None}, modified_ns, tiles]).encode())
    for layer in (geometries, cloud_mask and cloud_mask.polygons):
        if layer:
            digest.update(shapely.get_coordinates(layer.geometries))
            digest.update(shapely.get_num_coordinates(layer.geometries))
    return digest.hexdigest()

"""A result as COCO detections in the pixels of its post-event image, as the BRIGHT challenge scores them."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
from faster_coco_eval.core import mask as rle
from rasterio.features import rasterize

from ..domain.grades import NOT_ASSESSED, THREE_GRADE_SCALE
from ..domain.uris import get_file_name
from ..errors import InputError
from ..io.atomic_write import write_atomically
from ..protocol.options import ExportOptions
from ..raster.mosaic import apply_offset
from ..results.reader import Result
from ..results.source_imagery import SourceImagery
from ..vector.projection import reproject

MAX_IMAGE_SIZE_PX = 4096  # Each mask is rasterized at the full image size.


def write_coco(result: Result, options: ExportOptions) -> None:
    """Write one run-length-encoded mask for each assessed building to `options.out`, in three categories."""
    imagery = result.metadata.after(None)
    scene = SourceImagery(result, options.imagery).open(imagery)
    if not (imagery and scene):
        raise InputError(
            "COCO results need the post-event image, which was not found. Pass --post, or load it in QGIS."
        )
    raster, *other_rasters = scene.mosaic.rasters
    if other_rasters or max(raster.height, raster.width) > MAX_IMAGE_SIZE_PX:
        raise InputError(
            f"COCO needs one image of up to {MAX_IMAGE_SIZE_PX} px; got {len(other_rasters) + 1}, the "
            f"first of {raster.width} × {raster.height} px. Assess each image separately."
        )
    image_id = _find_image_id(options.manifest, get_file_name(raster.path)) if options.manifest else 1
    geometries = apply_offset(reproject(result.shapes, result.crs, result.metric_crs), imagery.offset)
    categories = np.searchsorted([grade.level for grade in THREE_GRADE_SCALE], result.grade_index, "right")
    detections = []
    for geometry, level, category, score in zip(
        reproject(geometries, result.metric_crs, raster.crs),
        result.grade_index,
        categories.tolist(),
        result.scores().tolist(),
    ):
        if level == NOT_ASSESSED.level or geometry.is_empty:
            continue
        mask = rasterize(
            [geometry], (raster.height, raster.width), transform=raster.transform, dtype=np.uint8
        )
        if mask.any():
            encoded = rle.encode(np.asfortranarray(mask))
            detections.append(
                {
                    "image_id": image_id,
                    "category_id": category,
                    "score": round(score, 4),
                    "bbox": rle.toBbox(encoded).tolist(),
                    "segmentation": {"size": list(mask.shape), "counts": encoded["counts"].decode()},
                }
            )
    with write_atomically(Path(options.out)) as temporary_path:
        temporary_path.write_text(json.dumps(detections), "utf-8")


def _find_image_id(manifest: str, file_name: str) -> int:
    try:
        images = json.loads(Path(manifest).read_text("utf-8-sig"))["images"]
        return next(image["id"] for image in images if Path(image["file_name"]).name == file_name)
    except OSError, ValueError, LookupError, TypeError, StopIteration:
        raise InputError(
            f"--manifest must be a COCO file that lists the image {file_name}; got {manifest}."
        ) from None

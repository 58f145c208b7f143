"""Scene-wide parameters that are estimated from sample windows: each date's stretch, and the offsets."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import shapely
from rasterio.windows import Window

from ..array_types import Array
from ..domain.offsets import Offset
from ..errors import BlankImageryError
from ..protocol.messages import MessageCallback, Progress
from ..raster.grid import Area
from ..raster.mosaic import Mosaic, Scene, has_data
from ..raster.normalization import Stretch
from ..raster.opaque_cloud import fit_ground_stretch
from ..raster.sar_scaling import fit_sar_stretch
from ..raster.tiling import window_to_polygon
from .alignment import STAGE, Aligner, Alignment, read_sample
from .coarse_offset import COARSE_WINDOW_PX, estimate_coarse_offset
from .cross_correlation import MIN_FOOTPRINT_OFFSET_M, SEARCH_RADIUS_M

SAMPLE_PX = 352
STRETCH_SAMPLE_COUNT = 25
MAX_SAMPLE_ATTEMPTS = 2000
# Additional windows measure how the offset varies over a large scene.
EXTRA_SAMPLE_FRACTION = 1 / 16
EXTRA_SAMPLE_COUNT_LIMITS = (24, 800)


@dataclass(frozen=True)
class PreprocessedScene:
    """Both dates, stretched and co-registered."""

    pre: Scene | None  # Its offset moves it onto the post-event image.
    post: Scene
    date_offset: Offset | None  # None if no correlation peak is significant.
    footprint_offset: Offset  # It moves supplied footprints onto the post-event image.
    identical: bool  # The dates have equal pixels.
    peak: float | None = None  # The strength of the dates' correlation peak, in standard deviations.
    changed_windows: Sequence[Window] = ()  # Samples, in descending order of the change between the dates.


def preprocess_scene(
    pre: Mosaic | None,
    post: Mosaic,
    area: Area,
    footprints: shapely.STRtree | None,
    emit_message: MessageCallback,
) -> PreprocessedScene:
    """Fit each date's stretch, and co-register `pre` and `footprints`, in grid pixels, to `post`.

    Raises:
        BlankImageryError: No sampled pixel is valid on every date.
    """
    mosaics = [pre, post] if pre else [post]
    grid, windows = area.grid, _iterate_windows(area, SAMPLE_PX)
    emit_message(Progress(STAGE, 0))
    attempts = (read_sample(mosaics, grid, window) for window in islice(windows, MAX_SAMPLE_ATTEMPTS))
    if not (samples := list(islice(filter(None, attempts), STRETCH_SAMPLE_COUNT))):
        raise BlankImageryError(
            "The imagery is blank, or the valid pixels of --pre and --post do not overlap. Give images of "
            "the same area."
        )
    scenes = [
        Scene(mosaic, _fit_stretch(mosaic, [sample.images[index] for sample in samples], grid.pixel_m))
        for index, mosaic in enumerate(mosaics)
    ]
    # Layover displaces a building's backscatter from its footprint, so footprints are never matched to SAR.
    if not pre and (footprints is None or post.is_sar):
        return PreprocessedScene(None, scenes[0], None, Offset(), False)
    is_identical = bool(pre) and all(
        np.array_equal(sample.images[0], sample.images[1], equal_nan=True) for sample in samples
    )

    extra_windows = _select_extra_windows(windows, area, footprints)
    aligner = Aligner(scenes, grid, footprints, [*samples, *extra_windows], emit_message)
    best = initial = aligner.measure_alignment(Offset())
    if pre and not is_identical:
        best = _try_coarse_offset(aligner, initial, area)
    if best.date_offset and best.date_offset.is_spatially_varying:
        best = aligner.measure_alignment(best.date_offset)  # The variation blurred the first pass's peaks.
    return PreprocessedScene(
        pre=replace(scenes[0], offset=best.date_offset or Offset()) if pre else None,
        post=scenes[-1],
        date_offset=best.date_offset,
        footprint_offset=_choose_footprint_offset(initial, best),
        identical=is_identical,
        peak=best.peak if pre else None,
        changed_windows=best.changed_windows,
    )


def _fit_stretch(mosaic: Mosaic, images: Sequence[Array], pixel_m: float) -> Stretch:
    data_type = mosaic.rasters[0].data_type
    if not mosaic.is_sar:
        return fit_ground_stretch(images, pixel_m, data_type)
    return fit_sar_stretch(np.concatenate([image[has_data(image)][::5, 0] for image in images]), data_type)


def _try_coarse_offset(aligner: Aligner, initial: Alignment, area: Area) -> Alignment:
    """Rows of similar houses also match at a wrong offset, so a peak in `initial` is not conclusive."""
    pre, post = aligner.scenes
    coarse_offset = estimate_coarse_offset(pre, post, area.grid, _iterate_windows(area, COARSE_WINDOW_PX))
    if not coarse_offset or max(map(abs, coarse_offset.mean)) <= SEARCH_RADIUS_M / 2:
        return initial
    candidate = aligner.measure_alignment(coarse_offset)
    is_better = candidate.residual is not None and (initial.residual is None or candidate.peak > initial.peak)
    return candidate if is_better else initial


def _choose_footprint_offset(initial: Alignment, best: Alignment) -> Offset:
    offset = best.footprint_offset
    # Footprints that were digitised on the pre-event image are out of range once it has been moved far.
    if (
        best.date_offset
        and initial.footprint_residual is not None
        and initial.footprint_peak > best.footprint_peak
    ):
        offset = initial.footprint_residual + best.date_offset
    return Offset() if math.hypot(*offset.mean) + offset.spread_m < MIN_FOOTPRINT_OFFSET_M else offset


def _select_extra_windows(
    windows: Iterator[Window], area: Area, footprints: shapely.STRtree | None
) -> list[Window]:
    if footprints is not None:
        windows = (window for window in windows if len(footprints.query(window_to_polygon(window))))
    count = np.clip(area.overlap.area / SAMPLE_PX**2 * EXTRA_SAMPLE_FRACTION, *EXTRA_SAMPLE_COUNT_LIMITS)
    return list(islice(windows, int(count)))


def _iterate_windows(area: Area, size_px: int) -> Iterator[Window]:
    """Yield the square windows that intersect the overlap, in a seeded random order."""
    grid = area.grid
    row_count, column_count = math.ceil(grid.height / size_px), math.ceil(grid.width / size_px)
    full_extent = Window(0, 0, grid.width, grid.height)
    shapely.prepare(area.overlap)
    for cell in np.random.default_rng(0).permutation(row_count * column_count):
        row, column = divmod(int(cell), column_count)
        window = Window(column * size_px, row * size_px, size_px, size_px)
        if area.overlap.intersects(window_to_polygon(window)):
            yield window.intersection(full_extent)

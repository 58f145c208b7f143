"""The coarse stage of the search for the offset between the dates. The fine stage verifies its result."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

from rasterio.windows import Window

from ..domain.offsets import Offset
from ..raster.grid import Grid
from ..raster.mosaic import Scene
from ..raster.tiling import reduce_grid
from .cross_correlation import compute_edge_directions, correlate_edges, find_best_offset

MAX_OFFSET_M = 100.0
COARSE_SEARCH_M = MAX_OFFSET_M + 8  # A peak on the border of the search range is rejected.
COARSE_PIXEL_M = 1.0
COARSE_WINDOW_PX = 1056  # In grid pixels.
MIN_CANDIDATE_PEAK = (
    3.5  # In standard deviations. Noise can reach it, so the fine stage must confirm the peak.
)
MAX_WINDOW_COUNT = 6
MAX_READ_COUNT = 60


def estimate_coarse_offset(pre: Scene, post: Scene, grid: Grid, windows: Iterable[Window]) -> Offset | None:
    """Return a candidate offset, of up to `MAX_OFFSET_M` on each axis, that moves `pre` onto `post`.

    `windows` are the windows of `grid` to sample, in order. The result is None if no peak is significant.
    """
    factor = max(1, round(COARSE_PIXEL_M / grid.pixel_m))
    pixel_m = factor * grid.pixel_m
    coarse_grids = (reduce_grid(grid.crop(window), factor) for window in islice(windows, MAX_READ_COUNT))
    pairs = ((pre.read(coarse_grid), post.read(coarse_grid)) for coarse_grid in coarse_grids)
    correlations = (
        correlate_edges(
            compute_edge_directions(pre_window.image[..., 1], pre_window.has_data),
            compute_edge_directions(post_window.image[..., 1], post_window.has_data, post.mosaic.is_sar),
            pixel_m,
            COARSE_SEARCH_M,
        )
        for pre_window, post_window in pairs
        if pre_window.has_data.any() and post_window.has_data.any()
    )
    sampled = list(islice(correlations, MAX_WINDOW_COUNT))
    offset = find_best_offset(sum(sampled[1:], sampled[0]), pixel_m, MIN_CANDIDATE_PEAK) if sampled else None
    return None if offset is None else Offset(offset)

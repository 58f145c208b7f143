"""Inference from the other date of an image's band order, and of whether a greyscale image is optical."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import cv2
import numpy as np
import shapely
from rasterio.windows import Window

from ..array_types import Array
from ..domain.uris import redact_url
from ..errors import InputError
from .bands import BandOrder
from .dataset import Raster
from .grid import Area, Grid
from .mosaic import Mosaic, has_data
from .optical_evidence import downsample_to_cells, is_optical_pair, is_overcast

SAMPLE_PX = 512
SAMPLE_COUNT = 4
MAX_SAMPLE_ATTEMPTS = 64
MIN_VALID_PIXELS = 32**2
MIN_COLOUR_CORRELATION = 0.2
MIN_ADVANTAGE = {BandOrder.UNKNOWN: 0.15, BandOrder.ASSUMED: 0.2}  # In correlation, over the next best order.


def resolve_imagery(
    pre: Sequence[Raster], post: Sequence[Raster], area: Area, is_sensor_declared: bool
) -> tuple[list[Raster], list[Raster]]:
    """Return `pre` and `post` with each undeclared band order inferred from the other date.

    `is_sensor_declared` says that the user gave --sensor or --post-bands. Raises InputError if a band order
    cannot be inferred, or if the post-event imagery is greyscale and could be SAR.
    """
    resolved_pre = _resolve_band_order(pre, post, area, "--pre-bands")
    resolved_post = _resolve_band_order(post, resolved_pre, area, "--post-bands")
    if not (is_sensor_declared or post[0].is_sar):
        _check_optical(resolved_pre, resolved_post, area)
    return resolved_pre, resolved_post


def _resolve_band_order(
    rasters: Sequence[Raster], other_date: Sequence[Raster], area: Area, flag: str
) -> list[Raster]:
    references = [
        raster for raster in other_date if raster.band_order != BandOrder.UNKNOWN and not raster.is_sar
    ]
    declared = [raster for raster in references if raster.band_order == BandOrder.DECLARED]
    inferred: dict[tuple[int, BandOrder], tuple[int, ...]] = {}
    for raster in rasters:
        key = raster.band_count, raster.band_order
        if raster.band_order != BandOrder.DECLARED and key not in inferred:
            # Tiles of one layout are one product, so they share a band order.
            tiles = [tile for tile in rasters if (tile.band_count, tile.band_order) == key]
            is_unknown = raster.band_order == BandOrder.UNKNOWN
            bands = _infer_bands(tiles, references if is_unknown else declared, area)
            if is_unknown and not bands:
                raise InputError(
                    f"{redact_url(raster.path)} does not say which of its {raster.band_count} bands are red, "
                    f"green and blue, and the other date does not show it. Give them with {flag}: 3,2,1 for "
                    "blue, green, red and infrared; 1,2,3 for red, green, blue and infrared."
                )
            inferred[key] = bands or raster.bands
    return [
        replace(raster, bands=inferred.get((raster.band_count, raster.band_order), raster.bands))
        for raster in rasters
    ]


def _infer_bands(tiles: Sequence[Raster], references: Sequence[Raster], area: Area) -> tuple[int, ...] | None:
    """Return the bands whose chroma clearly correlates best with that of `references`, or None."""
    samples = list(_read_samples(tiles, references, area))
    if not samples:
        return None
    last_band = min(tiles[0].band_count, 6) if tiles[0].band_order == BandOrder.UNKNOWN else 3
    runs = [(first, first + 1, first + 2) for first in range(1, last_band - 1)]
    candidates = dict.fromkeys([tiles[0].bands, *runs, *(run[::-1] for run in runs)])
    scores = {}
    for bands in candidates:
        mosaic = Mosaic([replace(tile, bands=bands) for tile in tiles], area.grid.crs)
        scores[bands] = np.mean(
            [_correlate_chroma(mosaic.read(grid)[0], reference) for grid, _, reference in samples]
        )
    best, runner_up, *_ = sorted(scores, key=scores.__getitem__, reverse=True)
    is_clear = scores[best] - scores[runner_up] >= MIN_ADVANTAGE[tiles[0].band_order]
    return best if is_clear and scores[best] >= MIN_COLOUR_CORRELATION else None


def _check_optical(pre: Sequence[Raster], post: Sequence[Raster], area: Area) -> None:
    """Raise `InputError` if greyscale post-event imagery shows no evidence that it is not despeckled SAR."""
    greyscale = [raster for raster in post if raster.is_greyscale and not raster.is_panchromatic]
    if not greyscale:
        return
    colour_pre = [raster for raster in pre if not raster.is_greyscale]
    pairs = [sample[1:] for sample in _read_samples(greyscale, colour_pre, area)]
    if pairs:
        is_optical = is_optical_pair(pairs)
    else:
        images = [image for _, image, _ in _read_samples(greyscale, greyscale, area)]
        is_optical = not images or is_overcast(images)
    if not is_optical:
        raise InputError(
            f"{redact_url(greyscale[0].path)} is greyscale, and may be SAR, which an optical model would "
            "grade incorrectly. If it is SAR, give --sensor sar. If it is panchromatic, give "
            "--sensor optical or --post-bands 1,1,1."
        )


def _read_samples(
    rasters: Sequence[Raster], references: Sequence[Raster], area: Area
) -> Iterator[tuple[Grid, Array, Array]]:
    """Yield up to SAMPLE_COUNT windows in which both dates have data, with each date's (height, width, 3)."""
    if not references:
        return
    grid = area.grid
    mosaics = Mosaic(rasters, grid.crs), Mosaic(references, grid.crs)
    columns, rows = np.mgrid[: grid.width : SAMPLE_PX, : grid.height : SAMPLE_PX].reshape(2, -1)
    boxes = shapely.box(columns, rows, columns + SAMPLE_PX, rows + SAMPLE_PX)
    covered = shapely.union_all([raster.compute_extent(grid.crs) for raster in rasters])
    overlap = area.overlap.intersection(grid.to_pixels(covered))
    indexes = np.random.default_rng(0).permutation(shapely.STRtree(boxes).query(overlap, "intersects"))

    def read_sample(index: int) -> tuple[Grid, Array, Array] | None:
        # The last window of a row or column is moved inwards, so that none is a sliver.
        width, height = min(SAMPLE_PX, grid.width), min(SAMPLE_PX, grid.height)
        column, row = (
            min(int(columns[index]), grid.width - width),
            min(int(rows[index]), grid.height - height),
        )
        sample_grid = grid.crop(Window(column, row, width, height))
        image, reference = (mosaic.read(sample_grid)[0] for mosaic in mosaics)
        valid_count = np.count_nonzero(has_data(image) & has_data(reference))
        return (sample_grid, image, reference) if valid_count >= MIN_VALID_PIXELS else None

    yield from islice(filter(None, map(read_sample, indexes[:MAX_SAMPLE_ATTEMPTS])), SAMPLE_COUNT)


def _correlate_chroma(image: Array, reference: Array) -> float:
    """Return the mean correlation, from -1 to 1, of the red-blue and the green-magenta components."""
    image, reference = (cv2.blur(downsample_to_cells(pixels), (3, 3)) for pixels in (image, reference))
    valid = has_data(image) & has_data(reference)
    if np.count_nonzero(valid) < 3:
        return 0.0
    chroma, reference_chroma = (_compute_chroma(pixels[valid]) for pixels in (image, reference))
    return float((chroma * reference_chroma).mean())


def _compute_chroma(pixels: Array) -> Array:
    """Map (count, 3) to (count, 2), independent of each band's gain and offset, and of brightness."""
    standardised = _standardise(pixels.astype(np.float64))
    chroma = standardised @ np.array([[1, -0.5], [0, 1], [-1, -0.5]])
    brightness = _standardise(standardised.mean(1, keepdims=True))
    return _standardise(chroma - brightness * (brightness * chroma).mean(0))


def _standardise(values: Array) -> Array:
    return (values - values.mean(0)) / (values.std(0) + 1e-6)

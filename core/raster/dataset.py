"""The description of one raster file, and windowed reads from it."""

from __future__ import annotations

import datetime
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from affine import Affine
from pyproj import CRS
from rasterio.enums import ColorInterp, Resampling
from rasterio.windows import Window

from ..array_types import Array, Mask
from ..domain.uris import parse_source, redact_url
from ..errors import InputError
from ..protocol.options import Sources, list_sources
from ..vector.projection import CONTINENTAL_SIZE_M, compute_raster_extent
from .bands import BandOrder, find_colour_bands, parse_bands
from .collars import find_blank_pixels, find_collar
from .nodata import find_fill, is_certain_fill, read_bands, select_fill_values
from .reader import OPEN_ATTEMPTS, call_with_raster, find_remote_mask
from .sar_detection import (
    check_geocoded_sar,
    check_not_sar,
    create_ungeocoded_error,
    has_equal_bands,
    is_labelled_panchromatic,
)
from .sar_scaling import SarScaling, read_polarisations
from .validation import check_complete, check_source, get_validated_crs, get_validated_pixel_size

IMAGERY_SUFFIXES = (".tif", ".tiff", ".jp2", ".img")
SECONDARY_SUFFIXES = (".jpg", ".jpeg", ".png", ".vrt")  # Beside imagery, these are browse images or indexes.
SUFFIXES = IMAGERY_SUFFIXES + SECONDARY_SUFFIXES
OVERVIEW_PX = 1024
TILE_SERVICE_DRIVERS = ("WMS", "WMTS")  # Their extent is nominal: most of its tiles may not exist.


class _Overview(NamedTuple):
    white_collar: Mask  # (height, width), at most OVERVIEW_PX on each axis.
    fill_values: tuple[int, ...]


@dataclass(frozen=True)
class Raster:
    """The metadata of one raster source. It holds no open file, so it can be sent to other processes."""

    path: str
    crs: CRS
    transform: Affine
    height: int
    width: int
    bands: tuple[int, ...]  # Red, green and blue, or the polarisations. A grey or palette band is repeated.
    data_type: str
    pixel_m: float  # The longer side of a pixel, on the ground.
    date: str | None  # The acquisition date, optionally with a time.
    sar_scaling: SarScaling | None = None
    band_count: int = 3
    band_order: BandOrder = BandOrder.DECLARED
    is_greyscale: bool = False
    is_panchromatic: bool = False  # It is greyscale, and its metadata or name says that it is optical.
    is_tile_service: bool = False
    mask_url: str | None = None  # A remote `.msk` sidecar.

    @property
    def file_path(self) -> str:
        """The local file that holds this raster, which may be a subdataset, or else its source."""
        return parse_source(self.path).file_path or self.path

    @property
    def is_sar(self) -> bool:
        return self.sar_scaling is not None

    @property
    def is_continental(self) -> bool:
        return max(self.height, self.width) * self.pixel_m > CONTINENTAL_SIZE_M

    @property
    def day(self) -> str | None:
        """The acquisition date as YYYY-MM-DD."""
        return self.date and self.date[:10]

    def compute_extent(self, crs: CRS) -> shapely.Polygon:
        """Return the raster's extent in `crs`."""
        return compute_raster_extent(self.transform, (self.height, self.width), self.crs, crs)

    def read(self, window: Window, downsample_factor: int) -> tuple[Array, Mask]:
        """Return `window` as (height, width, 3) float32 in the file's units, and its valid pixels."""
        shape = math.ceil(window.height / downsample_factor), math.ceil(window.width / downsample_factor)
        pixel_m = self.pixel_m * downsample_factor
        bands, valid = self._read_declared(window, shape, Resampling.average, pixel_m)
        if self.sar_scaling:
            bands, valid = self.sar_scaling.convert_bands(
                bands, valid & ~is_certain_fill(bands).any(0), pixel_m
            )
            return bands.transpose(1, 2, 0).astype(np.float32, order="C"), valid
        valid &= ~find_fill(
            np.where(valid, bands, 0), lambda: self._overview.fill_values, downsample_factor > 1
        )
        valid &= ~find_blank_pixels(bands, pixel_m, lambda: self._sample_collar(window, shape))
        return np.where(valid, bands, 0).transpose(1, 2, 0).astype(np.float32, order="C"), valid

    def _sample_collar(self, window: Window, shape: tuple[int, int]) -> Mask:
        """Return the overview's white collar within `window`, resampled to `shape`."""
        collar = self._overview.white_collar
        rows, columns = (
            (np.linspace(span[0], span[1], count, endpoint=False) * overview_px / full_px).astype(int)
            for span, count, overview_px, full_px in zip(
                window.toranges(), shape, collar.shape, (self.height, self.width)
            )
        )
        return collar[rows[:, None], columns]

    @cached_property
    def _overview(self) -> _Overview:
        if self.is_tile_service:
            return _Overview(np.zeros((1, 1), bool), ())
        shape = min(self.height, OVERVIEW_PX), min(self.width, OVERVIEW_PX)
        pixel_m = self.pixel_m * self.width / shape[1]
        bands, valid = self._read_declared(None, shape, Resampling.nearest, pixel_m)
        return _Overview(find_collar(bands, valid), select_fill_values(bands, valid))

    def _read_declared(
        self, window: Window | None, shape: tuple[int, int], resampling: Resampling, pixel_m: float
    ) -> tuple[Array, Mask]:
        """Return (bands, height, width), and the pixels that the file does not declare missing."""
        bands, valid = call_with_raster(
            self.path, lambda dataset: read_bands(dataset, self.bands, window, shape, resampling, pixel_m)
        )
        if self.mask_url:
            valid &= call_with_raster(
                self.mask_url,
                lambda mask: mask.read(window=window, out_shape=(mask.count, *shape)).all(0),
                credentials_of=self.path,
            )
        return bands, valid


def open_rasters(
    sources: Sources,
    bands: str | None = None,
    day: str | None = None,
    is_sar: bool = False,
) -> list[Raster]:
    """Validate and describe the rasters of one date.

    Args:
        sources: Files, URLs, GDAL dataset names or directories. A directory's files are sorted by name.
        bands: The value of --pre-bands or --post-bands.
        day: The date, as YYYY-MM-DD, of the rasters whose metadata has none.
        is_sar: Whether the rasters are declared to be SAR.

    Raises:
        InputError: A raster is unreadable or unsuitable, or `bands` or `day` is invalid.
    """
    rasters = [
        _open_raster(path, bands, is_sar) for source in list_sources(sources) for path in _list_paths(source)
    ]
    _check_data_types(rasters)
    try:
        day = day and datetime.date.fromisoformat(day.strip()).isoformat()
    except ValueError:
        raise InputError(f"--post-date '{day}' is no date. Give YYYY-MM-DD, such as 2024-02-06.") from None
    return [replace(raster, date=raster.date or day) for raster in rasters]


def _list_paths(source: str) -> list[str]:
    if not os.path.isdir(source):  # noqa: PTH112 (Path raises on a long URL)
        return [source]
    paths = [path for path in sorted(Path(source).iterdir()) if not path.name.startswith(".")]
    for suffixes in (IMAGERY_SUFFIXES, SECONDARY_SUFFIXES):
        if matches := [str(path) for path in paths if path.suffix.lower() in suffixes]:
            return matches
    raise InputError(
        f"The directory {source} holds no rasters ({', '.join(SUFFIXES)}). Subdirectories are not searched."
    )


def _check_data_types(rasters: Sequence[Raster]) -> None:
    """One stretch applies to the whole scene, so its tiles must have the same units."""
    for raster in rasters:
        if raster.data_type != rasters[0].data_type:
            raise InputError(
                f"{redact_url(rasters[0].path)} is {rasters[0].data_type} and {redact_url(raster.path)} is "
                f"{raster.data_type}. Give only the tiles of one product."
            )


def _open_raster(path: str, bands: str | None, is_sar: bool) -> Raster:
    check_source(path, "imagery")
    raster = call_with_raster(
        path, lambda dataset: _describe_dataset(dataset, path, bands, is_sar), OPEN_ATTEMPTS
    )
    return replace(raster, mask_url=find_remote_mask(path))


def _describe_dataset(dataset: Any, path: str, bands: str | None, is_sar: bool) -> Raster:
    name = redact_url(path)
    if dataset.dtypes[0].startswith("complex"):
        raise create_ungeocoded_error(name, "complex")
    if is_sar and not dataset.crs:
        raise create_ungeocoded_error(name, "not georeferenced")
    crs = get_validated_crs(dataset, path)
    pixel_m = get_validated_pixel_size(dataset, crs, path)
    is_tile_service = dataset.driver in TILE_SERVICE_DRIVERS
    if not is_tile_service:
        check_complete(dataset, path)
    if bands:
        band_indexes, band_order = parse_bands(dataset, name, bands, is_sar), BandOrder.DECLARED
    elif is_sar:
        band_indexes, band_order = read_polarisations(dataset), BandOrder.DECLARED
    else:
        band_indexes, band_order = find_colour_bands(dataset)
    is_greyscale = False
    if is_sar:
        check_geocoded_sar(dataset, name)
    elif not (bands or is_tile_service or ColorInterp.palette in dataset.colorinterp):
        check_not_sar(dataset, name)
        is_greyscale = len(set(band_indexes)) == 1 or has_equal_bands(dataset, band_indexes)
    return Raster(
        path=path,
        crs=crs,
        transform=dataset.transform,
        height=dataset.height,
        width=dataset.width,
        bands=band_indexes,
        data_type=dataset.dtypes[0],
        pixel_m=pixel_m,
        date={**dataset.tags(), **dataset.tags(ns="IMAGERY")}.get("ACQUISITIONDATETIME"),
        sar_scaling=SarScaling.from_dataset(dataset, band_indexes) if is_sar else None,
        band_count=dataset.count,
        band_order=band_order,
        is_greyscale=is_greyscale,
        is_panchromatic=is_greyscale and is_labelled_panchromatic(dataset, name),
        is_tile_service=is_tile_service,
    )

"""Distinguishing SAR files from optical ones, by their metadata and their speckle."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from rasterio.enums import ColorInterp
from rasterio.windows import Window

from ..domain.uris import get_file_name
from ..errors import InputError
from .collars import NOISE_LEVELS, select_wide_components
from .nodata import is_certain_fill

SAMPLE_PX = 256
SAMPLE_POSITIONS = ((0.5, 0.5), (0.25, 0.25), (0.75, 0.75), (0.25, 0.75), (0.75, 0.25))
SAR_METADATA = re.compile(
    r"polari[sz]ation|(sigma|beta|gamma)[ _]?(0|nought)|\"collect\"|(?<![a-z])(sar|hh|hv|vh|vv)(?![a-z])",
    re.IGNORECASE,
)
SAR_FILE_NAME = re.compile(r"CAPELLA_C\d|_UMBRA-\d|ICEYE_")
SLANT_RANGE_METADATA = re.compile(r"\"type\":\s*\"(slant_plane|pfa)\"|slant[ _]range", re.IGNORECASE)
# The word, or Maxar's terms: the band P, a product code such as P2AS, and WorldView-1 and its catalog IDs.
PANCHROMATIC_LABEL = re.compile(
    r"panchro|(?<![a-z0-9])(pan|band_p|p[123][a-z]s|wv0?1|worldview.?1|102001[0-9a-f]{10})(?![a-z0-9])",
    re.IGNORECASE,
)
MAX_POLARISATION_COUNT = 4
BLOCK_PX = 12
# The local noise of the smoothest tenth of an image, over its level. For decibels, over its range too.
LINEAR_NOISE_TO_LEVEL, LOG_NOISE_TO_LEVEL, LOG_NOISE_TO_RANGE = 0.2, 0.09, 0.05
MIN_LOG_SKEWNESS = 0.5  # A dark forest is as noisy as speckle in decibels, but its noise is symmetric.


def create_ungeocoded_error(name: str, condition: str) -> InputError:
    """Return the error for the SAR file `name`, whose `condition` is, for example, "complex"."""
    return InputError(
        f"{name} is radar data that is {condition}. Order the geocoded product (Capella's GEO or GEC, "
        "Umbra's GEC), or terrain-correct it, for example in SNAP."
    )


def check_geocoded_sar(dataset: Any, name: str) -> None:
    """Raise `InputError` if `dataset`, which is declared as SAR, is in slant range or is a colour image."""
    if SLANT_RANGE_METADATA.search(_join_metadata(dataset)):
        raise create_ungeocoded_error(name, "in slant range")
    if _is_colour(dataset):
        raise InputError(f"{name} is a colour image, not SAR. Use --sensor optical, or give the SAR file.")


def check_not_sar(dataset: Any, name: str) -> None:
    """Raise `InputError` if the metadata, the `name` or the speckle of `dataset` shows that it is SAR."""
    if _is_colour(dataset):
        return
    has_sar_metadata = SAR_METADATA.search(_join_metadata(dataset)) or SAR_FILE_NAME.search(name)
    if has_sar_metadata or (dataset.count <= MAX_POLARISATION_COUNT and _is_speckled(dataset)):
        raise InputError(
            f"{name} is radar, by its {'metadata' if has_sar_metadata else 'speckle'}, which an optical "
            "model cannot grade. Give SAR as --post, with --sensor sar. If the image is optical, give its "
            "bands as --pre-bands 1,1,1 or --post-bands 1,1,1."
        )


def is_labelled_panchromatic(dataset: Any, name: str) -> bool:
    """Return whether the metadata of `dataset`, or the file name in `name`, says that it is panchromatic."""
    labels = [
        get_file_name(name),
        _join_metadata(dataset),
        dataset.colorinterp[0].name,
        *dataset.tags(1).values(),
        *dataset.tags(ns="IMAGERY").values(),
    ]
    return dataset.tags(ns="IMD").get("bandId") == '"P"' or any(map(PANCHROMATIC_LABEL.search, labels))


def has_equal_bands(dataset: Any, band_indexes: tuple[int, ...]) -> bool:
    """Return whether the bands hold one greyscale image. A file whose samples are all uniform does not."""
    tolerance = NOISE_LEVELS if dataset.dtypes[0] == "uint8" else 0
    has_texture = False
    for sample in read_samples(dataset, band_indexes):
        values = sample.filled(0).astype(np.float64)
        if np.ptp(values, axis=0).max() > tolerance:
            return False
        has_texture |= bool(np.ptp(values) > tolerance)
    return has_texture


def read_samples(dataset: Any, band_indexes: tuple[int, ...]) -> Iterator[Any]:
    """Yield up to five windows of `dataset` as masked arrays, (bands, height, width), in the file's units."""
    height, width = min(dataset.height, SAMPLE_PX), min(dataset.width, SAMPLE_PX)
    corners = {
        (int((dataset.width - width) * x), int((dataset.height - height) * y)) for x, y in SAMPLE_POSITIONS
    }
    for corner in sorted(corners, reverse=True):  # The last block is still cached.
        sample = dataset.read(band_indexes, window=Window(*corner, width, height), masked=True)
        yield np.ma.masked_where(is_certain_fill(sample.data), sample)


def _is_speckled(dataset: Any) -> bool:
    """An optical image has smooth regions, such as roads and roofs. A speckled one has none."""
    statistics, kernel = [], np.ones((BLOCK_PX,) * 2, np.uint8)
    for sample in read_samples(dataset, (1,)):
        image = np.nan_to_num(sample[0].astype(np.float32).filled(0), posinf=0, neginf=0)
        is_interior = cv2.dilate(select_wide_components(image == 0, BLOCK_PX).view(np.uint8), kernel) == 0
        detail = image - cv2.blur(image, (5, 5))
        noise, level = cv2.blur(np.abs(detail), kernel.shape), np.abs(cv2.blur(image, kernel.shape))
        statistics.append(np.stack([image, detail, noise, level])[:, is_interior])
    values, detail, noise, level = np.hstack(statistics)
    if len(values) < (4 * BLOCK_PX) ** 2:
        return False
    noise_to_level = np.percentile(noise / (level + 1e-12), 10)
    noise_to_range = np.percentile(noise, 10) / (np.ptp(np.percentile(values, (1, 99))) + 1e-12)
    is_skewed = abs(np.mean((detail / (noise + 1e-12)) ** 3)) > MIN_LOG_SKEWNESS
    is_log_speckle = noise_to_level > LOG_NOISE_TO_LEVEL and noise_to_range > LOG_NOISE_TO_RANGE and is_skewed
    return bool(noise_to_level > LINEAR_NOISE_TO_LEVEL or is_log_speckle)


def _is_colour(dataset: Any) -> bool:
    """Polarisations are neither marked as colours nor delivered as three 8-bit bands."""
    if dataset.count < 3 or not (dataset.dtypes[0] == "uint8" or ColorInterp.red in dataset.colorinterp):
        return False
    samples = read_samples(dataset, (1, 2, 3))
    return any(np.ptp(sample.filled(0), axis=0).max() > NOISE_LEVELS for sample in samples)


def _join_metadata(dataset: Any) -> str:
    tags = dataset.tags()
    return " ".join(map(str, [*tags.keys(), *tags.values(), *filter(None, dataset.descriptions)]))

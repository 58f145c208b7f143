"""Which values of a cloud mask raster mean that the ground is visible."""

from __future__ import annotations

import re

import numpy as np

from ..array_types import Array

MAXAR_NO_DATA, MAXAR_CLEAR, MAXAR_CLOUD, MAXAR_SHADOW = MAXAR_CLASSES = (0, 1, 2, 3)
MAXAR_FILE_NAME = re.compile(r"[0-9A-F]{16}-clouds\.tif$", re.IGNORECASE)  # It starts with a catalog ID.
MAX_NO_DATA_FRACTION = 0.05


def choose_clear_values(
    name: str, classes: Array, values_on_imagery: Array, nodata: float | None
) -> tuple[int, ...]:
    """Return (0, 1) for a mask with Maxar's classes, and (0,) for any other.

    Args:
        name: The file's name.
        classes: The distinct values in the file.
        values_on_imagery: A sample of the mask over the imagery, where Maxar's nodata class is rare.
        nodata: The file's nodata value.
    """
    if not np.isin(classes, MAXAR_CLASSES).all():
        return (0,)
    zero_is_rare = (values_on_imagery == 0).sum() <= MAX_NO_DATA_FRACTION * len(values_on_imagery)
    has_suffix = name.lower().endswith("-clouds.tif")
    if np.isin(classes, (MAXAR_CLOUD, MAXAR_SHADOW)).any():
        is_maxar = has_suffix or zero_is_rare or nodata == MAXAR_NO_DATA
    else:  # A binary mask has the same values as a cloudless one of Maxar's.
        is_maxar = bool(MAXAR_FILE_NAME.search(name)) or (has_suffix and zero_is_rare)
    return (MAXAR_NO_DATA, MAXAR_CLEAR) if is_maxar else (0,)

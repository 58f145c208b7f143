"""Which bands of a raster are red, green and blue, by the user's option or by the file's metadata."""

from __future__ import annotations

import contextlib
import re
from enum import Enum, auto
from typing import Any

from rasterio.enums import ColorInterp

from ..errors import InputError

WORLDVIEW_RGB = (5, 3, 2)
COLOUR_NAMES = ("red", "green", "blue")
WAVELENGTH_RANGES_NM = ((620, 690), (520, 580), (450, 515))
NAME_TAGS = (
    "bandname",
    "name",
    "commonname",
    "description",
    "longname",
    "colorinterp",
    "colorinterpretation",
)
WAVELENGTH_TAGS = ("wavelength", "centralwavelengthum", "centerwavelength", "wavelengthmin", "wavelengthmax")
OTHER_BAND_WORDS = {"edge", "coastal", "deep", "infra", "near"}


class BandOrder(Enum):
    """How a raster's red, green and blue bands were determined."""

    DECLARED = auto()  # By the user or the metadata.
    ASSUMED = auto()  # By convention. It applies unless the other date contradicts it.
    UNKNOWN = auto()  # RGB first and BGR first are both common. It must be inferred or given.


def parse_bands(dataset: Any, name: str, text: str, is_sar: bool) -> tuple[int, ...]:
    """Parse the value of --pre-bands or --post-bands into band indexes, which count from 1."""
    tokens = text.replace(",", " ").split()
    has_valid_count = bool(tokens) if is_sar else len(tokens) == 3
    if not has_valid_count or not all(
        token.isdecimal() and 1 <= int(token) <= dataset.count for token in tokens
    ):
        expected = "its polarisations, as numbers" if is_sar else "three numbers"
        raise InputError(
            f"The bands '{text}' (--pre-bands or --post-bands) are invalid for {name}. Give {expected} from "
            f"1 to {dataset.count}."
        )
    return tuple(int(token) for token in tokens)


def find_colour_bands(dataset: Any) -> tuple[tuple[int, ...], BandOrder]:
    """Return the indexes of the red, green and blue bands. A grey or palette band is returned three times."""
    tags = [_read_band_tags(dataset, index) for index in dataset.indexes]
    # Names come first: GDAL marks the first three bands of any 8-bit file as red, green and blue.
    for colours in (
        [_parse_colour(description or "") for description in dataset.descriptions],
        *([_parse_colour(band_tags.get(key, "")) for band_tags in tags] for key in NAME_TAGS),
        [_get_colour_by_wavelength(band_tags) for band_tags in tags],
    ):
        if set(COLOUR_NAMES) <= set(colours):
            return tuple(colours.index(colour) + 1 for colour in COLOUR_NAMES), BandOrder.DECLARED
    interpretations = [interpretation.name for interpretation in dataset.colorinterp]
    if set(COLOUR_NAMES) <= set(interpretations):
        indexes = tuple(interpretations.index(colour) + 1 for colour in COLOUR_NAMES)
        may_be_default = indexes == (1, 2, 3) and dataset.count > 3 and dataset.dtypes[0] == "uint8"
        return indexes, BandOrder.ASSUMED if may_be_default else BandOrder.DECLARED
    band_count = dataset.count - dataset.colorinterp.count(ColorInterp.alpha)
    if band_count < 3:
        return (1, 1, 1), BandOrder.DECLARED
    if band_count == 8:
        return WORLDVIEW_RGB, BandOrder.ASSUMED
    return (1, 2, 3), BandOrder.ASSUMED if band_count == 3 else BandOrder.UNKNOWN


def _read_band_tags(dataset: Any, index: int) -> dict[str, str]:
    tags = {**dataset.tags(index), **dataset.tags(index, ns="IMAGERY")}
    return {re.sub("[^a-z]", "", key.lower()): value for key, value in tags.items()}


def _parse_colour(band_name: str) -> str | None:
    """Return the colour in a name such as `Red`, `B04 (red)` or `BAND_R`, and None for `Red Edge`."""
    words = set(re.findall("[a-z]+", band_name.lower())) - {"band"}
    if words & OTHER_BAND_WORDS:
        return None
    is_initial = not re.search(r"\d", band_name)  # `B3` is band 3, not blue.
    return next(
        (colour for colour in COLOUR_NAMES if colour in words or (is_initial and words == {colour[0]})), None
    )


def _get_colour_by_wavelength(band_tags: dict[str, str]) -> str | None:
    with contextlib.suppress(ValueError, ZeroDivisionError):
        wavelengths = [float(band_tags[key]) for key in WAVELENGTH_TAGS if key in band_tags]
        centre_nm = sum(value * 1000 if value < 100 else value for value in wavelengths) / len(wavelengths)
        for colour, (shortest_nm, longest_nm) in zip(COLOUR_NAMES, WAVELENGTH_RANGES_NM):
            if shortest_nm <= centre_nm <= longest_nm:
                return colour
    return None

"""The input enhancements of the Ida-BD study. A model that was tuned with one applies it at inference too."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import cv2
import numpy as np

from ..array_types import Array
from ..errors import InputError

UNSHARP_GAIN = 1.0
UNSHARP_SIGMA_PX = 2.0
CLAHE_CLIP_LIMIT = 2.0
CLAHE_CELL_PX = 64
CANNY_THRESHOLDS = (100, 200)
MIX_WEIGHTS = "image=0.25,edges=0.25,clahe=0.25,unsharp=0.25"


def parse_enhancement(text: str) -> dict[str, float]:
    """Return the weight of each view in `text`: a key of VIEWS, "mix", or as in image=0.5,unsharp=0.5.

    Raises InputError if a name is unknown, a weight is negative, or the weights do not sum to 1.
    """
    text = text.strip().lower()
    terms = [term.partition("=") for term in (MIX_WEIGHTS if text == "mix" else text).split(",")]
    try:
        weights = {name.strip(): float(weight or 1) for name, _, weight in terms}
    except ValueError:
        weights = {}
    is_normalized = abs(sum(weights.values()) - 1) < 1e-3
    if not (is_normalized and set(weights) <= set(VIEWS) and min(weights.values()) >= 0):
        names = ", ".join(name for name in VIEWS if name != "image")
        raise InputError(
            f"--enhance must be one of {names} or mix, or weights that sum to 1, such as "
            f"image=0.5,unsharp=0.5; got '{text}'."
        )
    return weights


def enhance_image(image: Array, weights: Mapping[str, float] | None) -> Array:
    """Return the weighted sum of VIEWS. `image` and the result are (height, width, 3) float32, 0 to 1."""
    if not weights:
        return image
    return np.sum([np.float32(weight) * VIEWS[name](image) for name, weight in weights.items()], 0).clip(0, 1)


def _convert_to_uint8(image: Array) -> Array:
    return (image * 255 + 0.5).astype(np.uint8)


def _apply_sobel(image: Array) -> Array:
    grey = image.mean(2)
    magnitude = np.hypot(cv2.Sobel(grey, cv2.CV_32F, 1, 0), cv2.Sobel(grey, cv2.CV_32F, 0, 1))
    return np.dstack([magnitude.clip(0, 1)] * 3)


def _apply_canny(image: Array) -> Array:
    return np.dstack([cv2.Canny(_convert_to_uint8(image.mean(2)), *CANNY_THRESHOLDS) / np.float32(255)] * 3)


def _apply_clahe(image: Array) -> Array:
    lab = cv2.cvtColor(_convert_to_uint8(image), cv2.COLOR_RGB2LAB)
    # A fixed cell size gives training patches and inference tiles the same enhancement.
    grid_size = [max(1, round(size / CLAHE_CELL_PX)) for size in image.shape[1::-1]]
    lab[..., 0] = cv2.createCLAHE(CLAHE_CLIP_LIMIT, grid_size).apply(np.ascontiguousarray(lab[..., 0]))
    return cv2.cvtColor(lab, cv2.COLOR_LAB2RGB) / np.float32(255)


def _apply_unsharp_mask(image: Array) -> Array:
    return (image + UNSHARP_GAIN * (image - cv2.GaussianBlur(image, (0, 0), UNSHARP_SIGMA_PX))).clip(0, 1)


VIEWS: dict[str, Callable[[Array], Array]] = {
    "image": lambda image: image,
    "edges": _apply_sobel,
    "canny": _apply_canny,
    "clahe": _apply_clahe,
    "unsharp": _apply_unsharp_mask,
}

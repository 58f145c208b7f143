"""Storing a model as its exact difference from a related one, which compresses better.

The QGIS plugin repository accepts 25 MB, which does not hold both the bundled and the previous weights.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

SCALE_SUFFIX = ":scale"  # Of the per-channel factors of an int8 tensor.
DELTA_SUFFIX = ":delta"

type Tensors = Mapping[str, NDArray[Any]]


def encode_delta(tensors: Tensors, base: Tensors) -> Tensors:
    """Replace each int8 tensor with its difference from `base`'s, modulo 256."""
    encoded = dict(tensors)
    for name in (name for name in tensors if name + SCALE_SUFFIX in tensors):
        encoded[name + DELTA_SUFFIX] = encoded.pop(name) - _rescale(base, name, tensors[name + SCALE_SUFFIX])
    return encoded


def decode_delta(encoded: Tensors, base: Tensors) -> Tensors:
    """Invert `encode_delta`, given the same `base`."""
    tensors = dict(encoded)
    for name in (name.removesuffix(DELTA_SUFFIX) for name in encoded if name.endswith(DELTA_SUFFIX)):
        tensors[name] = tensors.pop(name + DELTA_SUFFIX) + _rescale(base, name, encoded[name + SCALE_SUFFIX])
    return tensors


def _rescale(base: Tensors, name: str, scale: NDArray[Any]) -> NDArray[np.int8]:
    return np.rint(base[name] * base[name + SCALE_SUFFIX] / scale).clip(-127, 127).astype(np.int8)

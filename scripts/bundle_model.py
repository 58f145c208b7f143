"""Install a trained model as the bundled one, and encode the previous weights against it.

.venv/bin/python scripts/bundle_model.py MODEL
"""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from building_damage.models.io.delta import SCALE_SUFFIX, encode_delta
from building_damage.models.io.stored_model import StoredModel
from building_damage.models.metadata import BUNDLED_MODEL, PREVIOUS_MODEL

MAX_LEVEL = 63  # Seven bits keep the plugin's zip under 25 MB.


def reduce_precision(model: StoredModel) -> StoredModel:
    """Requantise each int8 tensor to the range from -MAX_LEVEL to MAX_LEVEL."""
    tensors = dict(model.tensors)
    for name in (name for name in model.tensors if name + SCALE_SUFFIX in model.tensors):
        factor = np.float32(max(1, int(np.abs(tensors[name]).max()) / MAX_LEVEL))
        tensors[name] = np.rint(tensors[name] / factor).astype(np.int8)
        tensors[name + SCALE_SUFFIX] = tensors[name + SCALE_SUFFIX] * factor
    return replace(model, tensors=tensors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    model = reduce_precision(StoredModel.read(parser.parse_args().model))
    previous = StoredModel.read(PREVIOUS_MODEL)
    encoded = replace(previous, tensors=encode_delta(previous.tensors, model.tensors)).serialize()
    BUNDLED_MODEL.write_bytes(model.serialize())
    PREVIOUS_MODEL.write_bytes(encoded)


if __name__ == "__main__":
    main()

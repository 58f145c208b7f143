"""Reading the .pth checkpoints of ChangeMamba and STRATA. Only tensors are unpickled, never code."""

from __future__ import annotations

import contextlib
import re
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from ..metadata import FOUR_GRADES, OPTICAL, SAR, THREE_GRADES, Description, ModelFileError, check_size
from ..networks.changemamba import SIZES, MambaArchitecture
from ..networks.strata import StrataArchitecture
from .registry import create_network, get_current_tensor_name, load_exact_state_dict
from .stored_model import StoredModel

RESOLUTION_M = 0.5


def _list_numpy_globals() -> list[Any]:
    """Return what unpickling numeric NumPy arrays and scalars needs. Object arrays are excluded.

    ChangeMamba's trainer stores its metrics as such values, under `best_record`.
    """
    constructors: list[Any] = [np.empty(0).__reduce__()[0], np.float64().__reduce__()[0]]
    numpy_1_aliases = [(function, f"numpy.core.multiarray.{function.__name__}") for function in constructors]
    type_codes = "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]
    dtype_classes = {type(np.dtype(code)) for code in type_codes}
    return [np.ndarray, np.dtype, *constructors, *numpy_1_aliases, *dtype_classes]


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Return a checkpoint's state dict on the CPU. Raises ModelFileError if it holds anything else."""
    if zipfile.is_zipfile(path):
        with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            check_size(sum(entry.file_size for entry in archive.infolist()))
    try:
        if path.suffix == ".safetensors":
            content: Any = load_file(path)
        else:
            with torch.serialization.safe_globals(_list_numpy_globals()):
                content = torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # The unpickler raises arbitrary types for a file that is no checkpoint.
        raise ModelFileError(
            "it is damaged, or holds more than tensors, which is never loaded as it could run code. Save "
            "only the state_dict"
        ) from error
    for key in ("model", "state_dict"):
        content = content.get(key, content) if isinstance(content, dict) else content
    if not isinstance(content, dict) or not all(isinstance(value, Tensor) for value in content.values()):
        raise ModelFileError("it holds no tensors under 'model' or 'state_dict'")
    return {str(name).removeprefix("module."): tensor for name, tensor in content.items()}


def read_checkpoint(path: Path) -> StoredModel:
    """Detect a published checkpoint's architecture, and convert it. Raises ModelFileError."""
    tensors = {get_current_tensor_name(name): tensor for name, tensor in read_tensors(path).items()}
    architecture = asdict(_detect_architecture(tensors))
    network = create_network(architecture)
    load_exact_state_dict(network, tensors)
    has_four_grades = architecture["family"] == MambaArchitecture.family and not architecture["sar"]
    description = Description(
        path.stem,
        FOUR_GRADES if has_four_grades else THREE_GRADES,
        RESOLUTION_M,
        [],
        "Not stated",
        sensor=SAR if architecture.get("sar") else OPTICAL,
    )
    return StoredModel(
        architecture, description, {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    )


def _detect_architecture(tensors: dict[str, Tensor]) -> MambaArchitecture | StrataArchitecture:
    if any(name.startswith("building_attention.") for name in tensors):
        return StrataArchitecture()
    if not any(name.startswith("decoder_damage.") for name in tensors):
        raise ModelFileError(
            "its tensors are neither ChangeMamba's nor STRATA's. A backbone alone is no model"
        )
    widths = {len(tensor) for name, tensor in tensors.items() if ".outnorm0." in name}
    is_deep = any(
        int(block[1]) >= SIZES["tiny"][1][2] + 4
        for name in tensors
        if (block := re.search(r"layers\.2\.blocks\.(\d+)", name))
    )
    size = "base" if SIZES["base"][0] in widths else "small" if is_deep else "tiny"
    return MambaArchitecture(*SIZES[size], sar=any(name.startswith("encoder_2.") for name in tensors))

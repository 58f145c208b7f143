"""A model file's metadata. It needs only the standard library, so that QGIS can read it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FORMAT_VERSION = 3
METADATA_KEY = "building_damage"
BUNDLED_MODEL = Path(__file__).parents[1] / "resources" / "model.safetensors"
# Releases 0.2.0 to 0.3.1 bundled it, and their results hold its embeddings. SAR models use its encoder.
PREVIOUS_MODEL = BUNDLED_MODEL.with_name("model-0.2.safetensors")
FOUR_GRADES = ("no_damage", "minor", "major", "destroyed")
THREE_GRADES = ("intact", "damaged", "destroyed")
OPTICAL, SAR = SENSORS = ("optical", "sar")
SAR_STARTER = "sar-starter"  # A model name that is no file: a bundled encoder, which a SAR model starts from.
SAR_FAMILY = "radar"  # The `family` of the built-in SAR network.
CHECKPOINT_SUFFIXES = (".pth", ".pt", ".ckpt", ".bin")
LENGTH_BYTES = 8
MAX_FILE_BYTES = 4_000_000_000
MAX_HEADER_BYTES = 20_000_000


class ModelFileError(Exception):
    """The file is not a model that this release can run."""

    def __init__(
        self, cause: str = "it is not a whole .safetensors file written by `bda train` or `bda finetune`"
    ) -> None:
        super().__init__(cause)


@dataclass(frozen=True)
class Description:
    """What a model was trained on, and how it is run. The field names are stored in model files."""

    name: str
    grades: Sequence[str]
    resolution_m: float
    sources: Sequence[str]
    licence: str
    crops: int = 0  # The number of training crops.
    held_out: Sequence[str] = ()
    temperature: float = 1.0  # Divides a building's logits, to calibrate its probabilities.
    # The change head's weight in the blend with the STRATA head.
    change_weight: float = 0.7
    # The weight of each enhanced view; see `core/inference/enhancement.py`.
    enhancement: Mapping[str, float] | None = None
    tuning: str = ""  # How it was fine-tuned, in words.
    sensor: str = OPTICAL  # Of the post-event image.


def check_size(byte_count: int) -> None:
    """Raise ModelFileError if `byte_count` exceeds MAX_FILE_BYTES."""
    if byte_count > MAX_FILE_BYTES:
        raise ModelFileError(
            f"it takes {byte_count / 1e9:,.1f} GB, and the limit is {MAX_FILE_BYTES / 1e9:g} GB"
        )


def read_description(path: Path) -> Description:
    """Read the description without the tensors. Raises ModelFileError."""
    try:
        with path.open("rb") as file:
            return parse_metadata(_read_header(file)["__metadata__"])[1]
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise ModelFileError from error


def parse_metadata(metadata: Mapping[str, str]) -> tuple[dict[str, Any], Description]:
    """Return the architecture and the description in a safetensors header's metadata."""
    document = json.loads(metadata[METADATA_KEY])
    if document["format_version"] > FORMAT_VERSION:
        raise ModelFileError("it was made by a newer release. Upgrade Building Damage Assessment")
    return document["architecture"], Description(**document["description"])


def rename_model(path: Path, name: str) -> bytes:
    """Return the file's content, with `name` in its description."""
    with path.open("rb") as file:
        header, tensors = _read_header(file), file.read()
    document = json.loads(header["__metadata__"][METADATA_KEY])
    document["description"]["name"] = name
    header["__metadata__"][METADATA_KEY] = json.dumps(document)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % LENGTH_BYTES)  # The tensors stay aligned.
    return len(text).to_bytes(LENGTH_BYTES, "little") + text + tensors


def _read_header(file: Any) -> dict[str, Any]:
    return json.loads(file.read(min(int.from_bytes(file.read(LENGTH_BYTES), "little"), MAX_HEADER_BYTES)))

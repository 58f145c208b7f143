"""Reading and converting model files. torch is imported only by the functions that need it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...models.io.stored_model import StoredModel
from ...models.metadata import (
    BUNDLED_MODEL,
    CHECKPOINT_SUFFIXES,
    FOUR_GRADES,
    PREVIOUS_MODEL,
    SAR,
    SAR_FAMILY,
    SAR_STARTER,
    THREE_GRADES,
    Description,
    ModelFileError,
    check_size,
)
from ..domain.model_errors import translate_model_errors
from ..errors import InputError
from ..io.atomic_write import write_atomically
from ..protocol.messages import MessageCallback, WrittenFiles
from ..protocol.options import ConvertOptions
from .embeddings import FEATURE_COUNT, HEAD_SHAPE

if TYPE_CHECKING:
    from ...models.io.serialization import Model


def read_model(path: str | None) -> StoredModel:
    """Read the model file or checkpoint at `path`; None is the bundled model. Raises InputError."""
    if path == SAR_STARTER:
        return create_sar_starter(read_model(str(PREVIOUS_MODEL)))
    file = Path(path or BUNDLED_MODEL)
    if not file.is_file():
        raise InputError(f"The model {file} does not exist. Check the path given to --model.")
    with translate_model_errors(file):
        check_size(file.stat().st_size)
        if file.suffix.lower() in CHECKPOINT_SUFFIXES:
            from ...models.io.checkpoints import read_checkpoint

            return read_checkpoint(file)
        stored = StoredModel.read(file)
        if stored.head is not None and stored.head.shape != HEAD_SHAPE:
            raise ModelFileError
        if stored.examples is not None and stored.examples.shape[1:] != (FEATURE_COUNT,):
            raise ModelFileError
    if tuple(stored.description.grades) not in (FOUR_GRADES, THREE_GRADES):
        raise InputError(
            f"The model {file} has unsupported grades {stored.description.grades}. Upgrade this software."
        )
    return stored


def find_model_path(network_id: str, candidates: Iterable[str] = ()) -> str | None:
    """Return the path of the first model with `network_id`, among the bundled ones, then `candidates`."""
    paths = str(BUNDLED_MODEL), str(PREVIOUS_MODEL), SAR_STARTER, *candidates
    return next((path for path in paths if read_model(path).network_id == network_id), None)


def create_sar_starter(optical: StoredModel) -> StoredModel:
    """Return an untrained SAR model that is initialised with the encoder of `optical`."""
    encoder_shape = {name: optical.architecture[name] for name in ("widths", "depths")}
    tensors = {
        f"radar.{name}": array
        for name, array in optical.tensors.items()
        if name.startswith(("encoder.", "norms."))
    }
    description = Description(
        SAR_STARTER,
        THREE_GRADES,
        optical.description.resolution_m,
        ["an optical model's encoder"],
        optical.description.licence,
        sensor=SAR,
    )
    return StoredModel({**encoder_shape, "family": SAR_FAMILY, "trained": False}, description, tensors)


def load_model(path: str | None, stored: StoredModel | None = None) -> Model:
    """Build the torch networks of the model at `path`, on the CPU. Pass `stored` if it is already read."""
    stored = stored or read_model(path)
    from ...models.io.serialization import build_model

    with translate_model_errors(path):
        return build_model(stored)


def convert_checkpoint(options: ConvertOptions, emit_message: MessageCallback) -> WrittenFiles:
    """Convert the checkpoint `options.model` to a safetensors model file at `options.out`."""
    with write_atomically(Path(options.out)) as temporary_path:
        stored = read_model(options.model)
        description = replace(stored.description, name=Path(options.out).stem)
        temporary_path.write_bytes(replace(stored, description=description).serialize())
    return WrittenFiles([options.out])


def describe_model(model: Model | StoredModel) -> dict[str, Any]:
    """Return the model's entry in a result's metadata."""
    return {**asdict(model.description), "network_id": model.network_id}

"""The model that gave a result its grades."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from ...models.metadata import Description
from ..errors import InputError
from ..inference.model_loader import find_model_path, read_model
from .reader import Result

BUNDLED_PREFIX = "bundled-"


def restore_model(result: Result, directory: Path) -> str | None:
    """Return the `--model` value for `result`'s own model. A fine-tuned one is rebuilt in `directory`.

    Raises:
        InputError: The model's network is not installed, or the result does not store its head.
    """
    description = dict(result.metadata.model)
    network_id, head = description.pop("network_id", None), result.metadata.values.get("head")
    network_path = find_model_path(network_id) if network_id else None
    if network_path and head is not None:
        model = replace(
            read_model(network_path), description=Description(**description), head=np.array(head, np.float32)
        )
        (path := directory / "model.safetensors").write_bytes(model.serialize())
        return str(path)
    if not description.get("tuning") and (network_path or description["name"].startswith(BUNDLED_PREFIX)):
        return network_path  # None selects the current bundled model, in place of an earlier release's.
    raise InputError(
        f"{result.path} was graded with the model '{description['name']}', which it does not store. "
        "Give that model's file with --model."
    )

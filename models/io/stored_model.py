"""A model file's content as NumPy arrays. Quick fine-tuning uses it without importing torch."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from ..metadata import (
    BUNDLED_MODEL,
    FORMAT_VERSION,
    METADATA_KEY,
    Description,
    ModelFileError,
    parse_metadata,
)
from .delta import DELTA_SUFFIX, decode_delta

HEAD_KEY, EXAMPLES_KEY = "head", "examples"
FUSION_PREFIX = "fusion:"


@dataclass(frozen=True)
class StoredModel:
    """The architecture, description and tensors of one safetensors file."""

    architecture: Mapping[str, Any]
    description: Description
    tensors: Mapping[str, NDArray[Any]]
    head: NDArray[Any] | None = None  # (embedding width + 1, grades): weights, then a row of biases.
    fusion: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # The layers of its learned fusion.
    examples: NDArray[Any] | None = None  # Reference embeddings of buildings from its training data.

    @classmethod
    def read(cls, path: Path) -> StoredModel:
        """Read a model file. Raises ModelFileError if it is invalid."""
        try:
            with safe_open(path, "numpy") as file:
                architecture, description = parse_metadata(file.metadata() or {})
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
            if any(name.endswith(DELTA_SUFFIX) for name in tensors):
                tensors = dict(decode_delta(tensors, load_file(BUNDLED_MODEL)))
        except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
            raise ModelFileError from error
        fusion = {
            name.removeprefix(FUSION_PREFIX): tensors.pop(name)
            for name in list(tensors)
            if name.startswith(FUSION_PREFIX)
        }
        return cls(
            architecture,
            description,
            tensors,
            tensors.pop(HEAD_KEY, None),
            fusion,
            tensors.pop(EXAMPLES_KEY, None),
        )

    @property
    def is_encoder_only(self) -> bool:
        """Whether the model has no classifier yet, and so gives only embeddings."""
        return self.head is None and not self.architecture.get("trained", True)

    @cached_property
    def network_id(self) -> str:
        """A hash of the network's tensors. Models with the same id give the same embeddings."""
        digest = hashlib.sha256()
        for name in sorted(self.tensors):
            digest.update(self.tensors[name].tobytes())
        return digest.hexdigest()[:16]

    def serialize(self) -> bytes:
        """Return the file's content, in the current format."""
        metadata = {
            "format_version": FORMAT_VERSION,
            "architecture": self.architecture,
            "description": asdict(self.description),
        }
        head = {} if self.head is None else {HEAD_KEY: self.head.astype("float32", order="C")}
        fusion = {FUSION_PREFIX + name: array for name, array in self.fusion.items()}
        examples = {} if self.examples is None else {EXAMPLES_KEY: self.examples}
        return save({**self.tensors, **head, **fusion, **examples}, {METADATA_KEY: json.dumps(metadata)})

"""The stored embeddings of the buildings that a model has graded."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..array_types import Array
from ..errors import InputError
from ..inference.embeddings import EMBEDDING_DTYPE, EMBEDDING_WIDTH, compute_logits
from ..store.database import read_metadata
from ..store.metadata import ResultMetadata
from ..store.queries import iterate_embeddings, iterate_graded_embeddings

CHUNK_ROW_COUNT = 20_000


@dataclass(frozen=True)
class GradedBuildings:
    """`fids` and `building_ids` have the shape (buildings,)."""

    metadata: ResultMetadata
    fids: Array
    building_ids: Array
    embeddings: Array  # (buildings, EMBEDDING_WIDTH)

    def __len__(self) -> int:
        return len(self.fids)

    def logits(self, head: Array | None) -> Array:
        """Return the logits of `head`, or of the network's own classifier if None. Shape (buildings, 4)."""
        return np.concatenate(
            [
                compute_logits(self.embeddings[start : start + CHUNK_ROW_COUNT], head)
                for start in range(0, len(self), CHUNK_ROW_COUNT)
            ]
        )


def read_graded_buildings(path: Path) -> GradedBuildings:
    """Read the embeddings of the result `path`. Raise `InputError` if it has none."""
    metadata = read_metadata(path)
    if "network_id" not in metadata.model:
        raise InputError(
            f"{path} was made by an earlier release, which kept no features. Assess it again: its reviews "
            "are carried over."
        )
    keys, content = [], bytearray()
    for fid, building_id, embedding in iterate_graded_embeddings(path):
        keys.append((fid, building_id))
        content += embedding
    if not keys:
        raise InputError(f"{path} has no building that a model has graded.")
    fids, building_ids = np.array(keys).T
    return GradedBuildings(
        metadata, fids, building_ids, np.frombuffer(content, EMBEDDING_DTYPE).reshape(-1, EMBEDDING_WIDTH)
    )


def copy_embeddings(
    source: Path, target: ResultMetadata, id_pairs: Iterable[tuple[int, int]]
) -> dict[str, str]:
    """Return `Edit.embeddings` for pairs of a source and a target `building_id`.

    It is empty unless both results were made with the same network.
    """
    network_id = read_metadata(source).model.get("network_id")
    if not network_id or network_id != target.model.get("network_id"):
        return {}
    pairs = list(id_pairs)
    embeddings = iterate_embeddings(source, (source_id for source_id, _ in pairs))
    return {
        str(target_id): embedding.hex() for embedding, (_, target_id) in zip(embeddings, pairs) if embedding
    }

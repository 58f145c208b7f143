"""The reference embeddings that a trained model stores, to measure a scene's domain shift."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from ..array_types import Array
from ..datasets.discovery import TileFiles
from ..evaluation.samples import assess_labelled_tiles
from ..grading.domain_shift import add_reference_embeddings
from ..inference.embeddings import EMBEDDING_DTYPE
from ..protocol.options import MethodOptions

TILES_PER_EVENT = 2  # Those with the largest label files.


def collect_reference_embeddings(model: str, tiles: Iterable[TileFiles], device: str) -> Array | None:
    """Return embeddings (examples, features) of some buildings of each event, or None if there are none."""
    by_event = defaultdict(list)
    embeddings: dict[str, list[bytes]] = defaultdict(list)
    for tile in sorted(tiles, key=lambda tile: -tile.mask.stat().st_size):
        if not tile.config.swap_dates:
            by_event[tile.event].append(tile)
    selected = {tile: 0 for event_tiles in by_event.values() for tile in event_tiles[:TILES_PER_EVENT]}
    for sample in assess_labelled_tiles(
        selected, MethodOptions(model=model, device=device), True, False, lambda _: None
    ):
        embeddings[sample.event] += sample.embeddings.values()
    examples = None
    for rows in filter(None, embeddings.values()):
        examples = add_reference_embeddings(
            examples, np.frombuffer(b"".join(rows), EMBEDDING_DTYPE).reshape(len(rows), -1)
        )
    return examples

"""A bounded in-memory pool of tiles, resampled from a data set of any size."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ..errors import InputError
from .discovery import TileFiles
from .label_alignment import measure_label_offset, shift_labels
from .reader import LabelledTile, read_tile

POOL_BYTES = 1_500_000_000  # Divided among the data loader's workers.
BYTES_PER_CROP = 150_000  # A pool is used until about all of its pixels have been cropped once.
SAMPLE_TILE_COUNT = 6  # Per event, to measure its label offset and mean tile size.
MAX_EMPTY_POOLS = 20
READER_THREAD_COUNT = 4


class TileCache:
    """Reads `files` with their labels co-registered. `column_limits` caps the pixel columns of some tiles."""

    def __init__(
        self, files: Sequence[TileFiles], column_limits: Mapping[TileFiles, int] | None = None
    ) -> None:
        self.column_limits = column_limits or {}
        self.files_by_event = defaultdict(list)
        for tile_files in files:
            if self.column_limits.get(tile_files) != 0:
                self.files_by_event[tile_files.event].append(tile_files)
        self.events = sorted(self.files_by_event)
        self.label_offsets_m: dict[str, tuple[float, float] | None] = {}
        self.mean_tile_bytes = {}
        total_bytes = 0.0
        for event, event_files in self.files_by_event.items():
            # A larger label file has more buildings, which gives a more reliable offset.
            by_size = sorted(event_files, key=lambda tile_files: -tile_files.mask.stat().st_size)
            sample = self._read_tiles(by_size[:SAMPLE_TILE_COUNT])
            self.mean_tile_bytes[event] = float(np.mean([tile.nbytes for tile in sample]))
            total_bytes += self.mean_tile_bytes[event] * len(event_files)
            has_outlines = not event_files[0].is_sar and any(tile.outline_weight for tile in sample)
            self.label_offsets_m[event] = measure_label_offset(sample) if has_outlines else None
        self.all_tiles = None  # All the tiles, if they fit in one pool.
        if total_bytes <= POOL_BYTES:
            self.all_tiles = self._read_tiles(
                [item for items in self.files_by_event.values() for item in items]
            )

    def iterate_pools(
        self, rng: np.random.Generator, worker_count: int = 1
    ) -> Iterator[tuple[list[LabelledTile], int]]:
        """Yield (tiles, crop count) without end. Each list is cleared when the next is requested.

        Raises:
            InputError: `MAX_EMPTY_POOLS` consecutive pools have no labelled building.
        """
        empty_count = 0
        while empty_count < MAX_EMPTY_POOLS:
            if self.all_tiles is not None:
                tiles, crop_count = list(self.all_tiles), sys.maxsize
            else:
                tiles = self._read_tiles(self._sample_files(rng, POOL_BYTES / worker_count))
                crop_count = 1 + sum(tile.nbytes for tile in tiles) // BYTES_PER_CROP
            if any(tile.buildings.any() for tile in tiles):
                empty_count = 0
                yield tiles, crop_count
            else:
                empty_count += 1
            tiles.clear()
        raise InputError("No labelled building is left to train on. Add tiles, or give fewer to --hold-out.")

    def _sample_files(self, rng: np.random.Generator, budget_bytes: float) -> list[TileFiles]:
        """Sample without replacement, weighting each event by the square root of its tile count."""
        weights = np.sqrt([len(self.files_by_event[event]) for event in self.events])
        queues = {event: list(rng.permutation(len(files))) for event, files in self.files_by_event.items()}
        sample = []
        while budget_bytes > 0 and weights.any():
            event_index = rng.choice(len(weights), p=weights / weights.sum())
            event = self.events[event_index]
            sample.append(self.files_by_event[event][queues[event].pop()])
            budget_bytes -= self.mean_tile_bytes[event]
            if not queues[event]:
                weights[event_index] = 0
        return sample

    def _read_tiles(self, files: Sequence[TileFiles]) -> list[LabelledTile]:
        def read_aligned_tile(tile_files: TileFiles) -> LabelledTile:
            tile = read_tile(tile_files, self.column_limits.get(tile_files))
            return shift_labels(tile, self.label_offsets_m.get(tile_files.event))

        with ThreadPoolExecutor(READER_THREAD_COUNT) as executor:
            return list(executor.map(read_aligned_tile, files))

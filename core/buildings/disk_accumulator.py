"""Per-building sums on disk, so that memory use does not grow with the building count."""

from __future__ import annotations

from typing import BinaryIO

import numpy as np

from ..array_types import Array


class DiskAccumulator:
    """A float32 matrix in `file`, initially zero. A memory map would add it all to the resident set size."""

    def __init__(self, file: BinaryIO, column_count: int) -> None:
        self.file = file
        self.column_count = column_count

    def add_rows(self, row_indices: Array, values: Array) -> None:
        """Add `values`, (len(row_indices), column_count), to the distinct rows `row_indices`."""
        totals = self.read_rows(row_indices) + values.astype(np.float32)
        for row_index, total in zip(row_indices.tolist(), totals):
            self.file.seek(row_index * total.nbytes)
            self.file.write(total.tobytes())

    def read_rows(self, row_indices: Array) -> Array:
        """Return the rows `row_indices`, (len(row_indices), column_count)."""
        matrix = np.zeros((len(row_indices), self.column_count), np.float32)
        for row_index, row in zip(row_indices.tolist(), matrix):
            self.file.seek(row_index * row.nbytes)
            self.file.readinto(row)  # type: ignore[attr-defined]
        return matrix

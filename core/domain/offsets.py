"""Co-registration offsets, which may vary smoothly over a scene. Standard library only."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any


@dataclass(frozen=True)
class OffsetField:
    """Offsets in metres at the nodes of a lattice, in a metric CRS. The field names are stored keys.

    `east` and `north` have the shape (rows, columns), with rows from north to south.
    """

    left: float
    top: float
    step_m: float
    east: Sequence[Sequence[float]]
    north: Sequence[Sequence[float]]

    def at(self, x: float, y: float) -> tuple[float, float]:
        """Return (east, north) in metres, interpolated bilinearly and clamped at the lattice's edges."""
        row, y_fraction = _locate_cell((self.top - y) / self.step_m, len(self.east))
        column, x_fraction = _locate_cell((x - self.left) / self.step_m, len(self.east[0]))
        east, north = (
            (1 - y_fraction) * ((1 - x_fraction) * nodes[row][column] + x_fraction * nodes[row][column + 1])
            + y_fraction
            * ((1 - x_fraction) * nodes[row + 1][column] + x_fraction * nodes[row + 1][column + 1])
            for nodes in (self.east, self.north)
        )
        return east, north

    def has_same_lattice(self, other: OffsetField) -> bool:
        """Return whether `other` has the same origin and node spacing."""
        return (self.left, self.top, self.step_m) == (other.left, other.top, other.step_m)

    def __neg__(self) -> OffsetField:
        east, north = ([[-value for value in row] for row in nodes] for nodes in (self.east, self.north))
        return replace(self, east=east, north=north)

    def __add__(self, other: OffsetField) -> OffsetField:
        """Return the sum, sampled on this field's lattice."""
        positions = [
            [(self.left + self.step_m * column, self.top - self.step_m * row) for column in range(len(nodes))]
            for row, nodes in enumerate(self.east)
        ]
        east, north = (
            [
                [round(self.at(*position)[axis] + other.at(*position)[axis], 2) for position in row]
                for row in positions
            ]
            for axis in (0, 1)
        )
        return replace(self, east=east, north=north)


@dataclass(frozen=True)
class Offset:
    """The sum of a `mean`, in metres east and north, and of spatially varying `fields`."""

    mean: tuple[float, float] = (0.0, 0.0)
    fields: tuple[OffsetField, ...] = ()

    @classmethod
    def recorded(cls, values: Mapping[str, Any], name: str) -> Offset:
        """Read the offset that `to_metadata(name)` stored in `values`."""
        east, north = values.get(f"{name}_m") or (0.0, 0.0)
        return cls((east, north), tuple(OffsetField(**stored) for stored in values.get(f"{name}_drifts", ())))

    def to_metadata(self, name: str) -> dict[str, Any]:
        """Return the metadata entries of this offset, with keys that start with `name`."""
        return {
            f"{name}_m": self.mean,
            f"{name}_drifts": [asdict(field) for field in self.fields],
        }

    @property
    def is_spatially_varying(self) -> bool:
        """Whether the offset differs from `mean` anywhere."""
        return bool(self.fields)

    def at(self, x: float, y: float) -> tuple[float, float]:
        """Return (east, north) in metres at a position in the metric CRS."""
        east, north = map(sum, zip(self.mean, *(field.at(x, y) for field in self.fields)))
        return east, north

    @property
    def spread_m(self) -> float:
        """An upper bound on the distance from `mean`, in metres."""
        return sum(
            max(math.hypot(*node) for rows in zip(field.east, field.north) for node in zip(*rows))
            for field in self.fields
        )

    def __bool__(self) -> bool:
        return any(self.mean) or bool(self.fields)

    def __neg__(self) -> Offset:
        return Offset((-self.mean[0], -self.mean[1]), tuple(-field for field in self.fields))

    def __add__(self, other: Offset) -> Offset:
        east, north = (round(first + second, 1) + 0.0 for first, second in zip(self.mean, other.mean))
        if len(self.fields) == len(other.fields) == 1 and self.fields[0].has_same_lattice(other.fields[0]):
            return Offset((east, north), (self.fields[0] + other.fields[0],))
        return Offset((east, north), self.fields + other.fields)

    def __str__(self) -> str:
        east, north = self.mean
        x_direction, y_direction = "west" if east < 0 else "east", "south" if north < 0 else "north"
        variation = f" (varying by up to {self.spread_m:.1f} m)" if self.fields else ""
        return f"{abs(east):.1f} m {x_direction} and {abs(north):.1f} m {y_direction}{variation}"


def _locate_cell(position: float, node_count: int) -> tuple[int, float]:
    position = min(max(0.0, position), node_count - 1)  # NaN, the position of an empty geometry, becomes 0.
    first = min(int(position), node_count - 2)
    return first, position - first

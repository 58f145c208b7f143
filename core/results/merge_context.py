"""The two sides of a merge, their common history, and the conflicts between them."""

from __future__ import annotations

from collections.abc import Iterable

import shapely

from ..domain.edits import Row
from ..domain.schema import Field
from ..vector.geometry import compute_anchor_points
from ..vector.projection import LONGITUDE_LATITUDE, reproject
from .history import History
from .reader import Result


class MergeContext:
    """A `local_index` refers to the `History` `local`, and a `remote_index` to `remote`."""

    def __init__(self, local: Result, remote: Result) -> None:
        self.local_result = local
        self.local, self.remote = History(local.path, local.crs), History(remote.path, local.crs)
        # Both logs hold the entries from before a split, and those of earlier merges.
        self._local_keys = set(map(_get_entry_key, self.local.log))
        self._remote_keys = set(map(_get_entry_key, self.remote.log))
        local_values, remote_values = local.metadata.values, remote.metadata.values
        # Whether one result was split or reassessed from the other.
        self.remote_is_derived = remote_values.get("inherited_from") == local_values["created"]
        self.local_is_derived = (
            not self.remote_is_derived and local_values.get("inherited_from") == remote_values["created"]
        )
        self.conflicts: list[Row] = []

    def is_in_local_log(self, entry: Row) -> bool:
        """Return whether the local log has a copy of `entry`."""
        return _get_entry_key(entry) in self._local_keys

    def is_in_remote_log(self, entry: Row) -> bool:
        """Return whether the remote log has a copy of `entry`."""
        return _get_entry_key(entry) in self._remote_keys

    def select_new_entries(self, entries: Iterable[Row]) -> list[Row]:
        """Return the `entries` that the local log lacks, oldest first."""
        new_entries = (entry for entry in entries if not self.is_in_local_log(entry))
        return sorted(new_entries, key=lambda entry: entry["reviewed_at"] or "")

    def add_conflict(
        self,
        local_index: int | None,
        remote_index: int | None,
        local_state: str,
        remote_state: str,
        local_entry: Row | None = None,
        remote_entry: Row | None = None,
    ) -> None:
        """Append a row of `Edit.disagreements`. Without `remote_index` it lies at the result's centroid."""
        result, local_entry, remote_entry = self.local_result, local_entry or {}, remote_entry or {}
        if remote_index is None:
            point = reproject(result.coverage.centroid, result.metric_crs, LONGITUDE_LATITUDE)
        else:
            (anchor,) = compute_anchor_points(self.remote.outlines.current[[remote_index]])
            point = reproject(anchor, result.crs, LONGITUDE_LATITUDE)
        local_row = local_entry if local_index is None else self.local.rows[local_index]
        remote_id = None if remote_index is None else self.remote.outlines.ids[remote_index]
        longitude, latitude = (0.0, 0.0) if point.is_empty else (round(point.x, 7), round(point.y, 7))
        self.conflicts.append(
            {
                Field.FID: local_row.get(Field.FID),
                Field.BUILDING_ID: local_row.get(Field.BUILDING_ID, remote_id),
                "ours": local_state,
                "our_reviewer": local_entry.get("reviewer"),
                "theirs": remote_state,
                "their_reviewer": remote_entry.get("reviewer"),
                "longitude": longitude,
                "latitude": latitude,
            }
        )


def _get_entry_key(entry: Row) -> tuple[object, ...]:
    """Return a key that is equal for every copy of a log entry."""
    bounds = shapely.bounds(shapely.from_wkb(entry[Field.GEOMETRY]))
    return entry["reviewed_at"], entry["action"], entry[Field.GRADE], entry["reviewer"], str(bounds.round(6))

"""Merging the grades, geometries and deletions of the buildings that two results have in common."""

from __future__ import annotations

from collections.abc import Iterable

from ..domain.edits import Action, Row
from ..domain.schema import Field
from ..vector.projection import reproject
from .edit_writer import to_json_row
from .history import OUTLINE_ACTIONS
from .merge_context import MergeContext
from .merge_fields import FieldMerger


class ReviewMerger:
    """Accumulates `changed`, `deleted` and `log` for an `Edit` of the local result."""

    def __init__(self, context: MergeContext, fields: FieldMerger) -> None:
        self._context, self._fields = context, fields
        self._local, self._remote = context.local, context.remote
        self.changed: list[Row] = []
        self.deleted: list[int] = []
        new_entries = context.select_new_entries(context.remote.log)
        self.log = [to_json_row(entry) for entry in new_entries if entry["action"] == Action.SEARCHED]

    def merge_building(self, local_index: int, remote_index: int, entries: list[Row]) -> None:
        """Merge a building that exists in both results. `entries` are its new remote ones, oldest first."""
        context, local_entry = self._context, self._get_last_local_entry(local_index)
        local_row, remote_row = self._local.rows[local_index], self._remote.rows[remote_index]
        change = self._fields.merge_values(local_index, remote_index)
        local_grade, remote_grade = local_row[Field.GRADE], remote_row[Field.GRADE]
        geometry_entries = [entry for entry in entries if entry["action"] in OUTLINE_ACTIONS]

        is_graded = remote_row[Field.REVIEWED] and any(
            entry["action"] != Action.RESHAPED for entry in entries
        )
        if is_graded and (not local_row[Field.REVIEWED] or local_grade != remote_grade):
            if local_row[Field.REVIEWED] and not self._is_superseded(local_entry, entries[-1]):
                context.add_conflict(
                    local_index, remote_index, local_grade, remote_grade, local_entry, entries[-1]
                )
                entries = [entry for entry in entries if entry["action"] == Action.RESHAPED]
            else:
                change |= {Field.GRADE: remote_grade, Field.REVIEWED: True}

        remote_polygon = self._remote.outlines.current[remote_index]
        if geometry_entries and not remote_polygon.equals(self._local.outlines.current[local_index]):
            if self._is_reshaped_locally(local_index):
                context.add_conflict(
                    local_index,
                    remote_index,
                    "one outline",
                    "another outline",
                    local_entry,
                    geometry_entries[-1],
                )
                entries = [entry for entry in entries if entry["action"] == Action.GRADED]
            else:
                area_m2 = reproject(
                    remote_polygon, context.local_result.crs, context.local_result.metric_crs
                ).area
                change |= to_json_row(
                    {Field.GEOMETRY: remote_row[Field.GEOMETRY], Field.AREA: round(area_m2, 2)}
                )
        if change:
            self.changed.append({Field.FID: local_row[Field.FID], **change})
        self.import_entries(entries, local_row[Field.BUILDING_ID])

    def merge_deletion(self, local_index: int, remote_index: int, entry: Row) -> None:
        """Apply the remote deletion `entry`, unless the local building has edits."""
        if not 0 <= local_index < len(self._local.rows):
            self.import_entries([entry], None)  # It excludes the building from later assessments.
            return
        local_row, local_entry = self._local.rows[local_index], self._get_last_local_entry(local_index)
        is_edited = local_row[Field.REVIEWED] or self._local.is_outlined(local_index)
        has_values = self._fields.has_local_edits(local_index, entry[Field.BUILDING_ID])
        if has_values or (is_edited and not self._is_superseded(local_entry, entry)):
            local_state = (
                local_row[Field.GRADE]
                if local_row[Field.REVIEWED]
                else Action.RESHAPED
                if is_edited
                else "edited"
            )
            self._context.add_conflict(
                local_index, remote_index, local_state, Action.DELETED, local_entry, entry
            )
        else:
            self.deleted.append(local_row[Field.FID])
            self.import_entries([entry], local_row[Field.BUILDING_ID])

    def import_entries(self, entries: Iterable[Row], building_id: int | None) -> None:
        """Append remote `entries` to `log`, under the local `building_id`."""
        self.log += [to_json_row({**entry, Field.BUILDING_ID: building_id}) for entry in entries]

    def _is_reshaped_locally(self, local_index: int) -> bool:
        return any(
            entry["action"] in OUTLINE_ACTIONS and not self._context.is_in_remote_log(entry)
            for entry in self._local.entries[local_index]
        )

    def _is_superseded(self, local_entry: Row, remote_entry: Row) -> bool:
        """Return whether `local_entry` is of earlier imagery, was carried over, or was revised."""
        if not local_entry:
            return False
        remote_date = remote_entry[Field.IMAGE_DATE]
        if remote_date in self._local.metadata.monitoring_dates and remote_date > (
            local_entry[Field.IMAGE_DATE] or ""
        ):
            return True
        is_reassessed = self._local.metadata.values["created"] != self._remote.metadata.values["created"]
        if self._context.local_is_derived and is_reassessed and self._context.is_in_remote_log(local_entry):
            return True
        return (
            bool(remote_entry["reviewer"])
            and remote_entry["reviewer"] == local_entry["reviewer"]
            and local_entry["queue"] is not None
            and remote_entry["reviewed_at"] >= local_entry["reviewed_at"]
        )

    def _get_last_local_entry(self, local_index: int) -> Row:
        """Return the building's most recent local entry, or an empty row."""
        entries = reversed(self._local.entries[local_index])
        return max(entries, key=lambda entry: entry["reviewed_at"] or "", default={})

"""A three-way merge of the user's fields. Keys are lower-case field names, since SQLite ignores case."""

from __future__ import annotations

from ..domain.edits import Row
from ..domain.schema import Field
from .merge_context import MergeContext


class FieldMerger:
    """`allow_binary` is false for an edit that is sent to QGIS as JSON."""

    def __init__(self, context: MergeContext, allow_binary: bool) -> None:
        self._context, self._allow_binary = context, allow_binary
        self._local, self._remote = context.local, context.remote
        self._names = {name.lower(): name for name in (*self._remote.field_types, *self._local.field_types)}

    def list_new_fields(self) -> dict[str, str]:
        """Return the SQL type of each field that only the remote result has, by name."""
        local_keys = {name.lower() for name in self._local.field_types}
        return {
            name: sql_type
            for name, sql_type in self._remote.field_types.items()
            if name.lower() not in local_keys
        }

    def get_added_values(self, remote_index: int) -> Row:
        """Return the values of a remote building that is added, by field name."""
        return self._resolve_names(None, remote_index, self._remote.get_values(remote_index))

    def get_remote_edits(self, remote_index: int) -> Row:
        """Return the values that were entered in the remote result, by key."""
        remote = self._remote
        inherited = remote.inherited_values.get(remote.rows[remote_index][Field.BUILDING_ID])
        if not self._context.remote_is_derived or inherited is None:
            return remote.get_edited_values(remote_index)
        return {
            key: value
            for key, value in remote.get_values(remote_index).items()
            if value != inherited.get(key)
        }

    def has_local_edits(self, local_index: int, remote_id: int | None) -> bool:
        """Return whether a value of the local building was entered after the two results diverged."""
        values = self._local.get_edited_values(local_index)
        inherited = self._get_inherited_values(local_index, remote_id)
        return (
            bool(values)
            if inherited is None
            else any(value != inherited.get(key) for key, value in values.items())
        )

    def merge_values(self, local_index: int, remote_index: int) -> Row:
        """Return, by field name, the remote values of the fields that are locally unchanged."""
        local_values, local_supplied = (
            self._local.get_values(local_index),
            self._local.get_supplied_values(local_index),
        )
        inherited = self._get_inherited_values(
            local_index, self._remote.rows[remote_index][Field.BUILDING_ID]
        )
        baseline = local_supplied | self._remote.get_supplied_values(remote_index) | (inherited or {})
        accepted = {}
        for key, value in self._remote.get_values(remote_index).items():
            local_value, base_value, is_new = (
                local_values.get(key),
                baseline.get(key),
                key not in local_values,
            )
            if is_new or local_value in (base_value, local_supplied.get(key, base_value)):
                if value != local_value and (is_new or value != base_value):
                    accepted[key] = value
            elif value not in (local_value, base_value):
                name = self._names[key]
                self._context.add_conflict(
                    local_index, remote_index, f"{name} = {local_value!r}", f"{name} = {value!r}"
                )
        return self._resolve_names(local_index, remote_index, accepted)

    def _get_inherited_values(self, local_index: int, remote_id: int | None) -> Row | None:
        """Return the values from when one result was derived from the other, or None if neither was."""
        if self._context.remote_is_derived:
            return {} if remote_id is None else self._remote.inherited_values.get(remote_id, {})
        if self._context.local_is_derived:
            return self._local.inherited_values.get(self._local.rows[local_index][Field.BUILDING_ID], {})
        return None

    def _resolve_names(self, local_index: int | None, remote_index: int, values: Row) -> Row:
        values_by_name = {}
        for key, value in values.items():
            if isinstance(value, bytes) and not self._allow_binary:
                remote_state = f"a binary value of {self._names[key]}, which only 'bda merge' copies"
                self._context.add_conflict(local_index, remote_index, "no value", remote_state)
            else:
                values_by_name[self._names[key]] = value
        return values_by_name

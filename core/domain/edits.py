"""A change to a result, as plain data. The engine computes it; the file's only writer applies it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

from .grades import NOT_ASSESSED
from .schema import Field

Row = dict[str, Any]  # Values by field name. A geometry is hexadecimal WKB in the layer's CRS.
UNSAVED_LOG = "unsaved_log"  # The metadata key of a snapshot's unsaved entries of the table `reviews`.


class Action:
    """The values of `action` in the table `reviews`."""

    GRADED = "graded"
    DRAWN = "drawn"
    RESHAPED = "reshaped"
    DELETED = "deleted"
    SEARCHED = "searched"  # A cell of the omission check.


@dataclass(frozen=True)
class Edit:
    """One transaction on a result, which QGIS applies as one undo step."""

    summary: str
    changed: list[Row] = field(default_factory=list)  # Each with its `fid`.
    added: list[Row] = field(default_factory=list)
    deleted: list[int] = field(default_factory=list)
    log: list[Row] = field(default_factory=list)  # These replace the entries that the triggers write.
    metadata: dict[str, Any] = field(default_factory=dict)  # New values for the table `assessment`.
    # For the table `features`: hexadecimal, by `building_id`. An empty value deletes the embedding.
    embeddings: dict[str, str] = field(default_factory=dict)
    disagreements: list[Row] = field(default_factory=list)
    areas: dict[str, list[Row]] = field(default_factory=dict)  # All rows of each area layer that changes.
    fields: dict[str, str] = field(default_factory=dict)  # New fields of `buildings`, with their SQL types.
    layers_from: str | None = None  # The path of a result whose user layers are copied.
    # The model's part of rows of `observations`: `building_id`, `image_date`, `model_grade` and `p_damaged`.
    observations: list[Row] = field(default_factory=list)


def is_reviewed(reviewed: object, grade: str | None, model_grade: str | None) -> bool:
    """Return whether a building is reviewed: it is flagged, or its grade differs from the model's.

    An empty grade equals `not_assessed`. `triggers.sql` sets the flag when a changed grade is saved.
    """
    return bool(reviewed) or (grade or NOT_ASSESSED.name) != (model_grade or NOT_ASSESSED.name)


def resolve_change(change: Mapping[str, Any], reviewed_now: bool) -> Row:
    """Return the values of `change` to write. A model's grade never replaces a concurrent review."""
    values = {name: value for name, value in change.items() if name != Field.FID}
    if reviewed_now and Field.MODEL_GRADE in values:
        values.pop(Field.GRADE, None)
        values[Field.REVIEWED] = True
    return values


def get_timestamp() -> str:
    """Return the current UTC time, in the format that the triggers write."""
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")

"""Merging a colleague's result into the local one. On a conflict the local value is kept and listed."""

from __future__ import annotations

import numpy as np
import shapely

from ..array_types import Array
from ..domain.edits import Action, Edit, Row
from ..domain.schema import Field
from ..errors import InputError
from ..protocol.messages import MessageCallback
from ..protocol.options import MergeOptions
from ..store.database import open_database
from ..store.totals import list_lapsed_samples
from ..store.user_layers import list_conflicting_layers
from ..vector.projection import reproject
from .edit_writer import apply_edit, create_added_rows
from .embeddings import copy_embeddings
from .matching import find_outside_coverage, match_buildings
from .merge_context import MergeContext
from .merge_fields import FieldMerger
from .merge_reviews import ReviewMerger
from .reader import Result, read_result
from .tables import ANALYSED, combine_areas, encode_areas, read_areas

MAX_DISTANCE_M = 100_000  # Between the areas of two results of one event.


def merge_results(options: MergeOptions, emit_message: MessageCallback) -> Edit:
    """Return the edit that merges `options.other` into `options.result`, and apply it if `options.apply`.

    Raises:
        InputError: The two are one file, or differ in their scale of grades or their area.
    """
    local, remote = read_result(options.result), read_result(options.other)
    if local.path.samefile(remote.path):
        raise InputError(f"{remote.path} is the result itself. Choose the file that your colleague sent.")
    if local.grades != remote.grades:
        raise InputError(
            f"{remote.path} has another scale of grades than {local.path}. Assess both with one model, which "
            "keeps their reviews."
        )
    remote_coverage = reproject(remote.coverage, remote.metric_crs, local.metric_crs)
    if local.coverage.distance(remote_coverage) > MAX_DISTANCE_M:
        raise InputError(
            f"{remote.path} covers another area, more than {MAX_DISTANCE_M // 1000} km from {local.path}. "
            "Choose a result of the same area."
        )
    edit = _build_edit(local, remote, remote_coverage, allow_binary=options.apply)
    if options.apply:
        apply_edit(local.path, edit)
    return edit


def _build_edit(local: Result, remote: Result, remote_coverage: shapely.Geometry, allow_binary: bool) -> Edit:
    context = MergeContext(local, remote)
    fields = FieldMerger(context, allow_binary)
    reviews = ReviewMerger(context, fields)
    added_indices = _merge_buildings(context, fields, reviews)
    added = create_added_rows(local, remote, added_indices, context.remote.geometries[added_indices])
    for remote_index, row in zip(added_indices.tolist(), added):
        row |= fields.get_added_values(remote_index)
        reviews.import_entries(context.remote.entries[remote_index], row[Field.BUILDING_ID])
    id_pairs = zip(
        remote[Field.BUILDING_ID][added_indices].tolist(), (row[Field.BUILDING_ID] for row in added)
    )

    with open_database(remote.path) as source, open_database(local.path) as target:
        for name in list_conflicting_layers(source, target):
            context.add_conflict(None, None, f"layer '{name}'", "other rows in that layer")
    metadata, areas = _combine_metadata(local, remote, remote_coverage) if added else ({}, {})
    if reviews.log:
        metadata["lapsed_samples"] = list_lapsed_samples(remote.metadata, local.metadata, reviews.log)
    has_new_layers = set(context.remote.user_layers) - set(context.local.user_layers)
    return Edit(
        summary=(
            f"From {remote.path.name}: {len(reviews.changed):,} reviews taken, {len(added):,} buildings "
            f"added and {len(reviews.deleted):,} deleted. Disagreements, where yours stands: "
            f"{len(context.conflicts):,}."
        ),
        changed=reviews.changed,
        added=added,
        deleted=reviews.deleted,
        log=reviews.log,
        metadata=metadata,
        embeddings=copy_embeddings(remote.path, local.metadata, id_pairs),
        disagreements=context.conflicts,
        areas=areas,
        fields=fields.list_new_fields(),
        layers_from=str(remote.path.resolve()) if has_new_layers else None,
    )


def _merge_buildings(context: MergeContext, fields: FieldMerger, reviews: ReviewMerger) -> Array:
    """Merge the buildings that both results have or had. Return the indices of the remote ones to add."""
    local, remote = context.local, context.remote
    matches = match_buildings(remote.outlines, local.outlines, require_same_id=True).tolist()
    is_added = find_outside_coverage(context.local_result, remote.geometries, context.local_result.crs)
    for remote_index, (row, local_index) in enumerate(zip(remote.rows, matches)):
        entries = context.select_new_entries(remote.entries[remote_index])
        is_added[remote_index] = local_index < 0 and (is_added[remote_index] or bool(entries))
        if 0 <= local_index < len(local.rows):
            reviews.merge_building(local_index, remote_index, entries)
        elif not is_added[remote_index] and (entries or fields.get_remote_edits(remote_index)):
            deletion = local.deletions[local_index - len(local.rows)] if local_index >= 0 else None
            local_state = Action.DELETED if deletion else "no building"
            last_entry = entries[-1] if entries else None
            context.add_conflict(None, remote_index, local_state, row[Field.GRADE], deletion, last_entry)
    for remote_index, entry in enumerate(remote.deletions, len(remote.rows)):
        if not context.is_in_local_log(entry):
            reviews.merge_deletion(matches[remote_index], remote_index, entry)
    return np.flatnonzero(is_added)


def _combine_metadata(
    local: Result, remote: Result, remote_coverage: shapely.Geometry
) -> tuple[Row, dict[str, list[Row]]]:
    """Return `Edit.metadata` and `Edit.areas` for a merge that extends the local result's area."""
    local_values, remote_values = local.metadata.values, remote.metadata.values
    warnings = local_values.get("warnings", [])
    new_warnings = [warning for warning in remote_values.get("warnings", ()) if warning not in warnings]
    metadata = {
        "at_least": bool(local_values.get("at_least") or remote_values.get("at_least")),
        "warnings": warnings + new_warnings,
    }
    # Any change to the coverage's WKT invalidates the cells of the omission check.
    if remote_coverage.difference(local.coverage).area > 1:
        metadata["coverage"] = local.coverage.union(remote_coverage).wkt
    areas = combine_areas(
        read_areas(local.path, local.metric_crs) or {ANALYSED: local.coverage},
        read_areas(remote.path, local.metric_crs) or {ANALYSED: remote_coverage},
    )
    area_rows, area_sizes = encode_areas(areas, local.metric_crs, local.crs)
    return metadata | area_sizes, area_rows

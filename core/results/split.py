"""Splitting a result into strips with equal building counts, for parallel review."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import shapely

from ..array_types import Array
from ..domain.edits import Edit, Row
from ..domain.schema import Field, Layer
from ..errors import InputError, OutputError
from ..io.atomic_write import check_output, create_write_error, write_atomically
from ..protocol.messages import MessageCallback, Progress, WrittenFiles
from ..protocol.options import SplitOptions
from ..store.parts import PartWriter
from ..store.queries import read_rows
from ..vector.geometry import compute_anchor_points
from ..vector.projection import reproject
from .history import History
from .matching import parse_wkb
from .reader import Result, read_result
from .tables import Areas, encode_areas, read_areas

MAX_COORDINATE_M = 1e8  # Larger than any coordinate in a metric CRS.


def split_result(options: SplitOptions, emit_message: MessageCallback) -> WrittenFiles:
    """Write `options.parts` results, each with the buildings, log entries and areas of one strip."""
    result = read_result(options.result)
    if not 2 <= options.parts <= len(result):
        raise InputError(
            f"--parts must be from 2 to the building count, {len(result):,}; got {options.parts}."
        )
    output_directory = Path(options.folder or result.path.parent)
    paths = [output_directory / f"{result.path.stem}-part-{index + 1}.gpkg" for index in range(options.parts)]
    for path in paths:
        if path.exists():  # It may hold a colleague's reviews.
            raise OutputError(f"{path} exists. Choose another directory.")
        check_output(path, ".gpkg", False)

    points = shapely.bounds(reproject(result.anchors, result.crs, result.metric_crs))[:, :2]
    axis = int(np.argmax(np.nanmax(points, 0) - np.nanmin(points, 0)))
    coordinates = np.nan_to_num(points[:, axis], nan=np.nanmin(points[:, axis]))
    boundaries = np.quantile(coordinates, np.arange(1, options.parts) / options.parts)
    part_by_fid = dict(zip(result.fids.tolist(), np.searchsorted(boundaries, coordinates, "right").tolist()))
    building_fids = _group_by_part(list(part_by_fid), list(part_by_fid.values()))
    entry_fids = _assign_log_entries(result, part_by_fid, boundaries, axis)
    origin, areas = _describe_origin(result), read_areas(result.path, result.metric_crs)
    limits = [-MAX_COORDINATE_M, *boundaries, MAX_COORDINATE_M]

    with ExitStack() as outputs:
        temporary_paths = [outputs.enter_context(write_atomically(path)) for path in paths]
        part_index = 0
        try:
            writer = PartWriter(result.path, temporary_paths[0].parent)
            for part_index, (temporary_path, low, high) in enumerate(
                zip(temporary_paths, limits, limits[1:])
            ):
                emit_message(Progress("Splitting", part_index / options.parts))
                strip = shapely.box(
                    *np.roll([[low, -MAX_COORDINATE_M], [high, MAX_COORDINATE_M]], axis, 1).flat
                )
                edit = _describe_part(result, areas, strip, origin)
                writer.write_part(temporary_path, building_fids[part_index], entry_fids[part_index], edit)
        except (sqlite3.Error, OSError) as error:
            raise create_write_error(paths[part_index], error) from error
    return WrittenFiles(list(map(str, paths)))


def _group_by_part(fids: Sequence[int], part_indices: Sequence[int]) -> dict[int, list[int]]:
    groups = defaultdict(list)
    for fid, part_index in zip(fids, part_indices):
        groups[part_index].append(fid)
    return groups


def _assign_log_entries(
    result: Result, part_by_fid: dict[int, int], boundaries: Array, axis: int
) -> dict[int, list[int]]:
    """Return the `fid`s of each part's log entries. An entry follows its building, or else its location."""
    fids = [row[Field.FID] for row in read_rows(result.path, Layer.REVIEWS, [Field.FID])]
    if not fids:
        return defaultdict(list)
    history = History(result.path, result.metric_crs)
    points = shapely.bounds(
        compute_anchor_points(parse_wkb([entry[Field.GEOMETRY] for entry in history.log]))
    )
    located_parts = np.searchsorted(boundaries, points[:, axis], "right").tolist()
    part_indices = [
        part_by_fid[history.rows[owner][Field.FID]] if owner >= 0 else located_part
        for owner, located_part in zip(history.entry_owners, located_parts)
    ]
    return _group_by_part(fids, part_indices)


def _describe_origin(result: Result) -> Row:
    """Return the metadata that relates a part to `result`, and keeps it from reusing a `building_id`."""
    ids = [*result.table[Field.BUILDING_ID].to_pylist(), *result.log()[Field.BUILDING_ID].to_pylist()]
    return {
        "inherited_from": result.metadata.values["created"],
        "last_building_id": max([result.metadata.values.get("last_building_id", 0), *filter(None, ids)]),
    }


def _describe_part(result: Result, areas: Areas, strip: shapely.Geometry, origin: Row) -> Edit:
    metadata = {**origin, "coverage": result.coverage.intersection(strip).wkt}
    if not areas:
        return Edit("", metadata=metadata)
    clipped = {key: area.intersection(strip) for key, area in areas.items()}
    area_rows, area_sizes = encode_areas(clipped, result.metric_crs, result.crs)
    return Edit("", metadata=metadata | area_sizes, areas=area_rows)

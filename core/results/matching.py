"""Matching the buildings of two results by location."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import shapely
from pyproj import CRS

from ..array_types import Array, Mask
from ..domain.edits import Action
from ..domain.schema import Field
from ..store.queries import read_original_geometries
from ..store.sql import extract_wkb
from ..vector.geometry import compute_anchor_points, make_valid_polygons
from ..vector.projection import reproject
from .reader import Result
from .tables import ANALYSED, read_areas

SAME_BUILDING_IOU = 0.5
MAX_COVERED_FRACTION = 0.25  # A new polygon that known polygons cover this much is not a new building.
MIN_CONTAINED_FRACTION = 0.5  # Of the smaller of two polygons, for both to be of one building.
MIN_AREA_RATIO = 0.25  # A smaller polygon inside another is a separate building.
MAX_DISPLACEMENT = 2.0  # In building widths, for a moved polygon whose original is not stored.


@dataclass(frozen=True)
class Outlines:
    """Valid polygons of buildings, shape (buildings,). Those from `existing_count` on are deleted."""

    current: Array
    original: Array  # Before any reshaping.
    ids: list[int | None]
    displaced: Mask  # Reshaped in format 1 or 2, so that `original` is unknown.
    existing_count: int

    @classmethod
    def from_shapes(cls, polygons: Array, ids: list[int | None]) -> Outlines:
        """Return the outlines of buildings that nobody has edited."""
        return cls(polygons, polygons, ids, np.zeros(len(polygons), bool), len(polygons))


def match_buildings(first: Outlines, second: Outlines, require_same_id: bool = False) -> Array:
    """Return for each building of `first` the index of the same one in `second`, or -1. It is one-to-one.

    The criteria apply in order: IoU of the original and of the current outlines, containment, and for a
    displaced outline the distance, which with `require_same_id` also needs equal ids.
    """
    matches, is_matched = np.full(len(first.ids), -1), np.zeros(len(second.ids), bool)

    def query_pairs(first_polygons: Array, second_polygons: Array) -> tuple[Array, Array, Array, Array]:
        left, right = np.flatnonzero(matches < 0), np.flatnonzero(~is_matched)
        i, j, shared_areas, iou = compute_overlaps(
            first_polygons[left], shapely.STRtree(second_polygons[right])
        )
        return left[i], right[j], shared_areas, iou

    def assign_pairs(i: Array, j: Array, scores: Array) -> None:
        is_deleted = (i >= first.existing_count) | (j >= second.existing_count)
        other_id = [first.ids[a] != second.ids[b] for a, b in zip(i.tolist(), j.tolist())]
        for pair in np.lexsort((is_deleted, other_id, -scores.round(6))).tolist():
            if matches[i[pair]] < 0 and not is_matched[j[pair]]:
                matches[i[pair]], is_matched[j[pair]] = j[pair], True

    for first_polygons, second_polygons in product(
        (first.original, first.current), (second.original, second.current)
    ):
        i, j, _, iou = query_pairs(first_polygons, second_polygons)
        is_same = iou >= SAME_BUILDING_IOU
        assign_pairs(i[is_same], j[is_same], iou[is_same])

    i, j, shared_areas, iou = query_pairs(first.current, second.current)
    smaller, larger = np.sort([shapely.area(first.current[i]), shapely.area(second.current[j])], axis=0)
    is_same = (shared_areas >= MIN_CONTAINED_FRACTION * smaller) & (smaller >= MIN_AREA_RATIO * larger)
    is_same &= (i < first.existing_count) & (j < second.existing_count)
    assign_pairs(i[is_same], j[is_same], iou[is_same])

    if first.displaced.any() or second.displaced.any():
        i, j, _, _ = query_pairs(*(_buffer_displaced(outlines) for outlines in (first, second)))
        is_same_id = np.array([first.ids[a] == second.ids[b] for a, b in zip(i, j)], bool)
        is_same = (first.displaced[i] | second.displaced[j]) & (is_same_id | (not require_same_id))
        i, j = i[is_same], j[is_same]
        distances = shapely.distance(shapely.centroid(first.current[i]), shapely.centroid(second.current[j]))
        assign_pairs(i, j, -distances / np.sqrt(shapely.area(first.current[i])))

    # A footprint without a geometry has only its id.
    empty = {second.ids[j]: j for j in np.flatnonzero(shapely.is_empty(second.current)).tolist()}
    for index in np.flatnonzero(shapely.is_empty(first.current)).tolist():
        matches[index] = empty.pop(first.ids[index], -1)
    return matches


def _buffer_displaced(outlines: Outlines) -> Array:
    polygons = outlines.current.copy()
    displaced = polygons[outlines.displaced]
    polygons[outlines.displaced] = shapely.buffer(
        displaced, MAX_DISPLACEMENT * np.sqrt(shapely.area(displaced))
    )
    return polygons


def compute_overlaps(polygons: Array, others: shapely.STRtree) -> tuple[Array, Array, Array, Array]:
    """Return, for each intersecting pair, its two indices, its intersection area and its IoU."""
    first, second = others.query(polygons, "intersects")
    intersecting = others.geometries[second]
    shared_areas = shapely.area(shapely.intersection(polygons[first], intersecting))
    return (
        first,
        second,
        shared_areas,
        shared_areas / (shapely.area(polygons[first]) + shapely.area(intersecting) - shared_areas),
    )


def find_best_matches(polygons: Array, others: Array) -> Array:
    """Return for each of `polygons` the index of the same building in `others`, or -1. Shape (polygons,)."""
    first, second, _, iou = compute_overlaps(polygons, shapely.STRtree(others))
    order = np.argsort(iou, kind="stable")
    order = order[iou[order] >= SAME_BUILDING_IOU]
    matches = np.full(len(polygons), -1)
    matches[first[order]] = second[order]  # The last assignment has the highest IoU.
    return matches


def parse_wkb(wkb: Sequence[bytes | None]) -> Array:
    """Return `wkb` as valid polygons, shape (wkb,)."""
    return make_valid_polygons(shapely.from_wkb(np.array(wkb, object)))


def get_analysed_area(result: Result) -> shapely.Geometry:
    """Return the area in which `result` could see buildings, in its metric CRS."""
    if "analysed_m2" not in result.metadata.values:
        return result.coverage
    return read_areas(result.path, result.metric_crs).get(ANALYSED, shapely.Polygon())


def find_outside_coverage(result: Result, geometries: Array, crs: CRS) -> Mask:
    """Return a mask of the `geometries` outside the analysed area that match no building of `result`.

    Deleted buildings and geometries before reshaping also count as matches.
    """
    polygons = make_valid_polygons(reproject(geometries, crs, result.crs))
    edited = [row[Field.GEOMETRY] for row in result.log().to_pylist() if row["action"] == Action.DELETED]
    edited += map(extract_wkb, read_original_geometries(result.path).values())
    indices, _, shared_areas, _ = compute_overlaps(
        polygons, shapely.STRtree(np.concatenate([result.shapes, parse_wkb(edited)]))
    )
    points = reproject(compute_anchor_points(geometries), crs, result.metric_crs)
    shapely.prepare(analysed := get_analysed_area(result))
    is_analysed = shapely.intersects(analysed, points)
    return ~is_analysed & (
        np.bincount(indices, shared_areas, len(polygons)) < MAX_COVERED_FRACTION * shapely.area(polygons)
    )

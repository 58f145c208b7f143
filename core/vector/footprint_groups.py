"""The buildings that a footprint layer describes, each once, however its rows map to them."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from pyproj import CRS
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..array_types import Array
from .geometry import make_valid_polygons
from .projection import reproject
from .reader import VectorLayer

MAX_SEAM_M = 0.1  # Parts that are this close touch.
MAX_FRAGMENT_M2 = 6.0  # A smaller part belongs to the nearest part of its row...
MAX_FRAGMENT_DISTANCE_M = 5.0  # ...if there is one within this distance.
MIN_DUPLICATE_OVERLAP = 1 / 3  # Of the smaller polygon. Two sources are often offset by metres.
MIN_SIMILAR_AREA_RATIO = 0.6
MIN_HOUSE_M2 = 20.0
MIN_PARTITION_COVERAGE = 0.98  # Polygons that tile another this exactly are its parts.
MAX_ROWS_PER_IDENTIFIER = 8  # A value on more rows is a placeholder.
IDENTIFIER_FIELD = re.compile(
    r"@?(id|uu?id|guid)|(osm|osm_way|gers|full|building|bldg|bld|structure|feature|orig|global|object)_?(f|uu)?id",
    re.IGNORECASE,
)

DUPLICATE, PART, MULTIPART = "duplicate", "part_of_building", "several_buildings"


@dataclass(frozen=True)
class FootprintGroups:
    """One entry for each building, ordered by `building_ids`."""

    building_ids: Array  # (buildings,) The row index + 1. A row's further buildings follow the last row.
    row_indices: Array  # (buildings,) The row that gives the attributes.
    geometries: Array  # (buildings,) In the layer's CRS. Unchanged where the building is exactly one row.
    shapes: Array  # (buildings,) Valid polygons in the metric CRS.
    relations: Array  # (rows,) DUPLICATE, PART, MULTIPART, or None for a row that is exactly one building.


def group_footprints(layer: VectorLayer, metric_crs: CRS) -> FootprintGroups:
    """Split multipart rows, join touching rows that share an identifier, and remove duplicates."""
    row_count = len(layer.geometries)
    rows, relations = np.arange(row_count), np.full(row_count, None, object)
    if layer.is_result:
        return FootprintGroups(rows + 1, rows, layer.geometries, layer.shapes(metric_crs), relations)
    parts, part_rows = _split_rows(layer.geometries)
    part_shapes = make_valid_polygons(reproject(parts, layer.crs, metric_crs))
    components = _connect_parts(part_shapes, part_rows, layer.attributes)
    first_parts = np.sort(np.unique(components, return_index=True)[1])
    rows, geometries, shapes = part_rows[first_parts], parts[first_parts], part_shapes[first_parts]
    order = np.argsort(components, kind="stable")
    sizes, part_counts = np.bincount(components), np.bincount(part_rows)
    ends = np.cumsum(sizes)
    relations[part_counts > 1] = MULTIPART
    for index in np.flatnonzero(sizes[components[first_parts]] > 1):
        component = components[first_parts[index]]
        members = order[ends[component] - sizes[component] : ends[component]]
        shapes[index] = shapely.union_all(part_shapes[members])
        if (part_rows[members] != rows[index]).any():
            relations[part_rows[members]] = PART
            geometries[index] = shapely.union_all(make_valid_polygons(parts[members]))
        elif len(members) == part_counts[rows[index]]:
            relations[rows[index]], geometries[index] = None, layer.geometries[rows[index]]
        else:
            geometries[index] = shapely.MultiPolygon(list(parts[members]))
    is_duplicate = _find_duplicates(shapes)
    relations[np.setdiff1d(rows[is_duplicate], rows[~is_duplicate])] = DUPLICATE
    rows, geometries, shapes = rows[~is_duplicate], geometries[~is_duplicate], shapes[~is_duplicate]
    building_ids, is_further = rows + 1, np.diff(rows, prepend=-1) == 0
    building_ids[is_further] = row_count + 1 + np.arange(is_further.sum())
    order = np.argsort(building_ids)
    return FootprintGroups(building_ids[order], rows[order], geometries[order], shapes[order], relations)


def _split_rows(geometries: Array) -> tuple[Array, Array]:
    """Return every polygon of the multipart rows, the other rows whole, and the row index of each."""
    multipart_rows = np.flatnonzero(shapely.get_num_geometries(geometries) > 1)
    parts, indices = shapely.get_parts(geometries[multipart_rows], return_index=True)
    parts, nested_indices = shapely.get_parts(parts, return_index=True)  # Collections hold multipolygons.
    is_polygon = shapely.area(parts) > 0
    part_rows = multipart_rows[indices[nested_indices]][is_polygon]
    is_split = np.bincount(part_rows, minlength=len(geometries)) > 1
    parts, part_rows = parts[is_polygon][is_split[part_rows]], part_rows[is_split[part_rows]]
    rows = np.concatenate([np.flatnonzero(~is_split), part_rows])
    order = np.argsort(rows, kind="stable")
    return np.concatenate([geometries[~is_split], parts])[order], rows[order]


def _connect_parts(shapes: Array, rows: Array, attributes: pa.Table) -> Array:
    """Return a component label for each part. The parts of one building share it."""
    tree, areas = shapely.STRtree(shapes), shapely.area(shapes)
    keys = [rows, *(identifiers[rows] for identifiers in _encode_identifiers(attributes))]
    has_sibling = np.any([np.bincount(key)[key] > 1 for key in keys], axis=0)
    candidates = np.flatnonzero(has_sibling & (areas > 0))
    first, second = tree.query(shapes[candidates], "dwithin", MAX_SEAM_M)
    first = candidates[first]
    is_related = (first < second) & np.any([key[first] == key[second] for key in keys], axis=0)
    first, second = first[is_related], second[is_related]
    is_seam = _measure_overlap(shapes, first, second) < MIN_DUPLICATE_OVERLAP
    edges = [np.array([first[is_seam], second[is_seam]])]
    for fragment in candidates[areas[candidates] < MAX_FRAGMENT_M2]:
        near = tree.query(shapes[fragment], "dwithin", MAX_FRAGMENT_DISTANCE_M)
        if len(near := near[(rows[near] == rows[fragment]) & (near != fragment)]):
            edges.append(
                np.array([[fragment], [near[shapely.distance(shapes[fragment], shapes[near]).argmin()]]])
            )
    first, second = np.concatenate(edges, axis=1)
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(len(shapes), len(shapes)))
    return connected_components(graph, directed=False)[1]


def _encode_identifiers(attributes: pa.Table) -> list[Array]:
    """Return, for each identifier field, one integer for each row. Rows of one building share it."""
    keys = []
    for name, column in zip(attributes.schema.names, attributes.columns):
        if IDENTIFIER_FIELD.fullmatch(name) and (
            column.type == pa.string() or pa.types.is_primitive(column.type)
        ):
            texts = pc.fill_null(column.cast(pa.string()), "").combine_chunks()
            codes = texts.dictionary_encode().indices.to_numpy()
            is_placeholder = pc.is_in(texts, pa.array(["", "0", "-1"])).to_numpy(zero_copy_only=False)
            is_placeholder = is_placeholder | (np.bincount(codes)[codes] > MAX_ROWS_PER_IDENTIFIER)
            keys.append(np.where(is_placeholder, len(codes) + np.arange(len(codes)), codes))
    return keys


def _measure_overlap(shapes: Array, first: Array, second: Array) -> Array:
    """Return each pair's intersection area, as a fraction of the smaller shape."""
    intersections = shapely.area(shapely.intersection(shapes[first], shapes[second]))
    return intersections / np.minimum(shapely.area(shapes[first]), shapely.area(shapes[second]))


def _find_duplicates(shapes: Array) -> Array:
    """Return a mask of the shapes whose building another shape represents.

    Pairs are resolved greedily, not transitively, so that two offset copies of a terrace stay a terrace.
    """
    areas, is_duplicate = shapely.area(shapes), np.zeros(len(shapes), bool)
    first, second = shapely.STRtree(shapes).query(shapes)
    first, second = first[first < second], second[first < second]
    intersects = shapely.intersects(shapes[first], shapes[second])
    first, second = first[intersects], second[intersects]
    overlaps = _measure_overlap(shapes, first, second)
    order = np.argsort(-overlaps, kind="stable")[: (overlaps >= MIN_DUPLICATE_OVERLAP).sum()]
    contained: dict[int, list[int]] = {}
    for earlier, later in zip(first[order].tolist(), second[order].tolist()):
        smaller, larger = sorted((earlier, later), key=areas.__getitem__)
        if areas[smaller] < MIN_SIMILAR_AREA_RATIO * areas[larger]:
            contained.setdefault(larger, []).append(smaller)
        elif not is_duplicate[earlier]:
            is_duplicate[later] = True
    for larger in sorted(contained, key=areas.__getitem__):
        members = np.array(contained[larger])
        if is_duplicate[larger] or not len(members := members[~is_duplicate[members]]):
            continue
        union = shapely.union_all(shapes[members])
        coverage = union.intersection(shapes[larger]).area / union.union(shapes[larger]).area
        # A polygon around several houses is a block. Otherwise the smaller shapes are parts of it.
        is_block = (areas[members] >= MIN_HOUSE_M2).sum() > 1 and coverage < MIN_PARTITION_COVERAGE
        is_duplicate[larger if is_block else members] = True
    return is_duplicate

"""Labels for the buildings of a result: its own reviews, or a layer of points or polygons."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from pyproj import CRS

from ..array_types import Array, Mask
from ..domain.grades import MAJOR, SCALE, Grade, get_grade_at_level
from ..domain.label_mapping import INTACT, read_grades
from ..domain.schema import Field
from ..errors import InputError
from ..protocol.messages import MessageCallback, Note
from ..results.reader import Result
from ..sampling.review_queues import MODEL_SELECTED_QUEUES
from ..store.queries import list_outdated_review_fids, read_first_review_queues
from ..vector.geometry import compute_anchor_points, make_valid_polygons
from ..vector.projection import reproject
from ..vector.reader import read_layer

MATCH_RADIUS_M = 6.0  # The maximum distance from a point label to its building.
SEED = 42  # STRATA's published value.


@dataclass(frozen=True)
class Labels:
    """Partial labels: each allows one or more grades."""

    rows: Array  # (labels,): building indices.
    candidate_mask: Mask  # (labels, grades)
    # (labels,): selected for its grade, not at random or by the model, so uninformative about class priors.
    is_targeted: Mask

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, selection: Array) -> Labels:
        return Labels(self.rows[selection], self.candidate_mask[selection], self.is_targeted[selection])

    @property
    def grades(self) -> Array:
        """(labels,) grade levels for counting and stratification: `resolve_grades` for no damage."""
        return self.resolve_grades(np.zeros(len(self), int))

    def resolve_grades(self, predicted: Array) -> Array:
        """Return each label's candidate level nearest to the (labels,) levels `predicted`.

        A label that allows a damaged grade, such as UNOSAT's "Damage", never resolves to an intact one.
        """
        levels = np.arange(len(SCALE))
        is_damaged = levels >= MAJOR.level
        allows_damage = (self.candidate_mask & is_damaged).any(1, keepdims=True)
        is_candidate = self.candidate_mask & (is_damaged == allows_damage)
        return np.where(is_candidate, np.abs(levels - predicted[:, None]), len(SCALE)).argmin(1)

    def count_by_grade(self) -> list[int]:
        """Return the label count of each of the four grades."""
        return np.bincount(self.grades, minlength=len(SCALE)).tolist()

    def compute_ranks(self) -> Array:
        """Return each label's index within its grade, in a seeded random order."""
        order = np.random.default_rng(SEED).permutation(len(self))
        ranks, grades = np.empty(len(self), int), self.grades
        for grade in range(len(SCALE)):
            members = order[grades[order] == grade]
            ranks[members] = np.arange(len(members))
        return ranks

    def limit_per_grade(self, max_count: int | None) -> Labels:
        """Keep at most `max_count` labels of each grade. The subsets for increasing limits are nested."""
        subset = self[self.compute_ranks() < (max_count or len(self))]
        return Labels(subset.rows, subset.candidate_mask, subset.is_targeted | (len(subset) < len(self)))

    def concatenate(self, other: Labels) -> Labels:
        """Return these labels followed by `other`."""
        return Labels(
            np.concatenate([self.rows, other.rows]),
            np.concatenate([self.candidate_mask, other.candidate_mask]),
            np.concatenate([self.is_targeted, other.is_targeted]),
        )


@dataclass(frozen=True)
class LabelLayer:
    """A layer of labels, before it is matched to buildings."""

    geometries: Array  # (features,)
    crs: CRS
    candidate_mask: Mask  # (features, grades): all False for a feature that is no label.

    @classmethod
    def read(cls, source: str, field: str | None, mapping: str | None, graded: bool = True) -> LabelLayer:
        """Read `field` of the layer `source`, with --label-map `mapping`.

        If `graded` is False, a polygon layer may be read without a field.
        """
        layer = read_layer(source, "labels", points=True)
        if not field and not graded and (shapely.get_dimensions(layer.geometries) == 2).any():
            return cls(layer.geometries, layer.crs, np.zeros((len(layer.geometries), len(SCALE)), bool))
        if not field:
            names = ", ".join(layer.attributes.schema.names)
            raise InputError(f"--labels requires --label-field. The layer's fields are: {names}.")
        field = layer.field(field)
        grade_names = read_grades(layer.attributes[field].to_pylist(), field, mapping)
        candidate_mask = np.array([[grade.name in names for grade in SCALE] for names in grade_names], bool)
        if not candidate_mask.any():
            raise InputError(f"No value of --label-field '{field}' is a grade. Choose another field.")
        return cls(layer.geometries, layer.crs, candidate_mask)

    def on(self, result: Result, unmarked_intact: bool, emit_message: MessageCallback) -> Labels:
        """Match the features to `result`'s buildings. `unmarked_intact` labels unmatched buildings intact.

        Raises:
            InputError: No label lies on a building.
        """
        feature_indices, rows = _match_features(
            reproject(self.geometries, self.crs, result.metric_crs),
            reproject(result.shapes, result.crs, result.metric_crs),
        )
        is_label = np.asarray(self.candidate_mask.any(1))
        has_location = ~shapely.is_empty(compute_anchor_points(self.geometries))
        if unlocated := np.flatnonzero(is_label & ~has_location).tolist():
            emit_message(
                Note(
                    f"{len(unlocated):,} of {is_label.sum():,} labels have no coordinates, and are skipped. "
                    f"The first is feature {unlocated[0] + 1}."
                )
            )
        is_label &= has_location
        if unmatched_count := len(np.setdiff1d(np.flatnonzero(is_label), feature_indices)):
            if unmatched_count == is_label.sum():
                raise InputError(
                    "No label lies on a building. Check the coordinates of --labels, and that their CRS is "
                    f"{self.crs.name}."
                )
            emit_message(
                Note(f"{unmatched_count:,} of {is_label.sum():,} labels lie on no building, and are skipped.")
            )
        candidate_mask = np.ones((len(result), len(SCALE)), bool)
        is_used = is_label[feature_indices]
        np.logical_and.at(candidate_mask, rows[is_used], self.candidate_mask[feature_indices[is_used]])
        if conflict_count := int((~candidate_mask.any(1)).sum()):
            emit_message(Note(f"{conflict_count:,} buildings have conflicting labels, and are skipped."))
        if unmarked_intact:
            unmatched_rows = np.setdiff1d(np.arange(len(result)), rows)
            candidate_mask[unmatched_rows] = [grade.name in INTACT for grade in SCALE]
        rows = np.flatnonzero(candidate_mask.any(1) & ~candidate_mask.all(1))
        return Labels(rows, candidate_mask[rows], np.full(len(rows), not unmarked_intact))


def get_review_labels(result: Result) -> Labels:
    """Return the grades of `result`'s reviewed buildings, except those reviewed as not assessed."""
    # After monitoring, an earlier review describes other imagery than the stored embedding does.
    is_current = ~np.isin(result.fids, list_outdated_review_fids(result.path))
    rows = np.flatnonzero(result.reviewed() & is_current & (result.grade_index < len(SCALE)))
    queues = read_first_review_queues(result.path)
    building_ids = result[Field.BUILDING_ID][rows].tolist()
    is_targeted = [queues.get(building_id) not in MODEL_SELECTED_QUEUES for building_id in building_ids]
    candidate_mask = create_candidate_label_mask(result.grades, result.grade_index[rows])
    return Labels(rows, candidate_mask, np.array(is_targeted, bool))


def create_candidate_label_mask(grades: Sequence[Grade], levels: Array) -> Mask:
    """Map (labels,) levels to a (labels, 4) mask. On the three-grade scale, intact allows two grades."""
    return np.array([get_grade_at_level(grades, grade.level).level for grade in SCALE]) == levels[:, None]


def _match_features(features: Array, buildings: Array) -> tuple[Array, Array]:
    """Return the feature index and building row of each match.

    A polygon matches every building whose anchor point it contains. One with no match is treated as a point.
    """
    anchors = shapely.STRtree(compute_anchor_points(buildings))
    polygon_indices, polygon_rows = anchors.query(make_valid_polygons(features), "contains")
    points = compute_anchor_points(features)
    remaining = np.setdiff1d(np.flatnonzero(~shapely.is_empty(points)), polygon_indices)
    matched, point_rows = shapely.STRtree(buildings).query_nearest(
        points[remaining], MATCH_RADIUS_M, all_matches=False
    )
    point_indices = remaining[matched]
    # A point outside a building that has its own label probably belongs to an undetected building.
    is_inside = shapely.intersects(points[point_indices], buildings[point_rows])
    is_kept = is_inside | ~np.isin(point_rows, [*polygon_rows, *point_rows[is_inside]])
    return np.append(polygon_indices, point_indices[is_kept]), np.append(polygon_rows, point_rows[is_kept])

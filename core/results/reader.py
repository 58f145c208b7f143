"""Reading a result, including its analyst's edits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from pyproj import CRS

from ..array_types import Array, Mask
from ..domain.edits import UNSAVED_LOG, Row, is_reviewed
from ..domain.grades import GRADE_BY_NAME, NOT_ASSESSED, Grade, get_grades_for_names
from ..domain.schema import Field, Layer
from ..errors import InputError
from ..grading.arrow_schema import BUILDINGS_SCHEMA
from ..raster.grid import choose_metric_crs
from ..store.change import GradeHistory, compute_change, read_grade_history
from ..store.database import create_invalid_result_error, read_metadata
from ..store.metadata import ResultMetadata
from ..store.queries import list_reshaped_ids, read_sample_log
from ..store.totals import BuildingState, Totals, compute_totals
from ..vector import vector_io
from ..vector.geometry import compute_anchor_points, make_valid_polygons
from ..vector.projection import reproject
from ..vector.reader import get_layer_path
from .tables import ANALYSED, read_areas, read_log


@dataclass(frozen=True)
class Result:
    """The buildings of a result. `result[field]` is an array of shape (buildings,)."""

    path: Path
    metadata: ResultMetadata
    crs: CRS
    fids: Array  # (buildings,)
    geometries: Array  # (buildings,), in `crs`, as stored.
    table: pa.Table  # Every field. `grade` is never NULL, and `reviewed` follows `is_reviewed`.

    def __len__(self) -> int:
        return len(self.fids)

    def __getitem__(self, field: str) -> Array:
        return np.asarray(self.table[field].to_numpy(zero_copy_only=False))

    @cached_property
    def shapes(self) -> Array:
        """Valid polygons in `crs`, shape (buildings,)."""
        return make_valid_polygons(self.geometries)

    @cached_property
    def anchors(self) -> Array:
        """One point inside each building, in `crs`, shape (buildings,)."""
        return compute_anchor_points(self.geometries)

    @cached_property
    def metric_crs(self) -> CRS:
        """The CRS, in metres, of the assessment's grid."""
        if "crs" in self.metadata.settings:
            return CRS(self.metadata.settings["crs"])
        points = self.anchors[~shapely.is_empty(self.anchors)]
        return choose_metric_crs(points[0], self.crs) if len(points) else self.crs

    @cached_property
    def grade_index(self) -> Array:
        """Each building's `Grade.level`, shape (buildings,)."""
        indices = pc.index_in(self.table[Field.GRADE], pa.array(list(GRADE_BY_NAME)))
        return np.array([grade.level for grade in GRADE_BY_NAME.values()])[np.asarray(indices)]

    @cached_property
    def grades(self) -> tuple[Grade, ...]:
        """The result's scale of grades, followed by `NOT_ASSESSED`."""
        return (
            self.metadata.grades
            if self.metadata.model
            else get_grades_for_names(self.table[Field.GRADE].unique().to_pylist())
        )

    def sum_by_grade(
        self, weights: Array | None = None, group_indices: Array | int = 0, group_count: int = 1
    ) -> Array:
        """Return the sums of `weights`, or the building counts, with the shape (group_count, grades).

        `weights` and `group_indices` have the shape (buildings,).
        """
        levels = [grade.level for grade in self.grades]
        columns = np.searchsorted(levels, self.grade_index, "right") - 1
        return np.bincount(group_indices * len(levels) + columns, weights, group_count * len(levels)).reshape(
            group_count, len(levels)
        )

    @cached_property
    def areas_m2(self) -> Array:
        """The area of each building in m², shape (buildings,)."""
        return self[Field.AREA]

    @cached_property
    def coverage(self) -> shapely.Geometry:
        """The area that the assessment covered, in `metric_crs`."""
        if self.metadata.coverage:
            return shapely.from_wkt(self.metadata.coverage)
        assessed = self.geometries[self[Field.MODEL_GRADE] != NOT_ASSESSED.name]
        return shapely.geometrycollections(reproject(assessed, self.crs, self.metric_crs)).convex_hull

    @cached_property
    def analysed_polygons(self) -> Array:
        """The disjoint polygons of the analysed area, in the metric CRS. Older formats give the coverage."""
        areas = read_areas(self.path, self.metric_crs) if "analysed_m2" in self.metadata.values else {}
        analysed = areas.get(ANALYSED, shapely.Polygon()) if areas else self.coverage
        return shapely.get_parts(make_valid_polygons(np.array([analysed])))

    def reviewed(self) -> Mask:
        """Return the mask of reviewed buildings, shape (buildings,)."""
        return self[Field.REVIEWED]

    def scores(self) -> Array:
        """Return the probability of each detection and its grade, or 1 if reviewed. Shape (buildings,)."""
        probabilities = [
            np.nan_to_num(self[name].astype(float), nan=1)
            for name in (Field.DETECTION_SCORE, Field.CONFIDENCE)
        ]
        return np.where(self.reviewed(), 1, np.prod(probabilities, 0))

    def totals(self) -> Totals:
        """Compute the result's totals."""
        change = compute_change(self.grade_history, self.metadata, self.metadata.values.get(UNSAVED_LOG, ()))
        return compute_totals(self.metadata, self.state_counts, self.sample_log, change)

    @cached_property
    def grade_history(self) -> GradeHistory | None:
        """The grades before and after the latest monitoring run. None if there is none, or it is unsaved."""
        history = read_grade_history(self.path) if self.metadata.monitoring_dates else None
        return history if history and history.dates == self.metadata.monitoring_dates else None

    @cached_property
    def previous_grades(self) -> dict[int, str]:
        """Each building's grade before the latest monitoring run, by `building_id`. Empty without one."""
        transitions = self.grade_history.transitions if self.grade_history else {}
        return {building_id: transition.previous_grade for building_id, transition in transitions.items()}

    @cached_property
    def state_counts(self) -> dict[BuildingState, int]:
        """The number of buildings in each state."""
        groups = self.table.group_by(list(BuildingState._fields)).aggregate([([], "count_all")]).to_pylist()
        return {
            BuildingState(*(row[name] for name in BuildingState._fields)): row["count_all"] for row in groups
        }

    @cached_property
    def sample_log(self) -> list[Row]:
        """The log entries of random samples, including those that QGIS has not saved."""
        if not self.metadata.model:
            return []
        return [*read_sample_log(self.path), *self.metadata.values.get(UNSAVED_LOG, ())]

    def log(self, crs: CRS | None = None) -> pa.Table:
        """Return the table `reviews`, with its geometries as WKB in `crs` or else in the result's CRS."""
        return read_log(self.path, crs or self.crs)


def read_result(
    source: str | None, snapshot: str | None = None, unsaved_metadata: Mapping[str, Any] | None = None
) -> Result:
    """Read the result `source`.

    Args:
        source: The result's path or layer URI. None for a layer that is not part of a result.
        snapshot: A copy of the layer with QGIS's unsaved edits, which replaces the buildings of `source`.
        unsaved_metadata: Entries that override the table `assessment`.

    Raises:
        InputError: The file is not a result, or has an unknown grade.
    """
    path = Path(get_layer_path(source or snapshot or ""))
    metadata = ResultMetadata({**(read_metadata(path).values if source else {}), **(unsaved_metadata or {})})
    try:
        meta, table = vector_io.read_arrow(
            snapshot or path, layer=None if snapshot else Layer.BUILDINGS, return_fids=True
        )
    except (*vector_io.GDAL_ERRORS, OSError) as error:
        raise create_invalid_result_error(path) from error
    if Field.GRADE not in table.schema.names or not meta["crs"]:
        raise InputError(
            f"{path.stem} has no field '{Field.GRADE}', or no CRS. Choose an assessment's buildings."
        )
    keys = {meta["fid_column"], meta["geometry_name"], Field.FID} & set(table.schema.names)
    geometries = shapely.from_wkb(table[meta["geometry_name"]].to_numpy(), on_invalid="fix")
    fids = table[meta["fid_column"]].to_numpy()
    table = _add_missing_fields(table.drop_columns(list(keys)))
    result = Result(path, metadata, CRS(meta["crs"]), fids, geometries, table)
    return _refresh_areas(result, list_reshaped_ids(path) if source else [])


def _refresh_areas(result: Result, reshaped_ids: list[int]) -> Result:
    """Measure `area_m2` where it is NULL, or may be stale because the building was reshaped."""
    areas = result[Field.AREA].astype(float)
    stale = np.isnan(areas) | np.isin(result[Field.BUILDING_ID], reshaped_ids)
    if stale.any():
        measured = shapely.area(reproject(result.geometries[stale], result.crs, result.metric_crs))
        areas[stale] = np.nan_to_num(measured, posinf=0).round(2)
    column_index = result.table.schema.get_field_index(Field.AREA)
    return replace(result, table=result.table.set_column(column_index, Field.AREA, pa.array(areas)))


def _add_missing_fields(table: pa.Table) -> pa.Table:
    """Add the fields that an older format, or a copy of the layer, lacks."""
    columns = {name: table[name] for name in table.schema.names}
    grade = columns[Field.GRADE].cast(pa.string())
    columns.setdefault(Field.MODEL_GRADE, grade)
    standard = [field for field in BUILDINGS_SCHEMA if field.name != Field.GEOMETRY]
    standard_columns = {
        field.name: columns.pop(field.name, pa.nulls(len(table), field.type)) for field in standard
    }
    states = (
        column.to_pylist()
        for column in (
            standard_columns[Field.REVIEWED].cast(pa.bool_()),
            grade,
            standard_columns[Field.MODEL_GRADE],
        )
    )
    standard_columns[Field.REVIEWED] = pa.array(map(is_reviewed, *states), pa.bool_())
    standard_columns[Field.GRADE] = grade.fill_null(NOT_ASSESSED.name)
    names = list(GRADE_BY_NAME)
    if unknown := Counter(
        pc.filter(grade, pc.invert(pc.is_in(standard_columns[Field.GRADE], pa.array(names)))).to_pylist()
    ):
        value_list = ", ".join(f"'{value}' ({count:,})" for value, count in unknown.most_common(10))
        raise InputError(
            f"Some buildings have an unknown grade: {value_list}. Use one of: {', '.join(names)}."
        )
    return pa.table({**standard_columns, **columns})

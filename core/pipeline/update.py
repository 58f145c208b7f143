"""`bda update`: grading a result's unassessed buildings and areas from later imagery. Grades are kept."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import shapely

from ...models.metadata import SAR
from ..domain.edits import Edit, Row
from ..domain.grades import NOT_ASSESSED, get_grades_for_names
from ..domain.offsets import Offset
from ..domain.schema import Field, Layer
from ..errors import InputError
from ..grading.arrow_schema import CLASH_SUFFIX
from ..protocol.messages import Message, MessageCallback, Note
from ..protocol.options import InputOptions, MethodOptions, UpdateOptions
from ..raster.coverage import OUTSIDE
from ..raster.dataset import open_rasters
from ..raster.grid import compute_coverage
from ..raster.mosaic import apply_offset
from ..results.edit_writer import apply_edit, create_added_rows
from ..results.matching import find_outside_coverage, get_analysed_area
from ..results.model_lookup import restore_model
from ..results.reader import Result, read_result
from ..results.tables import ANALYSED, combine_areas, encode_areas, keep_polygons, read_areas
from ..vector.aoi import Aoi
from ..vector.geometry import compute_anchor_points, make_valid_polygons
from ..vector.projection import reproject
from ..vector.reader import LAYER_SEPARATOR
from .method import Method, load_method
from .prediction import Predictions, predict_buildings
from .remote_inputs import download_later_imagery

UPDATED_FIELDS = (
    Field.GRADE,
    Field.MODEL_GRADE,
    Field.P_DAMAGED,
    Field.CONFIDENCE,
    Field.REASON,
    Field.IMAGE_DATE,
)
SLIVER_M = 3.0  # Narrower areas are artefacts of the offset between the images.
MAX_DISTANCE_M = 1000.0  # From the result to the new imagery.


@dataclass(frozen=True)
class UpdateRegions:
    """Where to run the model, in the result's metric CRS. Either geometry may be empty."""

    unassessed: shapely.Geometry  # Existing buildings are graded here.
    unsearched: shapely.Geometry  # New buildings are detected here.


@dataclass(frozen=True)
class RowChanges:
    rows: list[Row] = field(default_factory=list)
    embeddings: dict[str, str] = field(default_factory=dict)  # As `Edit.embeddings`.


def update_result(options: UpdateOptions, emit_message: MessageCallback) -> Edit:
    """Return the edit that updates `options.result`, and apply it if `options.apply`.

    The result's own model is used unless `options.model` is given.
    """
    result = read_result(options.result)
    method = load_result_method(result, options.model, options.device, keep_grading=False)
    options = download_later_imagery(options, result, emit_message)
    regions = _plan_regions(result, compute_new_coverage(options, result, method))
    emit_message = _drop_repeated_notes(emit_message)
    runs: list[Predictions] = []

    def predict(region: shapely.Geometry, footprints: str | None) -> Predictions:
        inputs = InputOptions(
            post=options.post,
            pre=options.pre,
            footprints=footprints,
            cloud_mask=options.cloud_mask,
            pre_bands=options.pre_bands,
            post_bands=options.post_bands,
            post_date=options.post_date,
        )
        aoi = Aoi(region, result.metric_crs)
        runs.append(predict_buildings(method, inputs, emit_message, aoi, options.accept_pair))
        return runs[-1]

    changed = added = RowChanges()
    if not regions.unassessed.is_empty:
        footprints = f"{result.path}{LAYER_SEPARATOR}{Layer.BUILDINGS}"
        changed = _collect_graded_rows(result, predict(regions.unassessed, footprints))
    if not regions.unsearched.is_empty:
        detected = predict(regions.unsearched, None)
        added = _collect_detected_rows(result, detected, get_imagery_offset(result, runs[0].result))
    edit = _create_edit(result, regions, runs, changed, added)
    if options.apply and edit.metadata:
        apply_edit(result.path, edit)
    return edit


def load_result_method(result: Result, model: str | None, device: str, keep_grading: bool = True) -> Method:
    """Load `model`, or by default the model that graded `result`, with that result's `flips` setting.

    With `keep_grading` and no `model`, the result's fusion, settings and thresholds are restored too. They
    depend on scene-wide statistics, so they do not suit a run on a subset of the buildings.

    Raises:
        InputError: The model is unavailable, or its grade scale is not the result's.
    """
    settings = result.metadata.settings
    options = MethodOptions(device=device, flips=settings.get("flips", False))
    if keep_grading and not model:
        options = replace(
            options,
            fusion=settings.get("fusion", options.fusion),
            thresholds=settings.get("thresholds", options.thresholds),
            settings=settings.get("changed", ()),
        )
    with tempfile.TemporaryDirectory() as directory:
        method = load_method(replace(options, model=model or restore_model(result, Path(directory))))
    if get_grades_for_names(method.stored.description.grades) != result.grades:
        raise InputError(
            f"{result.path} has another scale of grades. Pass the model that made it as --model: "
            f"{result.metadata.model['name']}."
        )
    return method


def get_imagery_offset(result: Result, run: Result) -> Offset:
    """Return the offset from the outlines of `result` to their buildings in the imagery of `run`."""
    if result.metadata.before and run.metadata.values["shift_m"]:
        return result.metadata.before.offset + run.metadata.date_offset
    return run.metadata.footprint_offset


def _drop_repeated_notes(emit_message: MessageCallback) -> MessageCallback:
    emitted: set[Note] = set()

    def emit_once(message: Message) -> None:
        if isinstance(message, Note):
            if message in emitted:
                return
            emitted.add(message)
        emit_message(message)

    return emit_once


def compute_new_coverage(options: UpdateOptions, result: Result, method: Method) -> shapely.Geometry:
    """Validate the new imagery, and return the area that it can grade, in the result's metric CRS."""
    if result.metadata.before and not options.pre:
        raise InputError(
            "This result was made with pre-event imagery, without which vanished buildings are missed. "
            f"Pass it again as --pre: {', '.join(result.metadata.before.files[:3])}."
        )
    is_sar = method.stored.description.sensor == SAR
    post = open_rasters(options.post, options.post_bands, options.post_date, is_sar)
    if not all(raster.date for raster in post):
        raise InputError("The new imagery has no acquisition date. Pass --post-date.")
    coverage = compute_coverage(post, result.metric_crs)
    if options.pre:
        pre = open_rasters(options.pre, options.pre_bands)
        coverage = coverage.intersection(compute_coverage(pre, result.metric_crs))
    anchors = shapely.multipoints(reproject(result.anchors, result.crs, result.metric_crs))
    if not (coverage.dwithin(result.coverage, MAX_DISTANCE_M) or coverage.intersects(anchors)):
        raise InputError(f"The new imagery does not cover the area of {result.path}. Assess it separately.")
    return coverage


def _plan_regions(result: Result, coverage: shapely.Geometry) -> UpdateRegions:
    geometries = result.geometries[result[Field.MODEL_GRADE] == NOT_ASSESSED.name]
    geometries = make_valid_polygons(reproject(geometries, result.crs, result.metric_crs))
    # Complete outlines are used, because an anchor point can move when its outline is reprojected.
    unassessed = shapely.union_all(
        geometries[shapely.intersects(coverage, compute_anchor_points(geometries))]
    )
    unanalysed = coverage.difference(get_analysed_area(result))
    if aoi := result.metadata.values.get("aoi"):
        unanalysed = unanalysed.intersection(shapely.from_wkt(aoi))
    unanalysed = unanalysed.buffer(-SLIVER_M, join_style="mitre").buffer(SLIVER_M, join_style="mitre")
    if not result.metadata.values["footprints"]:
        return UpdateRegions(unassessed, unanalysed)
    # Every footprint has its row already, so the only run must also analyse the area between them.
    if not unassessed.is_empty:
        extent = result.coverage.union(unassessed.envelope)
        unassessed = unassessed.union(keep_polygons(unanalysed.intersection(extent)))
    return UpdateRegions(unassessed, shapely.Polygon())


def _collect_graded_rows(result: Result, predictions: Predictions) -> RowChanges:
    """Return the changes to the unassessed rows of `result`, which were the footprints of `predictions`."""
    graded = predictions.result
    unassessed_fids = result.fids[result[Field.MODEL_GRADE] == NOT_ASSESSED.name]
    # The primary key of `result` is the first of the footprints' attributes.
    key = next(name for name in graded.table.schema.names if name.startswith(Field.FID + CLASH_SUFFIX))
    selected = np.isin(graded[key], unassessed_fids) & (graded[Field.GRADE] != NOT_ASSESSED.name)
    table = graded.table.filter(selected).select([key, *UPDATED_FIELDS])
    rows = table.rename_columns([Field.FID, *UPDATED_FIELDS]).to_pylist()
    id_by_fid = dict(zip(result.fids.tolist(), result[Field.BUILDING_ID].tolist()))
    run_ids, result_ids = (
        graded[Field.BUILDING_ID][selected].tolist(),
        [id_by_fid[row[Field.FID]] for row in rows],
    )
    return RowChanges(rows, _encode_embeddings(result, predictions, run_ids, result_ids))


def _collect_detected_rows(result: Result, predictions: Predictions, offset: Offset) -> RowChanges:
    """Return the buildings of `predictions` that lie outside the coverage of `result`, as new rows."""
    detected = predictions.result
    aligned = apply_offset(reproject(detected.geometries, detected.crs, result.metric_crs), -offset)
    indices = np.flatnonzero(find_outside_coverage(result, aligned, result.metric_crs))
    geometries = reproject(aligned[indices], result.metric_crs, result.crs)
    rows = create_added_rows(result, detected, indices, geometries, keep_ids=False)
    run_ids, result_ids = (
        detected[Field.BUILDING_ID][indices].tolist(),
        [row[Field.BUILDING_ID] for row in rows],
    )
    return RowChanges(rows, _encode_embeddings(result, predictions, run_ids, result_ids))


def _encode_embeddings(
    result: Result, predictions: Predictions, run_ids: Sequence[int], result_ids: Sequence[int]
) -> dict[str, str]:
    """Embeddings of different networks are not comparable, so those of another network are omitted."""
    if predictions.result.metadata.model["network_id"] != result.metadata.model.get("network_id"):
        return {}
    return {
        str(result_id): predictions.embeddings[run_id].hex()
        for run_id, result_id in zip(run_ids, result_ids)
        if run_id in predictions.embeddings
    }


def _create_edit(
    result: Result,
    regions: UpdateRegions,
    runs: Sequence[Predictions],
    changed: RowChanges,
    added: RowChanges,
) -> Edit:
    summary = (
        f"{len(changed.rows):,} buildings that were not assessed now are, and {len(added.rows):,} "
        "were detected in newly covered areas."
    )
    areas = read_areas(result.path, result.metric_crs) or {ANALYSED: result.coverage}
    previous_m2 = areas.get(ANALYSED, shapely.Polygon()).area
    for run in runs:
        run_areas = run.get_areas(result.metric_crs)
        areas = combine_areas(areas, {key: area for key, area in run_areas.items() if key != OUTSIDE})
    if not (changed.rows or added.rows or (runs and areas[ANALYSED].area > previous_m2 + SLIVER_M**2)):
        return Edit(summary)

    first_run = runs[0].result
    update = {
        **first_run.metadata.values["post"],
        **get_imagery_offset(result, first_run).to_metadata("offset"),
        "model": first_run.metadata.model["name"],
    }
    warnings = {
        warning["text"]: warning
        for source in (result, *(run.result for run in runs))
        for warning in source.metadata.values.get("warnings", ())
    }
    area_rows, area_sizes = encode_areas(areas, result.metric_crs, result.crs)
    metadata = {
        "updates": [*result.metadata.values.get("updates", ()), update],
        "coverage": result.coverage.union(regions.unsearched).wkt,
        "warnings": list(warnings.values()),
        **area_sizes,
    }
    embeddings = changed.embeddings | added.embeddings
    return Edit(summary, changed.rows, added.rows, metadata=metadata, embeddings=embeddings, areas=area_rows)

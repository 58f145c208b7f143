"""`bda monitor`: grading a result's existing buildings on newer imagery."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import shapely

from ...models.metadata import SAR
from ..domain.edits import Edit, Row, resolve_change
from ..domain.grades import NOT_ASSESSED
from ..domain.schema import Field, Layer
from ..errors import InputError
from ..grading.arrow_schema import CLASH_SUFFIX
from ..protocol.messages import MessageCallback
from ..protocol.options import InputOptions, MonitorOptions
from ..raster.coverage import OUTSIDE
from ..raster.dataset import open_rasters
from ..results.edit_writer import apply_edit
from ..results.reader import Result, read_result
from ..results.tables import combine_areas, encode_areas, read_areas
from ..store.carry_over import Observation, read_observations
from ..store.database import open_for_reading
from ..store.metadata import ResultMetadata
from ..store.migrations import FORMAT_VERSION
from ..store.totals import list_lapsed_samples
from ..vector.aoi import Aoi
from ..vector.geometry import make_valid_polygons
from ..vector.projection import reproject
from ..vector.reader import LAYER_SEPARATOR
from .method import Method
from .prediction import Predictions, predict_buildings
from .remote_inputs import download_later_imagery
from .update import UPDATED_FIELDS, compute_new_coverage, get_imagery_offset, load_result_method

RUN_ID = "run_id"  # The key, in a prediction, of the `building_id` that the run gave.


def monitor_result(options: MonitorOptions, emit_message: MessageCallback) -> Edit:
    """Return the edit that grades `options.result` on newer imagery, and apply it if `options.apply`.

    Ids, geometries, user fields and reviewed grades are kept. A building that is not visible in the new
    imagery keeps its grade and its date.

    Raises:
        InputError: The imagery is undated, is not newer than the result's, or shows none of its buildings.
    """
    result = read_result(options.result)
    options = download_later_imagery(options, result, emit_message)
    method = load_result_method(result, options.model, options.device)
    coverage = compute_new_coverage(options, result, method)
    _check_dates(options, result, method)
    inputs = InputOptions(
        post=options.post,
        pre=options.pre,
        footprints=f"{result.path}{LAYER_SEPARATOR}{Layer.BUILDINGS}",
        cloud_mask=options.cloud_mask,
        pre_bands=options.pre_bands,
        post_bands=options.post_bands,
        post_date=options.post_date,
    )
    aoi = Aoi(_plan_region(result, coverage), result.metric_crs)
    edit = create_monitoring_edit(
        result, predict_buildings(method, inputs, emit_message, aoi, options.accept_pair)
    )
    if options.apply:
        apply_edit(result.path, edit)
    return edit


def create_monitoring_edit(result: Result, predictions: Predictions) -> Edit:
    """Return the edit that records `predictions`, whose footprints are the buildings of `result`."""
    with open_for_reading(result.path) as database:
        previous_observations = read_observations(database)
    rows = _select_newer_rows(result, predictions.result, previous_observations)
    reviewed_fids = set(result.fids[result.reviewed()].tolist())
    changed = []
    for row in rows:
        is_reviewed = row[Field.FID] in reviewed_fids
        change = resolve_change({name: row[name] for name in UPDATED_FIELDS}, is_reviewed)
        if is_reviewed:  # Its `image_date` is that of its review.
            del change[Field.IMAGE_DATE]
        changed.append({Field.FID: row[Field.FID], **change})

    # Saving `changed` overwrites the latest observation of a row without a new date. In formats 1 and 2 the
    # migration, which follows QGIS's save, derives every observation from the changed rows.
    is_old_format = result.metadata.values["format_version"] < FORMAT_VERSION
    overwritten_ids = {
        row[Field.BUILDING_ID] for row in rows if is_old_format or row[Field.FID] in reviewed_fids
    }
    restored = [row._asdict() for row in previous_observations if row.building_id in overwritten_ids]
    names = Field.BUILDING_ID, Field.IMAGE_DATE, Field.MODEL_GRADE, Field.P_DAMAGED
    observations = [{name: row[name] for name in names} for row in (*restored, *rows)]

    dates = sorted({row[Field.IMAGE_DATE] for row in rows})
    metadata, areas = _describe_run(result, predictions, dates)
    return Edit(
        _format_summary(result, changed, dates),
        changed,
        metadata=metadata,
        embeddings=_encode_embeddings(result, predictions, rows),
        areas=areas,
        observations=observations,
    )


def _check_dates(options: MonitorOptions, result: Result, method: Method) -> None:
    """Raise `InputError`, before inference, unless the imagery is newer than the first assessment's."""
    is_sar = method.stored.description.sensor == SAR
    rasters = open_rasters(options.post, options.post_bands, options.post_date, is_sar)
    new_date = max(str(raster.day) for raster in rasters)
    first_date = min(result.metadata.image_dates, default="")
    if new_date <= first_date:
        raise InputError(
            f"The new imagery's date, {new_date}, must be later than {first_date}, the date of "
            f"{result.path}. Check --post and --post-date, or fill in gaps with 'bda update'."
        )


def _plan_region(result: Result, new_coverage: shapely.Geometry) -> shapely.Geometry:
    """Return the result's coverage, extended by its other buildings in `new_coverage`. Both are metric."""
    polygons = make_valid_polygons(reproject(result.geometries, result.crs, result.metric_crs))
    shapely.prepare([result.coverage, new_coverage])
    is_outside = ~shapely.contains(result.coverage, polygons) & shapely.intersects(new_coverage, polygons)
    return shapely.union_all([result.coverage, *polygons[is_outside]])


def _select_newer_rows(result: Result, run: Result, observations: Sequence[Observation]) -> list[Row]:
    """Return the predictions that are not older than their building's latest observation.

    Each has `UPDATED_FIELDS`, the `fid` and `building_id` in `result`, and `RUN_ID`.
    """
    latest_dates: dict[int, str] = {}
    for observation in observations:
        latest_date = latest_dates.get(observation.building_id, "")
        latest_dates[observation.building_id] = max(latest_date, observation.image_date or "")
    id_by_fid = dict(zip(result.fids.tolist(), result.table[Field.BUILDING_ID].to_pylist()))
    # The primary key of `result` is the first of the footprints' attributes.
    key = next(name for name in run.table.schema.names if name.startswith(Field.FID + CLASH_SUFFIX))
    graded = run.table.filter(run[Field.GRADE] != NOT_ASSESSED.name).select(
        [key, Field.BUILDING_ID, *UPDATED_FIELDS]
    )
    rows = [
        {**row, Field.BUILDING_ID: id_by_fid[row[Field.FID]]}
        for row in graded.rename_columns([Field.FID, RUN_ID, *UPDATED_FIELDS]).to_pylist()
    ]
    if not rows:
        reasons = Counter(run.table[Field.REASON].to_pylist())
        details = ", ".join(f"{reason}: {count:,}" for reason, count in reasons.most_common())
        raise InputError(
            f"No building of {result.path} is visible in the new imagery ({details or 'outside_imagery'}). "
            "The result is unchanged. Check --post."
        )
    newer_rows = [
        row for row in rows if row[Field.IMAGE_DATE] >= latest_dates.get(row[Field.BUILDING_ID], "")
    ]
    if not newer_rows:
        raise InputError(
            f"The buildings in the new imagery, of {rows[0][Field.IMAGE_DATE]}, are already graded on later "
            f"imagery, of {latest_dates[rows[0][Field.BUILDING_ID]]}. Check --post and --post-date."
        )
    return newer_rows


def _encode_embeddings(result: Result, predictions: Predictions, rows: Sequence[Row]) -> dict[str, str]:
    """Return `Edit.embeddings`. Those of another network are deleted, since they are not comparable."""
    is_same_network = predictions.result.metadata.model["network_id"] == result.metadata.model.get(
        "network_id"
    )
    building_ids = [] if is_same_network else result.table[Field.BUILDING_ID].drop_null().to_pylist()
    embeddings = {
        str(row[Field.BUILDING_ID]): predictions.embeddings.get(row[RUN_ID], b"").hex() for row in rows
    }
    return dict.fromkeys(map(str, building_ids), "") | embeddings


def _describe_run(
    result: Result, predictions: Predictions, dates: list[str]
) -> tuple[Row, dict[str, list[Row]]]:
    """Return `Edit.metadata` and `Edit.areas`."""
    values, run = result.metadata.values, predictions.result
    run_values = run.metadata.values
    imagery = {
        **run_values["post"],
        **get_imagery_offset(result, run).to_metadata("offset"),
        "model": run.metadata.model["name"],
    }
    warnings = {
        warning["text"]: warning for warning in (*values.get("warnings", ()), *run_values["warnings"])
    }
    method_settings = {
        key: run.metadata.settings[key]
        for key in ("fusion", "thresholds", "changed")
        if key in run.metadata.settings
    }
    metadata = {
        **{key: run_values.get(key) for key in ("model", "head", "novelty")},
        "settings": {**result.metadata.settings, **method_settings},
        "updates": [*values.get("updates", ()), imagery],
        "warnings": list(warnings.values()),
        "lapsed_samples": list_lapsed_samples(
            result.metadata, ResultMetadata({"post": run_values["post"]}), result.sample_log
        ),
    }
    if dates[-1] >= max(result.metadata.monitoring_dates, default=""):
        metadata |= {"monitoring_dates": dates, "image_date": dates[-1]}
    # Without footprints, an area that was hidden is still unsearched: this run detects no buildings.
    areas = read_areas(result.path, result.metric_crs)
    if not (values["footprints"] and areas):
        return metadata, {}
    new_areas = {
        key: area for key, area in predictions.get_areas(result.metric_crs).items() if key != OUTSIDE
    }
    area_rows, area_sizes = encode_areas(combine_areas(areas, new_areas), result.metric_crs, result.crs)
    return metadata | area_sizes, area_rows


def _format_summary(result: Result, changed: Sequence[Row], dates: Sequence[str]) -> str:
    grade_by_fid = dict(zip(result.fids.tolist(), result[Field.GRADE].tolist()))
    new_grade_count = sum(
        Field.GRADE in change and change[Field.GRADE] != grade_by_fid[change[Field.FID]] for change in changed
    )
    return (
        f"{len(changed):,} of {len(result):,} buildings were graded on the imagery of {', '.join(dates)}, "
        f"and {new_grade_count:,} have a new grade. Reviewed grades are unchanged."
    )

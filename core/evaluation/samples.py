"""Predictions with their ground truth, in the pixels of one grid: from a result, or from labelled tiles."""

from __future__ import annotations

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import shapely
from PIL import Image
from pyproj import CRS
from rasterio.features import shapes

from ..array_types import Array
from ..datasets.discovery import TileFiles
from ..datasets.label_layers import LabelLayer
from ..datasets.reader import Code, TileLabels, read_bands, read_labels
from ..domain.grades import MINOR
from ..domain.schema import Field
from ..domain.uris import to_gdal_path
from ..errors import BlankImageryError
from ..grading.fusion_rules import FusionFeatures
from ..pipeline.method import load_method
from ..pipeline.prediction import predict_buildings
from ..protocol.messages import MessageCallback, Progress
from ..protocol.options import InputOptions, MethodOptions
from ..raster.grid import Grid
from ..raster.rendering import render_scene
from ..results.reader import Result
from ..results.source_imagery import SourceImagery
from ..vector import vector_io
from ..vector.geometry import compute_anchor_points, make_valid_polygons
from ..vector.projection import reproject

PIXEL_M = 0.5


@dataclass(frozen=True)
class EvaluationSample:
    """The predicted and the true buildings of one scene. Geometries are in `grid`'s pixels."""

    event: str
    grid: Grid
    region: shapely.Geometry  # Where the truth is known.
    shapes: Array
    codes: Array  # A building that is not assessed is UNGRADED.
    p_damaged: Array
    scores: Array  # The ranking score of each COCO detection.
    true_shapes: Array
    true_codes: Array
    outlined: bool  # False where the truth is points, which take the predicted outlines.
    image: Callable[[Grid], Image.Image | None]
    embeddings: Mapping[int, bytes] = field(default_factory=dict)  # By index in `shapes`, from 1.


def create_sample_from_result(
    result: Result,
    label_layer: LabelLayer,
    imagery_paths: list[str],
    unmarked_intact: bool,
    emit_message: MessageCallback,
) -> EvaluationSample:
    """Pair a result with a label layer. Polygons are taken as all the assessed area's buildings."""
    grid = Grid.around(result.coverage.bounds, result.metric_crs, PIXEL_M)
    outlined = bool((shapely.get_dimensions(label_layer.geometries) == 2).any()) and not unmarked_intact
    if outlined:
        truth, candidate_mask = (
            make_valid_polygons(reproject(label_layer.geometries, label_layer.crs, grid.crs)),
            label_layer.candidate_mask,
        )
        inside = shapely.intersects(result.coverage, compute_anchor_points(truth))
        truth, candidate_mask = truth[inside], candidate_mask[inside]
    else:
        labels = label_layer.on(result, unmarked_intact, emit_message)
        truth, candidate_mask = (
            reproject(result.shapes[labels.rows], result.crs, grid.crs),
            labels.candidate_mask,
        )
    # A label that allows both minor and major, such as UNOSAT's "Damage", is neither intact nor damaged.
    allows_intact, allows_damaged = candidate_mask[:, :2].any(1), candidate_mask[:, 2:].any(1)
    codes = np.select(
        [candidate_mask.sum(1) == 1, allows_intact & ~allows_damaged],
        [candidate_mask.argmax(1) + 1, Code.INTACT],
        Code.UNGRADED,
    )
    return _create_sample(
        result.path.stem,
        result,
        grid,
        grid.to_pixels(result.coverage),
        grid.to_pixels(truth),
        codes,
        outlined,
        imagery_paths,
    )


def assess_labelled_tiles(
    tiles: Mapping[TileFiles, int],
    options: MethodOptions,
    supplied: bool,
    with_pre: bool,
    emit_message: MessageCallback,
    observer: Callable[[FusionFeatures], None] | None = None,
) -> Iterator[EvaluationSample]:
    """Assess each tile through the ordinary pipeline, and yield its sample.

    `tiles` maps a tile to its first scored column. A sample's `image` is valid until the next is yielded.
    """
    method = load_method(options, observer=observer)
    with tempfile.TemporaryDirectory() as name:
        for index, (tile, first_column) in enumerate(tiles.items()):
            emit_message(Progress("Assessing tiles", index / len(tiles)))
            files, labels = _write_georeferenced(tile, first_column, Path(name))
            grid = Grid(CRS(labels.crs.to_wkt()), labels.transform, *labels.codes.shape)
            truth, codes = _trace_true_buildings(labels)
            if tile.post is None:
                codes[:] = Code.UNGRADED
            if supplied and not len(truth):
                continue
            inputs = InputOptions(
                post=str(files.post or files.pre),
                pre=str(files.pre) if with_pre and files.pre and files.post else None,
                footprints=f"{name}/footprints.gpkg" if supplied else None,
                pre_bands="1,2,3",
                sensor=method.stored.description.sensor,
            )
            if supplied:
                vector_io.write_geometries(
                    f"{name}/footprints.gpkg", grid.to_map(truth), "MultiPolygon", grid.crs.to_wkt()
                )
            try:
                predictions = predict_buildings(method, inputs, lambda _: None)
            except BlankImageryError:  # The public sets have many blank tiles.
                continue
            is_labelled = (labels.codes != Code.UNLABELLED).view(np.uint8)
            region = shapely.MultiPolygon(
                [
                    shapely.geometry.shape(polygon)
                    for polygon, _ in shapes(is_labelled, is_labelled.view(bool))
                ]
            )
            sample = _create_sample(tile.event, predictions.result, grid, region, truth, codes, True, [name])
            yield replace(sample, embeddings=predictions.embeddings)


def _create_sample(
    event: str,
    result: Result,
    grid: Grid,
    region: shapely.Geometry,
    truth: Array,
    codes: Array,
    outlined: bool,
    imagery_paths: list[str],
) -> EvaluationSample:
    predicted_codes = result.grade_index + 1  # The level after the last is UNGRADED's code.
    if MINOR not in result.grades:
        predicted_codes = np.where(predicted_codes == Code.NO_DAMAGE, Code.INTACT, predicted_codes)

    def image(view: Grid) -> Image.Image | None:
        scene = SourceImagery(result, imagery_paths).open(result.metadata.after(None))
        return render_scene(scene, view) if scene else None

    pixel_shapes = grid.to_pixels(reproject(result.shapes, result.crs, grid.crs))
    return EvaluationSample(
        event,
        grid,
        region,
        pixel_shapes,
        predicted_codes,
        result[Field.P_DAMAGED].astype(float),
        result.scores(),
        truth,
        codes,
        outlined,
        image,
    )


def _write_georeferenced(
    files: TileFiles, first_column: int, directory: Path
) -> tuple[TileFiles, TileLabels]:
    """Write the tile's images as GeoTIFFs, and return them with its labels from `first_column` on."""
    labels = read_labels(files)
    labels.codes[:, :first_column], labels.buildings[:, :first_column] = Code.UNLABELLED, 0
    images: dict[str, Any] = {}
    for time_name, path in (("pre", files.pre), ("post", files.post)):
        if path:
            bands, images[time_name] = read_bands(path), directory / f"{time_name}.tif"
            with rasterio.open(
                to_gdal_path(images[time_name]),
                "w",
                "GTiff",
                *bands.shape[::-1],
                labels.crs,
                labels.transform,
                bands.dtype,
            ) as file:
                file.write(bands)
                file.update_tags(**{"SENSOR": "SAR"} if files.is_sar and time_name == "post" else {})
    return replace(files, **images), labels


def _trace_true_buildings(labels: TileLabels) -> tuple[Array, Array]:
    codes = np.zeros(labels.buildings.max() + 1, int)
    codes[labels.buildings] = labels.codes
    codes[codes == Code.FLOODED], codes[codes == Code.ANY_DAMAGE] = Code.MAJOR, Code.UNGRADED
    parts = defaultdict(list)
    for outline, index in shapes(labels.buildings, labels.buildings > 0):
        parts[int(index)].append(shapely.geometry.shape(outline))
    return np.array([shapely.MultiPolygon(polygons) for polygons in parts.values()], object), codes[
        list(parts)
    ]

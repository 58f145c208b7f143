"""Stage 6: merging tile results into graded buildings. `predict_buildings` runs stages 1 to 6 in memory."""

from __future__ import annotations

import json
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely
from pyproj import CRS

from ..array_types import TileResult
from ..domain.schema import Field
from ..grading.arrow_schema import EMBEDDING_FIELD
from ..grading.domain_shift import EmbeddingSampler, compute_domain_shift
from ..protocol.messages import MessageCallback
from ..protocol.options import PROFILE, InputOptions
from ..raster.tiling import CORE_PX, Tile
from ..results.reader import Result
from ..results.tables import ANALYSED, Areas
from ..store.metadata import ResultMetadata
from ..vector.aoi import Aoi
from ..vector.projection import reproject
from .execution import process_tiles
from .failures import translate_os_errors
from .inputs import open_inputs
from .method import Method
from .planning import TilePlan, create_building_source, create_tile_plan
from .preprocessing import prepare_scene
from .regrade import regrade_table


@dataclass(frozen=True)
class RunSummary:
    """What is known only after the last building has been graded."""

    metadata: Mapping[str, object]
    areas: Areas  # The analysed area and the unanalysed area of each reason, in the grid's CRS.


class GradedTables:
    """An iterator over batches of graded buildings. Call `summarize` once it is exhausted."""

    def __init__(self, plan: TilePlan, tile_results: Generator[tuple[Tile, TileResult]]) -> None:
        self._plan, self._tile_results, self._sampler = plan, tile_results, EmbeddingSampler()

    def __iter__(self) -> Iterator[pa.Table]:
        with translate_os_errors():
            tables = self._plan.buildings.grade(self._plan.coverage.collect(self._tile_results))
            yield from self._sampler.sample_rows(tables)

    def close(self) -> None:
        """Cancel the remaining tiles, and close the checkpoint."""
        self._tile_results.close()

    def summarize(self) -> RunSummary:
        plan, coverage = self._plan, self._plan.coverage.get_coverage()
        metadata = {
            **plan.metadata,
            "unlisted": plan.buildings.unlisted_count,
            "novelty": compute_domain_shift(plan.method.stored.examples, self._sampler.embeddings),
            "warnings": plan.scene.warnings,
        }
        return RunSummary(metadata, {ANALYSED: coverage.analysed, **coverage.not_analysed})


@dataclass(frozen=True)
class Predictions:
    """An assessment in memory."""

    result: Result  # As `read_result` would return it. It has no file, so its `path` is empty.
    embeddings: Mapping[int, bytes]  # By `building_id`.
    areas: Areas  # In `result.metric_crs`.

    def get_areas(self, crs: CRS) -> dict[str, shapely.Geometry]:
        """Return `areas` in `crs`."""
        if crs == self.result.metric_crs:
            return dict(self.areas)
        return {
            key: shapely.make_valid(reproject(area, self.result.metric_crs, crs))
            for key, area in self.areas.items()
        }


def predict_buildings(
    method: Method,
    options: InputOptions,
    emit_message: MessageCallback,
    aoi: Aoi | None = None,
    accept_pair: bool = True,
) -> Predictions:
    """Assess one scene exactly as `run_assessment` does, without writing a result or a checkpoint.

    Args:
        method: From `load_method`. Reuse it for further scenes.
        aoi: The area of interest, if `options.aoi` is unset.
        accept_pair: If False, swapped or mismatched images raise `InputError`.

    Raises:
        InputError: An input is invalid. Imagery without data raises `BlankImageryError`.
    """
    inputs = open_inputs(options, method, aoi)
    scene = prepare_scene(inputs, method, emit_message, accept_pair)
    buildings = create_building_source(inputs, method, scene)
    plan = create_tile_plan(inputs, method, scene, buildings, CORE_PX)
    with closing(GradedTables(plan, process_tiles(plan, emit_message))) as tables:
        table = pa.concat_tables([buildings.layer.schema.append(EMBEDDING_FIELD).empty_table(), *tables])
    summary = tables.summarize()
    metadata = ResultMetadata(json.loads(json.dumps(summary.metadata)))  # The types of a stored result.
    if method.options.thresholds == PROFILE and not method.stored.is_encoder_only:
        table = regrade_table(table, metadata, method.stored, emit_message)
    result = Result(
        Path(),
        metadata,
        buildings.layer.crs,
        np.arange(1, len(table) + 1),
        shapely.from_wkb(table[Field.GEOMETRY].to_numpy(), on_invalid="fix"),
        table.drop_columns([Field.GEOMETRY, EMBEDDING_FIELD.name]),
    )
    embeddings = zip(table[Field.BUILDING_ID].to_pylist(), table[EMBEDDING_FIELD.name].to_pylist())
    return Predictions(result, {key: value for key, value in embeddings if value}, summary.areas)

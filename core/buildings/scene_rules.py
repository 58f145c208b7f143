"""The fusion steps that depend on statistics of the whole scene, applied in a second pass."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import IO

import numpy as np

from ..array_types import Array
from ..grading.fusion_graders import FusionGrader
from ..grading.fusion_rules import compute_change_ratio
from ..grading.zonal_statistics import STATISTICS_WIDTH, Statistic, ZonalStatistics
from .stitching import GEOMETRY_ARRAY_COUNT, arrays_to_geometries, geometries_to_arrays


@dataclass(frozen=True)
class BuildingBatch:
    """Complete detected buildings."""

    geometries: Array  # MultiPolygons, in grid pixels.
    statistics: ZonalStatistics

    @property
    def detection_scores(self) -> Array:
        """Each building's mean detection score. NaN for a component of the change network's mask."""
        return np.where(
            self.statistics.is_scored, self.statistics.compute_mean(Statistic.DETECTION_SCORE), np.nan
        )


def apply_scene_rules(
    batches: Iterable[BuildingBatch], grader: FusionGrader, spool_file: IO[bytes]
) -> tuple[Iterator[BuildingBatch], FusionGrader, float]:
    """Apply steps 1 and 4 of Insta-BDA's rules, and fit the SSIM rule. `batches` are spooled to `spool_file`.

    Returns the filtered batches, `grader` with the scene's SSIM rule, and the scene's change ratio.
    """
    scene_sums, pixel_counts, ssim_samples = np.zeros(STATISTICS_WIDTH), [], [np.zeros((0, 3))]
    for batch in batches:
        _write_batch(spool_file, batch)
        scene_sums += batch.statistics.matrix.sum(0)
        pixel_counts.append(batch.statistics.pixel_count.copy())
        ssim_samples.append(grader.get_ssim_samples(batch.statistics))
    change_ratio, min_pixel_count = compute_change_ratio(scene_sums), 0.0
    if pixel_counts and grader.uses_pixel_classes:
        min_pixel_count = grader.settings.least_size_share * np.median(np.concatenate(pixel_counts))
    keeps_unscored = change_ratio > grader.settings.change_ratio

    def read_filtered_batches() -> Iterator[BuildingBatch]:
        spool_file.seek(0)
        for _ in pixel_counts:
            batch = _read_batch(spool_file)
            statistics = batch.statistics
            is_kept = (statistics.pixel_count >= min_pixel_count) & (statistics.is_scored | keeps_unscored)
            if is_kept.any():
                yield BuildingBatch(batch.geometries[is_kept], statistics.select_rows(is_kept))

    ssim_rule = grader.choose_ssim_rule(np.concatenate(ssim_samples))
    return read_filtered_batches(), replace(grader, ssim_rule=ssim_rule), change_ratio


def _write_batch(file: IO[bytes], batch: BuildingBatch) -> None:
    for array in (*geometries_to_arrays(batch.geometries), batch.statistics.matrix):
        np.save(file, array)


def _read_batch(file: IO[bytes]) -> BuildingBatch:
    geometries = arrays_to_geometries([np.load(file) for _ in range(GEOMETRY_ARRAY_COUNT)])
    return BuildingBatch(geometries, ZonalStatistics(np.load(file)))

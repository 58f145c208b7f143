"""Co-registration of the dates and the footprints on a set of sample windows."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
import shapely
from rasterio.features import rasterize
from rasterio.windows import Window

from ..array_types import Array
from ..domain.offsets import Offset
from ..protocol.messages import MessageCallback, Progress
from ..raster.grid import Grid
from ..raster.mosaic import Mosaic, Scene, has_data
from ..raster.tiling import window_to_polygon
from .cross_correlation import compute_edge_directions, compute_peak_strength, correlate_edges
from .offset_field import fit_offset

STAGE = "Aligning"


@dataclass(frozen=True)
class Sample:
    """One window of every date."""

    window: Window
    images: list[Array]  # (height, width, 3) in the files' units, the earliest date first.


@dataclass(frozen=True)
class WindowCorrelation:
    """The correlations of one window. Each is None if there is nothing to correlate."""

    window: Window
    dates: Array | None
    footprints: Array | None  # With the earliest image, in which the buildings are intact.
    change: float  # See `_measure_change`.


@dataclass(frozen=True)
class Alignment:
    """The result of one pass over the sample windows, with the earliest image moved by `applied`."""

    applied: Offset
    residual: Offset | None  # From the moved image to the post-event one.
    footprint_residual: Offset | None  # From the footprints to the moved image.
    peak: float
    footprint_peak: float
    changed_windows: list[Window]

    @property
    def date_offset(self) -> Offset | None:
        if not self.applied:
            return self.residual
        return self.applied + (self.residual or Offset())

    @property
    def footprint_offset(self) -> Offset:
        if self.footprint_residual is None:
            return Offset()
        return self.footprint_residual + (self.residual or Offset())


def read_sample(mosaics: Sequence[Mosaic], grid: Grid, window: Window) -> Sample | None:
    """Read `window` of `grid` from each mosaic. Return None if no pixel is valid in all of them."""
    images = [mosaic.read(grid.crop(window))[0] for mosaic in mosaics]
    return Sample(window, images) if np.logical_and.reduce(list(map(has_data, images))).any() else None


@dataclass(frozen=True)
class Aligner:
    """Measures the offsets of one scene."""

    scenes: Sequence[Scene]  # The pre-event scene if there is one, and the post-event scene.
    grid: Grid
    footprints: shapely.STRtree | None  # In the grid's pixels.
    samples: Sequence[Sample | Window]  # A window is read in each pass, and not kept in memory.
    emit_message: MessageCallback

    def measure_alignment(self, applied: Offset) -> Alignment:
        """Correlate every sample, with the earliest image moved by `applied`."""
        results = []
        with ThreadPoolExecutor(cv2.getNumThreads()) as executor:
            for index, result in enumerate(executor.map(partial(self._correlate, applied), self.samples)):
                self.emit_message(Progress(STAGE, index / len(self.samples)))
                if result:
                    results.append(result)
        windows = [result.window for result in results]
        residual, peak = self._fit_offset(windows, [result.dates for result in results])
        footprint_residual, footprint_peak = self._fit_offset(
            windows, [result.footprints for result in results]
        )
        changed_windows = [result.window for result in sorted(results, key=lambda result: -result.change)]
        return Alignment(applied, residual, footprint_residual, peak, footprint_peak, changed_windows)

    def _correlate(self, applied: Offset, source: Sample | Window) -> WindowCorrelation | None:
        scenes, grid = self.scenes, self.grid
        mosaics = [scene.mosaic for scene in scenes]
        if not (sample := source if isinstance(source, Sample) else read_sample(mosaics, grid, source)):
            return None
        images = [
            (scene.stretch.apply(image), has_data(image)) for scene, image in zip(scenes, sample.images)
        ]
        if applied:
            images[0] = replace(scenes[0], offset=applied).read(grid.crop(sample.window))[:2]
        edges = [compute_edge_directions(image[..., 1], valid, mosaics[-1].is_sar) for image, valid in images]
        footprint_edges = self._compute_footprint_edges(sample.window)
        return WindowCorrelation(
            sample.window,
            correlate_edges(edges[0], edges[1], grid.pixel_m) if len(edges) == 2 else None,
            None if footprint_edges is None else correlate_edges(footprint_edges, edges[0], grid.pixel_m),
            _measure_change(edges[0], edges[-1]),
        )

    def _compute_footprint_edges(self, window: Window) -> Array | None:
        if self.footprints is None or not len(indexes := self.footprints.query(window_to_polygon(window))):
            return None
        mask = np.zeros((window.height, window.width), np.float32)
        polygons = self.grid.to_map(self.footprints.geometries[indexes])
        rasterize(polygons, out=mask, transform=self.grid.crop(window).transform)
        return compute_edge_directions(mask, np.ones(mask.shape, bool))

    def _fit_offset(
        self, windows: Sequence[Window], correlations: Sequence[Array | None]
    ) -> tuple[Offset | None, float]:
        """Return the fitted offset, and the peak strength of the summed correlations."""
        present = [correlation for correlation in correlations if correlation is not None]
        if not present:
            return None, 0.0
        centres = [
            self.grid.to_map(window_to_polygon(window).centroid).coords[0]
            for window, correlation in zip(windows, correlations)
            if correlation is not None
        ]
        peak = compute_peak_strength(sum(present[1:], present[0]))
        return fit_offset(np.array(centres), present, self.grid), peak


def _measure_change(pre_edges: Array, post_edges: Array) -> float:
    """Return how much more straight-edged structure the post-event image has, as when dates are swapped.

    Edge directions cancel within debris, and add up along a wall.
    """
    pre_structure, post_structure = (
        np.hypot(*(cv2.blur(component, (8, 8))[::8, ::8] for component in (edges.real, edges.imag))) ** 2
        for edges in (pre_edges, post_edges)
    )
    return float(np.maximum(post_structure - pre_structure, 0).sum())

"""The report's maps of buildings and of zones, with the analysed and not-analysed areas."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageFont
from rasterio.features import rasterize

from ..array_types import Array
from ..domain.area_classes import ANALYSED_AREA, NOT_ANALYSED_AREA
from ..domain.grades import GRADES, NOT_ASSESSED, Grade
from ..raster.grid import Grid
from ..raster.mosaic import Scene
from ..raster.rendering import draw_shapes, render_scene
from ..results.reader import Result
from .area_layers import read_product_areas
from .export_layer import ExportLayer
from .report_figures import encode_data_url
from .zones import HEXAGON_PREFIX, ZONE_COLUMN

MAP_PX = 1100
MAP_MARGIN = 0.03
MAX_LABELLED_ZONES = 300  # A map of more zones has no labels.
MAX_ZONE_DISTANCE = 1.0  # The zone map includes the zones within this many extents of the analysed area.
HATCH_SPACING_PX, HATCH_WIDTH_PX = 12, 2
MASK_OPACITY = 0.65


class MapLabel(NamedTuple):
    text: str
    left_percent: float
    top_percent: float


@dataclass(frozen=True)
class MapFigure:
    image_url: str
    labels: list[MapLabel] = field(default_factory=list)  # The browser draws them, so any script works.


class MapRenderer:
    """Renders north-up maps. `geometries` are the buildings in the metric CRS."""

    def __init__(self, result: Result, geometries: Array, post_scene: Scene | None) -> None:
        self.result, self.geometries, self.post_scene = result, geometries, post_scene
        self.areas = read_product_areas(result)
        assessed = geometries[result.grade_index != NOT_ASSESSED.level]
        self.bounds = shapely.total_bounds(np.append(assessed, list(self.areas.values())))

    @property
    def area_legend(self) -> list[Grade]:
        """The hatched legend entries."""
        return [NOT_ANALYSED_AREA, *(entry for entry in self.areas if entry != ANALYSED_AREA)]

    def render_buildings(self) -> MapFigure | None:
        """Return the map of the buildings, or None if the result has no extent."""
        if not np.isfinite(self.bounds).all():
            return None
        grid = self._create_grid(self.bounds)
        image = self._render_imagery(grid)
        self._draw_areas(image, grid)
        levels = self.result.grade_index
        order = np.argsort(np.where(levels == NOT_ASSESSED.level, -1, levels), kind="stable")
        colours = (GRADES[level].colour for level in levels[order])
        draw_shapes(image, grid.to_pixels(self.geometries[order]), colours, "a0")
        return MapFigure(_encode_map(image, grid))

    def render_zones(self, zones: ExportLayer) -> MapFigure | None:
        """Return the map of the zones, which are coloured only where they were analysed."""
        if not np.isfinite(self.bounds).all():
            return None
        polygons, extent = zones.reproject_polygons(self.result.metric_crs), shapely.box(*self.bounds)
        size_m = max(self.bounds[2:] - self.bounds[:2])
        nearby = extent.buffer(MAX_ZONE_DISTANCE * size_m, join_style="mitre").contains(polygons)
        grid = self._create_grid(shapely.total_bounds([extent, *polygons[nearby]]))
        image, legend = self._render_imagery(grid), list(zones.legend)
        polygons = shapely.clip_by_rect(grid.to_pixels(polygons), -9, -9, grid.width + 9, grid.height + 9)
        order = np.argsort(-shapely.area(polygons))
        background = image.copy()
        draw_shapes(image, polygons[order], (legend[index].colour for index in zones.classes[order]), "e0")
        image = Image.composite(image, background, _create_mask(self.areas[ANALYSED_AREA], grid))
        self._draw_areas(image, grid)
        draw_shapes(image, polygons, ["#222222"] * len(polygons), "00", 2)
        points = shapely.bounds(shapely.point_on_surface(polygons))[:, :2] / (grid.width, grid.height) * 100
        labels = [
            MapLabel(name.removeprefix(HEXAGON_PREFIX), round(left, 1), round(top, 1))
            for name, (left, top) in zip(zones.table[ZONE_COLUMN].to_pylist(), points.tolist())
            if 0 < left < 100 and 0 < top < 100
        ]
        return MapFigure(_encode_map(image, grid), labels if len(labels) <= MAX_LABELLED_ZONES else [])

    def _create_grid(self, bounds: Array) -> Grid:
        size_m = max(bounds[2:] - bounds[:2])
        padded = bounds + size_m * MAP_MARGIN * np.array([-1, -1, 1, 1])
        return Grid.around(padded, self.result.metric_crs, size_m * (1 + 2 * MAP_MARGIN) / MAP_PX)

    def _render_imagery(self, grid: Grid) -> Image.Image:
        if self.post_scene is None:
            return Image.new("RGB", (grid.width, grid.height), "white")
        pixels = np.array(render_scene(self.post_scene, grid))
        pixels[~pixels.any(axis=2)] = 255  # No data is rendered as black.
        return Image.fromarray(pixels)

    def _draw_areas(self, image: Image.Image, grid: Grid) -> None:
        """Fade and hatch everything outside the analysed area, and draw that area's boundary."""
        analysed = self.areas[ANALYSED_AREA]
        outside = np.array(_create_mask(analysed, grid)) == 0
        image.paste("white", Image.fromarray(outside * np.uint8(255 * MASK_OPACITY)))
        hatch = np.indices(outside.shape).sum(0) % HATCH_SPACING_PX < HATCH_WIDTH_PX
        image.paste(NOT_ANALYSED_AREA.colour, Image.fromarray((outside & hatch) * np.uint8(110)))
        for entry, area in self.areas.items():
            if entry != ANALYSED_AREA:
                image.paste(entry.colour, Image.fromarray(np.array(_create_mask(area, grid)) * hatch))
        draw = ImageDraw.Draw(image)
        for ring in shapely.get_rings(shapely.get_parts(grid.to_pixels(np.array([analysed])))):
            draw.line(list(ring.coords), ANALYSED_AREA.colour, 3)


def _create_mask(area: shapely.Geometry, grid: Grid) -> Image.Image:
    mask = np.zeros((grid.height, grid.width), np.uint8)
    if not area.is_empty:
        rasterize([(area, 255)], out=mask, transform=grid.transform)
    return Image.fromarray(mask)


def _encode_map(image: Image.Image, grid: Grid) -> str:
    """Draw a scale bar of a round length on `image`, and return it as a data URL."""
    max_length_m = grid.width * grid.pixel_m / 5
    length_m = max(
        step * 10**power for power in range(-1, 7) for step in (1, 2, 5) if step * 10**power <= max_length_m
    )
    length_px, bottom = length_m / grid.pixel_m, image.height - 10
    draw = ImageDraw.Draw(image, "RGBA")
    draw.rectangle((8, bottom - 42, 24 + max(length_px, 80), bottom + 2), "#ffffffe0")
    draw.rectangle((16, bottom - 8, 16 + length_px, bottom - 4), "black")
    draw.text((16, bottom - 38), f"{length_m:,g} m", "black", ImageFont.load_default(24))
    return encode_data_url(image)

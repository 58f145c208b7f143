"""Rendering of imagery and polygons as images."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageFont

from ..array_types import Array
from .grid import Grid
from .mosaic import Scene

BACKGROUND_COLOUR = "#3a3f44"  # Where there is no imagery.
MIN_WIDTH_PX = 1100  # The width of a legend.
MARGIN_PX = 10
LINE_PX = 34
MIN_POLYGON_PX = 3  # A smaller building is drawn as a dot of this size.


def render_scene(scene: Scene, grid: Grid) -> Image.Image:
    """Return `scene` on `grid` as an 8-bit RGB image."""
    return Image.fromarray((scene.read(grid)[0] * 255).astype(np.uint8))


def draw_shapes(
    image: Image.Image, polygons: Array, colours: Iterable[str], alpha: str, width: int = 1
) -> None:
    """Draw valid `polygons`, in the image's pixels. `alpha` is the fill's opacity, as two hex digits."""
    draw = ImageDraw.Draw(image, "RGBA")
    for geometry, colour, (left, top, right, bottom) in zip(
        polygons, colours, shapely.bounds(polygons).tolist()
    ):
        if max(right - left, bottom - top) < MIN_POLYGON_PX:
            draw.rectangle((left - 1, top - 1, left + 1, top + 1), colour)
        elif right > left:  # An empty shape's bounds are NaN.
            for part in shapely.get_parts(geometry):
                corners = list(part.exterior.coords)
                draw.polygon(corners, colour + alpha)
                draw.line(corners, colour, width)


def compose_panels(panels: Mapping[str, Image.Image], legend: Mapping[str, str], footer: str) -> Image.Image:
    """Lay out equally sized `panels`, keyed by title, in a row. `legend` maps labels to colours."""
    width, height = next(iter(panels.values())).size
    size = max(MIN_WIDTH_PX, len(panels) * (width + MARGIN_PX) + MARGIN_PX), height + 3 * LINE_PX + MARGIN_PX
    canvas = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(canvas)
    draw.font = ImageFont.load_default(20)
    for index, (title, panel) in enumerate(panels.items()):
        left = MARGIN_PX + index * (width + MARGIN_PX)
        draw.text((left, 6), title, "black")
        canvas.paste(panel, (left, LINE_PX))
    left, top = MARGIN_PX, LINE_PX + height + MARGIN_PX
    for label, colour in legend.items():
        draw.rectangle((left, top, left + 22, top + 22), colour)
        draw.text((left + 30, top), label, "black")
        left += 60 + round(draw.textlength(label))
    draw.text((MARGIN_PX, top + LINE_PX), footer, "black")
    return canvas

"""The preview image: pre-event, post-event, and grades over the post-event image."""

from __future__ import annotations

import math
import textwrap
from pathlib import Path

import shapely
from affine import Affine
from PIL import Image, ImageDraw, ImageFont
from pyproj import CRS

from ..domain.grades import GRADE_BY_NAME, NOT_ASSESSED, get_grades_for_names
from ..domain.schema import Field, Layer
from ..raster.grid import Grid
from ..raster.rendering import LINE_PX, MARGIN_PX, compose_panels, draw_shapes, render_scene
from ..registration.estimation import PreprocessedScene
from ..store.totals import Totals
from ..vector import vector_io
from ..vector.geometry import make_valid_polygons
from ..vector.projection import reproject

PANEL_PX = 1000
FONT_PX = 20
FILL_ALPHA = "70"  # Hexadecimal.


def draw_preview(
    path: Path, result_path: Path, imagery: PreprocessedScene, grid: Grid, totals: Totals
) -> None:
    """Write a PNG of the result at `result_path` to `path`, with a legend and the headline of `totals`."""
    scale = max(grid.height, grid.width) / PANEL_PX
    height, width = math.ceil(grid.height / scale), math.ceil(grid.width / scale)
    view = Grid(grid.crs, grid.transform @ Affine.scale(scale), height, width)
    post_image = render_scene(imagery.post, view)
    panels = {"Before": render_scene(imagery.pre, view)} if imagery.pre else {}
    panels |= {"After": post_image, "Grades": _draw_grades(post_image, result_path, view)}

    legend = {
        f"{grade.label}: {totals.counts[grade.name]:,}": grade.colour
        for grade in get_grades_for_names(totals.counts)
    }
    _add_footer(compose_panels(panels, legend, ""), totals.headline()).save(path, "PNG", compress_level=3)


def _add_footer(image: Image.Image, text: str) -> Image.Image:
    """Return `image` with `text` wrapped from its empty last line, extended so that no warning is clipped."""
    lines = textwrap.wrap(text, image.width * 9 // (5 * FONT_PX))
    extended = Image.new("RGB", (image.width, image.height + (len(lines) - 1) * LINE_PX), "white")
    extended.paste(image)
    draw, font = ImageDraw.Draw(extended), ImageFont.load_default(FONT_PX)
    for index, line in enumerate(lines):
        draw.text((MARGIN_PX, image.height + (index - 1) * LINE_PX), line, "black", font)
    return extended


def _draw_grades(background: Image.Image, result_path: Path, view: Grid) -> Image.Image:
    image = background.copy()
    colours = {grade.name: grade.colour for grade in GRADE_BY_NAME.values()}
    with vector_io.open_arrow(
        result_path, layer=Layer.BUILDINGS, columns=[Field.GRADE], use_pyarrow=True
    ) as (
        meta,
        batches,
    ):
        for batch in batches:
            geometries = reproject(
                shapely.from_wkb(batch[Field.GEOMETRY].to_pylist()), CRS(meta["crs"]), view.crs
            )
            fill_colours = [
                colours.get(grade, NOT_ASSESSED.colour) for grade in batch[Field.GRADE].to_pylist()
            ]
            draw_shapes(image, view.to_pixels(make_valid_polygons(geometries)), fill_colours, FILL_ALPHA)
    return image

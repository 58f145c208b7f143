"""The image, the truth and the prediction, side by side."""

from __future__ import annotations

import numpy as np
import shapely
from PIL import Image

from ..domain.grades import GRADES, MAJOR, NO_DAMAGE
from ..raster.grid import Grid
from ..raster.rendering import BACKGROUND_COLOUR, compose_panels, draw_shapes
from .samples import EvaluationSample

PANEL_PX = 900
FILL_ALPHA = "70"
COLOURS = np.array(["", *(grade.colour for grade in GRADES), MAJOR.colour, NO_DAMAGE.colour])  # By code.


def draw_comparison(sample: EvaluationSample) -> Image.Image:
    """Draw the three panels for the sample's labelled region, each PANEL_PX on its longer side."""
    bounds = sample.grid.to_map(shapely.box(*sample.region.bounds)).bounds
    view = Grid.around(bounds, sample.grid.crs, max(bounds[2] - bounds[0], bounds[3] - bounds[1]) / PANEL_PX)
    panels = {"Image": sample.image(view) or Image.new("RGB", (view.width, view.height), BACKGROUND_COLOUR)}
    for title, shapes, codes in (
        ("Truth", sample.true_shapes, sample.true_codes),
        ("Prediction", sample.shapes, sample.codes),
    ):
        panels[title] = panels["Image"].copy()
        draw_shapes(panels[title], view.to_pixels(sample.grid.to_map(shapes)), COLOURS[codes], FILL_ALPHA)
    return compose_panels(panels, {grade.label: grade.colour for grade in GRADES}, "")

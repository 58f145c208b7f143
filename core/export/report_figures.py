"""The report's examples: pre-event and post-event chips of each grade."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from io import BytesIO

import numpy as np
import shapely
from PIL import Image

from ..array_types import Array
from ..domain.grades import NOT_ASSESSED, Grade
from ..domain.schema import Field
from ..raster.grid import Grid
from ..raster.mosaic import Scene
from ..raster.rendering import draw_shapes, render_scene
from ..results.reader import Result
from ..results.source_imagery import SourceImagery
from ..vector.projection import reproject

CHIP_PX = 200
MIN_CHIP_SIZE_M = 40.0
EXAMPLES_PER_GRADE = 2


@dataclass(frozen=True)
class Example:
    grade: Grade
    building_id: int | None
    reviewed: bool
    pre_image_url: str | None
    post_image_url: str


class ExampleRenderer:
    """Renders examples as data URLs. `search_paths` are files and directories that may hold the imagery."""

    def __init__(self, result: Result, search_paths: Sequence[str]) -> None:
        self.result = result
        self.geometries = reproject(result.shapes, result.crs, result.metric_crs)
        self.imagery = SourceImagery(result, search_paths)
        self.post_scene = self.imagery.open(result.metadata.latest_imagery)

    def render_examples(self) -> Iterator[Example]:
        """Yield a random selection of each grade, with reviewed buildings first."""
        result = self.result
        order = np.random.default_rng(0).permutation(np.flatnonzero(shapely.area(self.geometries) > 0))
        order = order[np.argsort(~result.reviewed()[order], kind="stable")]
        pre_scene = self.imagery.open(result.metadata.before)
        for grade in (grade for grade in result.grades if grade != NOT_ASSESSED):
            for index in order[result.grade_index[order] == grade.level][:EXAMPLES_PER_GRADE]:
                (row,) = result.table.slice(index, 1).to_pylist()
                if post_scene := self.imagery.open(result.metadata.after(row[Field.IMAGE_DATE])):
                    render_chip = partial(
                        _render_chip, geometry=self.geometries[index], result=result, grade=grade
                    )
                    yield Example(
                        grade,
                        row[Field.BUILDING_ID],
                        row[Field.REVIEWED],
                        render_chip(pre_scene) if pre_scene else None,
                        render_chip(post_scene),
                    )


def _render_chip(scene: Scene, geometry: shapely.Geometry, result: Result, grade: Grade) -> str:
    corners: Array = np.reshape(geometry.bounds, (2, 2))
    size_m = max(MIN_CHIP_SIZE_M, 1.8 * np.ptp(corners, axis=0).max())
    centre = corners.mean(0)
    grid = Grid.around([*(centre - size_m / 2), *(centre + size_m / 2)], result.metric_crs, size_m / CHIP_PX)
    image = render_scene(scene, grid)
    draw_shapes(image, grid.to_pixels(np.array([geometry])), [grade.colour], "00", 2)
    return encode_data_url(image)


def encode_data_url(image: Image.Image) -> str:
    """Return `image` as a JPEG data URL."""
    buffer = BytesIO()
    image.save(buffer, "JPEG", quality=88, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()

"""A synthetic suburb before and after a storm."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import rasterio
import shapely
from affine import Affine

from ..array_types import Array
from ..domain.grades import DESTROYED, MAJOR, MINOR, NO_DAMAGE, Grade
from ..domain.uris import to_gdal_path
from ..vector import vector_io
from ..vector.projection import apply_affine

CRS = "EPSG:32631"
TRANSFORM = Affine(
    0.5, 0, 200_000, 0, -0.5, 100_000
)  # In the open sea, so that it is not mistaken for a real town.
OVERSAMPLING = 2
LOT_PX = 48
BLOCK_PX = 160  # A street, and a row of lots on each side.
SHADOW_PX = (3, -2)

ROOFS = ((0.42, 0.41, 0.4), (0.55, 0.53, 0.5), (0.58, 0.36, 0.3), (0.36, 0.33, 0.31), (0.72, 0.71, 0.69))
DEBRIS = ((0.75, 0.7, 0.62), (0.6, 0.5, 0.4), (0.2, 0.18, 0.17), (0.88, 0.86, 0.82), (0.38, 0.33, 0.3))
GRASS, DRY_GRASS, LEAVES = (0.3, 0.39, 0.21), (0.46, 0.45, 0.3), (0.16, 0.26, 0.12)
ASPHALT, CONCRETE, TARPAULIN = (0.4, 0.4, 0.41), (0.68, 0.66, 0.61), (0.2, 0.3, 0.78)


@dataclass(frozen=True)
class SyntheticScene:
    pre: Path
    post: Path
    truth: Path  # The houses, with the field `truth`.


@dataclass(frozen=True)
class House:
    centre: Array  # (column, row)
    size: Array
    colour: Array
    grade: Grade

    def locate_points(self, offsets: object) -> Array:
        """Return the pixel coordinates of `offsets`, shape (point_count, 2). The house spans -1 to 1."""
        return self.centre + np.array(offsets) * self.size / 2

    @property
    def corners(self) -> Array:
        return self.locate_points([(-1, -1), (1, -1), (1, 1), (-1, 1)])


def generate_scene(output_directory: Path, size_px: int = 800, seed: int = 0) -> SyntheticScene:
    """Write a scene of `size_px` × `size_px` pixels of 0.5 m. The storm track crosses its centre."""
    rng = np.random.default_rng(seed)
    pre_image = _generate_terrain(size_px, rng)
    houses = _draw_streets(pre_image, size_px, rng)
    post_image = pre_image.copy()
    for house in houses:
        _draw_house(pre_image, house)
        if house.grade != DESTROYED:
            _draw_house(post_image, house)
        _draw_damage(post_image, house, rng)

    output_directory.mkdir(parents=True, exist_ok=True)
    scene = SyntheticScene(
        *(output_directory / f"synthetic-{name}" for name in ("pre.tif", "post.tif", "truth.geojson"))
    )
    _write_image(scene.pre, pre_image, rng)
    _write_image(scene.post, post_image * np.array([0.9, 0.87, 0.9], np.float32), rng)
    polygons = apply_affine(shapely.polygons([house.corners for house in houses]), TRANSFORM)
    grades = np.array([house.grade.name for house in houses], object)
    vector_io.write_geometries(scene.truth, polygons, "Polygon", CRS, truth=grades)
    return scene


def _generate_terrain(size_px: int, rng: np.random.Generator) -> Array:
    dryness = (0.4 + 0.25 * _generate_noise(size_px, 40, rng) + 0.12 * _generate_noise(size_px, 7, rng)).clip(
        0, 1
    )
    green, dry = np.array([GRASS, DRY_GRASS], np.float32)
    return green * (1 - dryness) + dry * dryness + 0.02 * _generate_noise(size_px, 2, rng)


def _draw_streets(image: Array, size_px: int, rng: np.random.Generator) -> list[House]:
    """Draw streets, driveways and trees on `image`, and return the houses."""
    houses = []
    for street in range(BLOCK_PX // 2, size_px - BLOCK_PX // 3, BLOCK_PX):
        for column in range(LOT_PX // 2 + 6, size_px - LOT_PX // 2, LOT_PX):
            for facing in (-1, 1):
                centre = np.array([column + rng.uniform(-3, 3), street + facing * rng.uniform(34, 39)])
                wind_intensity = (
                    1.15
                    - abs(centre[1] - 0.3 * size_px - 0.4 * centre[0]) / (0.3 * size_px)
                    + rng.normal(0, 0.15)
                )
                grade = (NO_DAMAGE, MINOR, MAJOR, DESTROYED)[
                    np.searchsorted([0.25, 0.45, 0.7], wind_intensity)
                ]
                colour = np.array(ROOFS[rng.integers(len(ROOFS))])
                houses.append(House(centre, rng.uniform((26, 18), (34, 24)), colour, grade))
                _fill_polygon(
                    image, shapely.box(column + 3, street, column + 11, centre[1]).exterior.coords, CONCRETE
                )
                _draw_tree(image, centre + rng.uniform((-20, 28), (20, 42)) * (1, facing), rng)
        _fill_polygon(image, shapely.box(0, street - 9, size_px, street + 9).exterior.coords, CONCRETE)
        _fill_polygon(image, shapely.box(0, street - 7, size_px, street + 7).exterior.coords, ASPHALT)
    return houses


def _draw_tree(image: Array, centre: Array, rng: np.random.Generator) -> None:
    radius = rng.uniform(5, 9)
    _fill_polygon(
        image, shapely.Point(centre + SHADOW_PX).buffer(radius, 4).exterior.coords, np.multiply(LEAVES, 0.45)
    )
    for offset in rng.normal(0, radius / 2.4, (24, 2)):
        clump = shapely.Point(centre + offset).buffer(rng.uniform(1, 2.5), 2)
        _fill_polygon(image, clump.exterior.coords, np.multiply(LEAVES, rng.uniform(0.6, 1.5)))


def _draw_house(image: Array, house: House) -> None:
    _fill_polygon(
        image,
        shapely.multipoints([*house.corners, *house.corners + SHADOW_PX]).convex_hull.exterior.coords,
        (0.08, 0.1, 0.1),
    )
    ridge = 1 - house.size[1] / house.size[0]
    for brightness, slope in (
        (0.8, [(-1, -1), (1, -1), (ridge, 0), (-ridge, 0)]),
        (1.18, [(-1, 1), (1, 1), (ridge, 0), (-ridge, 0)]),
        (1.06, [(-1, -1), (-ridge, 0), (-1, 1)]),
        (0.9, [(1, -1), (ridge, 0), (1, 1)]),
    ):
        _fill_polygon(image, house.locate_points(slope), house.colour * brightness)


def _draw_damage(image: Array, house: House, rng: np.random.Generator) -> None:
    if house.grade == MINOR:
        _fill_polygon(
            image, house.locate_points([(-0.5, 0.1), (0.1, 0.1), (0.1, 0.8), (-0.5, 0.8)]), TARPAULIN
        )
    elif house.grade == MAJOR:
        _fill_polygon(
            image,
            house.locate_points([(-0.9, -0.9), (0.3, -0.9), (0.1, 0.9), (-0.9, 0.9)]),
            (0.74, 0.55, 0.38),
        )
        _draw_debris(image, house.locate_points(rng.uniform((-0.8, -0.8), (0.1, 0.8), (25, 2))), rng)
    elif house.grade == DESTROYED:
        _fill_polygon(image, house.corners, DEBRIS[-1])
        _draw_debris(image, house.locate_points(rng.normal(0, 0.7, (330, 2))), rng)


def _draw_debris(image: Array, positions: Array, rng: np.random.Generator) -> None:
    for position in positions:
        board = cv2.boxPoints(
            (tuple(position), (rng.uniform(1, 5), rng.uniform(0.3, 1.6)), rng.uniform(0, 180))
        )
        _fill_polygon(image, board, DEBRIS[rng.integers(len(DEBRIS))])


def _fill_polygon(image: Array, points: object, colour: object) -> None:
    cv2.fillConvexPoly(image, (np.array(points) * OVERSAMPLING).astype(np.int32), np.array(colour).tolist())


def _generate_noise(size_px: int, cell_px: int, rng: np.random.Generator) -> Array:
    coarse = rng.standard_normal((size_px // cell_px + 2,) * 2, np.float32)
    return cv2.resize(coarse, (size_px * OVERSAMPLING,) * 2, interpolation=cv2.INTER_CUBIC)[..., None]


def _write_image(path: Path, image: Array, rng: np.random.Generator) -> None:
    size_px = len(image) // OVERSAMPLING
    downsampled = cv2.resize(
        cv2.GaussianBlur(image, (0, 0), 0.9), (size_px, size_px), interpolation=cv2.INTER_AREA
    )
    pixels = ((downsampled + rng.normal(0, 0.01, (size_px, size_px, 1))).clip(0, 1) * 255).astype(np.uint8)
    with rasterio.open(
        to_gdal_path(path), "w", "GTiff", size_px, size_px, 3, CRS, TRANSFORM, "uint8", tiled=True
    ) as dataset:
        dataset.write(pixels.transpose(2, 0, 1))
        dataset.update_tags(TIFFTAG_IMAGEDESCRIPTION="Synthetic scene: generated, not real imagery")

"""Creating test inputs and reading results."""

import json
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import rasterio
import rasterio.shutil
import shapely
from building_damage.core.cli import app
from building_damage.core.pipeline.assess import run_assessment
from building_damage.core.protocol.options import AssessOptions
from building_damage.core.raster.dataset import open_rasters
from building_damage.core.raster.grid import plan_area
from building_damage.core.raster.mosaic import Mosaic
from building_damage.core.vector import vector_io
from rasterio.vrt import WarpedVRT
from typer.testing import CliRunner

CRS = "EPSG:32631"
LEFT, TOP = 200_000, 100_000  # Of the generated scene.


@dataclass
class Result:
    path: Path

    def table(self, layer="buildings"):
        return vector_io.read_arrow(self.path, layer=layer)[1]

    def __getitem__(self, field):
        return np.array(self.table()[field].to_pylist())

    @property
    def shapes(self):
        return shapely.from_wkb(self.table()["geom"].to_pylist())

    @property
    def damaged(self):
        return np.isin(self["grade"], ["major", "destroyed"])

    @property
    def summary(self):
        return {row.pop("grade"): row for row in self.table("summary").to_pylist()}

    def recorded(self, key):
        return next(
            json.loads(row["value"]) for row in self.table("assessment").to_pylist() if row["key"] == key
        )


def assess_scene(out, core_px=1024, **options):
    options = {name: str(value) if isinstance(value, Path) else value for name, value in options.items()}
    run_assessment(AssessOptions(out=str(out), **options), lambda message: None, core_px)
    return Result(out)


def invoke_cli(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def resave_raster(source, target, change=lambda bands: bands, tags=None, colours=None, **profile):
    """Save a raster again, with its pixels passed through `change` and its profile updated."""
    with rasterio.open(source) as file:
        bands = change(file.read())
        count, height, width = bands.shape
        base = {"driver": "GTiff", "crs": file.crs, "transform": file.transform, **profile}
    with rasterio.open(
        target, "w", count=count, height=height, width=width, dtype=bands.dtype, **base
    ) as file:
        if colours:
            file.colorinterp = [rasterio.enums.ColorInterp[name] for name in colours]
        file.write(bands)
        file.update_tags(**tags or {})
    return target


def read_image(source):
    """Return the raster `source` as the model would receive it before the stretch."""
    rasters = open_rasters(str(source))
    grid = plan_area([], rasters, 0.5).grid
    return Mosaic(rasters, grid.crs).read(grid)[0]


def generate_smooth_noise(shape=(480, 480), seed=0):
    """Return smooth noise with a standard deviation of about 1."""
    rng = np.random.default_rng(seed)
    return sum(
        weight * cv2.resize(rng.standard_normal((cells, cells)), shape[::-1], interpolation=cv2.INTER_CUBIC)
        for cells, weight in ((4, 1), (11, 0.3), (30, 0.08))
    )


def add_haze(bands, opacity, colour):
    return (bands * (1 - opacity) + opacity * colour).clip(0, 255).astype(np.uint8)


def warp_raster(source, target, crs):
    with (
        rasterio.open(source) as file,
        WarpedVRT(file, crs=crs, resampling=rasterio.enums.Resampling.cubic) as vrt,
    ):
        rasterio.shutil.copy(vrt, target, driver="GTiff")
    return target


def write_layer(path, geometries, crs=CRS, kind="Unknown", layer=None, **fields):
    table = pa.table({"shape": pa.array(shapely.to_wkb(geometries), pa.binary()), **fields})
    vector_io.write_arrow(table, path, layer=layer, geometry_name="shape", geometry_type=kind, crs=crs)
    return path


def read_truth(scene):
    table = vector_io.read_arrow(scene.truth)[1]
    return shapely.from_wkb(table["wkb_geometry"].to_pylist()), np.array(table["truth"].to_pylist())


def match_polygons(actual, expected):
    """Return the indexes into `actual` and `expected` of the pairs whose IoU exceeds 0.5."""
    actual_indexes, expected_indexes = shapely.STRtree(expected).query(actual, "intersects")
    intersection_areas = shapely.area(
        shapely.intersection(actual[actual_indexes], expected[expected_indexes])
    )
    is_match = intersection_areas > 0.5 * shapely.area(
        shapely.union(actual[actual_indexes], expected[expected_indexes])
    )
    return actual_indexes[is_match], expected_indexes[is_match]


def assert_cli_succeeds(*arguments):
    invocation = invoke_cli(*arguments)
    assert invocation.exit_code == 0, (invocation.output, invocation.exception)
    return invocation.output


def assert_cli_rejects(*arguments):
    invocation = invoke_cli(*arguments)
    assert invocation.exit_code == 2, (invocation.output, invocation.exception)
    return invocation.output


def read_rows(path, layer=None):
    return vector_io.read_arrow(path, layer=layer or 0)[1].to_pylist()

"""Real imagery. The model trained on Joplin and Ida, so these guard the pipeline and measure no accuracy."""

import pytest
import rasterio
import shapely
from files import Result, assess_scene, invoke_cli, match_polygons, resave_raster, write_layer
from locations import DATA, needs_shared
from rasterio.warp import transform_geom

pytestmark = needs_shared


def test_joplin_damage_follows_the_tornado_track(tmp_path):
    assert (
        invoke_cli("demo", "--scene", "joplin", "--data", DATA / "joplin", "--out", tmp_path).exit_code == 0
    )
    result = Result(tmp_path / "joplin.gpkg")
    assessed = result["grade"] != "not_assessed"
    northing = shapely.get_y(shapely.centroid(result.shapes))
    assert (result["grade"] == "destroyed")[assessed & (northing < 4_103_700)].mean() > 0.8
    assert result.damaged[assessed & (northing > northing[assessed].max() - 100)].mean() < 0.3

    frames = []
    for tile in DATA.glob("joplin/post/*.tif"):
        with rasterio.open(tile) as file:
            frame = transform_geom(file.crs, "EPSG:32615", shapely.box(*file.bounds))
        frames.append(shapely.geometry.shape(frame).buffer(0.1))
    covered_fraction = shapely.area(
        shapely.intersection(result.shapes, shapely.union_all(frames))
    ) / shapely.area(result.shapes)
    assert (covered_fraction < 0.4).any()
    assert not assessed[covered_fraction < 0.4].any()
    assert assessed[covered_fraction > 0.6].all()

    west, south, east, north = shapely.total_bounds(result.shapes)
    aoi = shapely.box(west, south, (west + east) / 2, (south + north) / 2)
    imagery = {"pre": DATA / "joplin/pre", "post": DATA / "joplin/post"}
    aoi_path = write_layer(tmp_path / "aoi.gpkg", [aoi], "EPSG:32615")
    retiled = assess_scene(tmp_path / "retiled.gpkg", 608, aoi=aoi_path, **imagery)
    expected_count = shapely.contains(aoi, shapely.point_on_surface(result.shapes)).sum()
    assert len(retiled.shapes) == pytest.approx(expected_count, abs=2)


def test_houses_under_real_cloud_get_no_grade(out):
    images = DATA / "labelled" / "hurricane-ida" / "images"
    post = images / "hurricane-ida_1-3_post_disaster.tif"
    under_cloud, in_the_open = [(200, 880), (300, 900), (250, 940)], [(232, 100), (335, 105), (376, 656)]
    with rasterio.open(post) as file:
        centres = shapely.points([file.xy(row, column) for column, row in under_cloud + in_the_open])
    footprints = write_layer(out.with_name("f.gpkg"), shapely.buffer(centres, 7))
    result = assess_scene(
        out, pre=images / "hurricane-ida_1-3_pre_disaster.tif", post=post, footprints=footprints
    )
    assert result["reason"].tolist() == ["cloud"] * 3 + [None] * 3


def test_jpeg_gives_the_same_damage_classes_on_real_roof_damage(out):
    pre, post = (
        DATA / f"labelled/hurricane-ida/images/hurricane-ida_5-4_{d}_disaster.tif" for d in ("pre", "post")
    )
    clean = assess_scene(out, pre=pre, post=post)
    lossy = resave_raster(post, out.with_name("post.tif"), compress="jpeg", photometric="ycbcr", tiled=True)
    result = assess_scene(out.with_name("lossy.gpkg"), pre=pre, post=lossy)
    actual_indices, expected_indices = match_polygons(result.shapes, clean.shapes)
    assert len(actual_indices) >= 0.95 * len(clean.shapes)
    assert clean.damaged.sum() >= 5
    assert (result.damaged[actual_indices] == clean.damaged[expected_indices]).mean() >= 0.95


@pytest.mark.parametrize(
    ("name", "expected_error"),
    [
        ("201404_13SED190110_201404_0x1500m_CL_1_alpha.tif", None),
        ("201404_13SED190110_201404_0x1500m_CL_1_extmask.tif", None),
        ("small-uint16-tile.tif", "is blank"),
        ("sample_geotiff.tif", "--sensor"),
        ("rotated.tif", "not georeferenced"),
        ("s2_band.jp2", "too coarse"),
        ("cog_gcps_ovr.tif", "too coarse"),
        ("inverted_lat.tif", "too coarse"),
        ("sar_hh.tif", "radar"),
    ],
)
def test_unusual_raster_is_assessed_or_rejected(out, name, expected_error):
    invocation = invoke_cli("assess", "--post", DATA / "rasters" / name, "--out", out)
    assert invocation.exit_code == (2 if expected_error else 0)
    assert (expected_error or "Wrote") in invocation.stderr
    assert out.exists() == (expected_error is None)

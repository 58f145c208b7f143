"""What is read from rasters in the forms that analysts bring. The network is not run."""

import json
import math
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from building_damage.core.demo.synthetic import TRANSFORM
from building_damage.core.domain.uris import CREDENTIALS_VARIABLE, parse_source, to_gdal_path
from building_damage.core.errors import InputError
from building_damage.core.raster import reader
from building_damage.core.raster.band_matching import resolve_imagery
from building_damage.core.raster.dataset import open_rasters
from building_damage.core.raster.grid import plan_area
from building_damage.core.raster.mosaic import Mosaic, has_data
from building_damage.core.vector.aoi import Aoi
from building_damage.core.vector.projection import reproject
from cog_server import serve_file
from files import (
    LEFT,
    TOP,
    add_haze,
    assert_cli_rejects,
    assert_cli_succeeds,
    generate_smooth_noise,
    invoke_cli,
    read_image,
    read_truth,
    resave_raster,
)
from locations import DATA, needs_shared
from pyproj import CRS, Geod
from rasterio.features import rasterize

MISSING_COLUMNS = 7  # Narrower than any collar that is found by its width.
EXPECTED_VALID = np.broadcast_to(np.arange(480) >= MISSING_COLUMNS, (480, 480))
MASK = EXPECTED_VALID.astype(np.uint8) * 255


def fill_columns(data_type, value, band_slice=slice(None)):
    def change(bands):
        bands = bands.astype(data_type) + (data_type != "uint8")
        bands[band_slice, :, :MISSING_COLUMNS] = value
        return bands

    return change


def write_mask(path, is_internal):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=is_internal), rasterio.open(path, "r+") as dataset:
        dataset.write_mask(MASK)
    return path


def resolve_sources(pre, post, is_sensor_declared=False):
    pre, post = open_rasters(str(pre)) if pre else [], open_rasters(str(post))
    return resolve_imagery(pre, post, plan_area(pre, post, 0.5), is_sensor_declared)


@pytest.mark.parametrize(
    ("data_type", "value"),
    [
        *(("int16", value) for value in (-9999, -32768, 32767, -1)),
        ("uint16", 65535),
        ("int32", -(2**31)),
        ("uint32", 2**32 - 1),
        *(("float32", value) for value in (np.nan, -np.inf, -3.4028235e38, 9.96921e36, -9999, 65535)),
        ("float64", -1.7976931348623157e308),
    ],
)
@pytest.mark.parametrize("band_slice", [slice(None), slice(1, 2)])
def test_an_undeclared_fill_value_is_missing(scene, tmp_path, data_type, value, band_slice):
    path = resave_raster(scene.post, tmp_path / "a.tif", fill_columns(data_type, value, band_slice))
    assert (has_data(read_image(path)) == EXPECTED_VALID).all()


def test_downsampling_mixes_no_fill_into_valid_pixels(scene, tmp_path):
    transform = Affine(0.125, 0, LEFT, 0, -0.125, TOP)
    image = read_image(
        resave_raster(scene.post, tmp_path / "a.tif", fill_columns("int16", -9999), transform=transform)
    )
    assert np.nanmin(image) >= 0
    assert has_data(image)[:, 2:].all()


def test_saturated_pixels_of_a_full_range_image_are_data(scene, tmp_path):
    path = resave_raster(
        scene.post, tmp_path / "a.tif", lambda x: fill_columns("uint8", 255)(x).astype("uint16") * 257
    )
    assert has_data(read_image(path)).all()


def test_every_declared_mask_is_honoured(scene, tmp_path):
    def save_variant(name, *arguments, **profile):
        return resave_raster(scene.post, tmp_path / f"{name}.tif", *arguments, **profile)

    paths = [
        save_variant("one-band", fill_columns("int16", 777, slice(2, 3)), nodata=777),
        write_mask(save_variant("internal"), True),
        write_mask(save_variant("sidecar"), False),
        save_variant("alpha-and-nodata", lambda x: np.stack([*x, MASK]), alpha="yes", nodata=1),
        save_variant(
            "fifth-band-alpha",
            lambda x: np.stack([*x, x[0], MASK]).astype("uint16"),
            colours=["red", "green", "blue", "undefined", "alpha"],
        ),
    ]
    for path in paths:
        assert (has_data(read_image(path)) == EXPECTED_VALID).all(), path.name


def test_a_dark_pixel_that_equals_nodata_in_one_band_is_data(scene, tmp_path):
    path = resave_raster(scene.post, tmp_path / "a.tif", fill_columns("uint16", 0, slice(2, 3)), nodata=0)
    assert has_data(read_image(path)).all()


def save_bgrn(source, target, data_type="uint16", order=(2, 1, 0, 3), **profile):
    def change(bands):
        infrared = (2.0 * bands[1] - bands[0] + 60).clip(1, 255)
        return np.stack([*bands, infrared])[list(order)].astype(data_type)

    return resave_raster(source, target, change, **profile)


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("BandName", ("Blue", "Green", "Red", "NearInfrared")),
        ("common_name", ("BAND_B", "BAND_G", "BAND_R", "Red Edge")),
        ("wavelength", (0.48, 0.545, 0.66, 0.83)),
        ("WavelengthMin", (450, 520, 630, 770)),
    ],
)
def test_band_tags_give_the_band_order(scene, tmp_path, key, values):
    path = save_bgrn(scene.post, tmp_path / "a.tif")
    with rasterio.open(path, "r+") as dataset:
        for index, value in enumerate(values, 1):
            dataset.update_tags(index, **{key: value})
    assert resolve_sources(None, path)[1][0].bands == (3, 2, 1)


@pytest.mark.parametrize(
    ("data_type", "order", "expected"),
    [
        ("uint16", (2, 1, 0, 3), (3, 2, 1)),
        ("uint16", (0, 1, 2, 3), (1, 2, 3)),
        ("uint16", (3, 0, 1, 2), (2, 3, 4)),
        ("uint16", (2, 1, 0), (3, 2, 1)),
        ("uint8", (2, 1, 0, 3), (3, 2, 1)),
    ],
)
def test_an_unlabelled_band_order_is_inferred_from_the_other_date(
    scene, tmp_path, data_type, order, expected
):
    path = save_bgrn(scene.post, tmp_path / "a.tif", data_type, order)
    assert resolve_sources(scene.pre, path)[1][0].bands == expected
    assert resolve_sources(path, scene.pre)[0][0].bands == expected


def test_a_band_order_that_cannot_be_inferred_is_required(scene, tmp_path):
    path = save_bgrn(scene.post, tmp_path / "a.tif")
    grey = resave_raster(scene.pre, tmp_path / "grey.tif", lambda bands: bands[:1])
    for pre, flag in ((None, "--post-bands"), (grey, "--post-bands"), (path, "--pre-bands")):
        with pytest.raises(InputError, match=flag):
            resolve_sources(pre, path)


def test_a_greyscale_image_needs_a_sensor_unless_it_matches_the_colour_date(scene, tmp_path):
    transform = Affine(0.5, 0, LEFT + 15, 0, -0.5, TOP)
    panchromatic = resave_raster(
        scene.post, tmp_path / "a.tif", lambda bands: bands[1:2], transform=transform
    )
    resolve_sources(scene.pre, panchromatic)
    resolve_sources(None, panchromatic, is_sensor_declared=True)
    with pytest.raises(InputError, match="--sensor sar"):
        resolve_sources(None, panchromatic)


@pytest.mark.parametrize(
    ("name", "tags"),
    [
        ("10200100D5A2B300-visual.tif", {}),
        ("10300100F4D2A100-pan.tif", {}),
        ("23FEB08113344-P2AS-015_01_P001.TIF", {}),
        ("a.tif", {"TIFFTAG_IMAGEDESCRIPTION": "Panchromatic"}),
        ("a.tif", {"PLATFORM": "WV01"}),
    ],
)
def test_an_image_that_is_labelled_panchromatic_needs_no_sensor(scene, tmp_path, name, tags):
    path = resave_raster(scene.post, tmp_path / name, lambda bands: bands[1:2], tags)
    assert resolve_sources(None, path)[1][0].bands == (1, 1, 1)


@pytest.mark.parametrize("name", ["japan.tif", "panama.tif", "pan/a.tif"])
def test_another_name_does_not_label_an_image_panchromatic(scene, tmp_path, name):
    (tmp_path / "pan").mkdir()
    with pytest.raises(InputError, match="may be SAR"):
        resolve_sources(None, resave_raster(scene.post, tmp_path / name, lambda bands: bands[1:2]))


@pytest.mark.parametrize("change", ["razed", "flooded", "submerged"])
def test_a_panchromatic_image_of_a_devastated_town_needs_no_sensor(scene, tmp_path, change):
    rng = np.random.default_rng(0)
    houses = read_truth(scene)[0]
    debris, water = rng.uniform(40, 220, (160, 160)).repeat(3, 0).repeat(3, 1), rng.normal(90, 3, (480, 480))
    lots, roofs = (
        rasterize(shapely.buffer(houses, buffer_m), (480, 480), transform=TRANSFORM) for buffer_m in (6, 0)
    )
    opacity, surface = {"razed": (lots, debris), "flooded": (1 - roofs, water), "submerged": (1, water)}[
        change
    ]
    path = resave_raster(scene.post, tmp_path / "a.tif", lambda bands: add_haze(bands[1:2], opacity, surface))
    assert resolve_sources(scene.pre, path)[1][0].bands == (1, 1, 1)


@pytest.mark.parametrize("is_logarithmic", [False, True])
def test_multilooked_sar_needs_a_sensor(scene, tmp_path, is_logarithmic):
    rng = np.random.default_rng(0)
    amplitude = np.exp(0.5 * generate_smooth_noise()) * rng.gamma(50, 1 / 50, (1, 480, 480))
    levels = 120 + 40 * np.log(amplitude) if is_logarithmic else 50 * amplitude
    path = resave_raster(scene.post, tmp_path / "a.tif", lambda _: levels.clip(1, 255).astype(np.uint8))
    with pytest.raises(InputError, match="--sensor sar"):
        resolve_sources(scene.pre, path)


@needs_shared
@pytest.mark.parametrize("column", [0, 512])
def test_a_panchromatic_image_of_razed_joplin_needs_no_sensor(tmp_path, column):
    pre, post = (
        resave_raster(
            DATA / f"labelled/joplin-tornado/images/joplin-tornado_000_{date}_disaster.tif",
            tmp_path / f"{date}.tif",
            lambda bands, band_slice=band_slice: bands[band_slice, -400:, column : column + 400],
        )
        for date, band_slice in (("pre", slice(3)), ("post", slice(1, 2)))
    )
    assert resolve_sources(pre, post)[1][0].bands == (1, 1, 1)


@needs_shared
@pytest.mark.parametrize(("band_count", "sigma"), [(1, 3), (3, 3), (1, 5)])
def test_smoothed_sar_needs_a_sensor(tmp_path, band_count, sigma):
    (pre,), (post,) = (DATA / "bright").glob("pre-event/*.tif"), (DATA / "bright").glob("post-event/*.tif")
    smoothed = resave_raster(
        post, tmp_path / "a.tif", lambda x: np.stack([cv2.GaussianBlur(x[0], (0, 0), sigma)] * band_count)
    )
    with pytest.raises(InputError, match="greyscale, and may be SAR"):
        resolve_sources(pre, smoothed)


@pytest.mark.parametrize(
    "name", ["zip:a.tif", "file:a.tif", "GPKG:a.tif:b", "new!a.tif", "a;b#c?d%20.tif", "a|option:b=c.tif"]
)
def test_any_legal_file_name_means_that_file(scene, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    shutil.copy(scene.pre, "a.tif")
    resave_raster(scene.post, to_gdal_path(name))
    assert Path("a.tif").read_bytes() == scene.pre.read_bytes()
    np.testing.assert_array_equal(read_image(name), read_image(scene.post))


def test_subdatasets_are_listed_and_each_can_be_opened(scene, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "12:30 two.gpkg"
    resave_raster(scene.pre, path, driver="GPKG", raster_table="before", tile_format="PNG")
    resave_raster(
        scene.post, path, driver="GPKG", raster_table="after", tile_format="PNG", append_subdataset="YES"
    )
    with pytest.raises(InputError, match=r"holds 2 rasters.*GPKG:.*:before, GPKG:.*:after"):
        open_rasters(str(path))
    sources = [f"GPKG:{path}:after", f'GPKG:"{path.name}":after', f"{path.name}|option:TABLE=after"]
    for source in [*sources, *(parse_source(source).to_string() for source in sources)]:
        np.testing.assert_array_equal(read_image(source), read_image(scene.post))


def test_a_raster_smaller_than_a_pixel_is_refused(scene, tmp_path):
    path = resave_raster(scene.post, tmp_path / "a.tif", transform=Affine(1e-4, 0, LEFT, 0, -1e-4, TOP))
    with pytest.raises(InputError, match=r"--post is 0\.048 m across, smaller than one 0\.5 m pixel"):
        plan_area([], open_rasters(str(path)), 0.5)


@pytest.mark.parametrize(("longitude", "latitude", "epsg"), [(-94.5, 37, 32615), (179.9, -17, 32760)])
def test_a_world_tile_service_gets_the_crs_of_the_assessed_area(scene, tmp_path, longitude, latitude, epsg):
    limit, zoom, degrees, mercator = 20037508.342789244, 18, CRS("OGC:CRS84"), CRS(3857)
    centre = reproject(shapely.Point(longitude, latitude), degrees, mercator)
    tile_m = 2 * limit / 2**zoom
    column, row = math.floor((centre.x + limit) / tile_m), math.floor((limit - centre.y) / tile_m)
    for x in range(column - 3, column + 4):
        for y in range(row - 3, row + 4):
            cv2.imwrite(str(tmp_path / f"{x}-{y}.png"), np.full((256, 256, 3), (30, 60, 90), np.uint8))
    (path := tmp_path / "world.xml").write_text(
        f"""<GDAL_WMS><Service name="TMS">
        <ServerUrl>{tmp_path.as_uri()}/${{x}}-${{y}}.png</ServerUrl></Service>
        <DataWindow><UpperLeftX>{-limit}</UpperLeftX><UpperLeftY>{limit}</UpperLeftY>
        <LowerRightX>{limit}</LowerRightX><LowerRightY>{-limit}</LowerRightY><TileLevel>{zoom}</TileLevel>
        <TileCountX>1</TileCountX><TileCountY>1</TileCountY><YOrigin>top</YOrigin></DataWindow>
        <Projection>EPSG:3857</Projection><BlockSizeX>256</BlockSizeX><BlockSizeY>256</BlockSizeY>
        <ZeroBlockHttpCodes>404</ZeroBlockHttpCodes></GDAL_WMS>"""
    )
    world = open_rasters(str(path))
    aoi = Aoi(shapely.Point(longitude, latitude).buffer(0.001, cap_style="square"), degrees)
    area = plan_area(world, world, 0.5, aoi)
    assert area.grid.crs.to_epsg() == epsg
    expected_m2 = abs(Geod(ellps="WGS84").geometry_area_perimeter(aoi.geometry)[0])
    assert area.aoi_geometry.area * 0.5**2 == pytest.approx(expected_m2, rel=0.005)

    left, top = reproject(centre, mercator, CRS(epsg)).coords[0]
    transform = Affine(0.5, 0, left, 0, -0.5, top)
    local = open_rasters(
        str(
            resave_raster(
                scene.post,
                tmp_path / "a.tif",
                lambda x: x[:, :64, :64],
                crs=f"EPSG:{epsg}",
                transform=transform,
            )
        )
    )
    for pre, post in ((world, local), (local, world)):
        area = plan_area(pre, post, 0.5)
        assert (area.grid.crs.to_epsg(), area.overlap.area) == (epsg, pytest.approx(64**2, rel=0.001))
        assert np.abs(Mosaic(world, area.grid.crs).read(area.grid)[0] - (90, 60, 30)).max() < 0.01


@pytest.fixture
def masked_cog(scene, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(reader, "RETRY_DELAYS_S", (0,) * len(reader.RETRY_DELAYS_S))
    return write_mask(resave_raster(scene.post, tmp_path / "cog.tif", tiled=True), False)


@pytest.mark.parametrize(
    ("drop_interval", "flags"),
    [(0, ()), (0, ("--no-token",)), (0, ("--reject-head",)), (4, ()), (11, ("--no-token",))],
)
def test_a_remote_file_and_its_mask_sidecar_are_read_as_from_disk(masked_cog, drop_interval, flags):
    with serve_file(masked_cog, drop_interval, *flags) as url:
        image = read_image(url)
    assert (has_data(image) == EXPECTED_VALID).all()
    np.testing.assert_array_equal(image, read_image(masked_cog))


def test_a_server_without_range_support_is_named(masked_cog):
    with serve_file(masked_cog, 0, "--ignore-range") as url, pytest.raises(InputError) as raised:
        read_image(url)
    assert "does not support HTTP Range requests" in str(raised.value)
    assert "SECRET" not in str(raised.value)


def test_credentials_are_used_only_for_their_source(masked_cog, monkeypatch):
    flags = "--no-token", "--basic-auth"
    with serve_file(masked_cog, 0, *flags) as url, serve_file(masked_cog, 0, *flags) as other_url:
        monkeypatch.setenv(CREDENTIALS_VARIABLE, json.dumps({url: {"GDAL_HTTP_USERPWD": "user:SECRET"}}))
        assert (has_data(read_image(url)) == EXPECTED_VALID).all()
        with pytest.raises(InputError, match="answered 403"):
            read_image(other_url)


@pytest.mark.parametrize("pixel_m", ["1e-300", "5e-324", "1e300"])
def test_an_extreme_export_pixel_size_is_refused(detected, tmp_path, pixel_m):
    assert "--pixel-size" in assert_cli_rejects(
        "export", detected.path, "--out", tmp_path / "a.tif", "--pixel-size", pixel_m
    )


def test_a_remote_aux_xml_sidecar_is_read(masked_cog):
    masked_cog.with_suffix(".tif.aux.xml").write_text(
        "<PAMDataset>"
        + "".join(
            f'<PAMRasterBand band="{index}"><Description>{name}</Description></PAMRasterBand>'
            for index, name in enumerate(("Blue", "Green", "Red"), 1)
        )
        + "</PAMDataset>"
    )
    with serve_file(masked_cog, 0, "--no-token") as url:
        assert open_rasters(url)[0].bands == (3, 2, 1)


@pytest.mark.parametrize("size_fraction", [0.2, 0.6, 0.95])
def test_a_truncated_grade_raster_does_not_replace_the_previous_one(detected, tmp_path, size_fraction):
    resource = pytest.importorskip("resource")
    path = tmp_path / "zip:new!grades;1.tif"
    assert_cli_succeeds("export", detected.path, "--out", path)
    expected, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(len(expected) * size_fraction), limits[1]))
    try:
        invocation = invoke_cli("export", detected.path, "--out", path, "--overwrite")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (invocation.exit_code, path.read_bytes()) == (2, expected), invocation.exception


def test_assess_requires_an_unknown_band_order_and_sensor(scene, tmp_path, out):
    unlabelled = save_bgrn(scene.post, tmp_path / "a.tif")
    greyscale = resave_raster(scene.post, tmp_path / "b.tif", lambda bands: bands[1:2])
    assert "--post-bands: 3,2,1" in assert_cli_rejects("assess", "--post", unlabelled, "--out", out)
    assert "may be SAR" in assert_cli_rejects("assess", "--post", greyscale, "--out", out)


def test_assess_does_not_overwrite_the_container_of_its_imagery(scene, out):
    expected = resave_raster(scene.post, out, driver="GPKG", raster_table="after").read_bytes()
    assert "also an input" in assert_cli_rejects(
        "assess", "--post", f"GPKG:{out}:after", "--out", out, "--overwrite"
    )
    assert out.read_bytes() == expected

"""Bad input gives status 2 and one message, and leaves an earlier result as it was."""

import os
import pickle
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely
from affine import Affine
from building_damage.core.inference.model_loader import read_model
from building_damage.core.io.atomic_write import write_atomically
from files import LEFT, TOP, invoke_cli, read_truth, resave_raster, write_layer
from locations import FIXTURES

pytestmark = pytest.mark.filterwarnings(
    "ignore::rasterio.errors.NotGeoreferencedWarning", "ignore:'crs' was not"
)


def write_bytes(path, content):
    path.write_bytes(content)
    return path


def write_two_layers(scene, path):
    for name in ("north", "south"):
        write_layer(path, read_truth(scene)[0], layer=name)
    return path


def write_oversized_pair(path):
    text = f"""<VRTDataset rasterXSize="400000" rasterYSize="400000"><SRS>EPSG:32631</SRS>
        <GeoTransform>{LEFT}, 0.5, 0, {TOP}, 0, -0.5</GeoTransform>
        <VRTRasterBand dataType="Byte"/></VRTDataset>"""
    return {"--pre": write_bytes(path, text.encode()), "--post": path}


def write_mixed_tiles(scene, directory):
    directory.mkdir()
    resave_raster(scene.post, directory / "a.tif")
    resave_raster(scene.post, directory / "b.tif", lambda bands: bands.astype(np.uint16))
    return directory


def write_sparse_file(path, size):
    with path.open("wb") as file:
        file.truncate(int(size))
    return path


def write_oversized_architecture(path):
    stored = read_model(str(FIXTURES / "model-format-1.safetensors"))
    return write_bytes(
        path, replace(stored, architecture={**stored.architecture, "widths": [10**6] * 3}).serialize()
    )


class CodeExecutingPickle:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


FORMATS = {"jp2": "JP2OpenJPEG", "png": "PNG", "jpg": "JPEG", "img": "HFA"}
TIF, GPKG = Path("[red]bad.tif"), Path("bad.gpkg")
CASES = {
    "[red]bad.tif does not exist": lambda scene: {"--post": TIF},
    "holds no rasters": lambda scene: {"--post": "."},
    "do not overlap": lambda scene: {
        "--post": resave_raster(scene.post, TIF, transform=Affine(0.5, 0, LEFT + 240, 0, -0.5, TOP))
    },
    "do not overlap: the": lambda scene: {"--post": resave_raster(scene.post, TIF, crs="EPSG:32746")},
    "not georeferenced": lambda scene: {"--post": resave_raster(scene.post, TIF, crs=None, transform=None)},
    "do not fit its CRS": lambda scene: {"--post": resave_raster(scene.post, TIF, crs="EPSG:4326")},
    "too coarse": lambda scene: {
        "--post": resave_raster(scene.post, TIF, transform=Affine(10, 0, LEFT, 0, -10, TOP))
    },
    "truncated": lambda scene: {
        "--post": write_bytes(TIF, resave_raster(scene.post, TIF).read_bytes()[:400_000])
    },
    "error page": lambda scene: {"--post": write_bytes(TIF, b"<html>403 Forbidden</html>")},
    "radar data that is complex": lambda scene: {
        "--post": resave_raster(scene.post, TIF, lambda bands: bands[:1].astype(np.complex64))
    },
    "tiles of one product": lambda scene: {"--post": write_mixed_tiles(scene, Path("tiles"))},
    "is blank": lambda scene: {"--post": resave_raster(scene.post, TIF, np.zeros_like)},
    "http or https URL": lambda scene: {"--post": "s3://bucket/a.tif?token=SECRET"},
    "has 3 bands": lambda scene: {"--cloud-mask": scene.post},
    "does not overlap the imagery": lambda scene: {
        "--cloud-mask": write_layer(GPKG, [shapely.box(0, 0, 9, 9)])
    },
    "the limit is 4 GB": lambda scene: {"--model": write_sparse_file(Path("m.pth"), 5e9)},
    "past the limits of 1024 channels": lambda scene: {
        "--model": write_oversized_architecture(Path("m.safetensors"))
    },
    "The limits are": lambda scene: write_oversized_pair(Path("oversized.vrt")),
    "Swap --pre and --post": lambda scene: {
        "--pre": resave_raster(scene.pre, "a.tif", tags={"ACQUISITIONDATETIME": "2024-10-02 10:00:00"}),
        "--post": resave_raster(scene.post, "b.tif", tags={"ACQUISITIONDATETIME": "2024-03-01 10:00:00"}),
    },
    "three numbers from 1 to 3": lambda scene: {"--post-bands": "4,3,2"},
    "must be polygons": lambda scene: {
        "--footprints": write_layer(GPKG, shapely.boundary(read_truth(scene)[0]))
    },
    "intersects the imagery": lambda scene: {"--footprints": write_layer(GPKG, [shapely.box(0, 0, 9, 9)])},
    "no coordinate system": lambda scene: {
        "--footprints": write_layer("f.shp", read_truth(scene)[0], None, "Polygon")
    },
    "north, south": lambda scene: {"--footprints": write_two_layers(scene, GPKG)},
    "as a vector layer": lambda scene: {
        "--footprints": write_bytes(Path("f.geojson"), scene.truth.read_bytes()[:2000])
    },
    "as a model": lambda scene: {
        "--model": write_bytes(Path("m.safetensors"), pickle.dumps(CodeExecutingPickle()))
    },
    "also an input": lambda scene: {"--footprints": "result.gpkg|layername=buildings"},
    "ends in .gpkg": lambda scene: {"--out": "result.shp"},
    "ends in .png": lambda scene: {"--preview": "result.gpkg"},
    "Cannot write": lambda scene: {"--out": "result.gpkg/inside.gpkg"},
    "--device 'gpu' is not one of": lambda scene: {"--device": "gpu"},
}


@pytest.fixture
def assert_rejected(scene, detected, out, monkeypatch):
    monkeypatch.chdir(out.parent)
    shutil.copy(detected.path, out)

    def check(expected_message, changes=None, flags=("--overwrite",)):
        options = {"--pre": scene.pre, "--post": scene.post, "--out": out, **(changes or {})}
        before = set(out.parent.iterdir())
        invocation = invoke_cli(
            "assess", *flags, *(argument for pair in options.items() for argument in pair)
        )
        assert invocation.exit_code == 2, invocation.exception
        assert expected_message in invocation.stderr
        assert invocation.stderr.count("Error: ") == 1
        assert "SECRET" not in invocation.output
        assert set(out.parent.iterdir()) == before

    return check


@pytest.mark.parametrize("expected_message", CASES)
def test_invalid_input_is_rejected(expected_message, assert_rejected, scene, detected, out):
    assert_rejected(expected_message, CASES[expected_message](scene))
    assert out.read_bytes() == detected.path.read_bytes()


def test_an_existing_result_is_kept_by_default(assert_rejected, detected, out):
    assert_rejected("--overwrite", flags=())
    assert out.read_bytes() == detected.path.read_bytes()


@pytest.mark.parametrize("statement", ["BEGIN IMMEDIATE", "PRAGMA journal_mode = WAL; SELECT * FROM summary"])
def test_output_locked_by_another_program_is_rejected(assert_rejected, out, statement):
    with closing(sqlite3.connect(out)) as database:
        database.executescript(statement)
        assert_rejected("open in another program")


def test_output_locked_by_another_run_is_rejected(assert_rejected, out):
    with write_atomically(out) as temporary_path:
        temporary_path.write_text("other run")
        assert_rejected("Another run", {"--out": out})
    assert out.read_text() == "other run"


@pytest.mark.parametrize(
    ("name", "profile"),
    [
        ("a.tif", {"driver": "COG"}),
        ("a.tif", {"interleave": "band", "compress": "lzw"}),
        ("a.tif", {"compress": "jpeg", "tiled": True}),
        *((f"a.{extension}", {"driver": driver}) for extension, driver in FORMATS.items()),
    ],
)
def test_truncated_raster_is_rejected_even_if_footprints_are_in_the_intact_half(
    assert_rejected, scene, name, profile
):
    path = resave_raster(scene.post, Path(name), **profile)
    write_bytes(path, path.read_bytes()[: path.stat().st_size // 2])
    assert_rejected(
        "truncated", {"--post": path, "--footprints": write_layer(GPKG, read_truth(scene)[0][:1])}
    )


@pytest.mark.parametrize("truncated_name", ["f.shp", "f.dbf", "f.gpkg", "f.fgb", "f.geojsonl", "f.gml"])
def test_truncated_layer_is_rejected(assert_rejected, scene, truncated_name):
    layer, houses = Path(truncated_name.replace("dbf", "shp")), read_truth(scene)[0]
    write_layer(layer, houses, kind="Polygon", name=["a house"] * len(houses))
    write_bytes(
        Path(truncated_name),
        Path(truncated_name).read_bytes()[: Path(truncated_name).stat().st_size // 2 + 7],
    )
    assert_rejected("Export it again", {"--footprints": layer})


@pytest.mark.parametrize("expected_message", ["10,000 km²", "5,000,000", "4 GB"])
def test_limit_is_enforced_without_torch_in_3_gb_of_address_space(scene, out, expected_message):
    resource = pytest.importorskip("resource")
    many = write_layer(out.with_name("many.gpkg"), read_truth(scene)[0], layer="many")
    with closing(sqlite3.connect(many)) as database, database:
        database.execute("UPDATE gpkg_ogr_contents SET feature_count = 6000000")
    code = "import sys; sys.modules['torch'] = None; from building_damage.core.cli import main; main()"
    arguments = {
        "10,000 km²": ["--post", write_oversized_pair(out.with_name("oversized.vrt"))["--post"]],
        "5,000,000": ["--post", scene.post, "--footprints", many],
        "4 GB": ["--post", scene.post, "--model", write_sparse_file(out.with_name("m.safetensors"), 5e9)],
    }[expected_message]
    invocation = subprocess.run(
        [sys.executable, "-c", code, "assess", *arguments, "--out", out],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (3 * 10**9,) * 2),
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert (invocation.returncode, expected_message in invocation.stderr) == (2, True), invocation.stderr

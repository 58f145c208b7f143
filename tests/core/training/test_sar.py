"""Optical before, SAR after. The generated SAR is bright where a wall stands, and grey over rubble."""

import json
import shutil
import sqlite3
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import rasterio
import shapely
import torch
from affine import Affine
from building_damage.core.datasets.discovery import find_tiles
from building_damage.core.datasets.reader import Code, read_labels
from building_damage.core.demo.synthetic import TRANSFORM
from building_damage.core.inference.model_loader import read_model
from building_damage.core.raster.dataset import open_rasters
from building_damage.core.training.sar_few_shot import CROPS_PER_BUILDING
from building_damage.models.metadata import BUNDLED_MODEL
from building_damage.models.networks.sar import LateFusion, SarArchitecture, SarNetwork
from files import Result, assert_cli_rejects, assert_cli_succeeds, assess_scene, read_truth, resave_raster
from locations import DATA, FIXTURES, needs_shared
from pycocotools import mask as masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from rasterio.features import rasterize
from scipy.ndimage import find_objects
from sklearn.metrics import f1_score
from sql_edits import assert_summary_is_true, review_building

BRIGHT = DATA / "bright"


@pytest.fixture(scope="module")
def sar_scene(scene, tmp_path_factory):
    directory, (houses, truth) = tmp_path_factory.mktemp("radar"), read_truth(scene)
    is_destroyed = truth == "destroyed"
    standing, rubble = (
        rasterize(houses[selection], (480, 480), transform=TRANSFORM)
        for selection in (~is_destroyed, is_destroyed)
    )
    with rasterio.open(scene.pre) as file:
        ground = cv2.blur(file.read(2) / 255, (3, 3)) ** 2
    walls = np.roll(standing, 3, 1) > standing
    echo = np.select([walls, standing > 0, rubble > 0], [4, 0.02, 0.6], ground)
    power = (echo * np.random.default_rng(0).gamma(3, 1 / 3, echo.shape)).astype(np.float32)
    post = resave_raster(scene.post, directory / "power.tif", lambda _: power[None])
    first = assess_scene(
        directory / "first.gpkg", pre=scene.pre, post=post, footprints=scene.truth, sensor="sar"
    )
    return SimpleNamespace(power=power, post=post, is_destroyed=is_destroyed, houses=houses, first=first)


@pytest.fixture
def reviewed(sar_scene, tmp_path):
    result = Result(shutil.copy(sar_scene.first.path, tmp_path / "reviewed.gpkg"))
    for index in (*np.flatnonzero(sar_scene.is_destroyed)[:8], *np.flatnonzero(~sar_scene.is_destroyed)[:8]):
        review_building(
            result.path, int(index) + 1, "destroyed" if sar_scene.is_destroyed[index] else "intact"
        )
    return result


def read_embeddings(result):
    with sqlite3.connect(result.path) as database:
        return np.array(
            [np.frombuffer(row[0], "<f2") for row in database.execute("SELECT vector FROM features")], float
        )


FORMS = {
    "amplitude in 16 bits": lambda power: (np.sqrt(power) * 9000).astype(np.uint16)[None],
    "decibels": lambda power: 10 * np.log10(power)[None] - 12,
    "uncalibrated decibels": lambda power: 10 * np.log10(power)[None] + 60,
    "two polarisations": lambda power: np.stack([power, power / 5]),
}


@pytest.mark.parametrize("form", FORMS)
def test_backscatter_scalings_give_the_same_embeddings(scene, sar_scene, out, form):
    post = resave_raster(sar_scene.post, out.with_name("a.tif"), lambda _: FORMS[form](sar_scene.power))
    actual, expected = (
        read_embeddings(assess_scene(out, post=post, footprints=scene.truth, sensor="sar")),
        read_embeddings(sar_scene.first),
    )
    assert np.abs(actual - expected).mean() < 0.1 * expected.std(0).mean()


def test_sar_is_not_graded_until_a_model_is_finetuned(scene, sar_scene, reviewed, tmp_path, out):
    assert set(sar_scene.first["reason"]) == {"no_model"}
    assert sar_scene.first.recorded("shift_m") == pytest.approx([0, 0], abs=1.5)
    assert "only an encoder" in assert_cli_rejects("regrade", reviewed.path, "--model", "sar-starter")
    assert_cli_succeeds("finetune", "--result", reviewed.path, "--out", model := tmp_path / "m.safetensors")
    assert_cli_succeeds("regrade", reviewed.path, "--model", model)
    assert set(reviewed["reason"]) == {None}
    assert f1_score(sar_scene.is_destroyed, reviewed["model_grade"] == "destroyed") > 0.85
    assert_summary_is_true(reviewed)
    assert "network" in assert_cli_rejects("regrade", reviewed.path, "--model", BUNDLED_MODEL)

    detected = assess_scene(out, pre=scene.pre, post=sar_scene.post, model=model)
    nearest = shapely.STRtree(sar_scene.houses).nearest(shapely.centroid(detected.shapes))
    assert len(nearest) == len(sar_scene.houses)
    assert f1_score(sar_scene.is_destroyed[nearest], detected["grade"] == "destroyed") > 0.85


def test_full_fine_tuning_gives_a_model_that_also_runs_without_optical_imagery(
    scene, sar_scene, reviewed, out
):
    model, imagery = out.with_name("m.safetensors"), ("--pre", scene.pre, "--post", sar_scene.post)
    options = "--method", "two-stage", "--epochs", 9, "--batch-size", 4, "--self-train"
    assert_cli_succeeds("finetune", "--result", reviewed.path, *imagery, *options, "--out", model)
    assert read_model(str(model)).architecture["paired"]
    for pre in (scene.pre, None):
        result = assess_scene(
            out, pre=pre, post=sar_scene.post, footprints=scene.truth, model=model, overwrite=True
        )
        assert (
            f1_score(
                sar_scene.is_destroyed,
                result["p_damaged"] > np.median(result["p_damaged"][~sar_scene.is_destroyed]) + 0.05,
            )
            > 0.8
        )


SLANT_TAGS = {
    "TIFFTAG_IMAGEDESCRIPTION": '{"collect": {"image": {"image_geometry": {"type": "slant_plane"}}}}'
}


@pytest.mark.parametrize(
    ("post_type", "tags", "flags", "expected"),
    [
        ("sar", {}, [], "by its speckle"),
        ("grey", {"POLARISATION": "HH"}, ["--sensor", "optical"], "by its metadata"),
        (
            "sar",
            {},
            ["--sensor", "sar", "--model", FIXTURES / "model-format-2.safetensors"],
            "optical imagery",
        ),
        ("colour", {}, ["--sensor", "sar"], "a colour image"),
        ("sar", SLANT_TAGS, ["--sensor", "sar"], "in slant range"),
        ("sar", {}, ["--sensor", "lidar"], "lidar"),
    ],
)
def test_imagery_that_does_not_match_the_sensor_is_rejected(
    scene, sar_scene, out, post_type, tags, flags, expected
):
    source, band_count = sar_scene.post if post_type == "sar" else scene.post, 1 if post_type == "grey" else 3
    post = resave_raster(source, out.with_name("post.tif"), lambda bands: bands[:band_count], tags)
    assert expected in assert_cli_rejects("assess", "--pre", scene.pre, "--post", post, *flags, "--out", out)


def test_sar_without_optical_imagery_or_footprints_is_rejected(sar_scene, out):
    assert "footprints" in assert_cli_rejects(
        "assess", "--post", sar_scene.post, "--sensor", "sar", "--out", out
    )


def test_the_fusion_starts_from_the_optical_features_and_a_building_sees_its_layover():
    torch.manual_seed(0)
    fusion, optical = LateFusion(6, 4), torch.randn(1, 6, 5, 5)
    fusion.gain.data.zero_()
    torch.testing.assert_close(fusion(optical, torch.randn(1, 6, 5, 5)), fusion.optical(optical))

    grader = SarNetwork(SarArchitecture((8, 8, 8), (1, 1, 1), 4)).eval().grader
    instance_ids, features = torch.zeros(320, 320).long(), torch.randn(24, 40, 40, requires_grad=True)
    instance_ids[100:120, 100:110], instance_ids[100:120, 110:120] = 7, 9
    torch.nn.init.normal_(grader.classifier.weight)
    logits = grader(features, instance_ids)
    assert len(logits[0][instance_ids > 0].unique()) == 2
    logits[0, 105, 105].backward()
    rows = features.grad.abs().sum((0, 2)).nonzero() * 8
    assert (64 <= rows.min() < 90, 130 < rows.max() <= 160) == (True, True)


def convert_to_uint8(sar_scene):
    return (10 * np.log10(sar_scene.power) * 5 + 120).clip(1, 255).astype(np.uint8)


def write_bright_dataset(scene, sar_scene, directory, names):
    """The last tile has COCO instances too."""
    instance_ids = rasterize(
        zip(sar_scene.houses, range(1, len(sar_scene.houses) + 1)), (480, 480), transform=TRANSFORM
    )
    classes = np.append(0, np.where(sar_scene.is_destroyed, 3, 1)).astype(np.uint8)
    for relative_path in ("pre-event", "post-event", "target", "target_instance_level"):
        (directory / relative_path).mkdir(parents=True)
    for name, top in zip(names, (160, 0, 160)):
        for relative_path, source, bands in (
            (f"pre-event/{name}_pre_disaster.tif", scene.pre, None),
            (f"post-event/{name}_post_disaster.tif", sar_scene.post, convert_to_uint8(sar_scene)[None]),
            (f"target/{name}_building_damage.tif", sar_scene.post, classes[instance_ids][None]),
        ):
            resave_raster(
                source,
                directory / relative_path,
                lambda source_bands, b=bands, t=top: (source_bands if b is None else b)[:, t : t + 160],
            )
    instances = []
    for index in np.unique(instance_ids[160:320])[1:].tolist():
        left, top, width, height = cv2.boundingRect((instance_ids[160:320] == index).view(np.uint8))
        ring = [left, top, left + width, top, left + width, top + height, left, top + height]
        identifiers = {"id": index, "image_id": 7, "category_id": int(classes[index]), "iscrowd": 0}
        instances.append({**identifiers, "segmentation": [ring], "area": width * height})
    document = {
        "images": [{"id": 7, "file_name": f"{names[-1]}_post_disaster.tif", "height": 160, "width": 480}],
        "annotations": instances,
        "categories": [{"id": index} for index in (1, 2, 3)],
    }
    (path := directory / f"target_instance_level/{names[-1]}_instance_damage.json").write_text(
        json.dumps(document), "utf-8-sig"
    )
    return path, document


def test_brights_layout_is_trained_on_and_results_are_scored_as_its_challenge_does(
    scene, sar_scene, tmp_path, out
):
    names = ["a-quake_00000001", "a-quake_00000002", "b-storm_00000001"]
    manifest, document = write_bright_dataset(scene, sar_scene, data := tmp_path / "bright", names)
    tiles = find_tiles(data)
    assert [tile.mask.suffix for tile in tiles] == [".tif", ".tif", ".json"]
    assert (read_labels(tiles[2]).codes > 0).sum() == sum(
        annotation["area"] for annotation in document["annotations"]
    )
    assert set(np.unique(read_labels(tiles[0]).codes)) == {0, Code.INTACT, Code.DESTROYED}

    model = tmp_path / "m.safetensors"
    output = assert_cli_succeeds(
        "train", data, "--sensor", "sar", "--steps", 25, "--batch-size", 2, "--out", model
    )
    assert "b-storm, both dates: buildings 18" in output
    assert "b-storm, post-event only" in output
    scores = tmp_path / "scores.json"
    assert_cli_succeeds("evaluate", data, "--model", model, "--only", "b-storm", "--out", scores)
    (metrics,) = json.loads(scores.read_text())["scores"]
    assert (metrics["footprint recall"], metrics["AUROC"] > 0.9) == (1, True)

    assess_scene(out, pre=tiles[2].pre, post=tiles[2].post, model=model)
    assert_cli_succeeds(
        "export",
        out,
        "--post",
        tiles[2].post,
        "--manifest",
        manifest,
        "--out",
        results := tmp_path / "r.json",
    )
    truth = COCO()
    truth.dataset = {**document, "info": {}}
    truth.createIndex()
    challenge = COCOeval(truth, truth.loadRes(str(results)), "segm")
    challenge.evaluate()
    challenge.accumulate()
    challenge.summarize()
    assert challenge.stats[0] == pytest.approx(metrics["three-grade mask AP"], abs=0.02)
    assert challenge.eval["precision"][:, :, 0, 0, -1].mean() == pytest.approx(metrics["intact AP"], abs=0.02)
    assert all(masks.area(annotation["segmentation"]) > 100 for annotation in json.loads(results.read_text()))


def test_single_event_is_scored_on_a_fifth_and_then_trained_in_full(scene, sar_scene, tmp_path, out):
    levels, data = convert_to_uint8(sar_scene), tmp_path / "patches"
    data.mkdir()
    for index in range(20):
        mask = rasterize([sar_scene.houses[index]], (480, 480), transform=TRANSFORM).astype(np.uint8)
        box = tuple(slice(max(0, span.start - 24), span.stop + 24) for span in find_objects(mask)[0])
        arrays = {
            "building_mask": mask[box],
            "damage_mask": mask[box] * (3 if sar_scene.is_destroyed[index] else 1),
        }
        np.savez(data / f"QUAKE_{index:06}_0_0.npz", image=levels[box], **arrays)
    output = assert_cli_succeeds(
        "train", data, "--sensor", "sar", "--out", model := tmp_path / "m.safetensors"
    )
    assert "QUAKE, post-event only: buildings 5" in output
    assert "before the model learnt those too" in output
    stored = read_model(str(model))
    assert (stored.architecture["zooms"], stored.tensors["grader.hidden.count"]) == (
        [1, 2],
        [20 * (1 + CROPS_PER_BUILDING)],
    )

    post = resave_raster(sar_scene.post, tmp_path / "levels.tif", lambda _: levels[None])
    predicted = assess_scene(out, post=post, footprints=scene.truth, model=model)["grade"] == "destroyed"
    assert f1_score(sar_scene.is_destroyed[20:], predicted[20:]) > 0.85


@needs_shared
def test_dark_panchromatic_image_is_not_detected_as_sar(tmp_path):
    for image in (DATA / "labelled" / "hurricane-ida" / "images").glob("*.tif"):
        grey = resave_raster(image, tmp_path / image.name, lambda bands: bands[1:2])
        assert not open_rasters(str(grey))[0].is_sar


@needs_shared
def test_the_bright_tile_is_aligned_and_a_shift_of_10_m_is_recovered(out):
    (pre,), (post,) = BRIGHT.glob("pre-event/*.tif"), BRIGHT.glob("post-event/*.tif")
    assert "by its speckle" in assert_cli_rejects("assess", "--pre", pre, "--post", post, "--out", out)
    assert "stands out by" in assert_cli_succeeds(
        "assess", "--pre", pre, "--post", post, "--sensor", "sar", "--out", out
    )
    assert set(Result(out)["reason"]) == {"no_model"}
    with rasterio.open(post) as file:
        transform = file.transform
    for index, applied in enumerate([(8, -6), (-6, 8), (-7, -7)]):
        moved = resave_raster(
            post, out.with_name(f"{index}.tif"), transform=Affine.translation(*applied) @ transform
        )
        detected = assess_scene(moved.with_suffix(".gpkg"), pre=pre, post=moved, sensor="sar").recorded(
            "shift_m"
        )
        assert np.hypot(*np.subtract(detected, Result(out).recorded("shift_m")) - applied) < 0.7

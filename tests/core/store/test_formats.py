"""Every released format opens without loss. `tests/fixtures` has a file of each, of the generated scene."""

import shutil
from collections import Counter

import pytest
import torch
from building_damage.core.demo.synthetic import generate_scene
from building_damage.core.inference.model_loader import load_model
from files import Result, assert_cli_rejects, assert_cli_succeeds, assess_scene, read_rows
from locations import FIXTURES
from sql_edits import execute_edits

RESULTS, MODELS = sorted(FIXTURES.glob("result-*.gpkg")), sorted(FIXTURES.glob("model-*.safetensors"))


def create_test_image():
    return torch.arange(3 * 64 * 64.0).reshape(1, 3, 64, 64).sqrt().mul(9).sin().abs()


@pytest.fixture(scope="module")
def small_scene(tmp_path_factory):
    return generate_scene(tmp_path_factory.mktemp("small"), 320)


@pytest.fixture(params=RESULTS, ids=lambda path: path.stem)
def old_result(request, tmp_path):
    return Result(shutil.copy(request.param, tmp_path / "old.gpkg"))


def test_old_result_is_exported_without_being_modified(old_result, small_scene, tmp_path):
    original_bytes = old_result.path.read_bytes()
    assert_cli_succeeds("export", old_result.path, "--out", tmp_path / "b.csv")
    assert Counter(row["grade"] for row in read_rows(tmp_path / "b.csv")) == Counter(old_result["grade"])
    assert_cli_succeeds(
        "export",
        old_result.path,
        "--post",
        small_scene.post,
        "--pre",
        small_scene.pre,
        "--out",
        tmp_path / "r.html",
    )
    assert 'alt="Before"' in (tmp_path / "r.html").read_text("utf-8")
    assert "3 reviewed" in assert_cli_succeeds("summarize", old_result.path, "--hexagons", 50)
    assert old_result.path.read_bytes() == original_bytes


@pytest.fixture(scope="module")
def new_result(small_scene, tmp_path_factory):
    return assess_scene(
        tmp_path_factory.mktemp("new") / "new.gpkg", pre=small_scene.pre, post=small_scene.post
    )


def test_old_reviews_survive_a_reassessment_and_a_merge(old_result, new_result, small_scene, out):
    reassessed = assess_scene(old_result.path, pre=small_scene.pre, post=small_scene.post, overwrite=True)
    assert_cli_succeeds("merge", shutil.copy(new_result.path, out), reassessed.path)
    for result in (Result(out), reassessed):
        assert sorted(result["grade"][result["reviewed"]]) == ["destroyed", "minor", "not_assessed"]
        assert (len(result.shapes), len(result.table("reviews"))) == (24, 5)


def test_an_old_result_is_updated(old_result, small_scene):
    execute_edits(
        old_result.path,
        ("UPDATE buildings SET grade = 'not_assessed', model_grade = 'not_assessed' WHERE building_id = 9",),
    )
    assert_cli_succeeds(
        "update",
        old_result.path,
        "--pre",
        small_scene.pre,
        "--post",
        small_scene.post,
        "--post-date",
        "2024-02-07",
    )
    (updated,) = [row for row in old_result.table().to_pylist() if row["image_date"]]
    assert (updated["building_id"], updated["grade"], len(old_result.shapes)) == (9, "destroyed", 24)


def test_newer_format_is_rejected(old_result):
    execute_edits(old_result.path, ("UPDATE assessment SET value = '99' WHERE key = 'format_version'",))
    assert "newer release" in assert_cli_rejects("summarize", old_result.path)


@pytest.mark.parametrize("model", MODELS, ids=lambda path: path.stem)
def test_old_model_grades_every_footprint(model, small_scene, out):
    result = assess_scene(
        out, pre=small_scene.pre, post=small_scene.post, footprints=small_scene.truth, model=model
    )
    assert (result.recorded("model")["name"], len(result.shapes)) == ("tiny", 24)
    assert "not_assessed" not in result["grade"]


@pytest.mark.parametrize("model", MODELS, ids=lambda path: path.stem)
def test_old_model_gives_the_logits_of_its_own_release(model):
    """The expected values were computed with the code that wrote each fixture."""
    network, image = load_model(str(model)).network, create_test_image()
    with torch.no_grad():
        pre_features, post_features = network.encode(image), network.encode(image.flip(-1))
        outputs = [
            network.change_classifier(network.change_decoder(pre_features, post_features)),
            network.footprint(post_features),
            network.strata(post_features, (image[:, :1] > 0.5).float()),
            network.cloud_classifier(post_features[-1]),
        ]
    expected = [
        [0.1481, -0.0505, 0.3085, -0.0529],
        [-0.4166, 0.0434],
        [0.1438, -0.2984, -0.3542, 0.4646],
        [-0.7013],
    ]
    for output, logits in zip(outputs, expected, strict=True):
        assert output[0, :, 2, 1].tolist() == pytest.approx(logits, abs=1e-3)


@pytest.mark.parametrize(
    ("version", "logits"), [(2, [-0.465, 0.58, 0.837, -0.107]), (3, [-0.388, 0.297, -0.659, 0.174])]
)
def test_old_sar_model_gives_the_logits_of_its_own_release(version, logits):
    network = load_model(str(FIXTURES / f"radar-format-{version}.safetensors")).network
    image = create_test_image()
    instance_ids = torch.arange(64)[:, None] // 16 * 4 + torch.arange(64) // 16 + 1.0
    with torch.no_grad():
        features = [network.encode_date(image, is_post) for is_post in (False, True)]
        actual = network.grades(features, instance_ids[None, None], 1)
    assert actual[0, 3, 20, ::16].tolist() == pytest.approx(logits, abs=2e-3)

"""The published networks in the pipeline, with random weights and a classifier bias that fixes the grade."""

import csv
import re

import numpy as np
import pytest
import rasterio
import torch
from building_damage.core.demo.synthetic import generate_scene
from building_damage.core.inference.model_loader import load_model, read_model
from building_damage.core.training import published
from building_damage.models.networks.changemamba import SIZES, ChangeMamba, MambaArchitecture
from building_damage.models.networks.strata import Strata, StrataArchitecture
from files import assert_cli_rejects, assert_cli_succeeds, assess_scene, read_rows, read_truth, resave_raster
from sql_edits import assert_summary_is_true, review_building

# How transformers 4 named SegFormer's tensors, which is how the authors' files have them.
LEGACY_NAMES = {
    r"stages\.(\d)\.patch_embeddings": r"encoder.patch_embeddings.\1",
    r"stages\.(\d)\.blocks": r"encoder.block.\1",
    r"stages\.(\d)\.layer_norm": r"encoder.layer_norm.\1",
    "q_proj": "self.query",
    "k_proj": "self.key",
    "v_proj": "self.value",
    "o_proj": "output.dense",
    r"sequence_reduction\.sequence_reduction": "self.sr",
    r"sequence_reduction\.layer_norm": "self.layer_norm",
    r"mlp\.fc": "mlp.dense",
    "layernorm_before": "layer_norm_1",
    "layernorm_after": "layer_norm_2",
}


def get_legacy_name(name):
    for new, old in LEGACY_NAMES.items():
        name = re.sub(new, old, name)
    return name


@pytest.fixture(scope="module")
def small_scene(tmp_path_factory):
    return generate_scene(tmp_path_factory.mktemp("small"), 176)


@pytest.fixture(scope="module")
def strata_path(tmp_path_factory):
    """A checkpoint that grades every building as damaged."""
    torch.manual_seed(0)
    tensors = Strata(StrataArchitecture()).state_dict()
    tensors["decoder.classifier.bias"][2] = 9
    torch.save(
        {"model": {get_legacy_name(name): value for name, value in tensors.items()}},
        path := tmp_path_factory.mktemp("m") / "best.pth",
    )
    return path


def save_changemamba(directory, class_index, sar):
    """Save a checkpoint that predicts the authors' class `class_index` (0 is background) for every pixel."""
    torch.manual_seed(0)
    tensors = ChangeMamba(MambaArchitecture(*SIZES["tiny"], sar=sar)).state_dict()
    tensors["main_clf.bias"][class_index] = tensors["aux_clf.bias"][1] = 50
    torch.save(tensors, path := directory / "changemamba.pth")
    return path


@pytest.fixture(scope="module")
def changemamba_path(tmp_path_factory):
    return save_changemamba(tmp_path_factory.mktemp("changemamba"), class_index=4, sar=False)


@pytest.fixture(scope="module")
def sar_changemamba_path(tmp_path_factory):
    return save_changemamba(tmp_path_factory.mktemp("sar_changemamba"), class_index=2, sar=True)


def test_strata_checkpoint_loads_under_either_naming_of_transformers(strata_path, tmp_path):
    old = torch.load(strata_path)["model"]
    assert old["encoder.backbone.encoder.block.2.5.attention.self.sr.weight"].shape == (320, 320, 2, 2)
    network = load_model(str(strata_path)).network
    assert all(
        torch.equal(tensor, old[get_legacy_name(name)]) for name, tensor in network.state_dict().items()
    )
    torch.save({"model": network.state_dict()}, tmp_path / "new.pth")
    assert read_model(str(tmp_path / "new.pth")).network_id == read_model(str(strata_path)).network_id


def test_three_grades_are_kept_in_reviews_and_exports(small_scene, strata_path, out, tmp_path):
    four_grade_result = assess_scene(out, pre=small_scene.pre, post=small_scene.post)
    review_building(out, 1, "minor")
    result = assess_scene(out, pre=small_scene.pre, post=small_scene.post, model=strata_path, overwrite=True)
    count = len(four_grade_result.shapes)
    assert {grade: row["count"] for grade, row in result.summary.items()} == {
        "intact": 1,
        "damaged": count - 1,
        "destroyed": 0,
        "not_assessed": 0,
    }
    assert 'value="intact"' in result.table("layer_styles")["styleQML"][0].as_py()
    review_building(out, 2, "destroyed")
    assert_summary_is_true(result)

    for name, arguments in {
        "c.gpkg": ["--schema", "copernicus"],
        "r.html": ["--post", small_scene.post],
        "g.tif": [],
        "b.kml": [],
    }.items():
        assert_cli_succeeds("export", out, "--out", tmp_path / name, *arguments)
    assert [row["damage_gra"] for row in read_rows(tmp_path / "c.gpkg")][:3] == [
        "No visible damage",
        "Destroyed",
        "Damaged",
    ]
    assert "Minor" not in (tmp_path / "r.html").read_text("utf-8")
    with rasterio.open(tmp_path / "g.tif") as file:
        assert (set(np.unique(file.read())), file.tags()["grade_3"]) == ({0, 1, 3, 4}, "damaged")
    assert_cli_succeeds("summarize", out, "--hexagons", 5000, "--out", tmp_path / "z.csv")
    with (tmp_path / "z.csv").open(encoding="utf-8-sig") as file:
        zones = list(csv.DictReader(file))
    totals = [
        sum(int(zone[name]) for zone in zones)
        for name in ("intact", "damaged", "destroyed", "damaged_or_destroyed")
    ]
    assert totals == [1, count - 2, 1, count - 1]

    assert_cli_succeeds(
        "finetune", "--result", out, "--model", strata_path, "--out", tmp_path / "tuned.safetensors"
    )
    assert_cli_succeeds("regrade", out, "--model", tmp_path / "tuned.safetensors")
    assert set(result["model_grade"]) <= {"intact", "damaged", "destroyed"}


@pytest.mark.parametrize("fusion", ["mean", "rules", "ssim"])
def test_changemamba_works_with_each_fusion(small_scene, changemamba_path, out, fusion):
    result = assess_scene(
        out,
        pre=small_scene.pre,
        post=small_scene.post,
        footprints=small_scene.truth,
        model=changemamba_path,
        fusion=fusion,
    )
    assert "destroyed" in result["grade"]
    assert (result["grade"] == "destroyed").all() == (fusion != "ssim")


def test_changemamba_requires_a_pre_event_image(small_scene, changemamba_path, out):
    arguments = "--post", small_scene.post, "--model", changemamba_path, "--out", out
    assert "requires --pre" in assert_cli_rejects("assess", *arguments)


def test_sar_changemamba_rejects_an_optical_post_event_image(small_scene, sar_changemamba_path, out):
    arguments = "--pre", small_scene.pre, "--post", small_scene.post, "--model", sar_changemamba_path
    assert "is a colour image" in assert_cli_rejects("assess", *arguments, "--out", out)


def test_sar_changemamba_maps_its_classes_to_three_grades(small_scene, sar_changemamba_path, out):
    sar_image = resave_raster(small_scene.post, out.with_name("sar.tif"), lambda bands: bands[:1])
    result = assess_scene(
        out, pre=small_scene.pre, post=sar_image, footprints=small_scene.truth, model=sar_changemamba_path
    )
    building_count = len(read_truth(small_scene)[0])
    assert result["grade"].tolist() == ["damaged"] * building_count
    assert result["p_damaged"].tolist() == result["confidence"].tolist() == [1] * building_count
    assert list(result.summary) == ["intact", "damaged", "destroyed", "not_assessed"]
    assert (
        result.recorded("post")["stretch"]["high"] == result.recorded("pre")["stretch"]["high"] == [255] * 3
    )


@pytest.mark.parametrize("name", ["changemamba-tiny", "strata"])
def test_networks_train_from_a_backbone_with_their_own_loss(events, tmp_path, monkeypatch, name):
    monkeypatch.setitem(published.SIZES, "tiny", (8, (1, 1, 1, 1)))
    monkeypatch.setattr(
        published, "MambaArchitecture", lambda *size: MambaArchitecture(*size, decoder_width=8)
    )
    monkeypatch.setattr(
        published, "StrataArchitecture", lambda: StrataArchitecture((8,) * 4, (1,) * 4, (1,) * 4, 8)
    )
    torch.manual_seed(1)
    encoder = published.create_published_model(name, None).network.encoder.state_dict()
    backbone = {
        get_legacy_name(key).replace("backbone.", "segformer."): value
        for key, value in encoder.items()
        if "outnorm" not in key
    }
    torch.save({"model": {**backbone, "classifier.head.bias": torch.zeros(1000)}}, tmp_path / "backbone.pth")
    losses = []
    monkeypatch.setattr(
        "building_damage.core.training.trainer.compute_published_loss",
        lambda *batch: losses.append(published.compute_published_loss(*batch)) or losses[-1],
    )
    model = tmp_path / "new.safetensors"
    output = assert_cli_succeeds(
        "train",
        events,
        "--architecture",
        name,
        "--encoder",
        tmp_path / "backbone.pth",
        "--steps",
        30,
        "--batch-size",
        2,
        "--hold-out",
        "storm",
        "--out",
        model,
    )
    assert "storm, both dates" in output
    assert sum(losses[-10:]) < sum(losses[:10])
    for key, value in load_model(str(model)).network.encoder.state_dict().items():
        torch.testing.assert_close(value, encoder[key], atol=0.01, rtol=0)

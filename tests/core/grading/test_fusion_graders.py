"""The fusion methods with a real network, and the fitting of the MLP."""

import numpy as np
import pytest
import torch
from building_damage.core.grading.fusion_rules import predict_with_mlp
from building_damage.core.inference.model_loader import read_model
from building_damage.core.training.fusion_mlp import compute_focal_loss, fit_mlp
from files import assert_cli_rejects, assert_cli_succeeds, assess_scene, read_truth
from sklearn.metrics import f1_score


@pytest.fixture(scope="module")
def post_only_result(scene, tmp_path_factory):
    path = tmp_path_factory.mktemp("post_only") / "result.gpkg"
    return assess_scene(path, post=scene.post, footprints=scene.truth)


def test_mlp_learns_a_rule_and_its_folded_layers_keep_it():
    features = np.random.default_rng(0).random((1500, 8)) * 10
    is_damaged = (features[:, 1] > 7) & (features[:, 5] > 3)
    layers, _, macro_f1 = fit_mlp(features[:1000], is_damaged[:1000])
    assert macro_f1 > 0.9
    assert f1_score(is_damaged[1000:], predict_with_mlp(features[1000:], layers) >= 0.5) > 0.85


def test_focal_loss_of_an_even_prediction():
    loss = compute_focal_loss(torch.zeros(1, 2), torch.tensor([1]), torch.tensor([1.0, 3]))
    assert loss.item() == pytest.approx(3 * 0.25 * np.log(2))


@pytest.mark.parametrize(("fusion", "tolerance"), [("mlp", 0.05), ("rules", 0.15)])
@pytest.mark.parametrize("has_pre_image", [True, False])
def test_f1_with_footprints_is_near_that_of_the_mean(request, scene, out, fusion, tolerance, has_pre_image):
    truth = np.isin(read_truth(scene)[1], ["major", "destroyed"])
    baseline = request.getfixturevalue("supplied" if has_pre_image else "post_only_result")
    pre = scene.pre if has_pre_image else None
    result = assess_scene(out, pre=pre, post=scene.post, footprints=scene.truth, fusion=fusion)
    assert f1_score(truth, result.damaged) > f1_score(truth, baseline.damaged) - tolerance
    assert result.recorded("settings")["fusion"] == fusion


def test_mlp_is_fitted_for_any_model(events, tiny, scene, tmp_path, out):
    arguments = "assess", "--post", scene.post, "--footprints", scene.truth, "--fusion", "mlp", "--out", out
    assert "has no learned fusion" in assert_cli_rejects(*arguments, "--model", tiny)
    model = tmp_path / "fused.safetensors"
    output = assert_cli_succeeds("train", events / "storm", "--fit-fusion", "--model", tiny, "--out", model)
    assert "cross-validated macro-F1" in output
    assert read_model(str(model)).network_id == read_model(str(tiny)).network_id
    assert_cli_succeeds(*arguments, "--model", model)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--fusion", "ssim"], "--fusion ssim compares the two dates, and requires --pre"),
        (["--fusion", "vote"], "is not one of: mean"),
        (["--set", "tau=1"], "NAME=VALUE"),
    ],
    ids=["ssim without --pre", "unknown fusion", "unknown setting"],
)
def test_invalid_fusion_option_is_rejected(scene, out, arguments, expected_message):
    assert expected_message in assert_cli_rejects("assess", "--post", scene.post, "--out", out, *arguments)


def test_ssim_threshold_setting_overrides_the_fitted_threshold(scene, out):
    inputs = {"pre": scene.pre, "post": scene.post, "footprints": scene.truth}
    assert not assess_scene(out, **inputs, fusion="ssim", settings=["ssim_threshold = -1"]).damaged.any()

import json
import math

import pytest
import torch
from building_damage.core.errors import InputError
from building_damage.core.inference.model_loader import load_model
from building_damage.models.io import serialization
from building_damage.models.io.stored_model import StoredModel
from building_damage.models.losses.builtin import (
    LABEL_NOISE,
    LABEL_SMOOTHING,
    PIXEL_LOSS_WEIGHT,
    compute_grade_loss,
)
from building_damage.models.metadata import BUNDLED_MODEL, PREVIOUS_MODEL
from building_damage.models.networks.builtin import Architecture, DamageNetwork
from safetensors import safe_open
from safetensors.torch import load_file, save_file


@pytest.fixture(scope="module")
def bundled():
    return load_model(None)


def test_bundled_model_size_and_metadata(bundled):
    assert BUNDLED_MODEL.stat().st_size <= 22_000_000
    assert bundled.description.licence == "CC BY-NC-SA 4.0"
    assert not bundled.description.held_out
    assert "hurricane-ida" in bundled.description.sources


def test_chunked_inference_gives_the_same_feature_maps(bundled):
    image = torch.rand(1, 3, 208, 240, generator=torch.Generator().manual_seed(0))
    with torch.inference_mode():
        chunked = bundled.network.encode(image)
    for actual, expected in zip(chunked, bundled.network.encode(image)):
        torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)


def test_saving_rounds_no_weight_by_more_than_half_a_level(bundled, tmp_path):
    network = DamageNetwork(Architecture(widths=(16, 32, 64), depths=(1, 1, 1)))
    (path := tmp_path / "model.safetensors").write_bytes(
        serialization.serialize_model(serialization.Model(network, bundled.description))
    )
    loaded = load_model(str(path))
    assert loaded.description == bundled.description
    for name, tensor in network.state_dict().items():
        assert (loaded.network.state_dict()[name] - tensor).abs().max() <= tensor.abs().max() / 253


@pytest.mark.parametrize("fault", ["newer", "missing tensor"])
def test_newer_or_incomplete_model_is_rejected(tmp_path, fault):
    with safe_open(BUNDLED_MODEL, "pt") as file:
        metadata = json.loads(file.metadata()["building_damage"])
    tensors = load_file(BUNDLED_MODEL)
    if fault == "newer":
        metadata["format_version"] = 99
    else:
        del tensors["change_classifier.bias"]
    save_file(tensors, path := tmp_path / "model.safetensors", {"building_damage": json.dumps(metadata)})
    with pytest.raises(
        InputError, match="newer" if fault == "newer" else "missing key.*change_classifier.bias"
    ):
        load_model(str(path))


def test_a_label_of_major_or_destroyed_accepts_either_and_unlabelled_pixels_are_ignored():
    logits = torch.zeros(1, 4, 2, 10)
    logits[:, 0, 1] = 50  # The second row has no label.
    buildings = torch.tensor([[[1] * 10, [0] * 10]])
    candidate_mask = torch.tensor([[[0.0, 0, 0, 0], [0, 0, 1, 1]]])
    loss_per_label = -math.log(0.5 + LABEL_NOISE) + LABEL_SMOOTHING * math.log(4)
    loss = compute_grade_loss(logits, buildings, candidate_mask, torch.ones(1, 2, 10))
    assert loss.item() == pytest.approx(loss_per_label * (10 / 40 + PIXEL_LOSS_WEIGHT))


def test_previous_weights_are_restored_exactly():
    assert StoredModel.read(PREVIOUS_MODEL).network_id == "347ae8de38ee6087"

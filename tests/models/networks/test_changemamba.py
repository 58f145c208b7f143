import os

import numpy as np
import pytest
import torch
from building_damage.core.errors import InputError
from building_damage.core.inference.model_loader import load_model
from building_damage.models.io.checkpoints import _detect_architecture
from building_damage.models.losses.lovasz import compute_lovasz_softmax
from building_damage.models.networks.changemamba import SIZES, ChangeMamba, MambaArchitecture
from building_damage.models.ops.scan import ScanOperator
from locations import needs_shared
from published import VECTORS, create_published_tensors


@needs_shared
@pytest.mark.parametrize("form", ["optical", "sar"])
@pytest.mark.parametrize("naming", ["name", "name_before_2026"])
@torch.no_grad()
def test_the_authors_file_gives_the_authors_outputs(tmp_path, form, naming):
    tensors = create_published_tensors(form, naming)
    nested = {"state_dict": {f"module.{name}": tensor for name, tensor in tensors.items()}, "epoch": 3}
    torch.save(tensors if naming == "name" else nested, tmp_path / "model.pth")
    network, expected = load_model(str(tmp_path / "model.pth")).network, np.load(VECTORS / f"{form}_tiny.npz")
    images = [torch.tensor(expected[date]) * network.deviation + network.mean for date in ("pre", "post")]
    outputs = [*network(*images), *network.encode_date(images[0], False)]
    for output, name in zip(
        outputs, ["building_logits", "damage_logits", *(f"pre_stage{n}" for n in range(1, 5))]
    ):
        np.testing.assert_allclose(output, expected[name], atol=1e-3)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("sar", [False, True])
def test_each_size_and_form_is_detect_architectured_from_its_tensors(size, sar):
    with torch.device("meta"):
        network = ChangeMamba(MambaArchitecture(*SIZES[size], sar))
    assert _detect_architecture(network.state_dict()) == network.architecture
    if (size, sar) == ("tiny", False):
        assert sum(tensor.numel() for tensor in network.parameters()) == pytest.approx(34.9e6, rel=0.003)


class ExecutablePayload:
    def __init__(self, marker_path):
        self.marker_path = marker_path

    def __reduce__(self):
        return os.mkdir, (str(self.marker_path),)


def test_a_checkpoint_that_is_not_exactly_a_model_is_refused(tmp_path):
    tensors = ChangeMamba(MambaArchitecture(*SIZES["tiny"])).state_dict()
    cases = {
        "1 missing key.*aux_clf.bias": {
            name: tensor for name, tensor in tensors.items() if name != "aux_clf.bias"
        },
        "1 unexpected key.*spare": {**tensors, "spare": torch.zeros(1)},
        "1 wrongly shaped key.*main_clf.bias": {**tensors, "main_clf.bias": torch.zeros(9)},
        "A backbone alone": {"model": {"patch_embed.0.bias": torch.zeros(48)}},
        "could run code": {"model": ExecutablePayload(tmp_path / "ran")},
    }
    for expected_message, content in cases.items():
        torch.save(content, tmp_path / "model.pth")
        with pytest.raises(InputError, match=expected_message):
            load_model(str(tmp_path / "model.pth"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_scan_is_finite_over_65536_steps_in_half_precision(dtype):
    torch.manual_seed(0)
    operator, x = ScanOperator(4), 4 * torch.randn(1, 256, 256, 4)
    with torch.no_grad():
        operator.A_logs.fill_(-9)  # A decay near 1.
        exact = operator(x)
    half = operator.to(dtype)(x.to(dtype))
    half.float().mean().backward()
    assert (half - exact).abs().mean() < 0.05 * exact.abs().mean()
    assert all(parameter.grad.isfinite().all() for parameter in operator.parameters())


def test_lovasz_loss_of_confident_predictions_is_one_minus_mean_iou():
    target, predicted = torch.tensor([[[0, 0, 0, 1, 1, 255]]]), torch.tensor([[[0, 0, 1, 1, 1, 0]]])
    logits = 50.0 * torch.nn.functional.one_hot(predicted, 3).movedim(-1, 1)
    assert compute_lovasz_softmax(logits, target).item() == pytest.approx(1 - 2 / 3)

import zipfile

import numpy as np
import pytest
import torch
from building_damage.models.io.checkpoints import read_tensors
from building_damage.models.metadata import ModelFileError


@pytest.mark.parametrize("numpy_module", [b"numpy._core", b"numpy.core"], ids=["numpy 2", "numpy 1"])
def test_checkpoint_with_numpy_metrics_is_loaded(numpy_module, tmp_path):
    best_record = {"f1": np.array([0.9, 0.5]), "iou": np.float32(0.7), "confusion": np.eye(2, dtype=np.int64)}
    saved, path = tmp_path / "saved.pth", tmp_path / "best.pth"
    torch.save({"model": {"module.weight": torch.tensor([1.0, 2.0])}, "best_record": best_record}, saved)
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"numpy._core", numpy_module))
    assert {name: tensor.tolist() for name, tensor in read_tensors(path).items()} == {"weight": [1.0, 2.0]}


@pytest.mark.parametrize("value", [np.array([None]), print], ids=["object array", "function"])
def test_checkpoint_with_other_objects_is_refused(value, tmp_path):
    torch.save({"model": {"weight": torch.ones(1)}, "best_record": value}, tmp_path / "best.pth")
    with pytest.raises(ModelFileError, match="could run code"):
        read_tensors(tmp_path / "best.pth")

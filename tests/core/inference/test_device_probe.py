import pytest
import torch
from building_damage.core.errors import InputError
from building_damage.core.inference.devices import choose_device, find_kernel_error

KERNEL_ERROR = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def unsupported_gpu(monkeypatch):
    """Mock torch's behaviour on a GPU for which the build has no kernels."""

    def raise_kernel_error(*_, **__):
        raise RuntimeError(f"{KERNEL_ERROR}\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", raise_kernel_error)


def test_kernel_runs_on_the_cpu():
    assert find_kernel_error("cpu") == ""


def test_auto_selects_the_cpu_if_the_gpu_has_no_kernels(unsupported_gpu):
    assert choose_device("auto") == torch.device("cpu")


def test_explicit_cuda_is_rejected_with_the_kernel_error(unsupported_gpu):
    with pytest.raises(InputError, match=f"{KERNEL_ERROR}. Use --device cpu"):
        choose_device("cuda")

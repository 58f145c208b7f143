"""Selection of the torch device, the floating-point precision and the tile concurrency."""

from __future__ import annotations

import os
from functools import cache

import torch

from ..errors import InputError

FLOAT32_VARIABLE = "BDA_FLOAT32"  # Environment variable that disables 16-bit inference.
MAX_CPU_TILES = 2  # Each takes about 0.4 GB.
MAX_GPU_TILES = 16
GPU_BYTES_PER_TILE = 2**30


def choose_device(name: str, training: bool = False) -> torch.device:
    """Return the device `name`, or for "auto" the first of CUDA, MPS and CPU that can run a kernel.

    Raises InputError if `name` is a device that cannot be used.
    """
    if name in ("auto", "cuda") and torch.cuda.is_available():
        if not (error := find_kernel_error("cuda")):
            return torch.device("cuda")
        if name == "cuda":
            raise InputError(f"--device cuda cannot run this build of torch: {error}. Use --device cpu.")
    if name in ("auto", "mps") and not training and torch.backends.mps.is_available():
        if not (error := find_kernel_error("mps")):
            return torch.device("mps")
        if name == "mps":
            raise InputError(f"--device mps cannot run this build of torch: {error}. Use --device cpu.")
    if name == "mps":
        raise InputError(
            "--device mps requires an Apple GPU, and does not support training. Use --device cpu."
        )
    if name == "cuda":
        raise InputError(
            "--device cuda found no CUDA device. Use --device cpu, or install a CUDA build of torch."
        )
    return torch.device("cpu")


def find_kernel_error(device_type: str) -> str:
    """Run one kernel on the device, and return the first line of its error, or "" if it succeeds.

    torch reports a GPU as available even if the build has no kernels for its compute capability.
    """
    try:
        torch.ones(1, device=device_type).add(1).item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return ""


def get_half_dtype(device: torch.device) -> torch.dtype | None:
    """Return the 16-bit dtype that `device` supports natively, or None. Emulation is slower than float32."""
    if os.environ.get(FLOAT32_VARIABLE):
        return None
    if device.type == "cuda":
        return torch.float16 if torch.cuda.get_device_capability(device) >= (7, 0) else None
    return torch.bfloat16 if device.type == "cpu" and _has_bfloat16() else None


@cache
def _has_bfloat16() -> bool:
    # oneDNN also reports emulated support, but only its check respects ONEDNN_MAX_CPU_ISA.
    return bool(torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def get_tile_concurrency(device: torch.device, is_lightweight: bool) -> int:
    """Return how many tiles to process at once, so that reading and tracing overlap with inference.

    Only a network that `is_lightweight` fits several tiles in memory.
    """
    thread_count = torch.get_num_threads()
    if not is_lightweight or device.type == "mps":
        return 1
    if device.type == "cpu":
        return min(thread_count, MAX_CPU_TILES)
    free_bytes = torch.cuda.mem_get_info(device)[0]
    return max(1, min(free_bytes // GPU_BYTES_PER_TILE, thread_count, MAX_GPU_TILES))

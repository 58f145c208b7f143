"""Detect the NVIDIA GPU, and decide whether PyTorch's CUDA builds support it."""

from __future__ import annotations

import re
import shutil
import subprocess  # nosec B404 (always a list of arguments, never a shell)
from dataclasses import dataclass
from functools import cache

from ..i18n import tr
from .process import NO_WINDOW

# Since 2.15, PyTorch is built only for CUDA 13, which has these two minimums.
MIN_COMPUTE_CAPABILITY = 7.5
MIN_DRIVER_VERSION = 580
QUERY_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class Gpu:
    """An NVIDIA GPU, as nvidia-smi reports it."""

    compute_capability: float
    driver_version: int  # The major version.

    def describe_incompatibility(self) -> str:
        """Return why the CUDA build cannot use this GPU, or "" if it can."""
        if self.compute_capability < MIN_COMPUTE_CAPABILITY:
            return tr(
                "The NVIDIA card has compute capability {}, and PyTorch requires {} or later, so the CPU "
                "is used."
            ).format(self.compute_capability, MIN_COMPUTE_CAPABILITY)
        if self.driver_version < MIN_DRIVER_VERSION:
            return tr(
                "The NVIDIA driver is version {}, and PyTorch requires {} or later, so the CPU is used. To "
                "use the card, update the driver and set the engine up again."
            ).format(self.driver_version, MIN_DRIVER_VERSION)
        return ""


@cache
def detect_gpu() -> Gpu | None:
    """Return the GPU with the highest compute capability, or None if nvidia-smi reports none."""
    executable = shutil.which("nvidia-smi")
    if not executable:
        return None
    try:
        output = subprocess.run(  # nosec B603
            [executable, "--query-gpu=compute_cap,driver_version", "--format=csv,noheader"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=QUERY_TIMEOUT_SECONDS,
            creationflags=NO_WINDOW,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    rows = re.findall(rb"(?m)^(\d+\.\d+), (\d+)", output)
    gpus = [Gpu(float(capability), int(driver)) for capability, driver in rows]
    return max(gpus, key=lambda gpu: gpu.compute_capability, default=None)

"""The computer's platform, and the torch build, uv wheel and engine directory that it requires."""

from __future__ import annotations

import hashlib
import platform
import re
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath, PurePosixPath, PureWindowsPath

from ...core.errors import InputError
from ..i18n import tr
from .gpu import Gpu, detect_gpu

TORCH_INDEX = "https://download.pytorch.org/whl/cpu/torch/"
UV_VERSION = "0.14.1"
UV_WHEELS = {
    ("Windows", "x86_64"): (
        "win_amd64",
        "e3a5aa95b90f52e58ce0b9ae0bb35651c576b5ac3086ac761ef08170efb6c469",  # pragma: allowlist secret
    ),
    ("Darwin", "arm64"): (
        "macosx_11_0_arm64",
        "af572daf13d1b8c83e5cb89e44ce5fd59e38df33a7a65945f9714e7b762f2912",  # pragma: allowlist secret
    ),
    ("Linux", "x86_64"): (
        "manylinux2014_x86_64.manylinux_2_17_x86_64",
        "95742d9e737d89a0e196341fa93908a31714da6a1f1473dfac493e2ff2860c32",  # pragma: allowlist secret
    ),
    ("Linux", "arm64"): (
        "manylinux_2_28_aarch64",
        "a0a50e23316773a952bc29f689855e59d068d6f6be43501ada6aa2ddc873be44",  # pragma: allowlist secret
    ),
}


@dataclass(frozen=True)
class TorchBuild:
    """A build of torch. Its sizes are approximate, and include the other libraries."""

    name: str
    backend: str | None  # uv's name for one of PyTorch's own indexes. None selects PyPI's build.
    download_mb: int
    disk_mb: int


CPU = TorchBuild("CPU", None, 400, 1800)  # PyPI's build is CPU-only except on Linux.
APPLE = TorchBuild("Apple", None, 350, 1500)
LINUX_CPU = TorchBuild("CPU", "cpu", 500, 1800)
CUDA = TorchBuild("CUDA", "auto", 3200, 7500)
LINUX_CUDA = TorchBuild("CUDA", None, 3200, 7500)


@dataclass(frozen=True)
class Machine:
    """The operating system, processor architecture and GPU."""

    system: str  # Windows, Darwin or Linux.
    processor: str  # x86_64 or arm64.
    gpu: Gpu | None = None
    system_version: tuple[int, ...] = ()  # Of the Darwin kernel on macOS, and of glibc on Linux.

    @classmethod
    def from_platform(
        cls, system: str, machine: str, kernel: str, python_platform: str, gpu: Gpu | None, version: str = ""
    ) -> Machine:
        """Normalise the values that the `platform` and `sysconfig` modules report."""
        processor = {"amd64": "x86_64", "aarch64": "arm64"}.get(machine.lower(), machine.lower())
        if system == "Darwin" and "ARM64" in kernel:  # Under Rosetta, `machine` is "x86_64".
            processor = "arm64"
        if python_platform == "win-amd64":  # Windows on Arm emulates x86_64 for QGIS and the engine.
            processor = "x86_64"
        return cls(system, processor, gpu, tuple(map(int, re.findall(r"\d+", version)[:2])))

    @classmethod
    def detect(cls) -> Machine:
        """Return the computer that QGIS is running on."""
        system = platform.system()
        version = platform.libc_ver()[1] if system == "Linux" else platform.release()
        return cls.from_platform(
            system, platform.machine(), platform.version(), sysconfig.get_platform(), detect_gpu(), version
        )

    @property
    def supports_cuda(self) -> bool:
        return self.gpu is not None and not self.gpu.describe_incompatibility()

    @property
    def is_windows(self) -> bool:
        return self.system == "Windows"

    def parse_path(self, text: str) -> PurePath:
        """Parse `text` with this operating system's path syntax."""
        return PureWindowsPath(text) if self.is_windows else PurePosixPath(text)

    def select_build(self, use_gpu: bool = True, is_torch_index_reachable: bool = True) -> TorchBuild:
        """Return the torch build to install."""
        if self.system == "Darwin":
            return APPLE
        if not is_torch_index_reachable:
            return CPU if self.is_windows else LINUX_CUDA
        if self.supports_cuda and use_gpu:
            return CUDA
        return CPU if self.is_windows else LINUX_CPU

    def get_uv_wheel(self) -> tuple[str, str]:
        """Return the file name and SHA-256 of uv's wheel, or raise InputError for an unsupported platform."""
        if (self.system, self.processor) not in UV_WHEELS:
            raise InputError(
                tr("PyTorch has no build for this platform ({}, {}), so the engine cannot run on it.").format(
                    self.system, self.processor
                )
            )
        tag, digest = UV_WHEELS[self.system, self.processor]
        return f"uv-{UV_VERSION}-py3-none-{tag}.whl", digest

    def get_python_request(self, version: str) -> str:
        """Return uv's --python value for `version`. On macOS it excludes x86_64 interpreters."""
        return f"cpython-{version}-macos-aarch64-none" if self.system == "Darwin" else f"cpython@{version}"

    def get_engine_directory(self, profile: str, variables: Mapping[str, str]) -> PurePath:
        """Return the engine's directory for the QGIS profile directory `profile`. Upgrades preserve it."""
        if self.is_windows and variables.get("LOCALAPPDATA"):
            # The profile roams with the user, and is too deep for torch's files to stay under 260 characters.
            profile_hash = hashlib.sha256(str(self.parse_path(profile)).lower().encode()).hexdigest()[:6]
            return self.parse_path(variables["LOCALAPPDATA"]) / "bda" / profile_hash
        return self.parse_path(profile) / "building_damage" / "engine"

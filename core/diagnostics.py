"""`bda doctor`: installed versions, self-checks and a speed measurement."""

from __future__ import annotations

import os
import platform
import re
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from .protocol.messages import Diagnosis, MessageCallback
from .protocol.options import DoctorOptions
from .version import VERSION

TRIAL_PX = 384
TRIAL_COUNT = 4  # The minimum time is used: the first trial also selects kernels.
OVERHEAD_FACTOR = 1.5  # The ratio of an assessment's time to the network's time for the same area.


def run_diagnostics(options: DoctorOptions, emit_message: MessageCallback) -> Diagnosis:
    """Run every check. Each imports its own libraries, so that an import error is reported as a failure."""
    requirements = metadata.requires("building-damage") or ()
    lines = [
        f"Engine: {VERSION}, in {sys.prefix}",
        f"Python: {platform.python_version()}",
        f"System: {platform.platform()}, {os.cpu_count()} processors",
        "Libraries: "
        + ", ".join(_describe_installed_version(line) for line in requirements if "extra ==" not in line),
    ]
    failures = []
    device, seconds_per_km2 = "", 0.0

    def check_model() -> str:
        nonlocal device, seconds_per_km2
        text, device, seconds_per_km2 = _benchmark_model(options.device)
        return text

    checks: dict[str, Callable[[], str]] = {
        "Files and coordinates": _check_geospatial_libraries,
        "Model": check_model,
    }
    for name, check in checks.items():
        try:
            lines.append(f"{name}: OK; {check()}")
        except Exception as error:  # Every failure belongs in the diagnosis.
            failures.append(f"{name}: FAILED; {type(error).__name__}: {error}")
    # The text is pasted into public bug reports, and the home directory contains the user's name.
    text = "\n".join(lines + failures).replace(str(Path.home()), "~")
    return Diagnosis(text, not failures, device, seconds_per_km2)


def _describe_installed_version(requirement: str) -> str:
    name = re.split(r"[^\w-]", requirement)[0]
    versions = (distribution.version for distribution in metadata.distributions(name=name))
    return f"{name} {next(versions, 'MISSING')}"


def _check_geospatial_libraries() -> str:
    import pyogrio
    import pyproj
    import rasterio
    import shapely

    from .vector.projection import LONGITUDE_LATITUDE, reproject

    # UTM zone 31 has its central meridian at 3° east.
    point = reproject(
        shapely.Point(500_000, 0), pyproj.CRS(rasterio.CRS.from_epsg(32631)), LONGITUDE_LATITUDE
    )
    if abs(point.x - 3) > 1e-6:
        raise ValueError("PROJ returns incorrect coordinates")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "trial.gpkg"
        pyogrio.raw.write(path, shapely.to_wkb([point]), [], [], geometry_type="Point", crs="EPSG:4326")
    return f"GDAL {rasterio.__gdal_version__}, PROJ {pyproj.proj_version_str}"


def _benchmark_model(device_name: str) -> tuple[str, str, float]:
    """Return a description of the model and device, the device's label, and the seconds per km²."""
    import numpy as np
    import torch

    from .inference.devices import choose_device, find_kernel_error, get_half_dtype
    from .inference.model_loader import load_model
    from .inference.predictor import EncodedTile

    device, model = choose_device(device_name), load_model(None)
    model.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    images = list(np.random.default_rng(0).random((2, TRIAL_PX, TRIAL_PX, 3), np.float32))
    full_mask = np.ones((TRIAL_PX, TRIAL_PX), bool)
    durations = []
    for _ in range(TRIAL_COUNT):
        start = time.perf_counter()
        tile = EncodedTile(model, images)
        tile.predict_outlines()
        prediction = tile.predict_pixels(full_mask, full_mask, model.description.resolution_m)
        durations.append(time.perf_counter() - start)
    if not np.isfinite(prediction.logits).all():
        raise ValueError("the network's outputs are not finite")
    seconds_per_km2 = (
        OVERHEAD_FACTOR * min(durations) / (TRIAL_PX * model.description.resolution_m / 1000) ** 2
    )
    device_label = {"cpu": "CPU", "mps": "GPU (Apple)"}.get(
        device.type
    ) or f"GPU ({torch.cuda.get_device_name()})"
    precision = str(get_half_dtype(device) or torch.float32).removeprefix("torch.")
    text = f"{model.description.name} on the {device_label} in {precision}, "
    text += f"about {seconds_per_km2:.0f} s for each km²"
    if device.type == "cpu" and torch.cuda.is_available() and (error := find_kernel_error("cuda")):
        text += f"; the GPU cannot be used: {error}"
    return text, device_label, seconds_per_km2

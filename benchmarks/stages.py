"""The parts of `speed.py` that run in a separate process: generating inputs, and timing each stage."""

from __future__ import annotations

import pkgutil
import statistics
import time
import timeit
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pyogrio
import rasterio
import shapely
from building_damage.core.demo.synthetic import CRS, GRASS, TRANSFORM, SyntheticScene, generate_scene
from building_damage.core.protocol.options import AssessOptions

YARDSTICK_FLOP = 765e9
MATRIX_SIZE = 2048
CLUSTER_SIZE_PX, CLUSTER_SPACING_PX = 160, 1500
# Each stage's time excludes the stages that it calls.
STAGES = {
    "load the model": "core.pipeline.tile_processor.TileProcessor.__init__",
    "co-register and check": "core.pipeline.assess.prepare_scene",
    "read": "core.raster.mosaic.Scene.read",
    "encode": "models.networks.builtin.DamageNetwork.encode",
    "heads": "core.inference.feature_cache.FeatureCache.run_head",
    "segment instances": "core.buildings.instance_segmentation.WatershedSegmenter.find_instances",
    "cloud": "core.inference.predictor.EncodedTile.predict_pixels",
    "zonal statistics and tracing": "core.buildings.detected.detect_tile_buildings",
    "stitch, regularise and grade": "core.pipeline.assess.spool_predictions",
    "write": "core.pipeline.assess.write_result",
}


def measure_yardstick() -> float:
    """Return the seconds that YARDSTICK_FLOP of float32 matrix products take."""
    import torch

    matrix = torch.randn(MATRIX_SIZE, MATRIX_SIZE)
    seconds = statistics.median(timeit.repeat(lambda: torch.matmul(matrix, matrix), number=1, repeat=12))
    return seconds * YARDSTICK_FLOP / (2 * MATRIX_SIZE**3)


def create_scene(directory: Path, size_px: int, sparse: bool) -> SyntheticScene:
    """Generate a suburb, or if `sparse`, grass with small clusters of buildings."""
    scene = generate_scene(directory, size_px)
    if not sparse:
        return scene
    in_cluster = np.arange(size_px) % CLUSTER_SPACING_PX < CLUSTER_SIZE_PX
    grass = (
        255 * np.reshape(GRASS, (3, 1, 1)) + np.random.default_rng(0).normal(0, 6, (size_px, size_px))
    ).astype("u1")
    for image in (scene.pre, scene.post):
        with rasterio.open(image, "r+") as file:
            file.write(np.where(in_cluster & in_cluster[:, None], file.read(), grass))
    wkb = pyogrio.raw.read(scene.truth)[2]
    centroids = shapely.get_coordinates(shapely.centroid(shapely.from_wkb(wkb)))
    is_kept = in_cluster[np.array(~TRANSFORM @ centroids.T, int)].all(0)
    pyogrio.raw.write(scene.truth, wkb[is_kept], [], [], geometry_type="Polygon", crs=CRS)
    return scene


def create_random_model(name: str, directory: Path) -> Path:
    """Save the published architecture `name` with random weights, and return its path."""
    from building_damage.core.training.published import create_published_model
    from building_damage.models.io.serialization import serialize_model

    (path := directory / f"{name}.safetensors").write_bytes(
        serialize_model(create_published_model(name, None), small=False)
    )
    return path


def time_stages(scene: SyntheticScene, device: str) -> dict[str, float]:
    """Return the seconds of each stage. The scene is one tile, so that no two stages overlap."""
    from building_damage.core.pipeline.assess import run_assessment

    seconds: dict[str, float] = defaultdict(float)
    nested_seconds = [0.0]

    def add_timer(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            nested_seconds.append(0)
            start = time.perf_counter()
            result = function(*args, **kwargs)
            elapsed = time.perf_counter() - start
            seconds[stage] += elapsed - nested_seconds.pop()
            nested_seconds[-1] += elapsed
            return result

        return wrapper

    out = str(scene.pre.with_name("stages.gpkg"))
    with ExitStack() as patches:
        for stage, name in STAGES.items():
            target = f"building_damage.{name}"
            patches.enter_context(mock.patch(target, add_timer(stage, pkgutil.resolve_name(target))))
        options = AssessOptions(
            post=str(scene.post), out=out, pre=str(scene.pre), device=device, overwrite=True
        )
        run_assessment(options, lambda _: None, core_px=10**6)
    return {stage: seconds[stage] for stage in STAGES}

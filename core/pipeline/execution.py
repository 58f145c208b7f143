"""Stage 5: processing the planned tiles, on this machine or a cluster, with progress and checkpoints."""

from __future__ import annotations

import logging
from collections.abc import Generator
from contextlib import closing
from itertools import accumulate
from pathlib import Path
from typing import Any

from ..array_types import TileResult
from ..protocol.messages import MessageCallback, Progress
from ..raster.tiling import Tile
from .failures import translate_os_errors
from .planning import TilePlan
from .provenance import compute_cache_key
from .tile_checkpoint import resume_tile_results

logger = logging.getLogger(__name__)


def process_tiles(
    plan: TilePlan, emit_message: MessageCallback, client: Any = None, checkpoint_path: Path | None = None
) -> Generator[tuple[Tile, TileResult]]:
    """Yield each tile of `plan` that has a result, with that result, in order.

    Args:
        client: The Dask client that runs the tiles, or None for this machine.
        checkpoint_path: Where completed tiles are stored for resuming, or None to write nothing.
    """
    # These modules import torch.
    from .dask_executor import process_tiles_on_cluster
    from .thread_executor import process_tiles_locally
    from .tile_processor import TileSource

    processor, inputs = plan.method.processor, plan.inputs
    source = TileSource(inputs.area.grid, plan.scene.imagery, inputs.cloud_mask)

    def process_from(start_index: int) -> Generator[TileResult]:
        arguments = processor, source, plan.tiles[start_index:], plan.buildings.create_tile_function
        if client:
            return process_tiles_on_cluster(client, plan.method.options, *arguments, emit_message)
        return process_tiles_locally(*arguments, emit_message)

    device_label = "CPU" if processor.device.type == "cpu" else "GPU"
    stage = f"Assessing on the {'cluster' if client else device_label}"
    processed_px = list(accumulate(tile.window.width * tile.window.height for tile in plan.tiles))
    emit_message(Progress(stage, 0))
    with translate_os_errors():
        if checkpoint_path:
            geometries = inputs.footprints.tree if inputs.footprints else plan.buildings.shapes
            cache_key = compute_cache_key(plan.metadata, inputs, geometries, plan.tiles)
            results = resume_tile_results(
                checkpoint_path, cache_key, len(plan.tiles), process_from, emit_message
            )
        else:
            results = process_from(0)
        with closing(results):
            for index, result in enumerate(results):
                logger.debug("Processed tile %d of %d", index + 1, len(plan.tiles))
                emit_message(Progress(stage, processed_px[index] / processed_px[-1]))
                if result:
                    yield plan.tiles[index], result

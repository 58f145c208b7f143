"""Processing tiles on a Dask cluster. Each worker loads the model once, and reads its own windows."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..array_types import TileResult
from ..buildings.base import TileFunction
from ..errors import EngineError, InputError
from ..protocol.messages import MessageCallback, Note
from ..protocol.options import MethodOptions
from ..raster.tiling import Tile
from ..version import VERSION
from .thread_executor import iterate_in_order
from .tile_processor import TileProcessor, TileSource

RETRY_COUNT = 2
PENDING_TILES_PER_THREAD = 4

_processor_lock = threading.Lock()


@dataclass(frozen=True)
class ProcessorKey:
    """Identifies the `TileProcessor` that a worker must use."""

    options: MethodOptions
    version: str
    network_id: str


def process_tiles_on_cluster(
    client: Any,
    options: MethodOptions,
    processor: TileProcessor,
    source: TileSource,
    tiles: Sequence[Tile],
    create_tile_function: Callable[[Tile], TileFunction],
    emit_message: MessageCallback,
) -> Generator[TileResult]:
    """Yield the result of each tile, in order. The workers load the same network as the local `processor`."""
    from distributed import KilledWorker

    if not client.nthreads():
        emit_message(Note("Waiting for a worker to join the cluster."))
    key = ProcessorKey(options, VERSION, processor.model.network_id)
    # A task instead of scattered data, so that Dask can recompute it if the worker that holds it dies.
    remote_source = client.submit(lambda value: value, source, pure=False)
    futures = (
        client.submit(
            _process_tile,
            key,
            remote_source,
            tile,
            create_tile_function(tile),
            pure=False,
            retries=RETRY_COUNT,
        )
        for tile in tiles
    )
    try:
        yield from iterate_in_order(
            futures, lambda: PENDING_TILES_PER_THREAD * sum(client.nthreads().values())
        )
    except KilledWorker:
        raise EngineError(
            "Workers repeatedly died on one tile. Increase their memory, and run the same command to resume."
        ) from None


def _process_tile(
    key: ProcessorKey, source: TileSource, tile: Tile, tile_function: TileFunction
) -> TileResult:
    with _processor_lock:
        processor = _load_processor(key)
    return processor.process_tile(source, tile, tile_function)


@lru_cache(maxsize=1)
def _load_processor(key: ProcessorKey) -> TileProcessor:
    if key.version != VERSION or (processor := TileProcessor(key.options)).model.network_id != key.network_id:
        raise InputError(
            f"A worker has a different release or model. Install {key.version} and the same model on each."
        )
    return processor

"""Processing tiles concurrently on this machine."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from ..array_types import TileResult
from ..buildings.base import TileFunction
from ..inference.devices import get_tile_concurrency
from ..protocol.messages import MessageCallback, Note
from ..protocol.options import BUILTIN
from ..raster.tiling import Tile
from .tile_processor import TileProcessor, TileSource

PENDING_TILES_PER_THREAD = 2

logger = logging.getLogger(__name__)


def iterate_in_order(futures: Iterable[Any], get_max_pending: Callable[[], int]) -> Iterator[TileResult]:
    """Yield the results of `futures` in order. It is consumed lazily, which bounds the memory."""
    pending: deque[Any] = deque()
    try:
        for future in futures:
            pending.append(future)
            if len(pending) > get_max_pending():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def process_tiles_locally(
    processor: TileProcessor,
    source: TileSource,
    tiles: Sequence[Tile],
    create_tile_function: Callable[[Tile], TileFunction],
    emit_message: MessageCallback,
) -> Generator[TileResult]:
    """Yield the result of each tile, in order.

    If the GPU runs out of memory, the concurrency is halved. If it still fails, the CPU processes the rest.
    """
    is_lightweight = processor.model.network.is_lightweight and processor.options.buildings == BUILTIN
    concurrency, completed_count = get_tile_concurrency(processor.device, is_lightweight), 0
    while completed_count < len(tiles):
        logger.debug("Processing %d tiles at a time on %s", concurrency, processor.device)
        try:
            remaining = tiles[completed_count:]
            for result in _process_in_threads(
                processor, source, remaining, create_tile_function, concurrency
            ):
                completed_count += 1
                yield result
        except RuntimeError as error:
            if processor.device.type == "cpu":
                raise
            logger.debug("GPU error: %s", error)
            is_out_of_memory = isinstance(error, torch.OutOfMemoryError)
            if is_out_of_memory and concurrency > 1:
                concurrency //= 2
                emit_message(Note(f"The GPU ran out of memory, so it takes {concurrency} tiles at a time."))
                continue
            failure = "ran out of memory" if is_out_of_memory else "failed"
            emit_message(Note(f"The GPU {failure}, so the rest runs on the CPU."))
            processor.move_to(torch.device("cpu"))
            concurrency = get_tile_concurrency(processor.device, is_lightweight)


def _process_in_threads(
    processor: TileProcessor,
    source: TileSource,
    tiles: Sequence[Tile],
    create_tile_function: Callable[[Tile], TileFunction],
    concurrency: int,
) -> Iterator[TileResult]:
    core_count = torch.get_num_threads()

    def process_tile(index: int, tile_function: TileFunction) -> TileResult:
        # The last group may have fewer tiles, which then get more cores. Torch's setting is per thread.
        group_size = min(concurrency, len(tiles) - index // concurrency * concurrency)
        torch.get_num_threads()  # Torch initialises a thread on first use, which would reset the setting.
        torch.set_num_threads(max(1, core_count // group_size))
        return processor.process_tile(source, tiles[index], tile_function)

    try:
        with ThreadPoolExecutor(concurrency) as executor:
            futures = (
                executor.submit(process_tile, index, create_tile_function(tile))
                for index, tile in enumerate(tiles)
            )
            yield from iterate_in_order(futures, lambda: PENDING_TILES_PER_THREAD * concurrency)
    finally:
        torch.set_num_threads(core_count)

"""The unit of work: one tile, from its files to its result. It depends on no other tile."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from ..array_types import TileResult
from ..buildings.base import TileFunction
from ..inference.devices import choose_device
from ..inference.model_loader import load_model
from ..inference.predictor import EncodedTile
from ..protocol.options import MethodOptions
from ..raster.cloud_mask import CloudMask
from ..raster.coverage import CELL_PX, trace_hidden
from ..raster.grid import Grid
from ..raster.opaque_cloud import find_opaque_cloud
from ..raster.tiling import Tile, reduce_grid
from ..registration.estimation import PreprocessedScene
from .factory import create_segmenter

if TYPE_CHECKING:
    from ...models.io.stored_model import StoredModel


@dataclass(frozen=True)
class TileSource:
    """The imagery and cloud mask that tiles are read from."""

    grid: Grid
    imagery: PreprocessedScene
    cloud_mask: CloudMask | None


class TileProcessor:
    """A model and a segmenter on a device. `process_tile` is thread-safe."""

    def __init__(self, options: MethodOptions, stored: StoredModel | None = None) -> None:
        self.options = options
        self.model = replace(load_model(options.model, stored), flips=options.flips)
        # The bundled model detects cloud for a network that cannot.
        self.fallback_model = (
            None if self.model.network.finds_cloud else replace(load_model(None), flips=options.flips)
        )
        self.move_to(choose_device(options.device))

    def move_to(self, device: torch.device) -> None:
        """Move the networks and the segmenter to `device`."""
        self.device = device
        for network in (*self.model.networks, *(self.fallback_model.networks if self.fallback_model else ())):
            network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.segmenter = create_segmenter(self.options, device)

    def process_tile(self, source: TileSource, tile: Tile, tile_function: TileFunction) -> TileResult:
        """Return the tile's hidden area (see `trace_hidden`), followed by the arrays of `tile_function`.

        That function is skipped for a scan tile, and if the earliest image has no data.
        """
        grid, imagery = source.grid.crop(tile.window), source.imagery
        if tile.scan:
            grid = reduce_grid(grid, CELL_PX)
        scenes = [scene for scene in (imagery.pre, imagery.post) if scene]
        images, has_data, days = zip(*(scene.read(grid) for scene in scenes))
        valid = has_data[0] & has_data[-1]
        if not has_data[0].any():
            return trace_hidden(tile, np.zeros_like(valid), valid)
        masked = source.cloud_mask.read(grid) if source.cloud_mask else False
        opaque = np.zeros_like(valid)
        for scene, image in zip(scenes, images):
            if not scene.mosaic.is_sar:
                opaque |= find_opaque_cloud(image, scene.stretch, grid.pixel_m)
        encoded = EncodedTile(self.model, images, days[-1], self.fallback_model, masked, opaque)
        arrays = () if tile.scan else tile_function(tile, encoded, has_data, self.segmenter)
        return [*trace_hidden(tile, encoded.find_cloud(valid, grid.pixel_m), valid), *arrays]

"""The interface of a building source: detected buildings, or supplied footprints."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

import pyarrow as pa
import shapely

from ..array_types import Mask, TileResult
from ..grading.arrow_schema import LayerDefinition
from ..raster.tiling import Tile

if TYPE_CHECKING:
    from ..inference.predictor import EncodedTile
    from .instance_segmentation import InstanceSegmenter

# The masks are the valid pixels of each image, in time order.
type TileFunction = Callable[[Tile, EncodedTile, Sequence[Mask], InstanceSegmenter], TileResult]


class BuildingSource(Protocol):
    """Defines the work on each tile, and merges the tile results into graded buildings."""

    layer: LayerDefinition

    @property
    def unlisted_count(self) -> int:
        """The number of detected buildings that the footprints lack. Final once `grade` is exhausted."""

    @property
    def shapes(self) -> shapely.STRtree:
        """The geometries that the tiles must cover, in grid pixels."""

    def create_tile_function(self, tile: Tile) -> TileFunction:
        """Return the function that processes `tile`. It is small, because Dask may serialise it."""

    def grade(self, tile_results: Iterable[tuple[Tile, TileResult]]) -> Iterator[pa.Table]:
        """Yield the layer's rows, with EMBEDDING_FIELD, from the non-empty tile results in tile order."""

"""Stage 1: opening and validating the inputs. Nothing here imports torch."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from ..buildings.supplied import IndexedFootprints, index_footprints
from ..domain.downloads import to_cache_path
from ..domain.hazards import find_hazard
from ..errors import InputError
from ..protocol.options import SAM3, SSIM, InputOptions
from ..raster.band_matching import resolve_imagery
from ..raster.cloud_mask import CloudMask
from ..raster.dataset import Raster, open_rasters
from ..raster.grid import Area, plan_area
from ..vector.aoi import Aoi
from ..vector.reader import get_layer_path, read_layer
from .factory import check_sensor
from .method import Method

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    """The opened inputs of one scene, and the metric grid on which it is assessed."""

    options: InputOptions
    pre: Sequence[Raster]  # Empty without pre-event imagery.
    post: Sequence[Raster]
    area: Area
    footprints: IndexedFootprints | None
    cloud_mask: CloudMask | None
    hazard: str | None  # The canonical name.

    @property
    def raster_paths(self) -> list[str]:
        return [raster.file_path for raster in (*self.pre, *self.post)]

    @property
    def paths(self) -> list[str]:
        """The path or URL of every input file."""
        layers = self.options.footprints, self.options.aoi, self.options.cloud_mask
        return [*self.raster_paths, *(get_layer_path(source) for source in layers if source)]


def open_inputs(options: InputOptions, method: Method, aoi: Aoi | None = None) -> Inputs:
    """Open the imagery and layers of `options`, and plan the grid. `aoi` applies if `options.aoi` is unset.

    Raises:
        InputError: An input is missing or invalid, or `method` cannot use it.
    """
    is_sar = check_sensor(method.stored.description, options.sensor)
    _validate_combination(options, method, is_sar)
    hazard = find_hazard(options.hazard).name if options.hazard else None
    pre = open_rasters(options.pre, options.pre_bands) if options.pre else []
    post = open_rasters(options.post, options.post_bands, options.post_date, is_sar)
    _validate_date_order(pre, post)
    layer = read_layer(options.footprints, "footprints") if options.footprints else None
    aoi = Aoi.read(options.aoi) if options.aoi else aoi
    area = plan_area(pre, post, method.stored.description.resolution_m, aoi)
    # Downloaded imagery is optical, even if it has a single band.
    is_downloaded = all(to_cache_path(raster.path) for raster in post)
    pre, post = resolve_imagery(pre, post, area, bool(options.sensor or options.post_bands or is_downloaded))
    cloud_mask = CloudMask.open(options.cloud_mask, area) if options.cloud_mask else None
    footprints = index_footprints(layer, area) if layer else None
    logger.debug("Opened %d pre-event and %d post-event rasters", len(pre), len(post))
    logger.debug("Grid: %d x %d px in %s", area.grid.width, area.grid.height, area.grid.crs.name)
    return Inputs(options, pre, post, area, footprints, cloud_mask, hazard)


def get_dates(rasters: Sequence[Raster]) -> list[str]:
    """Return the distinct acquisition dates of `rasters`, in ascending order."""
    return sorted({raster.date for raster in rasters if raster.date})


def _validate_combination(options: InputOptions, method: Method, is_sar: bool) -> None:
    if options.footprints and method.options.buildings == SAM3:
        raise InputError(f"Pass --footprints or --buildings {SAM3}, not both.")
    if method.options.fusion == SSIM and not options.pre:
        raise InputError(f"--fusion {SSIM} compares the two dates, and requires --pre.")
    if is_sar and not (options.pre or options.footprints):
        raise InputError(
            "Buildings cannot be outlined in SAR imagery. Pass optical imagery as --pre, or --footprints."
        )


def _validate_date_order(pre: Sequence[Raster], post: Sequence[Raster]) -> None:
    pre_dates, post_dates = get_dates(pre), get_dates(post)
    if not (pre_dates and post_dates):
        return
    earliest_pre, latest_post = pre_dates[0], post_dates[-1]
    if earliest_pre[: len(latest_post)] > latest_post:  # A date may lack its time.
        raise InputError(
            f"The pre-event imagery ({earliest_pre}) was acquired after the post-event imagery "
            f"({latest_post}). Swap --pre and --post."
        )

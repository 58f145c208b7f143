"""Score a model on the validation events as they are, and with haze, snow, burial or no colour.

    .venv/bin/python benchmarks/accuracy.py DATA [--model FILE] [--keep DIRECTORY] [--only NAME ...]

DATA holds `validation/` and `labelled/`. Scores are those of `bda evaluate --buildings supplied`, and of
`bda evaluate` for the outlines. The alterations here share no code with the training's augmentations.
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import rasterio
from building_damage.core.array_types import Array
from building_damage.core.datasets.discovery import TileFiles, find_tiles
from building_damage.core.datasets.reader import DAMAGED_CODES, Code, read_bands
from building_damage.core.evaluation.confusion import ConfusionCounts, count_confusion
from building_damage.core.evaluation.metrics import compute_damage_metrics, compute_outline_metrics
from building_damage.core.evaluation.samples import assess_labelled_tiles
from building_damage.core.protocol.options import MethodOptions
from PIL import Image

# Each maps (pre, post, mask) to the same. Images are (height, width, 3) uint8.
type Arrays = tuple[Array | None, Array, Array]
type Alteration = Callable[[Array | None, Array, Array], Arrays]


def generate_field(shape: tuple[int, ...], cell_px: int) -> Array:
    cells = np.random.default_rng(cell_px).standard_normal([size // cell_px + 2 for size in shape[:2]])
    return cv2.resize(cells, shape[1::-1], interpolation=cv2.INTER_CUBIC)[..., None]


def keep_unaltered(pre: Array | None, post: Array, mask: Array) -> Arrays:
    return pre, post, mask


def swap_dates(pre: Array | None, post: Array, mask: Array) -> Arrays:
    """The pre-event image, as the later date, provides undamaged examples."""
    return post, np.asarray(pre), np.where(mask == Code.UNLABELLED, mask, Code.NO_DAMAGE)


def add_haze(pre: Array | None, post: Array, mask: Array) -> Arrays:
    opacity = (0.5 + 0.1 * generate_field(post.shape, 300)).clip(0.3, 0.7)
    return pre, post * (1 - opacity) + opacity * np.array([200, 195, 185]), mask


def add_snow(pre: Array | None, post: Array, mask: Array) -> Arrays:
    opacity = 0.85 * (3 * generate_field(post.shape, 24) + generate_field(post.shape, 6) + 0.5).clip(0, 1)
    return pre, post * (1 - opacity) + opacity * 240, mask


def bury_buildings(pre: Array | None, post: Array, mask: Array) -> Arrays:
    """Paint every third building over with the median colour of the ground, and noise."""
    instance_ids = np.asarray(cv2.connectedComponents((mask == Code.NO_DAMAGE).view(np.uint8))[1])
    buried = (instance_ids > 0) & (instance_ids % 3 == 0)
    ground = np.median(post[mask == Code.BACKGROUND], 0) + 7 * generate_field(post.shape, 2)
    covered = cv2.dilate(buried.view(np.uint8), np.ones((5, 5), np.uint8))[..., None] > 0
    return pre, np.where(covered, ground, post), np.where(buried, Code.DESTROYED, Code.UNLABELLED)


def remove_colour(pre: Array | None, post: Array, mask: Array) -> Arrays:
    return pre, np.dstack([cv2.cvtColor(post, cv2.COLOR_RGB2GRAY)] * 3), mask


@dataclass(frozen=True)
class Scenario:
    name: str
    directory: str
    alterations: tuple[Alteration, ...] = (keep_unaltered,)
    with_pre: bool = True
    tile_suffix: str = ""  # Only the tiles whose names end with it.
    supplied: bool = True


FLOOD, WIND = "validation/harvey-flood", "validation/harvey-wind"
FIRE, UNCHANGED = "validation/palisades-wildfire", "validation/california-unchanged"
SCENARIOS = (
    Scenario("flood", FLOOD, (keep_unaltered, swap_dates)),
    Scenario("flood, post-event only", FLOOD, (keep_unaltered, swap_dates), with_pre=False),
    Scenario("wind", WIND, (keep_unaltered, swap_dates)),
    Scenario("wind, post-event only", WIND, (keep_unaltered, swap_dates), with_pre=False),
    Scenario("wind, panchromatic", WIND, (remove_colour, swap_dates)),
    Scenario("fire", FIRE),
    Scenario("fire, haze", FIRE, (add_haze,)),
    Scenario("unchanged", UNCHANGED),
    Scenario("unchanged, snow", UNCHANGED, (add_snow,)),
    Scenario("buried", UNCHANGED, (bury_buildings,)),
    Scenario("earthquake", "labelled/islahiye-earthquake", tile_suffix="_000"),
    Scenario("ida", "labelled/hurricane-ida"),
    Scenario("ida, panchromatic", "labelled/hurricane-ida", (remove_colour,)),
    Scenario("vegas", "labelled/vegas", supplied=False),
    Scenario("zanzibar", "labelled/zanzibar", supplied=False),
)


def write_altered_tile(tile: TileFiles, alter: Alteration, output_directory: Path) -> TileFiles:
    if alter is keep_unaltered or not tile.post:
        return tile
    pre = read_bands(tile.pre).transpose(1, 2, 0) if tile.pre else None
    *images, mask = alter(pre, read_bands(tile.post).transpose(1, 2, 0), np.array(Image.open(tile.mask)))
    event_directory = output_directory / f"{tile.event}-{alter.__name__}"
    for name in ("images", "masks"):
        (event_directory / name).mkdir(parents=True, exist_ok=True)
    Image.fromarray(mask.astype(np.uint8)).save(event_directory / "masks" / f"{tile.name}_post_disaster.png")
    with rasterio.open(tile.post) as source:
        profile = {key: source.profile[key] for key in ("width", "height", "crs", "transform")}
    for time, image in zip(("pre", "post"), images):
        if image is not None:
            path = event_directory / "images" / f"{tile.name}_{time}_disaster.tif"
            with rasterio.open(path, "w", count=3, dtype="uint8", **profile) as file:
                file.write(image.clip(0, 255).astype(np.uint8).transpose(2, 0, 1))
    return next(altered for altered in find_tiles(event_directory) if altered.name == tile.name)


def list_tiles(scenario: Scenario, data_directory: Path, output_directory: Path) -> list[TileFiles]:
    return [
        write_altered_tile(tile, alter, output_directory)
        for alter in scenario.alterations
        for tile in find_tiles(data_directory / scenario.directory)
        if tile.name.endswith(scenario.tile_suffix)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--keep", type=Path, help="keep the altered tiles in this directory")
    parser.add_argument("--only", nargs="+", default=[""], help="scenarios whose names start with these")
    arguments = parser.parse_args()
    options, predictions = MethodOptions(model=arguments.model), {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        for scenario in (entry for entry in SCENARIOS if entry.name.startswith(tuple(arguments.only))):
            tiles = list_tiles(scenario, arguments.data, arguments.keep or Path(temporary_directory))
            counts = ConfusionCounts()
            for case in assess_labelled_tiles(
                dict.fromkeys(tiles, 0), options, scenario.supplied, scenario.with_pre, lambda _: None
            ):
                counts.add(count_confusion(case))
            metrics = compute_damage_metrics(counts) if scenario.supplied else compute_outline_metrics(counts)
            codes = predictions[scenario.name] = np.array([building[1] for building in counts.buildings])
            if scenario.supplied:
                metrics["called destroyed"] = int((codes == Code.DESTROYED).sum())
                metrics["not assessed"] = int((codes == Code.UNGRADED).sum())
            if scenario.name.endswith("panchromatic"):
                in_colour = np.isin(predictions[scenario.name.partition(",")[0]], DAMAGED_CODES)
                metrics["colour's damaged calls kept"] = np.isin(codes[in_colour], DAMAGED_CODES).mean()
            summary = "; ".join(f"{name} {round(value, 3):g}" for name, value in metrics.items())
            print(f"{scenario.name}: {summary}", flush=True)


if __name__ == "__main__":
    main()

"""Finding labelled tiles in the published layouts of EBD, xBD, Ida-BD, BRIGHT and STRATA."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from ..errors import InputError

IMAGE_SUFFIXES = (".tif", ".png", ".tiff", ".jpg")
# (subdirectory, file suffix), in increasing precedence: grades over outlines, polygons over pixels.
LABEL_FILES = (
    ("masks", "_pre_disaster.png"),
    ("targets", "_post_disaster_target.png"),
    ("masks", "_post_disaster.png"),
    ("labels", "_post_disaster.json"),
)
BRIGHT_LABEL_FILES = (("target", "_building_damage.tif"), ("target_instance_level", "_instance_damage.json"))
NUMBERED_TILE_NAME = re.compile(r"(.+?)_\d{6,}(_\d+_\d+)?")  # In xBD, EBD and STRATA, group 1 is the event.
IDA_BD_TILE_NAME = re.compile(r"AOI\d+-tile_.*")


@dataclass(frozen=True)
class EventConfig:
    """How an event is sampled and augmented. A recipe sets these."""

    # Relative sampling weights among pairs and among single images. None derives them from the labels.
    pair_weight: float | None = None
    single_weight: float | None = None
    outline_weight: float = 1.0  # Scales the outline loss; 0 for weak or model-labelled outlines.
    synthetic_damage: bool = True
    unchanged: bool = False  # The event's pairs have no disaster between their dates.
    swap_dates: bool = False  # Train on the dates in reverse order, with every building undamaged.


@dataclass(frozen=True)
class TileFiles:
    event: str
    name: str
    mask: Path  # An image, xBD's JSON, or an NPZ that also holds the post-event image.
    pre: Path | None
    post: Path | None
    outlines: Path | None
    is_sar: bool = False  # The post-event image is SAR.
    config: EventConfig = EventConfig()


def find_tiles(directory: Path, is_sar: bool | None = None) -> list[TileFiles]:
    """List the labelled tiles under `directory`, recursively, sorted by event and name.

    Raises:
        InputError: There is no tile, a mask has no image, or `is_sar` is given and a tile's sensor differs.
    """
    # A later tile replaces an earlier one with the same key, so xBD's PNG and GeoTIFF copies count once.
    tiles = {
        (tile.event, tile.name): tile
        for find_layout_tiles in (_find_xbd_tiles, _find_bright_tiles, _find_npz_tiles)
        for tile in find_layout_tiles(directory)
    }
    if mismatched := next((tile for tile in tiles.values() if is_sar not in (None, tile.is_sar)), None):
        imagery_type, sensor = ("radar", "sar") if mismatched.is_sar else ("optical", "optical")
        raise InputError(
            f"The tile {mismatched.name} is {imagery_type}, which requires --sensor {sensor} and a model for "
            "that sensor."
        )
    if not tiles:
        raise InputError(
            f"{directory} holds no labelled tiles. Each needs images/TILE_post_disaster.png (or .tif) with "
            "masks/TILE_post_disaster.png, labels/TILE_post_disaster.json or targets/; or is a STRATA .npz "
            "file."
        )
    return [tiles[key] for key in sorted(tiles)]


def select_held_out_tiles(tiles: Sequence[TileFiles], held_out: Sequence[str]) -> dict[TileFiles, int]:
    """Map each held-out tile to its first held-out pixel column. An entry is EVENT, TILE or TILE:COLUMN."""
    first_columns = {}
    for entry in held_out:
        name, _, column = entry.partition(":")
        matches = [tile for tile in tiles if name.lower() in (tile.event.lower(), tile.name.lower())]
        if not matches or not (column or "0").isdecimal():
            events = ", ".join(sorted({tile.event for tile in tiles}))
            raise InputError(f"Cannot hold out '{entry}'. Name a tile, TILE:COLUMN, or an event: {events}.")
        first_columns.update(dict.fromkeys(matches, int(column or 0)))
    return first_columns


def select_default_hold_out(tiles: Sequence[TileFiles]) -> dict[TileFiles, int]:
    """Hold out the last event or, if there is only one, a fifth of its tiles. Each maps to column 0."""
    held_out = [tile for tile in tiles if tile.event == tiles[-1].event]
    if len(held_out) == len(tiles):
        # Adjacent tiles are correlated, so hold out every fifth of 25 contiguous blocks.
        held_out = [tile for index, tile in enumerate(tiles) if index * 25 // len(tiles) % 5 == 2]
    return dict.fromkeys(held_out, 0)


def _find_xbd_tiles(directory: Path) -> Iterator[TileFiles]:
    """Find tiles in the layout that xBD, EBD and Ida-BD share."""
    for subdirectory, suffix in LABEL_FILES:
        for mask in _glob_visible(directory, f"**/{subdirectory}/*{suffix}"):
            root, name = mask.parents[1], mask.name.removesuffix(suffix)
            pre, post = (
                _find_existing([root / "images" / f"{name}_{date}_disaster{end}" for end in IMAGE_SUFFIXES])
                for date in ("pre", "post")
            )
            if not (pre or post):
                raise InputError(
                    f"{mask} has no image. Add {name}_post_disaster.tif or .png to {root / 'images'}."
                )
            outlines = _find_existing([root / "outlines" / f"{name}.geojson"])
            yield TileFiles(_parse_event_name(name, root), name, mask, pre, post, outlines)


def _find_bright_tiles(directory: Path) -> Iterator[TileFiles]:
    for subdirectory, suffix in BRIGHT_LABEL_FILES:
        for mask in _glob_visible(directory, f"**/{subdirectory}/*{suffix}"):
            root, name = mask.parents[1], mask.name.removesuffix(suffix)
            pre, post = (
                _find_existing([root / f"{date}-event" / f"{name}_{date}_disaster.tif"])
                for date in ("pre", "post")
            )
            if not post:
                raise InputError(
                    f"{mask} has no image. Add {name}_post_disaster.tif to {root / 'post-event'}."
                )
            yield TileFiles(_parse_event_name(name, root), name, mask, pre, post, None, True)


def _find_npz_tiles(directory: Path) -> Iterator[TileFiles]:
    is_sar_by_directory: dict[Path, bool] = {}
    for path in _glob_visible(directory, "**/*.npz"):
        if path.parent not in is_sar_by_directory:
            is_sar_by_directory[path.parent] = _is_single_band(path)
        event = _parse_event_name(path.stem, path.parent)
        yield TileFiles(event, path.stem, path, None, path, None, is_sar_by_directory[path.parent])


def _is_single_band(npz_path: Path) -> bool:
    try:
        with np.load(npz_path, allow_pickle=False) as arrays:
            return arrays["image"].squeeze().ndim == 2
    except (OSError, ValueError, KeyError, BadZipFile) as error:
        raise InputError(f"Tile {npz_path.stem} cannot be read. Replace or remove it. ({error})") from error


def _parse_event_name(tile_name: str, root: Path) -> str:
    if match := NUMBERED_TILE_NAME.fullmatch(tile_name):
        return match[1]
    return "hurricane-ida-bd" if IDA_BD_TILE_NAME.fullmatch(tile_name) else root.resolve().name


def _glob_visible(directory: Path, pattern: str) -> list[Path]:
    """Glob in sorted order, excluding macOS archive metadata and hidden, partly extracted directories."""
    return [
        path
        for path in sorted(directory.glob(pattern))
        if not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(directory).parts)
    ]


def _find_existing(paths: Sequence[Path]) -> Path | None:
    return next((path for path in paths if path.exists()), None)

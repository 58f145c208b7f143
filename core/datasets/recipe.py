"""Training recipes: TOML files that list the events to train on, and how each is sampled."""

from __future__ import annotations

import math
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from .discovery import EventConfig, TileFiles, find_tiles

WEIGHT_KEYS = ("pair_weight", "single_weight", "outline_weight")
FLAG_KEYS = ("synthetic_damage", "unchanged", "swap_dates")


@dataclass(frozen=True)
class Recipe:
    tiles: list[TileFiles]
    hold_out: list[str]  # Entries as for --hold-out.


def read_recipe(path: Path, data_directory: Path) -> Recipe:
    """Read a recipe and list its tiles. Each event's `directory` is relative to `data_directory`.

    Raises InputError if the file is not a valid recipe, or if an event's directory has no labelled tiles.
    """
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read --recipe {path} as TOML in UTF-8: {error}") from error
    events, hold_out = document.pop("events", None), document.pop("hold_out", [])
    if document or not events or not isinstance(events, dict) or not isinstance(hold_out, list):
        raise InputError(f"--recipe {path} must hold only the table `events` and the list `hold_out`.")
    tiles = []
    for name, table in events.items():
        config = parse_event_config(name, table)
        event_tiles = find_tiles(data_directory / str(table.get("directory", name)), is_sar=False)
        if config.swap_dates and not all(tile.pre and tile.post for tile in event_tiles):
            raise InputError(f"--recipe event '{name}' has swap_dates, which requires both dates.")
        tiles += [replace(tile, event=name, config=config) for tile in event_tiles]
    if not all(any(getattr(tile.config, key) for tile in tiles) for key in ("pair_weight", "single_weight")):
        raise InputError(f"--recipe {path} needs a pair_weight and a single_weight above 0.")
    return Recipe(tiles, list(map(str, hold_out)))


def parse_event_config(name: str, table: Any) -> EventConfig:
    """Validate one event's table. The sampling weights default to 1."""
    if not isinstance(table, dict):
        raise InputError(f"--recipe event '{name}' must be a table; got {table!r}.")
    values = {key: value for key, value in table.items() if key != "directory"}
    for key, value in values.items():
        if key in FLAG_KEYS:
            expected = "" if isinstance(value, bool) else "true or false"
        elif key in WEIGHT_KEYS:
            maximum = 1 if key == "outline_weight" else math.inf
            is_valid = isinstance(value, int | float) and math.isfinite(value) and 0 <= value <= maximum
            expected = "" if is_valid else f"a number from 0 to {maximum}"
        else:
            keys = ", ".join(["directory", *WEIGHT_KEYS, *FLAG_KEYS])
            raise InputError(f"--recipe event '{name}' has the unknown key '{key}'. Use: {keys}.")
        if expected:
            raise InputError(f"--recipe event '{name}': {key} must be {expected}; got {value!r}.")
    return EventConfig(**{"pair_weight": 1.0, "single_weight": 1.0, **values})

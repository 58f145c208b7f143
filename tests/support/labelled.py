"""Labelled data made from generated scenes."""

import shutil
from types import SimpleNamespace

import numpy as np
import shapely
from building_damage.core.demo.synthetic import TRANSFORM, generate_scene
from files import read_truth, resave_raster
from PIL import Image
from rasterio.features import rasterize

MASK_CODES = {"no_damage": 1, "minor": 2, "major": 3, "destroyed": 4}
UNGRADED_CODE = 5
EVENT_DATES = {"storm": ["pre", "post"], "quake": ["post"], "town": ["pre"]}


def make_events(root, size_px=320):
    """Write three events under `root`: with both dates, post-event only, and outlines only."""
    for seed, (event, dates) in enumerate(EVENT_DATES.items()):
        scene = generate_scene(root / "generated", size_px, seed)
        footprints, grades = read_truth(scene)
        for subdirectory in ("images", "masks", "outlines"):
            (root / event / subdirectory).mkdir(parents=True)
        for date in dates:
            shutil.copy(getattr(scene, date), root / event / "images" / f"{event}_0_{date}_disaster.tif")
        shutil.copy(scene.truth, root / event / "outlines" / f"{event}_0.geojson")
        codes = [MASK_CODES[grade] if "post" in dates else UNGRADED_CODE for grade in grades]
        mask = rasterize(
            zip(footprints, codes), (size_px, size_px), transform=TRANSFORM, dtype=np.uint8, all_touched=True
        )
        Image.fromarray(mask).save(root / event / "masks" / f"{event}_0_{dates[-1]}_disaster.png")
    return root


def generate_mud_scene(directory, seed, size_px=480):
    """Generate a hazard that no model has learnt: mud over 35% of the buildings, with intact roofs."""
    scene = generate_scene(directory, size_px, seed)
    footprints = read_truth(scene)[0]
    is_muddy = np.random.default_rng(seed).random(len(footprints)) < 0.35
    mud_mask = rasterize(shapely.buffer(footprints[is_muddy], 4), (size_px, size_px), transform=TRANSFORM) > 0

    def add_mud(bands):
        muddy_bands = 0.4 * bands + 0.6 * np.reshape([170, 125, 60], (3, 1, 1))
        return np.where(mud_mask, muddy_bands, 0.97 * bands).astype(np.uint8)

    post = resave_raster(scene.pre, directory / "mud.tif", add_mud)
    return SimpleNamespace(
        footprints=footprints,
        is_muddy=is_muddy,
        labelled_rows=np.append(np.flatnonzero(is_muddy)[:10], np.flatnonzero(~is_muddy)[:10]),
        inputs={"pre": scene.pre, "post": post, "footprints": scene.truth},
    )

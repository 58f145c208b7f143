import shutil
from dataclasses import replace
from itertools import islice

import numpy as np
import pyogrio
import pytest
import torch
from building_damage.core.datasets.discovery import find_tiles
from building_damage.core.datasets.label_alignment import measure_label_offset, shift_labels
from building_damage.core.datasets.reader import read_tile
from building_damage.core.datasets.tile_cache import TileCache
from building_damage.core.inference.model_loader import load_model
from building_damage.core.training import train as training
from building_damage.core.training.crop_dataset import CropDataset
from building_damage.core.training.validation import validate_model
from building_damage.models.metadata import PREVIOUS_MODEL
from files import assess_scene, invoke_cli
from PIL import Image
from safetensors.torch import save_file
from scipy.ndimage import center_of_mass


@pytest.fixture(scope="module")
def tiles(events):
    return {files.event: read_tile(files) for files in find_tiles(events)}


def test_training_improves_every_head_on_a_held_out_event(events, tiny, scene, out):
    model = out.with_name("new.safetensors")
    outcome = invoke_cli(
        "train",
        events,
        "--model",
        tiny,
        "--steps",
        150,
        "--batch-size",
        6,
        "--hold-out",
        "storm",
        "--out",
        model,
    )
    assert outcome.exit_code == 0, outcome.exception
    description = load_model(str(model)).description
    assert (description.sources, description.crops, description.held_out) == (
        ["quake", "town"],
        900,
        ["storm"],
    )

    storm = dict.fromkeys(find_tiles(events / "storm"), 0)
    before, after = (validate_model(str(path), storm, "auto") for path in (tiny, model))
    assert after["storm, outlines"]["area F1"] > 0.6 > before["storm, outlines"]["area F1"]
    for task in ("storm, both dates", "storm, post-event only"):
        assert after[task]["AUROC"] > 0.85
        assert f"{task}: buildings {after[task]['buildings']}" in outcome.stdout
    assert assess_scene(out, post=scene.post, model=model).recorded("model")["name"] == "new"


def test_training_starts_from_the_given_encoder(events, tmp_path):
    encoder = load_model(str(PREVIOUS_MODEL)).network.encoder.state_dict()
    save_file({**encoder, "head.fc.bias": torch.zeros(9)}, path := tmp_path / "encoder.safetensors")
    model = tmp_path / "new.safetensors"
    assert (
        invoke_cli(
            "train", events, "--encoder", path, "--steps", 1, "--batch-size", 2, "--out", model
        ).exit_code
        == 0
    )
    trained = load_model(str(model)).network.encoder.state_dict()
    torch.testing.assert_close(trained, encoder, atol=0.01, rtol=0)


def test_an_interrupted_run_leaves_a_checkpoint_that_loads(events, tiny, tmp_path, monkeypatch):
    def train_until_interrupted(*arguments, train_network=training.train_network):
        yield from islice(train_network(*arguments), 2)
        raise KeyboardInterrupt

    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(training, "train_network", train_until_interrupted)
    invoke_cli("train", events, "--model", tiny, "--batch-size", 2, "--out", tmp_path / "new.safetensors")
    assert not (tmp_path / "new.safetensors").exists()
    assert load_model(str(tmp_path / "new.checkpoint.safetensors")).description.crops == 4


def test_mask_pixels_outside_the_polygons_add_no_buildings(tiles):
    tile = tiles["storm"]
    assert len(np.unique(tile.buildings)) - 1 == pyogrio.read_info(tile.files.outlines)["features"]


def test_held_out_columns_are_not_read(tiles):
    cropped = read_tile(tiles["storm"].files, 100)
    assert cropped.pre.shape[:2] == cropped.post.shape[:2] == cropped.codes.shape == (320, 100)


def test_offset_labels_are_realigned(tiles):
    tile = tiles["town"]
    shifted = replace(
        tile, codes=np.roll(tile.codes, (7, -5), (0, 1)), buildings=np.roll(tile.buildings, (7, -5), (0, 1))
    )
    realigned = shift_labels(shifted, measure_label_offset([shifted]))
    # Shadows pull the estimate by up to a metre.
    assert center_of_mass(realigned.buildings > 0) == pytest.approx(
        center_of_mass(tile.buildings > 0), abs=2.01
    )


def test_synthetic_damage_gives_every_grade_and_the_seed_fixes_it(tiles):
    def draw_samples(seed):
        return list(
            islice(CropDataset(TileCache([tiles["town"].files, tiles["quake"].files]), 0.5, 128, seed), 40)
        )

    first = draw_samples(1)
    assert np.sum([sample.candidate_mask.sum(0) for sample in first], 0).min() > 5
    assert all((a.images == b.images).all() for a, b in zip(first, draw_samples(1)))
    assert (first[0].images != draw_samples(2)[0].images).any()


@pytest.mark.parametrize(
    "expected", ["no labelled tiles", "Cannot hold out", "values [10]", "has no image", "cannot be read"]
)
def test_bad_data_is_refused(events, tiny, tmp_path, expected):
    data = shutil.copytree(events / "town", tmp_path / "data" / "town")
    image, mask = next(data.glob("images/*")), next(data.glob("masks/*"))
    {
        "no labelled tiles": mask.unlink,
        "Cannot hold out": lambda: None,
        "values [10]": lambda: Image.new("L", (320, 320), 10).save(mask),
        "has no image": image.unlink,
        "cannot be read": lambda: image.write_text("<html>"),
    }[expected]()
    held_out = ["--hold-out", "twon"] if "hold" in expected else []
    outcome = invoke_cli(
        "train", data, "--model", tiny, "--steps", 1, *held_out, "--out", tmp_path / "new.safetensors"
    )
    assert outcome.exit_code == 2
    assert expected in outcome.stderr

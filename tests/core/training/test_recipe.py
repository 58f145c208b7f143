"""Recipes, weak labels, scene-wide effects and distillation."""

import shutil
from itertools import islice

import numpy as np
import pytest
import torch
from building_damage.core.datasets.reader import Code, read_tile
from building_damage.core.datasets.recipe import read_recipe
from building_damage.core.datasets.tile_cache import TileCache
from building_damage.core.errors import InputError
from building_damage.core.inference.model_loader import load_model
from building_damage.core.training import pretrained, scene_augmentation
from building_damage.core.training.crop_dataset import MAX_BUILDINGS_PER_CROP, Canvas, CropDataset
from building_damage.core.training.crop_sampler import CropSampler
from building_damage.models.backbones.convnext import ConvNeXt
from files import assert_cli_succeeds
from locations import DATA, ROOT, needs_shared
from PIL import Image
from safetensors.torch import load_file
from transformers import Dinov2Config, Dinov2Model


def parse_recipe(text, directory, data_directory):
    (path := directory / "recipe.toml").write_text(text)
    return read_recipe(path, data_directory)


def create_canvas():
    """Nine 20 px houses on smooth ground."""
    instance_ids = np.zeros((120, 120), np.int16)
    for index, (row, column) in enumerate(np.ndindex(3, 3), 1):
        instance_ids[10 + 40 * row : 30 + 40 * row, 10 + 40 * column : 30 + 40 * column] = index
    image = np.where(instance_ids[..., None] > 0, np.float32([0.9, 0.1, 0.9]), np.float32([0.3, 0.3, 0.9]))
    codes = np.zeros(MAX_BUILDINGS_PER_CROP, np.uint8)
    codes[1:10] = Code.NO_DAMAGE
    return Canvas(image, image.copy(), instance_ids, codes, *np.ones((2, 120, 120), bool))


def test_events_are_sampled_by_their_weights(events, tmp_path):
    text = "[events]\nstorm = { pair_weight = 3, single_weight = 0 }\ntown = {}"
    sampler = CropSampler([read_tile(files) for files in parse_recipe(text, tmp_path, events).tiles])
    rng = np.random.default_rng(0)
    pairs, singles = ([sampler.draw(rng, paired)[0].files.event for _ in range(1000)] for paired in (1, 0))
    assert pairs.count("storm") == pytest.approx(750, abs=45)
    assert set(singles) == {"town"}


def test_swapped_dates_make_every_building_undamaged(events, tmp_path):
    text = '[events]\nstorm = {}\nreversed = { directory = "storm", swap_dates = true }'
    original, swapped = map(read_tile, parse_recipe(text, tmp_path, events).tiles)
    assert (swapped.post == original.pre).all()
    assert set(swapped.codes[original.buildings > 0]) == {Code.NO_DAMAGE}


@pytest.mark.parametrize(("code", "expected"), [(8, [0, 0, 1, 0]), (9, [0, 1, 1, 1])])
def test_weak_labels_train_grades_and_no_outlines(events, tmp_path, code, expected):
    mask_path = next(shutil.copytree(events / "storm", tmp_path / "storm").glob("masks/*"))
    Image.fromarray(np.where(np.array(Image.open(mask_path)) > 0, code, 255).astype("u1")).save(mask_path)
    tiles = parse_recipe("[events]\nstorm = { synthetic_damage = false }", tmp_path, tmp_path).tiles
    for sample in islice(CropDataset(TileCache(tiles), 0.5, 128, 0), 6):
        instance_ids = np.flatnonzero(np.bincount(sample.buildings.ravel()) > 4)[1:]
        assert np.unique(sample.candidate_mask[instance_ids], axis=0).tolist() == [expected]
        assert not sample.outlines[..., 2:4].any()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[events]\nstorm = { pair_weight = -1 }", "pair_weight must be a number from 0"),
        ("[events]\nstorm = { weight = 1 }", "unknown key 'weight'"),
        ('[events]\nstorm = { unchanged = "yes" }', "must be true or false"),
        ("[events]\ntown = { swap_dates = true }", "requires both dates"),
        ("[events]\nabsent = {}", "holds no labelled tiles"),
        ("events: storm", "as TOML"),
    ],
)
def test_invalid_recipes_are_rejected(events, tmp_path, text, expected):
    with pytest.raises(InputError, match=expected):
        parse_recipe(text, tmp_path, events)


@needs_shared
def test_the_bundled_recipe_excludes_the_validation_split():
    recipe = read_recipe(ROOT / "resources" / "training-recipe.toml", DATA)
    assert {tile.mask.parents[2].name for tile in recipe.tiles} == {"labelled", "weak"}
    assert recipe.hold_out == ["vegas", "zanzibar", "islahiye-earthquake_000"]


@pytest.mark.parametrize(
    ("paint", "code", "changes_roof"),
    [
        (scene_augmentation.paint_flood, Code.FLOODED, False),
        (scene_augmentation.paint_burial, Code.DESTROYED, True),
    ],
)
def test_damage_effects_label_the_buildings_that_they_reach(paint, code, changes_roof):
    labelled_count = 0
    for seed in range(8):
        paint(canvas := create_canvas(), np.random.default_rng(seed))
        changed = np.abs(canvas.post - canvas.pre).max(2) > 0.1
        for index, (row, column) in enumerate(np.ndindex(3, 3), 1):
            cell = changed[40 * row : 40 * row + 40, 40 * column : 40 * column + 40]
            if canvas.codes[index] == code:
                labelled_count += 1
                assert cell.mean() > 0.2
                assert (cell[13:27, 13:27].mean() > 0.5) == changes_roof
            elif not cell.any():
                assert canvas.codes[index] == Code.NO_DAMAGE
    assert labelled_count > 10


@pytest.mark.parametrize("paint", [scene_augmentation.paint_snow, scene_augmentation.paint_wet_ground])
def test_weather_effects_change_no_label(paint):
    paint(canvas := create_canvas(), np.random.default_rng(0))
    assert np.abs(canvas.post - canvas.pre).mean() > 0.03
    assert (canvas.codes == create_canvas().codes).all()


def test_a_distilled_model_holds_only_the_student(events, tiny, tmp_path, monkeypatch):
    torch.manual_seed(0)
    dino = Dinov2Model(Dinov2Config(hidden_size=64, num_attention_heads=1, num_hidden_layers=4))
    dino.save_pretrained(tmp_path / "dino")
    tensors = {
        pretrained.DINOV2: load_file(tmp_path / "dino" / "model.safetensors"),
        pretrained.CONVNEXT_TINY: ConvNeXt((96,), (3,)).state_dict(),
    }
    monkeypatch.setattr(pretrained.Checkpoint, "load_tensors", lambda checkpoint: tensors[checkpoint])
    networks = []
    for name, flags in (("plain", []), ("distilled", ["--teacher-minutes", 1])):
        path = tmp_path / f"{name}.safetensors"
        assert_cli_succeeds(
            "train", events / "town", "--model", tiny, "--steps", 2, "--batch-size", 2, *flags, "--out", path
        )
        networks.append(load_model(str(path)).network.state_dict())
    plain, distilled = networks
    assert plain.keys() == distilled.keys()
    assert not torch.equal(plain["footprint.pixels.0.bias"], distilled["footprint.pixels.0.bias"])

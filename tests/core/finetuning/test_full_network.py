"""Full fine-tuning through the command line, and its schedule and checkpoints."""

import numpy as np
import pytest
import shapely
import torch
from building_damage.core.finetuning import schedule, trainer
from building_damage.core.finetuning.checkpoint import TrainingState, load_checkpoint, save_checkpoint
from building_damage.core.finetuning.training_module import TrainingModule
from building_damage.core.inference.enhancement import VIEWS, enhance_image
from building_damage.core.inference.model_loader import load_model, read_model
from building_damage.core.training.class_targets import encode_three_class_targets
from building_damage.models.losses.builtin import UNLABELLED
from files import assert_cli_succeeds, assess_scene, invoke_cli
from safetensors.torch import save_file
from sklearn.metrics import f1_score
from sql_edits import SHED, encode_geometry, execute_edits

TARGET_RING_WEIGHT, SOURCE_RING_WEIGHT = 0.5, 0.25  # STRATA's published values.


@pytest.fixture
def command(mud_scene, reviewed_result, model_path):
    imagery = "--pre", mud_scene.inputs["pre"], "--post", mud_scene.inputs["post"]
    return "finetune", "--result", reviewed_result.path, *imagery, "--out", model_path


@pytest.mark.parametrize(("method", "epochs"), [("strata", 6), ("two-stage", 3)])
def test_full_finetuning_learns_hazard_and_still_detects_buildings(
    mud_scene, previous_result, model_path, tmp_path, method, epochs
):
    imagery = {date: mud_scene.inputs[date] for date in ("pre", "post")}
    options = "--method", method, "--epochs", epochs, "--batch-size", 4, "--enhance", "unsharp"
    inputs = "--result", previous_result.path, "--pre", imagery["pre"], "--post", imagery["post"]
    assert_cli_succeeds("finetune", *inputs, *options, "--out", model_path)
    assert read_model(str(model_path)).description.enhancement == {"unsharp": 1}
    result = assess_scene(tmp_path / "tuned.gpkg", **imagery, model=model_path)
    rows = shapely.STRtree(mud_scene.footprints).nearest(shapely.centroid(result.shapes))
    assert abs(len(rows) - len(mud_scene.footprints)) <= 2
    is_unlabelled = ~np.isin(rows, mud_scene.labelled_rows)
    assert f1_score(mud_scene.is_muddy[rows][is_unlabelled], result.damaged[is_unlabelled]) > 0.85


def test_interrupted_run_resumes_to_identical_model(command, model_path, tiny, monkeypatch):
    options = "--method", "two-stage", "--epochs", 3, "--models", 2, "--thresholds", "f1", "--budget", 2
    arguments = *command, *options, "--model", tiny, "--batch-size", 2
    assert_cli_succeeds(*arguments)
    expected = model_path.read_bytes()
    assert len(load_model(str(model_path)).networks) == 2
    model_path.unlink()

    def save_and_interrupt(path, cache_key, state):
        if (state.member_index, state.epoch) == (1, 2):
            save_checkpoint(path, cache_key, state)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", 0)
        patch.setattr(trainer, "save_checkpoint", save_and_interrupt)
        assert invoke_cli(*arguments).exit_code
    assert not model_path.exists()
    assert "Resuming from epoch 2" in assert_cli_succeeds(*arguments)
    assert model_path.read_bytes() == expected
    assert not list(model_path.parent.glob("*.resume"))


def test_checkpoint_is_loaded_only_with_its_cache_key(tmp_path):
    save_checkpoint(path := tmp_path / "model.resume", "key", TrainingState(epoch=3))
    assert (load_checkpoint(path, "key").epoch, load_checkpoint(path, "other key").epoch) == (3, 0)


@pytest.mark.parametrize("content", ["truncated", "safetensors", "arbitrary object"])
def test_unreadable_checkpoint_restarts_training(tmp_path, content):
    save_checkpoint(path := tmp_path / "model.resume", "key", TrainingState(epoch=3))
    if content == "truncated":
        path.write_bytes(path.read_bytes()[:200])
    elif content == "safetensors":  # The format of release 0.3.1.
        save_file({"weights|bias": torch.zeros(1)}, path, {"job": "key"})
    else:  # Only an unrestricted unpickler would load the Path.
        torch.save({"cache_key": "key", "state": {"epoch": 3, "weights": tmp_path}}, path)
    assert load_checkpoint(path, "key") == TrainingState()


def test_batches_hold_corrections_source_patches_and_no_invented_labels(
    command, reviewed_result, model_path, tiny, events, monkeypatch
):
    batches, compute_loss = [], TrainingModule.compute_loss

    def record_batch(module, patches, ring_weight):
        batches.append((patches, ring_weight))
        return compute_loss(module, patches[:1], ring_weight)

    monkeypatch.setattr(schedule, "MAX_CHECKS_WITHOUT_IMPROVEMENT", 99)
    monkeypatch.setattr(TrainingModule, "compute_loss", record_batch)
    execute_edits(reviewed_result.path, ("INSERT INTO buildings (geom) VALUES (?)", encode_geometry(SHED)))
    options = "--method", "two-stage", "--epochs", 9, "--source", events, "--budget", 2
    output = assert_cli_succeeds(*command, *options, "--model", tiny, "--thresholds", "none")
    assert "no_damage 2, minor 0, major 2" in output
    # Source events join at epoch 8, with twice as many patches.
    assert [weight for _, weight in batches] == [TARGET_RING_WEIGHT] * 9 + [SOURCE_RING_WEIGHT] * 2
    patches = [patch for batch, weight in batches for patch in batch if weight == TARGET_RING_WEIGHT]
    assert any(patch.corrected.any() for patch in patches)
    assert any(((patch.footprints > 0) & ~patch.candidate_mask.any(-1)).sum() > 500 for patch in patches)
    assert not any(patch.candidate_mask[patch.footprints == 0].any() for patch in patches)
    assert {"storm", "fine-tuned: flood"} & set(read_model(str(model_path)).description.sources) == {"storm"}


def test_self_training_limits_pseudo_labels_and_time_limit_stops_training(command, reviewed_result, tiny):
    execute_edits(
        reviewed_result.path,
        ("UPDATE buildings SET model_grade = 'no_damage', confidence = 0.95 WHERE reviewed IS NOT 1",),
    )
    options = "--method", "strata", "--self-train", "--minutes", 0.001, "--thresholds", "none"
    output = assert_cli_succeeds(*command, *options, "--model", tiny)
    assert "Self-training adds 21 buildings" in output  # Three for each of seven training labels.
    assert "After 2 epochs" not in output


def test_three_class_targets_leave_ambiguous_labels_unlabelled():
    masks = [[1, 0, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1], [0, 1, 1, 1], [0, 0, 1, 1], [0, 0, 0, 0]]
    assert encode_three_class_targets(torch.tensor(masks)).tolist() == [1, 1, 2, 3, *[UNLABELLED] * 3]


def test_schedule_matches_published_values():
    assert [schedule.get_source_weight(epoch) for epoch in (7, 8, 19, 20)] == [0, 0.05, 0.05, 0.1]
    learning_rates = [schedule.get_learning_rate(progress) for progress in (0, 0.5, 1)]
    assert learning_rates == pytest.approx([1e-4, 5.05e-5, 1e-6])
    indices = schedule.draw_balanced_indices(np.arange(4), 13_000, np.random.default_rng(0))
    assert np.bincount(indices) / 1000 == pytest.approx([1, 1, 5, 6], abs=0.15)


def test_enhancements_respond_to_step_edge():
    image = np.full((64, 64, 3), 0.3, np.float32)
    image[:, 32:] = 0.6
    profiles = {name: enhance_image(image, {name: 1})[9, :, 0] for name in VIEWS}
    assert profiles["unsharp"][31] < 0.25 < 0.65 < profiles["unsharp"][32]
    assert profiles["unsharp"][[0, 63]] == pytest.approx([0.3, 0.6])
    for name in ("edges", "canny"):
        assert set(np.flatnonzero(profiles[name] > 0.5)) <= {31, 32}
        assert profiles[name].max() == 1
    assert not np.allclose(profiles["clahe"], profiles["image"], atol=0.005)
    assert enhance_image(image, {"image": 0.75, "edges": 0.25})[9, :, 0] == pytest.approx(
        0.75 * profiles["image"] + 0.25 * profiles["edges"]
    )

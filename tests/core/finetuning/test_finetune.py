"""Quick fine-tuning through the command line."""

import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import shapely
from building_damage.core.inference.model_loader import read_model
from building_damage.models.metadata import BUNDLED_MODEL
from files import Result, assert_cli_rejects, assert_cli_succeeds, assess_scene, write_layer
from labelled import generate_mud_scene
from locations import FIXTURES
from sklearn.metrics import f1_score
from sql_edits import assert_summary_is_true, review_building


def compute_unreviewed_f1(scene, result):
    is_unreviewed = ~result["reviewed"].astype(bool)
    return f1_score(scene.is_muddy[is_unreviewed], result.damaged[is_unreviewed])


def test_regrading_with_tuned_model_learns_hazard_and_keeps_reviews(
    mud_scene, original_result, reviewed_result, model_path
):
    result = reviewed_result
    assert compute_unreviewed_f1(mud_scene, result) < 0.5
    review_building(result.path, len(mud_scene.is_muddy), "not_assessed")
    grades, log = result["grade"], result.table("reviews")
    output = assert_cli_succeeds("finetune", "--result", result.path, "--out", model_path)
    assert "Labels: no_damage 10, minor 0, major 10, destroyed 0" in output
    assert "worse" not in output

    assert_cli_succeeds("regrade", result.path, "--model", model_path)
    assert compute_unreviewed_f1(mud_scene, result) > 0.9
    assert (result["grade"] == grades)[result["reviewed"]].all()
    assert (result["reviewed"].sum(), result.table("reviews")) == (21, log)
    assert "not learnt" not in assert_cli_succeeds("summarize", result.path)
    assert_summary_is_true(result)

    assert_cli_succeeds("regrade", result.path)
    assert (result["p_damaged"] == original_result["p_damaged"]).all()


def test_dry_run_prints_transitions_of_unreviewed_buildings_and_writes_nothing(reviewed_result, model_path):
    assert_cli_succeeds("finetune", "--result", reviewed_result.path, "--out", model_path)
    content, before = reviewed_result.path.read_bytes(), reviewed_result["grade"]
    output = assert_cli_succeeds("regrade", reviewed_result.path, "--model", model_path, "--dry-run")
    assert reviewed_result.path.read_bytes() == content

    assert_cli_succeeds("regrade", reviewed_result.path, "--model", model_path)
    expected = Counter((old, new) for old, new in zip(before, reviewed_result["grade"]) if old != new)
    summary, *lines = output.splitlines()
    assert expected
    assert summary == f"Dry run: {expected.total()} buildings would get a new grade."
    assert set(lines) == {f"  {old} -> {new}: {count}" for (old, new), count in expected.items()}


def test_tuned_model_generalises_to_another_scene(original_result, model_path, tmp_path):
    assert_cli_succeeds("finetune", "--result", original_result.path, "--out", model_path)
    scene = generate_mud_scene(tmp_path, seed=2, size_px=384)
    result = assess_scene(tmp_path / "second.gpkg", **scene.inputs, model=model_path)
    assert compute_unreviewed_f1(scene, result) > 0.85


def test_result_of_previous_model_is_tuned_regraded_and_reassessed(
    mud_scene, previous_result, model_path, tmp_path
):
    result = Result(shutil.copy(previous_result.path, tmp_path / "previous.gpkg"))
    assert_cli_succeeds("finetune", "--result", result.path, "--out", model_path)
    model = read_model(str(model_path))
    assert model.network_id == result.recorded("model")["network_id"] != read_model(None).network_id

    dock_path = tmp_path / "dock.safetensors"  # The dock always passes its selected model.
    assert_cli_succeeds("finetune", "--result", result.path, "--model", BUNDLED_MODEL, "--out", dock_path)
    assert read_model(str(dock_path)).network_id == model.network_id
    assert np.array_equal(read_model(str(dock_path)).head, model.head)

    assert_cli_succeeds("regrade", result.path, "--model", model_path)
    assert compute_unreviewed_f1(mud_scene, result) > 0.9
    reassessed = assess_scene(tmp_path / "reassessed.gpkg", **mud_scene.inputs, model=model_path)
    assert (reassessed["p_damaged"] == result["p_damaged"]).all()


def test_finetune_and_regrade_do_not_import_torch(reviewed_result, model_path):
    # SciPy probes `sys.modules` for torch, so the import is blocked by a finder, not by a None entry.
    code = (
        "import sys\n"
        "class TorchBlocker:\n"
        "    def find_spec(self, name, *_):\n"
        "        assert name != 'torch'\n"
        "sys.meta_path.insert(0, TorchBlocker())\n"
        "from building_damage.core.cli import main\n"
        "main()"
    )
    for arguments in (
        ["finetune", "--result", reviewed_result.path, "--out", model_path],
        ["regrade", reviewed_result.path, "--model", model_path],
    ):
        subprocess.run([sys.executable, "-c", code, *arguments], check=True, capture_output=True)
    assert reviewed_result.recorded("model")["name"] == "mud"


def test_imagery_and_point_labels_give_same_head_as_reviews(mud_scene, original_result, model_path, tmp_path):
    rows = mud_scene.labelled_rows
    labels = write_layer(
        tmp_path / "labels.geojson",
        shapely.centroid(mud_scene.footprints[rows]),
        damage_gra=np.where(mud_scene.is_muddy[rows], "Damaged", "No visible damage").tolist(),
    )
    inputs = [argument for name, path in mud_scene.inputs.items() for argument in (f"--{name}", path)]
    label_arguments = "--labels", labels, "--label-field", "damage_gra"
    assert_cli_succeeds("finetune", *inputs, *label_arguments, "--hazard", "flood", "--out", model_path)
    expected_path = tmp_path / "expected.safetensors"
    assert_cli_succeeds("finetune", "--result", original_result.path, "--out", expected_path)
    np.testing.assert_allclose(read_model(str(model_path)).head, read_model(str(expected_path)).head)


def test_too_few_labels_are_reported_and_do_not_mark_hazard_as_learnt(original_result, model_path):
    arguments = "--result", original_result.path, "--budget", 2, "--out", model_path
    assert "too few labels to tell" in assert_cli_succeeds("finetune", *arguments)
    assert read_model(str(model_path)).description.sources == list(read_model(None).description.sources)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--enhance", "clahe"], "--enhance requires --method strata or two-stage; got 'quick'"),
        (["--models", 2], "--models requires --method"),
        (["--method", "strata"], "needs the result's imagery"),
        (["--method", "strata", "--enhance", "clahe=2"], "--enhance must be"),
    ],
)
def test_invalid_options_are_rejected(original_result, model_path, arguments, expected):
    output = assert_cli_rejects("finetune", "--result", original_result.path, *arguments, "--out", model_path)
    assert expected in " ".join(output.split())
    assert not model_path.exists()


def test_missing_inputs_are_rejected(model_path):
    assert "--post and --labels" in assert_cli_rejects("finetune", "--out", model_path)


def test_result_without_reviews_is_rejected(detected, model_path):
    assert "is reviewed" in assert_cli_rejects("finetune", "--result", detected.path, "--out", model_path)
    assert not model_path.exists()


def test_result_without_embeddings_is_rejected(model_path, tmp_path):
    result_path = shutil.copy(FIXTURES / "result-format-1.gpkg", tmp_path)
    assert "earlier release" in assert_cli_rejects("finetune", "--result", result_path, "--out", model_path)
    assert not model_path.exists()


def test_model_with_another_network_is_rejected(reviewed_result, tiny, model_path):
    assert "another network" in assert_cli_rejects("regrade", reviewed_result.path, "--model", tiny)
    arguments = "--result", reviewed_result.path, "--model", tiny, "--out", model_path
    assert "was made with the model" in assert_cli_rejects("finetune", *arguments)

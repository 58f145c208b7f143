"""Killed processes, full disks and concurrent runs damage no existing result, review or model."""

import shutil
import signal
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from building_damage.core.errors import EngineError
from building_damage.core.inference.model_loader import read_model
from building_damage.core.pipeline.assess import run_assessment
from building_damage.core.pipeline.tile_processor import TileProcessor
from building_damage.core.protocol.messages import Note, Progress
from building_damage.core.protocol.options import AssessOptions
from files import Result, assert_cli_succeeds, assess_scene, invoke_cli, read_rows, resave_raster
from locations import FIXTURES
from sql_edits import assert_summary_is_true, review_building

fault_injection = pytest.importorskip("fault_injection", reason="it requires a system with fork")

TINY_MODEL = FIXTURES / "model-format-1.safetensors"
REVIEWED_GRADES = ["no_damage", "destroyed"] * 3

CORE = "building_damage.core"
COMMIT_STAGES = {"before the rename": "os.fsync", "after the rename": "pathlib.Path.replace"}
# By job and stage: the function after whose first call the process is killed.
KILL_POINTS = {
    "assess": {
        "after preprocessing": f"{CORE}.pipeline.assess.prepare_scene",
        "while saving a tile": "numpy.savez",
        "after spooling": f"{CORE}.pipeline.assess.spool_predictions",
        "after the first layer": f"{CORE}.vector.vector_io.write_arrow",
        "after the last table": f"{CORE}.pipeline.assess.write_result",
        **COMMIT_STAGES,
    },
    "quick": COMMIT_STAGES,
    "full": {"after a training step": "torch.Tensor.backward", **COMMIT_STAGES},
    "regrade": {"before the commit": f"{CORE}.store.database.Writer.write_edit"},
    "export": {"after the first layer": f"{CORE}.vector.vector_io.write_arrow", **COMMIT_STAGES},
}


@pytest.fixture(scope="module")
def template(scene, tmp_path_factory):
    """A small image pair, its reviewed result, and an export of that result."""
    directory = tmp_path_factory.mktemp("template")
    pre, post = (
        resave_raster(image, directory / image.name, lambda bands: bands[:, :192, :320])
        for image in (scene.pre, scene.post)
    )
    result = assess_scene(directory / "r.gpkg", pre=pre, post=post, footprints=scene.truth, model=TINY_MODEL)
    graded_fids = (result["grade"] != "not_assessed").nonzero()[0] + 1
    for fid, grade in zip(graded_fids.tolist(), REVIEWED_GRADES):
        review_building(result.path, fid, grade)
    assert_cli_succeeds("export", result.path, "--out", directory / "t.gpkg")
    return SimpleNamespace(pre=pre, post=post, result=result.path, export=directory / "t.gpkg")


@pytest.fixture
def job(request, scene, template, tmp_path):
    """A command that replaces or edits an existing file, and a check of everything that must survive it."""
    result_path, model_path, export_path = (tmp_path / name for name in ("r.gpkg", "m.safetensors", "t.gpkg"))
    shutil.copy(template.result, result_path)
    shutil.copy(template.export, export_path)
    shutil.copy(TINY_MODEL, model_path)
    imagery = ["--pre", template.pre, "--post", template.post]
    assess = ["assess", *imagery, "--footprints", scene.truth, "--model", TINY_MODEL, "--accept-pair"]
    finetune = [
        "finetune",
        "--result",
        result_path,
        "--model",
        TINY_MODEL,
        "--out",
        model_path,
        "--overwrite",
    ]
    arguments = {
        "assess": [*assess, "--out", result_path, "--overwrite"],
        "quick": finetune,
        "full": [*finetune, *imagery, "--method", "two-stage", "--epochs", 1, "--batch-size", 2],
        "regrade": ["regrade", result_path, "--model", FIXTURES / "model-format-2.safetensors"],
        "export": ["export", result_path, "--out", export_path, "--overwrite"],
    }[request.param]
    building_count = len(Result(result_path).shapes)

    def run(log_name="log", **faults):
        process = fault_injection.start_command(arguments, tmp_path / log_name, **faults)
        return fault_injection.wait_for_exit(process), (tmp_path / log_name).read_text()

    def assert_intact():
        with closing(sqlite3.connect(result_path)) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        result = Result(result_path)
        assert len(result.shapes) == len(read_rows(export_path)) == building_count
        assert result["grade"][result["reviewed"]].tolist() == REVIEWED_GRADES
        assert_summary_is_true(result)
        assert read_model(str(model_path)).tensors

    return SimpleNamespace(name=request.param, arguments=arguments, run=run, assert_intact=assert_intact)


@pytest.mark.parametrize("job", KILL_POINTS, indirect=True)
def test_kill_at_each_stage_loses_nothing_and_the_next_run_cleans_up(job, tmp_path):
    for stage, function_name in KILL_POINTS[job.name].items():
        exit_status, log = job.run(kill_after=function_name)
        assert exit_status == -signal.SIGKILL, (stage, log)
        job.assert_intact()
    exit_status, log = job.run()
    assert exit_status == 0, log
    job.assert_intact()
    assert not [*tmp_path.glob(".*"), *tmp_path.glob("*.resume")]


@pytest.mark.parametrize("job", KILL_POINTS, indirect=True)
def test_full_disk_is_reported_and_loses_nothing(job):
    for max_file_bytes in (4_000, 30_000, 70_000):
        exit_status, log = job.run(f"log {max_file_bytes}", max_file_bytes=max_file_bytes)
        assert (exit_status, "Cannot write" in log) == (2, True), log
        job.assert_intact()


@pytest.mark.parametrize("job", ["assess"], indirect=True)
def test_concurrent_runs_to_one_output_do_not_mix(job, tmp_path):
    processes = [fault_injection.start_command(job.arguments, tmp_path / "log") for _ in range(3)]
    statuses = [fault_injection.wait_for_exit(process) for process in processes]
    assert 0 in statuses
    assert statuses.count(2) == 3 - statuses.count(0) == (tmp_path / "log").read_text().count("Error: ")
    job.assert_intact()


@pytest.mark.parametrize("job", ["assess"], indirect=True)
def test_io_error_in_inference_is_not_reported_as_a_write_error(job, monkeypatch):
    def raise_io_error(*_):
        raise OSError(5, "Input/output error")

    monkeypatch.setattr(TileProcessor, "process_tile", raise_io_error)
    invocation = invoke_cli(*job.arguments)
    assert invocation.exit_code == EngineError.exit_status == 1
    assert "Reading the inputs or running the model failed: Input/output error" in invocation.stderr
    assert "Cannot write" not in invocation.stderr
    job.assert_intact()


@pytest.mark.parametrize(
    ("with_footprints", "is_input_changed"), [(False, False), (True, False), (True, True)]
)
def test_interrupted_assessment_resumes_to_the_same_result(scene, out, with_footprints, is_input_changed):
    post = resave_raster(scene.post, out.with_name("post.tif"), lambda bands: bands[:, :160])
    inputs = {"post": str(post), "footprints": str(scene.truth) if with_footprints else None}
    options, messages = AssessOptions(**inputs, out=str(out)), []

    def interrupt(message):
        if isinstance(message, Progress) and message.stage.startswith("Assessing") and message.done > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_assessment(options, interrupt, 160)
    if is_input_changed:
        resave_raster(scene.pre, post, lambda bands: bands[:, :160])
    run_assessment(options, messages.append, 160)
    counts = "3 of 4" if with_footprints else "2 of 3"  # A scan tile covers the area between footprints.
    assert (Note(f"Resuming: {counts} tiles are done.") in messages) != is_input_changed
    assert Result(out).table() == assess_scene(out.with_name("uninterrupted.gpkg"), 160, **inputs).table()
    assert not list(out.parent.glob("*.resume"))

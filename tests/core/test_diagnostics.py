from pathlib import Path

from files import assert_cli_succeeds, invoke_cli


def test_doctor_runs_the_model_and_omits_the_home_directory(monkeypatch):
    monkeypatch.setattr("sys.prefix", str(Path.home() / "engine"))
    output = assert_cli_succeeds("doctor", "--device", "cpu")
    assert "Model: OK; bundled" in output
    assert str(Path("~/engine")) in output
    assert "MISSING" not in output


def test_failed_check_is_reported_with_the_other_checks(monkeypatch, tmp_path):
    monkeypatch.setattr(
        "building_damage.core.inference.model_loader.BUNDLED_MODEL", tmp_path / "gone.safetensors"
    )
    invocation = invoke_cli("doctor")
    assert invocation.exit_code == 1
    assert "Files and coordinates: OK" in invocation.output
    assert "Model: FAILED" in invocation.output

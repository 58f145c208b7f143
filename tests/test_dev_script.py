"""The development scripts, and the plugin zip that they build."""

import configparser
import json
import os
import subprocess
import sys
import sysconfig
import tomllib
import zipfile

import pytest
from locations import ROOT

PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()


@pytest.fixture(scope="module")
def plugin_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("zip")
    options = (
        "--email=a@example.org",
        "--homepage=https://example.org/a%20b",
        "--tracker=https://example.org/t",
    )
    command = sys.executable, ROOT / "scripts" / "dev.py", "zip", "--out", directory / "plugin.zip"
    subprocess.run([*command, *options, "repository=https://example.org/r"], check=True)
    with zipfile.ZipFile(directory / "plugin.zip") as archive:
        archive.extractall(directory)
    return directory / "building_damage"


def test_zip_has_the_keys_that_the_plugin_repository_requires(plugin_directory):
    metadata = configparser.ConfigParser()
    metadata.read(plugin_directory / "metadata.txt")
    assert [metadata["general"][key] for key in ("email", "homepage", "tracker", "repository")] == [
        "a@example.org",
        "https://example.org/a%20b",
        "https://example.org/t",
        "https://example.org/r",
    ]
    text = (plugin_directory / "metadata.txt").read_text()
    assert "qgisMinimumVersion=3.28" in text
    assert "supportsQt6" not in text


def test_detect_secrets_finds_nothing_in_the_zip(plugin_directory):
    command = sys.executable, "-m", "detect_secrets", "scan", "--all-files", "--no-verify"
    report = json.loads(subprocess.check_output(command, cwd=plugin_directory))
    assert report["results"] == {}, "Mark a public hash with `# pragma: allowlist secret`."


def test_every_tool_targets_the_version_in_the_python_version_file():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    assert project["project"]["requires-python"] == f">={PYTHON_VERSION}"
    assert project["tool"]["mypy"]["python_version"] == PYTHON_VERSION
    assert project["tool"]["ruff"]["target-version"] == f"py{PYTHON_VERSION.replace('.', '')}"


def test_broken_environment_is_recreated_and_a_working_one_is_kept(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    monkeypatch.setenv("UV_OFFLINE", "1")
    from toolchain import ensure_environment

    (tmp_path / "pyvenv.cfg").write_text("version = 3.11.7\n")
    python = ensure_environment(tmp_path)
    assert subprocess.check_output([python, "--version"], text=True).startswith(f"Python {PYTHON_VERSION}.")
    (tmp_path / "marker").touch()
    ensure_environment(tmp_path)
    assert (tmp_path / "marker").exists()


def test_python_archive_is_saved_in_the_layout_of_a_uv_mirror(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from offline_bundle import download_python

    archive = tmp_path / "server" / "20260101" / "cpython+20260101-windows.tar.gz"
    archive.parent.mkdir(parents=True)
    archive.write_bytes(b"archive")
    major, minor = map(int, PYTHON_VERSION.split("."))
    download = {"name": "cpython", "major": major, "minor": minor, "patch": 1, "url": archive.as_uri()}
    download |= {"arch": {"family": "x86_64"}, "os": "windows", "libc": "none"}
    (tmp_path / "downloads.json").write_text(json.dumps({"windows": download}))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS_JSON_URL", str(tmp_path / "downloads.json"))
    download_python(tmp_path / "wheels", "win_amd64")
    assert (tmp_path / "wheels" / "20260101" / archive.name).read_bytes() == b"archive"

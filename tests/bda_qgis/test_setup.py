"""The real uv builds a real engine, from a directory of wheels."""

import functools
import hashlib
import json
import os
import shutil
import subprocess
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import processing
import pytest
from dock_actions import query_database, wait_until_idle
from locations import ROOT
from qgis.core import QgsFeedback, QgsNetworkAccessManager, QgsProcessingFeedback, QgsSettings
from qgis.PyQt.QtWidgets import QApplication, QPushButton
from wheel_directory import write_linked_wheels


@pytest.fixture(scope="module")
def uv_wheel():
    """`dev.py test-qgis` downloads it."""
    from building_damage.bda_qgis.engine.machine import Machine

    return ROOT / "dist" / "uv" / Machine.detect().get_uv_wheel()[0]


@pytest.fixture(scope="module")
def wheels(tmp_path_factory, uv_wheel):
    directory = tmp_path_factory.mktemp("wheels")
    write_linked_wheels(directory)
    shutil.copy(uv_wheel, directory)
    return directory


@pytest.fixture
def engine_directory(dock, tmp_path, monkeypatch, qtbot):
    """The engine's directory in a profile that has no engine yet."""
    from building_damage.bda_qgis.settings import set_custom_engine_path

    qtbot.waitUntil(lambda: not dock.assess.setup.diagnostics_runner.busy, timeout=60_000)
    # uv finds the engine's Python version on PATH.
    monkeypatch.setenv("PATH", str(Path(os.environ["BDA_PYTHON"]).parent), prepend=os.pathsep)
    monkeypatch.delenv("BDA_PYTHON")
    monkeypatch.setattr(
        "building_damage.bda_qgis.engine.machine.Machine.get_engine_directory",
        lambda *_: tmp_path / "zoé's engine",
    )
    dock.workspace.refresh_engine_state()
    yield tmp_path / "zoé's engine"
    set_custom_engine_path("")


def test_interrupted_setup_is_repaired_and_an_upgrade_rebuilds(
    assessed, dock, engine_directory, wheels, out, qtbot
):
    card, runner = dock.assess.setup, dock.workspace.runner
    assert (card.start_button.text(), dock.assess.body.isHidden()) == ("Set up the engine", True)
    assert "downloads about" in card.details.text()
    card.set_up(wheels)
    qtbot.waitUntil(lambda: runner.message.text() == "Installing from local wheels", timeout=60_000)
    runner.cancel_button.click()
    assert wait_until_idle(dock, qtbot) == "Cancelled."
    assert card.start_button.text() == "Finish the set-up"

    (engine_directory / "uv").write_bytes(b"half")
    card.set_up(wheels)
    assert wait_until_idle(dock, qtbot) == "The engine is ready."
    assert not dock.assess.body.isHidden()
    processing.run("bda:export", {"INPUT": assessed, "OUTPUT": out})
    assert query_database(out, "SELECT count(*) FROM buildings") == [(24,)]
    card.show_dialog()
    next(
        button for button in card.dialog.findChildren(QPushButton) if button.text().startswith("Copy")
    ).click()
    assert "zoé's engine" in QApplication.clipboard().text()
    assert "Model: OK" in QApplication.clipboard().text()
    card.dialog.close()

    (engine_directory / "ready").write_text("0.1.0")
    dock.workspace.refresh_engine_state()
    assert card.start_button.text() == "Rebuild the engine"


def test_failed_diagnosis_keeps_the_download_cache(engine_directory, wheels, monkeypatch):
    from building_damage.bda_qgis.engine.install import SetupOptions, install_engine
    from building_damage.bda_qgis.engine.jobs import Engine
    from building_damage.core.errors import InputError
    from building_damage.core.protocol.messages import Diagnosis

    monkeypatch.setattr(Engine, "run", lambda *_: Diagnosis("Model: FAILED", False, "", 0))
    with pytest.raises(InputError, match="Model: FAILED"):
        install_engine(SetupOptions(wheels), QgsProcessingFeedback())
    assert list((engine_directory / "cache").rglob("torch.pth"))
    assert not (engine_directory / "ready").exists()


def test_offline_set_up_reads_python_from_the_wheel_directory(
    engine_directory, uv_wheel, tmp_path, monkeypatch
):
    """uv rejects this empty archive by its hash, which shows that it read the file with no network."""
    from building_damage.bda_qgis.engine.install import SetupOptions, install_engine
    from building_damage.bda_qgis.engine.machine import Machine
    from building_damage.bda_qgis.engine.prerequisites import read_python_version
    from building_damage.bda_qgis.engine.uv import get_uv
    from building_damage.core.errors import InputError

    shutil.copy(uv_wheel, tmp_path)
    uv = get_uv(Machine.detect(), tmp_path, "", tmp_path, QgsFeedback())
    command = uv, "python", "list", "--only-downloads", "--output-format=json", read_python_version()
    url = json.loads(subprocess.check_output(command))[0]["url"]
    archive = tmp_path.joinpath(*map(unquote, url.split("/")[-2:]))
    archive.parent.mkdir()
    tarfile.open(archive, "w:gz").close()
    monkeypatch.setenv("UV_PYTHON_PREFERENCE", "only-managed")
    with pytest.raises(InputError, match=hashlib.sha256(archive.read_bytes()).hexdigest()):
        install_engine(SetupOptions(tmp_path), QgsProcessingFeedback())


def test_directory_without_the_wheels_is_rejected(dock, engine_directory, uv_wheel, tmp_path, qtbot):
    dock.assess.setup.set_up(tmp_path)
    assert "is missing from" in wait_until_idle(dock, qtbot)
    shutil.copy(uv_wheel, tmp_path)
    dock.assess.setup.set_up(tmp_path)
    assert "could not be installed" in wait_until_idle(dock, qtbot)


def test_existing_environment_is_checked_before_it_is_used(mock_engine, dock, engine_directory, qtbot):
    import sys

    from building_damage.core.protocol.messages import Diagnosis

    dock.assess.setup.use_environment(sys.executable)
    assert "No module named 'building_damage'" in wait_until_idle(dock, qtbot)
    assert dock.assess.body.isHidden()
    mock_engine.handlers["DoctorOptions"] = lambda options: Diagnosis("Model: OK", True, "CPU", 1)
    dock.assess.setup.use_environment(str(ROOT / ".venv"))
    assert wait_until_idle(dock, qtbot) == "The engine is ready."
    assert not dock.assess.body.isHidden()


def test_truncated_uv_download_is_never_extracted(uv_wheel, tmp_path):
    from building_damage.bda_qgis.engine.machine import Machine
    from building_damage.bda_qgis.engine.uv import get_uv
    from building_damage.core.errors import InputError

    wheel, page, directory = uv_wheel, tmp_path / "simple" / "uv", tmp_path / "directory"
    page.mkdir(parents=True)
    directory.mkdir()
    (page / "index.html").write_text(f'<a href="../../{wheel.name}#sha256=0">uv</a>')
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    download_uv = functools.partial(
        get_uv,
        Machine.detect(),
        directory,
        f"http://127.0.0.1:{server.server_port}/simple",
        None,
        QgsFeedback(),
    )
    try:
        with pytest.raises(InputError, match="cannot be reached"):
            download_uv()
        (tmp_path / wheel.name).write_bytes(wheel.read_bytes()[:100_000])
        with pytest.raises(InputError, match="is corrupt"):
            download_uv()
        assert not list(directory.iterdir())
        shutil.copy(wheel, tmp_path)
        assert download_uv().stat().st_size > wheel.stat().st_size
    finally:
        server.shutdown()


def test_qgis_proxy_is_passed_as_environment_variables():
    from building_damage.bda_qgis.engine.network import get_proxy_variables

    settings = QgsSettings()
    values = {
        "Enabled": True,
        "Type": "HttpProxy",
        "Host": "127.0.0.1",
        "Port": "3128",
        "User": "a@b",
        "Password": "p:/",
    }
    for name, value in values.items():
        settings.setValue(f"proxy/proxy{name}", value)
    try:
        QgsNetworkAccessManager.instance().setupDefaultProxyAndCache()
        assert (
            get_proxy_variables("https://index.invalid")["HTTPS_PROXY"]
            == "http://a%40b:p%3A%2F@127.0.0.1:3128"
        )
    finally:
        settings.remove("proxy")
        QgsNetworkAccessManager.instance().setupDefaultProxyAndCache()


@pytest.mark.parametrize(
    ("platform_values", "expected_tag", "expected_build"),
    [
        (("Windows", "AMD64", "10.0", "win-amd64", False), "win_amd64", ("CPU", None)),
        (("Windows", "AMD64", "10.0", "win-amd64", True), "win_amd64", ("CUDA", "auto")),
        (("Windows", "ARM64", "10.0", "win-amd64", False), "win_amd64", ("CPU", None)),
        (
            ("Darwin", "arm64", "RELEASE_ARM64_T6000", "macosx-11.0-arm64", False),
            "macosx_11_0_arm64",
            ("Apple", None),
        ),
        (
            ("Darwin", "x86_64", "RELEASE_ARM64_T8103", "macosx-10.13-x86_64", False),
            "macosx_11_0_arm64",
            ("Apple", None),
        ),
        (("Linux", "aarch64", "", "linux-aarch64", False), "aarch64", ("CPU", "cpu")),
        (("Linux", "x86_64", "", "linux-x86_64", True), "x86_64", ("CUDA", "auto")),
    ],
)
def test_platform_selects_the_uv_wheel_and_torch_build(platform_values, expected_tag, expected_build):
    from building_damage.bda_qgis.engine.gpu import Gpu
    from building_damage.bda_qgis.engine.machine import Machine

    machine = Machine.from_platform(*platform_values[:-1], Gpu(8.6, 580) if platform_values[-1] else None)
    assert machine.get_uv_wheel()[0].endswith(f"{expected_tag}.whl")
    assert (machine.select_build().name, machine.select_build().backend) == expected_build
    assert machine.select_build(use_gpu=False).name != "CUDA"


def test_intel_mac_is_rejected_with_the_cause():
    from building_damage.bda_qgis.engine.machine import Machine
    from building_damage.core.errors import InputError

    with pytest.raises(InputError, match="PyTorch has no build for"):
        Machine.from_platform(
            "Darwin", "x86_64", "RELEASE_X86_64", "macosx-10.13-x86_64", None
        ).get_uv_wheel()


def test_windows_engine_directory_is_short_local_and_per_profile():
    from building_damage.bda_qgis.engine.machine import Machine

    variables, profiles = (
        {"LOCALAPPDATA": r"C:\Users\Zoé\AppData\Local"},
        "C:/Users/Zoé/AppData/Roaming/QGIS/QGIS3/profiles/",
    )
    first, same, other = (
        Machine("Windows", "x86_64").get_engine_directory(profiles + name, variables)
        for name in ("default/", "Default", "b")
    )
    assert first == same != other
    assert str(first.parent) == r"C:\Users\Zoé\AppData\Local\bda"
    assert (
        str(Machine("Darwin", "arm64").get_engine_directory("/Users/z/default/", variables))
        == "/Users/z/default/building_damage/engine"
    )


@pytest.mark.parametrize(
    ("system", "prefix", "inherited", "expected"),
    [
        ("Linux", "/opt/q", {"PATH": "/opt/q/bin:/opt/quay:/usr/bin"}, {"PATH": "/opt/quay:/usr/bin"}),
        ("Linux", "/usr", {"PATH": "/usr/bin", "CONDA_PREFIX": "/c"}, {"PATH": "/usr/bin"}),
        (
            "Darwin",
            "/Applications/QGIS.app/Contents/MacOS",
            {"PATH": "/Applications/QGIS.app/Contents/Resources/bin:/usr/bin", "__PYVENV_LAUNCHER__": "x"},
            {"PATH": "/usr/bin"},
        ),
        (
            "Windows",
            "C:/PROGRA~1/QGIS33~1/apps/qgis",
            {
                "OSGEO4W_ROOT": r"C:\PROGRA~1\QGIS33~1",
                "Path": r"c:\progra~1\qgis33~1\bin;C:\Windows",
                "Proj_Data": "x",
            },
            {"OSGEO4W_ROOT": r"C:\PROGRA~1\QGIS33~1", "Path": r"C:\Windows"},
        ),
    ],
)
def test_qgis_variables_do_not_reach_the_engine(system, prefix, inherited, expected):
    from building_damage.bda_qgis.engine.environment import get_engine_variables
    from building_damage.bda_qgis.engine.machine import Machine

    qgis = dict.fromkeys(["PYTHONHOME", "PYTHONPATH", "PROJ_LIB", "GDAL_DATA", "GDAL_DRIVER_PATH"], "x")
    assert get_engine_variables({**qgis, **inherited}, prefix, Machine(system, "x86_64")) == expected


def test_find_python_accepts_a_windows_environment_and_rejects_qgis(tmp_path):
    from building_damage.bda_qgis.engine.environment import find_python
    from building_damage.core.errors import InputError

    (tmp_path / "Scripts").mkdir()
    for name in ("Scripts/python.exe", "qgis-ltr-bin.exe"):
        (tmp_path / name).touch()
    assert find_python(f' "{tmp_path}" ') == Path(tmp_path, "Scripts/python.exe")
    with pytest.raises(InputError, match="no Python"):
        find_python(str(tmp_path / "qgis-ltr-bin.exe"))

"""These tests run in QGIS's Python, on the plugin as its zip installs it."""

import json
import os
import shutil
import subprocess
import sys
import threading
import zipfile
from http.server import ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from locations import ROOT
from osgeo import gdal
from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsGeometry,
    QgsLayerTreeModel,
    QgsProject,
    QgsRasterLayer,
    QgsReferencedRectangle,
)
from qgis.gui import QgsAdvancedDigitizingDockWidget, QgsLayerTreeView
from route_server import RouteHandler

os.environ["BDA_FLOAT32"] = "1"  # Makes the results independent of the processor.


@pytest.fixture(scope="session")
def profile(tmp_path_factory):
    """A new QGIS configuration directory that contains the extracted plugin."""
    directory = tmp_path_factory.mktemp("qgis")
    with zipfile.ZipFile(ROOT / "dist" / "building_damage.zip") as archive:
        archive.extractall(directory / "profiles" / "default" / "python" / "plugins")
    return directory


@pytest.fixture(scope="session", autouse=True)
def plugin(profile, qgis_app, qgis_iface, qgis_processing):
    sys.path.insert(0, str(profile / "profiles" / "default" / "python" / "plugins"))
    import building_damage

    tree = QgsLayerTreeView()  # Processing needs a real one to load results.
    tree.setModel(QgsLayerTreeModel(QgsProject.instance().layerTreeRoot(), tree))
    qgis_iface.layerTreeView = lambda: tree
    digitizing_dock = QgsAdvancedDigitizingDockWidget(qgis_iface.mapCanvas())
    qgis_iface.cadDockWidget = lambda: digitizing_dock
    plugin = building_damage.classFactory(qgis_iface)
    plugin.initGui()
    yield plugin
    plugin.unload()


@pytest.fixture(scope="session")
def scene(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scène 1")
    code = "import pathlib, sys; from building_damage.core.demo.synthetic import generate_scene; "
    code += "generate_scene(pathlib.Path(sys.argv[1]), 320)"
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("PROJ_", "GDAL_"))}
    subprocess.run([os.environ["BDA_PYTHON"], "-I", "-c", code, directory], check=True, env=variables)
    names = {"pre": "pre.tif", "post": "post.tif", "truth": "truth.geojson"}
    return SimpleNamespace(**{key: str(directory / f"synthetic-{name}") for key, name in names.items()})


@pytest.fixture(autouse=True)
def project(tmp_path, qgis_iface):
    project = QgsProject.instance()
    project.setPresetHomePath(str(tmp_path))
    yield project
    for layer in project.mapLayers().values():
        if layer.isEditable():
            layer.rollBack()
    qgis_iface.mapCanvas().stopRendering()
    project.clear()


@pytest.fixture(autouse=True)
def model_directory(plugin, tmp_path, monkeypatch):
    """Keep the models that a test saves out of the QGIS profile."""
    monkeypatch.setattr(
        "building_damage.bda_qgis.project.model_library.get_model_directory", lambda: tmp_path / "models"
    )
    return tmp_path / "models"


@pytest.fixture
def out(tmp_path):
    return str(tmp_path / "résultat 1.gpkg")


@pytest.fixture(scope="session")
def recorded_assessment(plugin, scene, tmp_path_factory):
    """The result path and the final message of one real assessment of `scene`."""
    import processing
    from building_damage.bda_qgis.engine.jobs import Engine

    job_results, run_engine = [], Engine.run

    def record_job_result(*arguments):
        job_results.append(run_engine(*arguments))
        return job_results[-1]

    path = str(tmp_path_factory.mktemp("assessed") / "damage.gpkg")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Engine, "run", record_job_result)
        processing.run("bda:assess", {"PRE": scene.pre, "POST": scene.post, "OUTPUT": path})
    return SimpleNamespace(path=path, totals=job_results[-1])


@pytest.fixture(scope="session")
def assessed(recorded_assessment):
    return recorded_assessment.path


@pytest.fixture
def mock_engine(recorded_assessment, monkeypatch):
    """Answer jobs without starting a process, for tests of the plugin's own logic.

    `handlers` maps the name of an options class to a function of the options that returns the job's result.
    By default, an assessment copies the recorded result. Jobs without a handler go to the real engine.
    `requests` lists the options and environment variables of the jobs that a handler answered.
    """
    from building_damage.bda_qgis.engine.jobs import Engine

    def copy_recorded_result(options):
        Path(options.out).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(recorded_assessment.path, options.out)
        return recorded_assessment.totals

    mock = SimpleNamespace(handlers={"AssessOptions": copy_recorded_result}, requests=[])
    run_engine = Engine.run

    def run_job(engine, options, *arguments):
        if (handler := mock.handlers.get(type(options).__name__)) is None:
            return run_engine(engine, options, *arguments)
        mock.requests.append(SimpleNamespace(options=options, variables=engine.variables))
        return handler(options)

    monkeypatch.setattr(Engine, "run", run_job)
    return mock


@pytest.fixture
def dock(plugin, qtbot):
    plugin.show_dock()
    dock = plugin.dock
    dock.workspace.refresh_engine_state()
    dock.review.reviewer.clear()
    qtbot.keyClicks(dock.review.reviewer, "first")
    dock.show()
    yield dock
    qtbot.waitUntil(lambda: not dock.workspace.runner.busy, timeout=60_000)


@pytest.fixture
def result(dock, assessed, scene, out, qtbot):
    """A copy of the assessed scene, open in the dock with its imagery."""
    dock.assess.pre_imagery.load_files([scene.pre])
    dock.assess.post_imagery.load_files([scene.post])
    dock.counts.open_file(str(shutil.copy(assessed, out)))
    qtbot.waitUntil(lambda: dock.workspace.result.index.ready)
    return dock.workspace.result


@pytest.fixture
def engines(monkeypatch):
    """The processes that the plugin starts."""
    processes, popen = [], subprocess.Popen

    def record_process(*arguments, **keywords):
        processes.append(popen(*arguments, **keywords))
        return processes[-1]

    monkeypatch.setattr(subprocess, "Popen", record_process)
    return processes


@pytest.fixture
def server(tmp_path, monkeypatch):
    """An HTTP server on loopback, with an empty download cache and no inherited proxy."""
    monkeypatch.setenv("BDA_DOWNLOAD_CACHE", str(tmp_path / "cache"))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), RouteHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.routes, server.requests, server.default_route = {}, [], lambda path: b""
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def served_scene(scene):
    """The pair of images in `catalog`. A test module or class may override it."""
    return scene


@pytest.fixture
def catalog(server, served_scene, tmp_path):
    """The search parameters of a static catalog that has both dates of `served_scene`."""
    layer = QgsRasterLayer(served_scene.post)
    outline, wgs84 = QgsGeometry.fromRect(layer.extent()), QgsCoordinateReferenceSystem("EPSG:4326")
    outline.transform(QgsCoordinateTransform(layer.crs(), wgs84, QgsProject.instance()))
    links = []
    for name, date in (("pre", "2024-01-05"), ("post", "2024-02-07")):
        gdal.Translate(str(cog := tmp_path / f"{name}.tif"), getattr(served_scene, name), format="COG")
        item = {
            "type": "Feature",
            "stac_version": "1.0.0",
            "id": name,
            "geometry": json.loads(outline.asJson()),
            "properties": {"datetime": f"{date}T10:00:00Z", "gsd": 0.5, "eo:cloud_cover": 3},
            "assets": {"visual": {"href": f"/{name}.tif"}},
            "links": [],
        }
        server.routes |= {f"/{name}.tif": cog.read_bytes(), f"/{name}.json": json.dumps(item).encode()}
        links.append({"rel": "item", "href": f"{name}.json"})
    root = {"type": "Catalog", "stac_version": "1.0.0", "id": "Storm-2024", "description": "", "links": links}
    server.routes["/catalog.json"] = json.dumps(root).encode()
    url, extent = f"{server.url}/catalog.json", QgsReferencedRectangle(layer.extent(), layer.crs())
    return {"EVENT": "storm", "EVENT_DATE": "2024-02-06", "CATALOGS": f"{url}\n", "EXTENT": extent}

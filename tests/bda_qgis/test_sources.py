"""How layers, paths and data source URIs reach the engine."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import processing
import pytest
from dock_actions import (
    Key,
    assert_chart_matches_layer,
    press_keys,
    query_database,
    start_review,
    wait_until_idle,
)
from osgeo import gdal
from qgis.core import (
    QgsApplication,
    QgsProcessingException,
    QgsProperty,
    QgsRasterLayer,
)

FILE_STEMS = ["a!b", "a;b", "a|b", "a#b", "a?b", "100%", "a%20b"]


@pytest.fixture
def tiles(scene, project, tmp_path):
    """Ten post-event tiles, loaded in the project."""
    paths = [str(tmp_path / f"post-{index}.tif") for index in range(10)]
    for index, path in enumerate(paths):
        gdal.Translate(path, scene.post, srcWin=[32 * index, 0, 32, 320])
    return project.addMapLayers([QgsRasterLayer(path, Path(path).stem) for path in paths])


@pytest.fixture
def container(scene, tmp_path):
    """A GeoPackage with the raster tables `pre` and `post`."""
    path = str(tmp_path / "two-rasters.gpkg")
    for table in ("pre", "post"):
        creation_options = [f"RASTER_TABLE={table}", "APPEND_SUBDATASET=YES", "TILE_FORMAT=PNG"]
        gdal.Translate(path, getattr(scene, table), format="GPKG", creationOptions=creation_options)
    return path


@pytest.mark.parametrize("algorithm_id", ["bda:assess", "bda:update"])
def test_each_date_has_one_visible_multilayer_input(algorithm_id):
    algorithm = QgsApplication.processingRegistry().algorithmById(algorithm_id)
    assert [
        (parameter.name(), bool(parameter.flags() & parameter.Flag.FlagAdvanced))
        for parameter in algorithm.parameterDefinitions()
        if parameter.type() in ("multilayer", "raster") and not parameter.flags() & parameter.Flag.FlagHidden
    ] == [("PRE", False), ("POST", False)]


def test_toolbox_dialog_passes_every_tile(tiles, qgis_iface, qtbot, monkeypatch, tmp_path, mock_engine):
    monkeypatch.setattr(qgis_iface, "browserModel", lambda: None, raising=False)
    dialog = processing.createAlgorithmDialog("bda:assess", {"POST": [tile.id() for tile in tiles]})
    dialog.show()
    dialog.runButton().click()
    qtbot.waitUntil(dialog.wasExecuted)
    dialog.close()
    options = mock_engine.requests[0].options
    assert (options.pre, options.post) == ([], [tile.source() for tile in tiles])
    assert options.out == str(tmp_path / "damage.gpkg")  # The default output is not a temporary file.


def test_imagery_accepts_lists_single_values_and_the_tiles_parameters(tiles, tmp_path, mock_engine):
    paths = [str(tmp_path / f"post-{index}.tif") for index in range(10)]
    for parameters, expected in (
        ({"POST": [tile.id() for tile in tiles]}, paths),
        ({"POST": tiles[::-1]}, paths[::-1]),
        ({"POST": tiles[0]}, paths[:1]),
        ({"POST": paths[0]}, paths[:1]),
        ({"POST": "post-3"}, paths[3:4]),
        ({"POST": QgsProperty.fromExpression("'post-' || 4")}, paths[4:5]),
        ({"POST": str(tmp_path)}, [str(tmp_path)]),
        ({"POST": tiles[0], "POST_TILES": paths}, paths),
    ):
        processing.run("bda:assess", {**parameters, "OUTPUT": "TEMPORARY_OUTPUT"})
        options = mock_engine.requests[-1].options
        assert (options.pre, options.post) == ([], expected)


def test_missing_tile_is_an_error(tiles, out, mock_engine):
    with pytest.raises(QgsProcessingException, match=r"POST: 'missing\.tif' cannot be opened"):
        processing.run("bda:assess", {"POST": [tiles[0], "missing.tif"], "OUTPUT": out})
    with pytest.raises(QgsProcessingException, match="--post"):
        mock_engine.handlers.clear()
        processing.run("bda:assess", {"POST": [], "OUTPUT": out})


def test_dock_sends_all_tiles(dock, tiles, qtbot, mock_engine):
    dock.assess.hazard.setCurrentIndex(1)
    dock.assess.run_button.click()
    wait_until_idle(dock, qtbot)
    assert mock_engine.requests[0].options.post == [tile.source() for tile in tiles]


def test_dock_offers_to_accept_only_the_rejected_pair(dock, tiles, qtbot, mock_engine):
    from building_damage.core.errors import InputError

    def reject_pair(options):
        raise InputError("The dates appear to be swapped. To assess them anyway, give --accept-pair.")

    mock_engine.handlers["AssessOptions"] = reject_pair
    page = dock.assess
    page.hazard.setCurrentIndex(1)
    assert page.accept_pair.isHidden()
    for _ in range(2):
        page.run_button.click()
        wait_until_idle(dock, qtbot)
        assert not page.accept_pair.isHidden()
        page.accept_pair.setChecked(True)
    assert [request.options.accept_pair for request in mock_engine.requests] == [False, True]
    page.post_imagery.set_layers(tiles[:1])
    assert (page.accept_pair.isHidden(), page.accept_pair.isChecked()) == (True, False)


def test_subdatasets_and_open_options_are_assessed_and_reviewed(dock, project, container, qtbot):
    sources = {"before": f"GPKG:{container}:pre", "after": f"{container}|option:TABLE=post"}
    project.addMapLayers([QgsRasterLayer(source, name) for name, source in sources.items()])
    dock.assess.hazard.setCurrentIndex(1)
    dock.assess.run_button.click()
    assert "Saved as" in wait_until_idle(dock, qtbot)
    assert dock.workspace.result.layer.featureCount() == 24
    window = start_review(dock, qtbot)
    qtbot.waitUntil(lambda: window.pair.ready)
    assert window.pre_view.chip.image is not None
    assert window.post_view.chip.image is not None


def test_ambiguous_container_lists_its_rasters(dock, container, out):
    from building_damage.core.errors import InputError

    with pytest.raises(InputError, match=r"several rasters: pre.*, post"):
        dock.assess.post_imagery.load_files([container])
    with pytest.raises(QgsProcessingException, match=r"(?s):pre.*:post"):
        processing.run("bda:assess", {"POST": container, "OUTPUT": out})


@pytest.mark.parametrize("stem", FILE_STEMS)
def test_file_name_with_uri_characters_opens_that_file(
    dock, scene, assessed, qtbot, tmp_path, mock_engine, stem
):
    decoys = [shutil.copy(assessed, tmp_path / name) for name in ("b.gpkg", "a b.gpkg")]
    for decoy in decoys:
        with closing(sqlite3.connect(decoy)) as database, database:
            database.execute("DELETE FROM buildings WHERE fid > 1")
            database.execute("DELETE FROM reviews")
    path, post = tmp_path / f"{stem}.gpkg", shutil.copy(scene.post, str(tmp_path / f"{stem}.tif"))
    processing.runAndLoadResults("bda:assess", {"POST": post, "OUTPUT": str(path)})
    assert mock_engine.requests[0].options.post == [post]
    assert dock.workspace.result.path == path
    assert dock.workspace.result.layer.featureCount() == 24
    assert_chart_matches_layer(dock, qtbot)
    dock.assess.post_imagery.load_files([post])
    (fid,) = press_keys(start_review(dock, qtbot), qtbot, Key.Key_0)
    dock.counts.save_edits()
    assert query_database(path, "SELECT fid, grade FROM buildings WHERE reviewed") == [(fid, "not_assessed")]
    assert [query_database(decoy, "SELECT count(*) FROM reviews") for decoy in decoys] == [[(0,)]] * 2

    with pytest.raises(QgsProcessingException, match="is loaded as the layer"):
        processing.run("bda:assess", {"POST": post, "OUTPUT": str(path), "OVERWRITE": True})
    mock_engine.handlers["ExportOptions"] = lambda options: None
    processing.run("bda:export", {"INPUT": str(path), "OUTPUT": str(tmp_path / "buildings.csv")})
    assert mock_engine.requests[-1].options.result == str(path)
